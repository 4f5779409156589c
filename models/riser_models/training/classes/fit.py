"""The losses of the adapter detector and the RNA classifier, and the functions that train each.

A frame's segment says whether it is adapter, tail or transcript.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from riser_models.inference.frames import Segment
from riser_models.training.classes.batches import Batch, BatchStream, batch_of
from riser_models.training.classes.networks import AdapterDetector, RnaClassifier
from riser_models.training.classes.sources import IGNORED, Arrays, Source
from riser_models.training.loop import VALIDATION_STEP, TrainingSchedule, fit, half_precision, optimizers_for

DETECTOR_FRAMES = 128
BASES_WEIGHT = 0.5  # Of the loss on the bases in the pore, against the other losses.
VALIDATION_BATCHES = 12

Draw = Callable[[int], Arrays]  # From a step's number to its reads.
Loss = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class BatchSchedule:
    """The size of batches. One in `long_every`, if set, has fewer and longer reads, to train long memory."""

    reads: int
    frames: int
    long_frames: int = 0
    long_every: int = 0
    region_weight: float = 1  # Of the loss for naming the start region, where that for the class is 1.

    def size(self, step: int) -> tuple[int, int]:
        """The number of reads and of frames in this step's batch."""
        if not self.long_every or step % self.long_every:
            return self.reads, self.frames
        return self.reads * self.frames // self.long_frames, self.long_frames


def frame_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of the labelled frames; zero if there are none."""
    losses = cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="none")
    return losses.sum() / (targets != IGNORED).sum().clamp(min=1)


def class_loss(classifier: RnaClassifier, logits: Tensor, batch: Batch, any_of: Sequence[int] = ()) -> Tensor:
    """The label after the last class means that the read is of one of the classes `any_of`."""
    probabilities = classifier.class_probabilities(logits)
    either = probabilities[..., list(any_of)].sum(dim=-1, keepdim=True)
    log_probabilities = (torch.cat([probabilities, either], dim=-1) + 1e-9).log()
    return frame_loss(log_probabilities, _pool_labels(classifier, batch, batch.classes))


def _pool_labels(classifier: RnaClassifier, batch: Batch, labels: Tensor) -> Tensor:
    """Adapter and tail frames get other reads' labels, so that the model cannot learn a class from them."""
    pooled = classifier.shape.pooled_frames
    segments = batch.segments[pooled - 1 :: pooled]
    targets = torch.where(segments == Segment.TRANSCRIPT, labels, labels.roll(len(labels) // 2))
    return torch.where(segments == IGNORED, IGNORED, targets)


def fit_detector(detector: AdapterDetector, source: Source, reads: int, schedule: TrainingSchedule) -> float:
    def loss(batch: Batch) -> Tensor:
        return frame_loss(detector(batch.points[:, 1:])[0], batch.segments)

    draw = partial(_draw, source, BatchSchedule(reads, DETECTOR_FRAMES), schedule.seed, handed_over=False)
    return _fit(detector, schedule, draw, loss)


def fit_classifier(
    classifier: RnaClassifier,
    source: Source,
    held_out: Source,
    batches: BatchSchedule,
    schedule: TrainingSchedule,
    any_of: Sequence[int] = (),
) -> float:
    """Train on classes, start regions and segments. Returns the best class loss on `held_out`.

    The network also learns to name the bases in the pore. That output is never used, but it teaches the early
    layers far more about signal than the class alone.
    """

    def loss(batch: Batch) -> Tensor:
        context, logits, _ = classifier(batch.points)
        return (
            class_loss(classifier, logits, batch, any_of)
            + batches.region_weight * frame_loss(logits, _pool_labels(classifier, batch, batch.outputs))
            + frame_loss(classifier.segment(context), batch.segments)
            + BASES_WEIGHT * frame_loss(classifier.bases(context).unflatten(-1, (-1, 4)), batch.bases)
        )

    def held_out_loss(batch: Batch) -> Tensor:
        return class_loss(classifier, classifier(batch.points)[1], batch)

    draw, draw_held_out = (partial(_draw, each, batches, schedule.seed) for each in (source, held_out))
    return _fit(classifier, schedule, draw, loss, validation=(draw_held_out, held_out_loss))


def _draw(source: Source, batches: BatchSchedule, seed: int, step: int, handed_over: bool = True) -> Arrays:
    return source.arrays(np.random.default_rng([seed, step]), *batches.size(step), handed_over)


def _fit(
    network: nn.Module,
    schedule: TrainingSchedule,
    draw: Draw,
    loss: Loss,
    validation: tuple[Draw, Loss] | None = None,
) -> float:
    """Unless `validation` is given, the network is validated by the training loss on fresh draws."""
    draw_held_out, held_out_loss = validation or (draw, loss)
    network.to(schedule.device)
    stream = BatchStream(draw, schedule.device)
    torch.manual_seed(schedule.seed)
    steps = range(VALIDATION_STEP, VALIDATION_STEP + VALIDATION_BATCHES)
    held_out = [batch_of(draw_held_out(step), schedule.device) for step in steps]

    def next_loss(step: int) -> Tensor:
        batch = stream(step)
        with half_precision(schedule.device):
            return loss(batch)

    def validate() -> float:
        return float(np.mean([held_out_loss(batch).item() for batch in held_out]))

    return fit(network, next_loss, validate, schedule, optimizers_for(network, schedule))
