"""Windows for the barcode network to learn from, all cut from the user's own reads.

"None of these" is taught by shuffling the steps of known barcodes, much as new barcodes are designed.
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
    Windows,
    event_features,
    event_starts,
    measure_points,
)
from riser_models.inference.architectures.events import TailAlarm
from riser_models.inference.architectures.streaming import FINDER_FILE
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.inference.targets import CONTROL_RULE
from riser_models.playback import BATCH_READS, Player
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of

SHUFFLED_SHARE, FALSE_ALARM_SHARE = 0.4, 0.12
SHUFFLED_EVENTS = (14, 32)
MIN_ADAPTER_POINTS = 100
LATEST_ALARM_SAMPLES = 2000  # After the tail's start.
KEPT_SAMPLES = 6000  # Likewise. Windows that end so far into the transcript are false alarms.
WARP_POINTS = 8


@dataclass(frozen=True)
class Adapters:
    """Reads' points, end to end. Positions count points from each read's first."""

    level_pa: Floats
    roughness_pa: Floats
    firsts: Ints
    lengths: Ints
    tail_start: Ints
    tail_end: Ints
    alarm: Ints  # The finder's, at the tail.
    false_alarm: Ints  # One of its earlier ones, or 0.
    barcodes: Ints
    frame_points: int

    @classmethod
    def of(cls, reads: Sequence[SignalRead], barcodes: Sequence[int], trunk: Bundle) -> Self:
        """The class model `trunk` says where the tails lie. Reads that show no adapter are left out."""
        size = POINT_SAMPLES_OF_KIT[trunk.kit]
        tails = Player(trunk, full_window=True).play(reads, CONTROL_RULE)
        points, rows = [], []
        for read, barcode, tail, alarms in zip(reads, barcodes, tails, _alarms(reads, trunk), strict=True):
            if (start := tail.tail_start or 0) < MIN_ADAPTER_POINTS * size:
                continue
            adc = read.adc[: min(start + KEPT_SAMPLES, len(read.adc)) // size * size]
            offset, scale = np.array([[read.offset], [read.scale]], np.float32)
            points.append(np.concatenate(measure_points(adc[None], offset, scale, size), dtype=np.float16))
            timely = [alarm for alarm in alarms if start <= alarm <= start + LATEST_ALARM_SAMPLES]
            early = [alarm for alarm in alarms if alarm < start - 2 * FRAME_SAMPLES]
            places = len(adc), start, tail.tail_end or len(adc), min(timely, default=0), max(early, default=0)
            rows.append((*(place // size for place in places), barcode))
        if not rows:
            raise InputError("no read shows an adapter before a poly(A) tail; were the reads trimmed?")
        lengths, starts, ends, true, false, kept = np.array(rows).T
        level, roughness = np.concatenate(points, axis=1)
        firsts = lengths.cumsum() - lengths
        return cls(level, roughness, firsts, lengths, starts, ends, true, false, kept, FRAME_SAMPLES // size)

    def lesson(self, rng: np.random.Generator, count: int, barcode_count: int) -> tuple[Floats, Ints]:
        """Events, and each window's answer, numbered as the `Namer`'s logits are."""
        odds = 1 / np.bincount(self.barcodes)[self.barcodes]
        reads = rng.choice(len(odds), count, p=odds / odds.sum())
        shuffled, false_alarms = slice(round(count * SHUFFLED_SHARE)), round(count * (1 - FALSE_ALARM_SHARE))
        ends = np.concatenate(
            [self._true_ends(rng, reads[:false_alarms]), self._false_ends(rng, reads[false_alarms:])]
        )
        places = np.minimum(ends, self.lengths[reads])[:, None] - _warped_ages(rng, count)
        padding = np.minimum((places < 0).sum(axis=1), WINDOW_POINTS - 1)
        taken = self.firsts[reads, None] + places.clip(0)
        before_tail = (places[shuffled] < self.tail_start[reads[shuffled], None]).sum(axis=1)
        order = _shuffled_order(rng, self._windows(taken[shuffled], padding[shuffled]), before_tail)
        taken[shuffled] = np.take_along_axis(taken[shuffled], order, axis=1)

        windows = self._windows(taken, padding)
        windows.level_pa[:] *= rng.uniform(0.85, 1.18, (count, 1))
        windows.level_pa[:] += rng.standard_normal(taken.shape, np.float32) * rng.uniform(0, 0.8, (count, 1))
        events = event_features(windows)
        events += 0.1 * rng.standard_normal(events.shape, np.float32) * (events != 0)
        answers = self.barcodes[reads]
        answers[shuffled], answers[false_alarms:] = barcode_count, barcode_count + 1
        return events, answers

    def _windows(self, taken: Ints, padding: Ints) -> Windows:
        level, roughness = (
            each.take(taken).astype(np.float32) for each in (self.level_pa, self.roughness_pa)
        )
        return Windows(level, roughness, padding)

    def _true_ends(self, rng: np.random.Generator, reads: Ints) -> Ints:
        made_up = self.tail_start[reads] + rng.integers(self.frame_points, 4 * self.frame_points, len(reads))
        return np.where(self.alarm[reads] * (rng.random(len(reads)) < 0.6), self.alarm[reads], made_up)

    def _false_ends(self, rng: np.random.Generator, reads: Ints) -> Ints:
        early = rng.integers(self.frame_points, self.tail_start[reads] - 2 * self.frame_points)
        luck = rng.random(len(reads))
        deep = (luck > 0.8) & (self.lengths[reads] > self.tail_end[reads] + WINDOW_POINTS // 2)
        early = np.where(self.false_alarm[reads] * (luck < 0.3), self.false_alarm[reads], early)
        return np.where(deep, self.lengths[reads], early)


def _alarms(reads: Sequence[SignalRead], trunk: Bundle) -> list[list[int]]:
    alarm = TailAlarm(trunk.folder / FINDER_FILE, BATCH_READS, CPU)
    found: list[list[int]] = []
    remaining = iter(reads)
    while batch := list(itertools.islice(remaining, BATCH_READS)):
        slots = np.arange(len(batch))
        offset, scale = calibrations_of(batch)
        alarm.begin(slots)
        owners, samples = alarm.listen(slots, [read.adc for read in batch], offset, scale)
        found += [samples[owners == slot].tolist() for slot in slots]
    return found


def _warped_ages(rng: np.random.Generator, count: int) -> Ints:
    """How far before a window's end each of its points is taken. An uneven pace makes new reads of old."""
    pace = rng.lognormal(rng.normal(0, 0.1, (count, 1)), 0.3, (count, WINDOW_POINTS // WARP_POINTS))
    return np.asarray(np.ceil(pace.repeat(WARP_POINTS, axis=1).cumsum(axis=1))[:, ::-1], np.int64)


def _shuffled_order(rng: np.random.Generator, windows: Windows, before_tail: Ints) -> Ints:
    """An order of points in which the last events before the tail have changed places."""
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
