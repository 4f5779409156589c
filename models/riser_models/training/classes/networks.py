"""The two networks of the streaming class model. `inference.frames` describes their input."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from riser_models.inference.frames import FRAME_POINTS, Segment
from riser_models.training.classes.sources import BASES_READ

STEP_POINTS = 4  # The first convolution takes this many points as the channels of one step.
State = tuple[Tensor, Tensor]


def run_lstm(
    lstm: nn.LSTM, inputs: Tensor, state: State | None, lengths: Tensor | None
) -> tuple[Tensor, State]:
    """Run over (time, batch, features). With `lengths`, longest first, each read's state stops at its end."""
    if lengths is None:
        outputs, after = lstm(inputs, state)
        return outputs, after
    packed, after = lstm(nn.utils.rnn.pack_padded_sequence(inputs, lengths), state)
    return nn.utils.rnn.pad_packed_sequence(packed)[0], after


class StridedConvolution(nn.Module):
    """A convolution two strides wide, with ReLU, on (batch, channels, 1, time)."""

    def __init__(self, channels_in: int, stride: int, channels_out: int) -> None:
        super().__init__()
        self.stride = stride
        # The kernel is stored as a matrix, since the Muon optimizer trains only matrices.
        self.linear = nn.Linear(2 * stride * channels_in, channels_out)
        nn.init.kaiming_normal_(self.linear.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor) -> Tensor:
        kernel = self.linear.weight.view(self.linear.out_features, 1, 2 * self.stride, -1).permute(0, 3, 1, 2)
        return torch.conv2d(inputs, kernel, self.linear.bias, (1, self.stride)).relu()


class AdapterDetector(nn.Module):
    """A tiny LSTM that labels each frame as adapter, tail or transcript."""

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
        outputs, state = run_lstm(self.lstm, inputs, state, lengths)
        return self.segment(outputs), state


@dataclass(frozen=True)
class ClassifierShape:
    """The RNA classifier's layer sizes. A manifest stores them under these names."""

    # Each convolution's channels. The first gives a step per 16 samples; each later one halves that.
    front: tuple[int, ...] = (32, 48)
    steps_per_frame: int = 4  # Of the first LSTM.
    context: int = 64  # The first LSTM's width.
    detectors: int = 512  # The wide layer's width.
    pooled_frames: int = 1  # The second LSTM takes one step for this many frames.
    memory: int = 64  # The second LSTM's width.
    regions: tuple[int, ...] = ()  # For each class, the number of start regions with an output of their own.


class RnaClassifier(nn.Module):
    """Gives each frame's segment logits, and class logits for each pool of frames.

    Convolutions (`front`) find levels of current, and an LSTM (`context`) relates them to sequence. A wide
    layer (`detect`) recognises known stretches of sequence, and a second LSTM (`memory`) adds up that
    evidence over the read. `class_head` has an output for each class and then for each start region.
    """

    def __init__(self, class_count: int, shape: ClassifierShape) -> None:
        super().__init__()
        self.shape = shape
        strides = (1, *[2] * (len(shape.front) - 1))
        self.front = nn.Sequential(
            *map(StridedConvolution, (STEP_POINTS, *shape.front), strides, shape.front)
        )
        # The convolutions reach back only part of the way into the preceding frame.
        self.unused_history = FRAME_POINTS - STEP_POINTS * (2 ** len(strides) - 1)
        front_values = shape.front[-1] * FRAME_POINTS // (2 * 2 ** len(strides))
        self.context = nn.LSTM(front_values // shape.steps_per_frame, shape.context)
        context_width = shape.context * shape.steps_per_frame
        self.detect = nn.Sequential(
            nn.Linear(context_width, shape.detectors), nn.ReLU(), nn.Linear(shape.detectors, shape.memory)
        )
        self.memory = nn.LSTM(shape.memory, shape.memory)
        classes = [index for index, count in enumerate(shape.regions) for _ in range(count)]
        self.output_classes = nn.Buffer(torch.tensor([*range(class_count), *classes]), persistent=False)
        self.membership = nn.Buffer(torch.eye(class_count)[self.output_classes], persistent=False)
        self.class_head = nn.Linear(shape.memory, len(self.output_classes))
        self.segment = nn.Linear(context_width, len(Segment))
        self.bases = nn.Linear(context_width, BASES_READ * 4)  # For training only.
        with torch.no_grad():  # Bias the forget gates (each bias's second quarter) towards remembering.
            context_bias, memory_bias = (
                lstm.get_parameter("bias_hh_l0") for lstm in (self.context, self.memory)
            )
            context_bias[shape.context : 2 * shape.context] = 1
            memory_bias[shape.memory : 2 * shape.memory] = torch.linspace(1, 4, shape.memory)
            memory_bias[: shape.memory] = -torch.linspace(0, 1, shape.memory)

    def forward(
        self, points: Tensor, states: tuple[State, State] | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor, tuple[State, State]]:
        """From (batch, 1 + frames, points) to the first LSTM's output, the logits, and both LSTMs' states.

        Frame 0 is only history. `lengths` counts pools.
        """
        batch, shape = points.shape[0], self.shape
        frame_counts = None if lengths is None else lengths * shape.pooled_frames
        context, context_state = self.encode(points, states and states[0], frame_counts)
        # On 2-D input, each linear layer exports to ONNX as a single operator.
        detections = self.detect[:2](context.flatten(0, 1))
        as_image = detections.view(1, -1, batch, shape.detectors).permute(0, 3, 1, 2)
        pools = nn.functional.max_pool2d(as_image, (shape.pooled_frames, 1)).permute(0, 2, 3, 1)
        evidence = self.detect[2](pools.reshape(-1, shape.detectors)).view(-1, batch, shape.memory)
        memory, memory_state = run_lstm(self.memory, evidence, states and states[1], lengths)
        logits = self.class_head(memory.flatten(0, 1)).view(-1, batch, self.class_head.out_features)
        return context, logits, (context_state, memory_state)

    def inherit_hidden_layers(self, base: "RnaClassifier") -> None:
        """Copy each weight of `base` that has the same shape here, except those of the class outputs."""
        shapes = {name: value.shape for name, value in self.state_dict().items() if "class_head" not in name}
        alike = {name: value for name, value in base.state_dict().items() if value.shape == shapes.get(name)}
        self.load_state_dict(alike, strict=False)

    def class_probabilities(self, logits: Tensor) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            return logits.float().softmax(dim=-1) @ self.membership

    def encode(
        self, points: Tensor, state: State | None = None, lengths: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Run the convolutions and the first LSTM. Each frame's steps are joined: (frames, batch, values)."""
        batch, steps = points.shape[0], self.shape.steps_per_frame
        used = points.flatten(1)[:, self.unused_history :].reshape(batch, 1, -1, STEP_POINTS)
        levels = self.front(used.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        levels = levels.reshape(batch, -1, self.context.input_size).transpose(0, 1)
        context, state = run_lstm(self.context, levels, state, None if lengths is None else lengths * steps)
        return context.reshape(-1, steps, batch, self.shape.context).transpose(1, 2).flatten(2), state
