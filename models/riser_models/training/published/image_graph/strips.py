"""Images as strips of columns, each a (pixels, channels) matrix, column by column.

Normalising along the width cannot be fused into a convolution. Here it is one pass over a strip that is still
in the cache.
"""

from dataclasses import replace

import numpy as np

from riser_models.arrays import Floats
from riser_models.published.layers import CHANNELS, WIDTH, Convolution, Head, Normalisation
from riser_models.training.published.image_graph import winograd
from riser_models.training.published.image_graph.builder import Builder, Tensor

STRIP_COUNT = 7


class Strips(Builder):
    def lay_out(self, image: str, size: int) -> Tensor:
        pixels = self.reshape(self.node("Transpose", image), -1, 1)
        return Tensor(tuple(self._slice(pixels, size, cut.start, cut.stop) for cut in _cuts(size)), 1, size)

    def thin(self, source: Tensor, by: int) -> Tensor:
        size, parts = -(-source.size // by), []
        for kept in _cuts(size):
            rows = by * (np.arange(len(kept))[:, None] * source.size + np.arange(size))
            columns = self._columns(source, kept.start * by, kept.stop * by)
            parts.append(self.node("Gather", columns, rows.ravel()))
        return Tensor(tuple(parts), source.channels, size)

    def convolve(self, source: Tensor, layer: Convolution, step: int) -> Tensor:
        channels, size = len(layer.bias), -(-source.size // (layer.stride * step))
        if winograd.suits(layer, step):
            parts = winograd.convolve(self, source.parts, layer.kernel, _cuts(size))
            return self._by_channel(Tensor(tuple(parts), channels, size), "Add", layer.bias)
        return Tensor(
            tuple(self._convolve_strip(source, layer, step, cut) for cut in _cuts(size)), channels, size
        )

    def project(self, sources: list[Tensor], layers: list[Convolution]) -> Tensor:
        joined = self.each("Concat", *sources, axis=1) if len(sources) > 1 else sources[0]
        weight = np.concatenate([layer.kernel[:, :, 0, 0].T for layer in layers])
        product = self.each("Gemm", joined, weight, np.sum([layer.bias for layer in layers], axis=0))
        return replace(product, channels=weight.shape[1])

    def normalise(self, source: Tensor, layer: Normalisation) -> Tensor:
        gain, shift = layer.affine()
        if layer.axis == CHANNELS:
            return self._by_channel(self._by_channel(source, "Mul", gain), "Add", shift)
        parts = []
        for part, cut in zip(source.parts, _cuts(source.size), strict=True):
            groups, along = (1, cut) if layer.axis == WIDTH else (len(cut), range(source.size))
            held, unit = source.step * np.array(along), (np.zeros(len(along)), np.ones(len(along)))
            grouped = self.reshape(part, groups, len(along), -1)
            scaled = self.node("BatchNormalization", grouped, gain[held], shift[held], *unit, epsilon=0.0)
            parts.append(self.reshape(scaled, -1, source.channels))
        return replace(source, parts=tuple(parts))

    def classify(self, source: Tensor, head: Head) -> str:
        volume = self.reshape(self._columns(source, 0, source.size), 1, 1, source.size, source.size, -1)
        pooled = self.node("AveragePool", volume, kernel_shape=head.pool[::-1], strides=head.pool[::-1])
        weight = head.weight.transpose(3, 2, 1, 0).reshape(-1, len(head.bias))
        return self.node("Gemm", self.reshape(pooled, 1, -1), weight, head.bias)

    def _convolve_strip(self, source: Tensor, layer: Convolution, step: int, cut: range) -> str:
        stride, (before, after) = layer.stride * step, layer.padding(source.size)
        start, stop = cut[0] * stride - before, cut[-1] * stride - before + layer.span
        band = self.reshape(self._columns(source, start, stop), 1, -1, source.size, source.channels)
        convolved = self.node(
            "Conv",
            self.node("Transpose", band, perm=[0, 3, 1, 2]),
            layer.kernel.swapaxes(2, 3),
            layer.bias,
            strides=[stride] * 2,
            pads=[max(-start, 0), before, max(stop - source.size, 0), after],
        )
        return self.reshape(self.node("Transpose", convolved, perm=[0, 2, 3, 1]), -1, len(layer.bias))

    def _by_channel(self, source: Tensor, operator: str, values: Floats) -> Tensor:
        """Applied a column of the image at a time: ONNX Runtime is slow to broadcast over short rows."""
        columns = self.each("Reshape", source, np.array([-1, source.size * source.channels]))
        result = self.each(operator, columns, np.tile(values, source.size))
        return self.each("Reshape", result, np.array([-1, source.channels]))

    def _columns(self, source: Tensor, start: int, stop: int) -> str:
        """One matrix, of as many of these columns as the image has."""
        parts = []
        for part, cut in zip(source.parts, _cuts(source.size), strict=True):
            wanted = range(max(start, cut.start), min(stop, cut.stop))
            if wanted == cut:
                parts.append(part)
            elif wanted:
                parts.append(
                    self._slice(part, source.size, wanted.start - cut.start, wanted.stop - cut.start)
                )
        return self.stack(*parts)

    def _slice(self, pixels: str, size: int, start: int, stop: int) -> str:
        return self.node("Slice", pixels, np.array([start * size]), np.array([stop * size]))


def _cuts(size: int) -> list[range]:
    """The columns in each strip of any image of this size."""
    return [range(part[0], part[-1] + 1) for part in np.array_split(range(size), min(STRIP_COUNT, size))]
