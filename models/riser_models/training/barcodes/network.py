"""The network that names a barcode from its events, its training and its graph."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from riser_models.inference.adapter_events import EVENTS, FEATURES
from riser_models.training.barcodes.lessons import Adapters
from riser_models.training.export import export_graph
from riser_models.training.loop import Plan, fit, half_precision
from riser_models.training.streaming_fit import VALIDATION_STREAM, optimizers_for

BATCH_WINDOWS = 192
VALIDATION_WINDOWS = 3000
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1


class _Convolution(nn.Module):
    """As one matrix product on (batch, events, channels), which is the fastest form for so few events."""

    def __init__(self, channels_in: int, channels_out: int, span: int, stride: int) -> None:
        super().__init__()
        self.stride_values, self.strides = channels_in * stride, span // stride
        self.linear = nn.Linear(channels_in * span, channels_out)
        nn.init.kaiming_normal_(self.linear.weight, nonlinearity="relu")

    def forward(self, inputs: Tensor) -> Tensor:
        count = inputs.shape[1] * inputs.shape[2] // self.stride_values
        strides = inputs.reshape(-1, count, self.stride_values)
        spans = [strides[:, shift : count - self.strides + 1 + shift] for shift in range(self.strides)]
        return torch.relu(self.linear(torch.cat(spans, dim=2)))


class Namer(nn.Module):
    """Gives a logit to each barcode, then to none of them, then to a window that ends no adapter."""

    def __init__(self, barcode_count: int) -> None:
        super().__init__()
        self.motifs = nn.Sequential(
            _Convolution(FEATURES, 32, span=3, stride=1), _Convolution(32, 48, span=4, stride=2)
        )
        # Steps are missed and split, which a recurrent layer takes in its stride.
        self.order = nn.LSTM(48, 80)
        self.verdict = nn.Sequential(nn.Linear(2 * 80, 128), nn.ReLU(), nn.Linear(128, barcode_count + 2))

    def forward(self, events: Tensor) -> Tensor:
        heard = self.order(self.motifs(events).transpose(0, 1))[0]
        logits: Tensor = self.verdict(torch.cat([heard[-1], heard.amax(dim=0)], dim=1))
        return logits


class _Verdict(nn.Module):
    def __init__(self, namer: Namer) -> None:
        super().__init__()
        self.namer = namer

    def forward(self, events: Tensor) -> tuple[Tensor, Tensor]:
        """What is left for a false alarm counts as none of the barcodes."""
        shares = self.namer(events).softmax(dim=1)
        return torch.cat([shares[:, :-2], shares[:, -2:-1] + shares[:, -1:]], dim=1), shares[:, -1]


def export_namer(namer: Namer, path: Path) -> None:
    outputs = ["leaves", "false_alarm"]
    free_axes = dict.fromkeys(("events", *outputs), (0,))
    export_graph(_Verdict(namer), {"events": torch.zeros(2, EVENTS, FEATURES)}, outputs, free_axes, path)


def fit_namer(barcode_count: int, training: Adapters, held_out: Adapters, plan: Plan) -> Namer:
    torch.manual_seed(plan.seed)
    namer = Namer(barcode_count).to(plan.device)

    def lesson(adapters: Adapters, step: int, count: int) -> list[Tensor]:
        arrays = adapters.lesson(np.random.default_rng([plan.seed, step]), count, barcode_count)
        return [torch.from_numpy(array).to(plan.device) for array in arrays]

    def loss(events: Tensor, answers: Tensor) -> Tensor:
        with half_precision(plan.device):
            return cross_entropy(namer(events).float(), answers)

    examination = lesson(held_out, VALIDATION_STREAM, VALIDATION_WINDOWS)
    fit(
        namer,
        lambda step: loss(*lesson(training, step, BATCH_WINDOWS)),
        lambda: loss(*examination).item(),
        plan,
        optimizers_for(namer, plan),
    )
    return namer
