"""Bootstrap intervals for a forecast. They cover chance in the run, and in which reads were drawn."""

import numpy as np

from riser_models.evaluation.estimates import Estimate
from riser_tools.forecasting.sequencing import MEASURES, Counts, Yield
from riser_tools.reporting.statistics import resampling_weights


def interval(value: float, replicates: Counts) -> Estimate:
    """The value with the 95% percentile interval of its replicates."""
    return Estimate(value, *np.nanquantile(replicates, [0.025, 0.975]).tolist())


def other_runs(result: Yield, random: np.random.Generator) -> dict[str, Counts]:
    """Replicates of each measure for another run of the same reads, by resampling the channels.

    The forecast is itself one random run, so the resampling error is added twice.
    """
    channels = result.by_channel.shape[1]
    first, second = (result.by_channel @ _weights(channels, random) for _ in range(2))
    totals = np.maximum(first + second - result.by_channel.sum(axis=1, keepdims=True), 0)
    return dict(zip(MEASURES, totals, strict=True))


class OtherSamples:
    """Replicates that resample the pool's reads too. All yields share the draws, so ratios are paired."""

    def __init__(self, read_count: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._weights = _weights(read_count, self._random)

    def __call__(self, result: Yield) -> dict[str, Counts]:
        """Other reads yield differently and take a different time, so totals are scaled to equal time."""
        totals = result.by_read.sum(axis=1, keepdims=True)
        time = np.maximum(result.pore_samples @ self._weights, 1) / max(result.pore_samples.sum(), 1)
        factors = np.where(totals > 0, result.by_read @ self._weights / np.maximum(totals, 1), 1) / time
        runs = other_runs(result, self._random)
        return {measure: runs[measure] * factor for measure, factor in zip(MEASURES, factors, strict=True)}


def _weights(count: int, random: np.random.Generator) -> Counts:
    return resampling_weights(count, random)[1:].T
