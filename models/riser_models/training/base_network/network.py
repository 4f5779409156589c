"""The base network in torch: causal convolutions over frames, then four logits for each context."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from riser_models.inference.base_frames import FEATURE_COUNT, LEVEL_BINS
from riser_models.inference.base_network import CONTEXT_BASES

TAPS = 3
FIRST_LOGIT = -1.5  # Before training, a base is about as likely as a stay.
MAX_WEIGHT = 63  # Without VNNI, x86 overflows when it multiplies weights of a full 8 bits.


@dataclass(frozen=True)
class Shape:
    width: int
    dilations: tuple[int, ...]
    centred: tuple[bool, ...]  # For each layer, whether it looks ahead as far as it looks back.
    frames_per_step: int  # The convolutions take this many frames as one step.
    head_width: int  # The values from which each frame's logits are made.

    @property
    def delay_frames(self) -> int:
        ahead = sum(
            dilation for dilation, centred in zip(self.dilations, self.centred, strict=True) if centred
        )
        return ahead * self.frames_per_step


@dataclass(frozen=True)
class Layer:
    """`weight` is (outputs, inputs, taps), with the oldest tap first."""

    weight: Tensor
    bias: Tensor
    dilation: int = 1


def weight_steps(weight: Tensor) -> Tensor:
    """For each output, the value of one step of its integer weights."""
    return weight.detach().abs().amax(dim=(1, 2)).clamp(min=1e-8) / MAX_WEIGHT


class Network(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.round_weights = False  # Set for the end of training, so that export changes little.
        width, inputs = shape.width, FEATURE_COUNT * shape.frames_per_step
        sizes = [(width, inputs * TAPS)] + [(width, width * TAPS)] * (len(shape.dilations) - 1)
        sizes.append((shape.head_width * shape.frames_per_step, width))
        self.weights = nn.ParameterList(torch.randn(size) * 0.5 / size[1] ** 0.5 for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(size[0]) for size in sizes)
        self.parts = _kmer_parts(CONTEXT_BASES + 1)
        self.head = nn.Parameter(torch.zeros(self.parts.shape[1], shape.head_width))
        self.head_bias = nn.Parameter(torch.zeros(self.parts.shape[1]))
        # Inputs are centred and scaled to about unit size. Level bins are mostly zero and need no centring.
        scalar = torch.arange(inputs) % FEATURE_COUNT >= LEVEL_BINS
        self.input_gain = torch.where(scalar, 5.0, 2.0)[:, None]
        self.input_centre = torch.where(scalar, 0.5, 0.0)[:, None]

    def layers(self) -> list[Layer]:
        """The network as plain convolutions, each but the last followed by a rectifier.

        Input scaling, skip connections and the head's shared parts only help training. Here they are folded
        into the weights.
        """
        shape, layers = self.shape, []
        for index, (dilation, centred) in enumerate(zip(shape.dilations, shape.centred, strict=True)):
            weight, bias = self.weights[index].view(shape.width, -1, TAPS), self.biases[index]
            if index == 0:
                weight = weight * self.input_gain
                bias = bias - (weight * self.input_centre).sum(dim=(1, 2))
            else:
                tap = torch.arange(TAPS) == (TAPS // 2 if centred else TAPS - 1)
                weight = 0.5 * weight + torch.eye(shape.width)[..., None] * tap
            layers.append(Layer(weight, bias, dilation))
        layers.append(Layer(self.weights[-1][..., None], self.biases[-1]))
        layers.append(Layer((self.parts @ self.head)[..., None], self.parts @ self.head_bias + FIRST_LOGIT))
        return [_rounded(layer) for layer in layers] if self.round_weights else layers

    def activations(self, features: Tensor) -> list[Tensor]:
        """Each layer's output for features of (reads, frames, bytes). The last is the logits."""
        reads, frames, _ = features.shape
        # The channels stay last in memory, where convolutions on a CPU are fastest.
        values = (features / 255).view(reads, 1, frames // self.shape.frames_per_step, -1).permute(0, 3, 1, 2)
        *trunk, head = self.layers()
        outputs = []
        for layer in trunk:
            history = (layer.weight.shape[2] - 1) * layer.dilation
            weight = layer.weight[:, :, None].contiguous(memory_format=torch.channels_last)
            padded = functional.pad(values, (history, 0))
            values = functional.conv2d(padded, weight, layer.bias, dilation=(1, layer.dilation)).relu_()
            outputs.append(values)
        values = values.permute(0, 2, 3, 1).reshape(reads, 1, frames, -1).permute(0, 3, 1, 2)
        logits = functional.conv2d(values, head.weight[..., None], head.bias)
        return [*outputs, logits.permute(0, 2, 3, 1).reshape(reads, frames, -1, 4)]

    def forward(self, features: Tensor) -> Tensor:
        return self.activations(features)[-1]


def _rounded(layer: Layer) -> Layer:
    """With weights rounded as they will be on export. The gradient passes as if they were not."""
    steps = weight_steps(layer.weight)[:, None, None]
    error = ((layer.weight / steps).round() * steps - layer.weight).detach()
    return Layer(layer.weight + error, layer.bias, layer.dilation)


def _kmer_parts(k: int) -> Tensor:
    """A matrix of 0 and 1 that says which shorter words, and where, each k-mer contains.

    A k-mer's weights are the sum of its words' weights, so what is learnt of one k-mer helps its relatives.
    """
    kmers = np.arange(4**k)
    words = [
        np.eye(4**length)[kmers // 4**skipped % 4**length]
        for length in range(1, k + 1)
        for skipped in range(k - length + 1)
    ]
    return torch.tensor(np.hstack([np.ones((4**k, 1)), *words]), dtype=torch.float32)
