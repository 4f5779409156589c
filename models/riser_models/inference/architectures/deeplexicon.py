"""DeePlexiCon's way: cut out the adapter, turn it into an image, and classify that once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from riser_models.arrays import Adc, Ints
from riser_models.bundle import CPU, Bundle
from riser_models.errors import InputError
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, Evidence, Model
from riser_models.manifest import Manifest, Stored
from riser_models.published.adapter import CAUSAL_MAX_SAMPLES, Segmenter, causal_roll, find_adapter
from riser_models.published.buffered import BufferedModel
from riser_models.published.gasf import gasf_cosines, gasf_image

GRAPH_FILE = "network.onnx"  # image (height, width) -> probabilities (1, leaves)


class ImageSettings(Stored):
    image_size: Annotated[int, Field(gt=1)]
    segmenter: Segmenter  # The one that the network was trained with. Live, it is always the causal one.


class ImageModel(BufferedModel):
    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self.settings = ImageSettings.model_validate(manifest.settings)
        self.whole_read_segmenter: Segmenter | None = None
        self._session = runtime.open(folder / GRAPH_FILE)
        self._leaf_count = len(manifest.leaves)

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        probabilities = np.empty((len(slots), self._leaf_count), np.float32)
        end_samples = np.full(len(slots), NOT_FOUND, np.int64)
        for row, (slot, chunk) in enumerate(zip(slots.tolist(), chunks, strict=True)):
            if self.exhausted[slot]:
                continue
            adc = self._extend(slot, chunk)
            if found := self._adapter(slot, adc, len(adc) - len(chunk)):
                adapter, known_at = found
                self.tail_start[slot] = adapter.stop
                if (cosines := gasf_cosines(adc[adapter], self.settings.image_size)) is not None:
                    # One image at a time: it fills the caches, so a batch would be slower.
                    probabilities[row] = self._session.run(None, {"image": gasf_image(cosines)})[0]
                    end_samples[row] = known_at
            if found or self.whole_read_segmenter or len(adc) >= CAUSAL_MAX_SAMPLES:
                self._finish(slot)
        seen = end_samples != NOT_FOUND
        return Evidence(slots[seen], end_samples[seen], probabilities[seen])

    def _adapter(self, slot: int, adc: Adc, samples_checked: int) -> tuple[slice, int] | None:
        offset = float(self.offset[slot])
        if self.whole_read_segmenter is None:
            return causal_roll(adc, offset, samples_checked)
        adapter = find_adapter(self.whole_read_segmenter, adc, offset)
        return (adapter, len(adc)) if adapter else None


def build(folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> Model:
    return ImageModel(folder, manifest, slot_count, runtime)


def open_for_whole_reads(
    bundle: Bundle, slot_count: int, runtime: Runtime = CPU, segmenter: Segmenter | None = None
) -> Model:
    """A model that takes each read as one chunk, and by default segments it as in training."""
    model = bundle.open_model(slot_count, runtime)
    if not isinstance(model, ImageModel):
        raise InputError(f"model {bundle.manifest.name} does not use DeePlexiCon's segmenters")
    model.whole_read_segmenter = segmenter or model.settings.segmenter
    return model
