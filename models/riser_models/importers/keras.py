"""Reads a residual image network from a Keras 2 HDF5 file, by the graph that the file describes.

Keras applies each layer to the axes that its own settings name, whatever the layers around it assume.
DeePlexiCon's training code mixes channels-first convolutions with channels-last normalisation and pooling,
so each layer's axes are taken literally here too.
"""

import json
import math
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from riser_models.arrays import Floats
from riser_models.errors import InputError
from riser_models.published import layers
from riser_models.published.adapter import MIN_ADAPTER_SAMPLES
from riser_models.published.layers import CHANNELS, HEIGHT, WIDTH, Head, ImageNetwork, Layer

Config = dict[str, Any]
AXES = {"channels_first": (CHANNELS, HEIGHT, WIDTH), "channels_last": (HEIGHT, WIDTH, CHANNELS)}
HEAD_LAYERS = ["AveragePooling2D", "Flatten", "Dense"]
MODEL_CLASSES = ("Model", "Functional")


class _Unsupported(Exception):
    pass


@dataclass(frozen=True)
class _Tensor:
    index: int
    shape: tuple[int, int, int]  # Channels, height, width.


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
            return _Reader(file).network()
    except _Unsupported as error:
        raise InputError(f"cannot import {path}: {error}") from error
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is truncated, damaged or not from Keras 2: {error!r}") from error


class _Reader:
    def __init__(self, file: h5py.File) -> None:
        model = json.loads(file.attrs["model_config"])
        if model["class_name"] not in MODEL_CLASSES:
            raise _Unsupported(f"it is a {model['class_name']}, not a functional model")
        self._described: list[Config] = _without_gpu_wrapper(model["config"]["layers"])
        # Paths cannot be trusted, since DeePlexiCon renames layers after making their weights. Order can.
        self._weights: dict[str, deque[h5py.Dataset]] = defaultdict(deque)
        for layer in model["config"]["layers"]:
            group = file["model_weights"][layer["name"]]
            for name in np.asarray(group.attrs["weight_names"], str).tolist():
                self._weights[name.rpartition("/")[2].partition(":")[0]].append(group[name])
        self._layers: list[Layer] = []

        shape = self._described[0]["config"]["batch_input_shape"][1:]
        self._size = max(shape)
        self._format = "channels_first" if shape[0] == 1 else "channels_last"
        self._axes = AXES[self._format]
        if shape not in ([1, self._size, self._size], [self._size, self._size, 1]):
            raise _Unsupported(f"its input is {shape}, not a square image of one channel")
        if self._size > MIN_ADAPTER_SAMPLES:
            raise _Unsupported(f"its image is wider than the shortest adapter, {MIN_ADAPTER_SAMPLES} samples")

    def network(self) -> ImageNetwork:
        first, *body, pool, flatten, dense = self._described
        if [layer["class_name"] for layer in (pool, flatten, dense)] != HEAD_LAYERS:
            raise _Unsupported(f"it does not end in {', '.join(HEAD_LAYERS)}")
        tensors = {first["name"]: _Tensor(0, (1, self._size, self._size))}

        def inputs(layer: Config) -> list[_Tensor]:
            (node,) = layer["inbound_nodes"]
            return [tensors[source[0]] for source in node]

        for layer in body:
            tensors[layer["name"]] = self._read_layer(layer["class_name"], layer["config"], *inputs(layer))
        head = self._read_head(inputs(pool)[0], pool["config"], flatten["config"], dense["config"])
        return ImageNetwork(self._size, tuple(self._layers), head)

    def _read_layer(self, kind: str, config: Config, source: _Tensor, *others: _Tensor) -> _Tensor:
        match kind:
            case "Conv2D":
                return self._read_convolution(source, config)
            case "BatchNormalization":
                (keras_axis,) = np.ravel(config["axis"]) % 4
                axis = self._axes[keras_axis - 1]
                size = source.shape[axis]
                gain = self._take("gamma", size) if config["scale"] else np.ones(size, np.float32)
                shift = self._take("beta", size) if config["center"] else np.zeros(size, np.float32)
                statistics = self._take("moving_mean", size), self._take("moving_variance", size)
                return self._add(
                    layers.Normalisation(source.index, axis, gain, shift, *statistics, config["epsilon"]),
                    source.shape,
                )
            case "Activation":
                _require(config, activation="relu")
                return self._add(layers.Relu(source.index), source.shape)
            case "Add" if [other.shape for other in others] == [source.shape]:
                return self._add(layers.Sum(source.index, others[0].index), source.shape)
        raise _Unsupported(f"its layer {config['name']} is a {kind} that DeePlexiCon's networks do not have")

    def _read_convolution(self, source: _Tensor, config: Config) -> _Tensor:
        span, stride, filters = config["kernel_size"][0], config["strides"][0], config["filters"]
        _require(config, padding="same", activation="linear", dilation_rate=[1, 1], data_format=self._format)
        _require(config, kernel_size=[span, span], strides=[stride, stride])
        kernel = self._take("kernel", span, span, source.shape[CHANNELS], filters).transpose(3, 2, 0, 1)
        size = math.ceil(source.shape[WIDTH] / stride)
        return self._add(
            layers.Convolution(source.index, kernel, self._bias(config, filters), stride),
            (filters, size, size),
        )

    def _read_head(self, source: _Tensor, pool: Config, flatten: Config, dense: Config) -> Head:
        _require(pool, padding="valid", strides=pool["pool_size"])
        _require(dense, activation="softmax")
        pooled_axes = self._axes[:2] if pool["data_format"] == "channels_last" else self._axes[1:]
        spans = dict(zip(pooled_axes, pool["pool_size"], strict=True))
        order = self._axes
        if flatten.get("data_format") == "channels_first":  # Keras then moves the first axis last.
            order = (*order[1:], order[0])
        shape = [source.shape[axis] // spans.get(axis, 1) for axis in order]
        weight = self._take("kernel", math.prod(shape), dense["units"]).reshape(*shape, -1)
        window = spans.get(CHANNELS, 1), spans.get(HEIGHT, 1), spans.get(WIDTH, 1)
        return Head(
            source.index, window, weight.transpose(3, *np.argsort(order)), self._bias(dense, dense["units"])
        )

    def _add(self, layer: Layer, shape: tuple[int, int, int]) -> _Tensor:
        self._layers.append(layer)
        return _Tensor(len(self._layers), shape)

    def _bias(self, config: Config, size: int) -> Floats:
        return self._take("bias", size) if config["use_bias"] else np.zeros(size, np.float32)

    def _take(self, role: str, *shape: int) -> Floats:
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
        return values


def _without_gpu_wrapper(outer: list[Config]) -> list[Config]:
    """`multi_gpu_model` nests the network among layers that split a batch. Their code is not run."""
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
