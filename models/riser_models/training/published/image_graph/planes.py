"""Images as (1, channels, width, height), for networks that only normalise along their channels.

ONNX Runtime then fuses each sum, normalisation and ReLU into a convolution.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from riser_models.published.layers import Convolution, Head, Normalisation
from riser_models.training.published.image_graph import winograd
from riser_models.training.published.image_graph.builder import Builder, Tensor


class Planes(Builder):
    narrow_channels = 48

    def lay_out(self, image: str, size: int) -> Tensor:
        return Tensor((self.reshape(self.node("Transpose", image), 1, 1, size, size),), 1, size)

    def thin(self, source: Tensor, by: int) -> Tensor:
        kept = self.each("MaxPool", source, kernel_shape=[1, 1], strides=[by, by])
        return replace(kept, size=-(-source.size // by))

    def convolve(self, source: Tensor, layer: Convolution, step: int) -> Tensor:
        channels, size = len(layer.bias), source.size
        if winograd.suits(layer, step):
            pixels = self.reshape(self.node("Transpose", *source.parts, perm=[0, 2, 3, 1]), size**2, -1)
            width = winograd.columns_at_once(size)
            cuts = [range(size)[start : start + width] for start in range(0, size, width)]
            made = self.stack(*winograd.convolve(self, [pixels], layer.kernel, cuts))
            planes = self.node("Transpose", self.reshape(made, 1, size, size, -1), perm=[0, 3, 1, 2])
            biased = self.node("Conv", planes, np.ones((channels, 1, 1, 1)), layer.bias, group=channels)
            return Tensor((biased,), channels, size)
        before, after = layer.padding(size)
        shape = {"strides": [layer.stride * step] * 2, "pads": [before, before, after, after]}
        convolved = self.node("Conv", *source.parts, layer.kernel.swapaxes(2, 3), layer.bias, **shape)
        return Tensor((convolved,), channels, -(-size // (layer.stride * step)))

    def project(self, sources: list[Tensor], layers: list[Convolution]) -> Tensor:
        terms = (self.convolve(source, layer, 1) for source, layer in zip(sources, layers, strict=True))
        return reduce(lambda total, term: self.each("Add", term, total), terms)

    def normalise(self, source: Tensor, layer: Normalisation) -> Tensor:
        statistics = layer.gain, layer.shift, layer.mean, layer.variance
        return self.each("BatchNormalization", source, *statistics, epsilon=layer.epsilon)

    def classify(self, source: Tensor, head: Head) -> str:
        across, *within = head.pool
        pooled = self.node("AveragePool", *source.parts, kernel_shape=within[::-1], strides=within[::-1])
        weight = np.zeros((len(head.bias), source.channels, *head.weight.shape[2:]))
        weight[:, : across * head.weight.shape[1]] = head.weight.repeat(across, axis=1) / across
        flat = weight.swapaxes(2, 3).reshape(len(head.bias), -1)
        return self.node("Gemm", self.reshape(pooled, 1, -1), flat.T, head.bias)
