"""What the readers of all signal formats share: a read, and a part of a file that one process can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from riser_models.arrays import Adc, Bools, Floats
from riser_models.kits import Kit, identify_kit

# Marks synthetic reads. It is a context tag, because converters between the formats keep those.
SYNTHETIC_TAG = "riser_synthetic_signal"
EJECTED_END_REASON = "data_service_unblock_mux_change"  # In POD5 and in sequencing summaries.
_KIT_TAGS = ("sequencing_kit", "protocol_name", "exp_script_name", "flow_cell_product_code", "flowcell_type")


@dataclass(frozen=True, slots=True, eq=False)
class SignalRead:
    read_id: str
    channel: int  # 0 where the file does not say.
    start_sample: int
    kit: Kit | None
    sample_rate_hz: float
    offset: float
    scale: float
    adc: Adc
    synthetic: bool = False

    @property
    def signal_pa(self) -> Floats:
        return (self.adc + np.float32(self.offset)) * np.float32(self.scale)


def calibrations_of(reads: Sequence[SignalRead]) -> tuple[Floats, Floats]:
    """Their offsets and their scales, as `Model.begin` takes them."""
    offsets, scales = [read.offset for read in reads], [read.scale for read in reads]
    return np.array(offsets, np.float32), np.array(scales, np.float32)


def is_calibrated(offset: Floats, scale: Floats) -> Bools:
    return np.isfinite(offset) & np.isfinite(scale) & (scale > 0)


@dataclass(frozen=True)
class Part:
    """Consecutive reads of one file. `start` and `stop` count rows, or bytes in a (B)SLOW5 file."""

    path: Path
    start: int
    stop: int
    read_count: int
    batch: int = 0  # In POD5, the batch of the read table whose rows are counted.


@dataclass(frozen=True)
class RunTags:
    """What a run's metadata says about all of its reads."""

    TAGS: ClassVar = frozenset({*_KIT_TAGS, SYNTHETIC_TAG})

    kit: Kit | None
    synthetic: bool

    @classmethod
    def from_tags(cls, tags: Mapping[str, object]) -> Self:
        kit = identify_kit(*(str(tags.get(name, "")) for name in _KIT_TAGS))
        return cls(kit, tags.get(SYNTHETIC_TAG) == "1")


def row_parts(path: Path, row_count: int, part_reads: int, batch: int = 0) -> list[Part]:
    """Cut a table with a row for each read into parts."""
    bounds = [(start, min(start + part_reads, row_count)) for start in range(0, row_count, part_reads)]
    return [Part(path, start, stop, stop - start, batch) for start, stop in bounds]
