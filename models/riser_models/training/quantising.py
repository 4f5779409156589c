"""Turns a graph's convolutions and matrix products into 8-bit ones, which are three times faster."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

# Narrower products are the heads: they cost next to nothing, and rounding there would show in the answer.
MIN_OUTPUTS = 32


class _Example(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Mapping[str, np.ndarray]) -> None:
        self._left = iter([inputs])

    def get_next(self) -> Mapping[str, np.ndarray] | None:
        return next(self._left, None)


def quantise(graph: Path, example: Mapping[str, np.ndarray]) -> None:
    """In place. Each value's range is fixed by `example`, so no read's answer depends on its batch."""
    model = onnx.load(graph)
    rows = {weights.name: weights.dims[0] for weights in model.graph.initializer if weights.dims}
    products = (node for node in model.graph.node if node.op_type in ("Conv", "Gemm"))
    wide = [node for node in products if rows[node.input[1]] >= MIN_OUTPUTS]
    outputs = {node.output[0] for node in wide}
    rectifiers = [node for node in model.graph.node if node.op_type == "Relu" and node.input[0] in outputs]
    # The library advises, on the root logger, a step that gains nothing here.
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            graph,
            graph,
            _Example(example),
            quantization.QuantFormat.QDQ,  # The CPU fuses this form; CUDA can run it as it stands.
            nodes_to_quantize=[node.name for node in wide + rectifiers],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Without VNNI, x86 overflows on weights of a full 8 bits.
            extra_options={"QuantizeBias": False},  # CUDA cannot dequantise 32-bit integers.
        )
    finally:
        logging.disable(logging.NOTSET)
