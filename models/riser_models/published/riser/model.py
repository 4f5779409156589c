"""Runs RISER's networks. Once enough transcript has arrived, each new chunk reclassifies the whole window."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.manifest import Manifest
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, BufferedModel, Evidence
from riser_models.published.riser.preprocessing import Windowing, scale_window

GRAPH_FILE = "network.onnx"  # windows (batch, samples) -> probabilities (batch, classes)
MAX_BATCH = 8


class WindowModel(BufferedModel):
    """Gives one set of probabilities for each chunk, until a read's window reaches its full length."""

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self._session = runtime.open(folder / GRAPH_FILE)
        self._windowing = Windowing.model_validate(manifest.settings)
        self._class_count = len(manifest.classes)

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        probabilities = np.empty((len(slots), self._class_count), np.float32)
        end_samples = np.full(len(slots), NOT_FOUND, np.int64)
        # Windows are batched by length, since padding would change the network's output.
        waiting: dict[int, dict[int, Floats]] = defaultdict(dict)

        def run(length: int) -> None:
            batch = waiting.pop(length)
            probabilities[list(batch)] = self._session.run(None, {"windows": np.stack([*batch.values()])})[0]

        for row, (slot, chunk) in enumerate(zip(slots.tolist(), chunks, strict=True)):
            if found := self._window(slot, chunk):
                window, end_samples[row] = found
                waiting[len(window)][row] = window
                if len(waiting[len(window)]) == MAX_BATCH:
                    run(len(window))
        for length in list(waiting):
            run(length)
        classified = end_samples != NOT_FOUND
        return Evidence(slots[classified], end_samples[classified], probabilities[classified])

    def _window(self, slot: int, chunk: Adc) -> tuple[Floats, int] | None:
        """Add the chunk. Returns the read's scaled window and its end sample, if there is a window yet."""
        if self.exhausted[slot] or not len(chunk):
            return None
        adc = self._extend(slot, chunk)
        known = int(self.tail_start[slot]), int(self.tail_end[slot])
        tail = self._windowing.tail(adc) if NOT_FOUND in known else known
        if tail:
            self.tail_start[slot], self.tail_end[slot] = tail
        span = self._windowing.span(len(adc), tail)
        if span is None:
            return None
        if span.stop - span.start == self._windowing.max_samples:
            self._finish(slot)
        window = scale_window(adc[span])
        return None if window is None else (window, span.stop)


build = WindowModel
