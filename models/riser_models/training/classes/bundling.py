"""Writes the streaming class model as a bundle, and loads a bundle's weights to train it further."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from riser_models.bundle import Bundle, export_bundle
from riser_models.errors import InputError
from riser_models.inference.architectures.streaming import ARCHITECTURE, DETECTOR_FILE, RNA_CLASSIFIER_FILE
from riser_models.inference.frames import FRAME_POINTS, Segment, points_of, scaled
from riser_models.inference.manifest import Manifest
from riser_models.kits import Kit, kit_named
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded
from riser_models.training.classes.networks import AdapterDetector, ClassifierShape, RnaClassifier, State
from riser_models.training.export import export_graph, quantise

WEIGHTS_FILE = "weights.npz"  # The weights before quantisation, for further training.
KNOWN_INPUT_SAMPLES = 14_000
TYPICAL_READS, TYPICAL_FRAMES = 100, 128


@dataclass(frozen=True)
class StreamingNetworks:
    detector: AdapterDetector
    classifier: RnaClassifier
    # The detector's graph, if it is that of another bundle. Only identical graphs can share their work.
    detector_graph: Path | None = None

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        manifest = bundle.manifest
        if WEIGHTS_FILE not in manifest.sha256:
            raise InputError(f"cannot start from {manifest.name}, which has no {WEIGHTS_FILE}")
        shape = manifest.settings["shape"]
        assert isinstance(shape, dict)
        classifier = RnaClassifier(len(manifest.classes), ClassifierShape(**shape))  # type: ignore[arg-type]
        networks = cls(AdapterDetector(), classifier, bundle.folder / DETECTOR_FILE)
        with np.load(bundle.folder / WEIGHTS_FILE) as stored:
            whole = networks._whole()
            whole.load_state_dict(
                {name: torch.from_numpy(stored[_stored(name)]) for name in whole.state_dict()}
            )
        return networks

    def export(self, manifest: Manifest, folder: Path, horizon_frames: int, transcript_frames: int) -> Bundle:
        """The two counts of frames limit how long a read is classified after its adapter and its tail."""
        kit = kit_named(manifest.kit)
        classifier = _ClassifierStep(self.classifier)
        if self.detector_graph:
            shutil.copyfile(self.detector_graph, folder / DETECTOR_FILE)
        else:
            _export_step(_DetectorStep(self.detector), ["segments"], folder / DETECTOR_FILE)
        _export_step(classifier, ["leaves", "segments"], folder / RNA_CLASSIFIER_FILE)
        quantise(folder / RNA_CLASSIFIER_FILE, _typical_input(kit, classifier))
        weights = {_stored(name): value.half().numpy() for name, value in self._whole().state_dict().items()}
        np.savez_compressed(folder / WEIGHTS_FILE, **weights)
        settings = {
            "horizon_frames": horizon_frames,
            "transcript_frames": transcript_frames,
            "shape": asdict(self.classifier.shape),
        }
        manifest = manifest.model_copy(update={"architecture": ARCHITECTURE, "settings": settings})
        signal = SyntheticLibrary(kit, seed=0, composition={"mt_rRNA": 1}).draw(1)[0].signal_pa
        read = recorded(signal[:KNOWN_INPUT_SAMPLES], kit, np.random.default_rng(0))
        return export_bundle(folder, manifest, read.adc, read.offset, read.scale)

    def _whole(self) -> torch.nn.Module:
        """Both networks, under the names that `weights.npz` gives them."""
        return torch.nn.ModuleDict({"finder": self.detector, "reader": self.classifier})


def _stored(weight_name: str) -> str:
    """A weight's key in `weights.npz`."""
    return weight_name.replace("class_head", "leaf")


def _typical_input(kit: Kit, step: "_ClassifierStep") -> dict[str, np.ndarray]:
    """The starts of synthetic reads, to set the ranges of 8-bit activations. Short reads are repeated."""
    reads = SyntheticLibrary(kit, seed=0).draw(TYPICAL_READS)
    shape = 1 + TYPICAL_FRAMES, FRAME_POINTS
    return {
        "points": np.stack([np.resize(scaled(points_of(read.signal_pa)), shape) for read in reads]),
        "lengths": np.full(TYPICAL_READS, TYPICAL_FRAMES // step.classifier.shape.pooled_frames, np.int32),
        "state": np.zeros((TYPICAL_READS, step.state_width), np.float32),
    }


def _unpacked(state: Tensor, width: int) -> State:
    """The graphs hold all LSTM state in one row for each read. This takes out one LSTM's two parts."""
    return state[None, :, :width], state[None, :, width : 2 * width]


def _packed(*states: State) -> Tensor:
    return torch.cat([part[0] for state in states for part in state], dim=1)


class _DetectorStep(nn.Module):
    def __init__(self, detector: AdapterDetector) -> None:
        super().__init__()
        self.detector, self.example_frames = detector, 3
        self.state_width = 2 * detector.lstm.hidden_size

    def forward(self, points: Tensor, lengths: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits, after = self.detector(points, _unpacked(state, self.detector.lstm.hidden_size), lengths)
        return logits.softmax(dim=2), _packed(after)


class _ClassifierStep(nn.Module):
    def __init__(self, classifier: RnaClassifier) -> None:
        super().__init__()
        self.classifier, self.example_frames = classifier, 1 + 3 * classifier.shape.pooled_frames
        self.state_width = 2 * (classifier.shape.context + classifier.shape.memory)

    def forward(self, points: Tensor, lengths: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        classifier, shape = self.classifier, self.classifier.shape
        states = _unpacked(state, shape.context), _unpacked(state[:, 2 * shape.context :], shape.memory)
        context, logits, after = classifier(points, states, lengths)
        reads = points.shape[0]
        by_frame = classifier.segment(context).view(-1, shape.pooled_frames, reads, len(Segment))
        by_pool = by_frame.transpose(1, 2).reshape(-1, reads, shape.pooled_frames * len(Segment))
        return classifier.class_probabilities(logits), by_pool, _packed(*after)


def _export_step(step: _DetectorStep | _ClassifierStep, outputs: list[str], path: Path) -> None:
    """Write a network as the graph that `inference.architectures.recurrent` runs."""
    examples = {
        "points": torch.zeros(2, step.example_frames, FRAME_POINTS),
        "lengths": torch.tensor([3, 2], dtype=torch.int32),
        "state": torch.zeros(2, step.state_width),
    }
    free_axes = {"lengths": [0], "state": [0], "next_state": [0]} | {
        name: [0, 1] for name in ("points", *outputs)
    }
    export_graph(step, examples, [*outputs, "next_state"], free_axes, path)
