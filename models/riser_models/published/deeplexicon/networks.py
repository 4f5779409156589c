"""DeePlexiCon's residual networks in torch, and their export as a bundle."""

from pathlib import Path

import torch
from torch import Tensor, nn

from riser_models.bundle import Bundle
from riser_models.inference.manifest import Manifest
from riser_models.published.deeplexicon.model import GRAPH_FILE, ImageSettings
from riser_models.published.deeplexicon.preprocessing import Segmenter
from riser_models.published.example import export_with_example
from riser_models.training.export import export_graph

STAGE_WIDTHS = ((16, 64), (64, 128), (128, 256))  # Channels inside each bottleneck block, and after it.
POOL = 8
MIN_IMAGE_SIZE = POOL * 2 ** (len(STAGE_WIDTHS) - 1)
KERAS_EPSILON = 1e-3


class ImageNetwork(nn.Module):
    """Maps square images (batch, height, width) to logits, through a graph that is built layer by layer.

    Tensors are numbered: 0 is the image, and each layer added makes the next.
    """

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        self.layers = nn.ModuleList()
        self.shapes = [(1, image_size, image_size)]  # Of each tensor: channels, height, width.
        self.class_count = 0
        self._inputs: list[tuple[int, ...]] = []

    def add(self, layer: nn.Module, *inputs: int) -> int:
        """Apply a layer to the sum of these tensors. Returns the number of its output."""
        self.layers.append(layer)
        self._inputs.append(inputs)
        self.shapes.append(self.shapes[inputs[0]])
        return len(self.layers)

    def add_convolution(self, source: int, layer: nn.Conv2d) -> int:
        """Pads as Keras' "same" does, which puts an odd row or column of padding last."""
        size, span, stride = self.shapes[source][-1], layer.kernel_size[0], layer.stride[0]
        new_size = -(-size // stride)
        before, odd = divmod(max((new_size - 1) * stride + span - size, 0), 2)
        layer.padding = before, before
        output = self.add(nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), layer) if odd else layer, source)
        self.shapes[output] = layer.out_channels, new_size, new_size
        return output

    def add_head(self, source: int, pool: tuple[int, int, int], dense: nn.Linear) -> None:
        """End with average pooling over (channels, height, width), and a dense layer."""
        self.add(nn.Sequential(nn.Unflatten(0, (-1, 1)), nn.AvgPool3d(pool), nn.Flatten(), dense), source)
        self.class_count = dense.out_features

    def forward(self, images: Tensor) -> Tensor:
        tensors = [images[:, None]]
        for layer, (first, *others) in zip(self.layers, self._inputs, strict=True):
            tensors.append(layer(sum((tensors[other] for other in others), tensors[first])))
        return tensors[-1]


def resnet_v2(depth: int, classes: int, image_size: int, seed: int = 0) -> ImageNetwork:
    """Three stages of pre-activation bottleneck blocks, with random weights. `depth` is 20 or 56."""
    network, generator = ImageNetwork(image_size), torch.Generator().manual_seed(seed)

    def initialise(layer: nn.Module) -> None:
        nn.init.kaiming_normal_(layer.get_parameter("weight"), generator=generator)
        nn.init.zeros_(layer.get_parameter("bias"))

    def convolve(source: int, channels: int, span: int, stride: int = 1) -> int:
        initialise(layer := nn.Conv2d(network.shapes[source][0], channels, span, stride))
        return network.add_convolution(source, layer)

    def activate(source: int) -> int:
        return network.add(
            nn.Sequential(nn.BatchNorm2d(network.shapes[source][0], KERAS_EPSILON), nn.ReLU()), source
        )

    trunk = activate(convolve(0, STAGE_WIDTHS[0][0], 3))
    for stage, (inner, outer) in enumerate(STAGE_WIDTHS):
        for block in range((depth - 2) // 9):
            stride = 2 if stage and not block else 1
            branch = convolve(activate(trunk) if stage or block else trunk, inner, 1, stride)
            branch = convolve(activate(convolve(activate(branch), inner, 3)), outer, 1)
            trunk = network.add(nn.Identity(), trunk if block else convolve(trunk, outer, 1, stride), branch)
    channels, size, _ = network.shapes[trunk]
    initialise(dense := nn.Linear(channels * (size // POOL) ** 2, classes))
    network.add_head(activate(trunk), (1, POOL, POOL), dense)
    return network


def bundle_image_network(
    network: ImageNetwork, segmenter: Segmenter, manifest: Manifest, folder: Path
) -> Bundle:
    """Write a network as a bundle, whose graph takes one image with no batch axis."""
    graph = nn.Sequential(nn.Unflatten(0, (1, -1)), network, nn.Softmax(dim=1))
    example = {"image": torch.zeros(network.image_size, network.image_size)}
    export_graph(graph, example, ["probabilities"], {}, folder / GRAPH_FILE)
    settings = ImageSettings(image_size=network.image_size, segmenter=segmenter)
    return export_with_example(folder, manifest, "deeplexicon", settings, transcript_samples=4000)
