"""Fits the synthesiser's adapter and tail to real reads, and how gain, noise and speed vary between reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.inference.frames import POINT_SAMPLES, points_of
from riser_models.recipes.kmer_effects import adjusted_effects
from riser_models.recipes.viterbi import Chain, align
from riser_models.synthesis.bases import ADENINE, Bases
from riser_models.synthesis.pore import (
    BASES_BEFORE,
    LEVEL_PA,
    NOISE_SPANS_SAMPLES,
    Pore,
    TranscriptModel,
    context_codes,
    expected_events,
)
from riser_models.synthesis.render import noise_filters

MAX_BASES = 800
ROUNDS = 4
ADAPTER_STATES = 56
QUANTILES = 1024
KEPT_SHARE = 0.85  # The reads that align worst are more often misaligned than unusual.
# The states that a read is aligned to. CLIPPED is the start of the transcript that the aligner left out. From
# FIRST_BASE on there is one state for each base.
LEADER, ADAPTER, TAIL, CLIPPED, FIRST_BASE = range(5)


@dataclass(frozen=True)
class KnownRead:
    """A real read whose sequence is known from its alignment to a reference."""

    signal_pa: Floats
    bases: Bases  # The reference, from where the read's alignment starts.
    earliest_sample: int  # According to the basecaller, those bases start no sooner than this.
    rough_starts: Ints  # About where each base starts, in samples.


@dataclass(eq=False)
class _Alignment:
    signal_pa: Floats
    bases: Bases
    earliest_sample: int
    gain: float
    shift_pa: float
    path: Ints

    @property
    def normalised_pa(self) -> Floats:
        return (self.signal_pa - self.shift_pa) / self.gain

    def start_of(self, state: int) -> int:
        return int(np.searchsorted(self.path, state)) * POINT_SAMPLES


def fit_pore(
    reads: Sequence[KnownRead], prior: Floats, transcript: TranscriptModel, samples_per_base: float
) -> tuple[Pore, list[Ints]]:
    """The kit's parameters, and the samples at which each read's tail, transcript and aligned bases start.

    A read whose alignment is in doubt has no starts. `prior` has the 5-mer effects that the alignment starts
    from.
    """
    alignments = [_first_guess(read, prior, samples_per_base) for read in reads]
    effects = prior
    for _ in range(ROUNDS):
        chains = [_chain(effects, alignment) for alignment in alignments]
        paths = align([points_of(alignment.normalised_pa) for alignment in alignments], chains, False)
        misfits = []
        for alignment, chain, path in zip(alignments, chains, paths, strict=True):
            alignment.path = path
            misfits.append(_refit_gain(alignment, chain))
        limit = np.quantile(misfits, KEPT_SHARE, method="lower")
        kept = [alignment for alignment, misfit in zip(alignments, misfits, strict=True) if misfit <= limit]
        effects, read_offsets = _fit_kmers(kept, prior)

    # Where much was clipped before the alignment, the tail may be misplaced.
    clipped_samples = [a.start_of(FIRST_BASE) - a.start_of(CLIPPED) for a in kept]
    most = np.quantile(clipped_samples, KEPT_SHARE)
    unclipped = [a for a, samples in zip(kept, clipped_samples, strict=True) if samples <= most]
    tails = [a.normalised_pa[a.start_of(TAIL) : a.start_of(CLIPPED)] for a in unclipped]
    long_tails = [tail[40:-40] for tail in tails if len(tail) > 400]
    adapter, adapter_residuals = _fit_adapter([a.normalised_pa[: a.start_of(TAIL)] for a in unclipped])
    pore = Pore(
        transcript=transcript,
        adapter=adapter,
        adapter_spread=quantile_tables(adapter_residuals),
        tail=np.median([(np.median(tail), np.log(tail.std())) for tail in long_tails], axis=0),
        tail_samples=quantile_tables(np.array([len(tail) for tail in tails])),
        read_spread=quantile_tables(np.column_stack([[(a.gain, a.shift_pa) for a in kept], read_offsets])),
        noise_weights=_fit_noise_colour(long_tails),
    )
    starts = [
        np.searchsorted(a.path, [TAIL, *range(CLIPPED, a.path[-1])] if a in unclipped else []) * POINT_SAMPLES
        for a in alignments
    ]
    return pore, starts


def quantile_tables(values: np.ndarray) -> Floats:
    """Evenly spaced quantiles of each column, one row for each; or one row for a vector. Ignores NaN."""
    return np.asarray(np.nanquantile(values, (np.arange(QUANTILES) + 0.5) / QUANTILES, axis=0).T, np.float32)


def _first_guess(read: KnownRead, effects: Floats, samples_per_base: float) -> _Alignment:
    bases = np.pad(read.bases[:MAX_BASES], (BASES_BEFORE, 0), constant_values=ADENINE)
    # The signal must end before the chain does.
    signal = np.clip(read.signal_pa, 20, 180)
    signal = signal[: int(min(len(signal) * 0.9, read.earliest_sample + 0.8 * len(bases) * samples_per_base))]
    seen = np.quantile(signal[min(read.earliest_sample, len(signal) // 2) :], [0.1, 0.9]).mean()
    gain = seen / np.quantile(expected_events(effects, bases)[:, LEVEL_PA], [0.1, 0.9]).mean()
    return _Alignment(signal, bases, read.earliest_sample, float(gain), 0.0, np.empty(0, np.int64))


def _chain(effects: Floats, alignment: _Alignment) -> Chain:
    levels = expected_events(effects, alignment.bases)[:, LEVEL_PA]
    typical, wide = effects[..., LEVEL_PA].mean(axis=1).sum(), levels.std()
    tail = effects[:, ADENINE, LEVEL_PA].sum()
    before = np.array(
        [(typical, 1.4 * wide), (0.82 * typical, 0.6 * wide), (tail, 3.5), (typical, 1.4 * wide)]
    )
    spread = np.full(len(levels), 0.27 * wide) * levels / typical
    return Chain(
        np.append(before[:, 0], levels),
        np.append(before[:, 1], spread),
        closed_from=FIRST_BASE,
        closed_until=alignment.earliest_sample // POINT_SAMPLES,
    )


def _events(signal: Floats, path: Ints, state_count: int) -> Floats:
    """Each state's level, log noise and log dwell; NaN where it was too brief to tell."""
    state = np.repeat(path, POINT_SAMPLES)
    values = signal[: len(state)].astype(np.float64)
    dwell = np.bincount(state, minlength=state_count)
    level = np.bincount(state, values, state_count) / np.maximum(dwell, 1)
    variance = np.bincount(state, np.square(values - level[state]), state_count) / np.maximum(dwell - 1, 1)
    level[dwell < 2 * POINT_SAMPLES] = variance[dwell < 4 * POINT_SAMPLES] = np.nan
    return np.column_stack([level, np.log(variance + 0.01) / 2, np.log(np.maximum(dwell, 2))]).astype(
        np.float32
    )


