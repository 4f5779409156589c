"""The sample that the settings ask for: synthetic reads, or reads replayed from files."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.inference.step import NOT_FOUND
from riser_models.io.split_reads import as_in_signal_files
from riser_models.io.tables import read_table
from riser_models.kits import RNA002, Kit, kit_named
from riser_models.labels import READ_ID_COLUMN, read_labels
from riser_models.reference.abundance import read_abundances
from riser_models.reference.index import open_reference
from riser_models.signal_files import SignalRead, read_signals
from riser_models.signal_files.reads import required_kit
from riser_models.synthesis.expression import Expression, expression_of
from riser_models.synthesis.library import SyntheticLibrary
from riser_sim.basecalls import basecalls_of_replay
from riser_sim.flow_cell import MINION_CHANNELS, converter_for
from riser_sim.molecules import Basecall, Molecule, Sample, reshuffled
from riser_sim.run_folder import UNCLASSIFIED
from riser_sim.settings import MIB, SimulatorSettings

SYNTHESIS_BATCH = 64
REPLAY_POOL_BYTES = 128 * MIB
TRUTH_COLUMNS = ("class", "barcode", "gene")


def prepare_sample(
    settings: SimulatorSettings, random: np.random.Generator, molecules: Sequence[Molecule] | None = None
) -> Sample:
    """Given `molecules`, the sample holds just those, over and over."""
    sample = _sample(settings, random, molecules)
    aliases = {alias.casefold() for alias in settings.aliases} - {UNCLASSIFIED}
    if settings.aliases and not len(aliases) == len(settings.aliases) == len(sample.barcodes):
        raise InputError(f"give each of the sample's {len(sample.barcodes)} barcodes an alias of its own")
    return sample


def read_expression(reference: Sequence[Path], abundances: Path | None) -> Expression | None:
    """The user's transcripts, or None where the made-up ones are to be used."""
    if not reference:
        if abundances:
            raise InputError("--abundances needs the --reference that holds its genes")
        return None
    amounts = read_abundances(abundances) if abundances else None
    return expression_of(open_reference(reference), amounts)


def _sample(
    settings: SimulatorSettings, random: np.random.Generator, molecules: Sequence[Molecule] | None
) -> Sample:
    if molecules is not None:
        if not molecules or not all(len(molecule.adc) for molecule in molecules):
            raise ValueError("a sample needs at least one molecule, and each molecule some signal")
        kit, scale = kit_named(settings.kit or RNA002.name), molecules[0].scale
        shuffled = reshuffled([molecule.at_scale(scale) for molecule in molecules], random)
        synthetic = not any(molecule.source_read_id for molecule in molecules)
        basecalled = any(molecule.basecall.sequence for molecule in molecules)
        barcodes = _in_order(molecule.barcode for molecule in molecules)
        return Sample(kit, kit.sample_rate_hz, scale, shuffled, synthetic, barcodes, basecalled)
    if not settings.replay:
        if settings.labels or settings.only_listed or settings.basecalls:
            raise InputError("labels and basecalls describe replayed reads; name the files to replay as well")
        return _synthetic_sample(settings, random)
    if settings.composition or settings.barcodes or settings.abundances:
        raise InputError(
            "a composition, abundances and barcodes are for synthetic reads, and do not go with a replay"
        )
    return _Replay(settings).sample(random)


def _synthetic_sample(settings: SimulatorSettings, random: np.random.Generator) -> Sample:
    kit = kit_named(settings.kit or RNA002.name)
    scale = converter_for(kit, settings.channels).scale
    seed, expression = int(random.integers(2**32)), read_expression(settings.reference, settings.abundances)
    library = SyntheticLibrary(kit, seed, settings.composition, settings.barcodes, expression)
    # Synthesis takes most of the simulator's time. Reusing signals keeps it to that of one MinION.
    uses = settings.signal_uses or math.ceil(settings.channels * max(settings.positions, 1) / MINION_CHANNELS)

    def molecules() -> Iterator[Molecule]:
        while True:
            batch = [
                replace(
                    Molecule.from_picoamps(
                        read.signal_pa, read.class_name, read.barcode, "", scale, read.tail_end
                    ),
                    gene=read.gene,
                    basecall=Basecall(read.sequence, base_samples=read.base_samples),
                )
                for read in library.draw(SYNTHESIS_BATCH)
            ]
            yield from reshuffled(batch, random, uses)

    barcodes = tuple(f"bc_{index + 1}" for index in range(len(settings.barcodes)))
    warning = expression.warning if expression else ""
    return Sample(
        kit, kit.sample_rate_hz, scale, molecules(), True, barcodes, basecalled=True, warning=warning
    )


def _in_order(barcodes: Iterable[str]) -> tuple[str, ...]:
    """The distinct barcodes, with bc_2 before bc_10."""
    return tuple(sorted(set(barcodes) - {"", UNCLASSIFIED}, key=lambda name: (len(name), name)))


