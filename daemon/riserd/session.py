"""One spell of control: a stream of reads, and the thread that decides them."""

import threading
import time

from riserd import health
from riserd.guards.patrol import Patrol
from riserd.loop.decider import Decider
from riserd.minknow.queries import Queries
from riserd.minknow.stream import LiveStream
from riserd.minknow.watch import RunWatch
from riserd.retry import explain, start_thread
from riserd.run import Run
from riserd.run_info import AcquisitionFacts
from riserd.settings import Settings

ALARMS = ("stalled", "no_calibration", "read_classes", "paused", "not_deciding")
LAST_ANSWERS_SECONDS = 1.0
LONG_PAUSE_SECONDS = 15 * 60  # Well over a pore scan.


class Streaming:
    def __init__(
        self,
        queries: Queries,
        watch: RunWatch,
        run: Run,
        patrol: Patrol,
        acquisition_id: str,
        settings: Settings,
        ended: threading.Event,
    ) -> None:
        """Raises InputError if the models do not suit the acquisition. Sets `ended` when the loop ends."""
        assert run.plan is not None and run.facts.kit is not None
        rate_hz = queries.sample_rate_hz()
        for model in run.plan.models:
            model.bundle.require_chemistry(run.facts.kit, rate_hz, f"the run on {run.facts.position}")
        max_age_seconds = settings.max_age_seconds or run.facts.kit.max_age_seconds
        acquisition = AcquisitionFacts(acquisition_id, rate_hz, max(1, round(max_age_seconds * rate_hz)))
        self._run = run
        self._patrol = patrol
        self._ended = ended
        self._stall_seconds = settings.stall_seconds
        self._in_control = self._was_sequencing = False
        self._sequencing_at = time.monotonic()
        self._crash = ""
        self._flow = health.FlowCheck(run, settings)
        self.stream = LiveStream(queries, watch, run.facts, acquisition, settings, run.gauges)
        try:
            self.decider = Decider(self.stream, run, settings)
        except BaseException:
            self.stream.close()
            raise
        self.running = True
        self._thread = start_thread(f"loop-{run.facts.position}", self._decide)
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
            self._run.events.alarm("loop_failed", self._crash, passing=True)
        finally:
            self.stream.close()
            self.running = False
            self._ended.set()

    @property
    def stalled(self) -> bool:
        """The loop turns several times a second even without chunks."""
        return self.running and time.monotonic() - self.decider.turned_at > self._stall_seconds

    def why_ended(self) -> str:
        failure = self.stream.failure
        return self._crash or f"the stream of reads ended{f' ({explain(failure)})' if failure else ''}"

    def tend(self) -> None:
        """Keep the stream's view of the run fresh, and raise or clear the alarms that concern it."""
        stream, events = self.stream, self._run.events
        acquired_seconds = stream.acquired_seconds
        stream.refresh()
        sequencing, now = stream.sequencing(), time.monotonic()
        if sequencing:
            sequenced_seconds = stream.acquired_seconds - acquired_seconds if self._was_sequencing else 0
            self._patrol.look(max(0, sequenced_seconds), stream.sampled_levels_pa())
        if stream.answered and not self._in_control:
            self._in_control, self._was_sequencing = True, sequencing
            events.clear("stream")
            events.emit("control_taken", f"took control of {self._run.facts.channel_count} channels")
        if self._in_control and self.running and sequencing != self._was_sequencing:
            self._was_sequencing = sequencing
            if sequencing:
                events.emit("sequencing", "MinKNOW is sequencing, so the policy applies again")
            else:
                events.emit("not_sequencing", "MinKNOW is not sequencing, so every read is kept")
        if sequencing:
            self._sequencing_at = now
        for wrong, kind, cause in (
            (self.stalled, "stalled", "the loop is stuck"),
            (sequencing and stream.calibration is None, "no_calibration", "MinKNOW has no calibration"),
            (not stream.strand_classes, "read_classes", "MinKNOW names no read class that means a strand"),
            (
                now - self._sequencing_at > LONG_PAUSE_SECONDS,
                "paused",
                "MinKNOW has long not been sequencing",
            ),
        ):
            events.alarm_if(wrong, kind, f"every read is kept, because {cause}")
        self._flow.check(sequencing)

    def why_renew(self) -> str:
        """Why a new stream might do better than this one, if it might."""
        if self._flow.stream_seems_dead:
            return "the stream is silent, so a new one is tried"
        return "MinKNOW has changed its read classes" if self.stream.classes_changed() else ""

    def close(self, reason: str) -> None:
        """Returns once the loop has ended, for the next one will use the same models."""
        self.stream.stop_sending()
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
