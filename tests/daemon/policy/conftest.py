"""The real client, service, policy manager, store and journal in one process, with made-up runs."""

import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import grpc
import pytest
from structlog.testing import capture_logs

from riser_models.bundle import Bundle, load_bundle, save_bundle
from riser_models.inference.manifest import Calibration
from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002
from riser_protos.v1.control_pb2_grpc import add_ControlServicer_to_server
from riserctl import Client
from riserctl.cli import main
from riserd.api.control.service import ControlService
from riserd.events import EventLog
from riserd.policy.store import PolicyStore
from riserd.run import Run
from riserd.run_info import PositionInfo, RunInfo
from riserd.settings import Settings
from riserd.steering import manager
from riserd.steering.scheduler import make_due_changes

CHANNELS = 12


class Lab:
    def __init__(self, folder):
        self.folder, self.models = folder, folder / "models"
        self.settings = Settings(state_dir=folder, model_dirs=(self.models,), deadline_seconds=200)
        self.run = self.policies = None
        self.service = ControlService(None, status=None)
        self.restart()

    def restart(self, **settings):
        """The daemon, which then sees no run until `start` is called."""
        self.settings = self.settings.model_copy(update=settings)
        self.close()
        self.events = EventLog()
        self.policies = manager.PolicyManager(
            PolicyStore(self.folder / "policies.sqlite"), self.settings, self.events
        )
        self.service._policies = self.policies
        self.policies.set_positions([PositionInfo("P", 1, simulated=True)])

    def start(self, run_id="a", kit=RNA002, channels=CHANNELS, **info):
        """The daemon sees this run going on."""
        self.policies.run_seen("P", run_id)
        if self.run is None or self.run.ended or self.run.info.run_id != run_id:
            self._close_run()
            layout = tuple((slot % 4, slot // 4) for slot in range(channels))
            info = {"simulated": True, "synthetic": True, "layout": layout} | info
            self.run = Run(RunInfo("P", run_id, kit, channels, **info), self.folder, EventLog())
        self.policies.attach(self.run)

    def end(self):
        """The daemon sees that no run is going on."""
        self.policies.run_seen("P", "")
        self._close_run()

    def close(self):
        self._close_run()
        if self.policies:
            self.policies.store.close()
            self.policies = None

    def _close_run(self):
        if self.run and not self.run.ended:
            self.run.close()

    def keep_schedule(self):
        make_due_changes(self.policies, self.policies.current("P"))

    def targets(self):
        """Of each channel."""
        return [self.run.plan.groups[index].label for index in self.run.plan.group_of_slot]

    def alarms(self):
        return {alarm.kind: alarm.message for alarm in (*self.events.alarms(), *self.run.events.alarms())}

    def add_model(self, name, like, calibration=None, **changes):
        source = load_bundle(like)
        folder = shutil.copytree(source.folder, self.models / name, dirs_exist_ok=True)
        manifest = source.manifest.model_copy(update={"name": name, **changes})
        return save_bundle(Bundle(folder, manifest, calibration or source.calibration))


open_graph, parse_calibration = cache(Runtime.open), cache(Calibration.model_validate_json)


def open_once(runtime, graph):
    return open_graph(runtime, graph if isinstance(graph, bytes) else graph.read_bytes())


@pytest.fixture
def lab(tmp_path_factory, monkeypatch):
    # Half of these tests' time would go into parsing the same bytes again. Files are still read and checked.
    monkeypatch.setattr(Runtime, "open", open_once)
    monkeypatch.setattr(Calibration, "model_validate_json", parse_calibration)
    monkeypatch.setattr(manager, "FIRST_CONTACT_SECONDS", 0)
    lab = Lab(tmp_path_factory.mktemp("lab"))
    server = grpc.server(ThreadPoolExecutor(20))
    add_ControlServicer_to_server(lab.service, server)
    server.add_insecure_port(f"unix:{lab.folder / 's'}")
    server.start()
    lab.start()
    with Client(lab.folder / "s") as lab.client, capture_logs():  # Or the log would mix with the answers.
        yield lab
    server.stop(0).wait()
    lab.close()


@pytest.fixture
def riserctl(lab, capsys):
    """Runs a command line that must succeed, or else be refused for the cause given."""

    def run(command, refused=None):
        code = main([*shlex.split(command), "--address", lab.client.address])
        shown, complaint = capsys.readouterr()
        assert (code, complaint.count("\n")) == ((1, 1) if refused else (0, 0)), complaint
        assert (refused or "") in complaint
        return shown

    return run


@pytest.fixture
def later(lab, monkeypatch):
    """Moves the system's clock on, and lets the daemon do what is then due."""

    def move(hours):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + 3600 * hours)
        lab.policies.poll()
        if not lab.run.ended:
            lab.keep_schedule()

    return move
