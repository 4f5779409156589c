"""Rebuilds a shipped class model from the public data: refit the synthesiser, train, calibrate, measure."""

from pathlib import Path

import numpy as np
import torch

from riser_models.bundle import Bundle
from riser_models.bundle.calibration import calibrate
from riser_models.bundle.card import write_card
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.inference.architectures.streaming import ARCHITECTURE
from riser_models.inference.manifest import OTHER, Manifest
from riser_models.kits import RNA002, RNA004
from riser_models.labelling.holdout import part_of
from riser_models.recipes import parameters
from riser_models.recipes.human import CLASSES, TARGETS, TRAINING_SHARES, human_transcripts, mrnas_at
from riser_models.recipes.measurements import measure
from riser_models.recipes.real_ends import hek293t_ends
from riser_models.recipes.real_reads import AlignedRun
from riser_models.recipes.stages import Stage, train_stage, untrained
from riser_models.signal_files import read_signals
from riser_models.synthesis.background import CELL_LINE
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import Transcript, Transcriptome
from riser_models.training.classes.bundling import StreamingNetworks

CALIBRATION_READS, TEST_READS, LNCRNA_READS, HEK293T_READS = 16_000, 4000, 2000, 2000
# The factors by which the trained classes' probabilities are changed. lncRNA is far commoner in training than
# in samples; left so, the model's doubt between lncRNA and mRNA would hide what it knows of rRNA.
CLASS_FACTORS = {"mRNA": 2.0, "ncRNA": 0.1}
HORIZON_FRAMES = {RNA002: 160, RNA004: 160}  # How many frames after the adapter a read is classified for.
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
    "beta-galactosidase reads of LRB-IIMCB/ninetails. The networks started from an RNA002 stage.",
}
_REAL = (
    f"Real reads, {_HELA}, taught segments and bases, but not classes. Their boundaries are model-labelled."
)


def rebuild(stage: Stage, data: Path, work: Path, folder: Path, start_from: Bundle | None = None) -> Bundle:
    """Train all stages, after rewriting the synthesiser's parameters in the package. Resumes from `work`.

    With `start_from`, only the last stage is trained, and that bundle's adapter detector is kept.
    """
    kit, hela = stage.kit, parameters.training_run(data, RNA002)
    real_ends, held_out_ends = hek293t_ends(data)
    for name, ends in hela.ends_by_reference.items():
        real_ends.setdefault(name, []).extend(ends)
    known, unseen_lncrnas = human_transcripts(data / "references", real_ends)
    work.mkdir(parents=True, exist_ok=True)
    networks = _trained(stage, Transcriptome.of(known), hela, data, work, start_from)
    record_seen_reads(folder, _training_read_ids(data), start_from.folder if start_from else None)
    bundle = _exported(networks, stage, start_from, folder)

    def trial(transcripts: list[Transcript], count: int, seed: int) -> TrialReads:
        return TrialReads(kit, Transcriptome.of(transcripts), CLASSES, count, [seed])

    # Most lncRNAs in a user's sample will be new to the model. So half of the genes left out of training set
    # the thresholds, and the other half are scored.
    others = [transcript for transcript in known if CLASSES[transcript.class_index] != "ncRNA"]
    for_thresholds, for_scores = (
        TrialReads(kit, Transcriptome.of(others + genes).with_shares(TRAINING_SHARES), CLASSES, count, [seed])
        for genes, count, seed in (
            (unseen_lncrnas[::2], CALIBRATION_READS, 1),
            (unseen_lncrnas[1::2], TEST_READS, 2),
        )
    )
    bundle = calibrate(bundle, for_thresholds, for_thresholds.labels, CELL_LINE)
    entries, findings = measure(
        bundle,
        data,
        for_scores,
        trial(unseen_lncrnas[1::2], LNCRNA_READS, 3),
        trial(mrnas_at(data / "references", held_out_ends), HEK293T_READS, 4),
    )
    bundle = bundle.updated(validation=tuple(entries), findings=tuple(findings))
    write_card(bundle)
    return bundle


def _trained(
    stage: Stage,
    transcriptome: Transcriptome,
    hela: AlignedRun,
    data: Path,
    work: Path,
    start_from: Bundle | None,
) -> StreamingNetworks:
    if start_from:
        start_from.require_chemistry(stage.kit, stage.kit.sample_rate_hz, f"the recipe {stage.name}")
        inherited = StreamingNetworks.of(start_from)
        networks = torch.nn.ModuleDict({"detector": inherited.detector, "classifier": inherited.classifier})
        needs_reads = stage.uses_real_reads and not stage.weights_file(work).exists()
        train_stage(
            stage,
            networks,
            transcriptome,
            parameters.segmented_reads(RNA002, hela) if needs_reads else [],
            work,
        )
        return inherited
    networks, real_reads = untrained(), parameters.refit_pore(data, RNA002, hela)
    parameters.refit_pore(data, RNA004, parameters.training_run(data, RNA004))
    parameters.refit_background(transcriptome)
    for earlier in stage.lineage:
        train_stage(earlier, networks, transcriptome, real_reads, work)
    return StreamingNetworks(**networks)


def _training_read_ids(data: Path) -> list[str]:
    """The real reads that the networks or the synthesiser were fitted to."""
    reads = read_signals([data / "reads" / f"{run}.pod5" for run in parameters.RUNS.values()], 1)
    return [read.read_id for read in reads if part_of(read.read_id) == "train"]


def _exported(networks: StreamingNetworks, stage: Stage, start_from: Bundle | None, folder: Path) -> Bundle:
    factors = np.array([CLASS_FACTORS.get(name, 1) for name in CLASSES], np.float32)
    networks.classifier.cpu().class_head.bias.data += torch.from_numpy(np.log(factors))
    priors, kit = np.array(TRAINING_SHARES) * factors, stage.kit
    trained_on = [_SEQUENCES, _SIGNAL[kit], *[_REAL] * stage.uses_real_reads]
    if start_from:
        trained_on.append(
            f"Training started from the weights of an earlier {start_from.manifest.name}, whose adapter "
            f"detector is kept, and ran for {stage.classifier_steps:,} steps."
        )
    manifest = Manifest(
        name=stage.name,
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
    return networks.export(manifest, folder, HORIZON_FRAMES[kit])
