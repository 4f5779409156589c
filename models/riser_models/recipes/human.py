"""The human transcriptome as direct RNA sequencing meets it: which RNAs, how many, starting where."""

import csv
import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.io.fasta import read_fasta
from riser_models.synthesis.background import foreign_sequences
from riser_models.synthesis.bases import Bases, pore_order
from riser_models.synthesis.transcriptome import SITE, Transcript, transcript_of

CLASSES = ("mRNA", "globin", "mt_mRNA", "ncRNA", "rRNA", "mt_rRNA", "other")
# Shares in training. Rare classes get more than their due, since each must be learnt.
TRAINING_SHARES = (0.5, 0.015, 0.095, 0.165, 0.08, 0.085, 0.06)
TARGETS = {
    "coding": ("mRNA", "globin", "mt_mRNA"),
    "noncoding": ("ncRNA", "rRNA", "mt_rRNA"),
    "mRNA": ("mRNA", "globin"),
    "mtRNA": ("mt_mRNA", "mt_rRNA"),
    "globin": ("globin",),
    "rRNA": ("rRNA",),
    "lncRNA": ("ncRNA",),
}
CELL_LINES = ("HeLa", "HEK293", "K562")
FLOOR_FPKM = 2.0  # Other tissues express other genes.
ABUNDANT_FPKM = 200  # Real runs hold more of such mRNAs than short reads suggest, and with tidier ends.
COUNTED_SHARE = 0.55  # Of the mRNAs' abundance, the part that follows counts of real reads and not FPKM.
# Taken off each gene's count, since most genes that were seen once are rarer than that suggests.
COUNT_DISCOUNT = 0.6
ANNOTATION_WEIGHT_READS = 1.0  # A gene's annotated and predicted 3' ends count as this many real reads.
LNCRNA_FPKM_PER_READ = 300  # What each real read adds to a lncRNA's abundance.
REAL_END_SPAN_BASES = 10  # Reads start within this stretch around a real read's end.
CONTROL_SHARE = 0.15  # Of `other` reads, those of the kit's control strand.

# Class, first and last base (from 1; descending on the light strand), abundance, share that starts inside.
# Mitochondrial positions are on the revised Cambridge sequence, and run on to the poly(A) site.
REGIONS = {
    "mtDNA": (
        ("mt_rRNA", 648, 1601, 1, 0.3),  # 12S
        ("mt_rRNA", 1602, 3234, 2.4, 0.45),  # 16S
        ("mt_mRNA", 3305, 4262, 0.8, 0.3),  # ND1
        ("mt_mRNA", 4470, 5511, 1, 0.3),  # ND2
        ("mt_mRNA", 5512, 5900, 0.2, 0.3),  # Antisense to the tRNAs before CO1
        ("mt_mRNA", 5901, 7517, 1.6, 0.3),  # CO1
        ("mt_mRNA", 7586, 8294, 1.6, 0.25),  # CO2
        ("mt_mRNA", 8365, 9207, 1.4, 0.25),  # ATP8 and ATP6
        ("mt_mRNA", 9207, 9990, 1.5, 0.25),  # CO3
        ("mt_mRNA", 10059, 10404, 0.5, 0.25),  # ND3
        ("mt_mRNA", 10470, 12137, 1.8, 0.3),  # ND4L and ND4
        ("mt_mRNA", 12337, 14746, 0.9, 0.55),  # ND5
        ("mt_mRNA", 14747, 15887, 1, 0.3),  # CYB
        ("mt_mRNA", 14673, 13600, 0.2, 0.9),  # ND6
    ),
    "rRNA": (
        ("rRNA", 3655, 5523, 1, 0.6),  # 18S
        ("rRNA", 6601, 6757, 0.35, 0.15),  # 5.8S
        ("rRNA", 7925, 12990, 2, 0.75),  # 28S
        ("rRNA", 1, 3654, 0.2, 1),  # The spacers
        ("rRNA", 5524, 7924, 0.15, 1),
    ),
}


def is_held_out(gene: str) -> bool:
    """A tenth of the lncRNA genes is never trained on, so that unknown lncRNA can be scored."""
    return zlib.crc32(gene.encode()) % 10 == 0


def read_expression(path: Path) -> dict[str, float]:
    with gzip.open(path, "rt", encoding="utf-8") as text:
        return {
            row["gene"]: float(np.mean([float(row[line]) for line in CELL_LINES if row[line] != "NA"] or [0]))
            for row in csv.DictReader(text, delimiter="\t")
        }


