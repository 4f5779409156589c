"""Fits the transcript's signal: each context's level, noise and dwell, and how real events scatter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.recipes.base_alignment import sample_path
from riser_models.recipes.kmer_effects import nearest_effects, summed_effects
from riser_models.recipes.pore_fit import KnownRead, nearest_noise_weights, quantile_tables
from riser_models.synthesis.bases import Bases
from riser_models.synthesis.pore import (
    BASES_BEFORE,
    LEVEL_PA,
    LOG_DWELL_SAMPLES,
    LOG_NOISE_PA,
    OFFSETS,
    TranscriptModel,
    context_codes,
    expected_events,
)
from riser_models.synthesis.render import noise_filters

ROUNDS = 4
MAX_BASES = 800
# The bases' rough times may be wrong by this many bases at either end, so the signal used lies well inside.
START_MARGIN_BASES, END_MARGIN_BASES = 60, 30
MIN_MEASURED_SAMPLES = 12  # The level and noise of a briefer event say more about the aligner than the pore.
KEPT_SHARE = 0.9  # The reads that fit worst are more often misaligned than unusual.
FIRST_NOISE_PA, LEVEL_UNCERTAINTY_PA = 4.0, 1.8
NOISE_LAGS = np.array([1, 2, 3, 4, 6, 8, 12])

# Takes the prior effects, the events' 5-mer codes and their measurements, and gives the fitted effects.
EffectsFit = Callable[[Floats, Ints, Floats], Floats]


@dataclass(frozen=True)
class _AlignedRead:
    signal_pa: Floats  # With the read's own gain and offset taken out.
    path: Ints
    codes: Ints  # (events, offsets)
    events: Floats  # (events, 3): level, log noise and log dwell.
    misfit_pa: float


def fit_transcript(
    reads: Sequence[KnownRead], prior: Floats, fit_effects: EffectsFit, samples_per_base: float
) -> TranscriptModel:
    """Align and refit in turn. `prior` gives the levels to start from."""
    rng, effects = np.random.default_rng(0), prior.copy()
    effects[0, :, LOG_NOISE_PA] = np.log(FIRST_NOISE_PA)
    pieces = [_inner_piece(read, prior) for read in reads]
    for _ in range(ROUNDS):
        aligned = [_align(signal, bases, effects, samples_per_base, rng) for signal, bases in pieces]
        pieces = [(read.signal_pa, bases) for read, (_, bases) in zip(aligned, pieces, strict=True)]
        limit = np.quantile([read.misfit_pa for read in aligned], KEPT_SHARE, method="lower")
        kept = [read for read in aligned if read.misfit_pa <= limit]
        # Each read's own noise and speed are drawn separately when reads are made.
        offsets = np.array([np.nanmean(read.events, axis=0) for read in kept]) * (0, 1, 1)
        offsets -= offsets.mean(axis=0)
        events = np.concatenate([read.events - offset for read, offset in zip(kept, offsets, strict=True)])
        codes = np.concatenate([read.codes for read in kept])
        effects = fit_effects(prior, codes, events)

    weights = _fit_noise_weights(kept)
    residuals = events - summed_effects(effects, codes)
    return TranscriptModel(
        kmer_effects=effects,
        event_spread=quantile_tables(residuals * _unexplained_by_noise(events, residuals, weights)),
        log_dwell_spread=quantile_tables(offsets[:, LOG_DWELL_SAMPLES]),
        noise_weights=weights,
    )


def fit_by_analogy(other_kit_effects: Floats, prior: Floats, codes: Ints, events: Floats) -> Floats:
    """Fit effects with only seven parameters, for reads that cover too few sequences to fit each 5-mer.

    Levels stay the prior's, and all contexts get one dwell. Noise is a regression on the level, on the steps
    to the neighbouring levels, and on the same 5-mer's noise in the other kit.
    """

    def predictors(rows: Ints) -> np.ndarray:
        level = summed_effects(prior, rows)[:, LEVEL_PA]
        # The middle of the RNA004 table's 9-mers lies one base before the most sensitive point of the pore.
        other_noise = np.roll(
            other_kit_effects[OFFSETS.index(0), rows[:, OFFSETS.index(0)], LOG_NOISE_PA], -1
        )
        steps = [np.abs(np.roll(level, shift) - level) for shift in (1, -1)]
        return np.column_stack([np.ones(len(level)), level, level**2, *steps, other_noise])

    measured = ~np.isnan(events[:, LOG_NOISE_PA])
    coefficients = np.linalg.lstsq(predictors(codes)[measured], events[measured, LOG_NOISE_PA])[0]
    every_context = np.column_stack(
        context_codes(np.random.default_rng(0).integers(4, size=400_000, dtype=np.uint8))
    )
    effects = prior.copy()
    effects[..., LOG_NOISE_PA] = nearest_effects(every_context, predictors(every_context) @ coefficients, 2)
    effects[0, :, LOG_DWELL_SAMPLES] = events[:, LOG_DWELL_SAMPLES].mean()
    return effects


def _inner_piece(read: KnownRead, effects: Floats) -> tuple[Floats, Bases]:
    """Signal that the read's bases are sure to cover, scaled to the mean and spread expected of them."""
    bases, starts = read.bases[:MAX_BASES], read.rough_starts[:MAX_BASES]
    signal = read.signal_pa[starts[BASES_BEFORE + START_MARGIN_BASES] : starts[-END_MARGIN_BASES]].clip(
        20, 180
    )
    levels = expected_events(effects, bases)[START_MARGIN_BASES:, LEVEL_PA]
    gain = np.hypot(levels.std(), FIRST_NOISE_PA) / signal.std()
    return ((signal - signal.mean()) * gain + levels.mean()).astype(np.float32), bases


