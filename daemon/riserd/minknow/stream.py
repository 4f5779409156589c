"""One `get_live_reads` stream: chunks and answers in, actions out."""

import queue
import random
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from minknow_api.data_pb2 import GetLiveReadsRequest, GetLiveReadsResponse

from riser_models.arrays import Adc
from riserd.decisions import Answer
from riserd.gauges import Gauges
from riserd.loop.exchange import Actions, Chunk, ChunkBatch, Ejection
from riserd.minknow.inbox import Inbox
from riserd.minknow.queries import Queries
from riserd.minknow.watch import RunState, RunWatch
from riserd.retry import start_thread
from riserd.run_info import AcquisitionInfo, ChannelCalibration, RunInfo
from riserd.settings import Settings

ActionResponse = GetLiveReadsResponse.ActionResponse
ANSWERS = {
    ActionResponse.SUCCESS: Answer.SUCCESS,
    ActionResponse.FAILED_READ_FINISHED: Answer.READ_FINISHED,
    ActionResponse.FAILED_READ_TOO_LONG: Answer.TOO_LONG,
}
EJECT_PREFIX, STOP_PREFIX = "eject:", "stop:"
MAX_QUEUED_REQUESTS = 256
STRAND_CLASSES = ("adapter", "strand", "strand1", "strand2", "short_strand")
# MinKNOW's class for any current that fits no other. It covers RNA004 adapters, and open and blocked pores.
CATCH_ALL_CLASS = "unknown_positive"
# The first second of real RNA002 and RNA004 reads has a median of 45 to 95 pA, and in 99% of them the 10th
# and 90th percentiles are over 15 pA apart. An open pore is near 200 pA, and a blocked one is low or flat.
STRAND_MEDIAN_PA, MIN_STRAND_SPREAD_PA = (30, 130), 12
CLASS_CHECK_SECONDS = 2.0
SAMPLED_PER_MESSAGE, MAX_SAMPLED_CHUNKS = 4, 256  # Chunks set aside for the guard `signal_level`.


