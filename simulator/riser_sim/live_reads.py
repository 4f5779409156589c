"""One client's `get_live_reads` stream: what it asked for, and the messages that wait for it."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np
from minknow_api.data_pb2 import GetLiveReadsRequest, GetLiveReadsResponse
from minknow_api.read_end_reason_pb2 import ReadEndReason

from riser_sim.acquisition import Acquisition, Chunk, Read
from riser_sim.pores import EndReason
from riser_sim.read_classes import ReadClass, id_shift
from riser_sim.server import RefusalError
from riser_sim.settings import MIB

# A client that falls this far behind loses the oldest messages.
BACKLOG_BYTES = 256 * MIB
MESSAGE_OVERHEAD_BYTES = 1024
# A field that no MinKNOW has (number 1000, 32 MiB long). Clients must receive it, and then skip it.
PADDING_HEADER, PADDING_BYTES = b"\xc2\x3e\x80\x80\x80\x10", 32 * MIB

API_END_REASONS = [ReadEndReason.Value(reason.name.title().replace("_", "")) for reason in EndReason]


def requested_channels(request: Any, channel_count: int) -> range:
    if not 1 <= request.first_channel <= request.last_channel <= channel_count:
        raise RefusalError(grpc.StatusCode.INVALID_ARGUMENT, f"channels must lie within 1-{channel_count}")
    return range(request.first_channel, request.last_channel + 1)


class ClientStream:
    """A queue of messages: the simulator's clock thread fills it, and the client's call iterates over it."""

    def __init__(self, acquisition: Acquisition, setup: Any) -> None:
        self.acquisition = acquisition
        self._opened_at_sample = acquisition.now
        self.pad_next_message = False
        self._data_type = GetLiveReadsRequest.NONE
        self.configure(setup)
        self._answers: list[tuple[int, str, str]] = []
        self._message = GetLiveReadsResponse()
        self._message_bytes = 0
        self._backlog: deque[tuple[Any, int]] = deque()
        self._backlog_bytes = 0
        self._ending: RefusalError | None = None
        self._changed = threading.Condition()

    def configure(self, setup: Any) -> None:
        self._channels = requested_channels(setup, self.acquisition.flow_cell.channels)
        self._data_type = setup.raw_data_type or self._data_type
        self._first_classes = frozenset(setup.accepted_first_chunk_classifications)
        self._max_unblock_samples: int = setup.max_unblock_read_length_samples or self.acquisition.samples(
            setup.max_unblock_read_length_seconds
        )

    def add_chunk(self, chunk: Chunk, now: int) -> bool:
        """Put a chunk in the next message, if the client asked for its channel and class."""
        read, acquisition = chunk.read, self.acquisition
        if read.channel not in self._channels:
            return False
        if self._first_classes and chunk.first_class_id not in self._first_classes:
            return False
        signal = self._encode(chunk)
        full = self._message_bytes + len(signal) > acquisition.behaviours.max_message_bytes
        if read.channel in self._message.channels or (full and self._message.channels):
            self._send(now)
        self._message_bytes += len(signal)
        data = self._message.channels[read.channel]
        data.id = read.id
        data.start_sample = read.start_sample
        data.chunk_start_sample = chunk.start_sample
        data.chunk_length = len(chunk.adc)
        data.chunk_classifications.append(chunk.class_id)
        data.raw_data = signal
        data.median = read.molecule.median_pa
        data.median_before = acquisition.open_pore_pa
        data.previous_read_classification = ReadClass.PORE + id_shift(acquisition.behaviours.read_classes)
        data.previous_read_end_reason = API_END_REASONS[read.previous_end_reason]
        return True

    def carry_out(self, action: str, read: Read | None, at_sample: int) -> str:
        """Eject a read or stop its data, from a sample in the near future. Returns MinKNOW's answer."""
        if read is None or not self.acquisition.in_pore(read, at_sample):
            return "FAILED_READ_FINISHED"
        # MinKNOW counts a read's length from the stream's start at the earliest.
        length = at_sample - max(read.start_sample, self._opened_at_sample)
        if action == "unblock" and not 0 < self._max_unblock_samples < length:
            self.acquisition.eject(read, at_sample)
            return "SUCCESS"
        self.acquisition.stop_data(read, at_sample)
        return "FAILED_READ_TOO_LONG" if action == "unblock" else "SUCCESS"

    def add_answer(self, at_sample: int, action_id: str, answer: str) -> None:
        self._answers.append((at_sample, action_id, answer))

    def flush(self, now: int) -> None:
        """Send the chunks and the answers that are due. With neither, an empty message still goes out."""
        for at_sample, action_id, answer in self._answers:
            if at_sample <= now:
                self._message.action_responses.add(action_id=action_id, response=answer)
        self._answers = [answer for answer in self._answers if answer[0] > now]
        self._send(now)

    def close(self, ending: RefusalError) -> None:
        """End the stream with this status, once the client has what was sent."""
        with self._changed:
            self._ending = self._ending or ending
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Any]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._ending)
                if self._ending and not self._backlog:
                    raise self._ending
                message = self._take_oldest()
            yield message

    def _encode(self, chunk: Chunk) -> bytes:
        if self._data_type == GetLiveReadsRequest.UNCALIBRATED:
            return chunk.adc.tobytes()
        if self._data_type == GetLiveReadsRequest.NONE:
            return b""
        signal, flow_cell = chunk.adc.astype(np.float32), self.acquisition.flow_cell
        if not self.acquisition.behaviours.calibration_missing:
            signal += int(flow_cell.offsets[chunk.read.channel - 1])
            signal *= flow_cell.scale
        return signal.tobytes()

    def _send(self, now: int) -> None:
        message, size_bytes = self._message, self._message_bytes + MESSAGE_OVERHEAD_BYTES
        self._message, self._message_bytes = GetLiveReadsResponse(), 0
        message.samples_since_start = now
        message.seconds_since_start = now / self.acquisition.sample_rate_hz
        if self.pad_next_message and message.channels:
            self.pad_next_message = False
            message.MergeFromString(PADDING_HEADER + bytes(PADDING_BYTES))
        with self._changed:
            while self._backlog and self._backlog_bytes + size_bytes > BACKLOG_BYTES:
                self._take_oldest()
            self._backlog.append((message, size_bytes))
            self._backlog_bytes += size_bytes
            self._changed.notify_all()

    def _take_oldest(self) -> Any:
        message, size_bytes = self._backlog.popleft()
        self._backlog_bytes -= size_bytes
        return message
