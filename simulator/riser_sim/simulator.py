"""A simulated MinKNOW: a manager and its positions, on free loopback ports."""

import contextlib
import fcntl
import heapq
import itertools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from riser_models.errors import InputError
from riser_models.io.outputs import require_free, whole_file
from riser_models.synthesis.expression import write_made_up_reference
from riser_sim.molecules import Molecule
from riser_sim.position import TIME_TOLERANCE_SECONDS, Position
from riser_sim.records import Records
from riser_sim.samples import prepare_sample
from riser_sim.security import Security
from riser_sim.server import Endpoint, Watched
from riser_sim.services import ManagerService, PositionService
from riser_sim.settings import SimulatorSettings
from riser_sim.side_files import is_side_files_folder, write_side_files

MAX_SOCKET_PATH_BYTES = 100
CLOSING_SECONDS = 1.0  # How long clients get to receive their last messages.
MAX_POLL_SECONDS = 0.05
SIDE_FILES = "side_files"
# These are the same for every position, since all share one sample and one clock.
SHARED_SETTINGS = {
    "kit",
    "composition",
    "barcodes",
    "reference",
    "abundances",
    "replay",
    "basecalls",
    "labels",
    "speed",
    "send_seconds",
    "side_files",
}
# After a longer stall the clock slips, since racing to catch up would make every client look late.
MAX_CATCH_UP_SECONDS = 0.5


class Clock:
    """Calls `tick` on a thread of its own, `speed` times as often as real time would. Speed 0 stops it."""

    def __init__(self, tick: Callable[[], None], tick_seconds: float, speed: float) -> None:
        self.speed = speed
        self.slipped_seconds = 0.0
        self.failure: Exception | None = None
        self._tick = tick
        self._tick_seconds = tick_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="simulator-clock", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        due = time.monotonic()
        while True:
            due += self._tick_seconds / self.speed if self.speed else 0.01
            if self._stopping.wait(due - time.monotonic()):
                return
            try:
                if self.speed:
                    self._tick()
            except Exception as error:
                self.failure = error
                return
            slip_seconds = max(time.monotonic() - due - MAX_CATCH_UP_SECONDS, 0)
            self.slipped_seconds += slip_seconds
            due += slip_seconds


