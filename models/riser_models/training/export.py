"""Writes torch modules as ONNX graphs, and converts graphs to 8-bit arithmetic."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization

OPSET = 17
# Layers with fewer outputs are not quantised. They are the output layers, which cost little, and where
# rounding would show in the result.
MIN_OUTPUTS = 32


def export_graph(
    network: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]],
    path: Path,
) -> None:
    """`inputs` are examples; `free_axes` names, for inputs and outputs, the axes whose size may vary."""
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it alone keeps recurrent layers as single operators.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.cpu().eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={
                name: {axis: f"{name}_{axis}" for axis in axes} for name, axes in free_axes.items()
            },
            opset_version=OPSET,
            dynamo=False,
        )


class _Example(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Mapping[str, np.ndarray]) -> None:
        self._left = iter([inputs])

    def get_next(self) -> Mapping[str, np.ndarray] | None:
        return next(self._left, None)


def quantise(graph: Path, example: Mapping[str, np.ndarray]) -> None:
    """Convert a graph's convolutions and matrix products to 8 bits in place, which makes them 3 times faster.

    The range of each activation is fixed by running `example`, so that a read's result does not depend on the
    other reads in its batch.
    """
    model = onnx.load(graph)
    rows = {weights.name: weights.dims[0] for weights in model.graph.initializer if weights.dims}
    products = (node for node in model.graph.node if node.op_type in ("Conv", "Gemm"))
    wide = [node for node in products if rows[node.input[1]] >= MIN_OUTPUTS]
    outputs = {node.output[0] for node in wide}
    followers = []  # The operators after those, as long as they can stay in 8 bits.
    for node in model.graph.node:
        if node.op_type in ("Relu", "Reshape", "Transpose", "MaxPool") and node.input[0] in outputs:
            followers.append(node)
            outputs.add(node.output[0])
    # The library logs advice to preprocess the graph, which gains nothing here.
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            graph,
            graph,
            _Example(example),
            quantization.QuantFormat.QDQ,  # The CPU fuses this form; CUDA can run it as it stands.
            nodes_to_quantize=[node.name for node in wide + followers],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # On x86 CPUs without VNNI instructions, full 8-bit weights can overflow.
            extra_options={"QuantizeBias": False},  # CUDA cannot dequantise 32-bit integers.
        )
    finally:
        logging.disable(logging.NOTSET)
