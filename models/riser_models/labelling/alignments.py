"""Gives each read the gene of its primary alignment, if that is on the gene's own strand."""

import functools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

import pysam

from riser_models.errors import InputError
from riser_models.io.alignment_files import origin_of, primary_records
from riser_models.io.skipping import warn_of_repeats
from riser_models.io.split_reads import Origin, first_pieces
from riser_models.labelling.annotations import Annotation
from riser_models.labelling.exons import ExonIndex, Span
from riser_models.labelling.genes import Gene

MIN_ALIGNED_SHARE = 0.5
MIN_EXONIC_SHARE = 0.5
# A read is ambiguous if a gene of another class overlaps it by this share of the best gene's overlap.
RIVAL_SHARE = 0.9
PROGRESS_STEP = 20_000
_ON_REFERENCE = (pysam.CMATCH, pysam.CDEL, pysam.CEQUAL, pysam.CDIFF)

GeneOrReason = Gene | str  # A read's gene, or why it has none.


def label_reads(
    paths: Sequence[Path], annotation: Annotation, advance: Callable[[int], None] = lambda _: None
) -> tuple[dict[str, Gene], Counter[str]]:
    """The gene of each read, under its id in the signal files, and the count of the others by reason."""
    gene_of, split_ids = GeneFinder(annotation), set()

    def judged() -> Iterator[tuple[Origin, GeneOrReason]]:
        for number, record in enumerate(primary_records(paths), 1):
            if (origin := origin_of(record)).is_piece:
                split_ids.add(origin.read_id)
            yield origin, gene_of(record)
            if number % PROGRESS_STEP == 0:
                advance(PROGRESS_STEP)

    by_read: dict[str, GeneOrReason] = {}
    repeats = 0
    for read_id, found in first_pieces(judged(), meaning=_class_of):
        if read_id in by_read:
            repeats += 1
            found = found if _class_of(found) == _class_of(by_read[read_id]) else "ambiguous"
        by_read[read_id] = found
    warn_of_repeats(repeats)
    by_read |= dict.fromkeys(split_ids - by_read.keys(), "split, with no sure first piece")
    unlabelled = [read_id for read_id, found in by_read.items() if isinstance(found, str)]
    left_out = Counter(str(by_read.pop(read_id)) for read_id in unlabelled)
    genes = cast(dict[str, Gene], by_read)  # Filtered in place, since a copy would double the memory.
    if not genes:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common()) or "no reads"
        raise InputError(f"no read could be labelled from {annotation.path} ({reasons})")
    return genes, left_out


def drop_surplus(genes: dict[str, Gene], seed: int) -> int:
    """Undersample coding or non-coding reads, whichever are more, to match. Returns the number dropped."""
    sides: dict[str, list[str]] = {"coding": [], "noncoding": [], "": []}
    for read_id, gene in genes.items():
        sides[gene.coding_class].append(read_id)
    fewer, more = sorted(("coding", "noncoding"), key=lambda side: len(sides[side]))
    if sides[more] and not sides[fewer]:
        raise InputError(f"no read is {fewer}, so balancing would leave none {more}; use --no-balance")
    surplus = len(sides[more]) - len(sides[fewer])
    for read_id in random.Random(seed).sample(sorted(sides[more]), surplus):
        del genes[read_id]
    return surplus


class GeneFinder:
    """Gives one primary record its gene, or the reason for having none."""

    def __init__(self, annotation: Annotation) -> None:
        self._transcript = functools.cache(annotation.transcript)
        self._exons = functools.cache(annotation.exons)

    def __call__(self, record: pysam.AlignedSegment) -> GeneOrReason:
        reference = record.reference_name
        if record.is_unmapped or reference is None:
            return "unaligned"
        if record.query_alignment_length < MIN_ALIGNED_SHARE * (record.infer_read_length() or 0):
            return "less than half aligned"
        found: GeneOrReason
        if gene := self._transcript(reference):
            found = "antisense" if record.is_reverse else gene
        elif exons := self._exons(reference, "-" if record.is_reverse else "+"):
            found = _best_gene(exons, _blocks(record))
        else:
            found = "on a reference that the annotation lacks"
        return "pseudogene or unconfirmed" if isinstance(found, Gene) and not found.class_name else found


def _best_gene(exons: ExonIndex, blocks: Sequence[Span]) -> GeneOrReason:
    overlaps = exons.overlaps(blocks).most_common()
    if not overlaps:
        return "outside exons or antisense"
    best, most = overlaps[0]
    # A read may span two genes.
    of_class = sum(bases for gene, bases in overlaps if gene.class_name == best.class_name)
    if of_class < MIN_EXONIC_SHARE * sum(end - start for start, end in blocks):
        return "outside exons or antisense"
    rivals = (
        gene for gene, bases in overlaps if gene.class_name != best.class_name and bases >= RIVAL_SHARE * most
    )
    return "ambiguous" if any(rivals) else best


def _blocks(record: pysam.AlignedSegment) -> list[Span]:
    """The stretches between introns. pysam's own blocks end at each of a nanopore read's many indels."""
    blocks = []
    start = end = record.reference_start
    for operation, length in record.cigartuples or ():
        if operation in _ON_REFERENCE:
            end += length
        elif operation == pysam.CREF_SKIP:
            blocks.append((start, end))
            start = end = end + length
    return [*blocks, (start, end)]


def _class_of(found: GeneOrReason) -> str:
    return found.class_name if isinstance(found, Gene) else ""
