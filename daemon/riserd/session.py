"""A Read Until session: one stream of reads from MinKNOW, the threads that decide and guard, and alarms."""

import threading
import time

from riser_models.errors import InputError
from riser_models.kits import kit_at_rate
from riserd.guards.monitor import GuardMonitor
from riserd.health import HealthCheck
from riserd.loop.decider import Decider
from riserd.minknow.queries import Queries
from riserd.minknow.stream import LiveStream
from riserd.minknow.watch import RunWatch
from riserd.retry import explain, start_thread
from riserd.run import Run
from riserd.run_info import AcquisitionInfo
from riserd.settings import Settings

ALARMS = ("stalled", "no_calibration", "read_classes", "paused", "not_deciding")  # Cleared on closing.
LAST_ANSWERS_SECONDS = 1.0  # How long a closing session waits for MinKNOW to confirm its ejections.
GUARD_INTERVAL_SECONDS = 0.25
LONG_PAUSE_SECONDS = 15 * 60  # Well over a pore scan.


class ReadUntilSession:
    """Lasts until the acquisition ends, the connection fails, or the stream needs replacing."""

    def __init__(
        self,
        queries: Queries,
        watch: RunWatch,
        run: Run,
        guards: GuardMonitor,
        acquisition_id: str,
        settings: Settings,
        ended: threading.Event,
    ) -> None:
        """Raises InputError if the models do not suit the acquisition. Sets `ended` when the loop ends."""
        assert run.plan is not None and run.info.kit is not None
        rate_hz = queries.sample_rate_hz()
        try:
            for model in run.plan.models:
                model.bundle.require_chemistry(run.info.kit, rate_hz, f"the run on {run.info.position}")
        except InputError as refusal:
            if likely := kit_at_rate(rate_hz):
                advice = f'if this is an {likely.name} run, set kit = "{likely.name}" in riserd.toml'
                raise InputError(f"{refusal}; {advice}") from refusal
            raise
        max_age_seconds = settings.max_age_seconds or run.info.kit.max_age_seconds
        acquisition = AcquisitionInfo(acquisition_id, rate_hz, max(1, round(max_age_seconds * rate_hz)))
        self._run, self._watch = run, watch
        self._guards = guards
        self._ended = ended
        self._stall_seconds = settings.stall_seconds
        self._in_control = self._was_sequencing = False
        self._sequencing_at = time.monotonic()
        self._crash = ""
        self._health = HealthCheck(run, settings)
        self.stream = LiveStream(queries, watch, run.info, acquisition, settings, run.gauges)
        try:
            self.decider = Decider(self.stream, run, settings)
        except BaseException:
            self.stream.close()
            raise
        self.running = True
        self._thread = start_thread(f"loop-{run.info.position}", self._decide)
        self._closing = threading.Event()
        self._guard_thread = start_thread(f"guards-{run.info.position}", self._check_guards)
        run.journal.note(
            "acquisitions",
            {
                "acquisition": acquisition_id,
                "sample_rate_hz": rate_hz,
                "max_age_samples": acquisition.max_age_samples,
            },
        )

    def _decide(self) -> None:
        try:
            self.decider.run()
        except Exception as error:
            self._crash = f"the loop failed: {explain(error)}"
            self._run.events.alarm("loop_failed", self._crash, transient=True)
        finally:
            self.stream.close()
            self.running = False
            self._ended.set()

    def _check_guards(self) -> None:
        """Has a thread of its own, so that no call to MinKNOW holds up a guard."""
        stream, was_sequencing, before_seconds = self.stream, False, 0.0
        try:
            while not self._closing.wait(GUARD_INTERVAL_SECONDS):
                sequencing, acquired_seconds = stream.sequencing(), stream.acquired_seconds
                if sequencing:
                    sequenced_seconds = max(0, acquired_seconds - before_seconds) if was_sequencing else 0
                    self._guards.check(sequenced_seconds, stream.sampled_levels_pa())
                was_sequencing, before_seconds = sequencing, acquired_seconds
        except Exception as error:
            stream.stop_sending()  # Nothing is ejected without the guards.
            self._crash = f"the guards failed: {explain(error)}"
            self._run.events.alarm("loop_failed", self._crash, transient=True)
            stream.close()

    @property
    def stalled(self) -> bool:
        """Whether the loop is stuck. It normally iterates several times a second, even without chunks."""
        return self.running and time.monotonic() - self.decider.batch_done_at > self._stall_seconds

    def why_ended(self) -> str:
        failure = self.stream.failure
        return self._crash or f"the stream of reads ended{f' ({explain(failure)})' if failure else ''}"

    def poll(self) -> None:
        """Refresh the stream and update the alarms. Call it several times a second."""
        stream, events = self.stream, self._run.events
        stream.refresh()
        sequencing, now = stream.sequencing(), time.monotonic()
        self._announce_control()
        if self._in_control and self.running and sequencing != self._was_sequencing:
            self._was_sequencing = sequencing
            if sequencing:
                events.emit("sequencing", "MinKNOW is sequencing, so the policy applies again")
            else:
                events.emit("not_sequencing", "MinKNOW is not sequencing, so every read is kept")
        if sequencing:
            self._sequencing_at = now
        long_pause = now - self._sequencing_at > LONG_PAUSE_SECONDS
        for is_wrong, kind, cause in (
            (self.stalled, "stalled", "the loop is stuck"),
            (not stream.strand_classes, "read_classes", "MinKNOW names no read class that means a strand"),
            (long_pause, "paused", f"MinKNOW has not sequenced for {LONG_PAUSE_SECONDS // 60} minutes"),
        ):
            events.alarm_if(is_wrong, kind, f"every read is kept, because {cause}")
        channel_count, calibration = self._run.info.channel_count, stream.calibration
        uncalibrated = channel_count - (int(calibration.valid.sum()) if calibration else 0)
        message = (
            f"MinKNOW has no calibration for {uncalibrated} of {channel_count} channels; their reads are kept"
        )
        events.alarm_if(sequencing and uncalibrated > 0, "no_calibration", message)
        message = "MinKNOW's own adaptive sampling is on, and may eject reads that riserd would keep"
        events.alarm_if(self._watch.state.minknow_adaptive_sampling, "minknow_adaptive_sampling", message)
        self._health.check(sequencing)

    def _announce_control(self) -> None:
        if self.stream.answered and not self._in_control:
            self._in_control, self._was_sequencing, run = True, self.stream.sequencing(), self._run
            run.events.clear("stream")
            run.events.emit("control_taken", f"took control of {run.info.channel_count} channels")

    def why_renew(self) -> str:
        """The reason to replace this stream with a new one, or "" if there is none."""
        if self._health.stream_seems_dead:
            return "the stream is silent, so a new one is tried"
        return "MinKNOW has changed its read classes" if self.stream.classes_changed() else ""

    def close(self, reason: str) -> None:
        """Waits until the loop has ended, because the next session's loop will use the same models."""
        self.stream.stop_sending()
        self._closing.set()
        self._guard_thread.join()
        self._announce_control()  # A very short session may have ejected reads before it was first polled.
        give_up_at = time.monotonic() + LAST_ANSWERS_SECONDS
        while len(self.decider.ejections) and self.running and time.monotonic() < give_up_at:
            time.sleep(0.01)
        self.stream.close()
        self._thread.join(self._stall_seconds)
        if self._thread.is_alive():
            self._run.events.alarm("stalled", "every read is kept, because the loop is stuck")
            self._thread.join()
        self._run.events.clear(*ALARMS)
        if self._in_control:
            self._run.events.emit("control_lost", f"gave up control: {reason}", "warning")
