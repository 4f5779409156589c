"""What a user asks `riser train` for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from riser_models.bundle import Bundle, default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.inference.architectures.streaming import ARCHITECTURE as STREAMING
from riser_models.inference.manifest import Manifest
from riser_models.kits import Kit
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingSet


class Trainer(Protocol):
    """Trains an architecture other than the streaming one. `published.training` has one for the papers'."""

    def train(
        self,
        data: TrainingSet,
        request: "TrainingRequest",
        schedule: TrainingSchedule,
        manifest: Manifest,
        folder: Path,
    ) -> Bundle: ...


@dataclass(frozen=True)
class TrainingRequest:
    """The model that the user asked for."""

    name: str
    architecture: str = STREAMING
    start_from: str | None = None  # The name or path of a class model. By default, the kit's shipped one.
    from_scratch: bool = False
    steps: int | None = None  # By default, chosen from the number of reads.
    trainer: Trainer | None = None  # For any architecture but the streaming one.

    def base_model(self, kit: Kit) -> Bundle:
        """The streaming class model that locates tails in the training reads, and lends its weights."""
        base = load_bundle(self.start_from) if self.start_from else default_bundle(kit)
        base.require_chemistry(kit, kit.sample_rate_hz, "the training data")
        if base.manifest.architecture != STREAMING:
            raise InputError(f"cannot start from {base.manifest.name}, which is not a streaming class model")
        return base
