"""Keeps a recurrent graph's state on the GPU, so that each step copies only signal in and results out."""

from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info
from onnxruntime import OrtValue

from riser_models.arrays import Floats, Ints
from riser_models.inference.runtime import Runtime


class DeviceStates:
    """Holds the state of every read in progress (every slot) as a row of a table that the graph updates."""

    def __init__(self, graph: Path, slot_count: int, runtime: Runtime) -> None:
        self._session = runtime.open(with_state_table(graph).SerializeToString())
        self._results = [output.name for output in self._session.get_outputs()[:-1]]
        # The extra last row stays zero. A new read takes its state from there, so a reset needs no GPU call.
        shape = slot_count + 1, self._session.get_outputs()[-1].shape[1]
        self._table, self._spare_table = (
            OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32), runtime.device) for _ in range(2)
        )
        self._row_of_slot = np.full(slot_count, slot_count, np.int64)

    def reset(self, slots: Ints) -> None:
        self._row_of_slot[slots] = len(self._row_of_slot)

    def advance(self, slots: Ints, inputs: dict[str, np.ndarray]) -> list[Floats]:
        binding = self._session.io_binding()
        on_host = inputs | {"rows_read": self._row_of_slot[slots], "rows_written": slots.reshape(-1, 1)}
        for name, array in on_host.items():
            binding.bind_cpu_input(name, array)
        binding.bind_ortvalue_input("table", self._table)
        for name in self._results:
            binding.bind_output(name, "cpu")
        binding.bind_ortvalue_output("next_table", self._spare_table)
        self._session.run_with_iobinding(binding)
        self._table, self._spare_table = self._spare_table, self._table
        self._row_of_slot[slots] = slots
        return [result.numpy() for result in binding.get_outputs()[:-1]]


def with_state_table(path: Path) -> onnx.ModelProto:
    """Edit a graph to read its state (the last input) from a table, and write its last output back to it."""
    model = onnx.load(path)
    graph = model.graph
    state, next_state = graph.input.pop(), graph.output.pop()
    table_shape: list[str | int] = ["slots", state.type.tensor_type.shape.dim[1].dim_value]
    graph.input.extend(
        [
            make_tensor_value_info("table", onnx.TensorProto.FLOAT, table_shape),
            make_tensor_value_info("rows_read", onnx.TensorProto.INT64, ["reads"]),
            make_tensor_value_info("rows_written", onnx.TensorProto.INT64, ["reads", 1]),
        ]
    )
    graph.output.append(make_tensor_value_info("next_table", onnx.TensorProto.FLOAT, table_shape))
    graph.node.insert(0, make_node("Gather", ["table", "rows_read"], [state.name]))
    graph.node.append(make_node("ScatterND", ["table", "rows_written", next_state.name], ["next_table"]))
    return model
