"""Makes a bundle whose classes are sets of sequences. Nothing is trained, so it needs no torch."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from riser_models.bundle import CPU, Bundle, default_bundle, export_bundle
from riser_models.errors import InputError
from riser_models.evaluation import Evaluation, evaluate, record, validations
from riser_models.inference.architectures.sequences import SequenceModel, save_sequences
from riser_models.inference.architectures.streaming import DETECTOR_FILE, RNA_CLASSIFIER_FILE
from riser_models.inference.calling import Call, Caller
from riser_models.inference.manifest import OTHER, PRESETS, SEQUENCES_ARCHITECTURE, Manifest
from riser_models.inference.targets import rule_for
from riser_models.kits import Kit
from riser_models.playback import BATCH_READS, LIVE_SAMPLES, feed
from riser_models.sequences import UNKNOWN, SequenceSet
from riser_models.synthesis.background import foreign_sequences
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of

THRESHOLD = 0.9  # Every outcome of matching passes it, so the presets do not differ.
TRIAL_SOURCE = "reads of the sequences and of random ones"


def bundle_sequences(
    classes: Mapping[str, SequenceSet], kit: Kit, name: str, folder: Path, trial_reads: int, seed: int
) -> tuple[Bundle, Evaluation]:
    """Write the bundle to `folder`, and score it on this many synthetic reads."""
    shipped = default_bundle(kit)
    for graph in DETECTOR_FILE, RNA_CLASSIFIER_FILE:
        shutil.copyfile(shipped.folder / graph, folder / graph)
    save_sequences(folder, list(classes.values()))
    priors = (*[0.5 / len(classes)] * len(classes), 0.5)
    manifest = Manifest(
        name=name,
        kit=kit.name,
        sample_rate_hz=kit.sample_rate_hz,
        organism="any",
        architecture=SEQUENCES_ARCHITECTURE,
        settings=shipped.manifest.settings | {"streaming_priors": list(shipped.manifest.priors or ())},
        classes=(*classes, OTHER),
        priors=priors,
        targets={name: (name,) for name in classes},
        default_thresholds=dict.fromkeys(PRESETS, THRESHOLD),
        trained_on=tuple(
            f"Nothing: reads are matched to {sequences.total_bases:,} bases of {name}"
            for name, sequences in classes.items()
        ),
    )
    transcripts = [
        transcript_of(each.bases[each.bases != UNKNOWN][::-1], index, len(each.bases), inside_share=0.5)
        for index, sequences in enumerate(classes.values())
        for each in sequences
    ]
    others = foreign_sequences(np.random.default_rng(seed), 200, 1000)
    transcripts += [transcript_of(bases, len(classes), 1, inside_share=0.5) for bases in others]
    trial = TrialReads(
        kit, Transcriptome.of(transcripts).with_shares(priors), manifest.classes, trial_reads, [seed]
    )
    reads = list(trial)

    # The known answer is the read that matches soonest, which a later release's matching will find too.
    caller = Caller(SequenceModel(folder, manifest, BATCH_READS, CPU), len(priors), LIVE_SAMPLES)
    caller.set_rule(
        np.arange(BATCH_READS), rule_for(manifest, list(classes), THRESHOLD, THRESHOLD, False, False)
    )
    calls = feed(caller, reads[:BATCH_READS], kit.sample_rate_hz // 5, whole_chunks=False)
    delays = {
        index: (call.decided_at_sample or 0) - (call.tail_end or 0)
        for index, call in enumerate(calls)
        if call.call == Call.ON_TARGET
    }
    if not delays:
        raise InputError(
            "no synthetic read of the sequences matches them; they are too short or too repetitive"
        )
    known = reads[min(delays, key=delays.__getitem__)]
    bundle = export_bundle(folder, manifest, known.adc, known.offset, known.scale)
    evaluation = evaluate(bundle, reads, trial.labels)
    return record(bundle, validations(evaluation, TRIAL_SOURCE)), evaluation
