"""Winograd's F(4x4, 3x3) convolution as matrix products. It needs a quarter of the multiplications."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Floats, Ints
from riser_models.published.layers import Convolution
from riser_models.training.published.image_graph.builder import Builder

TILE = 4
SPAN = TILE + 2
POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # These round less than the customary 2 and -2.
MIN_CHANNELS = 64  # With fewer, the transforms cost more than they save.
MIN_TILES = 190  # In one product, to repay reading the transformed kernel. Many more would leave the cache.


def suits(layer: Convolution, step: int) -> bool:
    return layer.span == 3 and layer.stride * step == 1 and layer.kernel.shape[1] >= MIN_CHANNELS


def columns_at_once(size: int) -> int:
    return TILE * -(-MIN_TILES * TILE // size)


def convolve(graph: Builder, pixels: Sequence[str], kernel: Floats, cuts: Sequence[range]) -> Iterator[str]:
    """Without a bias. Stacked, `pixels` are a (pixels, channels) matrix, column by column of the image.

    Gives such a matrix for each range of columns in `cuts`.
    """
    size, (channels, inputs) = cuts[-1].stop, kernel.shape[:2]
    of_input, of_kernel, of_output = (np.kron(matrix, matrix) for matrix in _transforms())
    weights = np.tensordot(of_kernel, kernel.transpose(3, 2, 1, 0).reshape(9, inputs, channels), 1)
    padded = graph.node("Concat", *pixels, np.zeros((1, inputs)), axis=0)
    together = -(-columns_at_once(size) // len(cuts[0]))
    for group in (cuts[first : first + together] for first in range(0, len(cuts), together)):
        columns = range(group[0].start, group[-1].stop)
        tiles = graph.node("Gather", padded, _rows(size, columns, np.arange(SPAN) - 1))
        spectra = graph.node("MatMul", of_input, graph.reshape(tiles, SPAN**2, -1))
        products = graph.node("MatMul", graph.reshape(spectra, SPAN**2, -1, inputs), weights)
        outputs = graph.node("MatMul", of_output, graph.reshape(products, SPAN**2, -1))
        by_tile = graph.reshape(outputs, -1, channels)
        in_order = np.argsort(_rows(size, columns, np.arange(TILE)), axis=None)
        for cut in group:
            start = (cut.start - columns.start) * size
            yield graph.node("Gather", by_tile, in_order[start : start + len(cut) * size])


def _rows(size: int, columns: range, offsets: Ints) -> Ints:
    """The matrix row of each (offset, tile) in these columns; outside the image, the row after the last."""
    x = (offsets[:, None] + columns[::TILE])[:, None, :, None]
    y = (offsets[:, None] + range(0, size, TILE))[None, :, None, :]
    inside = (x >= 0) & (x < size) & (y >= 0) & (y < size)
    return np.where(inside, x * size + y, size**2).reshape(len(offsets) ** 2, -1)


def _transforms() -> tuple[NDArray[np.floating], ...]:
    """Toom-Cook: evaluate at five points and at infinity, and interpolate. For input, kernel and output."""

    def evaluation(terms: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(SPAN)).T, evaluation(3), evaluation(TILE).T
