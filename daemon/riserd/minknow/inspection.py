"""Looks at MinKNOW over connections of its own, so that asking never disturbs a run."""

from typing import NamedTuple

import grpc
from minknow_api import manager_pb2, manager_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS, open_channel
from riserd.minknow.queries import Queries
from riserd.run_info import PositionFacts, RunFacts
from riserd.settings import Settings


class ManagerFacts(NamedTuple):
    version: str
    major_version: int
    token_path: str


class RunSetup(NamedTuple):
    facts: RunFacts
    chunk_seconds: float


def inspect_manager(settings: Settings) -> ManagerFacts:
    """It needs the right CA, but no token. Asking for one has no deadline, should MinKNOW hang."""
    with open_channel(settings, settings.minknow_port, with_token=False) as channel:
        manager = manager_pb2_grpc.ManagerServiceStub(channel)
        core = manager.get_version_info(manager_pb2.GetVersionInfoRequest(), timeout=CALL_SECONDS).minknow
        request = manager_pb2.LocalAuthenticationTokenPathRequest()
        token = manager.local_authentication_token_path(request, timeout=CALL_SECONDS)
    return ManagerFacts(core.full, core.major, token.path)


def inspect_position(settings: Settings, position: PositionFacts) -> RunSetup | None:
    """None if no protocol is running. It needs the token."""
    with open_channel(settings, position.port) as channel:
        queries = Queries(channel)
        try:
            return RunSetup(queries.run_facts(position), queries.chunk_seconds())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                return None
            raise
