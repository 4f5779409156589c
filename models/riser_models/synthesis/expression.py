"""The transcripts of a synthetic sample and their abundances: a user's, or made-up ones."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.reference.catalogue import Reference, Transcript
from riser_models.sequences import decode
from riser_models.synthesis.background import CELL_LINE, load_background
from riser_models.synthesis.bases import Bases, kmer_codes
from riser_models.synthesis.transcriptome import MIN_READ_BASES

MADE_UP_REFERENCE = "made_up_reference.fa"
# The share of a transcript's reads that start away from its annotated 3' end: half for real mRNA, but few for
# these classes.
INSIDE_SHARE = 0.5
INSIDE_SHARE_OF_CLASS = {"globin": 0.1, "mt_mRNA": 0.1, "mt_rRNA": 0.1}
MAX_UNKNOWN_SHARE = 0.5  # Abundances are refused if more of the sample than this is not in the reference.

# For each class: how many 3' ends are drawn, and the lengths that its genes take in turn.
_MADE_UP_CLASSES = {
    "mRNA": (200, [2500]),
    "globin": (60, [600]),
    "mt_mRNA": (60, [1200]),
    "ncRNA": (60, [2000]),
    "rRNA": (60, [4800, 1800]),
    "mt_rRNA": (60, [1600]),
    "other": (20, [1400]),
}
_END_BASES = 300
_WORD_BASES = 15
_MAX_SHARED_WORDS = 15


@dataclass(frozen=True)
class Expression:
    transcripts: Sequence[Transcript]
    abundances: Sequence[float]
    inside_shares: Sequence[float]  # Of each transcript's reads, those that start anywhere along it.
    composition: Mapping[str, float] | None  # Each class's share of the reads, if the abundances do not say.
    warning: str = ""


def expression_of(reference: Reference, amounts: Mapping[str, float] | None = None) -> Expression:
    """A sample of the reference's transcripts.

    `amounts` are by gene or transcript, and a gene's isoforms share its amount equally. Without them the
    classes have a cell line's shares, and the transcripts of a class are equally abundant.
    """
    warning, composition = "", None
    if amounts is None:
        weighted = [(each, 1.0) for each in reference.transcripts() if not each.is_pseudogene]
        composition = {each.rna_class: CELL_LINE.get(each.rna_class, 0.01) for each, _ in weighted}
    else:
        weighted, unknown = [], {}
        for name, amount in amounts.items():
            if isoforms := list(reference.transcripts(name)) if reference.knows(name) else []:
                weighted += [(each, amount / len(isoforms)) for each in isoforms]
            else:
                unknown[name] = amount
        if unknown:
            share = sum(unknown.values()) / sum(amounts.values())
            warning = (
                f"{reference.name} lacks {len(unknown):,} of the names in the abundances, such as "
                f"{max(unknown, key=unknown.__getitem__)}, which make up {share:.1%} of the sample"
            )
            if share > MAX_UNKNOWN_SHARE:
                raise InputError(warning)
    if not (weighted := [pair for pair in weighted if len(pair[0].bases) >= MIN_READ_BASES]):
        raise InputError(f"the sample has no transcript of {MIN_READ_BASES} bases or more")
    transcripts, abundances = zip(*weighted, strict=True)
    inside_shares = [INSIDE_SHARE_OF_CLASS.get(each.rna_class, INSIDE_SHARE) for each in transcripts]
    return Expression(transcripts, abundances, inside_shares, composition, warning)


@functools.cache
def made_up_expression() -> Expression:
    """Always the same genes, named SIM-MRNA1, SIM-MRNA2, SIM-GLOBIN1 and so on, the most abundant first.

    Their 3' ends come from chains fitted to human RNA of each class, so that class models can tell them.
    """
    rng = np.random.default_rng(0)
    transcripts, abundances = [], []
    for rna_class, chains in load_background().items():
        draws, lengths = _MADE_UP_CLASSES[rna_class]
        ends = _distinct_ends(chains.generate(rng, draws, _END_BASES))
        # The short chain repeats no stretch. Many short pieces are faster to make than a few long ones.
        pieces = replace(chains, familiar_share=0).generate(rng, len(ends) * max(lengths) // 100, 100)
        for index, ((end, count), body) in enumerate(zip(ends, pieces.reshape(len(ends), -1), strict=True)):
            name = f"SIM-{rna_class.upper().replace('_', '-')}{index + 1}"
            bases = np.concatenate([end, body])[: lengths[index % len(lengths)]][::-1]
            transcripts.append(Transcript(name, name, rna_class, bases, is_pseudogene=False))
            abundances.append(count / (index + 3))  # As in a cell, a few genes give many of the reads.
    return Expression(transcripts, abundances, [0] * len(transcripts), CELL_LINE)


def write_made_up_reference(folder: Path) -> Path:
    with whole_file(folder / MADE_UP_REFERENCE) as staged, staged.open("w", encoding="utf-8") as file:
        for each in made_up_expression().transcripts:
            file.write(
                f">{each.id} gene={each.gene} class={each.rna_class} (made up)\n{decode(each.bases)}\n"
            )
    return folder / MADE_UP_REFERENCE


def _distinct_ends(drawn: Bases) -> list[tuple[Bases, int]]:
    """Ends that share no long stretch, each with the count of draws like it, the commonest first."""
    ends: list[tuple[Bases, set[int]]] = []
    counts: list[int] = []
    for bases in drawn:
        words = set(kmer_codes(bases, _WORD_BASES).tolist())
        shared = [len(words & others) for _, others in ends]
        if max(shared, default=0) > _MAX_SHARED_WORDS:
            counts[int(np.argmax(shared))] += 1
        else:
            ends.append((bases, words))
            counts.append(1)
    return sorted(
        ((bases, count) for (bases, _), count in zip(ends, counts, strict=True)), key=lambda e: -e[1]
    )
