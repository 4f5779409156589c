"""Rebuilds a shipped class model from the public data: refit the synthesiser, train, calibrate, measure."""

from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle
from riser_models.bundle.calibration import calibrate
from riser_models.bundle.card import write_card
from riser_models.inference.architectures.streaming import ARCHITECTURE
from riser_models.inference.manifest import OTHER, Manifest
from riser_models.kits import KITS, RNA002, RNA004
from riser_models.recipes import parameters
from riser_models.recipes.human import CLASSES, PRIORS, TARGETS, human_transcripts
from riser_models.recipes.measurements import measure
from riser_models.recipes.stages import Stage, train_stage, untrained
from riser_models.synthesis.background import CELL_LINE
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.bundling import StreamingNetworks

CALIBRATION_READS, TEST_READS, LNCRNA_READS = 20_000, 4000, 2000
NCRNA_DISCOUNT = 0.25
_SEQUENCES = (
    "Synthetic reads of RefSeq mRNAs (through dm3loc); lncRNAs and small RNAs from RNAlight, "
    "LncLocFormer and CRSSANT; chrM from minimap2; 45S rRNA and the yeast ENO2 control from "
    "RNA004-Manuscript; and made-up species. "
    "Abundance follows the Human Protein Atlas (HeLa, HEK293, K562) and the HeLa training reads."
)
_HELA = "the training part (40%) of the HeLa reads of yulab2021/ac4Cnet"
_SIGNAL = {
    RNA002: f"The synthesiser started from the 5-mer table of hasindu2008/f5c and was fitted to {_HELA}.",
    RNA004: "The synthesiser started from ONT's 9-mer table and was fitted to the training part (40%) of the "
    "beta-galactosidase reads of LRB-IIMCB/ninetails. The networks started from an RNA002 stage.",
}
_REAL = (
    f"Real reads, {_HELA}, taught segments and bases, but not classes. Their boundaries are model-labelled."
)


def rebuild(stage: Stage, data: Path, work: Path, folder: Path) -> Bundle:
    """Also rewrites the synthesiser's parameters in the package. Training resumes from `work`."""
    runs = {kit: parameters.training_run(data, kit) for kit in KITS}
    real_reads = {kit: parameters.refit_pore(data, kit, run) for kit, run in runs.items()}
    known, unseen_lncrnas = human_transcripts(data / "references", runs[RNA002].ends_by_reference)
    transcriptome = Transcriptome.of(known).with_shares(PRIORS)
    parameters.refit_background(transcriptome)

    work.mkdir(parents=True, exist_ok=True)
    networks = untrained()
    for earlier in stage.lineage:
        train_stage(earlier, networks, transcriptome, real_reads[earlier.kit], work)

    # lncRNA is far commoner in training than in samples. Without this correction, the model's doubt between
    # lncRNA and mRNA would hide what it knows of rRNA.
    ncrna = CLASSES.index("ncRNA")
    finished, priors = StreamingNetworks(**networks), np.array(PRIORS)
    finished.classifier.class_head.bias.data[ncrna] += np.log(NCRNA_DISCOUNT)
    priors[ncrna] *= NCRNA_DISCOUNT

    kit = stage.kit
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
        trained_on=(_SEQUENCES, _SIGNAL[kit], *[_REAL] * stage.uses_real_reads),
    )
    bundle = finished.export(manifest, folder)
    if stage.left_out:  # Such a model is only a starting point for training.
        return bundle

    # Most lncRNAs in a user's sample will be new to the model, so calibrate ncRNA only on genes left out of
    # training.
    others = [transcript for transcript in known if transcript.class_index != ncrna]
    for_thresholds = Transcriptome.of([*others, *unseen_lncrnas[::2]]).with_shares(PRIORS)
    trial = TrialReads(kit, for_thresholds, CLASSES, CALIBRATION_READS, [1])
    bundle = calibrate(bundle, trial, trial.labels, CELL_LINE)
    entries, findings = measure(
        bundle,
        data,
        TrialReads(kit, transcriptome, CLASSES, TEST_READS, [2]),
        TrialReads(kit, Transcriptome.of(unseen_lncrnas[1::2]), CLASSES, LNCRNA_READS, [3]),
    )
    bundle = bundle.updated(validation=tuple(entries), findings=tuple(findings))
    write_card(bundle)
    return bundle
