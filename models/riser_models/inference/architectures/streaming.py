"""The streaming model of RNA classes, made of two recurrent networks.

A small adapter detector runs until the adapter ends. At that frame, the handover, the larger RNA classifier
takes over. It gives class probabilities and also locates the poly(A) tail. Both take frames of 128 samples.
The classifier takes them in pools of a few, counted from the handover.
Each read in progress occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.architectures.recurrent import RecurrentGraph
from riser_models.inference.frames import (
    ADAPTER_OVER_BELOW,
    FRAME_POINTS,
    FRAME_SAMPLES,
    LABEL_LAG_SAMPLES,
    Framer,
    Frames,
    Segment,
)
from riser_models.inference.manifest import Manifest
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, Evidence, Model

ARCHITECTURE = "streaming"
DETECTOR_FILE, RNA_CLASSIFIER_FILE = "finder.onnx", "reader.onnx"
# The handover frame until one is found. Halved so that sums cannot overflow.
NEVER = np.iinfo(np.int64).max // 2
TRANSCRIPT_SEEN_ABOVE = 0.9  # A probability.


class StreamingModel(Model):
    """Gives the priors for each frame before the handover, and then probabilities for each pool of frames.

    A read is exhausted `horizon_frames` after its handover, or `transcript_frames` into its transcript.
    """

    finds_transcript_start = True

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self.detector_digest = manifest.sha256.get(DETECTOR_FILE)
        settings: dict[str, Any] = manifest.settings
        self._horizon_frames = int(settings["horizon_frames"])
        self._transcript_frames = int(settings.get("transcript_frames", self._horizon_frames))
        self._pooled_frames = pooled = int(settings["shape"].get("pooled_frames", 1))
        self._priors = np.array(manifest.priors, np.float32)
        self._framer = Framer(slot_count)
        self._detector = RecurrentGraph(folder / DETECTOR_FILE, slot_count, runtime)
        # The classifier's convolutions reach back into the frame before each pool.
        self._classifier = RecurrentGraph(folder / RNA_CLASSIFIER_FILE, slot_count, runtime, pooled, 1)
        # Enough for an unfinished pool and the frame before it.
        self._last_points = np.zeros((slot_count, pooled, FRAME_POINTS), np.float32)
        # The classifier sees each read from its handover frame until just before its end frame.
        self._handover_frame = np.full(slot_count, NEVER)
        self._end_frame = np.full(slot_count, NEVER)
        # How many frames of each read come before its tail, and how many before its transcript.
        self._adapter_frames = np.zeros(slot_count, np.int64)
        self._leading_frames = np.zeros(slot_count, np.int64)

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        for part in (self._framer, self._detector, self._classifier):
            part.begin(slots)
        self._last_points[slots] = 0
        self._handover_frame[slots] = self._end_frame[slots] = NEVER

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        frames = self._framer.cut(slots, chunks, self.offset[slots], self.scale[slots])
        if not len(frames.rows):
            return Evidence(frames.rows, frames.numbers, np.empty((0, len(self._priors)), np.float32))
        self._find_handovers(slots, frames)
        classified = self._classify(slots, frames)
        self.exhausted[slots] = self._framer.frames_seen[slots] >= self._end_frame[slots]

        frame_slots = slots[frames.rows]
        since_handover = frames.numbers + 1 - self._handover_frame[frame_slots]
        ends_pool = since_handover % self._pooled_frames == 0
        ends_pool &= frames.numbers < self._end_frame[frame_slots]
        given = np.flatnonzero((since_handover <= 0) | ends_pool)
        probabilities = np.tile(self._priors, (len(given), 1))
        probabilities[since_handover[given] > 0] = classified
        return Evidence(frame_slots[given], (frames.numbers[given] + 1) * FRAME_SAMPLES, probabilities)

    def progress(self, slots: Ints) -> tuple[Ints, Ints]:
        """Each read's frames seen, and its handover frame or NEVER. A barcode model can reuse these."""
        return self._framer.frames_seen[slots], self._handover_frame[slots]

    def _find_handovers(self, slots: Ints, frames: Frames) -> None:
        waiting = self._handover_frame[slots] == NEVER
        rows = np.flatnonzero(waiting[frames.rows])
        segments = np.empty((len(rows), len(Segment)), np.float32)
        self._detector.run(slots, frames.points, frames.firsts, frames.counts * waiting, (segments,))
        past_adapter = rows[segments[:, Segment.ADAPTER] < ADAPTER_OVER_BELOW]
        found = slots[frames.rows[past_adapter]]
        np.minimum.at(self._handover_frame, found, frames.numbers[past_adapter])
        self._adapter_frames[found] = self._leading_frames[found] = self._handover_frame[found]
        self._end_frame[found] = self._handover_frame[found] + self._horizon_frames

    def _classified_frames(self, slots: Ints, frames_seen: Ints) -> Ints:
        """The end of each read's last whole pool, or its handover frame if it has none."""
        handover = self._handover_frame[slots]
        available = (np.minimum(frames_seen, self._end_frame[slots]) - handover).clip(0)
        return np.asarray(handover + available - available % self._pooled_frames)

    def _classify(self, slots: Ints, frames: Frames) -> Floats:
        """The class probabilities of each pool that these frames complete."""
        pooled, seen = self._pooled_frames, self._framer.frames_seen[slots]
        starts, ends = (self._classified_frames(slots, count) for count in (seen - frames.counts, seen))
        pool_counts = (ends - starts) // pooled
        points, firsts = self._after_last_points(slots, frames)
        probabilities = np.empty((pool_counts.sum(), len(self._priors)), np.float32)
        segments = np.empty((len(probabilities), pooled * len(Segment)), np.float32)
        self._classifier.run(
            slots, points, firsts + starts - (seen - frames.counts), pool_counts, (probabilities, segments)
        )

        frame_slots, segments = np.repeat(slots, ends - starts), segments.reshape(-1, len(Segment))
        numbers = np.arange(len(segments)) + np.repeat(ends - (ends - starts).cumsum(), ends - starts)
        self._note_transcript_starts(frame_slots, numbers, segments)
        within = numbers < self._end_frame[frame_slots]
        self._locate_tails(slots, frame_slots[within], numbers[within], segments[within].argmax(axis=1))
        return probabilities.compress(within[::pooled], axis=0)

    def _after_last_points(self, slots: Ints, frames: Frames) -> tuple[Floats, Ints]:
        """Puts each read's last earlier frames before its new ones. Also returns where the new ones begin."""
        pooled = self._pooled_frames
        points = np.empty((len(frames.rows) + pooled * len(slots), FRAME_POINTS), np.float32)
        firsts, before = frames.firsts + pooled * np.arange(1, len(slots) + 1), np.arange(-pooled, 0)
        points[firsts[:, None] + before] = self._last_points[slots]
        points[np.arange(len(frames.rows)) + pooled * (frames.rows + 1)] = frames.points
        self._last_points[slots] = points.take((firsts + frames.counts)[:, None] + before, axis=0)
        return points, firsts

    def _note_transcript_starts(self, frame_slots: Ints, numbers: Ints, segments: Floats) -> None:
        """The end of the pool with each read's first frame of transcript. It lies in the newest chunk."""
        is_transcript = segments[:, Segment.TRANSCRIPT] > TRANSCRIPT_SEEN_ABOVE
        rows = np.flatnonzero(is_transcript & (self.transcript_start[frame_slots] == NOT_FOUND))
        firsts = rows[np.diff(frame_slots[rows], prepend=-1) != 0]
        found = frame_slots[firsts]
        pool_ends = self._classified_frames(found, numbers[firsts] + self._pooled_frames)
        self.transcript_start[found] = pool_ends * FRAME_SAMPLES
        self._end_frame[found] = np.minimum(self._end_frame[found], pool_ends + self._transcript_frames)

    def _locate_tails(self, slots: Ints, frame_slots: Ints, numbers: Ints, segment: Ints) -> None:
        """Update the tail's position. It can move later, if what looked like the transcript was a spike."""
        adapter, leading = segment == Segment.ADAPTER, segment != Segment.TRANSCRIPT
        np.maximum.at(self._adapter_frames, frame_slots[adapter], numbers[adapter] + 1)
        np.maximum.at(self._leading_frames, frame_slots[leading], numbers[leading] + 1)
        handover = self._handover_frame[slots]
        start, end = self._adapter_frames[slots], self._leading_frames[slots]
        frames_classified = self._classified_frames(slots, self._framer.frames_seen[slots])
        begun = (handover != NEVER) & (start < frames_classified)
        self.tail_start[slots] = np.where(begun, start * FRAME_SAMPLES, NOT_FOUND)
        # The tail ends somewhere between the labelled moments of two frames, so take the midpoint.
        end_sample = end * FRAME_SAMPLES + (end > start) * (FRAME_SAMPLES // 2 - LABEL_LAG_SAMPLES)
        self.tail_end[slots] = np.where(begun & (end < frames_classified), end_sample, NOT_FOUND)


build = StreamingModel