class Simulator:
    """Serves inside a `with` block. Given `molecules`, it sequences those in place of the settings' sample.

    `environment` holds what riserd and riserctl need to find it and each other.
    """

    def __init__(
        self, settings: SimulatorSettings, directory: Path, molecules: Sequence[Molecule] | None = None
    ) -> None:
        self.settings = settings
        self.directory = Path(directory).resolve()
        self.environment: dict[str, str] = {}
        self.positions: dict[str, Position] = {}
        self.elapsed_seconds = 0.0
        self.clock = Clock(self._tick, settings.send_seconds, settings.speed)
        self._molecules = molecules
        self._random = np.random.default_rng(settings.seed)
        self._endpoints: dict[str, Endpoint] = {}
        self._listing: Watched[dict[str, Any]] = Watched()
        self._timed_events: list[tuple[float, int, Callable[[], object]]] = []
        self._event_numbers = itertools.count()
        self._online = True
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._claim_directory(stack)
            side_files = self.directory / SIDE_FILES
            if any(path.resolve().is_relative_to(side_files) for path in self.settings.reference):
                raise InputError(f"a new simulator empties {side_files}; move the reference out of it")
            if self.settings.side_files and not is_side_files_folder(side_files):
                require_free(side_files)
            (random,) = self._random.spawn(1)
            self._sample = prepare_sample(self.settings, random, self._molecules)
            self.kit, self.warning = self._sample.kit, self._sample.warning
            self.reference = [path.resolve() for path in self.settings.reference]
            if not (self.reference or self.settings.replay or self._molecules):
                self.reference = [write_made_up_reference(self.directory)]
            self.records = stack.enter_context(contextlib.closing(Records(self.directory)))
            if is_side_files_folder(side_files):
                shutil.rmtree(side_files, ignore_errors=True)
            if self.settings.side_files:
                stack.callback(write_side_files, side_files, self.records.run_folders, self.reference)
            self._security = Security(self.directory / "minknow")
            self._manager_service = ManagerService(self._listing, self._security.token_path)
            self._manager = Endpoint(self._manager_service, self._security, needs_token=False)
            stack.callback(self._shut_down)
            self._list_positions()
            for _ in range(self.settings.positions):
                self.add_position()
            self._manager.start()
            self._write_environment(stack)
            self.clock.start()
            stack.callback(self.clock.stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._cleanup.close()
        if self.clock.failure and error_type is None:
            raise self.clock.failure

    @property
    def position(self) -> Position:
        """The first position."""
        return next(iter(self.positions.values()))

    @property
    def finished(self) -> bool:
        """Whether every position has had all its runs."""
        with self._lock:
            return bool(self.positions) and all(position.finished for position in self.positions.values())

    def port_of(self, name: str) -> int:
        """A position's own port, for clients that do not ask the manager."""
        return self._endpoints[name].port

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float = 60) -> None:
        """Wait in real time. Raises TimeoutError, or whatever stopped the simulator's clock."""
        started = time.monotonic()
        while not condition():
            waited_seconds = time.monotonic() - started
            if self.clock.failure:
                raise self.clock.failure
            if waited_seconds > timeout_seconds:
                raise TimeoutError(f"the condition was still not met after {timeout_seconds:g} s")
            time.sleep(min(waited_seconds / 4, MAX_POLL_SECONDS))

    def advance(self, seconds: float, caught_up: Callable[[], object] = lambda: True) -> None:
        """Let simulated time pass at once, in whole ticks of `send_seconds`. For use at speed 0.

        Each tick waits until `caught_up()`, so a client of any speed is kept in lock step.
        """
        for _ in range(max(round(seconds / self.settings.send_seconds), 1)):
            self._tick()
            self.wait_until(caught_up)

    def after(self, seconds: float, event: Callable[[], object]) -> None:
        """Have the clock call `event` once this much more simulated time has passed."""
        with self._lock:
            heapq.heappush(
                self._timed_events, (self.elapsed_seconds + seconds, next(self._event_numbers), event)
            )

    def add_position(self, name: str | None = None, **changes: Any) -> Position:
        """Plug in a device that shares the sample. `changes` are the settings in which it differs."""
        with self._lock:
            free_names = (f"SIM{number}" for number in itertools.count(1))
            name = name or next(free for free in free_names if free not in self.positions)
            if name in self.positions:
                raise ValueError(f"there is a position named {name} already")
            if shared := SHARED_SETTINGS.intersection(changes):
                raise ValueError(f"positions share one sample and one clock, so {min(shared)} cannot differ")
            settings = SimulatorSettings(**(dict(self.settings) | changes))
            output_root = self.directory / "minknow" / "output"
            (random,) = self._random.spawn(1)
            position = Position(name, settings, self._sample, self.records, output_root, random)
            if settings.runs:
                position.start_run()
            self.positions[name] = position
            self._endpoints[name] = Endpoint(PositionService(position), self._security, needs_token=True)
            if self._online:
                self._endpoints[name].start()
            self._list_positions()
            return position

    def remove_position(self, name: str) -> None:
        """Unplug a device, which ends its run."""
        with self._lock:
            position, endpoint = self.positions.pop(name), self._endpoints.pop(name)
            position.shut_down()
            self._list_positions()
            endpoint.close(CLOSING_SECONDS)

    def go_offline(self) -> None:
        """Drop every connection and refuse new ones. The runs go on."""
        with self._lock:
            self._online = False
            for endpoint in (self._manager, *self._endpoints.values()):
                endpoint.stop()

    def come_online(self) -> None:
        """Serve again, on the same ports."""
        with self._lock:
            self._online = True
            for endpoint in (*self._endpoints.values(), self._manager):
                endpoint.start()

    def restart(self, new_runs: bool = False) -> None:
        """Go offline and come back with a new token; with `new_runs`, as if the old ones had crashed."""
        with self._lock:
            self.go_offline()
            self.rotate_token()
            for position in self.positions.values():
                if new_runs and position.running:
                    position.start_run()
            self.come_online()

    def rotate_token(self) -> None:
        """Replace the local token. Open streams live on, but new calls with the old token are refused."""
        self._security.rotate_token()

    def withhold_token(self, withhold: bool = True) -> None:
        """Leave requests for the token's path unanswered, as a hung manager would; or answer them again."""
        self._manager_service.hangs = withhold

    def _tick(self) -> None:
        with self._lock:
            self.elapsed_seconds += self.settings.send_seconds
            for position in self.positions.values():
                position.advance(self.settings.send_seconds)
            while (
                self._timed_events
                and self._timed_events[0][0] <= self.elapsed_seconds + TIME_TOLERANCE_SECONDS
            ):
                heapq.heappop(self._timed_events)[2]()
            self._list_positions()

    def _list_positions(self) -> None:
        listing = {
            name: {
                "name": name,
                "state": "STATE_RUNNING",
                "rpc_ports": {"secure": self.port_of(name)},
                "protocol_state": "PROTOCOL_RUNNING" if position.running else "NO_PROTOCOL_STATE",
                "is_simulated": position.device_info["is_simulated"],
                "device_type": position.device_info["device_type"],
            }
            for name, position in self.positions.items()
        }
        self._listing.set(listing)

    def _shut_down(self) -> None:
        for position in self.positions.values():
            position.shut_down()
        self._listing.end_watches()
        for endpoint in (*self._endpoints.values(), self._manager):
            endpoint.close(CLOSING_SECONDS)

    def _claim_directory(self, stack: contextlib.ExitStack) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another simulator is running in {self.directory}") from None
        (self.directory / "env").unlink(missing_ok=True)

    def _write_environment(self, stack: contextlib.ExitStack) -> None:
        socket_path = self.directory / "riserd.sock"
        if len(os.fsencode(socket_path)) > MAX_SOCKET_PATH_BYTES:
            # $TMPDIR is not used, since its own path may be what is too long.
            socket_path = Path(tempfile.mkdtemp(prefix="riserd-", dir="/tmp")) / socket_path.name
            stack.callback(_remove_if_empty, socket_path.parent)
        self.environment = {
            "MINKNOW_TRUSTED_CA": str(self._security.ca_path),
            "MINKNOW_MANAGER_TEST_PORT": str(self._manager.port),
            "RISER_MINKNOW_PORT": str(self._manager.port),
            "RISER_STATE_DIR": str(self.directory / "state"),
            "RISER_SOCKET": str(socket_path),
        }
        if self.reference:
            self.environment["RISER_REFERENCE"] = ",".join(map(str, self.reference))
        with whole_file(self.directory / "env") as staged:
            staged.write_text("".join(f"{key}={value}\n" for key, value in self.environment.items()))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):  # A daemon that outlives the simulator still needs its socket.
        folder.rmdir()
