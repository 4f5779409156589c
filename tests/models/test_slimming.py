"""The two ways in which the RNA classifier is made cheaper: 8-bit arithmetic, and distillation."""

from pathlib import Path

import numpy as np
import onnx
import torch

from riser_models.bundle import default_bundle, load_bundle
from riser_models.inference.frames import FRAME_POINTS, points_of, scaled
from riser_models.inference.runtime import Runtime
from riser_models.kits import RNA002
from riser_models.synthesis.background import load_background
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of
from riser_models.training.classes import fit
from riser_models.training.classes.bundling import StreamingNetworks
from riser_models.training.classes.fit import fit_student
from riser_models.training.classes.networks import ClassifierShape, RnaClassifier
from riser_models.training.classes.sources import SyntheticSource
from riser_models.training.loop import TrainingSchedule
from tests.cuda_operators import unsupported_operators


def test_the_eight_bit_graph_says_what_the_trained_network_does(tmp_path):
    shipped = default_bundle(RNA002)
    networks = StreamingNetworks.of(shipped)
    graph = networks.export(shipped.manifest, tmp_path, 160).folder / "reader.onnx"
    with np.load(tmp_path / "weights.npz") as written, np.load(shipped.folder / "weights.npz") as read:
        np.testing.assert_equal(dict(written), dict(read))
    weights = onnx.load(graph).graph.initializer
    assert sum(len(one.raw_data) for one in weights if one.data_type == onnx.TensorProto.INT8) > 100_000
    assert not unsupported_operators(onnx.load(graph))

    signals = (read.signal_pa[read.tail_start :] for read in SyntheticLibrary(RNA002, seed=3).draw(60))
    points = np.stack([np.resize(scaled(points_of(signal)), (81, FRAME_POINTS)) for signal in signals])
    with torch.no_grad():
        exact = (
            networks.classifier.class_head(networks.classifier(torch.from_numpy(points))[1])
            .softmax(2)
            .numpy()
        )
    session = Runtime().open(graph)
    state = np.zeros((60, session.get_inputs()[2].shape[1]), np.float32)
    rounded = session.run(None, {"points": points, "lengths": np.full(60, 80, np.int32), "state": state})[0]
    assert (exact * np.log((exact + 1e-9) / (rounded + 1e-9))).sum(axis=2).mean() < 0.005


def test_a_student_comes_nearer_to_its_teacher(monkeypatch):
    monkeypatch.setattr(fit, "STUDENT_BATCHES", fit.BatchSchedule(reads=16, frames=24))
    monkeypatch.setattr(fit, "VALIDATION_BATCHES", 3)
    teacher = StreamingNetworks.of(default_bundle(RNA002)).classifier
    sequences = load_background()["mRNA"].generate(np.random.default_rng(0), 20, 300)
    transcriptome = Transcriptome.of(transcript_of(bases, 0, 1, 0.5) for bases in sequences)
    source = SyntheticSource(RNA002, Pore.of(RNA002), transcriptome)

    def distance_after(steps):
        torch.manual_seed(0)
        student = RnaClassifier(teacher.class_head.out_features, ClassifierShape(front=(32, 32), context=32))
        return fit_student(
            student, teacher, source, TrainingSchedule(steps, learning_rate=5e-3, device="cpu")
        )

    assert distance_after(24) < 0.8 * distance_after(1)


def test_training_can_start_from_a_bundle_of_0_2_0():
    released = load_bundle(Path(__file__).with_name("bundles_0_2_0") / "classes")
    with np.load(released.folder / "weights.npz") as stored:
        head = StreamingNetworks.of(released).classifier.class_head.weight.detach()
        np.testing.assert_array_equal(head, stored["reader.leaf.weight"])
