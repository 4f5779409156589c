"""The real reads that a recipe learns from: the training part of one aligned run."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pysam

from riser_models.io.fasta import read_fasta
from riser_models.labelling.holdout import part_of
from riser_models.recipes.pore_fit import KnownRead
from riser_models.signal_files import read_signals
from riser_models.synthesis.bases import pore_order

MIN_ALIGNED_BASES = 200
BASECALLER_ERROR_SAMPLES = 300


@dataclass(frozen=True)
class AlignedRun:
    reads: list[KnownRead]
    ends_by_reference: dict[str, list[int]]


def aligned_run(signals: Path, bam: Path, reference: Path) -> AlignedRun:
    """Reference sequence comes from the FASTA file or, where that lacks it, from the MD tag."""
    with pysam.AlignmentFile(str(bam)) as records:
        alignments = {
            record.query_name: record
            for record in records.fetch(until_eof=True)
            if not (record.is_unmapped or record.is_reverse or record.is_secondary or record.is_supplementary)
            and (record.reference_length or 0) >= MIN_ALIGNED_BASES
            and part_of(record.query_name or "") == "train"
        }
    sequences = {record.name: record.sequence for record in read_fasta(reference)}
    reads, ends = [], defaultdict(list)
    for read in read_signals([signals]):
        if record := alignments.get(read.read_id):
            name, end = record.reference_name or "", record.reference_end or 0
            aligned = (
                sequences[name][record.reference_start : end]
                if name in sequences
                else record.get_reference_sequence()
            )
            reads.append(KnownRead(read.signal_pa, pore_order(aligned.upper()), _earliest_sample(record)))
            ends[name].append(end)
    return AlignedRun(reads, dict(ends))


def _earliest_sample(record: pysam.AlignedSegment) -> int:
    tags: dict[str, Any] = dict(record.get_tags())
    if "mv" in tags:
        stride, *moves = tags["mv"]
        start = tags["ts"] + stride * np.flatnonzero(moves)[record.query_length - record.query_alignment_end]
    else:  # Dorado's poly(A) tag holds the tail's end third.
        start = max(tags["ts"], tags["pa"][2])
    return int(start) - BASECALLER_ERROR_SAMPLES
