"""Where real reads' 3' ends lie on the human reference, which also shows how abundant each RNA is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import mappy
import pysam

from riser_models.labelling.holdout import part_of

HEK293T_BASECALLS = "reads/hek293t_rna004.fastq.gz"
ALIGNED_BASES = 1200  # Only this much of each read's 3' end is aligned.
# An alignment must match this share of those bases, so that a shared repeat does not assign a read to a gene.
MIN_MATCHING_SHARE = 0.5
# A poly(A) tail with the odd wrong base, and the few bases that a basecaller makes of the adapter.
_TAIL = re.compile(r"A{6,}+(?:[CGT]{1,2}A{4,}+)*+.{0,12}$")

RealEnds = dict[str, list[int]]  # For a reference record's name, the position at which each read ends.


def hek293t_ends(data: Path) -> tuple[RealEnds, RealEnds]:
    """The ends of four fifths of the HEK293T reads, for training, and of the fifth that is held out."""
    aligner = mappy.Aligner(str(data / "references/human.fa.gz"), preset="map-ont", n_threads=1)
    training: RealEnds = defaultdict(list)
    held_out: RealEnds = defaultdict(list)
    for read_id, bases in _without_tails(data / HEK293T_BASECALLS):
        hits = [hit for hit in aligner.map(bases) if hit.strand > 0 and hit.is_primary]
        best = max(hits, key=lambda hit: hit.mlen, default=None)
        if best and best.mlen >= MIN_MATCHING_SHARE * len(bases):
            part = held_out if part_of(read_id) == "calibration" else training
            part[best.ctg].append(best.r_en)
    return dict(training), dict(held_out)


def _without_tails(fastq: Path) -> Iterator[tuple[str, str]]:
    with pysam.FastxFile(str(fastq)) as records:
        for record in records:
            yield str(record.name), _TAIL.sub("", record.sequence or "", count=1)[-ALIGNED_BASES:]
