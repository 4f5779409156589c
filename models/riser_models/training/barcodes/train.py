"""From reads labelled by barcode to a calibrated, evaluated barcode model."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle, export_bundle
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.errors import InputError
from riser_models.evaluation.evidence import MAX_WRONG_CALLS, MIN_READS_EACH_SIDE
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.architectures.events import ARCHITECTURE, BARCODE_CLASSIFIER_FILE
from riser_models.inference.architectures.streaming import DETECTOR_FILE
from riser_models.inference.barcodes import BARCODE_PRESETS, DEFAULT_PRESET, NONE_OF_THESE
from riser_models.inference.manifest import Manifest, Preset, Signal, Validation
from riser_models.kits import Kit
from riser_models.labelling.holdout import Part
from riser_models.playback import BarcodePlayer
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded
from riser_models.training.barcodes.adapters import Adapter, find_adapters
from riser_models.training.barcodes.augmentation import AdapterSignals
from riser_models.training.barcodes.label_check import without_doubtful
from riser_models.training.barcodes.network import (
    LEARNING_RATE,
    WEIGHT_DECAY,
    export_classifier,
    fit_classifier,
)
from riser_models.training.barcodes.splicing import with_spliced
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, TrainingSet

CURVE_TABLE, CURVE_PICTURE = "accuracy_recovery.tsv", "accuracy_recovery.png"
# By default there is one step for each training read, within these limits.
MIN_STEPS, MAX_STEPS = 1500, 40_000
WANTED_READS = 3000  # A barcode with fewer is brought up to this many by splicing.
KNOWN_INPUT_CANDIDATES = 32
# With fewer calibration reads, luck would decide when training stops and where the thresholds lie. Training
# then runs to its end, and the presets are fixed.
MIN_CALIBRATION_READS = 100
FIXED_PRESETS = {"accuracy": 0.75, "recovery": 0.501}


def train_barcodes(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, folder: Path
) -> Bundle:
    """Write the bundle to `folder`. The number of steps comes from the request, not from the schedule."""
    return _calibrated(fit_barcodes(data, request, schedule, folder), data)


def fit_barcodes(
    data: TrainingSet, request: TrainingRequest, schedule: TrainingSchedule, folder: Path
) -> Bundle:
    """As `train_barcodes`, but with the fixed presets and no test."""
    manifest = data.manifest(
        request.name,
        architecture=ARCHITECTURE,
        task="barcode",
        organism="any",
        targets={name: (name,) for name in data.classes},
        # A model that saw any synthetic read is marked, so that it is refused on real signal.
        synthetic=any(read.synthetic for part in data.parts.values() for read in part),
    )
    bundle = (request.trainer or train_streaming)(data, request, schedule, manifest, folder)
    record_seen_reads(folder, data.seen_read_ids(), request.base_model(data.kit).folder)
    return bundle.updated(default_thresholds=_stored(FIXED_PRESETS))


def _stored(presets: Mapping[str, float]) -> dict[Preset, float]:
    return {BARCODE_PRESETS[preset]: threshold for preset, threshold in presets.items()}


def train_streaming(
    data: TrainingSet,
    request: TrainingRequest,
    schedule: TrainingSchedule,
    manifest: Manifest,
    folder: Path,
    unknown_weight: float = 1,
) -> Bundle:
    """Train our own barcode classifier, and write it to `folder` as an uncalibrated bundle.

    With an `unknown_weight` under 1, more reads get a call, including more reads of unknown barcodes.
    """
    barcodes, base = data.classes, request.base_model(data.kit)

    def adapters(part: Part) -> list[Adapter]:
        reads = list(data.parts[part])
        return find_adapters(reads, list(map(data.class_index, reads)), base)

    real = adapters("train")
    if missing := set(barcodes) - {barcodes[adapter.barcode] for adapter in real}:
        raise InputError(f"no read of {', '.join(sorted(missing))} shows an adapter before a poly(A) tail")
    steps = request.steps or min(max(len(real), MIN_STEPS), MAX_STEPS)
    # A short training cannot use many spliced reads.
    wanted = min(WANTED_READS, 2 * steps)
    rng = np.random.default_rng(schedule.seed)
    training = AdapterSignals.of(with_spliced(without_doubtful(real, rng), wanted, rng), data.kit)
    schedule = replace(schedule, steps=steps, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    held_out = AdapterSignals.of(adapters("calibration"), data.kit) if _can_calibrate(data) else training
    classifier = fit_classifier(len(barcodes), training, held_out, schedule)
    export_classifier(classifier, folder / BARCODE_CLASSIFIER_FILE, unknown_weight)
    shutil.copyfile(base.folder / DETECTOR_FILE, folder / DETECTOR_FILE)
    changes = {
        "classes": (*barcodes, NONE_OF_THESE),
        "trained_on": (*manifest.trained_on, f"The adapter detector is that of {base.manifest.name}"),
    }
    return _export(folder, manifest.model_copy(update=changes), data.kit)


def _can_calibrate(data: TrainingSet) -> bool:
    return len(list(data.parts["calibration"])) >= MIN_CALIBRATION_READS


def _export(folder: Path, manifest: Manifest, kit: Kit) -> Bundle:
    """Complete the bundle. Its test read is synthetic, so that none of the user's reads is stored."""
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
    presets = calibration.presets() if _can_calibrate(data) else FIXED_PRESETS
    signal: Signal = "synthetic" if bundle.manifest.synthetic else "real"
    source = f"{len(test.truth):,} {signal} reads held out of training"
    (bundle.folder / CURVE_TABLE).write_text(test.table(), "utf-8")
    test.draw(presets, source, bundle.folder / CURVE_PICTURE)
    return bundle.updated(
        default_thresholds=_stored(presets),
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
