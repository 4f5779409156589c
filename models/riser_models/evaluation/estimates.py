"""Shares, medians and AUROC, with 95% confidence intervals that stay wide for small, perfect samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Z = 1.959964  # The normal quantile for a two-sided 95% interval.


@dataclass(frozen=True)
class Estimate:
    """A value with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.value, self.low, self.high))

    def as_number(self, decimals: int, unit: str = "") -> str:
        return f"{self.value:.{decimals}f}{unit} ({self.low:.{decimals}f}-{self.high:.{decimals}f})"

    def as_percent(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.1f}-{100 * self.high:.1f})"


def share(count: int, total: int) -> Estimate | None:
    """`count / total` with Wilson's score interval, or None if the total is 0."""
    if not total:
        return None
    value = count / total
    centre = (count + Z**2 / 2) / (total + Z**2)
    margin = Z * math.sqrt(count * (1 - value) + Z**2 / 4) / (total + Z**2)
    return Estimate(value, min(value, max(centre - margin, 0)), max(value, min(centre + margin, 1)))


def mean_of_two(first: Estimate | None, second: Estimate | None) -> Estimate | None:
    """The mean of two independent estimates. Their distances to each bound add in quadrature."""
    if first is None or second is None:
        return None
    value = (first.value + second.value) / 2
    below = math.hypot(first.value - first.low, second.value - second.low) / 2
    above = math.hypot(first.high - first.value, second.high - second.value) / 2
    return Estimate(value, value - below, value + above)


def median(values: ArrayLike) -> Estimate | None:
    """The median, with an interval between order statistics, which assumes no distribution."""
    ordered = np.sort(values)
    if not len(ordered):
        return None
    outside = max(math.floor((len(ordered) - Z * math.sqrt(len(ordered))) / 2) - 1, 0)
    return Estimate(float(np.median(ordered)), float(ordered[outside]), float(ordered[-1 - outside]))


def auroc(target_scores: ArrayLike, other_scores: ArrayLike) -> Estimate | None:
    """The area under the ROC curve, with ties counted as half.

    The interval holds every area from which the observed one is within Z standard errors, by Hanley and
    McNeil's variance with the mean of the two sample sizes.
    """
    targets, others = np.asarray(target_scores), np.sort(other_scores)
    pairs = len(targets) * len(others)
    if not pairs:
        return None
    beaten = np.searchsorted(others, targets, "left") + np.searchsorted(others, targets, "right")
    value = float(beaten.sum() / (2 * pairs))
    area = np.append(np.linspace(0, 1, 20_001), value)
    mean_size = (len(targets) + len(others)) / 2
    inflation = 1 + (mean_size - 1) * ((1 - area) / (2 - area) + area / (1 + area))
    plausible = area[np.abs(area - value) <= Z * np.sqrt(area * (1 - area) * inflation / pairs)]
    return Estimate(value, float(plausible.min()), float(plausible.max()))


def roc_curve(
    target_scores: ArrayLike, other_scores: ArrayLike, steps: int = 200
) -> list[tuple[float, float]]:
    """(FPR, TPR) from (0, 0) to (1, 1), at up to `steps` thresholds for each side."""
    sides = np.sort(other_scores), np.sort(target_scores)
    if not all(map(len, sides)):
        return []
    levels = np.linspace(0, 1, steps)
    thresholds = np.unique([np.quantile(side, levels, method="nearest") for side in sides])[::-1]
    fpr, tpr = ((1 - np.searchsorted(side, thresholds) / len(side)).tolist() for side in sides)
    return [(0.0, 0.0), *zip(fpr, tpr, strict=True)]
