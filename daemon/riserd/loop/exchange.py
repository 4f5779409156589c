"""What passes between the link to MinKNOW and the decision loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Ints
from riserd.decisions import Answer
from riserd.run_info import AcquisitionInfo, ChannelCalibration


class Chunk(NamedTuple):
    slot: int  # The channel number less one.
    read_id: str
    read_start: int  # This and the next count samples from the start of the acquisition.
    chunk_start: int
    is_strand: bool  # MinKNOW takes it for a molecule, not for an open or a blocked pore.
    signal: Adc


@dataclass
class ChunkBatch:
    """One or more messages from MinKNOW, with at most one chunk for each channel."""

    received_at: float  # On the monotonic clock, of the oldest message.
    chunks: list[Chunk] = field(default_factory=list)
    # By read id. NOT_ASKED says that the request was withdrawn before it left.
    answers: list[tuple[str, Answer]] = field(default_factory=list)

    def in_columns(self, size: int) -> Iterator["ChunkColumns"]:
        """The chunks, at most `size` at a time."""
        for first in range(0, len(self.chunks), size):
            yield ChunkColumns(self.chunks[first : first + size], self.received_at)


class ChunkColumns:
    """Some chunks of a batch, with an array for each field."""

    def __init__(self, chunks: Sequence[Chunk], received_at: float) -> None:
        slots, read_ids, read_starts, chunk_starts, is_strand, signals = zip(*chunks, strict=True)
        self.received_at = received_at
        self.slots: Ints = np.array(slots, np.int64)
        self.read_ids: NDArray[np.object_] = np.array(read_ids, object)
        self.read_starts: Ints = np.array(read_starts, np.int64)
        self.chunk_starts: Ints = np.array(chunk_starts, np.int64)
        self.chunk_ends: Ints = self.chunk_starts + np.fromiter(map(len, signals), np.int64, len(signals))
        self.is_strand: Bools = np.array(is_strand, np.bool_)
        self.signals: Sequence[Adc] = signals


class Ejection(NamedTuple):
    channel: int
    read_id: str
    expires_at: float  # On the monotonic clock.


@dataclass(frozen=True)
class Actions:
    ejections: Sequence[Ejection]
    stops: Sequence[tuple[int, str]]  # The channel and id of each read whose signal is no longer needed.
    received_at: float  # When the chunks that led to these arrived, on the monotonic clock.
    policy_unchanged: Callable[[], bool]


class Stream(Protocol):
    """The reads of one acquisition, as the loop needs them."""

    acquisition: AcquisitionInfo
    calibration: ChannelCalibration | None

    @property
    def joined_at_sample(self) -> int:
        """A read that began by this sample was in its pore before we listened, or before a pause ended."""

    def sequencing(self) -> bool:
        """Whether MinKNOW is sequencing at this moment, as far as can be known."""

    def present_sample(self) -> int:
        """The sample that the acquisition has reached now, which may be ahead of the chunks received."""

    def receive(self, timeout_seconds: float) -> ChunkBatch | None:
        """The oldest batch, an empty one after the timeout, or None once the stream has ended."""

    def send(self, actions: Actions) -> None:
        """Never waits. Each ejection is checked once more as it leaves, and withdrawn if in doubt."""
