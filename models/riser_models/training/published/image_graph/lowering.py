"""From layers to operators. Pixels that a later stride would skip are never computed."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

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
    pending: dict[int, list[Convolution]] = {}  # Terms of a sum. Several, all 1x1, become one product.

    def tensor(index: int, step: int) -> Tensor:
        if terms := pending.pop(index, None):
            tensors[index] = replace(convolve(terms, steps[index]), step=steps[index])
        held = tensors[index]
        return held if held.step == step else replace(graph.thin(held, step // held.step), step=step)

    def convolve(terms: list[Convolution], step: int) -> Tensor:
        first = terms[0]
        if first.span > 1:
            return graph.convolve(tensor(first.source, 1), first, step)
        sources = [tensor(term.source, term.stride * step) for term in terms]
        joined = graph.each("Concat", *sources, axis=1) if len(sources) > 1 else sources[0]
        kernel = np.concatenate([term.kernel for term in terms], axis=1)
        bias = np.sum([term.bias for term in terms], axis=0)
        return graph.convolve(joined, Convolution(first.source, kernel, bias), 1)

    def mergeable(index: int) -> bool:
        return index in pending and pending[index][0].span == 1 and readers[index] == 1

    for index, layer in enumerate(network.layers, 1):
        step = steps[index]
        match layer:
            case Convolution():
                pending[index] = [layer]
            case Normalisation():
                tensors[index] = graph.normalise(tensor(layer.source, step), layer)
            case layers.Relu():
                tensors[index] = graph.each("Relu", tensor(layer.source, step))
            case layers.Sum() if all(map(mergeable, sources_of(layer))):
                pending[index] = pending.pop(layer.source) + pending.pop(layer.addend)
            case layers.Sum():
                tensors[index] = graph.each("Add", tensor(layer.source, step), tensor(layer.addend, step))
    return tensor(network.head.source, 1)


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
