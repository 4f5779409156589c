"""Runs DeePlexiCon's network: find the adapter, turn it into an image, and classify that once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from riser_models.arrays import Adc, Ints
from riser_models.inference.manifest import Manifest, Stored
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, BufferedModel, Evidence
from riser_models.published.deeplexicon.preprocessing import (
    CAUSAL_MAX_SAMPLES,
    Segmenter,
    causal_roll,
    find_adapter,
    gasf_cosines,
    gasf_image,
)

GRAPH_FILE = "network.onnx"  # image (height, width) -> probabilities (1, classes)


class ImageSettings(Stored):
    image_size: Annotated[int, Field(gt=1)]
    segmenter: Segmenter  # The one that the network was trained with. Live, it is always the causal one.


class ImageModel(BufferedModel):
    """Gives one set of probabilities for each read, as soon as its adapter is found."""

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self.settings = ImageSettings.model_validate(manifest.settings)
        self._whole_read_segmenter: Segmenter | None = None
        self._session = runtime.open(folder / GRAPH_FILE)
        self._class_count = len(manifest.classes)

    def take_whole_reads(self) -> bool:
        self._whole_read_segmenter = self.settings.segmenter
        return True

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        probabilities = np.empty((len(slots), self._class_count), np.float32)
        end_samples = np.full(len(slots), NOT_FOUND, np.int64)
        for row, (slot, chunk) in enumerate(zip(slots.tolist(), chunks, strict=True)):
            if self.exhausted[slot]:
                continue
            adc = self._extend(slot, chunk)
            if found := self._adapter(slot, adc, len(adc) - len(chunk)):
                adapter, known_at = found
                self.tail_start[slot] = adapter.stop
                if (cosines := gasf_cosines(adc[adapter], self.settings.image_size)) is not None:
                    # One image already fills the CPU cache, so batching would be slower.
                    probabilities[row] = self._session.run(None, {"image": gasf_image(cosines)})[0]
                    end_samples[row] = known_at
            if found or self._whole_read_segmenter or len(adc) >= CAUSAL_MAX_SAMPLES:
                self._finish(slot)
        seen = end_samples != NOT_FOUND
        return Evidence(slots[seen], end_samples[seen], probabilities[seen])

    def _adapter(self, slot: int, adc: Adc, samples_checked: int) -> tuple[slice, int] | None:
        """The adapter and the sample at which it was found, if it has been."""
        offset = float(self.offset[slot])
        if self._whole_read_segmenter is None:
            return causal_roll(adc, offset, samples_checked)
        adapter = find_adapter(self._whole_read_segmenter, adc, offset)
        return (adapter, len(adc)) if adapter else None


build = ImageModel
