"""The real reads that a recipe learns from: the training part of one aligned run."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from riser_models.arrays import Ints
from riser_models.io.fasta import read_fasta
from riser_models.kits import Kit
from riser_models.labelling.holdout import Part, part_of
from riser_models.recipes.pore_fit import KnownRead
from riser_models.signal_files import read_signals
from riser_models.synthesis.bases import pore_order

MIN_ALIGNED_BASES = 200
BASECALLER_ERROR_SAMPLES = 300


@dataclass(frozen=True)
class AlignedRun:
    reads: list[KnownRead]
    read_ids: list[str]
    ends_by_reference: dict[str, list[int]]  # For each reference record, where its reads' 3' ends lie.


def aligned_run(signals: Path, bam: Path, reference: Path, kit: Kit, part: Part = "train") -> AlignedRun:
    """The reads of one part that align forwards, each with the reference sequence that it covers.

    That sequence comes from the FASTA file or, where the file lacks it, from the MD tag.
    """
    with pysam.AlignmentFile(str(bam)) as records:
        alignments = {
            record.query_name: record
            for record in records.fetch(until_eof=True)
            if not (record.is_unmapped or record.is_reverse or record.is_secondary or record.is_supplementary)
            and (record.reference_length or 0) >= MIN_ALIGNED_BASES
            and part_of(record.query_name or "") == part
        }
    sequences = {record.name: record.sequence for record in read_fasta(reference)}
    reads, read_ids, ends = [], [], defaultdict(list)
    for read in read_signals([signals]):
        if record := alignments.get(read.read_id):
            name, end = record.reference_name or "", record.reference_end or 0
            aligned = (
                sequences[name][record.reference_start : end]
                if name in sequences
                else record.get_reference_sequence()
            )
            bases = pore_order(aligned.upper())
            starts = _rough_starts(record, len(read.adc), kit)[: len(bases)]
            reads.append(KnownRead(read.signal_pa, bases, _earliest_sample(record), starts))
            read_ids.append(read.read_id)
            ends[name].append(end)
    return AlignedRun(reads, read_ids, dict(ends))


def called_starts(record: pysam.AlignedSegment) -> Ints:
    """The sample at which each called base starts, in pore order, from the record's move table."""
    tags: dict[str, Any] = dict(record.get_tags())
    stride, *moves = tags["mv"]
    return np.asarray(tags["ts"] + stride * np.flatnonzero(moves))


def _rough_starts(record: pysam.AlignedSegment, sample_count: int, kit: Kit) -> Ints:
    """About where each base of the aligned reference starts, in pore order."""
    query, reference = np.array(record.get_aligned_pairs(matches_only=True)).T
    positions = np.arange(reference[0], reference[-1] + 1)
    if record.has_tag("mv"):
        starts = np.interp(positions, reference, called_starts(record)[::-1][query])
    else:
        # A basecall may lack the first second after the tail, so count back from the end of the signal.
        bases_from_end = query[0] + positions - reference[0] + 1
        starts = np.maximum(sample_count - bases_from_end * kit.sample_rate_hz / kit.bases_per_second, 0)
    return starts[::-1].astype(np.int64)


def _earliest_sample(record: pysam.AlignedSegment) -> int:
    tags: dict[str, Any] = dict(record.get_tags())
    if "mv" in tags:
        start = called_starts(record)[record.query_length - record.query_alignment_end]
    else:  # Dorado's poly(A) tag holds the tail's end third.
        start = max(tags["ts"], tags["pa"][2])
    return int(start) - BASECALLER_ERROR_SAMPLES
