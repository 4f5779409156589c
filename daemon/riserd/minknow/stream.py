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
from minknow_api import data_pb2

from riserd.decisions import Answer
from riserd.gauges import Gauges
from riserd.loop.exchange import Chunk, Delivery, Ejection, Orders
from riserd.minknow.inbox import Inbox
from riserd.minknow.queries import Queries
from riserd.minknow.watch import RunState, RunWatch
from riserd.retry import start_thread
from riserd.run_info import AcquisitionFacts, ChannelCalibration, RunFacts
from riserd.settings import STRAND_CLASSES, Settings

Request = data_pb2.GetLiveReadsRequest
ActionResponse = data_pb2.GetLiveReadsResponse.ActionResponse
ANSWERS = {
    ActionResponse.SUCCESS: Answer.SUCCESS,
    ActionResponse.FAILED_READ_FINISHED: Answer.READ_FINISHED,
    ActionResponse.FAILED_READ_TOO_LONG: Answer.TOO_LONG,
}
EJECT_PREFIX, STOP_PREFIX = "eject:", "stop:"
MAX_QUEUED_ORDERS = 256
NOT_YET = sys.maxsize
MOLECULE_CLASSES = (*STRAND_CLASSES, "strand1", "strand2", "short_strand")
CLASS_CHECK_SECONDS = 2.0
SAMPLED_PER_MESSAGE, MAX_SAMPLED_CHUNKS = 4, 256


