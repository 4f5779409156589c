"""The base network's training loop."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from riser_models.arrays import Ints
from riser_models.inference.base_frames import FEATURE_COUNT, Framing, frames_of
from riser_models.inference.base_network import CONTEXT_BASES
from riser_models.synthesis.bases import kmer_codes
from riser_models.training.base_network.examples import AlignedSignal
from riser_models.training.base_network.loss import NO_BASES, UNKNOWN, log_ratio_and_gradient
from riser_models.training.base_network.network import Network, Shape
from riser_models.training.loop import orthogonalised

BATCH_READS, EXAMPLE_FRAMES = 12, 384
REPORT_COUNT = 10
MUON_RATE, ADAM_RATE, WEIGHT_DECAY, MOMENTUM = 0.018, 0.003, 0.04, 0.9
# The learning rate rises over the first steps, and falls over the last COOL_DOWN_SHARE of the time. Weights
# are rounded as for export during the last ROUNDED_SHARE.
WARM_UP_STEPS, COOL_DOWN_SHARE, ROUNDED_SHARE = 30, 0.7, 0.1
# The margin is how many bases a path may stray from the known alignment. A narrow one first teaches the
# network where the bases are. A wider one then lets it choose its timing.
NARROW_STEPS, NARROW_MARGIN, MARGIN = 150, 1, 4


@dataclass(frozen=True)
class Batch:
    features: torch.Tensor
    # Each read's contexts, bases and positions, as the loss takes them.
    targets: list[tuple[Ints, Ints, Ints]]


def batch_of(examples: Sequence[AlignedSignal], framing: Framing, shape: Shape) -> Batch:
    features = np.zeros((len(examples), EXAMPLE_FRAMES, FEATURE_COUNT), np.uint8)
    targets = []
    for row, example in zip(features, examples, strict=True):
        described, ends = frames_of(example.signal_pa, framing)
        row[: len(described)] = described[:EXAMPLE_FRAMES]
        padded = np.concatenate([np.zeros(CONTEXT_BASES, np.uint8), example.bases])
        contexts = kmer_codes(padded, CONTEXT_BASES)[:-1].astype(np.int64)
        targets.append(
            (contexts, example.bases.astype(np.int64), _positions(example, ends, shape.delay_frames))
        )
    return Batch(torch.from_numpy(features), targets)


def _positions(example: AlignedSignal, frame_ends: Ints, delay_frames: int) -> Ints:
    """For each output frame, how many bases should have been emitted, or NO_BASES or UNKNOWN."""
    ends = frame_ends[:EXAMPLE_FRAMES][:-delay_frames]
    # A frame's end may overshoot a step by a sample or two, which does not count as reaching the next base.
    reached = np.searchsorted(example.base_starts, ends - 2)
    known = (reached > 0) & (reached < len(example.bases) - MARGIN)
    # A frame emits one base at most, so after a burst of short bases the position catches up gradually.
    count = np.arange(known.sum())
    delayed = np.where(ends < example.no_bases_until, NO_BASES, UNKNOWN)
    delayed[known] = np.minimum.accumulate(reached[known] - count) + count
    positions = np.full(EXAMPLE_FRAMES, UNKNOWN)
    positions[:delay_frames] = NO_BASES
    positions[delay_frames : delay_frames + len(ends)] = delayed
    return positions


class Muon(torch.optim.Optimizer):
    """The Muon optimizer. Unlike `loop.Muon`, it stays in float32 and does not scale its updates by shape."""

    def __init__(self, matrices: Sequence[torch.nn.Parameter]) -> None:
        super().__init__(matrices, {"lr": MUON_RATE})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
            matrix.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(orthogonalised(update), alpha=group["lr"])


def train(
    network: Network,
    framing: Framing,
    examples: Iterator[AlignedSignal],
    cpu_seconds: float,
    report: Callable[[float, float], None],
) -> None:
    """Train in place. `report` gets the share of the time used, and the recent nats gained for each frame."""
    torch.set_flush_denormal(True)  # Arithmetic on denormal numbers is many times slower.
    others = [*network.biases, network.head, network.head_bias]
    optimizers = [Muon(list(network.weights)), torch.optim.AdamW(others, ADAM_RATE, (0.9, 0.98), fused=True)]
    started, reported = time.process_time(), 0
    gains: list[float] = []
    for step in itertools.count():
        done = (time.process_time() - started) / cpu_seconds
        if gains and done * REPORT_COUNT >= reported + 1:
            report(min(done, 1), float(np.mean(gains)))
            gains, reported = [], int(done * REPORT_COUNT)
        if done >= 1:
            break
        network.round_weights = done > 1 - ROUNDED_SHARE
        batch = batch_of(list(itertools.islice(examples, BATCH_READS)), framing, network.shape)
        logits = network(batch.features)
        values, gradient = logits.detach().contiguous().numpy(), np.zeros(logits.shape, np.float32)
        margin = NARROW_MARGIN if step < NARROW_STEPS else MARGIN
        nats = sum(
            log_ratio_and_gradient(values[row], *target, margin, gradient[row])
            for row, target in enumerate(batch.targets)
        )
        gains.append(nats / (BATCH_READS * EXAMPLE_FRAMES))
        logits.backward(torch.from_numpy(gradient))
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimizer, peak in zip(optimizers, (MUON_RATE, ADAM_RATE), strict=True):
            optimizer.param_groups[0]["lr"] = peak * min(
                (step + 1) / WARM_UP_STEPS, 1, (1 - done) / COOL_DOWN_SHARE
            )
            optimizer.step()
            optimizer.zero_grad()
    torch.set_flush_denormal(False)
