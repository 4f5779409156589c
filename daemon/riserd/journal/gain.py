"""Compares the yield of two sets of channels. Live statistics and the report both use this estimator.

The variance is taken between channels and not reads, because pores differ far more than chance would explain.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from riser_models.evaluation.estimates import Estimate, Z
from riserd.decisions import Reason

MIN_CHANNELS = 5  # Fewer do not show how much channels differ.
# Reads with these reasons, such as a pore scan's, are no molecules of the library and would dilute a gain.
UNCOUNTED_REASONS = (Reason.NOT_SEQUENCING.value, Reason.NOT_A_STRAND.value)


class Yield(NamedTuple):
    """Reads or bases for each unit of exposure, such as a channel or an hour of one."""

    rate: float
    relative_variance: float  # The variance of the rate's estimate, over its square.
    channels: int

    def widened(self, relative_variance: float) -> "Yield":
        """The same yield, with this much more uncertainty."""
        return self._replace(relative_variance=self.relative_variance + relative_variance)


def per_channel(amounts: ArrayLike, exposures: ArrayLike = 1) -> Yield:
    """The yield of these channels. One that gave nothing must be included, with an amount of zero."""
    amount, exposure = np.broadcast_arrays(np.asarray(amounts, float), exposures)
    total, channels = float(amount.sum()), len(amount)
    if not total or channels < 2:
        return Yield(0, 0, channels)
    rate = total / float(exposure.sum())
    residuals = amount - rate * exposure
    return Yield(rate, float(residuals @ residuals) / total**2 * channels / (channels - 1), channels)


def variance_of_the_ends(channels: int, reads: float) -> float:
    """The relative variance that a period's two ends add to a yield, which matters only if it is short.

    A read counts in the period in which it is decided. Groups decide their reads at different ages, so a
    channel may gain or lose one at the ends.
    """
    return (channels / max(reads, 1) / Z / 2) ** 2


def gain(treated: Yield, control: Yield) -> Estimate | None:
    """The ratio of two yields, with its 95% interval. None if either is zero, or has too few channels."""
    channels = min(treated.channels, control.channels)
    if channels < MIN_CHANNELS or not (treated.rate and control.rate):
        return None
    students_t = Z + 2.4 / (channels - 1) + 3.5 / (channels - 1) ** 2  # Within 0.2% from five channels on.
    factor = math.exp(students_t * math.sqrt(treated.relative_variance + control.relative_variance))
    ratio = treated.rate / control.rate
    return Estimate(ratio, ratio / factor, ratio * factor)
