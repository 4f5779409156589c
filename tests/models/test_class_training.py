"""The RNA classifier's start regions, its recipe and its 8-bit export."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from riser_models.bundle import default_bundle, load_bundle
from riser_models.inference.frames import FRAME_POINTS, points_of, scaled
from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002, RNA004
from riser_models.recipes import shipped
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of
from riser_models.training.classes import fit
from riser_models.training.classes.bundling import StreamingNetworks
from riser_models.training.classes.networks import ClassifierShape, RnaClassifier
from riser_models.training.classes.regions import StartRegions
from tests.cuda_operators import unsupported_operators


def test_the_eight_bit_graph_says_what_the_trained_network_does(tmp_path):
    bundle = default_bundle(RNA002)
    networks = StreamingNetworks.of(bundle)
    graph = networks.export(bundle.manifest, tmp_path, 160, 96).folder / "reader.onnx"
    with np.load(tmp_path / "weights.npz") as written, np.load(bundle.folder / "weights.npz") as read:
        np.testing.assert_equal(dict(written), dict(read))
    weights = onnx.load(graph).graph.initializer
    assert sum(len(one.raw_data) for one in weights if one.data_type == onnx.TensorProto.INT8) > 100_000
    assert not unsupported_operators(onnx.load(graph))

    signals = (read.signal_pa[read.tail_start :] for read in SyntheticLibrary(RNA002, seed=3).draw(60))
    points = np.stack([np.resize(scaled(points_of(signal)), (81, FRAME_POINTS)) for signal in signals])
    with torch.no_grad():
        classifier = networks.classifier
        exact = classifier.class_probabilities(classifier(torch.from_numpy(points))[1]).numpy()
    session = Runtime().open(graph)
    state = np.zeros((60, session.get_inputs()[2].shape[1]), np.float32)
    rounded = session.run(
        None, {"points": points, "lengths": np.full(60, len(exact), np.int32), "state": state}
    )[0]
    assert (exact * np.log((exact + 1e-9) / (rounded + 1e-9))).sum(axis=2).mean() < 0.005


@pytest.fixture(scope="module")
def transcriptome():
    rng = np.random.default_rng(0)
    return Transcriptome.of(
        transcript_of(
            rng.integers(4, size=rng.integers(200, 900), dtype=np.uint8), index % 7, 1 / (index + 1), 0.3
        )
        for index in range(70)
    )


def test_each_output_is_drawn_as_often_as_its_prior_says_and_has_its_reads_class(transcriptome):
    regions = StartRegions.commonest(transcriptome, 40, 7)
    classes = RnaClassifier(7, ClassifierShape(regions=regions.counts)).output_classes.numpy()
    for sample in transcriptome, regions.oversampled(transcriptome, 0):
        molecules = sample.draw(np.random.default_rng(0), 100_000, 1)
        outputs = regions.outputs_of(molecules)
        np.testing.assert_array_equal(classes[outputs], molecules.class_indices)
        np.testing.assert_allclose(
            np.bincount(outputs) / 100_000, np.exp(regions.log_priors(sample)), atol=0.004
        )
    assert len(classes) == 47 and np.mean(outputs[molecules.class_indices == 0] >= 7) > 0.79


def test_the_recipe_trains_from_random_weights_and_undoes_its_oversampling(
    transcriptome, monkeypatch, tmp_path
):
    monkeypatch.setattr(fit, "VALIDATION_BATCHES", 1)
    for name in "BATCHES", "FINISHING_BATCHES":
        monkeypatch.setattr(shipped, name, fit.BatchSchedule(reads=4, frames=8))
    monkeypatch.setattr(shipped, "FINISHING_STEPS", {RNA004: 1})
    for name, value in ("CLASSIFIER_STEPS", {RNA004: 1}), ("DETECTOR_STEPS", 1), ("LEARNT_REGIONS", 40):
        monkeypatch.setattr(shipped, name, value)
    head = shipped._trained(RNA004, transcriptome, [], tmp_path / "model", None).classifier.class_head
    natural = StartRegions.commonest(transcriptome, 40, 7).log_priors(transcriptome)
    np.testing.assert_allclose(head.bias.detach(), natural, atol=0.05)
    assert head.weight.any()


def test_training_can_start_from_a_bundle_of_0_2_0():
    released = load_bundle(Path(__file__).with_name("bundles_0_2_0") / "classes")
    with np.load(released.folder / "weights.npz") as stored:
        head = StreamingNetworks.of(released).classifier.class_head.weight.detach()
        np.testing.assert_array_equal(head, stored["reader.leaf.weight"])
