"""Fits the synthesiser's 5-mer effects, to a published table of levels or to the events of real reads."""

from collections.abc import Mapping

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.synthesis.bases import pore_order
from riser_models.synthesis.pore import BASES_AFTER, BASES_BEFORE, LEVEL_PA, OFFSETS, K, context_codes

# The prior's weight, in observations, in the fit of a 5-mer's effect on level, noise and dwell.
SHRINKAGE = np.array([15, 30, 60])


def effects_of_table(levels_pa: Mapping[str, float]) -> Floats:
    """The sum of 5-mer effects that is nearest to a published table of k-mer levels."""
    kmers = pore_order("".join(levels_pa)).reshape(len(levels_pa), -1)[::-1]
    margins = (BASES_BEFORE - kmers.shape[1] // 2, BASES_AFTER - kmers.shape[1] // 2)
    codes = np.hstack(context_codes(np.pad(kmers, ((0, 0), margins))))
    effects = np.zeros((len(OFFSETS), 4**K, 3), np.float32)
    reach = (kmers.shape[1] - K) // 2
    effects[..., LEVEL_PA] = nearest_effects(codes, np.array(list(levels_pa.values())), reach)
    return effects


def nearest_effects(codes: Ints, values: np.ndarray, reach: int) -> Floats:
    """The (offsets, 5-mers) effects whose sums are nearest to `values`, using offsets up to `reach`."""
    effects, residual = np.zeros((len(OFFSETS), 4**K), np.float32), values.copy()
    for index in [i for i, offset in enumerate(OFFSETS) if abs(offset) <= reach] * 10:
        change = np.bincount(codes[:, index], residual) / np.bincount(codes[:, index])
        effects[index] += change
        residual -= change[codes[:, index]]
    return effects


def summed_effects(effects: Floats, codes: Ints) -> Floats:
    """The level, log noise and log dwell expected of each row of (events, offsets) 5-mer codes."""
    return np.asarray(effects[np.arange(len(OFFSETS)), codes].sum(axis=1))


def adjusted_effects(prior: Floats, codes: Ints, events: Floats) -> Floats:
    """`prior`, moved towards the measured (events, 3) values as far as their number allows. Ignores NaN."""
    residual = events - summed_effects(prior, codes)
    # An abundant transcript shows the same few contexts many times, and must not outweigh all the others.
    _, context, repeats = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
    weights = ~np.isnan(residual) / np.sqrt(repeats[context, None])

    learnt = np.zeros_like(prior)
    learnt[0] = overall = np.nanmean(residual, axis=0)
    residual -= overall
    # Middle 3-mers first, so that a rare 5-mer falls back on its neighbours.
    for group_of_kmer in (np.arange(4**K) // 4 % 64, np.arange(4**K)):
        for index in np.argsort(np.abs(OFFSETS)):
            groups, size = group_of_kmer[codes[:, index]], group_of_kmer.max() + 1
            for feature, shrinkage in enumerate(SHRINKAGE * (1 if abs(OFFSETS[index]) <= 2 else 5)):
                total = np.bincount(groups, np.nan_to_num(residual[:, feature]) * weights[:, feature], size)
                change = total / (np.bincount(groups, weights[:, feature], size) + shrinkage)
                learnt[index, :, feature] += change[group_of_kmer]
                residual[:, feature] -= change[groups]
    return prior + learnt
