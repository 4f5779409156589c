"""How streaming networks see signal: frames of 128 samples, as 32 scaled means of four."""

from enum import IntEnum
from typing import Any

FRAME_SAMPLES = 128
POINT_SAMPLES = 4
FRAME_POINTS = FRAME_SAMPLES // POINT_SAMPLES
LABEL_LAG_SAMPLES = 24  # A frame is asked about a moment that it has had time to see.
LOWEST_PA, HIGHEST_PA = 30.0, 170.0
CENTRE_PA, UNIT_PA = 85.0, 20.0
# The adapter is over once it is less likely than this. Stored bundles were trained to this value.
ADAPTER_OVER_BELOW = 0.15


class Segment(IntEnum):
    ADAPTER = 0
    TAIL = 1
    TRANSCRIPT = 2


def points_of(samples: Any) -> Any:
    """Means of four along the last axis of numpy or torch floats. Samples left over are dropped."""
    whole = samples[..., : samples.shape[-1] // POINT_SAMPLES * POINT_SAMPLES]
    pairs = whole[..., ::2] + whole[..., 1::2]
    return (pairs[..., ::2] + pairs[..., 1::2]) * (1 / POINT_SAMPLES)


def scaled(points_pa: Any) -> Any:
    return (points_pa.clip(LOWEST_PA, HIGHEST_PA) - CENTRE_PA) * (1 / UNIT_PA)
