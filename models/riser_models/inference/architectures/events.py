"""The streaming barcode model.

The adapter detector proposes candidates for the adapter's end, and the barcode classifier looks at the signal
just before each. A stall or a high step in the adapter can pass for the poly(A) tail, so the classifier can
reject a candidate and wait for the next.
Each read in progress occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.adapter_events import (
    POINT_SAMPLES_OF_KIT,
    WINDOW_POINTS,
    AdapterWindows,
    event_features,
    measure_points,
)
from riser_models.inference.architectures.recurrent import RecurrentGraph
from riser_models.inference.architectures.streaming import DETECTOR_FILE, StreamingModel
from riser_models.inference.frames import ADAPTER_OVER_BELOW, FRAME_SAMPLES, Framer, Segment
from riser_models.inference.manifest import Manifest
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, BufferedModel, Evidence, Model
from riser_models.kits import kit_named

ARCHITECTURE = "events"
# Maps events to class probabilities, and to the probability that the candidate is false.
BARCODE_CLASSIFIER_FILE = "namer.onnx"
MAX_ATTEMPTS = 8  # Candidates to try in one read.
MIN_EVENTS = 16  # Fewer events cannot hold a barcode, whatever the classifier says of them.
BLOCK_WINDOWS = 64  # Windows classified at once: few enough for their samples to stay in the CPU cache.


class TailDetector:
    """Finds candidates for the adapter's end: frames where the adapter seems to stop or a tail to start."""

    def __init__(self, graph: Path, slot_count: int, runtime: Runtime) -> None:
        self._framer = Framer(slot_count)
        self._graph = RecurrentGraph(graph, slot_count, runtime)
        self._last_flags = np.zeros((slot_count, 2), np.bool_)

    def begin(self, slots: Ints) -> None:
        self._framer.begin(slots)
        self._graph.begin(slots)
        self._last_flags[slots] = False

    def detect(self, slots: Ints, chunks: Sequence[Adc], offset: Floats, scale: Floats) -> tuple[Ints, Ints]:
        """Take new chunks. Returns each candidate's slot and sample, grouped by slot and oldest first."""
        frames = self._framer.cut(slots, chunks, offset, scale)
        segments = np.empty((len(frames.rows), len(Segment)), np.float32)
        self._graph.run(slots, frames.points, frames.firsts, frames.counts, (segments,))
        over = segments[:, Segment.ADAPTER] < ADAPTER_OVER_BELOW
        # A candidate is a frame in which either flag turns on.
        flags = np.column_stack([over, over & (segments[:, Segment.TAIL] > 0.5)])
        fed = frames.counts > 0
        before = np.roll(flags, 1, axis=0)
        before[frames.firsts[fed]] = self._last_flags[slots[fed]]
        self._last_flags[slots[fed]] = flags[(frames.firsts + frames.counts - 1)[fed]]
        turned_on = (flags > before).any(axis=1)
        return slots[frames.rows[turned_on]], (frames.numbers[turned_on] + 1) * FRAME_SAMPLES


