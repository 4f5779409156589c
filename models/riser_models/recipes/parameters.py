"""Refits the synthesiser's shipped parameters."""

import gzip
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from riser_models.inference.frames import points_of
from riser_models.io.outputs import whole_file
from riser_models.kits import RNA002, RNA004, Kit
from riser_models.labelling.holdout import Part
from riser_models.recipes.human import CLASSES
from riser_models.recipes.kmer_effects import adjusted_effects, effects_of_table
from riser_models.recipes.pore_fit import fit_pore
from riser_models.recipes.real_reads import AlignedRun, aligned_run
from riser_models.recipes.transcript_fit import fit_by_analogy, fit_transcript
from riser_models.synthesis.background import BACKGROUND_FILE, Chains, save_background
from riser_models.synthesis.pore import Pore, pore_file
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.regions import REGION_BASES
from riser_models.training.classes.sources import IGNORED, SegmentedRead

RUNS = {RNA002: "hela_rna002", RNA004: "tails_rna004"}
# The RNA004 table is standardised; these are the mean and spread that Dorado takes such signal to have.
RNA004_MEAN_PA, RNA004_SPREAD_PA = 80, 17
BACKGROUND_READS, BACKGROUND_BASES = 40_000, 800
COMMON_ENDS, END_BASES = 150, 200
# The shares of made-up genes that get such an end. Those mRNAs are the most abundant, and so give nearly half
# of the mRNA reads, as in a cell line.
COMMON_END_SHARES = {"mRNA": 0.16, "globin": 1.0}


def training_run(data: Path, kit: Kit, part: Part = "train") -> AlignedRun:
    """One part of the kit's aligned real reads, from the folder of public data."""
    stem = data / "reads" / RUNS[kit]
    return aligned_run(
        stem.with_suffix(".pod5"), stem.with_suffix(".bam"), data / "references/human.fa.gz", kit, part
    )


def refit_pore(data: Path, kit: Kit, run: AlignedRun) -> None:
    """Rewrite the kit's parameter file. Refit RNA002 first, since RNA004 borrows its noise of each 5-mer."""
    prior = effects_of_table(_published_levels_pa(data / "pore-models", kit))
    fit_effects = (
        adjusted_effects
        if kit == RNA002
        else partial(fit_by_analogy, Pore.of(RNA002).transcript.kmer_effects)
    )
    samples_per_base = kit.sample_rate_hz / kit.bases_per_second
    transcript = fit_transcript(run.reads, prior, fit_effects, samples_per_base)
    pore, _ = fit_pore(run.reads, prior, transcript, samples_per_base)
    with whole_file(pore_file(kit)) as staged:
        pore.save(staged)


def segmented_reads(kit: Kit, run: AlignedRun, classes: Mapping[str, int]) -> list[SegmentedRead]:
    """The reads that align well under the present parameters. `classes` gives their labels by read id."""
    transcript, samples_per_base = Pore.of(kit).transcript, kit.sample_rate_hz / kit.bases_per_second
    _, starts = fit_pore(run.reads, transcript.kmer_effects, transcript, samples_per_base)
    return [
        SegmentedRead(
            points_of(read.signal_pa[: found[-1]]),
            found,
            read.bases[: len(found) - 2],
            classes.get(read_id, IGNORED),
        )
        for read, read_id, found in zip(run.reads, run.read_ids, starts, strict=True)
        if len(found)
    ]


def refit_background(transcriptome: Transcriptome) -> None:
    """Rewrite the Markov chains from which the made-up genes of each RNA class are drawn."""
    rng = np.random.default_rng(0)
    chains = {
        class_name: Chains.fit(transcriptome.with_shares(only).draw(rng, BACKGROUND_READS, BACKGROUND_BASES))
        for class_name, only in zip(CLASSES, np.eye(len(CLASSES)).tolist(), strict=True)
    }
    for name, share in COMMON_END_SHARES.items():
        ends = _chains_of_common_ends(transcriptome, name, rng)
        chains[name] = replace(ends, short_odds=chains[name].short_odds, familiar_share=share)
    with whole_file(BACKGROUND_FILE) as staged:
        save_background(chains, staged)


def _chains_of_common_ends(transcriptome: Transcriptome, class_name: str, rng: np.random.Generator) -> Chains:
    """Fitted to the class's commonest 3' ends alone, since those are what class models know of an mRNA."""
    sites = transcriptome.sites.copy()
    in_class = transcriptome.class_indices[transcriptome.site_transcripts] == CLASSES.index(class_name)
    weights = sites["weight"] * (in_class & (sites["span"] <= REGION_BASES))
    sites["weight"], sites["span"] = weights * (weights >= np.sort(weights)[-COMMON_ENDS]), 1
    return Chains.fit(replace(transcriptome, sites=sites).draw(rng, BACKGROUND_READS, END_BASES))


def _published_levels_pa(tables: Path, kit: Kit) -> dict[str, float]:
    if kit == RNA002:
        rows = map(str.split, (tables / "rna002_5mer.tsv").read_text("utf-8").splitlines())
        return {row[0]: float(row[1]) for row in rows if row[0].isupper()}
    with gzip.open(tables / "rna004_9mer.tsv.gz", "rt", encoding="utf-8") as text:
        return {
            kmer: RNA004_MEAN_PA + RNA004_SPREAD_PA * float(level) for kmer, level in map(str.split, text)
        }
