"""The positions that MinKNOW's manager offers, as they come and go."""

from collections.abc import Iterator
from typing import Any

import grpc
from minknow_api import manager_pb2, manager_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS
from riserd.run_info import PositionFacts


def watch_positions(channel: grpc.Channel) -> Iterator[list[PositionFacts]]:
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


def _position_info(position: Any) -> PositionFacts:
    running = position.state == manager_pb2.FlowCellPosition.STATE_RUNNING
    return PositionFacts(position.name, position.rpc_ports.secure if running else 0, position.is_simulated)
