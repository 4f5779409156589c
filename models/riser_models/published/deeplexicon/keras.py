"""Converts a residual image network in a Keras 2 HDF5 file to torch, without TensorFlow.

DeePlexiCon's training code has channels-first convolutions but channels-last normalisation and pooling. Keras
does as each layer's settings say, so those networks normalise along the image's width and pool across
channels. The conversion does the same, since the weights were trained that way.
"""

import json
import math
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from riser_models.errors import InputError
from riser_models.published.deeplexicon.networks import ImageNetwork
from riser_models.published.deeplexicon.preprocessing import MIN_ADAPTER_SAMPLES

CHANNELS, HEIGHT, WIDTH = range(3)  # The order of an image's axes in torch.
Config = dict[str, Any]
AXES = {"channels_first": (CHANNELS, HEIGHT, WIDTH), "channels_last": (HEIGHT, WIDTH, CHANNELS)}
HEAD_LAYERS = ["AveragePooling2D", "Flatten", "Dense"]
MODEL_CLASSES = ("Model", "Functional")


class _Unsupported(Exception):
    pass


class _Affine(nn.Module):
    """A trained batch normalisation along the height or width, which torch has no layer for."""

    def __init__(self, gain: Tensor, shift: Tensor, axis: int) -> None:
        super().__init__()
        self.gain, self.shift = (nn.Buffer(each.view(-1, *[1] * (WIDTH - axis))) for each in (gain, shift))

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gain + self.shift


def read_keras_network(path: Path) -> ImageNetwork:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if not h5py.is_hdf5(path):
        raise InputError(
            f"{path} is not an HDF5 file; a saved web page or a Git LFS pointer is a common cause"
        )
    try:
        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise _Unsupported("it has no model_config, so it is not a whole Keras model")
            return _Converter(file).convert().eval()
    except _Unsupported as error:
        raise InputError(f"cannot import {path}: {error}") from error
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is truncated, damaged or not from Keras 2: {error!r}") from error


