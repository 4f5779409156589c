"""A simulator and a real daemon to practise on, started with one call."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from riser_models.errors import InputError
from riser_protos.v1 import control_pb2 as api
from riser_sim.molecules import Molecule
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from riserctl import Client, Unreachable

STOP_SECONDS = 20
MAX_GATE_SECONDS = 300
# Daemon settings for `speed=0`. The simulator then waits for the daemon, so no answer should count as late.
NO_DEADLINES: Mapping[str, object] = {"deadline_seconds": 60, "max_lag_seconds": 600}


class Practice:
    """`client` steers the daemon, and `simulator` holds the truth about every read."""

    def __init__(self, simulator: Simulator, daemon_settings: Mapping[str, object]) -> None:
        self.simulator = simulator
        # The user's own settings are left out: they describe a real MinKNOW, and real journals.
        inherited = {
            key: text for key, text in os.environ.items() if not key.startswith(("RISER_", "MINKNOW_"))
        }
        chosen = {f"RISER_{name.upper()}": str(value) for name, value in daemon_settings.items()}
        self.environment = inherited | simulator.environment | chosen
        self.state_dir = Path(self.environment["RISER_STATE_DIR"])
        self.log_path = simulator.directory / "riserd.log"
        self.client = Client(self.environment["RISER_SOCKET"])
        self.daemon: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def close(self) -> None:
        """Stop what `start_practice` started."""
        self._resources.close()

    def start_daemon(self) -> None:
        """Returns once the daemon answers."""
        with self.log_path.open("ab") as log:
            self.daemon = subprocess.Popen(
                [sys.executable, "-m", "riser_tools.tethered_daemon"],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Keeps Ctrl-C from the daemon, which `stop_daemon` then stops.
            )
        self.wait_for(lambda status: True)

    def stop_daemon(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.daemon:
            daemon, self.daemon = self.daemon, None
            with daemon:
                daemon.send_signal(how)
                try:
                    daemon.wait(STOP_SECONDS)
                finally:
                    daemon.kill()

    def wait_for(self, condition: Callable[[api.Status], object], timeout_seconds: float = 60) -> None:
        """Wait until `condition` holds for the daemon's status."""

        def met() -> object:
            if self.daemon and self.daemon.poll() is not None:
                raise ChildProcessError(f"riserd has stopped: {self.log_path.read_text()[-1000:].strip()}")
            try:
                return condition(self.client.status())
            except Unreachable:
                return False

        self.simulator.wait_until(met, timeout_seconds)

    def advance(self, seconds: float) -> None:
        """Let simulated time pass: by the clock or, at speed 0, as fast as the daemon can follow."""
        simulator = self.simulator
        if simulator.clock.speed:
            until = simulator.elapsed_seconds + seconds
            simulator.wait_until(lambda: simulator.elapsed_seconds >= until, 10 * seconds + 60)
            return
        handled: Counter[str] = Counter()

        def behind() -> bool:
            positions = simulator.positions.values()
            return any(one.running and handled[one.name] < one.chunks_sent for one in positions)

        def caught_up() -> bool:
            if behind():
                time.sleep(0.002)  # Asking sooner would only slow the daemon down.
                for position in self.client.status().positions:
                    handled[position.name] = position.chunks_handled
            return not behind()

        simulator.advance(seconds, caught_up)

    def advance_until_gates_open(self) -> None:
        """Advance until every group may eject. Each first waits to see its organism, or sequence matches."""
        for _ in range(MAX_GATE_SECONDS):
            positions = self.client.status().positions
            if not (
                waiting := [group.waiting for each in positions for group in each.groups if group.waiting]
            ):
                return
            self.advance(1)
        raise InputError(f"after {MAX_GATE_SECONDS} s the daemon still ejects nothing: {waiting[0]}")

    def wait_for_state(self, state: str) -> None:
        """Wait until there is a position, and each is in this state, such as "sequencing"."""
        self.wait_for(lambda status: {position.state for position in status.positions} == {state})


@contextmanager
def practice(
    directory: Path | None = None,
    *,
    molecules: Sequence[Molecule] | None = None,
    daemon_settings: Mapping[str, object] | None = None,
    gene_targets: bool = False,
    **simulator_settings: Any,
) -> Iterator[Practice]:
    """Yields once the daemon has found the simulator's run. Without a `directory`, nothing stays behind.

    With `gene_targets` or a `reference`, the daemon knows the sample's genes. It then starts more slowly.
    Other keywords are fields of `SimulatorSettings`, such as `channels=126` or `kit="RNA004"`.
    """
    settings = SimulatorSettings(**simulator_settings)
    with ExitStack() as stack:
        directory = directory or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="riser-")))
        simulator = stack.enter_context(Simulator(settings, directory, molecules))
        session = Practice(simulator, daemon_settings or {})
        if not (gene_targets or settings.reference or "reference" in (daemon_settings or ())):
            session.environment.pop("RISER_REFERENCE", None)
        stack.callback(session.client.close)
        stack.callback(session.stop_daemon)
        session.start_daemon()

        def settled(position: api.PositionStatus) -> bool:
            return bool(position.groups or position.alarms) if settings.runs else position.state == "idle"

        session.wait_for(lambda status: sum(map(settled, status.positions)) or not settings.positions)
        yield session


def start_practice(directory: Path | None = None, **settings: Any) -> Practice:
    """For notebooks, where no `with` block spans cells. It lasts until `close`, or Python's exit."""
    stack = ExitStack()
    session = stack.enter_context(practice(directory, **settings))
    session._resources.push(stack)
    atexit.register(session.close)
    return session
