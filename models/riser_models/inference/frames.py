"""Prepares raw signal for the streaming networks.

A point is the mean of 4 samples, clipped and scaled to about -3 to 4. A frame is 32 points (128 samples). The
networks give one output for each frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.step import NO_SAMPLES

FRAME_SAMPLES = 128
POINT_SAMPLES = 4
FRAME_POINTS = FRAME_SAMPLES // POINT_SAMPLES
# A frame's training label describes the moment this long before the frame's end, so that the network has seen
# a little of what follows.
LABEL_LAG_SAMPLES = 24
LOWEST_PA, HIGHEST_PA = 30.0, 170.0
CENTRE_PA, UNIT_PA = 85.0, 20.0
# The adapter has ended once its probability falls below this. Stored bundles were trained with this value.
ADAPTER_OVER_BELOW = 0.15


class Segment(IntEnum):
    """The parts of a read, in the order in which they pass through the pore."""

    ADAPTER = 0
    TAIL = 1
    TRANSCRIPT = 2


def points_of(samples: Any) -> Any:
    """Average each four samples along the last axis (numpy or torch). Samples left over are dropped."""
    whole = samples[..., : samples.shape[-1] // POINT_SAMPLES * POINT_SAMPLES]
    pairs = whole[..., ::2] + whole[..., 1::2]
    return (pairs[..., ::2] + pairs[..., 1::2]) * (1 / POINT_SAMPLES)


def scaled(points_pa: Any) -> Any:
    return (points_pa.clip(LOWEST_PA, HIGHEST_PA) - CENTRE_PA) * (1 / UNIT_PA)


@dataclass(frozen=True)
class Frames:
    """The new frames of a batch of reads, with each read's frames in consecutive rows."""

    points: Floats  # (frames, FRAME_POINTS)
    counts: Ints  # For each read, its number of new frames.
    firsts: Ints  # For each read, its first row in `points`.
    rows: Ints  # For each frame, the index of its read in the batch.
    numbers: Ints  # For each frame, its index within its whole read.


class Framer:
    """Cuts chunks of any length into whole frames, and keeps each slot's remainder for its next chunk."""

    def __init__(self, slot_count: int) -> None:
        self.frames_seen = np.zeros(slot_count, np.int64)
        self._left_over = [NO_SAMPLES] * slot_count

    def begin(self, slots: Ints) -> None:
        self.frames_seen[slots] = 0
        for slot in slots.tolist():
            self._left_over[slot] = NO_SAMPLES

    def cut(self, slots: Ints, chunks: Sequence[Adc], offset: Floats, scale: Floats) -> Frames:
        pieces, frame_counts = [NO_SAMPLES], []
        for slot, chunk in zip(slots.tolist(), chunks, strict=True):
            held = self._left_over[slot]
            count, spare = divmod(len(held) + len(chunk), FRAME_SAMPLES)
            if count:
                used = len(chunk) - spare
                pieces += held, chunk[:used]
                # A view would keep the whole gRPC message in memory.
                self._left_over[slot] = chunk[used:].copy()
            else:
                self._left_over[slot] = np.concatenate([held, chunk])
            frame_counts.append(count)
        counts = np.array(frame_counts, np.int64)
        firsts, rows = counts.cumsum() - counts, np.repeat(np.arange(len(slots)), counts)
        points = points_of(np.concatenate(pieces).astype(np.float32)).reshape(-1, FRAME_POINTS)
        points += offset[rows, None]
        points *= scale[rows, None]
        numbers = np.arange(len(rows)) + (self.frames_seen[slots] - firsts)[rows]
        self.frames_seen[slots] += counts
        return Frames(scaled(points), counts, firsts, rows, numbers)
