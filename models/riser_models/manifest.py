"""The stored form of a bundle: `manifest.json` and `calibration.json`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

FORMAT_VERSION = 1
OTHER = "other"

Preset = Literal["careful", "balanced"]
PRESETS: tuple[Preset, ...] = get_args(Preset)
Signal = Literal["real", "synthetic"]
Share = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(gt=0.5, le=1)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Validation(Stored):
    """How one target fared, under the default preset, on reads that played no part in making the model."""

    target: str
    signal: Signal
    source: str
    target_reads: int
    other_reads: int
    figures: dict[str, float] = {}
    passed: bool = True  # A failure on real reads withdraws the evidence before it.


class Manifest(Stored):
    format_version: int = FORMAT_VERSION
    name: str
    task: Literal["class", "barcode"] = "class"
    kit: str
    sample_rate_hz: int
    organism: str
    # Which architecture runs the graphs, and the settings that it needs.
    architecture: Annotated[str, Field(pattern=r"^[a-z]\w*$")]
    settings: dict[str, JsonValue] = {}
    leaves: tuple[str, ...]
    # The model's belief before any signal. With it, 0.5 means "no idea" for rare and common targets alike.
    priors: tuple[Share, ...] | None = None
    # "sum" for one softmax; "max" where each leaf has a yes-or-no network of its own.
    combine: Literal["sum", "max"] = "sum"
    # Leaves for RNA that the model does not know, which is never called off target by default.
    spared_leaves: tuple[str, ...] = ()
    targets: dict[str, tuple[str, ...]]
    # For sets of leaves that the calibration does not cover.
    default_thresholds: dict[Preset, Threshold] = {"careful": 0.99, "balanced": 0.9}
    trained_on: tuple[str, ...]
    synthetic: bool = False  # Trained on synthetic barcodes, and so refused on real signal.
    validation: tuple[Validation, ...] = ()
    findings: tuple[str, ...] = ()  # Measurements for the card that are no evidence for any one target.
    sha256: dict[FileName, str] = {}

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        used = {leaf for leaves in (*self.targets.values(), self.spared_leaves) for leaf in leaves}
        if unknown := used - set(self.leaves):
            raise ValueError(f"{', '.join(sorted(unknown))} not among the leaves")
        if self.priors is not None and len(self.priors) != len(self.leaves):
            raise ValueError("there must be one prior for each leaf")
        return self


class OperatingPoint(Stored):
    """A pair of thresholds, and the share of each leaf's reads that they call on and off target."""

    on_threshold: Threshold
    off_threshold: Threshold
    called_on: dict[str, Share]
    called_off: dict[str, Share]


class TargetCalibration(Stored):
    leaves: tuple[str, ...]
    wary: bool = False  # See CallRule. Where a wary entry is preferred, it comes before the plain one.
    presets: dict[Preset, OperatingPoint]
    ladder: tuple[OperatingPoint, ...]  # Equal thresholds, ascending: for users who choose their own.


class Calibration(Stored):
    signal: dict[str, Signal] = {}  # What each leaf's shares were measured on.
    targets: tuple[TargetCalibration, ...] = ()
