"""Each read's gene, class and place on a transcript: from an aligned BAM, or by aligning basecalls."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pysam

from riser_models.errors import InputError, first_few
from riser_models.io.alignment_files import origin_of, primary_records
from riser_models.io.basecalls import Basecall
from riser_models.io.progress import busy, progress_bar
from riser_models.io.skipping import skipping
from riser_models.io.split_reads import first_pieces
from riser_models.labelling.alignments import GeneFinder
from riser_models.labelling.annotations import Annotation
from riser_models.labelling.genes import Gene
from riser_models.reference import catalogue
from riser_models.reference.aligning import GeneAligner, on_all_cores
from riser_models.reference.catalogue import SEQUENCE_CLASSES, Reference
from riser_models.reference.index import open_reference
from riser_models.reference.sources import WHOLE_MTDNA
from riser_models.sequences import SequenceSet
from riser_tools.reporting.run_folder import RunFolder, recorded_references, unreadable
from riser_tools.reporting.runs import ReportedRun
from riser_tools.reporting.side_files import ReadIndex
from riser_tools.reporting.truth import named_classes
from riserd.journal.schema import RecordedGroup
from riserd.policy.sequences import stored_sequences

# A read is of a target's own FASTA record unless the reference fits it better by this much identity.
IDENTITY_MARGIN = 0.02
_MATCHES = (pysam.CMATCH, pysam.CEQUAL, pysam.CDIFF)

# What is known of each read. A value is null where it is not known.
COLUMNS = {
    "bases": pl.Int32,
    "dorado_barcode": pl.Categorical,
    "fasta_record": pl.Categorical,  # Of a target that was given as FASTA.
    "gene": pl.Categorical,
    "aligned_class": pl.Categorical,
    "transcript": pl.Int32,  # An index of `Alignments.transcripts`.
    "start": pl.Int32,  # With `end`, the aligned span of the transcript, in bases from its 5' end.
    "end": pl.Int32,
    "covered": pl.Float32,  # The share of the transcript that the read covers.
}


@dataclass(frozen=True)
class Transcript:
    reference: str
    gene: Gene
    length: int


class Alignments:
    """What the basecalls say of each read. `index` finds a read's `COLUMNS` by its id."""

    index: ReadIndex

    def __init__(self, annotation_name: str, classes: set[str], genes: set[str]) -> None:
        self.annotation_name = annotation_name  # Empty if the reads were not aligned.
        self.transcripts: list[Transcript] = []
        self.left_out: Counter[str] = Counter()  # The reads with no class, by reason.
        self.aliases: dict[str, str] = {}  # The sample sheet's, by barcode.
        self._classes, self._genes = classes, genes
        self._numbers: dict[Transcript, int] = {}

    def gaps(self, group: RecordedGroup) -> list[str]:
        """The parts of a group's target whose reads these alignments cannot recognise, in words."""
        if not self.annotation_name:
            return (
                ["the reads were not aligned; give --reference"]
                if group.genes or group.target_classes
                else []
            )
        absent = [gene for gene in group.genes if gene not in self._genes | {WHOLE_MTDNA}]
        matched = () if absent or WHOLE_MTDNA in group.genes else group.sequence_classes
        gaps = [
            self._class_gap(name, members)
            for name, members in named_classes(group).items()
            if name not in matched
        ]
        if absent:
            gaps.append(f"{self.annotation_name} lacks {first_few(absent)}")
        return list(filter(None, gaps))

    def _class_gap(self, name: str, classes: frozenset[str]) -> str:
        return "" if classes & self._classes else f"{self.annotation_name} has no gene of the class {name}"

    def _number(self, transcript: Transcript) -> int:
        if transcript not in self._numbers:
            self._numbers[transcript] = len(self.transcripts)
            self.transcripts.append(transcript)
        return self._numbers[transcript]


def _row(read_id: str, **cells: Any) -> tuple[Any, ...]:
    return read_id, *map(cells.get, COLUMNS)


class BamAlignments(Alignments):
    """Reads get their class as in `riser label`."""

    def __init__(self, paths: Sequence[Path], annotation: Annotation, advance: Callable[[int], None]) -> None:
        genes = annotation.transcripts.values()
        classes, names = {gene.class_name for gene in genes}, {gene.name for gene in genes}
        super().__init__(annotation.path.name, classes, names)
        self._annotation = annotation
        self._find_gene = GeneFinder(annotation)
        self.index = ReadIndex({path: self._rows(path) for path in paths}, COLUMNS, advance)
        if len(self.index) <= self.left_out.total() and not self.transcripts:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.most_common())
            raise InputError(f"no read of {paths[0]} gets a class from {annotation.path} ({reasons})")

    def _rows(self, path: Path) -> Iterator[tuple[Any, ...]]:
        for read_id, record in first_pieces((origin_of(each), each) for each in primary_records([path])):
            cells: dict[str, Any] = {"bases": record.infer_read_length() or record.query_length}
            if not isinstance(verdict := self._find_gene(record), Gene):
                self.left_out[verdict] += 1
                yield _row(read_id, **cells)
                continue
            if self._annotation.transcript(reference := str(record.reference_name)):
                length = record.header.get_reference_length(reference)
                bases_by_operation = record.get_cigar_stats()[0]
                cells |= {
                    "transcript": self._number(Transcript(reference, verdict, length)),
                    "start": record.reference_start,
                    "end": record.reference_end,
                    "covered": sum(bases_by_operation[match] for match in _MATCHES) / length,
                }
            yield _row(read_id, gene=verdict.name, aligned_class=verdict.class_name, **cells)


