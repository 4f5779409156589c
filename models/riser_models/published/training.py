"""Trains any of the papers' five networks on labelled reads, with that paper's preprocessing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from riser_models.arrays import Floats
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.manifest import Manifest
from riser_models.kits import RNA002, Kit
from riser_models.labelling.holdout import Part
from riser_models.published.deeplexicon.networks import MIN_IMAGE_SIZE, bundle_image_network, resnet_v2
from riser_models.published.deeplexicon.preprocessing import (
    MIN_ADAPTER_SAMPLES,
    Segmenter,
    find_adapter,
    gasf_cosines,
    gasf_image,
)
from riser_models.published.riser.networks import WIDTHS, Cnn, ResNet, Tcn, bundle_window_networks
from riser_models.published.riser.preprocessing import Trim, Windowing, scale_window
from riser_models.signal_files import SignalRead
from riser_models.training.loop import TrainingSchedule, fit
from riser_models.training.training_set import TrainingRequest, TrainingSet

# The learning rate and batch size that each network has in its paper.
ARCHITECTURES = {
    "cnn": (1e-4, 32),
    "resnet": (1e-3, 32),
    "tcn": (1e-4, 32),
    "resnet20": (1e-3, 16),
    "resnet56": (1e-3, 16),
}
WINDOW_NETWORKS = {"cnn": Cnn, "resnet": ResNet, "tcn": Tcn}
IMAGE_DEPTHS = {"resnet20": 20, "resnet56": 56}
DEFAULT_STEPS = 20_000
MIN_WINDOW_SECONDS = 0.25
MAX_VALIDATION_READS_PER_CLASS = 250

# Makes one read's window or image when a batch needs it, since all of them might not fit in memory.
Example = Callable[[], Floats | None]
ExamplesByClass = list[list[Example]]


@dataclass(frozen=True)
class PublishedTrainer:
    """The user's options for the papers' networks, and the training that follows them."""

    # For RISER's networks.
    trim: Trim = "detected"
    trim_seconds: float = 2.2  # The fixed trim, also used where no tail is detected.
    window_seconds: float = 4.0
    # For DeePlexiCon's.
    image_size: int = 224
    segmenter: Segmenter = "b_roll"
    # For both. None means the paper's value.
    learning_rate: float | None = None
    batch_size: int | None = None

    def __call__(
        self,
        data: TrainingSet,
        request: TrainingRequest,
        schedule: TrainingSchedule,
        manifest: Manifest,
        folder: Path,
    ) -> Bundle:
        """Train the network that the request names, and write it to `folder` as an uncalibrated bundle."""
        architecture, class_count = request.architecture, len(data.classes)
        if architecture not in ARCHITECTURES:
            raise InputError(f"unknown architecture {architecture!r}; choose from {', '.join(ARCHITECTURES)}")
        if manifest.task == "barcode" and architecture not in IMAGE_DEPTHS:
            raise InputError(
                f"{architecture} never sees the adapter; "
                f"for barcodes choose from streaming, {', '.join(IMAGE_DEPTHS)}"
            )
        learning_rate, batch_size = ARCHITECTURES[architecture]
        schedule = replace(
            schedule, steps=request.steps or DEFAULT_STEPS, learning_rate=self.learning_rate or learning_rate
        )
        batch_size = self.batch_size or batch_size
        manifest = manifest.model_copy(update={"priors": (1 / class_count,) * class_count})

        if architecture in IMAGE_DEPTHS:
            _check_image_options(self, data.kit)
            images = _examples(data, partial(_image_of, self), f"an adapter that {self.segmenter} finds")
            resnet = resnet_v2(IMAGE_DEPTHS[architecture], class_count, self.image_size, schedule.seed)
            _fit(resnet, *images, batch_size, schedule)
            return bundle_image_network(resnet, self.segmenter, manifest, folder)

        windowing = _windowing(architecture, self, data.kit)
        need = f"{self.window_seconds:g} s of signal after the trim"
        windows = _examples(data, partial(_window_of, windowing), need)
        torch.manual_seed(schedule.seed)
        network = WINDOW_NETWORKS[architecture](class_count)
        _fit(network, *windows, batch_size, schedule)
        return bundle_window_networks([network], windowing, manifest, folder)


def _windowing(architecture: str, options: PublishedTrainer, kit: Kit) -> Windowing:
    if options.trim not in get_args(Trim):
        raise InputError(f"unknown trim {options.trim!r}; choose from {', '.join(get_args(Trim))}")
    cnn_seconds = 2 ** len(WIDTHS) / kit.sample_rate_hz  # Each of its layers halves the length.
    shortest = cnn_seconds if architecture == "cnn" else MIN_WINDOW_SECONDS
    if not options.window_seconds >= shortest:
        raise InputError(f"{architecture} needs a window of at least {shortest + 0.005:.2f} s on {kit.name}")
    if not 0 <= options.trim_seconds <= kit.max_age_seconds - options.window_seconds:
        raise InputError(
            f"the trim cannot be negative, and with the window it must fit in the "
            f"{kit.max_age_seconds:g} s within which an {kit.name} read is called"
        )
    trim, window = (
        round(time * kit.sample_rate_hz) for time in (options.trim_seconds, options.window_seconds)
    )
    return Windowing(trim=options.trim, trim_samples=trim, min_samples=window, max_samples=window)


def _check_image_options(options: PublishedTrainer, kit: Kit) -> None:
    if kit != RNA002:
        raise InputError(
            f"DeePlexiCon's segmenters miss the short adapter of {kit.name}; use the streaming network"
        )
    if options.segmenter not in get_args(Segmenter):
        raise InputError(
            f"unknown segmenter {options.segmenter!r}; choose from {', '.join(get_args(Segmenter))}"
        )
    if not MIN_IMAGE_SIZE <= options.image_size <= MIN_ADAPTER_SAMPLES:
        raise InputError(f"the image size must lie between {MIN_IMAGE_SIZE} and {MIN_ADAPTER_SAMPLES}")


def _window_of(windowing: Windowing, read: SignalRead) -> Example | None:
    span = windowing.span(len(read.adc), windowing.tail(read.adc[: windowing.search_samples]))
    if span is None or scale_window(read.adc[span]) is None:
        return None
    return partial(scale_window, read.adc[span])


def _image_of(options: PublishedTrainer, read: SignalRead) -> Example | None:
    adapter = find_adapter(options.segmenter, read.adc, read.offset)
    cosines = gasf_cosines(read.adc[adapter], options.image_size) if adapter else None
    return None if cosines is None else partial(gasf_image, cosines)


def _examples(
    data: TrainingSet, prepare: Callable[[SignalRead], Example | None], need: str
) -> tuple[ExamplesByClass, ExamplesByClass]:
    """For training and for validation. `need` tells the user what a read must have to be usable."""

    def of_part(part: Part, purpose: str) -> ExamplesByClass:
        examples: ExamplesByClass = [[] for _ in data.classes]
        for read in data.parts[part]:
            if example := prepare(read):
                examples[data.class_index(read)].append(example)
        if empty := [name for name, found in zip(data.classes, examples, strict=True) if not found]:
            raise InputError(f"no {purpose} read of {', '.join(empty)} has {need}")
        return examples

    return of_part("train", "training"), of_part("calibration", "validation")


def _fit(
    network: nn.Module,
    training: ExamplesByClass,
    validation: ExamplesByClass,
    batch_size: int,
    schedule: TrainingSchedule,
) -> None:
    """Classes are drawn equally often, as in both papers."""
    device = schedule.device
    network.to(device)

    def summed_loss(examples: Sequence[Example], labels: Sequence[int]) -> Tensor:
        inputs = torch.from_numpy(np.array([example() for example in examples])).to(device)
        return cross_entropy(network(inputs), torch.tensor(labels, device=device), reduction="sum")

    def next_loss(step: int) -> Tensor:
        rng = np.random.default_rng([schedule.seed, step])
        labels = rng.integers(len(training), size=batch_size).tolist()
        examples = [training[label][rng.integers(len(training[label]))] for label in labels]
        return summed_loss(examples, labels) / batch_size

    def validate() -> float:
        total = 0.0
        for label, examples in enumerate(validation):
            used = examples[:MAX_VALIDATION_READS_PER_CLASS]
            for start in range(0, len(used), batch_size):
                batch = used[start : start + batch_size]
                total += summed_loss(batch, [label] * len(batch)).item() / len(used)
        return total / len(validation)

    fit(network, next_loss, validate, schedule)