def _align(
    signal_pa: Floats, bases: Bases, effects: Floats, samples_per_base: float, rng: np.random.Generator
) -> _AlignedRead:
    expected = expected_events(effects, bases).astype(np.float32)
    levels = expected[:, LEVEL_PA].copy()
    noise = np.hypot(1.1 * np.exp(expected[:, LOG_NOISE_PA]), LEVEL_UNCERTAINTY_PA)
    path = sample_path(signal_pa, levels, noise, samples_per_base, 2 * START_MARGIN_BASES, rng)
    signal_pa, whole = signal_pa[: len(path)], slice(path[0] + 1, path[-1])
    dwell = np.bincount(path)
    level = np.bincount(path, signal_pa) / np.maximum(dwell, 1)
    variance = np.bincount(path, np.square(signal_pa - level[path])) / np.maximum(dwell - 1, 1)
    level[dwell < MIN_MEASURED_SAMPLES] = variance[dwell < MIN_MEASURED_SAMPLES] = np.nan
    level, variance, dwell, levels = level[whole], variance[whole], dwell[whole], levels[whole]

    measured = ~np.isnan(level)
    gain = level[measured].std() / levels[measured].std()
    shift = level[measured].mean() - gain * levels[measured].mean()
    events = np.column_stack([(level - shift) / gain, np.log(variance / gain**2 + 0.01) / 2, np.log(dwell)])
    return _AlignedRead(
        ((signal_pa - shift) / gain).astype(np.float32),
        path,
        np.column_stack(context_codes(bases))[whole],
        events.astype(np.float32),
        float(np.nanstd(events[:, LEVEL_PA] - levels) / measured.mean()),
    )


def _fit_noise_weights(reads: Sequence[_AlignedRead]) -> Floats:
    """The noise weights that best reproduce how samples within a real event differ at each lag."""
    span = NOISE_LAGS[-1]
    windows = np.concatenate(
        [
            np.lib.stride_tricks.sliding_window_view(read.signal_pa, span + 1)[2:-2][
                read.path[: -span - 4] == read.path[span + 4 :]
            ][::span]
            for read in reads
        ]
    )
    # Absolute differences, so that the noisiest events do not decide alone.
    real = np.abs(windows[:, NOISE_LAGS] - windows[:, :1]).mean(axis=0) ** 2
    # Noise slower than an event cannot be told from the event's own level, which `event_spread` covers.
    return nearest_noise_weights(
        NOISE_LAGS, lambda correlation: (1 - correlation) / (1 - correlation[:, :1]) - real / real[0], 3
    )


def _unexplained_by_noise(events: Floats, residuals: Floats, noise_weights: Floats) -> Floats:
    """The share of each residual's spread that is left once the noise of single samples is allowed for.

    Rendering adds that noise again, so without this the synthetic events would scatter more than real ones.
    """
    measured = ~np.isnan(events[:, LEVEL_PA])
    noise_pa, dwell = np.exp(events[measured, 1:]).T
    taps = noise_weights @ noise_filters()
    correlation = np.correlate(taps, taps, "full")
    of_level = np.mean(noise_pa**2 * correlation.sum() / dwell)
    of_log_noise = np.mean(np.square(correlation).sum() / (2 * dwell))
    explained = np.array([of_level, of_log_noise, 0]) / np.nanvar(residuals, axis=0)
    return np.asarray(np.sqrt(np.maximum(1 - explained, 0.25)))
