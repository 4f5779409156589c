"""What the readers of all signal formats share: a read, and a part of a file that one process can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np

from riser_models.arrays import Adc, Bools, Floats
from riser_models.errors import InputError
from riser_models.io.repeats import Keys
from riser_models.io.skipping import warn
from riser_models.kits import Kit, identify_kit, kit_at_rate

# Marks synthetic reads. It is a context tag, because converters between the formats keep those.
SYNTHETIC_TAG = "riser_synthetic_signal"
EJECTED_END_REASON = "data_service_unblock_mux_change"  # In POD5 and in sequencing summaries.
_KIT_TAGS = ("sequencing_kit", "protocol_name", "exp_script_name", "flow_cell_product_code", "flowcell_type")


@dataclass(frozen=True, slots=True, eq=False)
class SignalRead:
    """One recorded read. Its current in pA is `(adc + offset) * scale`."""

    read_id: str
    channel: int  # 0 where the file does not say.
    start_sample: int
    kit: Kit | None
    sample_rate_hz: float
    offset: float
    scale: float
    adc: Adc
    synthetic: bool = False
    other_kit: str = ""  # What the file names in place of a direct RNA kit, such as sqk-lsk114.

    @property
    def signal_pa(self) -> Floats:
        return (self.adc + np.float32(self.offset)) * np.float32(self.scale)


class BadRead(NamedTuple):
    """Stands in for a read that cannot be decoded, so that the reads after it keep their places."""

    read_id: str
    fault: str


def with_stated_kit(read: SignalRead, stated: Kit | None) -> SignalRead:
    """The user's kit replaces one that is missing, or that the sample rate contradicts.

    Early RNA004 runs are tagged sqk-rna002. A tag that fits the rate is kept, since an input may mix kits.
    """
    if stated is None or (read.kit and kit_at_rate(read.sample_rate_hz) != stated) or read.kit == stated:
        return read
    if read.other_kit:
        warn(
            f"reads of {read.other_kit}, which is not direct RNA, were taken for {stated.name}, as --kit says"
        )
    return replace(read, kit=stated)


def required_kit(read: SignalRead, source: object) -> Kit:
    """The read's kit, or a refusal that says when --kit would help."""
    if read.kit is None:
        named = f" but {read.other_kit}" if read.other_kit else ""
        raise InputError(f"{source} names no direct RNA kit{named}; if it is direct RNA, give --kit")
    if not read.kit.runs_at(read.sample_rate_hz) and (likely := kit_at_rate(read.sample_rate_hz)):
        raise InputError(
            f"{source} is tagged {read.kit.name}, but is sampled at {read.sample_rate_hz:g} Hz, "
            f"as {likely.name} is; if it is {likely.name}, give --kit {likely.name}"
        )
    return read.kit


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
    repeats: tuple[int, ...] = ()  # The indices, within the part, of reads that came earlier in the input.


@dataclass(frozen=True)
class RunTags:
    """What a run's metadata says about all of its reads."""

    TAGS: ClassVar = frozenset({*_KIT_TAGS, "experiment_type", SYNTHETIC_TAG})

    kit: Kit | None
    synthetic: bool
    other_kit: str

    @classmethod
    def from_tags(cls, tags: Mapping[str, object]) -> Self:
        """A kit's code outranks the flow cell's, since an RNA flow cell can run a DNA kit."""
        code, *others = (str(tags.get(name, "")) for name in _KIT_TAGS)
        is_coded = code.lower().startswith(("sqk-", "vsk-"))
        kit = identify_kit(code) if is_coded else identify_kit(code, *others)
        experiment = str(tags.get("experiment_type", ""))
        other_kit = "" if kit else code if is_coded else experiment if "dna" in experiment.lower() else ""
        return cls(kit, tags.get(SYNTHETIC_TAG) == "1", other_kit)


def row_parts(path: Path, keys: Keys, part_reads: int, batch: int = 0) -> list[tuple[Part, Keys]]:
    """Cut a table with a row for each read into parts, each with the keys of its reads."""
    bounds = [(start, min(start + part_reads, len(keys))) for start in range(0, len(keys), part_reads)]
    return [(Part(path, start, stop, stop - start, batch), keys[start:stop]) for start, stop in bounds]
