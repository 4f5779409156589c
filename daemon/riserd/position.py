"""Follows one position of MinKNOW, connection after connection and run after run."""

import threading
import time
from collections import deque
from contextlib import ExitStack, suppress

import grpc

from riser_models.errors import InputError
from riserd.events import Event, EventLog
from riserd.guards.monitor import GuardMonitor
from riserd.locks import position_lock
from riserd.minknow.connection import open_channel
from riserd.minknow.queries import Queries
from riserd.minknow.watch import RunWatch
from riserd.retry import Backoff, explain, keep_trying, start_thread
from riserd.run import Run
from riserd.run_info import PositionInfo
from riserd.session import ReadUntilSession
from riserd.settings import Settings
from riserd.steering.manager import PolicyManager

TICK_SECONDS = 0.25
STOP_SECONDS = 15.0
CONNECT_SECONDS = 5.0
MAX_UNSENT_EVENTS = 50
RUN_ALARMS = (  # These are cleared when the run ends.
    "guard",
    "organism",
    "panel",
    "chemistry",
    "policy_refused",
    "stream",
    "silence",
    "journal",
    "minknow_adaptive_sampling",
)


class Position:
    """Has a thread of its own, so that a fault here leaves the other positions alone."""

    def __init__(self, info: PositionInfo, settings: Settings, policies: PolicyManager) -> None:
        self.info = info
        self.events = EventLog(info.name)
        self.run: Run | None = None  # The current run, or else the latest.
        self.session: ReadUntilSession | None = None
        self._settings = settings
        self._policies = policies
        self._connected = self._locked = False
        self._position_lock = ExitStack()
        self._connecting_since = time.monotonic()
        self._unsent_events: deque[Event] = deque(maxlen=MAX_UNSENT_EVENTS)  # For MinKNOW's message log.
        self._sender: threading.Thread | None = None
        self._stopping = threading.Event()
        self._wake = threading.Event()
        self._thread = start_thread(f"position-{info.name}", self._follow)

    @property
    def state(self) -> str:
        run, session = self.run, self.session
        if not self._connected:
            return "disconnected"
        if run is None or run.ended:
            return "idle"
        if session is None or not session.running or not session.stream.answered:
            return "waiting"
        return "sequencing" if session.stream.sequencing() else "paused"

    @property
    def stalled(self) -> bool:
        session = self.session
        return session is not None and session.stalled

    @property
    def connecting(self) -> bool:
        """True while MinKNOW says that the position is running, but the daemon has no connection to it."""
        return bool(self.info.port) and not self._connected

    def check_connection(self) -> None:
        """Called from another thread, since an attempt that hangs cannot raise its own alarm."""
        hanging = self.connecting and time.monotonic() - self._connecting_since > CONNECT_SECONDS
        if hanging and not any(alarm.kind == "connection" for alarm in self.events.alarms()):
            self._report_failure("MinKNOW does not answer")

    def _report_failure(self, cause: str) -> None:
        self.events.alarm("connection", f"not in control of {self.info.name}: {cause}")

    def request_stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    def join(self) -> None:
        self._thread.join(STOP_SECONDS)

    def _follow(self) -> None:
        with self._position_lock, self.events.listening(self._unsent_events.append):
            keep_trying(self._connect, self._stopping, self._report_failure)
            if self.run and not self.run.ended:
                self.run.close()

    def _connect(self) -> None:
        settings, info, self._connecting_since = self._settings, self.info, time.monotonic()
        if not info.port:
            if self.run and not self.run.ended:
                raise ConnectionError("MinKNOW does not report the position as running")
            self.events.clear("connection")
            return
        if not self._locked:  # Held between connections too, so that no second daemon takes over in a gap.
            self._position_lock.enter_context(
                position_lock(settings.minknow_host, settings.minknow_port, info.name)
            )
            self._locked = True
        with open_channel(settings, info.port) as channel:
            queries, watch = Queries(channel), RunWatch(channel, self._wake)
            try:
                while not self._stopping.is_set():
                    self._end_run_if_over(watch)
                    if watch.state.run_id:
                        self._follow_run(queries, watch)
                    else:
                        self._tick(queries, watch)
            finally:
                self._connected, self._connecting_since = False, time.monotonic()
                self._end_run_if_over(watch)  # A device may be unplugged the moment that its run ends.
                self._policies.disconnected(info.name)
                if self._stopping.is_set():
                    if self._sender:
                        self._sender.join()
                    self._send_events(queries)

    def _tick(self, queries: Queries, watch: RunWatch) -> None:
        """Note that the connection works, pass events on to MinKNOW, and wait briefly for a change."""
        watch.raise_if_broken()
        self._connected = True
        self.events.clear("connection")
        self.events.alarms()  # Asking for the alarms clears those that have expired.
        if self._unsent_events and not (self._sender and self._sender.is_alive()):
            # MinKNOW may be slow to take a message, and this thread keeps the guards' clock up to date.
            self._sender = start_thread(f"messages-{self.info.name}", lambda: self._send_events(queries))
        self._wake.wait(TICK_SECONDS)
        self._wake.clear()

    def _send_events(self, queries: Queries) -> None:
        # The log and the journal have the message, too. gRPC raises ValueError once the channel is closed.
        with suppress(grpc.RpcError, ValueError):
            while self._unsent_events:
                queries.tell_user(self._unsent_events.popleft())

    def _end_run_if_over(self, watch: RunWatch) -> None:
        run, run_id = self.run, watch.state.run_id
        self._policies.run_seen(self.info.name, run_id)
        if run is None or run.ended or run.info.run_id == run_id:
            return
        self.events.emit("run_ended", f"run {run.info.run_id} has ended, and its policy with it")
        run.close()
        self.events.clear(*RUN_ALARMS)

    def _follow_run(self, queries: Queries, watch: RunWatch) -> None:
        run = self.run
        if run is None or run.ended:
            settings = self._settings
            info = queries.run_info(self.info, settings.kit)
            run = self.run = Run(info, settings.state_dir, self.events, settings.reference)
            if info.stated_kit:
                message = f"the run names {info.stated_kit}, but the setting kit says {settings.kit}"
                self.events.emit("kit_overridden", message, "warning")
            self._guards = GuardMonitor(run, self._policies, self._settings)
            self.events.emit("run_found", f"following run {run.info.run_id}")
        self._policies.attach(run)
        if run.plan is None:
            self.events.alarm("chemistry", f"no model serves this run ({run.info.protocol_id})")
        backoff = Backoff()
        while watch.state.run_id == run.info.run_id and not self._stopping.is_set():
            if run.plan and watch.state.acquiring and time.monotonic() >= backoff.retry_at:
                self._follow_acquisition(queries, watch, run)
                backoff.failed()
            self._tick(queries, watch)

    def _follow_acquisition(self, queries: Queries, watch: RunWatch, run: Run) -> None:
        """Hold one Read Until session open, until the acquisition ends or the stream fails."""
        acquisition_id = watch.state.acquisition_id
        # MinKNOW reports runs and acquisitions separately, so this acquisition might be the next run's.
        if queries.run_info(self.info).run_id != run.info.run_id:
            raise ConnectionError("MinKNOW has started another run")
        try:
            session = ReadUntilSession(
                queries, watch, run, self._guards, acquisition_id, self._settings, self._wake
            )
        except InputError as refusal:
            self.events.alarm("chemistry", f"every read is kept: {refusal}")
            return
        self.events.clear("chemistry")
        self.session, reason = session, "riserd is stopping"
        try:
            while not self._stopping.is_set():
                if (watch.state.run_id, watch.state.acquisition_id) != (run.info.run_id, acquisition_id):
                    reason = "the acquisition has ended"
                    # Closing takes a moment, in which a new target must not go to a run that is over.
                    self._policies.run_seen(self.info.name, watch.state.run_id)
                    break
                if not session.running:
                    reason = session.why_ended()
                    if not session.stream.answered and watch.state.sequencing:
                        self.events.alarm("stream", f"MinKNOW gives no reads: {reason}")
                    break
                session.poll()
                if renewal := session.why_renew():
                    reason = renewal
                    break
                self._tick(queries, watch)
        except Exception as error:
            reason = explain(error)
            raise
        finally:
            session.close(reason)
            self.session = None
