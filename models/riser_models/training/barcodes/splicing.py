"""Makes new adapters for barcodes that have few training reads, by splicing and re-timing the real ones.

Two reads of a barcode are aligned event by event, where an event is a stretch of steady current. The new read
follows one of them and crosses over to the other here and there. Each event then gets a new duration and a
slightly different level. The tail comes from a read of any barcode, so that a sample's tails or transcripts
cannot stand in for its barcode.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.training.barcodes.adapters import Adapter
from riser_models.training.barcodes.alignment import AdapterEvents, align, events_of, level_rows

MAX_MADE_READS = 12_000  # Of all barcodes.
KEPT_TAIL_POINTS = 128
ALIGNED_EVENTS = 56
# Pairs that align worse than this, for each event, are not spliced: one may be mislabelled or mostly a stall.
MAX_MEAN_COST = 0.62
CROSSOVER_SHARE = 0.15  # Of the events at which two reads agree, those where the new read crosses over.
AGREEMENT_SD = 0.5  # Two events agree if their levels differ by fewer standard deviations than this.
LEVEL_SCATTER_PA, TAIL_SCATTER_PA, GAIN_SCATTER = 1.0, 4.0, 0.12
DWELL_SCATTER = 0.6  # The standard deviation of the log of each event's change in duration.
MERGED_SHARE = 0.04  # Of events, those left out, as when the motor steps too fast to see.


def with_spliced(adapters: Sequence[Adapter], wanted: int, rng: np.random.Generator) -> list[Adapter]:
    """The real adapters, followed by spliced ones for each barcode that has fewer than `wanted`."""
    counts = Counter(adapter.barcode for adapter in adapters)
    scarce = [events_of(adapter) for adapter in adapters if counts[adapter.barcode] < wanted]
    made = []
    for barcode in sorted({read.adapter.barcode for read in scarce}):
        count = min(wanted - counts[barcode], MAX_MADE_READS // len(counts))
        tails = [scarce[number] for number in rng.integers(len(scarce), size=count)]
        made += _spliced([read for read in scarce if read.adapter.barcode == barcode], tails, rng)
    return [*adapters, *made]


def _spliced(
    reads: Sequence[AdapterEvents], tails: Sequence[AdapterEvents], rng: np.random.Generator
) -> list[Adapter]:
    """For each of `tails`, a new adapter out of two of `reads`."""
    firsts, seconds = rng.integers(len(reads), size=(2, len(tails)))
    levels = level_rows(reads)
    paths, costs = align(levels[firsts, :ALIGNED_EVENTS], levels[seconds])
    made = []
    for first, second, path, cost, tail in zip(firsts, seconds, paths, costs, tails, strict=True):
        points = _retimed(*_crossed(reads[first], reads[second], path, cost, rng), rng)
        made.append(_with_tail(reads[first], points, tail, rng))
    return made


def _crossed(
    first: AdapterEvents, second: AdapterEvents, path: Ints, cost: float, rng: np.random.Generator
) -> tuple[Floats, Ints, Ints]:
    """Both reads' points on the first one's scale, and the starts and lengths there of the events chosen."""
    own = first.adapter.points[:, : first.adapter.tail_start].astype(np.float32)
    path = path[: len(first.levels)]
    path = path[path < len(second.levels)]
    if cost > MAX_MEAN_COST or len(path) < ALIGNED_EVENTS // 4:
        return own, first.starts, first.lengths
    ours, theirs = first.levels[: len(path)], second.levels[path]
    gain = ours.std() / (theirs.std() + 1e-3)
    agree = np.abs((theirs - theirs.mean()) * gain - (ours - ours.mean())) < AGREEMENT_SD
    crossovers = np.flatnonzero(agree & (rng.random(len(path)) < CROSSOVER_SHARE))
    borrowed = second.adapter.points[:, : second.adapter.tail_start].astype(np.float32)
    standard = (borrowed[0] - second.mean_pa) / second.spread_pa
    borrowed[0] = ((standard - theirs.mean()) * gain + ours.mean()) * first.spread_pa + first.mean_pa

    # The second read's events are numbered after the first's.
    bounds = (
        [0, *crossovers, len(first.levels)],
        len(first.levels) + np.array([0, *path[crossovers], len(second.levels)]),
    )
    pieces = [np.arange(*bounds[piece % 2][piece : piece + 2]) for piece in range(len(crossovers) + 1)]
    chosen = np.concatenate(pieces)
    starts = np.concatenate([first.starts, second.starts + own.shape[1]])
    lengths = np.concatenate([first.lengths, second.lengths])
    return np.concatenate([own, borrowed], axis=1), starts[chosen], lengths[chosen]


def _retimed(points: Floats, starts: Ints, lengths: Ints, rng: np.random.Generator) -> Floats:
    """The points of these events, in the order of time, with new durations and slightly changed levels."""
    kept = rng.random(len(starts)) >= MERGED_SHARE
    kept[0] = True
    starts, lengths = starts[kept][::-1], lengths[kept][::-1]
    # Durations move towards those of other events, so that no read is known by where it stalled.
    own_weight = rng.uniform(0.5, 1)
    typical = lengths**own_weight * rng.permutation(lengths) ** (1 - own_weight)
    new_lengths = np.maximum(typical * rng.lognormal(rng.normal(0, 0.2), DWELL_SCATTER, len(lengths)), 2)
    new_lengths = new_lengths.round().astype(np.int64)
    event = np.repeat(np.arange(len(starts)), new_lengths)
    within = np.arange(len(event)) - (new_lengths.cumsum() - new_lengths)[event]
    # An event's first point is often on the slope from the one before, so only the others are repeated.
    within = np.where(within > 0, 1 + (within - 1) % np.maximum(lengths[event] - 1, 1), 0)
    adapter = points[:, starts[event] + np.minimum(within, lengths[event] - 1)]
    adapter[0] += rng.normal(0, LEVEL_SCATTER_PA, len(starts))[event]
    return adapter


def _with_tail(
    first: AdapterEvents, points: Floats, donor: AdapterEvents, rng: np.random.Generator
) -> Adapter:
    """An adapter of these points, which are on the scale of `first`, followed by the tail of `donor`."""
    real = donor.adapter
    tail = real.points[:, real.tail_start :][:, :KEPT_TAIL_POINTS] * np.float32(first.mean_pa / donor.mean_pa)
    tail[0] += rng.normal(0, TAIL_SCATTER_PA)
    whole = np.concatenate([points, tail], axis=1) * rng.lognormal(0, GAIN_SCATTER)
    shift = points.shape[1] - real.tail_start
    return Adapter(
        points=whole.astype(np.float16),
        tail_start=real.tail_start + shift,
        tail_end=real.tail_end + shift,
        candidate=real.candidate and real.candidate + shift,
        false_candidate=0,
        barcode=first.adapter.barcode,
    )
