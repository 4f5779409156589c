from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from riser_models.errors import InputError
from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002, RNA004
from riser_models.published.deeplexicon.networks import resnet_v2
from riser_models.published.example import OFFSET, SCALE, example_read
from riser_models.published.riser.networks import Tcn, export_paper_cnn, seeded_cnn
from riser_models.published.training import PublishedTrainer
from riser_models.signal_files import SignalRead
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, TrainingSet

CLASSES = ("plain", "marked")
SMALL = PublishedTrainer(window_seconds=1.4, image_size=32, batch_size=6, learning_rate=1e-3)


def reads(seeds):
    """Odd seeds give marked reads, with a square wave in the adapter and another in the transcript."""
    made = [
        SignalRead(str(seed), 1, 0, RNA002, 3012, OFFSET, SCALE, example_read(4500, seed)) for seed in seeds
    ]
    for read, seed in zip(made, seeds, strict=True):
        read.adc[3000:5000] += np.repeat(np.int16([-200, 200, -200, 200]), 500) * (seed % 2)
        read.adc[9000:] += np.resize(np.int16([150, 150, -150, -150]), 4500) * (seed % 2)
    return made


def train(architecture, folder, steps=1, options=SMALL, kit=RNA002):
    parts = {"train": reads(range(24)), "calibration": reads(range(24, 28))}
    data = TrainingSet(kit, CLASSES, parts, {str(seed): CLASSES[seed % 2] for seed in range(28)}, ())
    manifest = data.manifest("trial", architecture=architecture, organism="none", targets={})
    request, schedule = (
        TrainingRequest("trial", architecture, steps=steps),
        TrainingSchedule(1, checks=1, device="cpu"),
    )
    return options(data, request, schedule, manifest, folder)


@pytest.mark.parametrize(
    ("architecture", "steps"), [("cnn", 8), ("resnet", 20), ("tcn", 25), ("resnet20", 40)]
)
def test_a_trained_bundle_tells_unseen_reads_apart(architecture, steps, tmp_path):
    options = replace(SMALL, learning_rate=None) if architecture == "cnn" else SMALL
    unseen, slots = reads(range(100, 112)), np.arange(12)
    model = train(architecture, tmp_path, steps, options).open_model(len(slots))
    model.begin(slots, np.full(12, OFFSET), np.full(12, SCALE))
    evidence = model.step(slots, [read.adc for read in unseen])
    assert evidence.slots.tolist() == slots.tolist()
    assert evidence.probabilities[1::2, 1].min() > evidence.probabilities[::2, 1].max()


def test_options_reach_the_bundle(tmp_path):
    bundle = train("resnet56", tmp_path, options=replace(SMALL, segmenter="b_conv", batch_size=2))
    assert bundle.manifest.settings == {"image_size": 32, "segmenter": "b_conv"}
    model = train("tcn", tmp_path, options=replace(SMALL, trim="fixed", window_seconds=0.5)).open_model(1)
    model.begin(np.zeros(1, int), np.zeros(1), np.ones(1))
    assert model.step(np.zeros(1, int), [example_read()]).end_samples.tolist() == [6626 + 1506]


@pytest.mark.parametrize(
    ("architecture", "kit", "changes", "message"),
    [
        ("lstm", RNA002, {}, "unknown architecture"),
        ("cnn", RNA002, {"window_seconds": 1.0}, "at least 1.36 s"),
        ("tcn", RNA004, {"window_seconds": 7.0}, "8 s"),
        ("tcn", RNA002, {"window_seconds": 4.0}, "no training read of plain, marked has 4 s"),
        ("tcn", RNA002, {"trim": "exact"}, "unknown trim"),
        ("resnet20", RNA002, {"image_size": 16}, "image size"),
        ("resnet20", RNA002, {"segmenter": "roll"}, "unknown segmenter"),
        ("resnet20", RNA004, {}, "short adapter"),
    ],
)
def test_unusable_choices_are_named(tmp_path, architecture, kit, changes, message):
    with pytest.raises(InputError, match=message):
        train(architecture, tmp_path, options=replace(SMALL, **changes), kit=kit)


@pytest.mark.parametrize("samples", [3011, 3012])
def test_the_tcn_is_the_dilated_one(samples):
    network, windows = Tcn().eval(), torch.randn(2, samples, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        features = windows[:, None]
        for depth, block in enumerate(network.blocks):
            branch = features
            for layer in (block.body[1], block.body[5]):
                padded = functional.pad(branch, (10 * 2**depth, 0))
                branch = functional.conv1d(padded, layer.weight, layer.bias, dilation=2**depth).relu()
            features = (branch + block.shortcut(features)).relu()
        np.testing.assert_allclose(network(windows), network.classifier(features[..., -1]), atol=1e-4)


def test_the_resnets_have_the_parameter_counts_of_the_keras_originals():
    def count(depth):  # At 32 pixels and ten classes; colour would add 2 * 9 * 16.
        tensors = resnet_v2(depth, 10, 32).state_dict().values()
        return sum(tensor.numel() for tensor in tensors if tensor.is_floating_point()) + 288

    assert (count(20), count(56)) == (574_090, 1_673_738)


def test_the_benchmark_cnn_takes_any_batch_and_length(tmp_path):
    export_paper_cnn(tmp_path / "cnn.onnx")
    network, windows = seeded_cnn(), np.random.default_rng(0).standard_normal((3, 12048), np.float32)
    assert round(sum(map(torch.numel, network.parameters())), -5) == 10_400_000
    (logits,) = Runtime().open(tmp_path / "cnn.onnx").run(None, {"windows": windows})
    np.testing.assert_allclose(logits, network(torch.from_numpy(windows)).detach(), atol=1e-4)
