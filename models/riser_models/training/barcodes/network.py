"""The barcode classifier: its layers, its training and its export.

Its input is the last events (steps of steady current) before a place where the adapter may end.
"""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss

from riser_models.inference.adapter_events import EVENT_COUNT, FEATURE_COUNT
from riser_models.training.barcodes.augmentation import AdapterSignals
from riser_models.training.export import export_graph
from riser_models.training.loop import VALIDATION_STEP, TrainingSchedule, fit, half_precision, optimizers_for

BATCH_WINDOWS = 192
VALIDATION_WINDOWS = 3000
LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.1
# The share of barcode labels that is assumed to be drawn at random. Most labels are a demultiplexer's calls.
RANDOM_LABEL_SHARE = 0.1


class _Convolution(nn.Module):
    """A convolution over (batch, events, channels), done as one matrix product: fastest for so few events."""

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


class BarcodeClassifier(nn.Module):
    """Gives a logit for each barcode, one for an unknown barcode, and one for a false adapter end."""

    def __init__(self, barcode_count: int) -> None:
        super().__init__()
        self.barcode_count = barcode_count
        self.convolutions = nn.Sequential(
            _Convolution(FEATURE_COUNT, 32, span=3, stride=1), _Convolution(32, 48, span=4, stride=2)
        )
        # Event detection misses some steps and splits others, which an LSTM tolerates well.
        self.lstm = nn.LSTM(48, 80)
        self.head = nn.Sequential(nn.Linear(2 * 80, 128), nn.ReLU(), nn.Linear(128, barcode_count + 2))

    def forward(self, events: Tensor) -> Tensor:
        outputs = self.lstm(self.convolutions(events).transpose(0, 1))[0]
        logits: Tensor = self.head(torch.cat([outputs[-1], outputs.amax(dim=0)], dim=1))
        return logits


class _Probabilities(nn.Module):
    def __init__(self, classifier: BarcodeClassifier, unknown_weight: float) -> None:
        super().__init__()
        self.classifier = classifier
        self.log_weights = torch.zeros(classifier.barcode_count + 2)
        self.log_weights[-2] = math.log(unknown_weight)

    def forward(self, events: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities, with a false end counted as "none"; and the probability of a false end."""
        probabilities = (self.classifier(events) + self.log_weights).softmax(dim=1)
        return torch.cat(
            [probabilities[:, :-2], probabilities[:, -2:-1] + probabilities[:, -1:]], dim=1
        ), probabilities[:, -1]


def export_classifier(classifier: BarcodeClassifier, path: Path, unknown_weight: float) -> None:
    """`unknown_weight` multiplies the odds that a barcode is an unknown one."""
    outputs = ["leaves", "false_alarm"]
    free_axes = dict.fromkeys(("events", *outputs), (0,))
    export_graph(
        _Probabilities(classifier, unknown_weight),
        {"events": torch.zeros(2, EVENT_COUNT, FEATURE_COUNT)},
        outputs,
        free_axes,
        path,
    )


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy that allows for wrong barcode labels, so that reads with one are not memorised."""
    barcodes, others = logits.log_softmax(dim=1).tensor_split([-2], dim=1)
    at_random = barcodes.logsumexp(dim=1, keepdim=True) + math.log(RANDOM_LABEL_SHARE / barcodes.shape[1])
    labelled = torch.logaddexp(barcodes + math.log(1 - RANDOM_LABEL_SHARE), at_random)
    return nll_loss(torch.cat([labelled, others], dim=1), labels)


def fit_classifier(
    barcode_count: int, training: AdapterSignals, held_out: AdapterSignals, schedule: TrainingSchedule
) -> BarcodeClassifier:
    torch.manual_seed(schedule.seed)
    classifier = BarcodeClassifier(barcode_count).to(schedule.device)

    def batch(adapters: AdapterSignals, step: int, count: int) -> list[Tensor]:
        arrays = adapters.batch(np.random.default_rng([schedule.seed, step]), count, barcode_count)
        return [torch.from_numpy(array).to(schedule.device) for array in arrays]

    def loss(events: Tensor, labels: Tensor) -> Tensor:
        with half_precision(schedule.device):
            return label_loss(classifier(events).float(), labels)

    validation = batch(held_out, VALIDATION_STEP, VALIDATION_WINDOWS)
    fit(
        classifier,
        lambda step: loss(*batch(training, step, BATCH_WINDOWS)),
        lambda: loss(*validation).item(),
        schedule,
        optimizers_for(classifier, schedule),
    )
    return classifier
