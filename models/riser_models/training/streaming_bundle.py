"""Between the streaming networks in torch and their bundle."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from riser_models.arrays import Floats
from riser_models.bundle import Bundle, seal_bundle
from riser_models.errors import InputError
from riser_models.inference.architectures.streaming import ARCHITECTURE
from riser_models.inference.frames import FRAME_POINTS, points_of, scaled
from riser_models.kits import Kit, kit_named
from riser_models.manifest import Manifest
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded
from riser_models.training.networks import Finder, Reader, Shape
from riser_models.training.streaming_export import export_streaming

WEIGHTS_FILE = "weights.npz"  # What further training starts from.
HORIZON_FRAMES = 160
KNOWN_INPUT_SAMPLES = 14_000
TYPICAL_READS, TYPICAL_FRAMES = 100, 128


@dataclass(frozen=True)
class Networks:
    finder: Finder
    reader: Reader

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        manifest = bundle.manifest
        if manifest.architecture != ARCHITECTURE or WEIGHTS_FILE not in manifest.sha256:
            raise InputError(f"training cannot start from {manifest.name}, which is no streaming class model")
        shape = manifest.settings["shape"]
        assert isinstance(shape, dict)
        networks = cls(Finder(), Reader(len(manifest.leaves), Shape(**shape)))  # type: ignore[arg-type]
        with np.load(bundle.folder / WEIGHTS_FILE) as stored:
            networks._whole().load_state_dict(
                {name: torch.from_numpy(array) for name, array in stored.items()}
            )
        return networks

    def seal(self, manifest: Manifest, folder: Path, horizon_frames: int = HORIZON_FRAMES) -> Bundle:
        kit = kit_named(manifest.kit)
        export_streaming(self.finder, self.reader, _typical_points(kit), folder)
        weights = {name: value.half().numpy() for name, value in self._whole().state_dict().items()}
        np.savez_compressed(folder / WEIGHTS_FILE, **weights)
        settings = {
            "horizon_frames": horizon_frames,
            "shape": asdict(self.reader.shape),
        }
        manifest = manifest.model_copy(update={"architecture": ARCHITECTURE, "settings": settings})
        signal = SyntheticLibrary(kit, seed=0, composition={"mt_rRNA": 1}).draw(1)[0].signal_pa
        read = recorded(signal[:KNOWN_INPUT_SAMPLES], kit, np.random.default_rng(0))
        return seal_bundle(folder, manifest, read.adc, read.offset, read.scale)

    def _whole(self) -> torch.nn.Module:
        return torch.nn.ModuleDict({"finder": self.finder, "reader": self.reader})


def _typical_points(kit: Kit) -> Floats:
    """The starts of synthetic reads, a short one repeated to fill its row."""
    reads = SyntheticLibrary(kit, seed=0).draw(TYPICAL_READS)
    shape = TYPICAL_FRAMES, FRAME_POINTS
    return np.stack([np.resize(scaled(points_of(read.signal_pa)), shape) for read in reads])
