"""Stretches of synthetic and real signal with their bases, as the base network is trained on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.kits import Kit
from riser_models.synthesis.bases import ADENINE, Bases
from riser_models.synthesis.events import Events, events_of
from riser_models.synthesis.library import signals_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Molecules

SYNTHESIS_BATCH_READS = 64
LEADING_BASES = 8  # Of the tail, so that the transcript's first bases have a context.
# Each synthetic molecule has its own base content, close enough to even that there is little in it to learn.
COMPOSITION_CONCENTRATION = 12
SLIP_MIN_SAMPLES = 150  # In an event this long, the strand may slip back and forth by a base.
# The shares of examples that start a little before the tail's end (early), a little after it (late), and
# anywhere before it (adapter).
EARLY_SHARE, LATE_SHARE, ADAPTER_SHARE = 0.22, 0.4, 0.1


@dataclass(frozen=True)
class AlignedSignal:
    signal_pa: Floats
    bases: Bases
    base_starts: Ints  # The sample at which each base reaches the middle of the pore.
    no_bases_until: int  # The signal before this sample is known to be adapter or tail.

    def from_sample(self, first: int, count: int) -> "AlignedSignal":
        return AlignedSignal(
            self.signal_pa[first : first + count],
            self.bases,
            self.base_starts - first,
            self.no_bases_until - first,
        )


def synthetic_examples(
    kit: Kit, pore: Pore, samples: int, rng: np.random.Generator
) -> Iterator[AlignedSignal]:
    """An endless supply, from random sequences and widely varied libraries."""
    count = SYNTHESIS_BATCH_READS
    width = round((samples / kit.sample_rate_hz + 0.5) * kit.bases_per_second * 1.6)
    while True:
        bounds = rng.dirichlet(np.full(4, COMPOSITION_CONCENTRATION), (count, 1)).cumsum(axis=2)
        bases = (bounds[..., :3] < rng.random((count, width, 1))).sum(axis=2).astype(np.uint8)
        events = events_of(pore, Molecules.of(bases), rng, varied=True)
        ends = _ends_at_uneven_speed(events, rng)
        ends -= _first_samples(ends[:, events.first_base - 1], kit.sample_rate_hz, rng)[:, None]
        events = replace(events, end_samples=ends)
        for row, signal in enumerate(signals_of(events, rng, samples)):
            starts = ends[row, events.first_base - 1 : -1]
            yield AlignedSignal(
                _with_other_gain(_with_realistic_noise(signal, events, row, rng), rng, gain_spread=0.02),
                np.pad(bases[row], (LEADING_BASES, 0), constant_values=ADENINE),
                np.pad(starts, (LEADING_BASES, 0), mode="edge"),
                int(starts[0]),
            )


def real_examples(
    reads: Sequence[AlignedSignal], weights: Floats, samples: int, rng: np.random.Generator
) -> Iterator[AlignedSignal]:
    """An endless supply of stretches of `reads`, each with another speed, gain, offset and added noise."""
    shares = weights / weights.sum(dtype=np.float64)
    while True:
        for index in rng.choice(len(reads), 256, p=shares / shares.sum()):
            read, speed = reads[index], rng.lognormal(0, 0.12)
            first, last = read.base_starts[[0, -1]]
            if read.no_bases_until > 0 and rng.random() < 2 * ADAPTER_SHARE:
                first = rng.integers(read.no_bases_until)
            else:
                first = rng.integers(first, max(last - samples * speed * 0.7, first + 1))
            piece = read.from_sample(first, min(int(samples * speed), last - first))
            # Repeating or dropping samples keeps the noise's size, which interpolation would lower.
            signal = piece.signal_pa[np.arange(0, len(piece.signal_pa) - 1, speed).astype(np.int64)]
            yield AlignedSignal(
                _with_other_gain(signal, rng, gain_spread=0.06),
                piece.bases,
                (piece.base_starts / speed).astype(np.int64),
                int(piece.no_bases_until / speed),
            )


def _ends_at_uneven_speed(events: Events, rng: np.random.Generator) -> Ints:
    """The events' ends, with each read at its own speed. Some reads are very slow, and some stall often."""
    dwell = np.diff(events.end_samples, prepend=0)
    each_read = (len(dwell), 1)
    slowness = rng.lognormal(-0.02, 0.11, each_read)
    slowness *= np.where(rng.random(each_read) < 0.08, rng.uniform(1.2, 2.2, each_read), 1)
    stalls = rng.random(dwell.shape) < np.where(rng.random(each_read) < 0.2, 0.02, 0.001)
    stalls[:, : events.first_base] = False
    stretch = np.where(stalls, rng.lognormal(2, 0.8, dwell.shape), 1)
    return np.asarray((dwell * slowness * stretch).cumsum(axis=1), np.int64)


