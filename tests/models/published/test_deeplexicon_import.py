import json

import h5py
import numpy as np
import pytest
import torch

from riser_models.bundle import load_bundle
from riser_models.published.deeplexicon.keras import read_keras_network
from riser_models.published.deeplexicon.preprocessing import find_adapter, gasf_cosines, gasf_image
from riser_models.published.example import OFFSET, SCALE, example_read
from riser_tools.cli import main

SIZE = 38  # Gives odd and even sizes, which Keras pads differently, and rows that pooling leaves over.


class KerasFile:
    """Describes a small residual network as Keras would, and applies each layer in numpy as it goes."""

    def __init__(self, images, data_format):
        self.format, self.rng = data_format, np.random.default_rng(0)
        self.layers, self.weights, self.values = [], {}, {}
        batch = np.expand_dims(images.astype(float), 1 if data_format == "channels_first" else 3)
        image = self.add("InputLayer", [], batch, batch_input_shape=[None, *batch.shape[1:]])
        trunk = self.activate(self.convolve(image, 16, 3))
        for inner, stride, projected in [(16, 1, True), (16, 1, False), (64, 2, True), (64, 1, False)]:
            branch = self.convolve(self.activate(trunk), inner, 1, stride)
            branch = self.convolve(self.activate(self.convolve(self.activate(branch), inner, 3)), 24, 1)
            shortcut = self.convolve(trunk, 24, 1, stride) if projected else trunk
            trunk = self.add("Add", [shortcut, branch], self.values[shortcut] + self.values[branch])
        self.probabilities = self.classify(self.activate(self.convolve(trunk, 24, 3, 2)))

    def add(self, kind, sources, value, weights=None, **config):
        name = f"{kind.lower()}_{len(self.layers)}"
        nodes = [[[source, 0, 0, {}] for source in sources]] if sources else []
        self.layers.append(
            {"name": name, "class_name": kind, "config": config | {"name": name}, "inbound_nodes": nodes}
        )
        self.weights[name], self.values[name] = weights or {}, value
        return name

    def convolve(self, source, filters, span, stride=1):
        first = self.format == "channels_first"
        value = np.moveaxis(self.values[source], 1, 3) if first else self.values[source]
        size, channels = value.shape[2:]
        kernel = self.rng.normal(0, 1 / span / channels**0.5, (span, span, channels, filters))
        bias = self.rng.normal(0, 0.1, filters)
        padding = max((size - 1) // stride * stride + span - size, 0)
        padded = np.pad(value, [(0, 0), *[(padding // 2, padding - padding // 2)] * 2, (0, 0)])
        patches = np.lib.stride_tricks.sliding_window_view(padded, (span, span), (1, 2))[
            :, ::stride, ::stride
        ]
        value = np.einsum("nyxcij,ijco->nyxo", patches, kernel, optimize=True) + bias
        config = {"filters": filters, "kernel_size": [span] * 2, "strides": [stride] * 2, "padding": "same"}
        config |= {
            "data_format": self.format,
            "dilation_rate": [1, 1],
            "activation": "linear",
            "use_bias": True,
        }
        value = np.moveaxis(value, 3, 1) if first else value
        return self.add("Conv2D", [source], value, {"kernel": kernel, "bias": bias}, **config)

    def activate(self, source):
        gamma, variance, beta, mean = self.rng.normal(
            [[1], [1], [0], [0]], 0.15, (4, self.values[source].shape[-1])
        )
        value = (self.values[source] - mean) / np.sqrt(variance + 1e-3) * gamma + beta
        weights = {"gamma": gamma, "beta": beta, "moving_mean": mean, "moving_variance": variance}
        name = self.add(
            "BatchNormalization", [source], value, weights, axis=-1, epsilon=1e-3, center=True, scale=True
        )
        return self.add("Activation", [name], np.maximum(value, 0), activation="relu")

    def classify(self, source):
        windows = np.lib.stride_tricks.sliding_window_view(self.values[source], (4, 4), (1, 2))[:, ::4, ::4]
        flat = windows.mean(axis=(4, 5)).reshape(len(windows), -1)
        last = {"data_format": "channels_last"}
        name = self.add(
            "AveragePooling2D", [source], None, pool_size=[4, 4], strides=[4, 4], padding="valid", **last
        )
        name = self.add("Flatten", [name], None, **last)
        kernel = self.rng.normal(0, 1, (flat.shape[1], 4))
        weights = {"kernel": kernel, "bias": -(flat @ kernel).mean(axis=0)}
        self.add("Dense", [name], None, weights, units=4, activation="softmax", use_bias=True)
        odds = np.exp(flat @ kernel + weights["bias"])
        return odds / odds.sum(axis=1, keepdims=True)

    def write(self, path):
        with h5py.File(path, "w") as file:
            file.attrs["model_config"] = json.dumps(
                {"class_name": "Model", "config": {"layers": self.layers}}
            ).encode()
            for name, weights in self.weights.items():
                group = file.create_group(f"model_weights/{name}")
                group.attrs["weight_names"] = np.array([f"earlier_name/{role}:0" for role in weights], "S40")
                for role, values in weights.items():
                    group[f"earlier_name/{role}:0"] = values.astype(np.float32)
        return path


SIGNALS = [example_read(seed=seed)[seed * 150 :] for seed in range(4)]
SLOTS = np.arange(len(SIGNALS))


def images(segmenter):
    return np.array(
        [gasf_image(gasf_cosines(adc[find_adapter(segmenter, adc, OFFSET)], SIZE)) for adc in SIGNALS]
    )


def import_file(file):
    return main(["import", "deeplexicon", str(file), "-o", str(file.with_name("bundle"))])


def begun(model):
    model.begin(SLOTS, np.full(len(SLOTS), OFFSET), np.full(len(SLOTS), SCALE))
    return model


@pytest.mark.parametrize("data_format", ["channels_first", "channels_last"])
def test_whole_reads_get_b_roll_and_the_answers_of_the_file(tmp_path, data_format):
    keras = KerasFile(images("b_roll"), data_format)
    assert np.ptp(keras.probabilities, axis=0).max() > 0.05
    file = keras.write(tmp_path / "resnet20-final.h5")
    assert import_file(file) == 0
    bundle = load_bundle(tmp_path / "bundle")
    assert (bundle.manifest.task, bundle.manifest.classes) == ("barcode", ("bc_1", "bc_2", "bc_3", "bc_4"))
    assert not bundle.target(["bc_2"]).unvalidated

    model = begun(bundle.open_model(len(SLOTS)))
    assert model.take_whole_reads()
    np.testing.assert_allclose(model.step(SLOTS, SIGNALS).probabilities, keras.probabilities, atol=1e-4)
    assert not len(begun(model).step(SLOTS, [adc[:3000] for adc in SIGNALS]).slots)
    assert model.exhausted.all()
    with torch.inference_mode():
        logits = read_keras_network(file)(torch.from_numpy(images("b_roll")))
    np.testing.assert_allclose(logits.softmax(1), keras.probabilities, atol=1e-4)


def test_live_answers_come_once_wherever_the_chunks_are_cut(tmp_path):
    keras = KerasFile(images("causal"), "channels_first")
    assert import_file(keras.write(tmp_path / "my-own.h5")) == 0
    bundle = load_bundle(tmp_path / "bundle")
    assert bundle.target(["bc_2"]).unvalidated
    model, ends = bundle.open_model(len(SLOTS)), set()
    for chunk in (137, 1205, 30_000):
        begun(model)
        steps = [
            model.step(SLOTS, [adc[at : at + chunk] for adc in SIGNALS]) for at in range(0, 12_000, chunk)
        ]
        order = np.argsort(np.concatenate([step.slots for step in steps]))
        probabilities = np.concatenate([step.probabilities for step in steps])[order]
        np.testing.assert_allclose(probabilities, keras.probabilities, atol=1e-4)
        ends.add(tuple(np.concatenate([step.end_samples for step in steps])[order]))
    assert len(ends) == 1

    flat = [np.full(25_000, 500, np.int16)] * len(SLOTS)
    assert not len(begun(model).step(SLOTS, flat).slots) + len(model.step(SLOTS, flat).slots)
    assert model.exhausted.all()


def without_config(keras, path):
    with h5py.File(keras.write(path), "a") as file:
        del file.attrs["model_config"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda keras, path: path.write_text("version https://git-lfs"), "not an HDF5 file"),
        (lambda keras, path: path.write_bytes(keras.write(path).read_bytes()[:90_000]), "truncated"),
        (without_config, "no model_config"),
        (lambda keras, path: keras.layers[3].update(class_name="Lambda"), "is a Lambda"),
        (lambda keras, path: keras.layers[1]["config"].update(padding="valid"), "padding valid"),
        (lambda keras, path: keras.layers[1]["config"].update(filters=17), "where the graph needs"),
        (
            lambda keras, path: keras.layers[0]["config"].update(batch_input_shape=[None, 9, 9, 3]),
            "one channel",
        ),
        (lambda keras, path: keras.layers.pop(), "does not end in"),
        (lambda keras, path: keras.weights["conv2d_1"]["bias"].fill(np.nan), "not numbers"),
        (lambda keras, path: keras.weights["batchnormalization_2"]["moving_variance"].fill(-1), "negative"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing(tmp_path, capsys, spoil, message):
    keras, file = KerasFile(np.ones((1, SIZE, SIZE)), "channels_last"), tmp_path / "model.h5"
    spoil(keras, file)
    assert import_file(file if file.exists() else keras.write(file)) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [file]
