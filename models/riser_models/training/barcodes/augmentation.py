"""Makes augmented training batches for the barcode classifier out of the user's reads.

A batch has three kinds of window: a real barcode; a barcode with its events shuffled, which stands for the
barcodes that the model does not know; and a window that does not end at the adapter's end, which stands for
the adapter detector's mistakes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.inference.adapter_events import (
    POINT_SAMPLES_OF_KIT,
    WINDOW_POINTS,
    AdapterWindows,
    event_features,
    event_starts,
)
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.kits import Kit
from riser_models.training.barcodes.adapters import Adapter

SHUFFLED_SHARE, FALSE_CANDIDATE_SHARE = 0.33, 0.12
SHUFFLED_EVENTS = (14, 32)  # The range for the number of events shuffled in a window.
# Events are shuffled in runs of up to this many. Single ones alone would look more jagged than any barcode.
MAX_RUN_EVENTS = 4
WARP_POINTS = 8  # Time is stretched by a different factor for each run of this many points.


@dataclass(frozen=True)
class AdapterSignals:
    """The fields of many `Adapter`s as arrays.

    The first two hold all reads end to end. The others have a value for each read, and `firsts` is where it
    begins in those two.
    """

    level_pa: Floats
    roughness_pa: Floats
    firsts: Ints
    lengths: Ints
    tail_start: Ints
    tail_end: Ints
    candidate: Ints
    false_candidate: Ints
    barcodes: Ints
    frame_points: int  # The points in one frame of the adapter detector.

    @classmethod
    def of(cls, adapters: Sequence[Adapter], kit: Kit) -> Self:
        level, roughness = np.concatenate([adapter.points for adapter in adapters], axis=1)
        lengths, starts, ends, true, false, barcodes = np.array(
            [
                (len(a.points[0]), a.tail_start, a.tail_end, a.candidate, a.false_candidate, a.barcode)
                for a in adapters
            ]
        ).T
        firsts, frame_points = lengths.cumsum() - lengths, FRAME_SAMPLES // POINT_SAMPLES_OF_KIT[kit]
        return cls(level, roughness, firsts, lengths, starts, ends, true, false, barcodes, frame_points)

    def batch(self, rng: np.random.Generator, count: int, barcode_count: int) -> tuple[Floats, Ints]:
        """Event features for `count` windows, and their labels in the order of `BarcodeClassifier`'s logits.

        The shuffled windows come first and the false candidates last.
        """
        weights = 1 / np.bincount(self.barcodes)[self.barcodes]
        reads = rng.choice(len(weights), count, p=weights / weights.sum())
        shuffled = slice(round(count * SHUFFLED_SHARE))
        first_false = round(count * (1 - FALSE_CANDIDATE_SHARE))
        ends = np.concatenate(
            [self._true_ends(rng, reads[:first_false]), self._false_ends(rng, reads[first_false:])]
        )
        # Some windows are hardly changed, so that the classifier also meets reads as they really are.
        strength = rng.random((count, 1), np.float32)
        places = np.minimum(ends, self.lengths[reads])[:, None] - _warped_offsets(rng, strength)
        padding = np.minimum((places < 0).sum(axis=1), WINDOW_POINTS - 1)
        taken = self.firsts[reads, None] + places.clip(0)
        before_tail = (places[shuffled] < self.tail_start[reads[shuffled], None]).sum(axis=1)
        order = _shuffled_order(rng, self._windows(taken[shuffled], padding[shuffled]), before_tail)
        taken[shuffled] = np.take_along_axis(taken[shuffled], order, axis=1)

        windows = self._windows(taken, padding)  # Then vary the gain, and add noise.
        windows.level_pa[:] *= rng.uniform(0.85, 1.18, (count, 1))
        windows.level_pa[:] += rng.standard_normal(taken.shape, np.float32) * (0.8 * strength)
        events = event_features(windows)
        events += 0.12 * strength[:, None] * rng.standard_normal(events.shape, np.float32) * (events != 0)
        labels = self.barcodes[reads]
        labels[shuffled], labels[first_false:] = barcode_count, barcode_count + 1
        return events, labels

    def _windows(self, taken: Ints, padding: Ints) -> AdapterWindows:
        level, roughness = (
            each.take(taken).astype(np.float32) for each in (self.level_pa, self.roughness_pa)
        )
        return AdapterWindows(level, roughness, padding)

    def _true_ends(self, rng: np.random.Generator, reads: Ints) -> Ints:
        """The detector's own candidate, or a random place just inside the tail."""
        into_tail = rng.integers(self.frame_points, 4 * self.frame_points, len(reads))
        use_candidate = self.candidate[reads] * (rng.random(len(reads)) < 0.6)
        return np.where(use_candidate, self.candidate[reads], self.tail_start[reads] + into_tail)

    def _false_ends(self, rng: np.random.Generator, reads: Ints) -> Ints:
        """The detector's own mistake, a random place in the adapter, or one well into the transcript."""
        latest = np.maximum(self.tail_start[reads] - 2 * self.frame_points, self.frame_points)
        early = rng.integers(self.frame_points, latest, endpoint=True)
        draw = rng.random(len(reads))
        deep = (draw > 0.8) & (self.lengths[reads] > self.tail_end[reads] + WINDOW_POINTS // 2)
        early = np.where(self.false_candidate[reads] * (draw < 0.3), self.false_candidate[reads], early)
        return np.where(deep, self.lengths[reads], early)


def _warped_offsets(rng: np.random.Generator, strength: Floats) -> Ints:
    """Augment by stretching time unevenly: how far before its window's end each point is taken from."""
    shape = len(strength), WINDOW_POINTS // WARP_POINTS
    pace = rng.lognormal(rng.normal(0, 0.1, strength.shape), 0.35 * strength, shape)
    return np.asarray(np.ceil(pace.repeat(WARP_POINTS, axis=1).cumsum(axis=1))[:, ::-1], np.int64)


def _shuffled_order(rng: np.random.Generator, windows: AdapterWindows, before_tail: Ints) -> Ints:
    """For each window, an order of its points in which the last events before the tail are shuffled."""
    event = event_starts(windows).cumsum(axis=1)
    rows = np.arange(len(event))[:, None]
    last = event[rows, np.maximum(before_tail[:, None] - 1, 0)] - rng.integers(1, 3, (len(event), 1))
    first = np.maximum(
        last - rng.integers(*SHUFFLED_EVENTS, last.shape), event[rows, windows.padding_points[:, None]]
    )
    numbers = np.arange(event.max(initial=0) + 1)
    anywhere = first + (last - first) * rng.random((len(event), len(numbers)))
    run = numbers // rng.integers(1, MAX_RUN_EVENTS, last.shape, endpoint=True)
    anywhere = np.take_along_axis(anywhere, run, axis=1)
    place = np.where((first <= numbers) & (numbers <= last), anywhere, numbers)
    return np.argsort(place[rows, event], axis=1, kind="stable")
