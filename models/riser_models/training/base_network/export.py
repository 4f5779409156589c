"""Writes a trained base network as the folder that `inference.base_network` runs, with 8-bit arithmetic."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from riser_models.inference.base_frames import UNITS_PER_PA, Framing, frames_of
from riser_models.inference.base_network import (
    GRAPH_FILE,
    KNOWN_ANSWER_FILE,
    MANIFEST_FILE,
    BaseNetwork,
    BaseNetworkManifest,
    checksums,
)
from riser_models.kits import Kit
from riser_models.training.base_network.examples import AlignedSignal
from riser_models.training.base_network.network import TAPS, Layer, Network, weight_steps
from riser_models.training.base_network.train import batch_of

OPSET, IR_VERSION = 17, 8
UNCLIPPED_SHARE = 0.99999  # Of a layer's outputs on typical signal, those that its 8-bit range covers.
LOGIT_STEP, LOGIT_ZERO = 0.08, 150  # Logits from -12 to 8.4.
KNOWN_ANSWER_SAMPLES = 800


def export(network: Network, framing: Framing, kit: Kit, typical: list[AlignedSignal], folder: Path) -> None:
    """`typical` sets the ranges of the 8-bit values. It must be synthetic, because a piece of it ships."""
    with torch.no_grad():
        layers = network.layers()
        hidden = network.activations(batch_of(typical, framing, network.shape).features)[:-1]
    steps = [float(np.quantile(values.numpy(), UNCLIPPED_SHARE)) / 255 for values in hidden]
    history = (TAPS - 1) * max(network.shape.dilations)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(_model(layers, [1 / 255, *steps, LOGIT_STEP], history), folder / GRAPH_FILE)

    transcripts = [example.signal_pa[max(example.no_bases_until, 0) :] for example in typical]
    frame_count = sum(len(frames_of(signal, framing)[1]) for signal in transcripts)
    manifest = BaseNetworkManifest(
        kit=kit.name,
        framing=framing,
        frame_samples=round(sum(map(len, transcripts)) / frame_count, 1),
        delay_frames=network.shape.delay_frames,
        history_steps=history,
        logit_step=LOGIT_STEP,
        logit_zero=LOGIT_ZERO,
        sha256={},
    )
    adc = np.rint(typical[0].signal_pa[-KNOWN_ANSWER_SAMPLES:] * UNITS_PER_PA).astype(np.int16)
    calibration = (0, 1 / UNITS_PER_PA)
    answer = BaseNetwork(manifest, folder / GRAPH_FILE, 1).probabilities_of(adc, *calibration)
    np.savez_compressed(
        folder / KNOWN_ANSWER_FILE, adc=adc, calibration=calibration, answer=answer.astype(np.float16)
    )
    with_checksums = manifest.model_copy(update={"sha256": checksums(folder)})
    (folder / MANIFEST_FILE).write_text(with_checksums.model_dump_json(indent=2) + "\n", "utf-8")


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(
        self, operator: str, *inputs: str | np.ndarray | np.generic, output: str = "", **attributes: object
    ) -> str:
        """Append a node, and return its output's name. An input is a name or a constant."""
        names = []
        for given in inputs:
            if not isinstance(given, str):
                self.constants.append(
                    numpy_helper.from_array(np.asarray(given), f"constant_{len(self.constants)}")
                )
            names.append(given if isinstance(given, str) else self.constants[-1].name)
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def reshape(self, values: str, width: int, output: str = "") -> str:
        return self.add("Reshape", values, np.array([-1, width]), output=output)


def _model(layers: list[Layer], steps: list[float], history: int) -> onnx.ModelProto:
    """`steps` has the value of one 8-bit step in each layer's input, and then in the logits.

    Reads bring different numbers of frames, so the graph takes them end to end, without padding. Each
    convolution gathers its taps from a table of carried and new rows, and is then one matrix product.
    """
    graph, values, state_bytes, next_states = _Graph(), "features", 0, []
    for index, layer in enumerate(layers):
        _, width, taps = layer.weight.shape
        if taps > 1:
            bounds = np.array([[state_bytes], [state_bytes + history * width], [1]])
            state_bytes += history * width
            table = graph.add(
                "Concat", graph.reshape(graph.add("Slice", "state", *bounds), width), values, axis=0
            )
            next_states.append(graph.reshape(graph.add("Gather", table, "kept"), history * width))
            rows = graph.add("Gather", "taps", history - layer.dilation * np.arange(taps)[::-1], axis=1)
            values = graph.add("Gather", table, rows)
        is_head = index == len(layers) - 1
        weight_step = weight_steps(layer.weight).numpy()
        weight = layer.weight.detach().permute(2, 1, 0).flatten(0, 1).numpy()
        # An output zero point of 0 makes the product's own clipping the rectifier.
        values = graph.add(
            "QGemm",
            *(graph.reshape(values, taps * width), np.float32(steps[index]), np.uint8(0)),
            *(
                np.rint(weight / weight_step).astype(np.int8),
                weight_step,
                np.zeros(len(weight_step), np.int8),
            ),
            np.rint(layer.bias.detach().numpy() / (steps[index] * weight_step)).astype(np.int32),
            *(np.float32(steps[index + 1]), np.uint8(LOGIT_ZERO if is_head else 0)),
            output="logits" if is_head else "",
            domain="com.microsoft",
        )
    graph.add("Concat", *next_states, axis=1, output="next_state")

    tensor, byte, number = helper.make_tensor_value_info, TensorProto.UINT8, TensorProto.INT64
    inputs = [
        tensor("features", byte, ["steps", layers[0].weight.shape[1]]),
        tensor("state", byte, ["reads", state_bytes]),
        tensor("taps", number, ["steps", history + 1]),
        tensor("kept", number, ["reads", history]),
    ]
    outputs = [
        tensor("logits", byte, ["frames", layers[-1].weight.shape[0]]),
        tensor("next_state", byte, ["reads", state_bytes]),
    ]
    return helper.make_model(
        helper.make_graph(graph.nodes, "base_network", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)],
        ir_version=IR_VERSION,
    )
