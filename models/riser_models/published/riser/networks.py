"""The three networks of the RISER paper, and their export. Each maps windows (batch, samples) to logits."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from riser_models.bundle import Bundle
from riser_models.inference.manifest import Manifest
from riser_models.published.example import export_with_example
from riser_models.published.riser.model import GRAPH_FILE
from riser_models.published.riser.preprocessing import Windowing
from riser_models.training.export import export_graph

WIDTHS = (20, 30, 45, 67, 100, 150, 225, 337, 505, 757, 1135, 1702)
RESNET_LAYERS = 10
TCN_LAYERS = 10
TCN_KERNEL = 11
TCN_WIDTH = 32
TCN_DROPOUT = 0.05
CHANNEL_BLOCK = 16


class Cnn(nn.Module):
    """The network that RISER ships. Its parameters bear the names used in RISER's weight files."""

    def __init__(self, classes: int = 2, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        convolutions = [nn.Conv1d(before, after, 3, padding=1) for before, after in pairwise((1, *widths))]
        for convolution in convolutions:  # With torch's default, activations vanish over twelve layers.
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
        self.layers = nn.Sequential(
            *(nn.Sequential(convolution, nn.ReLU(), nn.MaxPool1d(2)) for convolution in convolutions)
        )
        self.classifier = nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(widths[-1], classes))

    def forward(self, windows: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.layers(windows[:, None]))
        return logits


class ResNet(nn.Module):
    """A wide strided convolution, then ten basic blocks, all but the first halving the length."""

    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        widths = WIDTHS[:RESNET_LAYERS]
        self.layers = nn.Sequential(
            *_normalised_convolution(1, widths[0], kernel=19, stride=3),
            nn.ReLU(),
            nn.MaxPool1d(2),
            *(_basic_block(before, after) for before, after in pairwise((widths[0], *widths))),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(widths[-1], classes),
        )

    def forward(self, windows: Tensor) -> Tensor:
        logits: Tensor = self.layers(windows[:, None])
        return logits


class Tcn(nn.Module):
    """A temporal convolutional network: ten causal blocks, each with twice the dilation of the last.

    Only the final time step is classified. It depends on every 2nd output of the first block, every 4th of
    the second, and so on. Keeping only those turns each dilated convolution into a plain one, which computes
    the same function with a fifth of the work.
    """

    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        widths = (1, *[TCN_WIDTH] * TCN_LAYERS)
        self.blocks = nn.ModuleList(_causal_block(before, after) for before, after in pairwise(widths))
        self.classifier = nn.Linear(TCN_WIDTH, classes)

    def forward(self, windows: Tensor) -> Tensor:
        features = windows[:, None]
        for block in self.blocks:
            features = block(features)[..., (features.shape[-1] - 1) % 2 :: 2]
        logits: Tensor = self.classifier(features[..., -1])
        return logits


class _Probabilities(nn.Module):
    """A bundle's graph: one network's softmax, or the "yes" output of each of several binary networks."""

    def __init__(self, networks: Sequence[nn.Module], yes_or_no: bool) -> None:
        super().__init__()
        self.networks = nn.ModuleList(_BlockedCnn(net) if isinstance(net, Cnn) else net for net in networks)
        self.first_class = int(yes_or_no)

    def forward(self, windows: Tensor) -> Tensor:
        return torch.cat([net(windows).softmax(1)[:, self.first_class :] for net in self.networks], 1)


class _BlockedCnn(nn.Module):
    """The same CNN in the form that ONNX Runtime runs fastest: 2-D, with channels in blocks of 16."""

    def __init__(self, network: Cnn) -> None:
        super().__init__()
        self.layers, self.classifier = nn.Sequential(), network.classifier
        before = 1
        for layer in network.layers.modules():
            if isinstance(layer, nn.Conv1d):
                self._width = layer.out_channels
                added = -self._width % CHANNEL_BLOCK
                kernel = functional.pad(layer.weight, (0, 0, 0, before - layer.in_channels, 0, added))
                bias = functional.pad(layer.get_parameter("bias"), (0, added))
                wider = nn.Conv2d(before, len(bias), (1, 3), padding=(0, 1), device="meta")
                wider.load_state_dict({"weight": kernel[:, :, None], "bias": bias}, assign=True)
                self.layers.extend([wider, nn.ReLU(), nn.MaxPool2d((1, 2))])
                before = len(bias)

    def forward(self, windows: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.layers(windows[:, None, None])[:, : self._width, 0])
        return logits


class _Residual(nn.Module):
    def __init__(self, body: Sequence[nn.Module], shortcut: Sequence[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(self.body(features) + self.shortcut(features))


def _normalised_convolution(before: int, after: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv1d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm1d(after)]


def _basic_block(before: int, after: int) -> nn.Module:
    stride = 1 if before == after else 2
    first = _normalised_convolution(before, after, 3, stride)
    body = [*first, nn.ReLU(), *_normalised_convolution(after, after, 3, 1)]
    return _Residual(body, [] if before == after else _normalised_convolution(before, after, 1, stride))


def _causal_block(before: int, after: int) -> nn.Module:
    body: list[nn.Module] = []
    for width in (before, after):
        convolution = weight_norm(nn.Conv1d(width, after, TCN_KERNEL))
        body += [nn.ConstantPad1d((TCN_KERNEL - 1, 0), 0.0), convolution, nn.ReLU(), nn.Dropout(TCN_DROPOUT)]
    return _Residual(body, [] if before == after else [nn.Conv1d(before, after, 1)])


def bundle_window_networks(
    networks: Sequence[nn.Module], windowing: Windowing, manifest: Manifest, folder: Path
) -> Bundle:
    """Write networks as a bundle. Only a CNN's graph accepts windows shorter than `max_samples`."""
    graph = _Probabilities(networks, yes_or_no=manifest.combine == "max")
    example = {"windows": torch.zeros(2, windowing.max_samples)}
    free_axes = {"windows": [0, 1], "probabilities": [0]}
    export_graph(graph, example, ["probabilities"], free_axes, folder / GRAPH_FILE)
    return export_with_example(folder, manifest, "riser", windowing, windowing.search_samples)


def seeded_cnn(seed: int = 0) -> Cnn:
    """The paper's CNN with random weights, for benchmarks: they cost as much to run as trained ones."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Cnn().eval()


def export_paper_cnn(path: Path, seed: int = 0) -> None:
    """Write the paper's CNN as PyTorch exports it: `windows` (batch, samples) to `logits` (batch, 2)."""
    example = {"windows": torch.zeros(2, 2 ** len(WIDTHS))}
    export_graph(seeded_cnn(seed), example, ["logits"], {"windows": [0, 1], "logits": [0]}, path)