class BarcodeModel(BufferedModel):
    """Gives one set of probabilities for each read whose adapter it finds."""

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self._point_samples = POINT_SAMPLES_OF_KIT[kit_named(manifest.kit)]
        self._probabilities = np.zeros((slot_count, len(manifest.classes)), np.float32)
        self._detector_digest = manifest.sha256.get(DETECTOR_FILE)
        self._detector = TailDetector(folder / DETECTOR_FILE, slot_count, runtime)
        self._classifier = runtime.open(folder / BARCODE_CLASSIFIER_FILE)
        self._class_model: StreamingModel | None = None
        # Whether the read's candidates come from the class model's detector, and not from this model's own.
        self._following = np.zeros(slot_count, np.bool_)
        self._sample_counts = np.zeros(slot_count, np.int64)
        self._samples_scanned = np.zeros(slot_count, np.int64)  # By this model's own detector.
        self._last_candidate = np.zeros(slot_count, np.int64)  # The sample of the last one tried.
        self._attempts = np.zeros(slot_count, np.int64)

    def follow(self, class_model: Model) -> bool:
        """Take each read's first candidate from `class_model`. False unless it has the same detector."""
        if (
            isinstance(class_model, StreamingModel)
            and class_model.detector_digest == self._detector_digest
            and len(class_model.exhausted) == len(self.exhausted)
        ):
            self._class_model = class_model
        return self._class_model is class_model

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        self._sample_counts[slots] = self._samples_scanned[slots] = 0
        self._last_candidate[slots] = self._attempts[slots] = 0
        if self._class_model:
            self._following[slots] = self._class_model.progress(slots)[0] == 0

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        live = ~self.exhausted[slots]
        for slot, chunk, wanted in zip(slots.tolist(), chunks, live.tolist(), strict=True):
            if wanted:
                self._sample_counts[slot] = len(self._extend(slot, chunk))
        slots = slots[live]
        if self._class_model:
            self._classify_candidates(
                *self._shared_candidates(self._class_model, slots[self._following[slots]])
            )
        alone = slots[~self._following[slots] & ~self.exhausted[slots]]
        if len(alone):
            self._classify_candidates(*self._own_candidates(alone))
        classified = slots[self.tail_start[slots] != NOT_FOUND]
        return Evidence(classified, self._last_candidate[classified], self._probabilities[classified])

    def _shared_candidates(self, class_model: StreamingModel, slots: Ints) -> tuple[Ints, Ints]:
        """The class model's candidates. It finds only the first of each read.

        A read goes over to this model's own detector after that, or if the two have seen different samples.
        """
        frames_seen, handover_frame = class_model.progress(slots)
        in_step = frames_seen == self._sample_counts[slots] // FRAME_SAMPLES
        detected = in_step & (handover_frame < frames_seen)
        self._following[slots] = in_step & ~detected
        return slots[detected], (handover_frame[detected] + 1) * FRAME_SAMPLES

    def _own_candidates(self, slots: Ints) -> tuple[Ints, Ints]:
        scanned = self._samples_scanned[slots]
        self._detector.begin(slots[scanned == 0])
        unscanned = [self._samples[slot][start:] for slot, start in zip(slots.tolist(), scanned, strict=True)]
        self._samples_scanned[slots] = self._sample_counts[slots]
        return self._detector.detect(slots, unscanned, self.offset[slots], self.scale[slots])

    def _classify_candidates(self, slots: Ints, samples: Ints) -> None:
        """Try each read's candidates in order, until the classifier accepts one as the adapter's end."""
        while (pending := ~self.exhausted[slots] & (samples > self._last_candidate[slots])).any():
            slots, samples = slots[pending], samples[pending]
            firsts = np.flatnonzero(np.diff(slots, prepend=-1))
            for start in range(0, len(firsts), BLOCK_WINDOWS):
                block = firsts[start : start + BLOCK_WINDOWS]
                self._classify(slots[block], samples[block])

    def _classify(self, slots: Ints, ends: Ints) -> None:
        events = self._events(slots, ends)
        probabilities, false_detection = self._classifier.run(None, {"events": events})
        found = ~(false_detection > 0.5) & events[:, -MIN_EVENTS].any(axis=1)
        self._probabilities[slots[found]] = probabilities[found]
        self.tail_start[slots[found]] = ends[found] - FRAME_SAMPLES
        self._last_candidate[slots] = ends
        self._attempts[slots] += 1
        for slot in slots[found | (self._attempts[slots] == MAX_ATTEMPTS)].tolist():
            self._finish(slot)

    def _events(self, slots: Ints, ends: Ints) -> Floats:
        width = WINDOW_POINTS * self._point_samples
        adc = np.zeros((len(slots), width), np.int16)
        for row, slot, end in zip(adc, slots.tolist(), ends.tolist(), strict=True):
            row[-end:] = self._samples[slot][max(end - width, 0) : end]
        points = measure_points(adc, self.offset[slots], self.scale[slots], self._point_samples)
        return event_features(AdapterWindows(*points, np.maximum(width - ends, 0) // self._point_samples))


build = BarcodeModel