class LiveStream:
    """The loop's `Stream`. Whoever opens it calls `refresh` often, and at each change of the run's state."""

    def __init__(
        self,
        queries: Queries,
        watch: RunWatch,
        run: RunFacts,
        acquisition: AcquisitionFacts,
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
        # A user may widen the stream to open and blocked pores, but never has those ejected.
        self.strand_classes = queries.class_ids(MOLECULE_CLASSES)
        self._classes_checked_at = time.monotonic()
        self._sampled: deque[Chunk] = deque(maxlen=MAX_SAMPLED_CHUNKS)
        self._chunks_in_hand = 0
        self._ready_for: RunState | None = None
        self._opened_at_sample = NOT_YET
        self._resumed_at_sample = 0
        self._leaving = False
        self.refresh()
        self._inbox = Inbox()
        self._outbox: queue.Queue[Orders | None] = queue.Queue(MAX_QUEUED_ORDERS)
        self._call = queries.data.get_live_reads(self._requests())
        start_thread("reader", self._read)

    def refresh(self) -> None:
        """Set the clock by the acquisition's, and read the calibration again after any interruption."""
        state = self._watch.state
        asked_at = time.monotonic()  # Taken first, so that the clock errs towards older reads.
        self._clock = self._queries.acquired_samples(), asked_at
        ours = (state.run_id, state.acquisition_id) == (self._run.run_id, self.acquisition.acquisition_id)
        if ours and state.sequencing and (state != self._ready_for or self.calibration is None):
            self.calibration = self._queries.calibration(self._run.channel_count)
            self._resumed_at_sample = self._clock[0]
            self._ready_for = state

    def classes_changed(self) -> bool:
        """Whether MinKNOW has renumbered its read classes, which a new analysis configuration can do."""
        if time.monotonic() - self._classes_checked_at < CLASS_CHECK_SECONDS:
            return False
        self._classes_checked_at = time.monotonic()
        return self._queries.class_ids(MOLECULE_CLASSES) != self.strand_classes

    def sampled_levels_pa(self) -> list[float]:
        """The median current of a few of the chunks that have come since the last call."""
        chunks, calibration = [self._sampled.popleft() for _ in range(len(self._sampled))], self.calibration
        if calibration is None or not self.sequencing():
            return []
        levels_pa = []
        for chunk in chunks:
            if chunk.is_strand and len(chunk.signal) and chunk.read_start > self.joined_at_sample:
                spaced = np.sort(chunk.signal[:: len(chunk.signal) // 64 + 1])
                median = spaced[len(spaced) // 2]
                levels_pa.append(
                    float((median + calibration.offset[chunk.slot]) * calibration.scale[chunk.slot])
                )
        return levels_pa

    @property
    def acquired_seconds(self) -> float:
        """As MinKNOW last reported it."""
        return self._clock[0] / self.acquisition.sample_rate_hz

    @property
    def joined_at_sample(self) -> int:
        return max(self._opened_at_sample, self._resumed_at_sample)

    def sequencing(self) -> bool:
        return self._watch.state == self._ready_for and not self._leaving

    def present_sample(self) -> int:
        acquired, asked_at = self._clock
        return acquired + int((time.monotonic() - asked_at) * self.acquisition.sample_rate_hz)

    def receive(self, timeout_seconds: float) -> Delivery | None:
        self._gauges.chunks_handled += self._chunks_in_hand  # The loop is back for more.
        delivery = self._inbox.take(timeout_seconds)
        self._chunks_in_hand = len(delivery.chunks) if delivery else 0
        return delivery

    def send(self, orders: Orders) -> None:
        try:
            self._outbox.put_nowait(orders)
        except queue.Full:
            self._withdraw(orders.ejections)

    def stop_sending(self) -> None:
        self._leaving = True

    def close(self) -> None:
        self.stop_sending()
        self._call.cancel()
        self._inbox.close()
        with suppress(queue.Full):  # Then gRPC is not waiting for a request, and needs no waking.
            self._outbox.put_nowait(None)

    def _withdraw(self, ejections: Sequence[Ejection]) -> None:
        if ejections:
            answers = [(ejection.read_id, Answer.NOT_ASKED) for ejection in ejections]
            self._inbox.put(Delivery(time.monotonic(), answers=answers))

    def _requests(self) -> Iterator[Any]:
        yield Request(
            setup=Request.StreamSetup(
                first_channel=1,
                last_channel=self._run.channel_count,
                raw_data_type=Request.UNCALIBRATED,
                sample_minimum_chunk_size=0,
                # MinKNOW enforces the age limit too, for a request that is held up on its way.
                max_unblock_read_length_samples=self.acquisition.max_age_samples,
                accepted_first_chunk_classifications=sorted(self._wanted_classes),
            )
        )
        while (orders := self._outbox.get()) is not None:
            request = self._request(orders)
            if count := len(request.actions.actions):
                self._gauges.latencies.append((time.monotonic() - orders.received_at, count))
                yield request

    def _request(self, orders: Orders) -> Any:
        """The last look before the wire: a pause, a new policy or the clock may have overtaken the orders."""
        request = Request()
        if not self.sequencing():
            self._withdraw(orders.ejections)
            return request
        add = request.actions.actions.add
        for channel, read_id in orders.stops:
            add(action_id=STOP_PREFIX + read_id, channel=channel, id=read_id).stop_further_data.SetInParent()
        allowed, now, withdrawn = orders.policy_stands() and self.sequencing(), time.monotonic(), []
        for ejection in orders.ejections:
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
                    # MinKNOW counts a read that was under way at the set-up from there, so it looks
                    # younger than it is. The set-up was no later than this.
                    starts = [read.start_sample for read in response.channels.values()]
                    self._opened_at_sample = max([self.present_sample(), *starts])
                    self.answered = True
                self._inbox.put(self._delivery(response))
                self._inbox.wait_for_room()
        except Exception as error:
            self.failure = error
        finally:
            self.stop_sending()
            self._inbox.close()

    def _delivery(self, response: Any) -> Delivery:
        received_at, strand_classes, signal_type = time.monotonic(), self.strand_classes, self._signal_type
        chunks = [
            Chunk(
                channel - 1,
                read.id,
                read.start_sample,
                read.chunk_start_sample,
                not strand_classes.isdisjoint(read.chunk_classifications),
                np.frombuffer(read.raw_data, signal_type).astype(np.int16, copy=False),
            )
            for channel, read in response.channels.items()
            if 1 <= channel <= self._run.channel_count
        ]
        self._sampled.extend(random.sample(chunks, min(len(chunks), SAMPLED_PER_MESSAGE)))
        answers = [
            (answer.action_id.removeprefix(EJECT_PREFIX), ANSWERS.get(answer.response, Answer.UNKNOWN))
            for answer in response.action_responses
            if answer.action_id.startswith(EJECT_PREFIX)
        ]
        return Delivery(received_at, chunks, answers)
