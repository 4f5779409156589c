"""From reads labelled by barcode to a calibrated, evaluated barcode model."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle, export_bundle
from riser_models.errors import InputError
from riser_models.evaluation.evidence import MAX_WRONG_CALLS, MIN_READS_EACH_SIDE
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.architectures.events import ARCHITECTURE, BARCODE_CLASSIFIER_FILE
from riser_models.inference.architectures.streaming import DETECTOR_FILE
from riser_models.inference.barcodes import BARCODE_PRESETS, DEFAULT_PRESET, NONE_OF_THESE
from riser_models.inference.manifest import Manifest, Signal, Validation
from riser_models.kits import Kit
from riser_models.labelling.holdout import Part
from riser_models.playback import BarcodePlayer
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded
from riser_models.training.barcodes.augmentation import AdapterSignals
from riser_models.training.barcodes.network import (
    LEARNING_RATE,
    WEIGHT_DECAY,
    export_classifier,
    fit_classifier,
)
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, TrainingSet

CURVE_TABLE, CURVE_PICTURE = "accuracy_recovery.tsv", "accuracy_recovery.png"
# By default there is one step for each training read, within these limits.
MIN_STEPS, MAX_STEPS = 1500, 40_000
KNOWN_INPUT_CANDIDATES = 32


def train_barcodes(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, folder: Path
) -> Bundle:
    """Write the bundle to `folder`. The number of steps comes from the request, not from the schedule."""
    manifest = data.manifest(
        request.name,
        architecture=ARCHITECTURE,
        task="barcode",
        organism="any",
        targets={name: (name,) for name in data.classes},
        # A model that saw any synthetic read is marked, so that it is refused on real signal.
        synthetic=any(read.synthetic for part in data.parts.values() for read in part),
    )
    return _calibrated((request.trainer or _train_streaming)(data, request, schedule, manifest, folder), data)


def _train_streaming(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, manifest: Manifest, folder: Path
) -> Bundle:
    barcodes, base = data.classes, request.base_model(data.kit)

    def adapters(part: Part) -> AdapterSignals:
        reads = list(data.parts[part])
        return AdapterSignals.of(reads, list(map(data.class_index, reads)), base)

    training = adapters("train")
    if missing := [name for index, name in enumerate(barcodes) if index not in training.barcodes]:
        raise InputError(f"no read of {', '.join(missing)} shows an adapter before a poly(A) tail")
    steps = request.steps or min(max(len(training.barcodes), MIN_STEPS), MAX_STEPS)
    schedule = replace(schedule, steps=steps, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    classifier = fit_classifier(len(barcodes), training, adapters("calibration"), schedule)
    export_classifier(classifier, folder / BARCODE_CLASSIFIER_FILE)
    shutil.copyfile(base.folder / DETECTOR_FILE, folder / DETECTOR_FILE)
    changes = {
        "classes": (*barcodes, NONE_OF_THESE),
        "trained_on": (*manifest.trained_on, f"The adapter detector is that of {base.manifest.name}"),
    }
    return _export(folder, manifest.model_copy(update=changes), data.kit)


def _export(folder: Path, manifest: Manifest, kit: Kit) -> Bundle:
    """The known input is the first synthetic read whose adapter the model finds, never a user's read."""
    for made in SyntheticLibrary(kit, seed=0, barcodes=[1] * 8).draw(KNOWN_INPUT_CANDIDATES):
        read = recorded(made.signal_pa[: made.tail_end], kit, np.random.default_rng(0))
        try:
            return export_bundle(folder, manifest, read.adc, read.offset, read.scale)
        except ValueError:  # The model found no adapter in this read.
            continue
    raise InputError("the model did not learn to recognise an adapter's end; give it more reads or steps")


def _calibrated(bundle: Bundle, data: TrainingSet) -> Bundle:
    """Choose the presets on the calibration reads, and record how they do on the test reads."""
    player = BarcodePlayer(bundle)
    calibration, test = (
        RecoveryCurve.of(player.play(reads), {read.read_id: data.class_index(read) for read in reads})
        for reads in (data.parts["calibration"], data.parts["test"])
    )
    presets = calibration.presets()
    signal: Signal = "synthetic" if bundle.manifest.synthetic else "real"
    source = f"{len(test.truth):,} {signal} reads held out of training"
    (bundle.folder / CURVE_TABLE).write_text(test.table(), "utf-8")
    test.draw(presets, source, bundle.folder / CURVE_PICTURE)
    return bundle.updated(
        default_thresholds={BARCODE_PRESETS[preset]: threshold for preset, threshold in presets.items()},
        validation=_validations(test, presets[DEFAULT_PRESET], data.classes, signal),
        findings=tuple(
            f"Preset {preset} (threshold {threshold:g}), by the labels of {source}: {test.at(threshold)}"
            for preset, threshold in presets.items()
        ),
    )


def _validations(
    test: RecoveryCurve, threshold: float, names: Sequence[str], signal: Signal
) -> tuple[Validation, ...]:
    """An entry for each barcode with enough test reads.

    It passes if few of the reads called as it are wrong, and few of its own reads are called as another.
    """
    entries = []
    for barcode, name in enumerate(names):
        own, point = test.truth == barcode, test.at(threshold, barcode)
        if min(own.sum(), (~own).sum()) < MIN_READS_EACH_SIDE or not point.recovery:
            continue
        miscalled = float(np.mean((test.confidence[own] >= threshold) & (test.likeliest[own] != barcode)))
        accuracy = point.accuracy.value if point.accuracy else 0
        figures = {"accuracy": accuracy, "recovery": point.recovery.value, "target_called_off": miscalled}
        entries.append(
            Validation(
                target=name,
                signal=signal,
                source="reads held out of training",
                target_reads=int(own.sum()),
                other_reads=int((~own).sum()),
                figures={figure: round(value, 4) for figure, value in figures.items()},
                passed=max(1 - accuracy, miscalled) <= MAX_WRONG_CALLS,
            )
        )
    return tuple(entries)
