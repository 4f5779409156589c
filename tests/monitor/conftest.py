"""The real journal, Monitor service and client, with rows that the tests make up."""

from types import SimpleNamespace

import pytest

from riser_protos.v1.monitor_pb2_grpc import add_MonitorServicer_to_server
from riserctl import Client
from riserd.api.monitor.service import MonitorService
from riserd.api.server import serve
from riserd.events import EventLog
from riserd.journal import writer
from riserd.settings import Settings
from tests.monitor.made_up import MadeUpRun


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    monkeypatch.setattr(writer, "WRITE_INTERVAL_SECONDS", 0.01)


@pytest.fixture
def served(tmp_path):
    """`start_run` makes the position's next run, and `client` reaches it over gRPC."""
    settings = Settings(state_dir=tmp_path / "state", socket=tmp_path / "s")
    position = SimpleNamespace(run=None, state="sequencing", events=EventLog("P"))
    daemon = SimpleNamespace(settings=settings, events=EventLog(), positions={"P": position})
    daemon.position_meant = lambda name: "P"

    def start_run(run_id="run", channel_count=90):
        if position.run:
            position.run.close()
        position.run = MadeUpRun(settings.state_dir, run_id, channel_count)
        return position.run

    services = {"monitor": lambda server: add_MonitorServicer_to_server(MonitorService(daemon), server)}
    with serve(services, settings), Client(settings.socket_path) as client:
        yield SimpleNamespace(client=client, start_run=start_run, position=position, settings=settings)
    if position.run:
        position.run.close()
