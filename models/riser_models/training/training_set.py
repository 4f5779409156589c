"""What training starts from: the user's labelled reads, split into three parts, and the model asked for."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from riser_models.bundle import Bundle, default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.inference.architectures.streaming import ARCHITECTURE as STREAMING
from riser_models.inference.manifest import Manifest, require_usable_names
from riser_models.kits import Kit
from riser_models.labelling.holdout import Part, hashed
from riser_models.labels import read_labels
from riser_models.playback import LIVE_SAMPLES
from riser_models.signal_files import SignalRead, read_signals
from riser_models.signal_files.reads import required_kit
from riser_models.training.loop import TrainingSchedule

MIN_READS_PER_CLASS = 20
MAX_READS = 40_000


@dataclass(frozen=True)
class TrainingSet:
    kit: Kit
    classes: tuple[str, ...]
    parts: Mapping[Part, Iterable[SignalRead]]
    labels: Mapping[str, str]  # The class of each read, by its id.
    description: tuple[str, ...]  # Sentences for the model card.

    @property
    def priors(self) -> tuple[float, ...]:
        """Equal, since training draws each class equally often."""
        return (1 / len(self.classes),) * len(self.classes)

    def class_index(self, read: SignalRead) -> int:
        return self.classes.index(self.labels[read.read_id])

    def manifest(self, name: str, **fields: Any) -> Manifest:
        """The start of a manifest for a model trained on these reads."""
        return Manifest(
            name=name,
            kit=self.kit.name,
            sample_rate_hz=self.kit.sample_rate_hz,
            classes=self.classes,
            trained_on=self.description,
            **fields,
        )

    def seen_read_ids(self) -> list[str]:
        """The reads that shape a model's weights or its thresholds."""
        return [read.read_id for read in (*self.parts["train"], *self.parts["calibration"])]

    def fingerprint(self) -> bytes:
        """A digest of the training reads' ids and labels, so that a checkpoint is not resumed on others."""
        labelled = [(read.read_id, self.labels[read.read_id]) for read in self.parts["train"]]
        return hashlib.sha256(repr(labelled).encode()).digest()


# Trains a network, and writes it to the folder as an uncalibrated bundle with this manifest.
Trainer = Callable[[TrainingSet, "TrainingRequest", TrainingSchedule, Manifest, Path], Bundle]


@dataclass(frozen=True)
class TrainingRequest:
    """The model that the user asked for."""

    name: str
    architecture: str = STREAMING
    start_from: str | None = None  # The name or path of a class model. By default, the kit's shipped one.
    from_scratch: bool = False
    steps: int | None = None  # By default, chosen from the number of reads.
    trainer: Trainer | None = None  # For the papers' architectures. None trains the streaming model.

    def base_model(self, kit: Kit) -> Bundle:
        """The class model that training starts from, and that locates the tails in the training reads."""
        base = load_bundle(self.start_from) if self.start_from else default_bundle(kit)
        base.require_chemistry(kit, kit.sample_rate_hz, "the training data")
        if base.manifest.architecture != STREAMING:
            raise InputError(f"cannot start from {base.manifest.name}, which is not a streaming class model")
        return base


def from_reads(inputs: Sequence[Path], table: Path, column: str, kit: Kit | None) -> TrainingSet:
    return from_labels(read_signals(inputs, LIVE_SAMPLES, kit), read_labels(table, column), table, kit)


def from_labels(
    signals: Iterable[SignalRead], labels: Mapping[str, str], table: Path, kit: Kit | None
) -> TrainingSet:
    """Take each class's first reads, up to an equal share of MAX_READS, and split them 80:10:10.

    `table` is the labels' file, for messages. `kit` defaults to that of the reads.
    """
    classes = tuple(sorted(set(labels.values()), key=_numbers_in_order))
    require_usable_names(classes, reserved=("none",))
    if len(classes) < 2:
        raise InputError(f"{table} has only the class {classes[0]}; at least two are needed")
    reads: dict[str, SignalRead] = {}
    found: Counter[str] = Counter()
    for read in signals:
        label = labels.get(read.read_id)
        if label and found[label] < MAX_READS // len(classes) and read.read_id not in reads:
            kit = kit or required_kit(read, f"read {read.read_id}")
            reads[read.read_id] = _of_kit(read, kit)
            found[label] += 1
    if not reads or kit is None:
        raise InputError(f"the labels in {table} match none of the reads; are they of another run?")
    if scarce := [f"{name} has {found[name]}" for name in classes if found[name] < MIN_READS_PER_CLASS]:
        raise InputError(
            f"each class needs at least {MIN_READS_PER_CLASS} reads in the input, but {', '.join(scarce)}; "
            "remove those labels, use a coarser column (--label-column coding), "
            "or name the barcodes used with --barcodes"
        )

    split: dict[Part, list[SignalRead]] = {"train": [], "calibration": [], "test": []}
    for name in classes:  # Split each class separately, so that even the smallest is in every part.
        members = sorted((key for key in reads if labels[key] == name), key=hashed)
        tenth = len(members) // 10
        shares = members[: -2 * tenth], members[-2 * tenth : -tenth], members[-tenth:]
        for part, keys in zip(split, shares, strict=True):
            split[part] += [reads[key] for key in keys]
    signal = "synthetic" if any(read.synthetic for read in reads.values()) else "real"
    counted = ", ".join(f"{found[name]:,} {name}" for name in classes)
    description = f"Four fifths of these {signal} reads, labelled by {table.name}: {counted}"
    return TrainingSet(kit, classes, split, labels, (description,))


def _numbers_in_order(name: str) -> tuple[str, str]:
    """A sort key that puts bc_2 before bc_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name), name


def _of_kit(read: SignalRead, kit: Kit) -> SignalRead:
    """Check that a read is of this kit. Its signal is copied, so that what it was read from can be freed."""
    if read.kit not in (None, kit):
        raise InputError(f"a model serves one kit, here {kit.name}, but read {read.read_id} is of another")
    if not kit.runs_at(read.sample_rate_hz):
        raise InputError(
            f"{kit.name} runs at {kit.sample_rate_hz} Hz, "
            f"but read {read.read_id} has {read.sample_rate_hz:g} Hz"
        )
    return replace(read, kit=kit, adc=read.adc.copy())
