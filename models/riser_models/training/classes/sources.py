"""Draws training reads for the streaming networks, synthetic or recorded, with labels for each frame.

A frame is 128 samples. Its labels are its segment (adapter, tail or transcript) and the bases in the pore.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.inference.frames import (
    FRAME_POINTS,
    FRAME_SAMPLES,
    LABEL_LAG_SAMPLES,
    POINT_SAMPLES,
    Segment,
)
from riser_models.kits import Kit
from riser_models.synthesis.bases import Bases
from riser_models.synthesis.events import Events, events_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.regions import StartRegions

IGNORED = -100  # The label that torch's losses skip.
BASES_READ = 8  # Each frame is also labelled with this many bases: those in the pore.
BLOCKED_SHARE = 0.02  # Of synthetic reads, those given a blocked pore.
EARLY_HANDOVER_SHARE = 0.25  # Of recorded reads, those that reach the classifier before their adapter.
Arrays = dict[str, np.ndarray]


class Source(Protocol):
    def arrays(self, rng: np.random.Generator, count: int, frames: int, handed_over: bool) -> Arrays:
        """The arrays from which `batches.batch_of` makes a batch of `count` reads of `frames` frames.

        Reads begin at their start or, if `handed_over`, where the adapter detector might hand them to the
        classifier, errors included.
        """


@dataclass(frozen=True)
class SyntheticSource:
    """Gives each read as events, which are turned into samples on the training device."""

    kit: Kit
    pore: Pore
    transcriptome: Transcriptome
    regions: StartRegions
    short_tail_share: float = 0  # Of the reads, those that skip most of their tail, to show more transcript.

    def arrays(self, rng: np.random.Generator, count: int, frames: int, handed_over: bool) -> Arrays:
        samples = (1 + frames) * FRAME_SAMPLES
        # Bases to draw: enough even for a fast read.
        width = int(1.3 * samples * self.kit.bases_per_second / self.kit.sample_rate_hz)
        molecules = self.transcriptome.draw(rng, count, width)
        events = events_of(self.pore, molecules, rng, varied=True)
        _block_pores(events, rng)
        first = _first_samples(rng, events.tail_start, handed_over)[:, None]
        if handed_over:
            near_tail_end = events.tail_end[:, None] - rng.integers(2, 7, (count, 1)) * FRAME_SAMPLES
            near_tail_end -= rng.integers(FRAME_SAMPLES, size=(count, 1))
            first = np.where(
                rng.random((count, 1)) < self.short_tail_share, np.maximum(first, near_tail_end), first
            )
        ends = events.end_samples - first
        starts = np.column_stack(
            [events.tail_start, events.tail_end, events.end_samples[:, events.first_base - 1 :]]
        )
        dwell = np.diff(ends.clip(0, samples), prepend=0)  # Each event's samples within the stretch used.
        dwell[:, -1] += samples - dwell.sum(axis=1)
        return _labels(starts - first, molecules.bases, frames) | {
            "classes": molecules.class_indices,
            "outputs": self.regions.outputs_of(molecules),
            "level_pa": events.level_pa,
            "noise_pa": events.noise_pa,
            "dwell": dwell.astype(np.int32),
            "noise_weights": events.noise_weights,
            "tail_end": events.tail_end[:, None] - first,
        }


@dataclass(frozen=True)
class SegmentedRead:
    """A recorded read whose segments are known."""

    points_pa: Floats
    starts: Ints  # In samples: the start of the tail, of the transcript and of each known base, then the end.
    bases: Bases = field(default_factory=lambda: np.empty(0, np.uint8))
    class_index: int = IGNORED


@dataclass(frozen=True)
class RecordedSource:
    """Augments recorded reads by changing their speed, gain and starting point."""

    reads: Sequence[SegmentedRead]
    balanced: bool = True  # Whether each class is drawn equally often, instead of each read.

    @cached_property
    def _probabilities(self) -> np.ndarray:
        _, class_index, counts = np.unique(
            [read.class_index for read in self.reads], return_inverse=True, return_counts=True
        )
        return np.asarray(1 / counts[class_index] / len(counts))

    def arrays(self, rng: np.random.Generator, count: int, frames: int, handed_over: bool) -> Arrays:
        reads = [
            self.reads[index]
            for index in rng.choice(len(self.reads), count, p=self._probabilities if self.balanced else None)
        ]
        firsts = _first_samples(rng, np.array([read.starts[0] for read in reads]), handed_over)
        # The signal before a real adapter can look like a tail and cause an early handover. The classifier
        # must learn not to take the adapter that follows for a transcript.
        early = np.flatnonzero(rng.random(count) < EARLY_HANDOVER_SHARE * handed_over)
        firsts[early] = rng.integers(-FRAME_SAMPLES, 1000, len(early))
        width = max(BASES_READ, *(len(read.bases) for read in reads))
        points = np.empty((count, (1 + frames) * FRAME_POINTS), np.float32)
        starts = np.empty((count, width + 3), np.int64)
        bases = np.zeros((count, width), np.uint8)
        for row, (read, first) in enumerate(zip(reads, firsts, strict=True)):
            # Augment by cutting out the start of the transcript, as if the RNA had a different 3' end.
            tail_end = max(read.starts[1], first)
            cut = rng.integers(max(read.starts[-1] - tail_end - 6000, 1)) * (rng.random() < 0.6)
            pace = rng.uniform(0.85, 1.15)
            times = first + np.arange(points.shape[1]) * POINT_SAMPLES * pace
            taken = (times + cut * (times >= tail_end)) // POINT_SAMPLES
            points[row] = read.points_pa.take(taken.astype(np.int64), mode="clip")
            moved = np.where(read.starts > tail_end, np.maximum(read.starts - cut, tail_end), read.starts)
            starts[row] = np.pad((moved - first) / pace, (0, starts.shape[1] - len(moved)), mode="edge")
            bases[row, : len(read.bases)] = read.bases
        points *= rng.uniform(0.92, 1.12, (count, 1))
        points += rng.normal(0, 3, (count, 1)) + rng.normal(0, 0.7, points.shape)
        return _labels(starts, bases, frames) | {
            "classes": np.array([read.class_index for read in reads]),
            "outputs": np.full(count, IGNORED),
            "recorded_points_pa": points,
        }


@dataclass(frozen=True)
class MixedSource:
    """Batches of synthetic reads followed by recorded ones."""

    synthetic: SyntheticSource
    recorded: RecordedSource
    recorded_share: float

    def arrays(self, rng: np.random.Generator, count: int, frames: int, handed_over: bool) -> Arrays:
        recorded_count = max(round(count * self.recorded_share), 1)
        first = self.synthetic.arrays(rng, count - recorded_count, frames, handed_over)
        last = self.recorded.arrays(rng, recorded_count, frames, handed_over)
        return (
            first | last | {name: np.concatenate([first[name], last[name]]) for name in first.keys() & last}
        )


def _block_pores(events: Events, rng: np.random.Generator) -> None:
    """Turn part or all of a few reads into a blocked pore's noise, which must not lead to a call."""
    count, width = events.level_pa.shape
    for row in np.flatnonzero(rng.random(count) < BLOCKED_SHARE):
        start = int(rng.integers(width)) if rng.random() < 0.5 else 0
        flicker_pa = rng.normal(0, min(rng.lognormal(0, 1.3), 6), width - start)
        events.level_pa[row, start:] = rng.uniform(20, 180) + flicker_pa
        events.noise_pa[row, start:] = rng.lognormal(1, 1)


