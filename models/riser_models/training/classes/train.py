"""From a user's training set to a calibrated, evaluated model of RNA classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from riser_models.bundle import Bundle
from riser_models.bundle.calibration import calibrate
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.errors import InputError
from riser_models.evaluation import Evaluation, evaluate, record, validations
from riser_models.inference.frames import POINT_SAMPLES, points_of
from riser_models.inference.manifest import OTHER, Manifest
from riser_models.inference.targets import CONTROL_RULE, class_names
from riser_models.labelling.holdout import Part
from riser_models.playback import Player
from riser_models.training.classes.bundling import StreamingNetworks
from riser_models.training.classes.fit import BatchSchedule, fit_classifier
from riser_models.training.classes.networks import RnaClassifier
from riser_models.training.classes.sources import RecordedSource, SegmentedRead
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, TrainingSet

CPU_BATCH_READS, GPU_BATCH_READS = 96, 512
DEFAULT_EPOCHS = 40
MIN_STEPS = 150
HORIZON_FRAMES = 256  # A briefly trained model needs more of each read than a shipped one.


def train_classes(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, folder: Path
) -> tuple[Bundle, Evaluation]:
    """Write the bundle to `folder`. The number of steps comes from the request, not from the schedule."""
    manifest = data.manifest(
        request.name,
        architecture=request.architecture,
        organism="as in the training data",
        priors=data.priors,
        targets={name: (name,) for name in data.classes if name != OTHER},
    )
    bundle = (request.trainer or _fine_tune)(data, request, schedule, manifest, folder)
    record_seen_reads(folder, data.seen_read_ids(), request.base_model(data.kit).folder)
    bundle = calibrate(bundle, data.parts["calibration"], data.labels)
    evaluation = evaluate(bundle, list(data.parts["test"]), data.labels)
    return record(bundle, validations(evaluation, "reads held out of training")), evaluation


def _fine_tune(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, manifest: Manifest, folder: Path
) -> Bundle:
    """Train the base model's classifier on the new classes. Its adapter detector is kept unchanged."""
    base = request.base_model(data.kit)
    torch.manual_seed(schedule.seed)
    networks = StreamingNetworks.of(base)
    if request.from_scratch:
        classifier = RnaClassifier(len(data.classes), replace(networks.classifier.shape, regions=()))
    else:
        classifier = _inheriting(data.classes, networks.classifier, base.manifest)
    source, held_out = _segmented(base, data, "train"), _segmented(base, data, "calibration")
    steps = max(DEFAULT_EPOCHS * len(list(data.parts["train"])) // CPU_BATCH_READS, MIN_STEPS)
    batch_reads = CPU_BATCH_READS if schedule.device == "cpu" else GPU_BATCH_READS
    batches = BatchSchedule(batch_reads, frames=56, long_frames=HORIZON_FRAMES, long_every=5)
    fit_classifier(classifier, source, held_out, batches, replace(schedule, steps=request.steps or steps))

    inherited = "adapter detector" if request.from_scratch else "weights"
    origin = f"Started from the {inherited} of {base.manifest.name}"
    manifest = manifest.model_copy(update={"trained_on": (*manifest.trained_on, origin)})
    return replace(networks, classifier=classifier).export(manifest, folder, HORIZON_FRAMES, HORIZON_FRAMES)


def _inheriting(classes: Sequence[str], base: RnaClassifier, manifest: Manifest) -> RnaClassifier:
    """A classifier for `classes` that starts from the base model's weights.

    A class that the base model has by the same name also starts from its outputs, and so needs few reads.
    """
    known = {name.casefold(): members for name, members in class_names(manifest).items()}
    known |= {name.casefold(): (name,) for name in manifest.classes}
    members = [[manifest.classes.index(each) for each in known.get(name.casefold(), ())] for name in classes]
    outputs = [np.flatnonzero(np.isin(base.output_classes, indices)) for indices in members]
    # A class's first inherited output becomes its own, and the others count as its start regions.
    regions = tuple(max(len(rows) - 1, 0) for rows in outputs)
    new = RnaClassifier(len(classes), replace(base.shape, regions=regions))
    new.inherit_hidden_layers(base)
    with torch.no_grad():
        for index, rows in enumerate(outputs):
            if len(rows):
                own = new.output_classes == index
                new.class_head.weight[own] = base.class_head.weight[rows]
                # Training draws each class equally often, whatever its prior was.
                new.class_head.bias[own] = base.class_head.bias[rows].log_softmax(dim=0)
    return new


def _segmented(base: Bundle, data: TrainingSet, part: Part) -> RecordedSource:
    """The part's reads, with their tails located by the base model. Those without a tail are left out."""
    reads = list(data.parts[part])
    segmented = []
    for read, call in zip(reads, Player(base, full_window=True).play(reads, CONTROL_RULE), strict=True):
        if call.tail_start is not None and call.tail_end is not None:
            points = points_of(read.signal_pa).astype(np.float16)
            starts = np.array([call.tail_start, call.tail_end, len(points) * POINT_SAMPLES])
            segmented.append(SegmentedRead(points, starts, class_index=data.class_index(read)))
    if missing := set(data.classes) - {data.classes[read.class_index] for read in segmented}:
        raise InputError(f"too few reads of {', '.join(sorted(missing))} go on past their poly(A) tail")
    return RecordedSource(segmented)
