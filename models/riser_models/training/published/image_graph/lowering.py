"""From layers to operators. Pixels that a later stride would skip are never computed."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.arrays import Floats
from riser_models.published import layers
from riser_models.published.layers import Convolution, ImageNetwork, Normalisation, sources_of
from riser_models.training.published.image_graph.builder import Builder, Tensor
from riser_models.training.published.image_graph.planes import Planes
from riser_models.training.published.image_graph.strips import Strips


def export_image_network(network: ImageNetwork, path: Path) -> None:
    """The graph takes one `image` (height, width) to `probabilities` (1, classes)."""
    axes = {layer.axis for layer in network.layers if isinstance(layer, Normalisation)}
    graph = Planes() if axes <= {layers.CHANNELS} else Strips()
    graph.node("Softmax", graph.classify(_lower_layers(graph, network), network.head))
    graph.save(path, {"image": [network.image_size] * 2}, {"probabilities": [1, len(network.head.bias)]})


def _lower_layers(graph: Builder, network: ImageNetwork) -> Tensor:
    readers = Counter(source for layer in (*network.layers, network.head) for source in sources_of(layer))
    steps = _steps_needed(network)
    tensors = {0: graph.lay_out("image", network.image_size)}
    pending: dict[int, list[Convolution]] = {}  # Terms of a sum. If there are several, all are 1x1.

    def tensor(index: int, step: int) -> Tensor:
        if index not in tensors:
            tensors[index] = replace(convolve(pending[index], steps[index]), step=steps[index])
        held = tensors[index]
        return held if held.step == step else replace(graph.thin(held, step // held.step), step=step)

    def convolve(terms: list[Convolution], step: int) -> Tensor:
        first = terms[0]
        if first.span > 1:
            return graph.convolve(tensor(first.source, 1), first, step)
        sources = [tensor(term.source, term.stride * step) for term in terms]
        return graph.project(sources, [replace(term, stride=1) for term in terms])

    def pointwise(index: int) -> bool:
        return index in pending and pending[index][0].span == 1

    def narrow(index: int) -> bool:
        return (
            pointwise(index) and sum(term.kernel.shape[1] for term in pending[index]) <= graph.narrow_channels
        )

    def mergeable(index: int) -> bool:
        return narrow(index) or (pointwise(index) and readers[index] == 1)

    for index, layer in enumerate(network.layers, 1):
        step = steps[index]
        match layer:
            case Convolution() if layer.span == 1 and narrow(layer.source):
                matrix = layer.kernel[:, :, 0, 0]
                pending[index] = _followed_by(pending[layer.source], matrix, layer.bias, layer.stride)
            case Convolution():
                pending[index] = [layer]
            case Normalisation() if layer.axis == layers.CHANNELS and narrow(layer.source):
                gain, shift = layer.affine()
                pending[index] = _followed_by(pending[layer.source], np.diag(gain), shift, 1)
            case Normalisation():
                tensors[index] = graph.normalise(tensor(layer.source, step), layer)
            case layers.Relu():
                tensors[index] = graph.each("Relu", tensor(layer.source, step))
            case layers.Sum() if all(map(mergeable, sources_of(layer))):
                pending[index] = pending[layer.source] + pending[layer.addend]
            case layers.Sum():
                tensors[index] = graph.each("Add", tensor(layer.source, step), tensor(layer.addend, step))
    return tensor(network.head.source, 1)


def _followed_by(terms: list[Convolution], matrix: Floats, bias: Floats, stride: int) -> list[Convolution]:
    """With a 1x1 convolution merged into them."""
    return [
        Convolution(
            term.source,
            np.tensordot(matrix, term.kernel, 1),
            matrix @ term.bias + (0 if number else bias),
            term.stride * stride,
        )
        for number, term in enumerate(terms)
    ]


def _steps_needed(network: ImageNetwork) -> list[int]:
    """For each tensor, the widest spacing of rows and columns that serves all who read it."""
    steps = [0] * (len(network.layers) + 1)
    steps[network.head.source] = 1
    for index, layer in reversed(list(enumerate(network.layers, 1))):
        step = steps[index]
        if isinstance(layer, Convolution):
            step = step * layer.stride if layer.span == 1 else 1
        for source in sources_of(layer):
            steps[source] = math.gcd(steps[source], step)
    return steps
