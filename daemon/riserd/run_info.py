"""What MinKNOW says of a position, a run and an acquisition, in the daemon's own terms."""

from dataclasses import dataclass
from functools import cached_property

from riser_models.arrays import Bools, Floats
from riser_models.kits import Kit
from riser_models.signal_files.reads import is_calibrated

MAX_CHANNELS = 3000


@dataclass(frozen=True)
class PositionInfo:
    name: str
    port: int  # 0 while the position is not running.
    simulated: bool


@dataclass(frozen=True)
class RunInfo:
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
    output_folder: str = ""  # Where MinKNOW writes the run's files, on its own host.
    synthetic: bool = False  # The simulator says that no read of it is real.
    barcode_aliases: tuple[tuple[str, str], ...] = ()  # From the sample sheet: each alias, and its barcode.
    stated_kit: str = ""  # The kit that the run names, if the setting `kit` has replaced it.


@dataclass(frozen=True)
class AcquisitionInfo:
    """A part of a run in which MinKNOW counts samples from 0."""

    acquisition_id: str
    sample_rate_hz: float
    max_age_samples: int  # No older read is ejected.


@dataclass(frozen=True)
class ChannelCalibration:
    """For each channel, pA = (adc + offset) * scale."""

    offset: Floats
    scale: Floats

    @cached_property
    def valid(self) -> Bools:
        """The channels whose values make sense, by the same test as for reads in files."""
        return is_calibrated(self.offset, self.scale)
