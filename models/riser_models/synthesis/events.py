"""Turns molecules into events: stretches of steady current, each with a level, a noise and a duration."""

from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.synthesis.bases import ADENINE
from riser_models.synthesis.pore import BASES_AFTER, BASES_BEFORE, LOG_DWELL_SAMPLES, Pore, expected_events
from riser_models.synthesis.transcriptome import Molecules

BARCODE_STATES = slice(-21, -1)  # The adapter's last state is the step up into the tail.
STALL_EVENTS = 4
TAIL_EVENTS = 12


@dataclass(frozen=True)
class Events:
    """Arrays of (reads, events). The bases come last; an event that a read lacks has no duration."""

    level_pa: Floats
    noise_pa: Floats
    end_samples: Ints
    first_base: int  # The column of the transcript's first base.
    noise_weights: Floats  # (reads, 2, spans): as `render` takes them, before the transcript and in it.

    @property
    def tail_start(self) -> Ints:
        return self.end_samples[:, self.first_base - TAIL_EVENTS - 1]

    @property
    def tail_end(self) -> Ints:
        return self.end_samples[:, self.first_base - 1]


def barcode_order(pore: Pore, barcode: int) -> Ints:
    """The order of the adapter's states. Barcode 0 is the stock adapter; others shuffle its last states."""
    order = np.arange(len(pore.adapter))
    if barcode:
        np.random.default_rng([barcode, len(order)]).shuffle(order[BARCODE_STATES])
    return order


def events_of(
    pore: Pore,
    molecules: Molecules,
    rng: np.random.Generator,
    barcodes: Ints | None = None,
    varied: bool = False,
) -> Events:
    """One read for each molecule: an optional stall, the adapter, the tail and the bases.

    The reads are like those that the pore was fitted to. With `varied` they range more widely, as other
    libraries and poor flow cells do, which is what training needs.
    """
    count = len(molecules.lengths)
    adapter = _adapters(pore, rng, np.zeros(count, np.int64) if barcodes is None else barcodes, varied)
    stall = _opening_stalls(pore, rng, count, share=0.15 if varied else 0.02)
    tail = _tails(pore, rng, count, varied)
    bases = _bases(pore, rng, molecules, varied)
    if varied:
        _cut_starts(rng, stall, adapter, tail)
    level, log_noise, log_dwell = np.concatenate([stall, adapter, tail, bases], axis=2)

    gain, shift_pa, read_log_noise, read_log_dwell = _sample(pore.read_spread, rng, (count, 1))
    first_base = level.shape[1] - bases.shape[2]
    log_dwell[:, :first_base] += read_log_dwell
    log_dwell[:, first_base:] += rng.choice(pore.transcript.log_dwell_spread, (count, 1))
    weights = np.tile([pore.noise_weights, pore.transcript.noise_weights], (count, 1, 1))
    if varied:
        gain *= rng.uniform(0.9, 1.06 + 0.22 * (rng.random((count, 1)) < 0.4), (count, 1))
        shift_pa += rng.normal(0, 3, (count, 1))
        read_log_noise += rng.normal(-0.08, 0.15, (count, 1))
        log_dwell += rng.normal(0, 0.1, (count, 1))
        weights *= rng.lognormal(0, (0.1, 0.3, 0.3, 0.3), weights.shape)
        level += np.linspace(0, 1, level.shape[1], dtype=np.float32) * rng.normal(0, 1.5, (count, 1))
        spikes = rng.integers(level.shape[1], size=count)
        level[np.arange(count), spikes] = rng.uniform(0, 250, count)
        log_dwell[np.arange(count), spikes] = np.minimum(log_dwell[np.arange(count), spikes], 2)
    return Events(
        level_pa=level * gain + shift_pa,
        noise_pa=np.exp(log_noise + read_log_noise) * gain,
        end_samples=np.exp(log_dwell).cumsum(axis=1).astype(np.int64),
        first_base=first_base,
        noise_weights=weights,
    )


