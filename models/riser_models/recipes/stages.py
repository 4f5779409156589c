"""The training stages behind the shipped class models. Each starts from the weights of its parent stage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from riser_models.kits import RNA002, Kit, kit_named
from riser_models.recipes.human import CLASSES, TRAINING_SHARES
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.fit import BatchSchedule, fit_classifier, fit_detector, fit_student
from riser_models.training.classes.networks import AdapterDetector, ClassifierShape, RnaClassifier
from riser_models.training.classes.sources import (
    MixedSource,
    RecordedSource,
    SegmentedRead,
    Source,
    SyntheticSource,
)
from riser_models.training.loop import TrainingSchedule

DETECTOR_READS = 64
DETECTOR_REAL_SHARE = 0.25  # Of the reads in the adapter detector's batches.
REAL_SHARE = 0.06  # Of those in the classifier's.
OVERSAMPLED_SHARE = 0.75  # Of the mRNA reads in a stage that oversamples.
# The shipped shape. Convolutions run in 8 bits and LSTMs do not, so it has one more convolution and half as
# many steps of the first LSTM.
SLIM = ClassifierShape(front=(32, 64, 64), steps_per_frame=2)
STUDENT_LEARNING_RATE = 5e-3


@dataclass(frozen=True)
class Stage:
    name: str  # Ends in its kit's name.
    classifier_steps: int
    learning_rate: float
    batches: BatchSchedule
    parent: "Stage | None" = None
    detector_steps: int = 0
    oversampled_mrnas: int = 0  # How many of the most abundant mRNAs to oversample.
    distillation_steps: int = 0  # If any, the parent's classifier is first distilled into a SLIM one.

    def then(self, name: str, steps: int, rate: float, batches: BatchSchedule, **more: Any) -> "Stage":
        return Stage(name, steps, rate, batches, parent=self, **more)

    def weights_file(self, work: Path) -> Path:
        """Where the finished stage is kept."""
        return work / f"{self.name}.pt"

    @property
    def kit(self) -> Kit:
        return kit_named(self.name)

    @property
    def uses_real_reads(self) -> bool:
        """Real RNA004 reads are too few."""
        return self.kit == RNA002

    @property
    def lineage(self) -> tuple["Stage", ...]:
        return (*self.parent.lineage, self) if self.parent else (self,)


_USUAL = BatchSchedule(128, frames=56, long_frames=200, long_every=8, bases_weight=0.3, transcript_weight=0.3)
_SHORT = BatchSchedule(
    160, frames=44, long_frames=160, long_every=12, bases_weight=0.2, transcript_weight=0.6
)
_LONG = replace(_USUAL, long_frames=160, long_every=4, transcript_weight=0)
_TUNING = BatchSchedule(
    64, frames=48, long_frames=128, long_every=6, bases_weight=0.25, transcript_weight=0.15
)

# Each stage gives its name, the classifier's steps, the learning rate and the batches.
FIRST = Stage("first-rna002", 3000, 4e-3, _USUAL, detector_steps=6600)
GENERAL = FIRST.then("general-rna002", 15_000, 2.5e-3, _USUAL)
HUMAN_RNA002 = (
    GENERAL.then("oversampled-rna002", 9700, 2.5e-3, _SHORT, oversampled_mrnas=260)
    .then("annealed-rna002", 3200, 7e-4, _LONG)
    .then("slim-rna002", 26_000, 2e-3, _SHORT, oversampled_mrnas=360, distillation_steps=10_000)
    .then("slim-annealed-rna002", 15_000, 1e-3, _LONG)
    .then("human-rna002", 4200, 7e-4, _TUNING, oversampled_mrnas=340)
)
HUMAN_RNA004 = (
    GENERAL.then("general-rna004", 5900, 2.5e-3, replace(_USUAL, frames=48), detector_steps=2000)
    .then("slim-rna004", 21_000, 2.5e-3, _SHORT, oversampled_mrnas=260, distillation_steps=6000)
    .then("annealed-rna004", 13_000, 1.2e-3, _LONG)
    .then("human-rna004", 7000, 1.5e-3, _TUNING, oversampled_mrnas=300)
)
RECIPES = {stage.name: stage for stage in (HUMAN_RNA002, HUMAN_RNA004)}


def untrained() -> torch.nn.ModuleDict:
    torch.manual_seed(0)
    return torch.nn.ModuleDict(
        {"detector": AdapterDetector(), "classifier": RnaClassifier(len(CLASSES), ClassifierShape())}
    )


def train_stage(
    stage: Stage,
    networks: torch.nn.ModuleDict,
    transcriptome: Transcriptome,
    real_reads: Sequence[SegmentedRead],
    work: Path,
) -> None:
    """Train `networks` in place. If `work` holds this stage's finished weights, only load them."""
    detector, inherited, result = networks["detector"], networks["classifier"], stage.weights_file(work)
    assert isinstance(detector, AdapterDetector) and isinstance(inherited, RnaClassifier)
    torch.manual_seed(0)
    classifier = networks["classifier"] = (
        RnaClassifier(len(CLASSES), SLIM) if stage.distillation_steps else inherited
    )
    if result.exists():
        networks.load_state_dict(torch.load(result, map_location="cpu", weights_only=True))
        return
    if stage.oversampled_mrnas:
        transcriptome = _oversample(transcriptome, stage.oversampled_mrnas)
    transcriptome = transcriptome.with_shares(TRAINING_SHARES)
    synthetic = SyntheticSource(stage.kit, Pore.of(stage.kit), transcriptome)
    source: Source = synthetic
    if stage.uses_real_reads:
        source = MixedSource(synthetic, RecordedSource(real_reads), REAL_SHARE)

    def schedule(network: str, steps: int, rate: float = stage.learning_rate) -> TrainingSchedule:
        seed, path = len(stage.lineage), work / f"{stage.name}.{network}"
        return TrainingSchedule(steps, learning_rate=rate, seed=seed, checks=10, patience=10, checkpoint=path)

    if stage.detector_steps:
        adapters: Source = synthetic
        if stage.uses_real_reads:
            adapters = MixedSource(synthetic, RecordedSource(real_reads), DETECTOR_REAL_SHARE)
        fit_detector(detector, adapters, DETECTOR_READS, schedule("detector", stage.detector_steps))
    if stage.distillation_steps:
        distillation = schedule("student", stage.distillation_steps, STUDENT_LEARNING_RATE)
        fit_student(classifier, inherited, source, distillation)
    training = schedule("classifier", stage.classifier_steps)
    fit_classifier(classifier, source, synthetic, stage.batches, training, transcriptome)
    torch.save(networks.state_dict(), result)


def _oversample(transcriptome: Transcriptome, count: int) -> Transcriptome:
    """Draw reads far more often from the usual 3' ends of the `count` most abundant mRNAs.

    The model tells an mRNA from lncRNA only by memorising it, and at natural abundance it would see each too
    rarely for that.
    """
    sites, owners = transcriptome.sites.copy(), transcriptome.site_transcripts
    is_mrna = transcriptome.class_indices == CLASSES.index("mRNA")
    abundance = np.bincount(owners, sites["weight"]) * is_mrna
    chosen = np.isin(owners, np.argsort(-abundance)[:count]) & (sites["span"] <= 40)
    for part, share in ((chosen, OVERSAMPLED_SHARE), (is_mrna[owners] & ~chosen, 1 - OVERSAMPLED_SHARE)):
        sites["weight"][part] *= share / sites["weight"][part].sum()
    return replace(transcriptome, sites=sites)
