"""The barcode classifier's input: the last events of the adapter, where the barcode lies.

A point is the mean of a few samples, and an event is a run of points at a steady current. Describing signal
by events removes differences in speed. Scaling their levels within each window removes differences in gain
and offset between libraries.
"""

from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Adc, Bools, Floats, Ints
from riser_models.inference.frames import HIGHEST_PA, LOWEST_PA
from riser_models.kits import RNA002, RNA004

WINDOW_POINTS = 512
POINT_SAMPLES_OF_KIT = {RNA002: 8, RNA004: 4}  # About an eighth of the time that one adapter base takes.
EVENT_COUNT = 48
FEATURE_COUNT = 4  # Level, change of level, duration and noise.
MIN_STEP_PA = 3.0  # A smaller change in current starts no new event.


@dataclass(frozen=True)
class AdapterWindows:
    """Stretches of signal that each end where an adapter may end, as arrays of (windows, points)."""

    level_pa: Floats
    roughness_pa: Floats  # The mean difference between neighbouring samples.
    padding_points: Ints  # For each window, how many of its first points lie before the start of the read.


def measure_points(adc: Adc, offset: Floats, scale: Floats, point_samples: int) -> tuple[Floats, Floats]:
    """Level and roughness of each point of (windows, samples)."""
    samples = adc.astype(np.float32).ravel()
    # Sums of whole numbers are exact, so a window's result does not depend on the batch around it.
    sums = samples.reshape(-1, point_samples) @ np.ones(point_samples, np.float32)
    differences = np.abs(samples[1::2] - samples[::2]).reshape(-1, point_samples // 2)
    roughness = differences @ np.ones(point_samples // 2, np.float32)
    level_pa = (sums.reshape(len(adc), -1) / point_samples + offset[:, None]) * scale[:, None]
    roughness_pa = roughness.reshape(len(adc), -1) * (2 / point_samples * scale[:, None])
    return level_pa.clip(LOWEST_PA, HIGHEST_PA), roughness_pa


def event_starts(windows: AdapterWindows) -> Bools:
    """True at the points where the current steps, and at each window's first padded and first real point."""
    level = windows.level_pa
    pairs = level[:, 1:] + level[:, :-1]
    step = np.abs(pairs[:, 2:] - pairs[:, :-2])  # Twice the change in level, from the third point onwards.
    middle = step[:, 1:-1]
    starts = np.zeros(level.shape, np.bool_)
    starts[:, 3:-2] = (middle > np.maximum(step[:, :-2], 2 * MIN_STEP_PA)) & (middle >= step[:, 2:])
    starts[:, 0] = starts[np.arange(len(level)), windows.padding_points] = True
    return starts


def event_features(windows: AdapterWindows) -> Floats:
    """(windows, EVENT_COUNT, FEATURE_COUNT), newest event last, padded in front with zeros."""
    count, width = windows.level_pa.shape
    starts = np.flatnonzero(event_starts(windows))
    points = np.diff(starts, append=count * width).astype(np.float32)
    window_starts = np.arange(count + 1) * width
    chosen = np.searchsorted(starts, window_starts[1:])[:, None] + np.arange(-EVENT_COUNT, 0)
    present = chosen >= np.searchsorted(starts, window_starts[:-1] + windows.padding_points)[:, None]
    points = points.take(chosen, mode="clip")
    level, roughness = (
        np.add.reduceat(values.ravel(), starts).take(chosen, mode="clip") / points
        for values in (windows.level_pa, windows.roughness_pa)
    )
    weights = present / present.sum(axis=1, keepdims=True, dtype=np.float32)
    level -= (level * weights).sum(axis=1, keepdims=True)
    spread = np.sqrt((level * level * weights).sum(axis=1, keepdims=True) + 1)
    level *= present / spread  # Also zeroes the padding, which was gathered from another window.
    noise = np.log(roughness + 0.5)
    noise -= (noise * weights).sum(axis=1, keepdims=True)
    features = (level, np.diff(level, prepend=level[:, :1]), np.log(points) - 1.5, 3 * noise)
    return np.stack([feature * present for feature in features], axis=2)