def _sample(quantiles: Floats, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Independent draws from each row of quantiles."""
    picks = rng.integers(quantiles.shape[1], size=(len(quantiles), *shape), dtype=np.uint16)
    return np.stack([row.take(pick) for row, pick in zip(quantiles, picks, strict=True)])


def _adapters(pore: Pore, rng: np.random.Generator, barcodes: Ints, varied: bool) -> Floats:
    count, states = len(barcodes), len(pore.adapter)
    orders = np.array([barcode_order(pore, barcode) for barcode in range(barcodes.max() + 1)])[barcodes]
    if varied:  # Shuffle some barcodes at random, and some whole adapters, to stand for custom ones.
        custom, foreign = rng.random((2, count)) < np.array([[0.4], [0.15]])
        orders[custom, BARCODE_STATES] = rng.permuted(orders[custom, BARCODE_STATES], axis=1)
        orders[foreign] = rng.permuted(orders[foreign], axis=1)
    events = pore.adapter.T[:, orders]
    # Dwell depends on the motor and not on the barcode, so it is not shuffled.
    events[LOG_DWELL_SAMPLES] = pore.adapter[:, LOG_DWELL_SAMPLES]
    deviations = _sample(pore.adapter_spread, rng, (count, states))
    # The largest dwell ratios were measured on brief states. Shrink them for states that are long anyway.
    deviations[LOG_DWELL_SAMPLES] *= np.clip(1.4 - 0.19 * pore.adapter[:, LOG_DWELL_SAMPLES], 0, 1)
    if varied:
        deviations[0] += rng.normal(0, 2.5, (count, 1)) + rng.normal(0, 3, (count, states)) * custom[:, None]
    return np.asarray(events + deviations)


def _opening_stalls(pore: Pore, rng: np.random.Generator, count: int, share: float) -> Floats:
    """Some reads stall in the pore before the adapter starts, at a level that may resemble the tail's."""
    shape = (count, STALL_EVENTS)
    level = pore.tail[0] * (rng.uniform(0.55, 1.15, (count, 1)) + rng.normal(0, 0.07, shape))
    present = (rng.random((count, 1)) < share) & (rng.random(shape) < 0.7)
    log_dwell = np.where(present, rng.normal(6.2, 1, shape), -np.inf)
    return np.array([level, pore.tail[1] + rng.normal(0.1, 0.5, shape), log_dwell], np.float32)


def _tails(pore: Pore, rng: np.random.Generator, count: int, varied: bool) -> Floats:
    samples = rng.choice(pore.tail_samples, count) * rng.lognormal(0, 0.2, count)
    if varied:
        samples = np.where(rng.random(count) < 0.35, rng.lognormal(7, 1, count), samples)
    shape = (count, TAIL_EVENTS)
    level = pore.tail[0] + rng.normal(0, 1.5, (count, 1)) + rng.normal(0, 0.8, shape)
    log_noise = pore.tail[1] + rng.normal(-0.05, 0.1, shape)
    dwell = samples[:, None] * rng.dirichlet(np.full(TAIL_EVENTS, 4), count) + 0.01
    # A base other than A, which shows as a blip.
    samples_per_blip = np.where(varied & (rng.random((count, 1)) < 0.3), 600, 4000)  # Some tails are mixed.
    blips = rng.random(shape) < np.minimum(samples[:, None] / samples_per_blip / TAIL_EVENTS, 0.3)
    blips[:, [0, -1]] = False
    level += blips * rng.uniform(-32, 24, shape)
    blip_samples = rng.lognormal(4.1, 0.6, shape)
    dwell = np.where(blips, np.minimum(dwell, blip_samples), dwell)
    if varied:  # Such a base can affect the current for several steps of the motor.
        lasting = blips & (rng.random(shape) < 0.5)
        dwell = np.where(lasting, 2.5 * blip_samples, dwell)
        log_noise = log_noise + lasting * rng.uniform(0, 0.6, shape)
    return np.array([level, log_noise + 0.4 * blips, np.log(dwell)], np.float32)


def _bases(pore: Pore, rng: np.random.Generator, molecules: Molecules, varied: bool) -> Floats:
    count, width = molecules.bases.shape
    padded = np.pad(molecules.bases, ((0, 0), (BASES_BEFORE, BASES_AFTER)), constant_values=ADENINE)
    deviations = _sample(pore.transcript.event_spread, rng, (count, width))
    # Each read has its own scatter in level, noise and dwell.
    low, high = ((0.7, 0.7, 0.85), (1.7, 1.3, 1.25)) if varied else ((0.9, 0.9, 0.95), (1.1, 1.1, 1.1))
    deviations *= rng.uniform(low, high, (count, 3)).T[..., None].astype(np.float32)
    events = deviations + np.moveaxis(expected_events(pore.transcript.kmer_effects, padded), 2, 0)

    stalls = rng.poisson(count * width / 1200)
    where = rng.integers(count, size=stalls), rng.integers(width, size=stalls)
    events[1][where] += np.maximum(rng.normal(0, 0.6, stalls), -0.3)
    events[2][where] = rng.normal(6.5, 0.9, stalls)
    events[2][np.arange(width) >= molecules.lengths[:, None]] = -np.inf
    return np.asarray(events)


def _cut_starts(rng: np.random.Generator, stall: Floats, adapter: Floats, tail: Floats) -> None:
    """Make some reads begin inside the adapter, at the tail or in the transcript. Edits the arrays."""
    count, states = adapter.shape[1:]
    draw = rng.random(count)
    missed_states = np.where(draw < 0.04, states, rng.integers(states, size=count) * (draw < 0.1))
    adapter[LOG_DWELL_SAMPLES][np.arange(states) < missed_states[:, None]] = -np.inf
    stall[LOG_DWELL_SAMPLES][draw < 0.04] = -np.inf
    tail[LOG_DWELL_SAMPLES][draw < 0.025] = -np.inf