def _refit_gain(alignment: _Alignment, chain: Chain) -> float:
    """Update the read's gain and shift. Returns its level error, raised where many bases got no time."""
    passed = slice(FIRST_BASE, alignment.path[-1])
    seen = _events(alignment.signal_pa, alignment.path, len(chain.level_pa))[passed, LEVEL_PA]
    expected, usable = chain.level_pa[passed], ~np.isnan(seen)
    if usable.sum() < 60:
        return np.inf
    alignment.gain = float(seen[usable].std() / expected[usable].std())
    alignment.shift_pa = float(seen[usable].mean() - alignment.gain * expected[usable].mean())
    error = (seen[usable] - alignment.shift_pa) / alignment.gain - expected[usable]
    return float(error.std() / usable.mean())


def _fit_kmers(alignments: Sequence[_Alignment], prior: Floats) -> tuple[Floats, Floats]:
    """The 5-mer effects, and each read's log noise and log dwell."""
    measured, contexts = [], []
    for alignment in alignments:
        last = alignment.path[-1]
        measured.append(_events(alignment.normalised_pa, alignment.path, last + 1)[FIRST_BASE + 3 : last])
        contexts.append(np.column_stack(context_codes(alignment.bases))[3 : last - FIRST_BASE])
    read_means = np.array([np.nanmean(events[:, 1:], axis=0) for events in measured])
    read_offsets = read_means - read_means.mean(axis=0)
    for events, offset in zip(measured, read_offsets, strict=True):
        events[:, 1:] -= offset
    return adjusted_effects(prior, np.concatenate(contexts), np.concatenate(measured)), read_offsets


def _fit_adapter(signals: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The adapter's states and residuals. The states start as equal parts of the quicker adapters."""
    typical = np.median([len(signal) for signal in signals])
    signals = [signal for signal in signals if len(signal) > 0.45 * typical]
    points = [points_of(signal) for signal in signals]
    quick = [row for row in points if len(row) * POINT_SAMPLES <= typical]
    level = np.median(
        [[part.mean() for part in np.array_split(row, ADAPTER_STATES)] for row in quick], axis=0
    )
    spread = np.full(ADAPTER_STATES, 5, np.float32)
    for _ in range(12):
        paths = align(points, [Chain(level, spread, step_cost=0, skip_cost=12)] * len(points), True)
        events = np.array([_events(s, path, ADAPTER_STATES) for s, path in zip(signals, paths, strict=True)])
        states, values = np.concatenate(paths), np.concatenate(points)
        members = [np.append(values[states == state], level[state]) for state in range(ADAPTER_STATES)]
        level = np.array([np.median(member) for member in members])
        spread = np.array([max(np.subtract(*np.quantile(member, [0.84, 0.16])) / 2, 2) for member in members])
    adapter = np.nanmedian([*events, np.full(events.shape[1:], np.log(3))], axis=0)  # No state is left empty.
    adapter[:, LEVEL_PA] = level
    return adapter, (events - adapter).reshape(-1, 3)


def _fit_noise_colour(tails: Sequence[Floats]) -> Floats:
    """The mix of moving averages whose autocorrelation is nearest to that of real tails."""
    lags = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])
    centred = [(tail - tail.mean()) / tail.std() for tail in tails]
    real = np.median([[np.mean(tail[lag:] * tail[:-lag]) for lag in lags] for tail in centred], axis=0)
    return nearest_noise_weights(lags, lambda correlation: correlation - real, len(NOISE_SPANS_SAMPLES))


def nearest_noise_weights(
    lags: Ints, errors_of: Callable[[np.ndarray], np.ndarray], span_count: int
) -> Floats:
    """The mix of the first `span_count` moving averages that has variance 1 and the least squared error.

    `errors_of` gets the mixes' autocorrelations at `lags`, one row for each mix.
    """
    weights = np.zeros((50_000, len(NOISE_SPANS_SAMPLES)))
    weights[:, :span_count] = np.random.default_rng(0).dirichlet(np.ones(span_count), len(weights))
    weights /= np.linalg.norm(weights @ noise_filters(), axis=1, keepdims=True)
    filters = weights @ noise_filters()
    correlation = np.column_stack([(filters[:, lag:] * filters[:, :-lag]).sum(axis=1) for lag in lags])
    return np.asarray(weights[np.square(errors_of(correlation)).sum(axis=1).argmin()], np.float32)