class LiveStream:
    """Implements the loop's `Stream`. Call `refresh` often, and whenever the run's state changes."""

    def __init__(
        self,
        queries: Queries,
        watch: RunWatch,
        run: RunInfo,
        acquisition: AcquisitionInfo,
        settings: Settings,
        gauges: Gauges,
    ) -> None:
        self.acquisition = acquisition
        self.calibration: ChannelCalibration | None = None
        self.answered = False  # MinKNOW has accepted the stream.
        self.failure: Exception | None = None
        self._queries, self._watch, self._run = queries, watch, run
        self._settings, self._gauges = settings, gauges
        self._signal_type = queries.signal_type()
        self._wanted_classes = queries.class_ids(settings.read_classes)
        # The setting read_classes may let open and blocked pores into the stream, but they are never ejected.
        self.strand_classes = queries.class_ids(STRAND_CLASSES)
        self._catch_all_classes = queries.class_ids([CATCH_ALL_CLASS])
        self._classes_checked_at = time.monotonic()
        self._sampled: deque[Chunk] = deque(maxlen=MAX_SAMPLED_CHUNKS)
        self._chunks_in_loop = 0
        self._calibrated_for: RunState | None = None  # The state of sequencing when calibration was read.
        self._opened_at_sample = sys.maxsize  # Until the first response, no read has a known start.
        self._resumed_at_sample = 0
        self._closing = False
        self.refresh()
        self._inbox = Inbox()
        self._outbox: queue.Queue[Actions | None] = queue.Queue(MAX_QUEUED_REQUESTS)
        self._call = queries.data.get_live_reads(self._requests())
        start_thread("reader", self._read)

    def refresh(self) -> None:
        """Synchronise with the acquisition's sample counter, and read the calibration again after a pause."""
        state = self._watch.state
        asked_at = time.monotonic()  # Taken before the call, so that the age of reads is overestimated.
        self._clock = self._queries.acquired_samples(), asked_at
        is_ours = (state.run_id, state.acquisition_id) == (self._run.run_id, self.acquisition.acquisition_id)
        if is_ours and state.sequencing and (state != self._calibrated_for or self.calibration is None):
            self.calibration = self._queries.calibration(self._run.channel_count)
            self._resumed_at_sample = self._clock[0]
            self._calibrated_for = state

    def classes_changed(self) -> bool:
        """Whether MinKNOW has renumbered its read classes, which a new analysis configuration can do."""
        if time.monotonic() - self._classes_checked_at < CLASS_CHECK_SECONDS:
            return False
        self._classes_checked_at = time.monotonic()
        return self._queries.class_ids(STRAND_CLASSES) != self.strand_classes

    def sampled_levels_pa(self) -> list[float]:
        """The median current of a few of the chunks that have come since the last call."""
        chunks = [self._sampled.popleft() for _ in range(len(self._sampled))]
        judged = [one for one in chunks if one.is_strand and one.read_start > self.joined_at_sample]
        deciles = (self._deciles_pa(one.slot, one.signal) for one in judged if self.sequencing())
        return [median_pa for _, median_pa, _ in filter(None, deciles)]

    def _deciles_pa(self, slot: int, adc: Adc) -> list[float]:
        """The 10th, 50th and 90th percentile of a chunk's current. Empty without signal or calibration."""
        calibration = self.calibration
        if calibration is None or not calibration.valid[slot] or not len(adc):
            return []
        ranked = np.sort(adc[:: len(adc) // 256 + 1])
        offset, scale = float(calibration.offset[slot]), float(calibration.scale[slot])
        return [(int(ranked[len(ranked) * tenths // 10]) + offset) * scale for tenths in (1, 5, 9)]

    def _is_strand(self, slot: int, read: Any, adc: Adc) -> bool:
        """Whether a chunk is the signal of a molecule, and not of an open or a blocked pore."""
        if not self.strand_classes.isdisjoint(read.chunk_classifications):
            return True
        if self._catch_all_classes.isdisjoint(read.chunk_classifications):
            return False
        samples_before_read = max(0, read.start_sample - read.chunk_start_sample)
        if not (deciles := self._deciles_pa(slot, adc[samples_before_read:])):
            return False
        (low_pa, median_pa, high_pa), (floor_pa, ceiling_pa) = deciles, STRAND_MEDIAN_PA
        return floor_pa < median_pa < ceiling_pa and high_pa - low_pa > MIN_STRAND_SPREAD_PA

    @property
    def acquired_seconds(self) -> float:
        """As MinKNOW last reported it."""
        return self._clock[0] / self.acquisition.sample_rate_hz

    @property
    def joined_at_sample(self) -> int:
        return max(self._opened_at_sample, self._resumed_at_sample)

    def sequencing(self) -> bool:
        return self._watch.state == self._calibrated_for and not self._closing

    def present_sample(self) -> int:
        acquired, asked_at = self._clock
        return acquired + int((time.monotonic() - asked_at) * self.acquisition.sample_rate_hz)

    def receive(self, timeout_seconds: float) -> ChunkBatch | None:
        self._gauges.chunks_handled += self._chunks_in_loop  # The loop has finished the last batch.
        batch = self._inbox.take(timeout_seconds)
        self._chunks_in_loop = len(batch.chunks) if batch else 0
        return batch

    def send(self, actions: Actions) -> None:
        try:
            self._outbox.put_nowait(actions)
        except queue.Full:
            self._withdraw(actions.ejections)

    def stop_sending(self) -> None:
        self._closing = True

    def close(self) -> None:
        self.stop_sending()
        self._call.cancel()
        self._inbox.close()
        with suppress(queue.Full):  # Then gRPC is not waiting for a request, and needs no waking.
            self._outbox.put_nowait(None)

    def _withdraw(self, ejections: Sequence[Ejection]) -> None:
        """Tell the loop that these ejections were never requested."""
        if ejections:
            answers = [(ejection.read_id, Answer.NOT_ASKED) for ejection in ejections]
            self._inbox.put(ChunkBatch(time.monotonic(), answers=answers))

    def _requests(self) -> Iterator[Any]:
        yield GetLiveReadsRequest(
            setup=GetLiveReadsRequest.StreamSetup(
                first_channel=1,
                last_channel=self._run.channel_count,
                raw_data_type=GetLiveReadsRequest.UNCALIBRATED,
                sample_minimum_chunk_size=0,
                # MinKNOW enforces the age limit too, for a request that is held up on its way.
                max_unblock_read_length_samples=self.acquisition.max_age_samples,
                accepted_first_chunk_classifications=sorted(self._wanted_classes),
            )
        )
        while (actions := self._outbox.get()) is not None:
            request = self._request(actions)
            if count := len(request.actions.actions):
                self._gauges.latencies.append((time.monotonic() - actions.received_at, count))
                yield request

    def _request(self, actions: Actions) -> Any:
        """Check each ejection once more as it is sent: a pause, new policy or its deadline may have come."""
        request = GetLiveReadsRequest()
        if not self.sequencing():
            self._withdraw(actions.ejections)
            return request
        add = request.actions.actions.add
        for channel, read_id in actions.stops:
            add(action_id=STOP_PREFIX + read_id, channel=channel, id=read_id).stop_further_data.SetInParent()
        allowed, now, withdrawn = actions.policy_unchanged() and self.sequencing(), time.monotonic(), []
        for ejection in actions.ejections:
            if allowed and now < ejection.expires_at:
                action = add(
                    action_id=EJECT_PREFIX + ejection.read_id, channel=ejection.channel, id=ejection.read_id
                )
                action.unblock.duration = self._settings.unblock_seconds
            else:
                withdrawn.append(ejection)
        self._withdraw(withdrawn)
        return request

    def _read(self) -> None:
        try:
            for response in self._call:
                if not self.answered:
                    # A read that was in its pore when the stream opened is reported as starting then,
                    # and so looks younger than it is. The stream opened no later than this sample.
                    starts = [read.start_sample for read in response.channels.values()]
                    self._opened_at_sample = max([self.present_sample(), *starts])
                    self.answered = True
                self._inbox.put(self._chunk_batch(response))
                self._inbox.wait_for_room()
        except Exception as error:
            self.failure = error
        finally:
            self.stop_sending()
            self._inbox.close()

    def _chunk_batch(self, response: Any) -> ChunkBatch:
        received_at, chunks = time.monotonic(), []
        for channel, read in response.channels.items():
            if 0 <= (slot := channel - 1) < self._run.channel_count:
                adc = np.frombuffer(read.raw_data, self._signal_type).astype(np.int16, copy=False)
                starts = read.start_sample, read.chunk_start_sample
                chunks.append(Chunk(slot, read.id, *starts, self._is_strand(slot, read, adc), adc))
        self._sampled.extend(random.sample(chunks, min(len(chunks), SAMPLED_PER_MESSAGE)))
        answers = [
            (answer.action_id.removeprefix(EJECT_PREFIX), ANSWERS.get(answer.response, Answer.UNKNOWN))
            for answer in response.action_responses
            if answer.action_id.startswith(EJECT_PREFIX)
        ]
        return ChunkBatch(received_at, chunks, answers)
