"""Trains the finder and the reader on batches of reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from riser_models.inference.frames import Segment
from riser_models.synthesis.transcriptome import Transcriptome
from riser_models.training.batches import Batch, BatchStream, batch_of
from riser_models.training.loop import Plan, fit, half_precision
from riser_models.training.networks import Finder, Reader
from riser_models.training.sources import IGNORED, Arrays, Source

FINDER_FRAMES = 128
PUPIL_READS, PUPIL_FRAMES = 64, 32
NAMED_TRANSCRIPTS = 1024
NAMING_STRIDE_FRAMES = 8
VALIDATION_STREAM = 1 << 40  # No step has this number.


@dataclass(frozen=True)
class Diet:
    """Most steps take many short reads. Every few steps, fewer and longer ones teach a long memory."""

    reads: int
    frames: int = 80
    long_frames: int = 160
    long_every: int = 4
    bases_weight: float = 1.0
    naming_weight: float = 0.15

    def size(self, step: int) -> tuple[int, int]:
        if step % self.long_every:
            return self.reads, self.frames
        return self.reads * self.frames // self.long_frames, self.long_frames


def frame_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of the labelled frames; zero if there are none."""
    losses = cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), reduction="none")
    return losses.sum() / (labels != IGNORED).sum().clamp(min=1)


def leaf_loss(reader: Reader, memory: Tensor, batch: Batch) -> Tensor:
    """Before the transcript, reads take the classes of others, so that no adapter can seem to tell one."""
    borrowed = batch.leaves.roll(len(batch.leaves) // 2)
    labels = torch.where(batch.segments == Segment.TRANSCRIPT, batch.leaves, borrowed)
    return frame_loss(reader.leaf(memory), torch.where(batch.segments == IGNORED, IGNORED, labels))


def bases_loss(reader: Reader, context: Tensor, batch: Batch) -> Tensor:
    return frame_loss(reader.bases(context).unflatten(-1, (-1, 4)), batch.bases)


def optimizers_for(network: nn.Module, plan: Plan) -> list[torch.optim.Optimizer]:
    """Muon for the inner matrices, which learn several times faster with it, and AdamW for the rest."""
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    inner = [
        name for name, p in trainable.items() if p.ndim == 2 and min(p.shape) >= 32 and "namer" not in name
    ]
    matrices = [trainable.pop(name) for name in inner]
    return [
        torch.optim.Muon(matrices, plan.learning_rate, plan.weight_decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(trainable.values(), plan.learning_rate, (0.9, 0.98), weight_decay=0),
    ]


def fit_finder(finder: Finder, source: Source, reads: int, plan: Plan) -> float:
    def make(step: int) -> Arrays:
        return source.arrays(np.random.default_rng([plan.seed, step]), reads, FINDER_FRAMES, False)

    def loss(batch: Batch) -> Tensor:
        return frame_loss(finder(batch.points[:, 1:])[0], batch.segments)

    return _fit(finder.to(plan.device), (make, loss), (make, loss), plan)


def fit_reader(
    reader: Reader,
    source: Source,
    held_out: Source,
    diet: Diet,
    plan: Plan,
    named: Transcriptome | None = None,
) -> float:
    """Beside the class, the reader is asked for the bases passing and, if `named`, which transcript it is.

    Neither answer is used afterwards, but each says far more about a read than its class does.
    """
    network = nn.ModuleDict({"reader": reader})
    if named:
        network["namer"] = _Namer(reader, named)

    def make(source: Source, step: int) -> Arrays:
        return source.arrays(np.random.default_rng([plan.seed, step]), *diet.size(step), True)

    def loss(batch: Batch) -> Tensor:
        context, memory, _ = reader(batch.points)
        total = leaf_loss(reader, memory, batch) + 0.5 * frame_loss(reader.segment(context), batch.segments)
        total = total + diet.bases_weight * bases_loss(reader, context, batch)
        return total + diet.naming_weight * network["namer"](memory, batch) if named else total

    def held_out_loss(batch: Batch) -> Tensor:
        return leaf_loss(reader, reader(batch.points)[1], batch)

    return _fit(
        network.to(plan.device), (partial(make, source), loss), (partial(make, held_out), held_out_loss), plan
    )


def fit_pupil(pupil: Reader, teacher: Reader, source: Source, plan: Plan) -> float:
    """Teach a reader with a cheaper front to set off the teacher's detectors, and so to share its memory."""
    shapes = {name: value.shape for name, value in pupil.state_dict().items()}
    alike = {name: value for name, value in teacher.state_dict().items() if value.shape == shapes.get(name)}
    pupil.load_state_dict(alike, strict=False)
    teacher.to(plan.device)

    def make(step: int) -> Arrays:
        return source.arrays(np.random.default_rng([plan.seed, step]), PUPIL_READS, PUPIL_FRAMES, True)

    def detected(reader: Reader, context: Tensor) -> tuple[Tensor, Tensor]:
        detections = reader.detect[0](context)
        return detections.float(), reader.detect[1:](detections).float()

    def loss(batch: Batch) -> Tensor:
        with torch.no_grad():
            wanted = detected(teacher, teacher.hear(batch.points)[0])
        context, _ = pupil.hear(batch.points)
        total = 0.3 * (frame_loss(pupil.segment(context), batch.segments) + bases_loss(pupil, context, batch))
        for found, target in zip(detected(pupil, context), wanted, strict=True):
            total = total + mse_loss(found, target) / target.var(dim=(0, 1)).mean()
        return total

    return _fit(pupil.to(plan.device), (make, loss), (make, loss), plan)


class _Namer(nn.Module):
    """Each abundant transcript has a name of its own; the rare ones share their leaf's."""

    def __init__(self, reader: Reader, transcriptome: Transcriptome) -> None:
        super().__init__()
        abundance = np.bincount(transcriptome.site_transcripts, transcriptome.sites["weight"])
        rank = np.argsort(np.argsort(-abundance))
        names = np.where(rank < NAMED_TRANSCRIPTS, rank + reader.leaf.out_features, transcriptome.leaves)
        self.names = nn.Buffer(torch.as_tensor(names), persistent=False)
        self.linear = nn.Linear(reader.shape.memory, int(names.max()) + 1)

    def forward(self, memory: Tensor, batch: Batch) -> Tensor:
        asked = slice(NAMING_STRIDE_FRAMES - 1, None, NAMING_STRIDE_FRAMES)
        known = (batch.segments[asked] != IGNORED) & (batch.transcripts != IGNORED)
        labels = torch.where(known, self.names[batch.transcripts.clamp(min=0)], IGNORED)
        return frame_loss(self.linear(memory[asked]), labels)


_Lesson = tuple[Callable[[int], Arrays], Callable[[Batch], Tensor]]


def _fit(network: nn.Module, training: _Lesson, validation: _Lesson, plan: Plan) -> float:
    (make, loss), (make_held_out, held_out_loss) = training, validation
    stream = BatchStream(make, plan.device)
    torch.manual_seed(plan.seed)
    held_out = [batch_of(make_held_out(VALIDATION_STREAM + step), plan.device) for step in range(12)]

    def next_loss(step: int) -> Tensor:
        batch = stream(step)
        with half_precision(plan.device):
            return loss(batch)

    def validate() -> float:
        return float(np.mean([held_out_loss(batch).item() for batch in held_out]))

    return fit(network, next_loss, validate, plan, optimizers_for(network, plan))
