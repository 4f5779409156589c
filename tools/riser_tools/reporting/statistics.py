"""Resampling and the rank sum test, on counts rather than on lists of reads."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 1000
Doubles = NDArray[np.float64]


def resampling_weights(units: int, random: np.random.Generator) -> Doubles:
    """How often each unit is drawn, in a row for each resample. Row 0 is the sample itself."""
    draws = random.multinomial(units, np.full(units, 1 / units), RESAMPLES)
    return np.vstack([np.ones(units), draws])


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Doubles:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(numerator, denominator), np.float64)


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def interval(resampled: Doubles) -> tuple[float | None, float | None]:
    """The 95% percentile interval. A bound is None if it is infinite, or if the resamples do not vary."""
    defined = resampled[1:][~np.isnan(resampled[1:])]
    if len(defined) < RESAMPLES / 2 or defined.min() == defined.max():
        return None, None
    low, high = np.quantile(defined, [0.025, 0.975], method="nearest")
    return finite(low), finite(high)


class RankSum(NamedTuple):
    superiority: float  # The chance that one of the first sample exceeds one of the second; ties count half.
    z: float
    p_value: float


def rank_sum(first: ArrayLike, second: ArrayLike) -> RankSum | None:
    """Wilcoxon's test that the first sample is greater, with the corrections for continuity and ties.

    Each sample is given as the count of each value, over the same ascending values.
    """
    ours, theirs = np.asarray(first, np.float64), np.asarray(second, np.float64)
    pairs, total, tied = ours.sum() * theirs.sum(), ours.sum() + theirs.sum(), ours + theirs
    if not pairs or np.count_nonzero(tied) < 2:
        return None
    wins = float(ours @ (theirs.cumsum() - theirs / 2))
    variance = pairs / 12 * (total + 1 - (tied**3 - tied).sum() / (total * (total - 1)))
    z = float((wins - pairs / 2 - 0.5) / math.sqrt(variance))
    return RankSum(float(wins / pairs), z, math.erfc(z / math.sqrt(2)) / 2)
