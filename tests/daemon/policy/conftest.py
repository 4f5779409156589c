"""The real client, service, desk, store and journal in one process, with runs that the test makes up."""

import shlex
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from structlog.testing import capture_logs

from riser_models.bundle import Bundle, load_bundle, save_bundle
from riser_models.kits import RNA002
from riser_protos.v1.control_pb2_grpc import add_ControlServicer_to_server
from riserctl import Client
from riserctl.cli import main
from riserd.api.service import ControlService
from riserd.events import Events
from riserd.policy.desk import PolicyDesk
from riserd.policy.store import PolicyStore
from riserd.run import Run
from riserd.run_info import PositionFacts, RunFacts
from riserd.settings import Settings

CHANNELS = 12


class Lab:
    def __init__(self, folder):
        self.folder, self.models = folder, folder / "models"
        self.settings = Settings(state_dir=folder, model_dirs=(self.models,), deadline_seconds=200)
        self.daemon = SimpleNamespace()
        self.run, self.serving, self.running = None, ExitStack(), ExitStack()
        self.desk = None
        self.restart()

    def restart(self):
        """The daemon, which then knows of no run until `start` is called."""
        self.close()
        self.desk = self.daemon.desk = PolicyDesk(
            PolicyStore(self.folder / "p.sqlite"), self.settings, Events()
        )
        self.desk.set_positions([PositionFacts("P", 0, simulated=True)])

    def start(self, run_id="a", **facts):
        self.end()
        layout = tuple((slot % 4, slot // 4) for slot in range(CHANNELS))
        facts = {"simulated": True, "synthetic": True, "layout": layout} | facts
        self.run = Run(RunFacts("P", run_id, RNA002, CHANNELS, **facts), self.folder, Events())
        self.running.callback(self.run.close)
        self.serving.enter_context(self.desk.serving(self.run))

    def end(self):
        self.serving.close()
        self.running.close()

    def close(self):
        self.end()
        if self.desk:
            self.desk.store.close()

    def targets(self):
        """Of each channel."""
        return [self.run.plan.groups[index].label for index in self.run.plan.group_of_slot]

    def alarms(self):
        return {alarm.kind: alarm.message for alarm in self.run.events.alarms()}

    def add_model(self, name, like, **changes):
        source = load_bundle(like)
        folder = shutil.copytree(source.folder, self.models / name, dirs_exist_ok=True)
        manifest = source.manifest.model_copy(update={"name": name, **changes})
        return save_bundle(Bundle(folder, manifest, source.calibration))


@pytest.fixture
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    server = grpc.server(ThreadPoolExecutor(20))
    add_ControlServicer_to_server(ControlService(lab.daemon), server)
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
        if not lab.run.ended:
            lab.desk.keep_schedule(lab.run)

    return move