def _first_samples(rng: np.random.Generator, tail_start: Ints, handed_over: bool) -> Ints:
    """Where each read's training signal begins, including its one frame of history."""
    if not handed_over:
        return np.full(len(tail_start), -FRAME_SAMPLES)
    # The handover's distance from the tail's start: on time, late, early or very early.
    earliest, latest = np.array([(-128, 200), (0, 1000), (-4000, 0), (-12_000, -4000)]).T
    kind = rng.choice(len(earliest), len(tail_start), p=(0.7, 0.15, 0.11, 0.04))
    handover: Ints = np.maximum(tail_start + rng.integers(earliest[kind], latest[kind]), 0)
    return handover - FRAME_SAMPLES


def _labels(starts: Ints, bases: Bases, frames: int) -> Arrays:
    """Each frame's segment and bases. `starts` has a row for each read, laid out as in `SegmentedRead`."""
    count = len(starts)
    moments = (2 + np.arange(frames)) * FRAME_SAMPLES - LABEL_LAG_SAMPLES
    frame_of_start = (-((moments[0] - starts) // FRAME_SAMPLES)).clip(0, frames)
    begun = np.bincount(
        (frame_of_start + (frames + 1) * np.arange(count)[:, None]).ravel(), None, count * (frames + 1)
    )
    # For each frame, how many of the read's starts lie before it.
    passed = begun.reshape(count, -1)[:, :frames].cumsum(axis=1)
    segments = np.where(moments < starts[:, -1:], passed.clip(max=Segment.TRANSCRIPT), IGNORED)
    oldest = passed - 1 - BASES_READ  # The last of a frame's bases is the one about to enter the pore.
    windows = np.lib.stride_tricks.sliding_window_view(bases, BASES_READ, axis=1)
    read = windows[np.arange(count)[:, None], oldest.clip(0, windows.shape[1] - 1)].astype(np.int8)
    read[(oldest < 0) | (segments == IGNORED)] = IGNORED
    return {"segments": segments.astype(np.int8), "bases": read}
