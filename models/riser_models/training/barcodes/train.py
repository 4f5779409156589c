"""From reads labelled by barcode to a calibrated bundle with a held-out report."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.barcode_playback import BarcodePlayer
from riser_models.bundle import Bundle, default_bundle, load_bundle, save_bundle, seal_bundle
from riser_models.errors import InputError
from riser_models.evaluation.evidence import MAX_WRONG_CALLS, MIN_READS_EACH_SIDE
from riser_models.evaluation.recovery import Curve
from riser_models.inference.architectures import streaming
from riser_models.inference.architectures.events import ARCHITECTURE, NAMER_FILE
from riser_models.inference.architectures.streaming import FINDER_FILE
from riser_models.inference.barcodes import BARCODE_PRESETS, DEFAULT_PRESET, NONE_OF_THESE
from riser_models.kits import Kit
from riser_models.manifest import Manifest, Signal, Validation
from riser_models.splits import Part
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded
from riser_models.training.barcodes.lessons import Adapters
from riser_models.training.barcodes.network import LEARNING_RATE, WEIGHT_DECAY, export_namer, fit_namer
from riser_models.training.custom import PUBLISHED_STEPS, Request, labelled_reads
from riser_models.training.loop import Plan
from riser_models.training.material import Material
from riser_models.training.published.train import IMAGE_DEPTHS, train_published

CURVE_TABLE, CURVE_PICTURE = "accuracy_recovery.tsv", "accuracy_recovery.png"
MIN_STEPS, MAX_STEPS = 1500, 40_000  # Between these, one step for each read.
KNOWN_INPUT_CANDIDATES = 32


def train_barcodes(material: Material, request: Request, plan: Plan, folder: Path) -> Bundle:
    """Fill `folder`. The plan's steps give way to the request's, or to what is usual for so many reads."""
    manifest = material.manifest(
        request.name,
        ARCHITECTURE,
        task="barcode",
        organism="any",
        targets={leaf: (leaf,) for leaf in material.leaves},
        # A synthetic model labels no other reads than these, so its pupils are marked too.
        synthetic=any(read.synthetic for part in material.parts.values() for read in part.reads),
    )
    if request.architecture == streaming.ARCHITECTURE:
        bundle = _train_streaming(material, request, plan, manifest, folder)
    elif request.architecture in IMAGE_DEPTHS:
        training, validation = (labelled_reads(material, part) for part in ("train", "calibration"))
        plan = replace(plan, steps=request.steps or PUBLISHED_STEPS)
        bundle = train_published(
            request.architecture, training, validation, manifest, request.published, plan, folder
        )
    else:
        raise InputError(
            f"{request.architecture} never sees the adapter; "
            f"for barcodes choose from streaming, {', '.join(IMAGE_DEPTHS)}"
        )
    return _calibrated(bundle, material)


def _train_streaming(
    material: Material, request: Request, plan: Plan, manifest: Manifest, folder: Path
) -> Bundle:
    kit, barcodes = material.kit, material.leaves
    trunk = load_bundle(request.trunk) if request.trunk else default_bundle(kit)
    trunk.require_chemistry(kit, kit.sample_rate_hz, "the training data")
    if trunk.manifest.architecture != streaming.ARCHITECTURE:
        raise InputError(
            f"training cannot start from {trunk.manifest.name}, which is no streaming class model"
        )

    def adapters(part: Part) -> Adapters:
        reads, truth = list(material.parts[part].reads), _truth(material, part)
        return Adapters.of(reads, [truth[read.read_id] for read in reads], trunk)

    training = adapters("train")
    if missing := [name for index, name in enumerate(barcodes) if index not in training.barcodes]:
        raise InputError(f"no read of {', '.join(missing)} shows an adapter before a poly(A) tail")
    steps = request.steps or min(max(len(training.barcodes), MIN_STEPS), MAX_STEPS)
    plan = replace(plan, steps=steps, learning_rate=LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    export_namer(fit_namer(len(barcodes), training, adapters("calibration"), plan), folder / NAMER_FILE)
    shutil.copyfile(trunk.folder / FINDER_FILE, folder / FINDER_FILE)
    changes = {
        "leaves": (*barcodes, NONE_OF_THESE),
        "trained_on": (*manifest.trained_on, f"The tail finder is that of {trunk.manifest.name}"),
    }
    return _sealed(folder, manifest.model_copy(update=changes), kit)


def _sealed(folder: Path, manifest: Manifest, kit: Kit) -> Bundle:
    """The known input is the first synthetic read whose adapter the model accepts; no user's read is kept."""
    for made in SyntheticLibrary(kit, seed=0, barcodes=[1] * 8).draw(KNOWN_INPUT_CANDIDATES):
        read = recorded(made.signal_pa[: made.tail_end], kit, np.random.default_rng(0))
        try:
            return seal_bundle(folder, manifest, read.adc, read.offset, read.scale)
        except ValueError:
            continue
    raise InputError("the model did not learn to recognise an adapter's end; give it more reads or steps")


def _truth(material: Material, part: Part) -> dict[str, int]:
    members = material.parts[part]
    return {read.read_id: material.leaves.index(members.labels[read.read_id]) for read in members.reads}


def _calibrated(bundle: Bundle, material: Material) -> Bundle:
    player = BarcodePlayer(bundle)
    calibration, test = (
        Curve.of(player.play(material.parts[part].reads), _truth(material, part))
        for part in ("calibration", "test")
    )
    presets = calibration.presets()
    signal: Signal = "synthetic" if bundle.manifest.synthetic else "real"
    source = f"{len(test.truth):,} {signal} reads held out of training"
    (bundle.folder / CURVE_TABLE).write_text(test.table(), "utf-8")
    test.draw(presets, source, bundle.folder / CURVE_PICTURE)
    changes = {
        "default_thresholds": {BARCODE_PRESETS[preset]: threshold for preset, threshold in presets.items()},
        "validation": _validations(test, presets[DEFAULT_PRESET], material.leaves, signal),
        "findings": tuple(
            f"Preset {preset} (threshold {threshold:g}), by the labels of {source}: {test.at(threshold)}"
            for preset, threshold in presets.items()
        ),
    }
    return save_bundle(replace(bundle, manifest=bundle.manifest.model_copy(update=changes)))


def _validations(
    test: Curve, threshold: float, names: Sequence[str], signal: Signal
) -> tuple[Validation, ...]:
    """An entry for each barcode with enough reads. It passes if it seldom gains or loses a read wrongly."""
    entries = []
    for barcode, name in enumerate(names):
        own, point = test.truth == barcode, test.at(threshold, barcode)
        if min(own.sum(), (~own).sum()) < MIN_READS_EACH_SIDE or not point.recovery:
            continue
        lost = float(np.mean((test.confidence[own] >= threshold) & (test.likeliest[own] != barcode)))
        accuracy = point.accuracy.value if point.accuracy else 0
        figures = {"accuracy": accuracy, "recovery": point.recovery.value, "target_called_off": lost}
        entries.append(
            Validation(
                target=name,
                signal=signal,
                source="reads held out of training",
                target_reads=int(own.sum()),
                other_reads=int((~own).sum()),
                figures={figure: round(value, 4) for figure, value in figures.items()},
                passed=max(1 - accuracy, lost) <= MAX_WRONG_CALLS,
            )
        )
    return tuple(entries)
