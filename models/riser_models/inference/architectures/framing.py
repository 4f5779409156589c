"""Cuts chunks of any length into whole frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.frames import FRAME_POINTS, FRAME_SAMPLES, points_of, scaled

_NO_SAMPLES: Adc = np.empty(0, np.int16)


@dataclass(frozen=True)
class Frames:
    """The new frames of a batch of reads, read after read."""

    points: Floats  # (frames, FRAME_POINTS)
    counts: Ints  # For each read.
    firsts: Ints  # Each read's first row in `points`.
    rows: Ints  # For each frame, its read's place in the batch.
    numbers: Ints  # For each frame, its place in its read, from 0.


class Framer:
    """Holds each slot's samples that do not yet fill a frame."""

    def __init__(self, slot_count: int) -> None:
        self.frames_seen = np.zeros(slot_count, np.int64)
        self._left_over = [_NO_SAMPLES] * slot_count

    def begin(self, slots: Ints) -> None:
        self.frames_seen[slots] = 0
        for slot in slots.tolist():
            self._left_over[slot] = _NO_SAMPLES

    def cut(self, slots: Ints, chunks: Sequence[Adc], offset: Floats, scale: Floats) -> Frames:
        pieces, frame_counts = [_NO_SAMPLES], []
        for slot, chunk in zip(slots.tolist(), chunks, strict=True):
            held = self._left_over[slot]
            count, spare = divmod(len(held) + len(chunk), FRAME_SAMPLES)
            if count:
                used = len(chunk) - spare
                pieces += held, chunk[:used]
                self._left_over[slot] = chunk[used:].copy()  # A view would keep its whole message alive.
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
