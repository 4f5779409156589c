"""The losses of the adapter detector and the RNA classifier, and the functions that train each.

`context` and `memory` are the outputs of the classifier's first and second LSTM. A frame's segment says
whether it is adapter, tail or transcript.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from riser_models.inference.frames import Segment
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.classes.batches import Batch, BatchStream, batch_of
from riser_models.training.classes.networks import AdapterDetector, RnaClassifier
from riser_models.training.classes.sources import IGNORED, Arrays, Source
from riser_models.training.loop import VALIDATION_STEP, TrainingSchedule, fit, half_precision, optimizers_for

DETECTOR_FRAMES = 128
IDENTIFIED_TRANSCRIPTS = 1024  # The most abundant ones, which the classifier is asked to name in training.
IDENTIFY_EVERY_FRAMES = 8
VALIDATION_BATCHES = 12

Draw = Callable[[int], Arrays]  # From a step's number to its reads.
Loss = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class BatchSchedule:
    """Batch sizes, and the weights of the classifier's extra losses.

    If `long_every` is set, one batch in so many has fewer and longer reads, to teach a long memory.
    """

    reads: int
    frames: int
    long_frames: int = 0
    long_every: int = 0
    bases_weight: float = 1.0
    transcript_weight: float = 0.15

    def size(self, step: int) -> tuple[int, int]:
        """The number of reads and of frames in this step's batch."""
        if not self.long_every or step % self.long_every:
            return self.reads, self.frames
        return self.reads * self.frames // self.long_frames, self.long_frames


STUDENT_BATCHES = BatchSchedule(reads=64, frames=32)


def frame_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of the labelled frames; zero if there are none."""
    losses = cross_entropy(logits.flatten(0, -2).float(), targets.flatten(), reduction="none")
    return losses.sum() / (targets != IGNORED).sum().clamp(min=1)


def class_loss(classifier: RnaClassifier, memory: Tensor, batch: Batch) -> Tensor:
    """Adapter and tail frames get shuffled labels, so that the model cannot learn a class from them."""
    shuffled = batch.classes.roll(len(batch.classes) // 2)
    targets = torch.where(batch.segments == Segment.TRANSCRIPT, batch.classes, shuffled)
    return frame_loss(classifier.class_head(memory), torch.where(batch.segments == IGNORED, IGNORED, targets))


def segment_loss(classifier: RnaClassifier, context: Tensor, batch: Batch) -> Tensor:
    return frame_loss(classifier.segment(context), batch.segments)


def bases_loss(classifier: RnaClassifier, context: Tensor, batch: Batch) -> Tensor:
    return frame_loss(classifier.bases(context).unflatten(-1, (-1, 4)), batch.bases)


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
    transcriptome: Transcriptome | None = None,
) -> float:
    """Train on classes and segments. Returns the best class loss on `held_out`.

    The network also learns to name the bases in the pore and, given a `transcriptome`, the read's transcript.
    Those outputs are never used, but they teach it far more about signal than the class alone.
    """
    network = nn.ModuleDict({"classifier": classifier})
    if transcriptome:
        network["transcript_head"] = _TranscriptHead(classifier, transcriptome)

    def loss(batch: Batch) -> Tensor:
        context, memory, _ = classifier(batch.points)
        total = class_loss(classifier, memory, batch) + 0.5 * segment_loss(classifier, context, batch)
        total = total + batches.bases_weight * bases_loss(classifier, context, batch)
        if transcriptome:
            total = total + batches.transcript_weight * network["transcript_head"](memory, batch)
        return total

    def held_out_loss(batch: Batch) -> Tensor:
        return class_loss(classifier, classifier(batch.points)[1], batch)

    draw, draw_held_out = (partial(_draw, each, batches, schedule.seed) for each in (source, held_out))
    return _fit(network, schedule, draw, loss, validation=(draw_held_out, held_out_loss))


def fit_student(
    student: RnaClassifier, teacher: RnaClassifier, source: Source, schedule: TrainingSchedule
) -> float:
    """Distil a classifier into one with cheaper early layers, by matching the wide layer's activations.

    The student copies every weight whose shape it shares, so the teacher's later layers go on working.
    """
    shapes = {name: value.shape for name, value in student.state_dict().items()}
    alike = {name: value for name, value in teacher.state_dict().items() if value.shape == shapes.get(name)}
    student.load_state_dict(alike, strict=False)
    teacher.to(schedule.device)

    def detected(classifier: RnaClassifier, context: Tensor) -> tuple[Tensor, Tensor]:
        detections = classifier.detect[0](context)
        return detections.float(), classifier.detect[1:](detections).float()

    def loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            wanted = detected(teacher, teacher.encode(batch.points)[0])
        context, _ = student.encode(batch.points)
        total = 0.3 * (segment_loss(student, context, batch) + bases_loss(student, context, batch))
        for found, target in zip(detected(student, context), wanted, strict=True):
            total = total + mse_loss(found, target) / target.var(dim=(0, 1)).mean()
        return total

    return _fit(student, schedule, partial(_draw, source, STUDENT_BATCHES, schedule.seed), loss)


class _TranscriptHead(nn.Module):
    """The loss for naming a read's transcript. Rare transcripts share one label for each class."""

    def __init__(self, classifier: RnaClassifier, transcriptome: Transcriptome) -> None:
        super().__init__()
        abundance = np.bincount(transcriptome.site_transcripts, transcriptome.sites["weight"])
        rank = np.argsort(np.argsort(-abundance))
        labels = np.where(
            rank < IDENTIFIED_TRANSCRIPTS,
            rank + classifier.class_head.out_features,
            transcriptome.class_indices,
        )
        self.labels = nn.Buffer(torch.as_tensor(labels), persistent=False)
        self.linear = nn.Linear(classifier.shape.memory, int(labels.max()) + 1)
        nn.init.zeros_(
            self.linear.weight
        )  # Random weights would disturb a classifier that is already trained.

    def forward(self, memory: Tensor, batch: Batch) -> Tensor:
        asked = slice(IDENTIFY_EVERY_FRAMES - 1, None, IDENTIFY_EVERY_FRAMES)
        known = (batch.segments[asked] != IGNORED) & (batch.transcripts != IGNORED)
        targets = torch.where(known, self.labels[batch.transcripts.clamp(min=0)], IGNORED)
        return frame_loss(self.linear(memory[asked]), targets)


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
