"""The contents of a bundle's `manifest.json` and `calibration.json`.

A model gives a probability to each of its classes (mRNA, mt_rRNA, ... or barcodes). A target is a named set
of classes that users can select, such as mtRNA.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from riser_models.errors import InputError

FORMAT_VERSION = 2  # Format 1 has no caveats, and no record of the reads trained on.
MAX_CLASSES = 128
SEQUENCES_ARCHITECTURE = "sequences"  # Its classes are matched by sequence, not learnt.
OTHER = "other"  # The class of RNA that is unlike all the rest.
# The JSON keys that differ from their attribute's name.
STORED_KEYS = {
    "classes": "leaves",
    "spared_classes": "spared_leaves",
    "conservative": "wary",
    "threshold_grid": "ladder",
}

Preset = Literal["careful", "balanced"]
PRESETS: tuple[Preset, ...] = get_args(Preset)
Signal = Literal["real", "synthetic"]
Share = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(gt=0.5, le=1)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Stored(BaseModel):
    """The base of everything that a bundle stores as JSON."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Validation(Stored):
    """How well one target was called, with the default preset, on reads that the model never trained on."""

    target: str
    signal: Signal
    source: str  # Which reads these were, in words.
    target_reads: int
    other_reads: int
    figures: dict[str, float] = {}
    passed: bool = True  # A target counts as validated if its last entry on real reads passed.


class Manifest(Stored):
    """What a model is for, how to run it, and what it was trained and validated on."""

    format_version: int = FORMAT_VERSION
    name: str
    task: Literal["class", "barcode"] = "class"
    kit: str
    sample_rate_hz: int
    organism: str
    # The name of the code that runs the bundle's ONNX graphs, and that code's parameters.
    architecture: Annotated[str, Field(pattern=r"^[a-z]\w*$")]
    settings: dict[str, JsonValue] = {}
    classes: tuple[str, ...]
    # Each class's probability before any signal is seen. It is divided out of a target's probability, so that
    # 0.5 means no evidence for rare and common targets alike.
    priors: tuple[Share, ...] | None = None
    # How the probabilities of a target's classes combine: "sum" if they come from one softmax, "max" if each
    # class has its own binary network.
    combine: Literal["sum", "max"] = "sum"
    # Classes of unfamiliar RNA. By default, a read that may be of one of these is not called off target.
    spared_classes: tuple[str, ...] = ()
    targets: dict[str, tuple[str, ...]]  # The classes in each target.
    # Used for the sets of classes that `calibration.json` has no entry for.
    default_thresholds: dict[Preset, Threshold] = {"careful": 0.99, "balanced": 0.9}
    trained_on: tuple[str, ...]  # Sentences for the model card.
    synthetic: bool = False  # Trained on synthetic barcodes, and so refused on real signal.
    validation: tuple[Validation, ...] = ()
    findings: tuple[str, ...] = ()  # Further measurements for the card. They validate no target.
    # Sentences that head the card, and that a user is told on choosing the model.
    caveats: tuple[str, ...] = Field((), exclude_if=lambda caveats: not caveats)
    sha256: dict[FileName, str] = {}  # Of the bundle's other files.

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        used = {name for classes in (*self.targets.values(), self.spared_classes) for name in classes}
        if unknown := used - set(self.classes):
            raise ValueError(f"{', '.join(sorted(unknown))} not among the model's classes")
        if self.priors is not None and len(self.priors) != len(self.classes):
            raise ValueError("there must be one prior for each class")
        return self


class OperatingPoint(Stored):
    """A pair of thresholds, and the share of each class's reads that they call on and off target."""

    on_threshold: Threshold
    off_threshold: Threshold
    called_on: dict[str, Share]
    called_off: dict[str, Share]


class TargetCalibration(Stored):
    """The thresholds for one set of classes, and their measured effect."""

    classes: tuple[str, ...]
    # Whether this was measured with `CallRule.conservative`. Such an entry is stored only if it is preferred,
    # and then comes before the ordinary entry for the same classes.
    conservative: bool = False
    presets: dict[Preset, OperatingPoint]
    # Ascending, with equal on and off thresholds. Gives the expected losses when users set their own
    # threshold.
    threshold_grid: tuple[OperatingPoint, ...]


class Calibration(Stored):
    signal: dict[str, Signal] = {}  # For each class, the kind of reads that it was measured on.
    targets: tuple[TargetCalibration, ...] = ()


def require_usable_names(names: Sequence[str], reserved: Sequence[str]) -> None:
    if len(names) > MAX_CLASSES:
        raise InputError(f"a model takes at most {MAX_CLASSES} classes, not {len(names):,}")
    for name in names:
        if name.casefold() in reserved:
            raise InputError(f"the class name {name!r} has a meaning of its own; choose another")
        if not re.fullmatch(r"\w[\w .+/-]{0,63}", name):
            raise InputError(f"the class name {name!r} must be up to 64 letters, digits, spaces or '_.+/-'")