def human_transcripts(
    references: Path, real_ends: Mapping[str, Sequence[int]]
) -> tuple[list[Transcript], list[Transcript]]:
    """The transcripts to train on, and the lncRNAs held out.

    `real_ends` gives, for a record of the FASTA file, where real training reads' 3' ends lay.
    """
    fpkm = read_expression(references / "expression.tsv.gz")
    known: list[Transcript] = []
    held_out: list[Transcript] = []
    mrnas: list[Transcript] = []
    mrna_counts: list[int] = []
    mrna, ncrna, other = map(CLASSES.index, ("mRNA", "ncRNA", "other"))
    for record in read_fasta(references / "human.fa.gz"):
        tags = dict(tag.split("=") for tag in record.description.split())
        bases, abundance = pore_order(record.sequence), fpkm.get(tags["gene"], 5) + FLOOR_FPKM
        ends = real_ends.get(record.name, ())
        match tags["class"]:
            case "mRNA":
                if abundance > ABUNDANT_FPKM:
                    transcript = transcript_of(
                        bases, mrna, 2 * abundance, inside_share=0.06, signal_share=0.35
                    )
                else:
                    transcript = transcript_of(bases, mrna, abundance, inside_share=0.15, signal_share=0.4)
                mrnas.append(_with_real_ends(transcript, ends))
                mrna_counts.append(len(ends))
            case "globin":
                known.append(transcript_of(bases, CLASSES.index("globin"), 1, inside_share=0.2))
            case "ncRNA":
                # The expression table lacks most lncRNAs; the curated records are the abundant ones.
                abundance = min(abundance, 60) if record.name.startswith("ENST") else 60
                transcript = transcript_of(bases, ncrna, abundance, inside_share=0.2, signal_share=0.25)
                if is_held_out(tags["gene"]) and record.name.startswith("ENST"):
                    held_out.append(transcript)
                else:
                    transcript.sites["weight"] += LNCRNA_FPKM_PER_READ * len(ends) * _site_shares(transcript)
                    known.append(_with_real_ends(transcript, ends))
            case "control":
                known.append(transcript_of(bases, other, CONTROL_SHARE, inside_share=0.15))
            case source:
                known += _regions(record.sequence, source)

    counts = (np.array(mrna_counts) - COUNT_DISCOUNT).clip(0)
    if counts.any():
        fpkm_total = sum(transcript.sites["weight"].sum() for transcript in mrnas)
        counts *= fpkm_total * COUNTED_SHARE / (1 - COUNTED_SHARE) / counts.sum()
        for transcript, counted in zip(mrnas, counts, strict=True):
            transcript.sites["weight"] += counted * _site_shares(transcript)
    foreign = foreign_sequences(np.random.default_rng(0), 4000, 3000)
    known += [transcript_of(bases, other, (1 - CONTROL_SHARE) / len(foreign), 1) for bases in foreign]
    return mrnas + known, held_out


def mrnas_at(references: Path, ends: Mapping[str, Sequence[int]]) -> list[Transcript]:
    """A transcript for each of these real reads that is of an mRNA, starting just where the read does."""
    return [
        Transcript(pore_order(record.sequence[:end]), CLASSES.index("mRNA"), np.array([(0, 1, 1)], SITE))
        for record in read_fasta(references / "human.fa.gz")
        if "class=mRNA" in record.description
        for end in ends.get(record.name, ())
    ]


def _site_shares(transcript: Transcript) -> np.ndarray:
    return np.asarray(transcript.sites["weight"] / transcript.sites["weight"].sum())


def _with_real_ends(transcript: Transcript, ends: Sequence[int]) -> Transcript:
    """The same abundance, with some reads starting where real ones did: more of them if more were seen."""
    if not ends:
        return transcript
    weight_of_read = transcript.sites["weight"].sum() / (len(ends) + ANNOTATION_WEIGHT_READS)
    annotated = transcript.sites.copy()
    annotated["weight"] = weight_of_read * ANNOTATION_WEIGHT_READS * _site_shares(transcript)
    # Alignments more often stop short of the tail than run into it.
    firsts = (max(len(transcript.bases) - end - REAL_END_SPAN_BASES * 2 // 3, 0) for end in ends)
    real = np.array([(first, REAL_END_SPAN_BASES, weight_of_read) for first in firsts], SITE)
    return replace(transcript, sites=np.concatenate([annotated, real]))


def _regions(sequence: str, source: str) -> Iterator[Transcript]:
    for class_name, first, last, abundance, inside_share in REGIONS[source]:
        bases: Bases = pore_order(sequence[min(first, last) - 1 : max(first, last)])
        if last < first:
            bases = 3 - bases[::-1]
        yield transcript_of(bases, CLASSES.index(class_name), abundance, inside_share)
