"""Makes augmented training batches for the barcode classifier out of the user's reads.

A batch has three kinds of window: a real barcode; a barcode with its events shuffled, which stands for the
barcodes that the model does not know; and a window that does not end at the adapter's end, which stands for
the adapter detector's mistakes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.bundle import CPU, Bundle
from riser_models.errors import InputError
from riser_models.inference.adapter_events import (
    POINT_SAMPLES_OF_KIT,
    WINDOW_POINTS,
    AdapterWindows,
    event_features,
    event_starts,
    measure_points,
)
from riser_models.inference.architectures.events import TailDetector
from riser_models.inference.architectures.streaming import DETECTOR_FILE
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.inference.targets import CONTROL_RULE
from riser_models.playback import BATCH_READS, Player
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of

SHUFFLED_SHARE, FALSE_CANDIDATE_SHARE = 0.4, 0.12
SHUFFLED_EVENTS = (14, 32)  # The range for the number of events shuffled in a window.
MIN_ADAPTER_POINTS = 100
LATEST_CANDIDATE_SAMPLES = 2000  # A candidate up to this far after the tail's start is a true one.
KEPT_SAMPLES = 6000  # Signal kept after the tail's start, for windows that end in the transcript.
WARP_POINTS = 8  # Time is stretched by a different factor for each run of this many points.


@dataclass(frozen=True)
class AdapterSignals:
    """The start of each training read, as points: means of a few samples each.

    The first two arrays hold all reads end to end. The others have a value for each read, and `firsts` is
    where it begins in those two. Other positions count from the read's first point.
    """

    level_pa: Floats
    roughness_pa: Floats
    firsts: Ints
    lengths: Ints
    tail_start: Ints
    tail_end: Ints
    candidate: Ints  # Where the adapter detector found the adapter's end, or 0 if it did not.
    false_candidate: Ints  # An earlier place that it took for the end, or 0.
    barcodes: Ints
    frame_points: int

    @classmethod
    def of(cls, reads: Sequence[SignalRead], barcodes: Sequence[int], base: Bundle) -> Self:
        """The class model `base` locates the tails. Reads with no adapter before a tail are left out."""
        size = POINT_SAMPLES_OF_KIT[base.kit]
        tails = Player(base, full_window=True).play(reads, CONTROL_RULE)
        points, rows = [], []
        for read, barcode, tail, found in zip(reads, barcodes, tails, _candidates(reads, base), strict=True):
            if (start := tail.tail_start or 0) < MIN_ADAPTER_POINTS * size:
                continue
            adc = read.adc[: min(start + KEPT_SAMPLES, len(read.adc)) // size * size]
            offset, scale = np.array([[read.offset], [read.scale]], np.float32)
            points.append(np.concatenate(measure_points(adc[None], offset, scale, size), dtype=np.float16))
            timely = [sample for sample in found if start <= sample <= start + LATEST_CANDIDATE_SAMPLES]
            early = [sample for sample in found if sample < start - 2 * FRAME_SAMPLES]
            places = len(adc), start, tail.tail_end or len(adc), min(timely, default=0), max(early, default=0)
            rows.append((*(place // size for place in places), barcode))
        if not rows:
            raise InputError("no read shows an adapter before a poly(A) tail; were the reads trimmed?")
        lengths, starts, ends, true, false, kept = np.array(rows).T
        level, roughness = np.concatenate(points, axis=1)
        firsts = lengths.cumsum() - lengths
        return cls(level, roughness, firsts, lengths, starts, ends, true, false, kept, FRAME_SAMPLES // size)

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
        places = np.minimum(ends, self.lengths[reads])[:, None] - _warped_offsets(rng, count)
        padding = np.minimum((places < 0).sum(axis=1), WINDOW_POINTS - 1)
        taken = self.firsts[reads, None] + places.clip(0)
        before_tail = (places[shuffled] < self.tail_start[reads[shuffled], None]).sum(axis=1)
        order = _shuffled_order(rng, self._windows(taken[shuffled], padding[shuffled]), before_tail)
        taken[shuffled] = np.take_along_axis(taken[shuffled], order, axis=1)

        windows = self._windows(taken, padding)  # Then vary the gain, and add noise.
        windows.level_pa[:] *= rng.uniform(0.85, 1.18, (count, 1))
        windows.level_pa[:] += rng.standard_normal(taken.shape, np.float32) * rng.uniform(0, 0.8, (count, 1))
        events = event_features(windows)
        events += 0.1 * rng.standard_normal(events.shape, np.float32) * (events != 0)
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
        early = rng.integers(self.frame_points, self.tail_start[reads] - 2 * self.frame_points)
        draw = rng.random(len(reads))
        deep = (draw > 0.8) & (self.lengths[reads] > self.tail_end[reads] + WINDOW_POINTS // 2)
        early = np.where(self.false_candidate[reads] * (draw < 0.3), self.false_candidate[reads], early)
        return np.where(deep, self.lengths[reads], early)


def _candidates(reads: Sequence[SignalRead], base: Bundle) -> list[list[int]]:
    """For each read, the samples at which the adapter detector proposes that the adapter ends."""
    detector = TailDetector(base.folder / DETECTOR_FILE, BATCH_READS, CPU)
    found: list[list[int]] = []
    remaining = iter(reads)
    while batch := list(itertools.islice(remaining, BATCH_READS)):
        slots = np.arange(len(batch))
        offset, scale = calibrations_of(batch)
        detector.begin(slots)
        owners, samples = detector.detect(slots, [read.adc for read in batch], offset, scale)
        found += [samples[owners == slot].tolist() for slot in slots]
    return found


def _warped_offsets(rng: np.random.Generator, count: int) -> Ints:
    """Augment by stretching time unevenly: how far before its window's end each point is taken from."""
    pace = rng.lognormal(rng.normal(0, 0.1, (count, 1)), 0.3, (count, WINDOW_POINTS // WARP_POINTS))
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
    place = np.where((first <= numbers) & (numbers <= last), anywhere, numbers)
    return np.argsort(place[rows, event], axis=1, kind="stable")
