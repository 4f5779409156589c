"""MinKNOW's positions as they come and go, and the doctor's one-off questions about them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import grpc
from minknow_api import manager_pb2, manager_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS, open_channel, token_path
from riserd.minknow.queries import Queries
from riserd.run_info import PositionInfo, RunInfo
from riserd.settings import Settings


class ManagerInfo(NamedTuple):
    version: str
    major_version: int
    token_path: str


class RunSetup(NamedTuple):
    info: RunInfo
    chunk_seconds: float


def watch_positions(channel: grpc.Channel) -> Iterator[list[PositionInfo]]:
    """Yields all positions, at once and after each change, until the connection fails."""
    manager = manager_pb2_grpc.ManagerServiceStub(channel)
    snapshot = manager.flow_cell_positions(manager_pb2.FlowCellPositionsRequest(), timeout=CALL_SECONDS)
    positions = {position.name: _position_info(position) for page in snapshot for position in page.positions}
    yield list(positions.values())
    for update in manager.watch_flow_cell_positions(manager_pb2.WatchFlowCellPositionsRequest()):
        positions |= {
            position.name: _position_info(position) for position in (*update.additions, *update.changes)
        }
        for name in update.removals:
            positions.pop(name, None)
        yield list(positions.values())
    raise ConnectionError("the manager closed the connection")


def _position_info(position: Any) -> PositionInfo:
    running = position.state == manager_pb2.FlowCellPosition.STATE_RUNNING
    return PositionInfo(position.name, position.rpc_ports.secure if running else 0, position.is_simulated)


def inspect_manager(settings: Settings) -> ManagerInfo:
    """Needs the right CA certificate, but no token."""
    with open_channel(settings, settings.minknow_port) as channel:
        manager = manager_pb2_grpc.ManagerServiceStub(channel)
        core = manager.get_version_info(manager_pb2.GetVersionInfoRequest(), timeout=CALL_SECONDS).minknow
    return ManagerInfo(core.full, core.major, token_path(settings))


def inspect_position(settings: Settings, position: PositionInfo) -> RunSetup | None:
    """None if no protocol is running. Needs the token, and uses its own connection."""
    with open_channel(settings, position.port) as channel:
        queries = Queries(channel)
        try:
            return RunSetup(queries.run_info(position, settings.kit), queries.chunk_seconds())
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                return None
            raise
