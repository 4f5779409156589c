"""One acquisition: molecules pass through the pores, and their signal is cut into chunks."""

import secrets
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Adc, Bools, Ints
from riser_models.kits import RNA002
from riser_sim.flow_cell import FlowCell
from riser_sim.molecules import BLOCKED_PORE, OPEN_PORE, Molecule, Sample
from riser_sim.pores import NEVER, EndedReads, EndReason, Pores
from riser_sim.read_classes import UNLISTED_CLASS, ReadClass, id_shift
from riser_sim.records import ReadRecord, RecordFile
from riser_sim.settings import Behaviours, SimulatorSettings

# How far before or after its read's start a first chunk may begin.
MAX_EARLY_SAMPLES, MAX_LATE_SAMPLES = 200, 800
FLAT_SIGNAL_SECONDS = 6  # The length of a "read" that is only an open or a blocked pore.
NOISE_PA = 3.0
BLOCKED_PORE_PA = 60.0
PORE_CLASSES = {OPEN_PORE: ReadClass.PORE, BLOCKED_PORE: ReadClass.UNAVAILABLE}


@dataclass(slots=True)
class Read:
    """A molecule in a channel. Adding `adc_shift` converts its signal to that channel's calibration."""

    id: str
    channel: int  # Counted from 1.
    start_sample: int
    molecule: Molecule
    adc_shift: int
    first_class: ReadClass
    previous_end_reason: int
    chunks_sent: int = 0
    ejected: bool = False


class Chunk(NamedTuple):
    read: Read
    start_sample: int
    adc: Adc
    class_id: int
    first_class_id: int


