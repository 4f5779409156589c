"""The streaming networks. The finder waits, cheaply, for the adapter to end; then the reader takes over."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from riser_models.inference.frames import FRAME_POINTS, Segment
from riser_models.training.sources import BASES_READ

STEP_POINTS = 4  # The first convolution takes this many points as the channels of one step.
State = tuple[Tensor, Tensor]


def recur(lstm: nn.LSTM, inputs: Tensor, state: State | None, lengths: Tensor | None) -> tuple[Tensor, State]:
    """Run over (time, batch, features). With `lengths`, longest first, each row stops at its own."""
    if lengths is None:
        outputs, after = lstm(inputs, state)
        return outputs, after
    packed, after = lstm(nn.utils.rnn.pack_padded_sequence(inputs, lengths), state)
    return nn.utils.rnn.pad_packed_sequence(packed)[0], after


class Window(nn.Module):
    """A convolution over two strides, from and to (batch, channels, 1, time), stored channels last."""

    def __init__(self, channels_in: int, stride: int, channels_out: int) -> None:
        super().__init__()
        self.stride = stride
        self.linear = nn.Linear(2 * stride * channels_in, channels_out)  # Muon trains matrices only.
        nn.init.kaiming_normal_(self.linear.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor) -> Tensor:
        kernel = self.linear.weight.view(self.linear.out_features, 1, 2 * self.stride, -1).permute(0, 3, 1, 2)
        return torch.conv2d(inputs, kernel, self.linear.bias, (1, self.stride)).relu()


class Finder(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(FRAME_POINTS // 2, width), nn.ReLU())
        self.lstm = nn.LSTM(2 * width, width)
        self.segment = nn.Linear(width, len(Segment))

    def forward(
        self, points: Tensor, state: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """From (batch, frames, points) to segment logits of (frames, batch, segments)."""
        halves = self.embed(points.transpose(0, 1).reshape(-1, FRAME_POINTS // 2))
        inputs = halves.reshape(-1, points.shape[0], self.lstm.input_size)
        outputs, state = recur(self.lstm, inputs, state, lengths)
        return self.segment(outputs), state


@dataclass(frozen=True)
class Shape:
    front: tuple[int, ...] = (32, 48)  # Channels at one step for each 16 and each 32 samples.
    steps_per_frame: int = 4
    context: int = 64
    detectors: int = 512
    memory: int = 64


class Reader(nn.Module):
    """Convolutions find levels, an LSTM strings them into sequence, a wide layer spots the stretches that
    it knows, and a second LSTM adds up that evidence."""

    def __init__(self, leaf_count: int, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        strides = (1, *[2] * (len(shape.front) - 1))
        self.front = nn.Sequential(*map(Window, (STEP_POINTS, *shape.front), strides, shape.front))
        self.unused_history = FRAME_POINTS - STEP_POINTS * (2 ** len(strides) - 1)
        front_values = shape.front[-1] * FRAME_POINTS // (2 * 2 ** len(strides))
        self.context = nn.LSTM(front_values // shape.steps_per_frame, shape.context)
        seen = shape.context * shape.steps_per_frame
        self.detect = nn.Sequential(
            nn.Linear(seen, shape.detectors), nn.ReLU(), nn.Linear(shape.detectors, shape.memory)
        )
        self.memory = nn.LSTM(shape.memory, shape.memory)
        self.leaf = nn.Linear(shape.memory, leaf_count)
        self.segment = nn.Linear(seen, len(Segment))
        self.bases = nn.Linear(seen, BASES_READ * 4)  # For training only.
        with torch.no_grad():  # Start with long memories: the forget gates are the second quarter.
            context_bias, memory_bias = (
                lstm.get_parameter("bias_hh_l0") for lstm in (self.context, self.memory)
            )
            context_bias[shape.context : 2 * shape.context] = 1
            memory_bias[shape.memory : 2 * shape.memory] = torch.linspace(1, 5, shape.memory)
            memory_bias[: shape.memory] = -torch.linspace(0, 2, shape.memory)

    def forward(
        self, points: Tensor, states: tuple[State, State] | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor, tuple[State, State]]:
        """From (batch, 1 + frames, points), the first frame being history, to both LSTMs' outputs."""
        context, context_state = self.hear(points, states and states[0], lengths)
        # On plain rows, each layer exports with its bias as one operator.
        evidence = self.detect(context.flatten(0, 1)).view(-1, points.shape[0], self.shape.memory)
        memory, memory_state = recur(self.memory, evidence, states and states[1], lengths)
        return context, memory, (context_state, memory_state)

    def hear(
        self, points: Tensor, state: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """As far as the first LSTM, whose steps are laid side by side in (frames, batch, values)."""
        batch, steps = points.shape[0], self.shape.steps_per_frame
        used = points.flatten(1)[:, self.unused_history :].reshape(batch, 1, -1, STEP_POINTS)
        levels = self.front(used.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        levels = levels.reshape(batch, -1, self.context.input_size).transpose(0, 1)
        context, state = recur(self.context, levels, state, None if lengths is None else lengths * steps)
        return context.reshape(-1, steps, batch, self.shape.context).transpose(1, 2).flatten(2), state