def _read_truth(path: Path) -> dict[str, tuple[str, ...]]:
    """The class, barcode and gene of each read that a table lists. It needs only one of these columns."""
    read_ids: set[str] = set()
    filled: set[str] = set()
    for row in read_table(path, READ_ID_COLUMN, dict.fromkeys(TRUTH_COLUMNS, ())):
        read_ids.add(as_in_signal_files(row["read_id"]))
        filled.update(column for column, cell in row.cells.items() if cell)
    if filled.isdisjoint(TRUTH_COLUMNS):
        raise InputError(f"{path} has no read with anything in a column named class, barcode or gene")
    columns = [read_labels(path, column) if column in filled else {} for column in TRUTH_COLUMNS]
    return {read_id: tuple(labels.get(read_id, "") for labels in columns) for read_id in read_ids}


class _Replay:
    """Reads from files. The first one sets the kit, the sample rate and the flow cell's scale."""

    def __init__(self, settings: SimulatorSettings) -> None:
        if settings.only_listed and not settings.labels:
            raise InputError("replaying only listed reads needs a labels file to list them")
        self._settings = settings
        self._stated_kit = kit_named(settings.kit) if settings.kit else None
        self._truth = _read_truth(settings.labels) if settings.labels else {}
        first = next(self._reads(), None)
        if first is None:
            listed = f" that {settings.labels} lists" if settings.only_listed else ""
            raise InputError(f"the files to replay hold no calibrated read{listed}")
        self._first = first
        self._kit = self._kit_of(first)
        self._basecalls = basecalls_of_replay(settings.replay, settings.basecalls)

    def sample(self, random: np.random.Generator) -> Sample:
        unread = self._molecules()
        pool, size_bytes = [], 0
        for molecule in unread:
            pool.append(molecule)
            size_bytes += molecule.adc.nbytes
            if size_bytes > REPLAY_POOL_BYTES:
                molecules = self._through_pool(pool, unread, random)
                break
        else:
            if self._settings.labels and self._truth.keys().isdisjoint(each.source_read_id for each in pool):
                raise InputError(f"{self._settings.labels} names none of the reads to replay")
            if self._settings.basecalls and not any(each.basecall.sequence for each in pool):
                raise InputError(f"{self._settings.basecalls[0]} has none of the reads to replay")
            molecules = reshuffled(pool, random)
        synthetic = all(read.synthetic for read in read_signals(self._settings.replay, max_samples=1))
        barcodes = _in_order(barcode for _, barcode, _ in self._truth.values())
        rate_hz = round(self._first.sample_rate_hz)
        return Sample(
            self._kit, rate_hz, self._first.scale, molecules, synthetic, barcodes, bool(self._basecalls)
        )

    def _through_pool(
        self, pool: list[Molecule], unread: Iterator[Molecule], random: np.random.Generator
    ) -> Iterator[Molecule]:
        """Shuffle an input that is too large to hold, reading it again whenever it ends."""
        again = itertools.chain.from_iterable(self._molecules() for _ in itertools.count())
        for molecule in itertools.chain(unread, again):
            index = int(random.integers(len(pool)))
            yield pool[index]
            pool[index] = molecule

    def _reads(self) -> Iterator[SignalRead]:
        for read in read_signals(self._settings.replay, kit=self._stated_kit):
            playable = len(read.adc) and math.isfinite(read.offset) and 0 < read.scale < math.inf
            if playable and (read.read_id in self._truth or not self._settings.only_listed):
                yield read

    def _molecules(self) -> Iterator[Molecule]:
        for read in self._reads():
            if (kit := self._kit_of(read)) != self._kit:
                raise InputError(
                    f"one flow cell runs one kit, but read {self._first.read_id} is {self._kit.name} "
                    f"and read {read.read_id} is {kit.name}"
                )
            label, barcode, gene = self._truth.get(read.read_id, ("", "", ""))
            known = gene, self._basecalls.get(read.read_id, Basecall())
            molecule = Molecule(
                read.adc, read.offset, read.scale, label, barcode, read.read_id, NOT_FOUND, *known
            )
            yield molecule.at_scale(self._first.scale)

    def _kit_of(self, read: SignalRead) -> Kit:
        asked, kit = self._stated_kit, required_kit(read, f"read {read.read_id}")
        if asked and kit != asked:
            raise InputError(f"read {read.read_id} is {kit.name}, not {asked.name}; leave the kit out")
        if not kit.runs_at(read.sample_rate_hz):
            raise InputError(
                f"read {read.read_id} was sampled at {read.sample_rate_hz:g} Hz, "
                f"but {kit.name} runs at {kit.sample_rate_hz} Hz"
            )
        return kit
