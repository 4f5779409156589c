"""Turns the arrays from `sources` into batches of tensors on the training device."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from riser_models.inference.frames import FRAME_POINTS, FRAME_SAMPLES, points_of, scaled
from riser_models.synthesis.render import WARM_UP_SAMPLES, render
from riser_models.training.classes.sources import Arrays


@dataclass(frozen=True)
class Batch:
    """Signal and labels. Each read begins with one frame of history, which has no label."""

    points: Tensor  # (reads, 1 + frames, points)
    segments: Tensor  # (frames, reads)
    bases: Tensor  # (frames, reads, BASES_READ)
    classes: Tensor  # (reads,)
    outputs: Tensor  # (reads,): the classifier's output for a synthetic read's start region.


def batch_of(arrays: Arrays | dict[str, Tensor], device: str) -> Batch:
    """Synthetic reads arrive as events and are rendered here. Recorded ones, if any, follow them."""
    on = {name: torch.as_tensor(array).to(device, non_blocking=True) for name, array in arrays.items()}
    parts = [_rendered(on)] if "dwell" in on else []
    points = torch.cat([*parts, on["recorded_points_pa"]] if "recorded_points_pa" in on else parts)
    return Batch(
        scaled(points).view(len(points), -1, FRAME_POINTS),
        on["segments"].T.long(),
        on["bases"].transpose(0, 1).long(),
        on["classes"],
        on["outputs"],
    )


def _rendered(events: dict[str, Tensor]) -> Tensor:
    dwell = events["dwell"]
    count, samples = len(dwell), (1 + events["segments"].shape[1]) * FRAME_SAMPLES
    event = torch.repeat_interleave(dwell.flatten(), output_size=count * samples)
    level, noise = (
        events[name].flatten().index_select(0, event).view(count, -1) for name in ("level_pa", "noise_pa")
    )
    white_noise = torch.randn(count, samples + WARM_UP_SAMPLES, device=dwell.device)
    in_transcript = torch.arange(samples, device=dwell.device) >= events["tail_end"]
    points: Tensor = points_of(render(level, noise, in_transcript, events["noise_weights"], white_noise))
    return points


class _Steps(torch.utils.data.Dataset[Arrays]):
    def __init__(self, make: Callable[[int], Arrays]) -> None:
        self.make = make

    def __getitem__(self, index: int) -> Arrays:
        return self.make(index)


class BatchStream:
    """Gives the batch of each step in turn. When training on a GPU, spare CPU cores draw batches ahead."""

    def __init__(self, make: Callable[[int], Arrays], device: str) -> None:
        self._steps, self._device = _Steps(make), device
        self._ahead: Iterator[dict[str, Tensor]] | None = None

    def __call__(self, step: int) -> Batch:
        if self._device == "cpu":
            return batch_of(self._steps[step], self._device)
        if self._ahead is None:
            workers = min(max((os.cpu_count() or 1) - 2, 0), 14)
            loader = torch.utils.data.DataLoader(
                self._steps, None, sampler=itertools.count(step), num_workers=workers, pin_memory=True
            )
            self._ahead = iter(loader)
        return batch_of(next(self._ahead), self._device)