def _with_realistic_noise(signal_pa: Floats, events: Events, row: int, rng: np.random.Generator) -> Floats:
    """Give the noise the shape of real noise, which the synthesiser's Gaussian noise lacks.

    Loud noise comes in bursts and leans towards the middle of the range. A stalled strand may also
    slip back and forth by one base.
    """
    dwell = np.diff(events.end_samples[row].clip(0, len(signal_pa)), prepend=0)
    levels, noises = events.level_pa[row], events.noise_pa[row]
    loudness = np.clip((noises - 3) / 4, 0, 1)
    lean = (
        rng.uniform(0.1, 0.5)
        * loudness
        * np.clip((levels[events.first_base :].mean() + 8 - levels) / 20, -1, 1)
    )
    slips = (dwell > SLIP_MIN_SAMPLES) & (rng.random(len(dwell)) < 0.2)
    slips[: events.first_base] = False
    per_event = [
        levels,
        noises,
        lean,
        rng.uniform(0.1, 0.4) * (0.3 + loudness),
        slips * (np.roll(levels, 1) - levels),
    ]
    level, noise, lean, burstiness, slip_pa = np.repeat(np.array(per_event, np.float32), dwell, axis=1)

    def slow_noise(span: int) -> Floats:
        knots = rng.standard_normal(len(level) // span + 2)
        return np.interp(np.arange(len(level)) / span, np.arange(len(knots)), knots).astype(np.float32)

    standard = (signal_pa - level) / noise
    skewed = ((standard + lean * (standard**2 - 1)) / np.sqrt(1 + 2 * lean**2)).clip(-4, 4)
    bursts = np.exp(burstiness * slow_noise(16) - burstiness**2 * 0.66)
    return np.asarray(level + noise * skewed * bursts + slip_pa * (slow_noise(48) > 0.4))


def _with_other_gain(signal_pa: Floats, rng: np.random.Generator, gain_spread: float) -> Floats:
    """The signal with another gain and offset, and sometimes with more noise and with spikes."""
    gain = rng.uniform(0.85, 1.3) if rng.random() < 0.15 else rng.lognormal(0, gain_spread)
    signal = signal_pa * gain + rng.normal(0, 2.5)
    if rng.random() < 0.3:
        signal += rng.standard_normal(len(signal), np.float32) * rng.uniform(0, 3)
    spikes = (rng.random(rng.poisson(0.7)) * len(signal)).astype(np.int64)
    signal[spikes] = rng.uniform(0, 200, len(spikes))
    return signal


def _first_samples(tail_ends: Ints, sample_rate_hz: int, rng: np.random.Generator) -> Ints:
    """Where each example starts. A live search starts at about the tail's end, but may miss it by far."""
    count = len(tail_ends)
    draw = rng.random(count)
    error_seconds = np.select(
        [draw < EARLY_SHARE, draw > 1 - LATE_SHARE],
        [-rng.exponential(0.35, count), rng.uniform(0, 0.5, count)],
        rng.normal(0, 0.03, count),
    )
    near = np.maximum(tail_ends + error_seconds * sample_rate_hz, 0)
    return np.where(rng.random(count) < ADAPTER_SHARE, tail_ends * rng.random(count), near).astype(np.int64)
