from dataclasses import replace

import numpy as np
import pytest
import torch

from riser_models.inference.runtime import Runtime
from riser_models.published.layers import (
    CHANNELS,
    HEIGHT,
    WIDTH,
    Convolution,
    Head,
    ImageNetwork,
    Normalisation,
    Relu,
    Sum,
)
from riser_models.training.published.image_graph.lowering import export_image_network
from riser_models.training.published.image_networks import TorchImageNetwork


def random_network(rng, axes):
    """Residual blocks of any span, stride and width, on an image that fits neither strips nor tiles."""
    image_size, layers = int(rng.choice([5, 23, 37, 70, 90])), []
    shapes = [(1, image_size, image_size)]

    def normal(mean, spread, *shape):
        return rng.normal(mean, spread, shape).astype(np.float32)

    def add(layer, shape=None):
        layers.append(layer)
        shapes.append(shape or shapes[layer.source])
        return len(layers)

    def convolve(source, channels, span, stride=1):
        inputs, size, _ = shapes[source]
        kernel = normal(0, 1 / span / inputs**0.5, channels, inputs, span, span)
        size = -(-size // stride)
        return add(Convolution(source, kernel, normal(0, 0.3, channels), stride), (channels, size, size))

    def activate(source):
        axis = int(rng.choice(axes))
        numbers = (
            normal(*spread, shapes[source][axis]) for spread in ((0.5, 1), (0, 0.3), (0, 0.3), (1, 0.1))
        )
        return add(Relu(add(Normalisation(source, axis, *numbers, 1e-3))))

    trunk = convolve(0, 16, 3)
    for _ in range(3):
        inner, outer = map(int, rng.choice([6, 16, 64, 64], 2))
        early, late = [(1, 1), (1, 1), (2, 1), (1, 2), (3, 1)][rng.integers(5)]
        branch = activate(convolve(activate(trunk), inner, 1, early))
        branch = convolve(activate(convolve(branch, inner, rng.choice([2, 3, 3, 3, 5]), late)), outer, 1)
        alike = shapes[trunk] == shapes[branch]
        trunk = add(Sum(trunk if alike else convolve(trunk, outer, 1, early * late), branch))
    pool = tuple(int(rng.integers(1, min(length, 4) + 1)) for length in shapes[trunk])
    weight = normal(0, 1, 3, *np.array(shapes[trunk]) // pool)
    return ImageNetwork(image_size, tuple(layers), Head(trunk, pool, weight, normal(0, 1, 3)))


@pytest.mark.parametrize("axes", [[CHANNELS], [WIDTH], [CHANNELS, HEIGHT, WIDTH]])
@pytest.mark.parametrize("seed", range(8))
def test_the_graph_answers_as_its_layers_do(tmp_path, axes, seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, axes)
    image = rng.random((network.image_size,) * 2, np.float32)

    def logits(network):
        with torch.inference_mode():
            return TorchImageNetwork(network).eval()(torch.from_numpy(image)[None])

    unsaturated = network.head.weight / float(logits(network).abs().max())
    network = replace(network, head=replace(network.head, weight=unsaturated))
    export_image_network(network, tmp_path / "graph.onnx")
    (answer,) = Runtime().open(tmp_path / "graph.onnx").run(None, {"image": image})
    np.testing.assert_allclose(answer, logits(network).softmax(1), atol=1e-5)