class _Converter:
    def __init__(self, file: h5py.File) -> None:
        model = json.loads(file.attrs["model_config"])
        if model["class_name"] not in MODEL_CLASSES:
            raise _Unsupported(f"it is a {model['class_name']}, not a functional model")
        self._described: list[Config] = _without_gpu_wrapper(model["config"]["layers"])
        # DeePlexiCon renames layers after making their weights, so names in the file do not match. Weights
        # are therefore queued by role (kernel, bias, gamma, ...) and taken in order.
        self._weights: dict[str, deque[h5py.Dataset]] = defaultdict(deque)
        for layer in model["config"]["layers"]:
            group = file["model_weights"][layer["name"]]
            for name in np.asarray(group.attrs["weight_names"], str).tolist():
                self._weights[name.rpartition("/")[2].partition(":")[0]].append(group[name])

        shape = self._described[0]["config"]["batch_input_shape"][1:]
        self._size = max(shape)
        self._format = "channels_first" if shape[0] == 1 else "channels_last"
        self._axes = AXES[self._format]
        if shape not in ([1, self._size, self._size], [self._size, self._size, 1]):
            raise _Unsupported(f"its input is {shape}, not a square image of one channel")
        if self._size > MIN_ADAPTER_SAMPLES:
            raise _Unsupported(f"its image is wider than the shortest adapter, {MIN_ADAPTER_SAMPLES} samples")
        self._network = ImageNetwork(self._size)

    def convert(self) -> ImageNetwork:
        first, *body, pool, flatten, dense = self._described
        if [layer["class_name"] for layer in (pool, flatten, dense)] != HEAD_LAYERS:
            raise _Unsupported(f"it does not end in {', '.join(HEAD_LAYERS)}")
        tensors = {first["name"]: 0}  # The number of each Keras layer's output in our network.

        def inputs(layer: Config) -> list[int]:
            (node,) = layer["inbound_nodes"]
            return [tensors[source[0]] for source in node]

        for layer in body:
            tensors[layer["name"]] = self._add_layer(layer["class_name"], layer["config"], *inputs(layer))
        self._add_head(inputs(pool)[0], pool["config"], flatten["config"], dense["config"])
        return self._network

    def _add_layer(self, kind: str, config: Config, source: int, *others: int) -> int:
        network, shape = self._network, self._network.shapes[source]
        match kind:
            case "Conv2D":
                return network.add_convolution(source, self._convolution(config, shape[CHANNELS]))
            case "BatchNormalization":
                return network.add(self._normalisation(config, shape), source)
            case "Activation":
                _require(config, activation="relu")
                return network.add(nn.ReLU(), source)
            case "Add" if [network.shapes[other] for other in others] == [shape]:
                return network.add(nn.Identity(), source, *others)
        raise _Unsupported(f"its layer {config['name']} is a {kind} that DeePlexiCon's networks do not have")

    def _convolution(self, config: Config, channels: int) -> nn.Conv2d:
        span, stride, filters = config["kernel_size"][0], config["strides"][0], config["filters"]
        _require(config, padding="same", activation="linear", dilation_rate=[1, 1], data_format=self._format)
        _require(config, kernel_size=[span, span], strides=[stride, stride])
        kernel = self._take("kernel", span, span, channels, filters).permute(3, 2, 0, 1)
        layer = nn.Conv2d(channels, filters, span, stride)
        layer.load_state_dict({"weight": kernel, "bias": self._bias(config, filters)})
        return layer

    def _normalisation(self, config: Config, shape: tuple[int, int, int]) -> nn.Module:
        (keras_axis,) = np.ravel(config["axis"]) % 4
        axis = self._axes[keras_axis - 1]
        size = shape[axis]
        gain = self._take("gamma", size) if config["scale"] else torch.ones(size)
        shift = self._take("beta", size) if config["center"] else torch.zeros(size)
        mean, variance = self._take("moving_mean", size), self._take("moving_variance", size)
        if axis != CHANNELS:
            gain = gain / (variance + config["epsilon"]).sqrt()
            return _Affine(gain, shift - mean * gain, axis)
        layer = nn.BatchNorm2d(size, config["epsilon"])  # ONNX Runtime runs this faster than `_Affine`.
        layer.load_state_dict({"weight": gain, "bias": shift, "running_mean": mean, "running_var": variance})
        return layer

    def _add_head(self, source: int, pool: Config, flatten: Config, dense: Config) -> None:
        _require(pool, padding="valid", strides=pool["pool_size"])
        _require(dense, activation="softmax")
        pooled_axes = self._axes[:2] if pool["data_format"] == "channels_last" else self._axes[1:]
        spans = dict(zip(pooled_axes, pool["pool_size"], strict=True))
        order = self._axes  # In which Keras flattens the axes, and so stores the dense layer's weights.
        if flatten.get("data_format") == "channels_first":  # Keras then moves the first axis last.
            order = (*order[1:], order[0])
        shape = [self._network.shapes[source][axis] // spans.get(axis, 1) for axis in order]
        kernel = self._take("kernel", math.prod(shape), dense["units"]).reshape(*shape, -1)
        weight = kernel.permute(3, *np.argsort(order)).flatten(1)
        layer = nn.Linear(math.prod(shape), dense["units"])
        layer.load_state_dict({"weight": weight, "bias": self._bias(dense, dense["units"])})
        window = spans.get(CHANNELS, 1), spans.get(HEIGHT, 1), spans.get(WIDTH, 1)
        self._network.add_head(source, window, layer)

    def _bias(self, config: Config, size: int) -> Tensor:
        return self._take("bias", size) if config["use_bias"] else torch.zeros(size)

    def _take(self, role: str, *shape: int) -> Tensor:
        """The file's next weights of this role, checked."""
        if not self._weights[role]:
            raise _Unsupported(f"a {role} of shape {shape} is missing")
        stored = self._weights[role].popleft()
        if stored.shape != shape:
            raise _Unsupported(f"{stored.name} has shape {stored.shape} where the graph needs {shape}")
        values = np.asarray(stored, np.float32)
        if not np.isfinite(values).all():
            raise _Unsupported(f"{stored.name} holds values that are not numbers")
        if role == "moving_variance" and (values < 0).any():
            raise _Unsupported(f"{stored.name} is negative")
        return torch.from_numpy(values)


def _without_gpu_wrapper(outer: list[Config]) -> list[Config]:
    """Unwrap a network that Keras' `multi_gpu_model` has nested among layers that split a batch."""
    inner = [layer for layer in outer if layer["class_name"] in MODEL_CLASSES]
    if len(inner) != 1:
        return outer
    for layer in outer:
        splits = layer["class_name"] == "Lambda" and "parts" in layer["config"]["arguments"]
        if not splits and layer["class_name"] not in ("InputLayer", "Concatenate", *MODEL_CLASSES):
            raise _Unsupported(f"its layer {layer['name']} lies outside the network")
    nested: list[Config] = inner[0]["config"]["layers"]
    for layer in nested[1:]:
        _require(layer["config"], trainable=True)  # Frozen weights would be stored out of order.
    return nested


def _require(config: Config, **settings: object) -> None:
    for name, value in settings.items():
        if config[name] != value:
            raise _Unsupported(
                f"its layer {config['name']} has {name} {config[name]}, and only {value} is supported"
            )
