"""Molecules with their signal, a sample as an endless supply of them, and their length in bases."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from riser_models.arrays import Adc, Ints
from riser_models.inference.step import NOT_FOUND
from riser_models.kits import RNA002, Kit
from riser_sim.flow_cell import MINION_CHANNELS, converter_for

MINION_SCALE = converter_for(RNA002, MINION_CHANNELS).scale
# From a read's start to the end of its poly(A) tail: medians of synthetic reads, fitted to real ones.
TYPICAL_TAIL_END_SECONDS = {"RNA002": 2.1, "RNA004": 1.1}
OPEN_PORE, BLOCKED_PORE = "open_pore", "blocked_pore"  # The labels of "reads" that are not molecules.


class Basecall(NamedTuple):
    """A whole read's bases, 5' to 3'."""

    sequence: str = ""
    quality: str = ""  # Empty for a synthetic read.
    base_samples: np.ndarray | None = None  # The sample of each base, in the signal's order: 3' to 5'.


@dataclass(frozen=True, eq=False)
class Molecule:
    """A whole read's signal, pA = (adc + offset) * scale, and the truth about it."""

    adc: Adc
    offset: float
    scale: float
    label: str = ""
    barcode: str = ""
    source_read_id: str = ""
    tail_end: int = NOT_FOUND
    gene: str = ""
    basecall: Basecall = Basecall()  # noqa: RUF009  It is immutable.

    @classmethod
    def from_picoamps(
        cls,
        signal_pa: ArrayLike,
        label: str = "",
        barcode: str = "",
        source_read_id: str = "",
        scale: float = MINION_SCALE,
        tail_end: int = NOT_FOUND,
    ) -> Self:
        return cls(_quantise(signal_pa, scale), 0, scale, label, barcode, source_read_id, tail_end)

    def at_scale(self, scale: float) -> Self:
        """The same current, converted to this scale and a whole offset unless it has both already."""
        if np.float32(scale) == np.float32(self.scale) and self.offset == round(self.offset):
            return self
        signal_pa = (self.adc.astype(np.float64) + self.offset) * self.scale
        return replace(self, adc=_quantise(signal_pa, scale), offset=0, scale=scale)

    def called_in(self, samples: int, kit: Kit) -> tuple[str, str]:
        """The bases and qualities of the first `samples`. RNA enters 3' end first, so they are the last."""
        sequence, quality, base_samples = self.basecall
        if samples >= len(self.adc):
            return sequence, quality
        if base_samples is None:
            base_samples = np.linspace(transcript_start(self.tail_end, kit), len(self.adc), len(sequence))
        first = int((base_samples > samples).sum())
        return sequence[first:], quality[first:]

    @cached_property
    def median_pa(self) -> float:
        """An estimate from a few dozen samples, which is enough for a chunk's `median` field."""
        spaced = np.sort(self.adc[:: len(self.adc) // 64 + 1])
        return (float(spaced[len(spaced) // 2]) + self.offset) * self.scale


def _quantise(signal_pa: ArrayLike, scale: float) -> Adc:
    limits = np.iinfo(np.int16)
    return np.asarray(np.rint(np.divide(signal_pa, scale)).clip(limits.min, limits.max), np.int16)


@dataclass(frozen=True)
class Sample:
    """A library on a flow cell. `molecules` never ends, and all of them have this `scale`."""

    kit: Kit
    sample_rate_hz: int
    scale: float
    molecules: Iterator[Molecule]
    synthetic: bool = False  # No molecule is a real read.
    barcodes: tuple[str, ...] = ()
    basecalled: bool = False  # Some molecules have basecalls.
    warning: str = ""


def reshuffled(
    molecules: list[Molecule], random: np.random.Generator, rounds: int | None = None
) -> Iterator[Molecule]:
    """Every molecule once in each round, in a new order each time; for ever unless `rounds` is given."""
    for _ in itertools.islice(itertools.count(), rounds):
        yield from (molecules[index] for index in random.permutation(len(molecules)).tolist())


def transcript_start(tail_end: ArrayLike, kit: Kit) -> Ints:
    """The sample at which the transcript begins: the tail's end, or a typical one where that is unknown."""
    typical = round(TYPICAL_TAIL_END_SECONDS[kit.name] * kit.sample_rate_hz)
    return np.where(np.equal(tail_end, NOT_FOUND), typical, tail_end)


def bases_in(samples: ArrayLike, tail_end: ArrayLike, kit: Kit) -> Ints:
    """The transcript's bases in the first `samples` of each read, at the kit's nominal speed."""
    transcribed = np.maximum(np.subtract(samples, transcript_start(tail_end, kit)), 0)
    return np.asarray(transcribed * kit.bases_per_second // kit.sample_rate_hz, np.int64)