class FolderAlignments(Alignments):
    """Aligns the sampled basecalls of a run folder. Without a reference, it gives lengths and barcodes."""

    def __init__(
        self,
        folder: RunFolder,
        reference: Reference | None,
        targets: SequenceSet,
        name_barcode: Callable[[str], str],
        advance: Callable[[int], None],
    ) -> None:
        """Reads are also aligned to those `targets` that the reference lacks: the user's FASTA records."""
        pieces = list(reference.pieces()) if reference else []
        genes = {piece.gene for piece in pieces} | {WHOLE_MTDNA}
        own = [each for each in targets if reference and each.gene not in genes]
        name, classes = reference.name if reference else "", {piece.rna_class for piece in pieces}
        super().__init__(name, classes, genes | {each.gene for each in own})
        self._reference, self._name_barcode = reference, name_barcode
        self._aligner = GeneAligner(pieces)
        self._fasta_aligner = GeneAligner(
            catalogue.Transcript("", one.gene, "", one.bases, False) for one in own
        )
        rows = map(self._numbered, on_all_cores(self._align, folder.basecalls()))
        self.index = ReadIndex({folder.folders[0]: rows}, COLUMNS, advance)
        del self._aligner, self._fasta_aligner  # The index may hold a gigabyte.

    def _class_gap(self, name: str, classes: frozenset[str]) -> str:
        if not self._reference or name not in SEQUENCE_CLASSES:
            return super()._class_gap(name, classes)
        try:  # This also notices that a reference has the 5S rRNA but none of the abundant ones.
            self._reference.select_class(name)
        except InputError as error:
            return str(error).partition(": ")[2]
        return ""

    def _align(self, read: tuple[str, Basecall]) -> tuple[str, dict[str, Any]]:
        read_id, call = read
        cells: dict[str, Any] = {"bases": len(call.sequence)}
        cells["dorado_barcode"] = self._name_barcode(call.barcode) if call.barcode else None
        hit, own = self._aligner.best_hit(call.sequence), self._fasta_aligner.best_hit(call.sequence)
        if own and own.identity >= (hit.identity if hit else 0) - IDENTITY_MARGIN:
            cells["fasta_record"] = cells["gene"] = self._fasta_aligner.transcripts[own.number].gene
        if hit and not (own and own.identity > hit.identity + IDENTITY_MARGIN):
            piece = self._aligner.transcripts[hit.number]
            cells |= {"gene": piece.gene, "aligned_class": piece.rna_class or None}
            if piece.id:
                # Only a long read's 3' end was aligned. The rest is taken to continue along the transcript.
                start, length = max(hit.start - hit.read_start, 0), len(piece.bases)
                cells["transcript"] = Transcript(piece.id, Gene(piece.gene, piece.rna_class), length)
                cells |= {"start": start, "end": hit.end, "covered": (hit.end - start) / length}
        return read_id, cells

    def _numbered(self, read: tuple[str, Mapping[str, Any]]) -> tuple[Any, ...]:
        """Counts and numbers what `_align` found. This is kept out of its threads, which share no state."""
        read_id, cells = read
        if not cells.get("aligned_class"):
            self.left_out["on a gene with no class" if "gene" in cells else "unaligned"] += 1
        transcript = cells.get("transcript")
        return _row(read_id, **{**cells, "transcript": transcript and self._number(transcript)})


def align_folder(
    folder: RunFolder, runs: Sequence[ReportedRun], references: Sequence[Path], notes: list[str]
) -> FolderAlignments:
    """`references` default to those that the runs recorded. What users should know is added to `notes`."""
    if not references and (lost := unreadable(references := recorded_references(runs))):
        notes.append(f"The run's reference, {lost[0]}, cannot be read here.")
        references = ()
    aliases = folder.aliases()
    name_barcode = _barcode_namer(runs, aliases)
    with busy("Indexing the reference"):
        reference = open_reference(references) if references else None
    with progress_bar("Basecalls", None) as advance, skipping() as passed_over:
        alignments = FolderAlignments(folder, reference, _target_sequences(runs), name_barcode, advance)
    alignments.aliases = {name_barcode(barcode): alias for barcode, alias in aliases.items()}
    if faults := list(map(folder.shorten_paths, passed_over.skipped)):
        notes.append(
            f"Passed over {len(faults):,} unfinished or damaged file{'s' * (len(faults) > 1)}, which is "
            f"usual while MinKNOW is writing. The first: {faults[0]}."
        )
    return alignments


def _target_sequences(runs: Sequence[ReportedRun]) -> SequenceSet:
    targets = SequenceSet()
    for run in runs:
        digests = {digest for group in run.groups for digest in group.sequences.values()}
        with suppress(InputError):  # If they are gone, `gaps` names those that the reference lacks too.
            targets |= stored_sequences(run.state_dir, sorted(digests))
    return targets


def _barcode_namer(runs: Sequence[ReportedRun], aliases: Mapping[str, str]) -> Callable[[str], str]:
    """A function from Dorado's name for a barcode, or its alias, to the barcode model's name for it."""
    of_models = {barcode for run in runs for group in run.groups for barcode in group.barcodes}
    names = {_barcode_key(barcode): barcode for barcode in sorted(of_models)}
    for barcode, alias in aliases.items():
        names[alias] = names.setdefault(_barcode_key(barcode), barcode)

    @functools.cache
    def name_barcode(name: str) -> str:
        return names.get(name) or names.get(_barcode_key(name), name)

    return name_barcode


def _barcode_key(name: str) -> str:
    """The same for Dorado's SQK-DRB004-24_barcode01, barcode01 and a model's bc_1."""
    number = re.search(r"(?:barcode|bc_?)0*(\d+)$", name, re.IGNORECASE)
    return f"barcode {number[1]}" if number else name
