"""An ONNX graph under construction, and what each way of laying out an image in it provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from riser_models.published.layers import Convolution, Head, Normalisation
from riser_models.training.export import OPSET

IR_VERSION = 8


@dataclass(frozen=True)
class Tensor:
    """A square image, held in one part or several."""

    parts: tuple[str, ...]
    channels: int
    size: int
    step: int = 1  # Only every step-th row and column is held, and `size` counts those.


class Builder(ABC):
    narrow_channels = 0  # A product of no more is cheaper to repeat for each reader than to keep.

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, onnx.TensorProto] = {}

    @abstractmethod
    def lay_out(self, image: str, size: int) -> Tensor:
        """From (height, width)."""

    @abstractmethod
    def thin(self, source: Tensor, by: int) -> Tensor:
        """Keeps one row and column in every `by`."""

    @abstractmethod
    def convolve(self, source: Tensor, layer: Convolution, step: int) -> Tensor:
        """Makes one row and column in every `step`."""

    @abstractmethod
    def project(self, sources: list[Tensor], layers: list[Convolution]) -> Tensor:
        """The sum of 1x1 convolutions, with a stride of 1."""

    @abstractmethod
    def normalise(self, source: Tensor, layer: Normalisation) -> Tensor: ...

    @abstractmethod
    def classify(self, source: Tensor, head: Head) -> str:
        """Logits, (1, classes)."""

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def reshape(self, name: str, *shape: int) -> str:
        return self.node("Reshape", name, np.array(shape, np.int64))

    def stack(self, *parts: str) -> str:
        return self.node("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def each(self, operator: str, first: Tensor, *others: Tensor | NDArray[Any], **attributes: Any) -> Tensor:
        """One node for each part."""
        inputs = [one.parts if isinstance(one, Tensor) else [one] * len(first.parts) for one in others]
        parts = zip(first.parts, *inputs, strict=True)
        return replace(first, parts=tuple(self.node(operator, *part, **attributes) for part in parts))

    def save(self, path: Path, inputs: dict[str, list[int]], outputs: dict[str, list[int]]) -> None:
        """Inputs and outputs are given with their shapes. The last node makes the outputs."""
        self._nodes[-1].output[:] = outputs
        given, made = (
            [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in ends]
            for ends in (inputs.items(), outputs.items())
        )
        body = onnx.helper.make_graph(self._nodes, "image network", given, made, [*self._constants.values()])
        opset = onnx.helper.make_opsetid("", OPSET)
        onnx.save(onnx.helper.make_model(body, opset_imports=[opset], ir_version=IR_VERSION), path)

    def _constant(self, value: NDArray[Any]) -> str:
        """Stored once, however many parts use it."""
        stored = np.ascontiguousarray(value, np.float32 if value.dtype.kind == "f" else np.int64)
        key = stored.dtype, stored.shape, stored.tobytes()
        if key not in self._constants:
            self._constants[key] = onnx.numpy_helper.from_array(stored, f"constant_{len(self._constants)}")
        return self._constants[key].name
