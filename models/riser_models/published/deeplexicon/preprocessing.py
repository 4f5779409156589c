"""DeePlexiCon's preprocessing: find the adapter, then turn it into an image.

B_roll and B_conv are the paper's two segmenters, and both need the whole read. `causal_roll` is our version
of B_roll for live use. The image is a Gramian angular summation field (GASF), as pyts computes it.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Floats

Segmenter = Literal["b_roll", "b_conv", "causal"]

MAX_ADC = 1200  # B_roll drops samples outside 0 to this, as spikes.
MEAN_SAMPLES = 2000  # The width of its rolling mean.
JOIN_SAMPLES = 1500  # It joins dips that are closer than this.
MIN_ADAPTER_SAMPLES, MAX_ADAPTER_SAMPLES = 2000, 200_000

CONV_SAMPLES = 20_000  # B_conv looks only at this much of a read's start.
DERIVATIVE_SAMPLES = 1001
LASTING_SAMPLES = 1000  # It ignores shorter rises and falls.

# For `causal_roll`. Chosen to agree with B_roll on the training part of the public RNA001 and RNA002 reads.
CHECK_SAMPLES = 500
LEVEL_QUANTILE = 0.25
THRESHOLD_RATIO = 1.15
CAUSAL_MAX_SAMPLES = 45_000


def find_adapter(segmenter: Segmenter, adc: Adc, offset: float) -> slice | None:
    """The adapter of a whole read."""
    if segmenter == "causal":
        found = causal_roll(adc, offset)
        return found[0] if found else None
    return b_roll(adc) if segmenter == "b_roll" else b_conv(adc)


def b_roll(adc: Adc) -> slice | None:
    """The first long stretch in which the rolling mean is half a standard deviation below its own average."""
    curve = _trailing_mean(adc)
    if len(curve) <= MIN_ADAPTER_SAMPLES:
        return None
    return _first_dip(curve < curve.mean() - curve.std(ddof=1) / 2)


def b_conv(adc: Adc) -> slice | None:
    """The first lasting rise in the convolution of the signal with a step function."""
    head = adc[:CONV_SAMPLES]
    if len(head) < DERIVATIVE_SAMPLES:
        return None
    # Convolving with a step is a running sum. Only signs matter, so the division by the MAD is left out.
    convolved = -np.cumulative_sum(head - np.median(head), include_initial=True)
    # The paper takes a quadratic Savitzky-Golay derivative, which equals the slope of a straight-line fit.
    half = DERIVATIVE_SAMPLES // 2
    rising = np.pad(np.correlate(convolved, np.arange(-half, half + 1.0)) > 0, half, "edge")
    starts = np.flatnonzero(np.diff(rising, prepend=~rising[:1]))
    lasting = starts[np.diff(starts, append=len(rising)) > LASTING_SAMPLES]
    rises = lasting[rising[lasting]]
    falls = lasting[~rising[lasting] & (lasting > rises[0])] if len(rises) else rises
    return slice(int(rises[0]), int(falls[0])) if len(falls) else None


def causal_roll(adc: Adc, offset: float, samples_checked: int = 0) -> tuple[slice, int] | None:
    """B_roll for an unfinished read: the threshold comes from the adapter's level, not the whole read's.

    Returns the adapter, and the sample at which it was found. The read is checked every CHECK_SAMPLES after
    `samples_checked`, so the result does not depend on where chunks were cut.
    """
    first = max(samples_checked // CHECK_SAMPLES * CHECK_SAMPLES, MEAN_SAMPLES + MIN_ADAPTER_SAMPLES)
    for end in range(first + CHECK_SAMPLES, min(len(adc), CAUSAL_MAX_SAMPLES) + 1, CHECK_SAMPLES):
        current = _trailing_mean(adc[:end]) + offset
        if len(current) <= MIN_ADAPTER_SAMPLES:
            continue
        levels = np.sort(current[::50])  # The curve is smooth, so every 50th value is enough.
        below = current < THRESHOLD_RATIO * levels[int(LEVEL_QUANTILE * len(levels))]
        if not below[-CHECK_SAMPLES:].any() and (adapter := _first_dip(below)):
            return adapter, end
    return None


def _trailing_mean(adc: Adc) -> NDArray[np.float64]:
    totals = np.cumulative_sum(adc[(adc > 0) & (adc < MAX_ADC)], dtype=np.int64, include_initial=True)
    return (totals[MEAN_SAMPLES:] - totals[:-MEAN_SAMPLES]) / MEAN_SAMPLES


def _first_dip(below: Bools) -> slice | None:
    """The first run of True that is as long as an adapter, as samples of the read.

    As in DeePlexiCon, a run that reaches the end is ignored, and positions are not corrected for dropped
    spikes.
    """
    edges = np.flatnonzero(np.diff(below, prepend=False))
    lasts = edges[1::2] - 1
    firsts = edges[::2][: len(lasts)]
    if not len(lasts):
        return None
    apart = firsts[1:] - lasts[:-1] >= JOIN_SAMPLES
    middle = MEAN_SAMPLES // 2 - 1  # Moves an index of the rolling mean to the middle of its window.
    for first, last in zip(firsts[np.r_[True, apart]], lasts[np.r_[apart, True]], strict=True):
        if MIN_ADAPTER_SAMPLES <= last - first <= MAX_ADAPTER_SAMPLES:
            return slice(int(first) + middle, int(last) + middle)
    return None


def gasf_cosines(adapter: Adc, image_size: int) -> NDArray[np.float64] | None:
    """The means of `image_size` equal stretches, scaled to -1 to 1. None if too short or flat.

    The scaling cancels any calibration, so raw values give the same result as pA.
    """
    if len(adapter) < image_size:
        return None
    bounds = np.linspace(0, len(adapter), image_size + 1).astype(np.int64)
    means = np.add.reduceat(adapter, bounds[:-1], dtype=np.float64) / np.diff(bounds)
    spread = np.ptp(means)
    return 2 * (means - means.min()) / spread - 1 if spread else None


def gasf_image(cosines: NDArray[np.float64]) -> Floats:
    """Pixel (i, j) is cos(angle i + angle j), scaled to lie between 0 and 1 as in DeePlexiCon."""
    sines = np.sqrt(np.clip(1 - cosines**2, 0, 1))
    return np.asarray((np.outer(cosines, cosines) - np.outer(sines, sines) + 1) / 2, np.float32)