class Acquisition:
    """Times, such as `now`, are in samples since it began. `behaviours` may be replaced at any time."""

    def __init__(
        self,
        settings: SimulatorSettings,
        sample: Sample,
        flow_cell: FlowCell,
        position: str,
        table: RecordFile[ReadRecord],
        write_read: Callable[[ReadRecord, Molecule, int], None],
        random: np.random.Generator,
    ) -> None:
        self.id = secrets.token_hex(20)
        self.behaviours: Behaviours = settings
        self.now = 0
        self.sample_rate_hz = sample.sample_rate_hz
        self.open_pore_pa = 223.0 if sample.kit == RNA002 else 200.0
        self.flow_cell = flow_cell
        self._position = position
        self._table = table
        self._write_read = write_read
        self._molecules = sample.molecules
        self._random, pore_random = random.spawn(2)
        self.pores = Pores(settings, sample.sample_rate_hz, pore_random)
        self._chunk_samples = round(settings.chunk_seconds * sample.sample_rate_hz)
        noise_pa = random.normal(0, NOISE_PA, self.samples(FLAT_SIGNAL_SECONDS))
        self._open_pore, self._blocked_pore = (
            Molecule.from_picoamps(level_pa + noise_pa, label, scale=flow_cell.scale)
            for label, level_pa in ((OPEN_PORE, self.open_pore_pa), (BLOCKED_PORE, BLOCKED_PORE_PA))
        )
        self._reads: dict[int, Read] = {}
        self._previous_reads: dict[int, Read] = {}
        self._chunk_start = np.zeros(settings.channels, np.int64)
        self._chunk_end = np.full(settings.channels, NEVER)
        self._no_data_after = np.full(settings.channels, NEVER)
        self._is_first_chunk = np.zeros(settings.channels, np.bool_)

    def samples(self, seconds: float) -> int:
        return round(seconds * self.sample_rate_hz)

    def advance(self, until: int) -> Iterator[Chunk]:
        """Move to a later sample. Yields the chunks that are finished by then, each channel's in order."""
        while True:
            self._begin_reads(self.pores.capturing(until))
            while len(channels := self._channels_with_chunk(until)):
                yield from self._cut(channels)
            ended = self.pores.release(until)
            if not len(ended.channels):
                break
            self._record(ended, self._table)
        self.now = until

    def interrupt(self, reason: EndReason, table: RecordFile[ReadRecord] | None = None) -> None:
        """Cut every read short now, and record them in `table` (by default, that of the finished reads)."""
        self._record(self.pores.interrupt(self.now, reason), table or self._table)

    def find(self, channel: int, read_id: str) -> Read | None:
        """A channel's present read or the one before it, if it has this id."""
        for reads in (self._reads, self._previous_reads):
            if (read := reads.get(channel - 1)) and read.id == read_id:
                return read
        return None

    def in_pore(self, read: Read, at_sample: int) -> bool:
        index = read.channel - 1
        return (
            self._reads.get(index) is read and not read.ejected and at_sample < self.pores.end_sample[index]
        )

    def stop_data(self, read: Read, at_sample: int) -> None:
        """Send no more of a read's chunks, though one that is under way may still be sent."""
        index = read.channel - 1
        if self._random.random() < self.behaviours.late_chunk_share:
            at_sample = max(at_sample, int(self._chunk_end[index]))
        self._no_data_after[index] = min(self._no_data_after[index], at_sample)

    def eject(self, read: Read, at_sample: int) -> None:
        """Reverse the pore. The signal since the last chunk may still follow, as a short one."""
        index = read.channel - 1
        read.ejected = True
        self.pores.eject(np.array([index]), at_sample)
        late = self._random.random() < self.behaviours.late_chunk_share
        if late and self._chunk_start[index] < at_sample < self._chunk_end[index]:
            self._chunk_end[index] = at_sample

    def _begin_reads(self, channels: Ints) -> None:
        if not len(channels):
            return
        starts = self.pores.start_sample[channels]
        count, behaviours = len(channels), self.behaviours
        lengths = []
        for index, start, is_open, blocked, short, unknown in zip(
            channels.tolist(),
            starts.tolist(),
            self._chance(behaviours.open_pore_share, count).tolist(),
            self._chance(behaviours.blocked_pore_share, count).tolist(),
            self._chance(behaviours.short_read_share, count).tolist(),
            self._chance(behaviours.unknown_positive_share, count).tolist(),
            strict=True,
        ):
            molecule = (
                self._open_pore if is_open else self._blocked_pore if blocked else next(self._molecules)
            )
            if short:
                molecule = replace(
                    molecule, adc=molecule.adc[: self._random.integers(1, self._chunk_samples)]
                )
            self._reads[index] = Read(
                str(uuid.UUID(bytes=self._random.bytes(16), version=4)),
                index + 1,
                start,
                molecule,
                round(molecule.offset) - int(self.flow_cell.offsets[index]),
                ReadClass.UNKNOWN_POSITIVE
                if unknown
                else PORE_CLASSES.get(molecule.label, ReadClass.ADAPTER),
                int(self.pores.end_reason[index]),
            )
            lengths.append(len(molecule.adc))
        self.pores.load(channels, np.array(lengths))

        early = np.minimum(self._random.integers(1, MAX_EARLY_SAMPLES, count), starts)
        late = self._random.integers(1, min(MAX_LATE_SAMPLES, self._chunk_samples), count)
        self._chunk_start[channels] = starts + np.where(
            self._chance(behaviours.late_start_share, count),
            late,
            -early * self._chance(behaviours.early_start_share, count),
        )
        self._chunk_end[channels] = starts + self._chunk_lengths(count)
        self._no_data_after[channels] = NEVER
        self._is_first_chunk[channels] = True

    def _channels_with_chunk(self, until: int) -> Ints:
        """MinKNOW sends whole chunks only, so never the end of a read, nor a read shorter than a chunk."""
        last_sample = np.minimum(np.minimum(self.pores.end_sample, self._no_data_after), until)
        return np.flatnonzero(self.pores.occupied & (self._chunk_end <= last_sample))

    def _cut(self, channels: Ints) -> Iterator[Chunk]:
        count, behaviours = len(channels), self.behaviours
        starts, ends, is_first = (
            array[channels] for array in (self._chunk_start, self._chunk_end, self._is_first_chunk)
        )
        self._chunk_start[channels] = ends
        self._chunk_end[channels] = ends + self._chunk_lengths(count)
        self._is_first_chunk[channels] = False
        odd_classes = np.where(self._chance(0.5, count), ReadClass.UNAVAILABLE, UNLISTED_CLASS)
        classes = np.where(self._chance(behaviours.odd_class_share, count), odd_classes, ReadClass.STRAND)
        kept = ~self._chance(behaviours.dropped_chunk_share, count)
        class_shift = id_shift(behaviours.read_classes)
        drift = round(behaviours.calibration_shift_pa / self.flow_cell.scale)
        for index, start, end, first, class_id in zip(
            *(array[kept].tolist() for array in (channels, starts, ends, is_first, classes)), strict=True
        ):
            read = self._reads[index]
            samples_before_read = read.start_sample - start
            adc = read.molecule.adc[max(-samples_before_read, 0) : end - read.start_sample] + (
                read.adc_shift + drift
            )
            if samples_before_read > 0:
                before = self._open_pore.adc[:samples_before_read] + (
                    drift - int(self.flow_cell.offsets[index])
                )
                adc = np.concatenate((before, adc))
            if first or read.molecule.label in PORE_CLASSES:
                class_id = read.first_class
            yield Chunk(read, start, adc, class_id + class_shift, read.first_class + class_shift)

    def _record(self, ended: EndedReads, table: RecordFile[ReadRecord]) -> None:
        rows, wells = [], self.pores.well_in_use
        columns = ended.channels, ended.samples_sequenced, ended.samples_total, ended.reason
        for index, sequenced, total, reason in zip(*(column.tolist() for column in columns), strict=True):
            read = self._previous_reads[index] = self._reads.pop(index)
            truth = read.molecule.source_read_id, read.molecule.label, read.molecule.barcode
            extent = read.channel, read.start_sample, int(sequenced), int(total)
            ending = EndReason(reason).name.lower(), read.chunks_sent
            run, molecule = (self._position, self.id), read.molecule
            rows.append(ReadRecord(read.id, *truth, *extent, *ending, *run, molecule.tail_end, molecule.gene))
            self._write_read(rows[-1], molecule, int(wells[index]))
            read.molecule = self._open_pore  # Frees the signal; only the id and the start are needed now.
        table.append(rows)

    def _chunk_lengths(self, count: int) -> Ints:
        return self._chunk_samples + self._random.integers(0, self.behaviours.chunk_jitter_samples + 1, count)

    def _chance(self, share: float, count: int) -> Bools:
        return self._random.random(count) < share if share else np.zeros(count, np.bool_)
