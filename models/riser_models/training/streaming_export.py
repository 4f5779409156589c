"""Writes the streaming networks as the graphs that `architectures.streaming` runs."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from riser_models.arrays import Floats
from riser_models.inference.architectures.streaming import FINDER_FILE, READER_FILE
from riser_models.inference.frames import FRAME_POINTS
from riser_models.training.export import export_graph
from riser_models.training.networks import Finder, Reader, State
from riser_models.training.quantising import quantise


def _unpacked(state: Tensor, width: int) -> State:
    return state[None, :, :width], state[None, :, width : 2 * width]


def _packed(*states: State) -> Tensor:
    return torch.cat([part[0] for state in states for part in state], dim=1)


class _FinderStep(nn.Module):
    def __init__(self, finder: Finder) -> None:
        super().__init__()
        self.finder = finder
        self.state_width = 2 * finder.lstm.hidden_size

    def forward(self, points: Tensor, lengths: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, after = self.finder(points, _unpacked(state, self.finder.lstm.hidden_size), lengths)
        return logits.softmax(dim=2), _packed(after)


class _ReaderStep(nn.Module):
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader
        self.state_width = 2 * (reader.shape.context + reader.shape.memory)

    def forward(self, points: Tensor, lengths: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        reader, shape = self.reader, self.reader.shape
        states = _unpacked(state, shape.context), _unpacked(state[:, 2 * shape.context :], shape.memory)
        context, memory, after = reader(points, states, lengths)
        return reader.leaf(memory).softmax(dim=2), reader.segment(context), _packed(*after)


def export_streaming(finder: Finder, reader: Reader, typical_points: Floats, folder: Path) -> None:
    """`typical_points`, of (reads, frames, points), set the ranges of the reader's 8-bit values."""
    reading = _ReaderStep(reader)
    steps: list[tuple[_FinderStep | _ReaderStep, str, int, list[str]]] = [
        (_FinderStep(finder), FINDER_FILE, 0, ["segments"]),
        (reading, READER_FILE, 1, ["leaves", "segments"]),
    ]
    for step, file_name, history_frames, outputs in steps:
        examples = {
            "points": torch.zeros(2, history_frames + 3, FRAME_POINTS),
            "lengths": torch.tensor([3, 2], dtype=torch.int32),
            "state": torch.zeros(2, step.state_width),
        }
        free_axes = dict.fromkeys(("points", *outputs), (0, 1)) | dict.fromkeys(
            ("lengths", "state", "next_state"), (0,)
        )
        export_graph(step, examples, [*outputs, "next_state"], free_axes, folder / file_name)
    reads, frames, _ = typical_points.shape
    lengths, state = np.full(reads, frames - 1, np.int32), np.zeros((reads, reading.state_width), np.float32)
    quantise(folder / READER_FILE, {"points": typical_points, "lengths": lengths, "state": state})
