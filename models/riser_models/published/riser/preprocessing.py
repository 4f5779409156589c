"""RISER's preprocessing: trim the adapter and poly(A) tail, cut a window of the transcript, and scale it."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from riser_models.arrays import Adc, Floats
from riser_models.inference.manifest import Stored
from riser_models.kits import Kit

Trim = Literal["fixed", "detected"]

BLOCK_SAMPLES = 500  # The tail is searched for in blocks of this length.
TAIL_MAX_MAD_ADC = 20  # A block is quiet if its median absolute deviation (MAD) is at most this.
FALLBACK_TRIM_BASES = 150.6
RELEASED_MIN_SAMPLES = 4096
RELEASED_MAX_BASES = 280
MAD_TO_SD = 1.4826
OUTLIER_LIMIT = 3.5  # In standard deviations, as estimated from the MAD.


class Windowing(Stored):
    """Which samples of a read the network sees.

    The window starts after the detected tail. If the trim is fixed, or no tail is found, it starts at
    `trim_samples`.
    """

    trim: Trim
    trim_samples: Annotated[int, Field(ge=0)]
    min_samples: Annotated[int, Field(gt=1)]
    max_samples: Annotated[int, Field(gt=1)]

    @classmethod
    def as_released(cls, kit: Kit) -> Self:
        """The settings that go with RISER's released weights."""
        return cls(
            trim="detected",
            trim_samples=samples_of(FALLBACK_TRIM_BASES, kit),
            min_samples=RELEASED_MIN_SAMPLES,
            max_samples=samples_of(RELEASED_MAX_BASES, kit),
        )

    @property
    def search_samples(self) -> int:
        """How long to wait for a tail before falling back on the fixed trim."""
        return self.trim_samples + self.max_samples

    def tail(self, adc: Adc) -> tuple[int, int] | None:
        return find_tail(adc) if self.trim == "detected" else None

    def span(self, samples_seen: int, tail: tuple[int, int] | None) -> slice | None:
        """The window's place in the read, or None if too little of the read has arrived."""
        if tail is None and self.trim == "detected" and samples_seen <= self.search_samples:
            return None
        start = tail[1] + 1 if tail else self.trim_samples
        stop = min(start + self.max_samples, samples_seen)
        return slice(start, stop) if stop - start >= self.min_samples else None


def samples_of(bases: float, kit: Kit) -> int:
    return int(bases * kit.sample_rate_hz / kit.bases_per_second)


def find_tail(adc: Adc) -> tuple[int, int] | None:
    """The tail's start and end sample, if both have been seen.

    It starts at the first quiet block whose mean is 20% above that of the two blocks before, and ends at the
    next noisy block.
    """
    blocks = adc[: len(adc) // BLOCK_SAMPLES * BLOCK_SAMPLES].reshape(-1, BLOCK_SAMPLES)
    sums = blocks.sum(axis=1, dtype=np.int64)
    first = 3  # The first block past sample 1,000.
    raised = 10 * sums[first:] > 6 * (sums[1:-2] + sums[2:-1])
    if not raised.any():
        return None
    quiet = median_and_mad(blocks)[1] <= TAIL_MAX_MAD_ADC
    starts = first + np.flatnonzero(raised & quiet[first:])
    if not len(starts) or quiet[starts[0] :].all():
        return None
    start = int(starts[0])
    return start * BLOCK_SAMPLES, (start + int(quiet[start:].argmin())) * BLOCK_SAMPLES


def scale_window(window: Adc) -> Floats | None:
    """Scale by median and MAD, and replace each outlier by the mean of its neighbours. None if flat."""
    median, mad = median_and_mad(window)
    if mad == 0:
        return None
    scaled = (window - median) / (MAD_TO_SD * mad)
    outliers = np.flatnonzero(np.abs(scaled) > OUTLIER_LIMIT)
    last = len(scaled) - 1
    if len(outliers) and outliers[0] == 0:
        scaled[0] = scaled[1]
    inner = outliers[(outliers > 0) & (outliers < last)]
    # RISER works from left to right, so an outlier uses the new value of the one before it. Only the first of
    # each run of outliers can be vectorised.
    leading = np.diff(inner, prepend=-1) > 1
    firsts, followers = inner[leading], inner[~leading]
    scaled[firsts] = np.clip((scaled[firsts - 1] + scaled[firsts + 1]) / 2, -OUTLIER_LIMIT, OUTLIER_LIMIT)
    for index in followers.tolist():
        mean = (scaled.item(index - 1) + scaled.item(index + 1)) / 2
        scaled[index] = min(max(mean, -OUTLIER_LIMIT), OUTLIER_LIMIT)
    if len(outliers) and outliers[-1] == last:
        scaled[last] = scaled[last - 1]
    return scaled.astype(np.float32)


def median_and_mad(adc: Adc) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Along the last axis. Sorting small whole numbers is several times quicker than `np.median`."""
    middle = [(adc.shape[-1] - 1) // 2, adc.shape[-1] // 2]
    doubled = 2 * adc.astype(np.int32)
    twice_median = np.sort(adc)[..., middle].sum(axis=-1, dtype=np.int32)
    twice_deviations = np.sort(np.abs(doubled - twice_median[..., None]))
    return twice_median / 2, twice_deviations[..., middle].sum(axis=-1) / 4
