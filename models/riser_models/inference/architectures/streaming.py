"""The streaming model of RNA classes, made of two recurrent networks.

A small adapter detector runs until the adapter ends. At that frame, the handover, the larger RNA classifier
takes over. It gives class probabilities and also locates the poly(A) tail. Both take frames of 128 samples.
Each read in progress occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Sequence
from pathlib import Path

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
    """Gives the priors for frames before the handover, and is exhausted `horizon_frames` after it."""

    finds_transcript_start = True

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self.detector_digest = manifest.sha256.get(DETECTOR_FILE)
        self._horizon_frames = int(str(manifest.settings["horizon_frames"]))
        self._priors = np.array(manifest.priors, np.float32)
        self._framer = Framer(slot_count)
        self._detector = RecurrentGraph(folder / DETECTOR_FILE, slot_count, runtime)
        self._classifier = RecurrentGraph(folder / RNA_CLASSIFIER_FILE, slot_count, runtime)
        self._last_points = np.zeros((slot_count, FRAME_POINTS), np.float32)
        self._handover_frame = np.full(slot_count, NEVER)
        # How many frames of each read come before its tail, and how many before its transcript.
        self._adapter_frames = np.zeros(slot_count, np.int64)
        self._leading_frames = np.zeros(slot_count, np.int64)

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        for part in (self._framer, self._detector, self._classifier):
            part.begin(slots)
        self._last_points[slots] = 0
        self._handover_frame[slots] = NEVER

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        seen_before = self._framer.frames_seen[slots]
        frames = self._framer.cut(slots, chunks, self.offset[slots], self.scale[slots])
        frame_slots = slots[frames.rows]
        probabilities = np.tile(self._priors, (len(frame_slots), 1))
        if not len(frame_slots):
            return Evidence(frame_slots, frames.numbers, probabilities)
        self._find_handovers(slots, frames)

        handover = self._handover_frame[slots]
        # The range of each read's new frames that the classifier must see.
        start = (handover - seen_before).clip(0, frames.counts)
        stop = (handover + self._horizon_frames - seen_before).clip(0, frames.counts)
        # Its convolutions also need the frame before that range.
        before = frames.points.take(frames.firsts + start - 1, axis=0, mode="clip")
        history = np.where(start[:, None] > 0, before, self._last_points[slots])
        segments = np.full((len(frame_slots), len(Segment)), np.nan, np.float32)
        self._classifier.run(
            slots, frames.points, frames.firsts + start, stop - start, (probabilities, segments), history
        )

        fed = frames.counts > 0
        self._last_points[slots[fed]] = frames.points[(frames.firsts + frames.counts - 1)[fed]]
        self._locate_tails(slots, frame_slots, frames.numbers, segments)
        self._note_transcript_starts(frame_slots, frames.numbers, segments)
        self.exhausted[slots] = seen_before + frames.counts >= handover + self._horizon_frames
        within = frames.numbers < (handover + self._horizon_frames)[frames.rows]
        return Evidence(
            frame_slots[within], (frames.numbers[within] + 1) * FRAME_SAMPLES, probabilities[within]
        )

    def progress(self, slots: Ints) -> tuple[Ints, Ints]:
        """Each read's frames seen, and its handover frame or NEVER. A barcode model can reuse these."""
        return self._framer.frames_seen[slots], self._handover_frame[slots]

    def _find_handovers(self, slots: Ints, frames: Frames) -> None:
        waiting = self._handover_frame[slots] == NEVER
        segments = np.ones((len(frames.rows), len(Segment)), np.float32)
        self._detector.run(slots, frames.points, frames.firsts, frames.counts * waiting, (segments,))
        past_adapter = segments[:, Segment.ADAPTER] < ADAPTER_OVER_BELOW
        found = slots[frames.rows[past_adapter]]
        np.minimum.at(self._handover_frame, found, frames.numbers[past_adapter])
        self._adapter_frames[found] = self._leading_frames[found] = self._handover_frame[found]

    def _note_transcript_starts(self, frame_slots: Ints, numbers: Ints, segments: Floats) -> None:
        """The end of each read's first frame of transcript, which always lies in the newest chunk."""
        is_transcript = segments[:, Segment.TRANSCRIPT] > TRANSCRIPT_SEEN_ABOVE
        rows = np.flatnonzero(is_transcript & (self.transcript_start[frame_slots] == NOT_FOUND))
        firsts = rows[np.diff(frame_slots[rows], prepend=-1) != 0]
        self.transcript_start[frame_slots[firsts]] = (numbers[firsts] + 1) * FRAME_SAMPLES

    def _locate_tails(self, slots: Ints, frame_slots: Ints, numbers: Ints, segments: Floats) -> None:
        """Update the tail's position. It can move later, if what looked like the transcript was a spike."""
        classified = np.flatnonzero(~np.isnan(segments[:, 0]))  # The other frames' rows are still NaN.
        segment = segments[classified].argmax(axis=1)
        adapter, leading = classified[segment == Segment.ADAPTER], classified[segment != Segment.TRANSCRIPT]
        np.maximum.at(self._adapter_frames, frame_slots[adapter], numbers[adapter] + 1)
        np.maximum.at(self._leading_frames, frame_slots[leading], numbers[leading] + 1)
        handover = self._handover_frame[slots]
        start, end = self._adapter_frames[slots], self._leading_frames[slots]
        frames_classified = np.minimum(self._framer.frames_seen[slots], handover + self._horizon_frames)
        begun = (handover != NEVER) & (start < frames_classified)
        self.tail_start[slots] = np.where(begun, start * FRAME_SAMPLES, NOT_FOUND)
        # The tail ends somewhere between the labelled moments of two frames, so take the midpoint.
        end_sample = end * FRAME_SAMPLES + (end > start) * (FRAME_SAMPLES // 2 - LABEL_LAG_SAMPLES)
        self.tail_end[slots] = np.where(begun & (end < frames_classified), end_sample, NOT_FOUND)


build = StreamingModel
