"""The trainings behind the shipped class models. Each starts where its parent ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from riser_models.kits import RNA002, RNA004, Kit
from riser_models.recipes.human import LEAVES, PRIORS
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.loop import Plan
from riser_models.training.networks import Finder, Reader, Shape
from riser_models.training.sources import MixedSource, RecordedSource, SegmentedRead, Source, SyntheticSource
from riser_models.training.streaming_fit import Diet, fit_finder, fit_pupil, fit_reader

FINDER_READS = 64
FINDER_REAL_SHARE = 0.25
REAL_SHARE = 0.06
DRILL_SHARE = 0.55
# Convolutions run in 8 bits and LSTMs do not, so this trades half of the first LSTM's steps for a third one.
SLIM = Shape(front=(32, 64, 64), steps_per_frame=2)
PUPIL_LEARNING_RATE = 5e-3


@dataclass(frozen=True)
class Stage:
    name: str
    kit: Kit
    parent: "Stage | None"
    finder_steps: int
    reader_steps: int
    learning_rate: float
    diet: Diet
    left_out: tuple[str, ...] = ()  # Leaves never shown.
    uses_real_reads: bool = False
    drilled_mrnas: int = 0
    slimming_steps: int = 0  # With any, a slim reader first imitates the parent's, and takes its place.

    @property
    def lineage(self) -> tuple["Stage", ...]:
        return (*self.parent.lineage, self) if self.parent else (self,)


_USUAL = Diet(128, frames=56, long_frames=200, long_every=8, bases_weight=0.3, naming_weight=0.3)
_DRILL = Diet(160, frames=44, long_frames=160, long_every=12, bases_weight=0.2, naming_weight=0.6)
_SETTLING = replace(_USUAL, long_frames=160, long_every=4, naming_weight=0)

# This one never meets mitochondrial RNA, so it can show how well a new target is learnt from sequence.
NO_MT = Stage("no-mt-rna002", RNA002, None, 6600, 3000, 4e-3, _USUAL, left_out=("mt_mRNA", "mt_rRNA"))
GENERAL = Stage("general-rna002", RNA002, NO_MT, 0, 15_000, 2.5e-3, _USUAL, uses_real_reads=True)
DRILLED = Stage("drilled-rna002", RNA002, GENERAL, 0, 9700, 2.5e-3, _DRILL, (), True, drilled_mrnas=260)
SETTLED = Stage("settled-rna002", RNA002, DRILLED, 0, 3200, 7e-4, _SETTLING, uses_real_reads=True)
SLIMMED = Stage("slim-rna002", RNA002, SETTLED, 0, 26_000, 2e-3, _DRILL, (), True, 360, slimming_steps=10_000)
RESETTLED = Stage("resettled-rna002", RNA002, SLIMMED, 0, 12_000, 1e-3, _SETTLING, uses_real_reads=True)
HUMAN_RNA002 = Stage("human-rna002", RNA002, RESETTLED, 0, 3000, 5e-4, _SETTLING, uses_real_reads=True)
GENERAL_RNA004 = Stage("general-rna004", RNA004, GENERAL, 2000, 5900, 2.5e-3, replace(_USUAL, frames=48))
SLIMMED_RNA004 = Stage("slim-rna004", RNA004, GENERAL_RNA004, 0, 21_000, 2.5e-3, _DRILL, (), False, 260, 6000)
SETTLED_RNA004 = Stage("settled-rna004", RNA004, SLIMMED_RNA004, 0, 10_000, 1.2e-3, _SETTLING)
HUMAN_RNA004 = Stage("human-rna004", RNA004, SETTLED_RNA004, 0, 3000, 5e-4, _SETTLING)
RECIPES = {stage.name: stage for stage in (HUMAN_RNA002, HUMAN_RNA004, NO_MT)}


def untrained() -> torch.nn.ModuleDict:
    torch.manual_seed(0)
    return torch.nn.ModuleDict({"finder": Finder(), "reader": Reader(len(LEAVES), Shape())})


def train_stage(
    stage: Stage,
    networks: torch.nn.ModuleDict,
    transcriptome: Transcriptome,
    real_reads: Sequence[SegmentedRead],
    work: Path,
) -> None:
    """Train in place. A stage that `work` shows to be finished is only loaded."""
    finder, inherited, result = networks["finder"], networks["reader"], work / f"{stage.name}.pt"
    assert isinstance(finder, Finder) and isinstance(inherited, Reader)
    torch.manual_seed(0)
    reader = networks["reader"] = Reader(len(LEAVES), SLIM) if stage.slimming_steps else inherited
    if result.exists():
        networks.load_state_dict(torch.load(result, map_location="cpu", weights_only=True))
        return
    transcriptome = transcriptome.with_shares(np.where(np.isin(LEAVES, stage.left_out), 0, PRIORS).tolist())
    if stage.drilled_mrnas:
        transcriptome = _drill(transcriptome, stage.drilled_mrnas)
    synthetic = SyntheticSource(stage.kit, Pore.of(stage.kit), transcriptome)
    source: Source = synthetic
    if stage.uses_real_reads:
        source = MixedSource(synthetic, RecordedSource(real_reads), REAL_SHARE)
    plan = Plan(1, seed=len(stage.lineage), learning_rate=stage.learning_rate, checks=10, patience=10)
    if stage.finder_steps:
        finder_plan = replace(plan, steps=stage.finder_steps, checkpoint=work / f"{stage.name}.finder")
        adapters: Source = synthetic
        if stage.kit == RNA002:  # Real RNA004 reads are too few.
            adapters = MixedSource(synthetic, RecordedSource(real_reads), FINDER_REAL_SHARE)
        fit_finder(finder, adapters, FINDER_READS, finder_plan)
    if stage.slimming_steps:
        pupil_plan = replace(plan, steps=stage.slimming_steps, checkpoint=work / f"{stage.name}.pupil")
        fit_pupil(reader, inherited, source, replace(pupil_plan, learning_rate=PUPIL_LEARNING_RATE))
    reader_plan = replace(plan, steps=stage.reader_steps, checkpoint=work / f"{stage.name}.reader")
    fit_reader(reader, source, synthetic, stage.diet, reader_plan, transcriptome)
    torch.save(networks.state_dict(), result)


def _drill(transcriptome: Transcriptome, count: int) -> Transcriptome:
    """Only an mRNA known by heart can be told from lncRNA, and at its natural rate each comes too rarely."""
    sites, owners = transcriptome.sites.copy(), transcriptome.site_transcripts
    is_mrna = transcriptome.leaves == LEAVES.index("mRNA")
    abundance = np.bincount(owners, sites["weight"]) * is_mrna
    drilled = np.isin(owners, np.argsort(-abundance)[:count]) & (sites["span"] <= 40)
    sites["weight"][is_mrna[owners] & ~drilled] *= 0.3
    for part, share in ((drilled, DRILL_SHARE), (~drilled, 1 - DRILL_SHARE)):
        sites["weight"][part] *= share / sites["weight"][part].sum()
    return replace(transcriptome, sites=sites)
