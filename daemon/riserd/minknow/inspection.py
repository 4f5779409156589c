"""What the doctor asks MinKNOW. It uses connections of its own, so that asking never disturbs a run."""

from typing import NamedTuple

import grpc
from minknow_api import manager_pb2, manager_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS, open_channel, token_path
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
    """Needs the right CA certificate, but no token."""
    with open_channel(settings, settings.minknow_port) as channel:
        manager = manager_pb2_grpc.ManagerServiceStub(channel)
        core = manager.get_version_info(manager_pb2.GetVersionInfoRequest(), timeout=CALL_SECONDS).minknow
    return ManagerFacts(core.full, core.major, token_path(settings))


def inspect_position(settings: Settings, position: PositionFacts) -> RunSetup | None:
    """None if no protocol is running. Needs the token."""
    with open_channel(settings, position.port) as channel:
        queries = Queries(channel)
        try:
            return RunSetup(queries.run_facts(position), queries.chunk_seconds())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                return None
            raise
