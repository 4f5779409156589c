"""The decision loop. Every read that it sees ends through `_keep` or `_eject`, exactly once.

A slot is a channel number less one, and stands for the read that the channel holds.
"""

import time
from collections.abc import Sequence

import numpy as np

from riser_models.arrays import Bools, Ints
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.inference.calling import Call
from riserd.decisions import Action, Decision, Reason
from riserd.loop.balance import Balancer
from riserd.loop.calls import advance_models, set_call_rules
from riserd.loop.ejections import Ejections
from riserd.loop.exchange import Actions, ChunkBatch, ChunkColumns, Ejection, Stream
from riserd.loop.lengths import LengthSample
from riserd.loop.rows import describe_reads
from riserd.loop.tracker import Tracker
from riserd.loop.trials import Trials
from riserd.policy.plan import OpenModel, Plan
from riserd.retry import explain
from riserd.run import Run
from riserd.run_info import ChannelCalibration
from riserd.settings import Settings

CHUNKS_AT_A_TIME = 256  # The first reads of a large message need not wait for its last.
IDLE_SECONDS = 0.2
READ_TIMEOUT_SECONDS = 10.0  # MinKNOW never says that a read has ended.


class Decider:
    """Decides the reads of one stream. It runs on one thread, and waits for nothing but the stream."""

    def __init__(self, stream: Stream, run: Run, settings: Settings) -> None:
        assert run.plan is not None
        self.batch_done_at = time.monotonic()
        self.ejections = Ejections(run, self._record)
        self._stream = stream
        self._run = run
        self._settings = settings
        self._reads = Tracker(run.read_id_of_slot, settings.max_missed_start_samples)
        self._balancer = Balancer(run)
        self._trials = Trials(self._reads, self._balancer)
        self._lengths = LengthSample(run)
        self._stops: list[tuple[int, str]] = []  # The channel and id of reads whose signal is not needed.
        self._use_plan(run.plan, np.ones(run.info.channel_count, np.bool_))

    def run(self) -> None:
        try:
            while (batch := self._stream.receive(IDLE_SECONDS)) is not None:
                self.decide(batch)
        finally:
            self.finish()

    def decide(self, batch: ChunkBatch) -> None:
        self.ejections.answered(batch.answers, as_of=batch.received_at)
        self._update_plan()
        for chunks in batch.in_columns(CHUNKS_AT_A_TIME):
            self._run.gauges.last_chunk_at = time.time()
            self._act(self._advance(chunks), chunks.received_at)
        silent_since = batch.received_at - READ_TIMEOUT_SECONDS
        self._end(np.flatnonzero(self._reads.open & (self._reads.last_chunk_at < silent_since)))
        self._lengths.end_silent(silent_since)
        self.batch_done_at = time.monotonic()

    def finish(self) -> None:
        self.ejections.abandon()
        self._keep(np.flatnonzero(self._reads.open), Reason.STREAM_ENDED, in_pore=False)

    def _update_plan(self) -> None:
        """A read is judged by one rule from start to end. If its rule changes under it, it is kept."""
        plan = self._run.plan
        if plan is not None and (plan is not self._plan or self._run.open_gates != self._open_gates):
            changed = plan.differs_from(self._plan)
            self._keep(np.flatnonzero(changed & self._reads.open), Reason.POLICY_CHANGED)
            self._use_plan(plan, changed)

    def _use_plan(self, plan: Plan, changed: Bools) -> None:
        self._plan, self._open_gates = plan, self._run.open_gates
        self._balancer.use_plan(plan)
        waiting = plan.waiting_slots(self._open_gates)
        was_searched_longer = self._trials.searched_longer
        ejects_nothing = plan.dry_run | plan.held | waiting
        changed = changed | self._trials.use_plan(plan, ejects_nothing, plan.marker_slots(self._open_gates))
        set_call_rules(plan, self._trials, changed, self._stream.acquisition.max_age_samples)
        # A search that started afresh in mid-read might miss a wanted read.
        restarted = was_searched_longer != self._trials.searched_longer
        self._keep(np.flatnonzero(restarted & self._reads.open), Reason.POLICY_CHANGED)

    def _advance(self, chunks: ChunkColumns) -> Ints:
        """Give the models each read's new samples. Returns the slots that had some."""
        reads, calibration = self._reads, self._stream.calibration
        new = reads.first_chunks(chunks)
        self._end(chunks.slots[new & reads.open[chunks.slots]])
        reads.begin(chunks, new)
        self._trials.begin(chunks.slots[new])
        self._stops += self._lengths.take(chunks, new)
        usable = reads.undecided(chunks)
        for reason, applies in self._reasons_to_keep(chunks, new, calibration):
            self._keep(chunks.slots[usable & applies], reason)
            usable &= np.logical_not(applies)

        slots, signals = reads.take(chunks, usable)
        if len(slots) and calibration is not None:
            too_old = advance_models(
                self._plan, reads, self._trials, slots, signals, calibration, self._model_failed
            )
            self._keep(too_old[reads.open[too_old]], Reason.TOO_OLD)
        return slots

    def _reasons_to_keep(
        self, chunks: ChunkColumns, new: Bools, calibration: ChannelCalibration | None
    ) -> list[tuple[Reason, Bools | bool]]:
        """Each reason to keep a read without judging it, with the chunks that it applies to, by priority."""
        stream, settings, gauges = self._stream, self._settings, self._run.gauges
        sequencing = stream.sequencing()
        lag_seconds = (stream.present_sample() - chunks.chunk_ends) / stream.acquisition.sample_rate_hz
        gauges.lag_seconds = max(0.0, float(lag_seconds.min()))
        # A chunk that has used half of its deadline in the queue would probably miss it.
        waited_too_long = time.monotonic() - chunks.received_at > settings.deadline_seconds / 2
        joined_late = chunks.read_starts <= stream.joined_at_sample
        stale = ((lag_seconds > settings.max_lag_seconds) | waited_too_long) & ~joined_late & sequencing
        if stale.any():
            gauges.chunks_shed += int(stale.sum())
            message = "chunks come faster or later than they can be judged, so the oldest reads are kept"
            self._run.events.alarm("overload", message, transient=True)
        after_gap = self._reads.after_gap(chunks)
        return [
            (Reason.NOT_SEQUENCING, not sequencing),
            (Reason.NO_CALIBRATION, calibration is None or ~calibration.valid[chunks.slots]),
            (Reason.JOINED_LATE, joined_late),
            (Reason.NOT_A_STRAND, new & ~chunks.is_strand),
            (Reason.SHED, stale),
            (Reason.MISSED_START, new & after_gap),
            (Reason.GAP, after_gap),
        ]

    def _model_failed(self, model: OpenModel, slots: Ints, error: Exception) -> None:
        self._reads.stepped[slots] = False
        self._keep(slots, Reason.MODEL_ERROR)
        message = f"reads are being kept, because model {model.bundle.manifest.name} failed: {error}"
        if not any(alarm.kind == "model_error" for alarm in self._run.events.alarms()):
            explain(error)  # One traceback for a series of failures.
        self._run.events.alarm("model_error", message, transient=True)

    def _act(self, slots: Ints, received_at: float) -> None:
        """Eject the unwanted reads, keep those that the models have finished, and tell MinKNOW."""
        self._update_plan()  # It may have changed while the models ran.
        plan, reads = self._plan, self._reads
        slots = slots[reads.open[slots]]
        self._keep(slots[plan.seconds_left(slots) <= 0], Reason.POLICY_CHANGED)
        slots = slots[reads.open[slots]]
        barcodes, calls = reads.barcode[slots], reads.call[slots]
        ejections = []
        for reason, unwanted in (
            (Reason.REJECT_ALL, plan.rejects_all[slots]),
            (Reason.UNWANTED_BARCODE, plan.unwanted_barcode(slots, barcodes)),
            (Reason.SURPLUS, self._balancer.surplus(slots, reads)),
            (Reason.UNWANTED, plan.unwanted_class(slots, barcodes, calls)),
        ):
            if len(found := slots[unwanted & reads.open[slots]]):
                found = self._withhold(found, reason)
                if reason == Reason.UNWANTED:
                    verdicts = self._trials.longer_search_verdicts(found).items()
                    self._keep(np.array([slot for slot, one in verdicts if one.late_match]), Reason.WANTED)
                ejections += self._eject(found[reads.open[found]], reason, received_at)

        done = reads.class_done[slots] & (reads.barcode_done[slots] | (not plan.barcodes))
        done &= self._trials.finished(slots)
        for reason, applies in (
            (Reason.CONTROL, plan.control[slots]),
            (Reason.UNCLASSIFIED, plan.uses_barcodes[slots] & (barcodes == UNCLASSIFIED)),
            (Reason.UNSURE, plan.class_matters(slots, barcodes) & (calls == Call.UNDECIDED)),
            (Reason.WANTED, done),
        ):
            self._keep(slots[done & applies & reads.open[slots]], reason)
        stops, self._stops = self._stops, []
        if ejections or stops:
            self._stream.send(Actions(ejections, stops, received_at, lambda: self._run.plan is plan))

    def _withhold(self, slots: Ints, reason: Reason, in_pore: bool = True) -> Ints:
        """Keep those of these unwanted reads whose group ejects nothing for now. Returns the others."""
        plan, reads = self._plan, self._reads
        waiting = plan.waiting(self._run.open_gates, slots, reads.barcode[slots], reads.gene[slots] != "")
        for why, applies in (
            (reason, plan.dry_run[slots]),
            (Reason.PAUSED, plan.held[slots]),
            (Reason.WAITING, waiting & (reason == Reason.UNWANTED)),
        ):
            self._keep(slots[applies & reads.open[slots]], why, Action.WOULD_EJECT, in_pore)
        return slots[reads.open[slots]]

    def _end(self, slots: Ints) -> None:
        """Record reads that have left their pores. One in a longer search may already have its call."""
        if len(slots):
            verdicts = self._trials.longer_search_verdicts(slots).items()
            if unwanted := [slot for slot, one in verdicts if one.reason == Reason.UNWANTED]:
                self._withhold(np.array(unwanted), Reason.UNWANTED, in_pore=False)
            self._keep(slots[self._reads.open[slots]], Reason.READ_ENDED, in_pore=False)

    def _eject(self, slots: Ints, reason: Reason, received_at: float) -> list[Ejection]:
        """Record the intent to eject those of these reads that may still be ejected. Keep the others."""
        stream, now = self._stream, time.monotonic()
        if not stream.sequencing():
            self._keep(slots, Reason.NOT_SEQUENCING)
            return []
        age = (
            np.maximum(stream.present_sample(), self._reads.next_sample[slots])
            - self._reads.read_start[slots]
        )
        seconds_left = (stream.acquisition.max_age_samples - age) / stream.acquisition.sample_rate_hz
        seconds_left = np.minimum(seconds_left, self._plan.seconds_left(slots))
        expires_at = np.minimum(now + seconds_left, received_at + self._settings.deadline_seconds)
        in_time = expires_at > now
        self._keep(slots[~in_time], Reason.LATE)
        if not in_time.any():
            return []
        decisions = self._close(slots[in_time], Action.EJECT, reason)
        if not self.ejections.intend(decisions):
            self._stops += [(decision.channel, decision.read_id) for decision in decisions]
            return []
        expiry = dict(zip((slots + 1).tolist(), expires_at.tolist(), strict=True))
        return [Ejection(row.channel, row.read_id, expiry[row.channel]) for row in decisions]

    def _keep(self, slots: Ints, reason: Reason, action: Action = Action.KEEP, in_pore: bool = True) -> None:
        """Keep these reads, and ask for no more signal from those that are still being sequenced."""
        if len(slots):
            decisions = self._close(slots, action, reason)
            self._record(decisions)
            if in_pore:
                follows = self._lengths.follows
                self._stops += [
                    (row.channel, row.read_id) for row in decisions if not follows[row.channel - 1]
                ]

    def _record(self, decisions: Sequence[Decision]) -> None:
        self._run.journal.add(decisions)
        self._balancer.count(decisions)

    def _close(self, slots: Ints, action: Action, reason: Reason) -> list[Decision]:
        """Mark these reads as decided. Returns their rows, which the caller must record."""
        plan, reads = self._plan, self._reads
        reads.open[slots] = False
        acquisition_id = self._stream.acquisition.acquisition_id
        rows = describe_reads(slots, action, reason, reads, plan, self._trials, acquisition_id)
        for row in rows:
            if self._lengths.follows[slot := row.channel - 1]:
                start = plan.models[plan.model_of_slot[slot]].caller.model.transcript_start[slot]
                self._lengths.decided(row, bool(reads.stepped[slot]), int(start))
        return rows
