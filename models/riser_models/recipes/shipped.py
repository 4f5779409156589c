"""Rebuilds a shipped class model from the public data: refit the synthesiser, train, calibrate, measure."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from riser_models.bundle import Bundle
from riser_models.bundle.calibration import calibrate
from riser_models.bundle.card import write_card
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.inference.architectures.streaming import ARCHITECTURE
from riser_models.inference.manifest import OTHER, Manifest
from riser_models.kits import RNA002, RNA004, Kit, kit_named
from riser_models.labelling.holdout import part_of
from riser_models.labels import read_labels
from riser_models.recipes import parameters
from riser_models.recipes.human import CLASSES, TARGETS, TRAINING_SHARES, human_transcripts, mrnas_at
from riser_models.recipes.measurements import measure
from riser_models.recipes.real_ends import hek293t_ends
from riser_models.signal_files import read_signals
from riser_models.synthesis.background import CELL_LINE
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.bundling import StreamingNetworks
from riser_models.training.classes.fit import BatchSchedule, fit_classifier, fit_detector
from riser_models.training.classes.networks import AdapterDetector, ClassifierShape, RnaClassifier
from riser_models.training.classes.regions import REGION_BASES, StartRegions
from riser_models.training.classes.sources import (
    IGNORED,
    MixedSource,
    RecordedSource,
    SegmentedRead,
    Source,
    SyntheticSource,
)
from riser_models.training.loop import TrainingSchedule

NAMES = ("human-rna002", "human-rna004")
# Convolutions run in 8 bits and LSTMs do not, so the LSTMs take few steps.
SHAPE = ClassifierShape(front=(32, 64, 64), steps_per_frame=2, detectors=768, pooled_frames=4, memory=128)
LEARNT_REGIONS = 1280
BATCHES = BatchSchedule(reads=96, frames=52, long_frames=160, long_every=6)
CLASSIFIER_STEPS = {RNA002: 28_000, RNA004: 12_000}  # RNA004 signal is clearer, and is learnt sooner.
LEARNING_RATE, WEIGHT_DECAY = 2.5e-3, 0.03
SHORT_TAIL_SHARE = 0.6
# The last stage has whole tails and longer reads, and weighs classes and segments above start regions.
FINISHING_BATCHES = BatchSchedule(reads=64, frames=72, long_frames=144, long_every=3, region_weight=0.15)
FINISHING_STEPS, FINISHING_LEARNING_RATE = {RNA002: 8000, RNA004: 5000}, 1.2e-3
MEMORISED_CLASSES = ("mt_mRNA", "rRNA", "mt_rRNA")
INNER_START_FACTOR = 5
DETECTOR_STEPS, DETECTOR_READS = 6600, 64
# The shares of real reads in each network's batches. Real RNA004 reads are too few to use.
DETECTOR_REAL_SHARE, REAL_SHARE, FINISHING_REAL_SHARE = 0.25, 0.07, 0.18
CALIBRATION_READS, TEST_READS, LNCRNA_READS = 16_000, 4000, 2000
# The factors by which the trained classes' probabilities are changed. lncRNA and foreign RNA are far commoner
# in training than in samples. Left so, doubt between them and mRNA would hide what the model knows of rRNA.
CLASS_FACTORS = {"mRNA": 2.0, "ncRNA": 0.1, "other": 0.25}
# The weights of the classes in choosing thresholds. lncRNA is under 1% of the real HeLa training reads.
TYPICAL_SHARES = CELL_LINE | {"ncRNA": 0.01}
# For how many frames a read is classified, at most: after its adapter, and after its tail.
HORIZON_FRAMES, TRANSCRIPT_FRAMES = 160, 64
_HELA = "the training part (40%) of the HeLa reads of yulab2021/ac4Cnet"
_SEQUENCES = (
    "Synthetic reads of RefSeq mRNAs (through dm3loc); lncRNAs and small RNAs from RNAlight, "
    "LncLocFormer and CRSSANT; chrM from minimap2; 45S rRNA and the yeast ENO2 control from "
    "RNA004-Manuscript; and made-up species. "
    f"Abundance and 3' ends follow the Human Protein Atlas (HeLa, HEK293, K562), {_HELA}, "
    "and four fifths of the HEK293T basecalls of xieyy46/SingleMod-v1."
)
_SIGNAL = {
    RNA002: f"The synthesiser started from the 5-mer table of hasindu2008/f5c and was fitted to {_HELA}.",
    RNA004: "The synthesiser started from ONT's 9-mer table and was fitted to the training part (40%) of the "
    "beta-galactosidase reads of LRB-IIMCB/ninetails.",
}
_REAL = (
    f"Real reads, {_HELA}, taught segments and bases, and whether a read is mtRNA or rRNA. "
    "Their boundaries are model-labelled, and their classes come from alignment."
)


def rebuild(name: str, data: Path, work: Path, folder: Path, start_from: Bundle | None = None) -> Bundle:
    """Train from random weights, after rewriting the synthesiser's parameters in the package.

    With `start_from`, the synthesiser and that bundle's adapter detector are kept, and the classifier starts
    from those of its layers that fit. Training resumes from the checkpoints in `work`.
    """
    kit, hela = kit_named(name), parameters.training_run(data, RNA002)
    real_ends, held_out_ends = hek293t_ends(data)
    for reference, ends in hela.ends_by_reference.items():
        real_ends.setdefault(reference, []).extend(ends)
    known, unseen_lncrnas = human_transcripts(data / "references", real_ends)
    transcriptome = Transcriptome.of(known).with_shares(TRAINING_SHARES)
    if start_from:
        start_from.require_chemistry(kit, kit.sample_rate_hz, f"the recipe {name}")
    else:
        parameters.refit_pore(data, RNA002, hela)
        parameters.refit_pore(data, RNA004, parameters.training_run(data, RNA004))
        parameters.refit_background(transcriptome)
    real_reads = parameters.segmented_reads(kit, hela, _real_classes(data)) if kit == RNA002 else []
    work.mkdir(parents=True, exist_ok=True)
    networks = _trained(kit, transcriptome, real_reads, work / name, start_from)
    record_seen_reads(folder, _training_read_ids(data), start_from.folder if start_from else None)
    bundle = _exported(networks, name, kit, start_from, folder)

    # Most lncRNAs in a user's sample will be new to the model, and so will many of its mRNAs' 3' ends. So
    # half of those left out of training set the thresholds, and the other half are scored.
    others = [transcript for transcript in known if CLASSES[transcript.class_index] not in ("ncRNA", "mRNA")]
    unseen_mrnas = mrnas_at(data / "references", held_out_ends)
    for_thresholds, for_scores = (
        TrialReads(
            kit,
            Transcriptome.of(others + unseen_lncrnas[half::2] + unseen_mrnas[half::2]).with_shares(
                TRAINING_SHARES
            ),
            CLASSES,
            count,
            [1 + half],
        )
        for half, count in enumerate((CALIBRATION_READS, TEST_READS))
    )
    bundle = calibrate(bundle, for_thresholds, for_thresholds.labels, TYPICAL_SHARES)
    lncrna = TrialReads(kit, Transcriptome.of(unseen_lncrnas[1::2]), CLASSES, LNCRNA_READS, [3])
    entries, findings = measure(bundle, data, for_scores, lncrna)
    bundle = bundle.updated(validation=tuple(entries), findings=tuple(findings))
    write_card(bundle)
    return bundle


def _trained(
    kit: Kit,
    transcriptome: Transcriptome,
    real_reads: Sequence[SegmentedRead],
    checkpoints: Path,
    start_from: Bundle | None,
) -> StreamingNetworks:
    regions = StartRegions.commonest(transcriptome, LEARNT_REGIONS, len(CLASSES))
    oversampled = regions.oversampled(transcriptome, CLASSES.index("mRNA"))
    synthetic = SyntheticSource(kit, Pore.of(kit), oversampled, regions)

    unlabelled = [replace(read, class_index=IGNORED) for read in real_reads]

    def source(synthetic: SyntheticSource, real: Sequence[SegmentedRead], real_share: float) -> Source:
        return MixedSource(synthetic, RecordedSource(real, balanced=False), real_share) if real else synthetic

    def schedule(stage: str, steps: int, rate: float = LEARNING_RATE) -> TrainingSchedule:
        return TrainingSchedule(
            steps,
            learning_rate=rate,
            weight_decay=WEIGHT_DECAY,
            seed=int(stage == "finishing"),
            checks=10,
            patience=10,
            checkpoint=checkpoints.with_suffix(f".{stage}"),
        )

    torch.manual_seed(0)
    classifier = RnaClassifier(len(CLASSES), replace(SHAPE, regions=regions.counts))
    if start_from:
        networks = StreamingNetworks.of(start_from)
        classifier.inherit_hidden_layers(networks.classifier)
    else:
        networks = StreamingNetworks(AdapterDetector(), classifier)
        detecting = schedule("detector", DETECTOR_STEPS)
        fit_detector(
            networks.detector, source(synthetic, unlabelled, DETECTOR_REAL_SHARE), DETECTOR_READS, detecting
        )
    classifier.class_head.weight.data.zero_()
    classifier.class_head.bias.data = torch.from_numpy(regions.log_priors(oversampled))
    steps = CLASSIFIER_STEPS[kit] * (1 if start_from else 2)
    short_tails = replace(synthetic, short_tail_share=SHORT_TAIL_SHARE)
    fit_classifier(
        classifier,
        source(short_tails, unlabelled, REAL_SHARE),
        short_tails,
        BATCHES,
        schedule("classifier", steps),
    )
    finishing = replace(synthetic, transcriptome=_with_more_inner_starts(oversampled))
    _change_priors(classifier, regions, oversampled, finishing.transcriptome)
    fit_classifier(
        classifier,
        source(finishing, real_reads, FINISHING_REAL_SHARE),
        finishing,
        FINISHING_BATCHES,
        schedule("finishing", FINISHING_STEPS[kit], FINISHING_LEARNING_RATE),
        [index for index, name in enumerate(CLASSES) if name not in MEMORISED_CLASSES],
    )
    _change_priors(classifier, regions, finishing.transcriptome, transcriptome)
    return replace(networks, classifier=classifier)


def _with_more_inner_starts(transcriptome: Transcriptome) -> Transcriptome:
    """A read of mtRNA or rRNA must be recognised wherever it starts, and each such place is rare."""
    sites = transcriptome.sites.copy()
    names = np.array(CLASSES)[transcriptome.class_indices[transcriptome.site_transcripts]]
    sites["weight"][np.isin(names, MEMORISED_CLASSES) & (sites["span"] > REGION_BASES)] *= INNER_START_FACTOR
    return replace(transcriptome, sites=sites)


def _change_priors(
    classifier: RnaClassifier, regions: StartRegions, before: Transcriptome, after: Transcriptome
) -> None:
    """Make the probabilities hold at the abundances of `after`, if they did at those of `before`."""
    change = regions.log_priors(after) - regions.log_priors(before)
    classifier.cpu().class_head.bias.data += torch.from_numpy(change)


def _real_classes(data: Path) -> dict[str, int]:
    """Real mRNA is labelled only as none of `MEMORISED_CLASSES`.

    There is hardly any real lncRNA to set against it, so the model would learn that real signal means mRNA.
    """
    return {
        read_id: CLASSES.index(name) if name in MEMORISED_CLASSES else len(CLASSES)
        for read_id, name in read_labels(data / "reads/hela_rna002.labels.tsv").items()
        if name in CLASSES
    }


def _training_read_ids(data: Path) -> list[str]:
    """The real reads that the networks or the synthesiser were fitted to."""
    reads = read_signals([data / "reads" / f"{run}.pod5" for run in parameters.RUNS.values()], 1)
    return [read.read_id for read in reads if part_of(read.read_id) == "train"]


def _exported(
    networks: StreamingNetworks, name: str, kit: Kit, start_from: Bundle | None, folder: Path
) -> Bundle:
    factors = np.array([CLASS_FACTORS.get(each, 1) for each in CLASSES], np.float32)
    classifier = networks.classifier
    classifier.class_head.bias.data += torch.from_numpy(np.log(factors))[classifier.output_classes]
    priors = np.array(TRAINING_SHARES) * factors
    trained_on = [_SEQUENCES, _SIGNAL[kit], *[_REAL] * (kit == RNA002)]
    if start_from:
        trained_on.append(
            f"Training started from the first layers of an earlier {start_from.manifest.name}, whose adapter "
            f"detector is kept, and ran for {CLASSIFIER_STEPS[kit] + FINISHING_STEPS[kit]:,} steps."
        )
    manifest = Manifest(
        name=name,
        kit=kit.name,
        sample_rate_hz=kit.sample_rate_hz,
        organism="human",
        architecture=ARCHITECTURE,
        classes=CLASSES,
        priors=tuple(np.round(priors / priors.sum(), 6).tolist()),
        spared_classes=(OTHER,),
        targets=TARGETS,
        trained_on=tuple(trained_on),
    )
    return networks.export(manifest, folder, HORIZON_FRAMES, TRANSCRIPT_FRAMES)
