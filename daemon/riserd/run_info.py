"""What MinKNOW says of a position, a run and an acquisition, in the daemon's own terms."""

from dataclasses import dataclass

from riser_models.arrays import Floats
from riser_models.kits import Kit

MAX_CHANNELS = 3000


@dataclass(frozen=True)
class PositionFacts:
    name: str
    port: int  # 0 while the position is not running.
    simulated: bool


@dataclass(frozen=True)
class RunFacts:
    """One protocol run: one sample on one flow cell."""

    position: str
    run_id: str
    kit: Kit | None
    channel_count: int
    simulated: bool
    protocol_id: str = ""
    flow_cell_id: str = ""
    sample_id: str = ""
    layout: tuple[tuple[float, float], ...] = ()  # Each channel's x and y, if MinKNOW gives them.
    synthetic: bool = False  # The simulator says that no read of it is real.


@dataclass(frozen=True)
class AcquisitionFacts:
    """A stretch of a run with one sample counter."""

    acquisition_id: str
    sample_rate_hz: float
    max_age_samples: int


@dataclass(frozen=True)
class ChannelCalibration:
    """For each channel, pA = (adc + offset) * scale."""

    offset: Floats
    scale: Floats
