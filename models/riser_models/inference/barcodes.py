"""Calls barcodes with the same `Caller` that calls RNA classes.

A barcode model gives one set of probabilities for each read, when the poly(A) tail starts. A read is
unclassified if no barcode reaches the threshold, or if no adapter is found.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.errors import InputError
from riser_models.inference.calling import Call, Caller, CallRule

if TYPE_CHECKING:  # `riser split` imports only the constants below, and starts sooner without pydantic.
    from riser_models.inference.manifest import Manifest, Preset

MAX_BARCODES = 96
UNCLASSIFIED = -1
UNCLASSIFIED_NAME = "unclassified"
NONE_OF_THESE = "none"  # The last class of a trained model: an adapter with a barcode that it does not know.
DEFAULT_PRESET = "accuracy"
# The key under which a manifest's `default_thresholds` stores each barcode preset.
BARCODE_PRESETS: dict[str, Preset] = {"accuracy": "careful", "recovery": "balanced"}


def barcode_names(manifest: Manifest) -> tuple[str, ...]:
    """The model's barcodes, in index order. Refuses a model of RNA classes."""
    if manifest.task != "barcode":
        raise InputError(f"model {manifest.name} tells RNA classes apart, not barcodes")
    return manifest.classes[:-1] if manifest.classes[-1] == NONE_OF_THESE else manifest.classes


def barcode_indices(manifest: Manifest, names: Sequence[str]) -> tuple[int, ...]:
    """The indices of the barcodes that a user names, in any letter case."""
    known = barcode_names(manifest)
    index_of = {name.casefold(): index for index, name in enumerate(known)}
    if unknown := [name for name in names if name.strip().casefold() not in index_of]:
        raise InputError(f"unknown barcode {unknown[0]!r}; {manifest.name} knows {', '.join(known)}")
    return tuple(index_of[name.strip().casefold()] for name in names)


def barcode_rule(
    manifest: Manifest, preset: str = DEFAULT_PRESET, threshold: float | None = None
) -> CallRule:
    """A read is called once its likeliest barcode reaches the threshold, which overrides the preset's."""
    barcodes = tuple(range(len(barcode_names(manifest))))
    if preset.lower() not in BARCODE_PRESETS:
        raise InputError(f"unknown barcode preset {preset!r}; choose from {', '.join(BARCODE_PRESETS)}")
    if threshold is None:
        threshold = manifest.default_thresholds[BARCODE_PRESETS[preset.lower()]]
    elif not 0.5 <= threshold < 1:
        raise InputError(f"the threshold must be at least 0.5 and below 1, not {threshold:g}")
    return CallRule(barcodes, threshold, off_threshold=np.inf, classes_exclusive=False)


def barcode_calls(caller: Caller, slots: Ints) -> tuple[Ints, Floats]:
    """Each slot's barcode index or UNCLASSIFIED, and the probability of its likeliest barcode.

    The probability is NaN until the adapter is found. A call is final once `advance` has returned its slot.
    """
    likeliest = caller.class_probabilities[slots].argmax(axis=1)
    return np.where(caller.call[slots] == Call.ON_TARGET, likeliest, UNCLASSIFIED), caller.probability[slots]


def share_adapter_detector(class_caller: Caller, barcode_caller: Caller) -> None:
    """Let the barcode model reuse the class model's adapter detection, if both have the same detector.

    Calls do not change. Work is saved only on reads that have the same slot in both callers, and only if the
    class caller is begun and advanced first.
    """
    if follow := getattr(barcode_caller.model, "follow", None):
        follow(class_caller.model)


def refuse_synthetic_model(manifest: Manifest, signal_is_synthetic: bool, source: str) -> None:
    """Refuse a model of synthetic barcodes on real signal. `source` names that signal in the message.

    The signal itself must be marked as synthetic. A simulated device is not enough: it may replay real reads.
    """
    if manifest.synthetic and not signal_is_synthetic:
        raise InputError(
            f"model {manifest.name} was trained on synthetic barcodes, so it is refused on {source}, which "
            "is not marked as synthetic; train on real reads of your barcodes, or import DeePlexiCon's model"
        )
