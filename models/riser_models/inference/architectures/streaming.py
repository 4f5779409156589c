"""The streaming class model. A tiny finder watches the adapter go by, then hands the read to the reader."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.architectures.framing import Framer, Frames
from riser_models.inference.architectures.recurrent import RecurrentGraph
from riser_models.inference.frames import (
    ADAPTER_OVER_BELOW,
    FRAME_POINTS,
    FRAME_SAMPLES,
    LABEL_LAG_SAMPLES,
    Segment,
)
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, Evidence, Model
from riser_models.manifest import Manifest

ARCHITECTURE = "streaming"
FINDER_FILE, READER_FILE = "finder.onnx", "reader.onnx"
NEVER = np.iinfo(np.int64).max // 2


class StreamingModel(Model):
    """Frames before the hand-over carry the priors. Evidence ends `horizon_frames` after it."""

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self.finder_digest = manifest.sha256.get(FINDER_FILE)
        self._horizon_frames = int(str(manifest.settings["horizon_frames"]))
        self._priors = np.array(manifest.priors, np.float32)
        self._framer = Framer(slot_count)
        self._finder = RecurrentGraph(folder / FINDER_FILE, slot_count, runtime)
        self._reader = RecurrentGraph(folder / READER_FILE, slot_count, runtime)
        self._last_points = np.zeros((slot_count, FRAME_POINTS), np.float32)
        self._handover_frame = np.full(slot_count, NEVER)
        # The number of frames up to the last one of the adapter, and to the last one before the transcript.
        self._adapter_frames = np.zeros(slot_count, np.int64)
        self._leading_frames = np.zeros(slot_count, np.int64)

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        for part in (self._framer, self._finder, self._reader):
            part.begin(slots)
        self._last_points[slots] = 0
        self._handover_frame[slots] = NEVER

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        seen_before = self._framer.frames_seen[slots]
        frames = self._framer.cut(slots, chunks, self.offset[slots], self.scale[slots])
        frame_slots = slots[frames.rows]
        leaves = np.tile(self._priors, (len(frame_slots), 1))
        if not len(frame_slots):
            return Evidence(frame_slots, frames.numbers, leaves)
        self._find_handovers(slots, frames)

        handover = self._handover_frame[slots]
        start = (handover - seen_before).clip(0, frames.counts)
        stop = (handover + self._horizon_frames - seen_before).clip(0, frames.counts)
        before = frames.points.take(frames.firsts + start - 1, axis=0, mode="clip")
        history = np.where(start[:, None] > 0, before, self._last_points[slots])
        segments = np.full((len(frame_slots), len(Segment)), np.nan, np.float32)
        self._reader.run(
            slots, frames.points, frames.firsts + start, stop - start, (leaves, segments), history
        )

        fed = frames.counts > 0
        self._last_points[slots[fed]] = frames.points[(frames.firsts + frames.counts - 1)[fed]]
        self._follow_tails(slots, frame_slots, frames.numbers, segments)
        self.exhausted[slots] = seen_before + frames.counts >= handover + self._horizon_frames
        within = frames.numbers < (handover + self._horizon_frames)[frames.rows]
        return Evidence(frame_slots[within], (frames.numbers[within] + 1) * FRAME_SAMPLES, leaves[within])

    def progress(self, slots: Ints) -> tuple[Ints, Ints]:
        """For a barcode model with the same finder: the frames seen, and the hand-over's frame or NEVER."""
        return self._framer.frames_seen[slots], self._handover_frame[slots]

    def _find_handovers(self, slots: Ints, frames: Frames) -> None:
        waiting = self._handover_frame[slots] == NEVER
        segments = np.ones((len(frames.rows), len(Segment)), np.float32)
        self._finder.run(slots, frames.points, frames.firsts, frames.counts * waiting, (segments,))
        past_adapter = segments[:, Segment.ADAPTER] < ADAPTER_OVER_BELOW
        found = slots[frames.rows[past_adapter]]
        np.minimum.at(self._handover_frame, found, frames.numbers[past_adapter])
        self._adapter_frames[found] = self._leading_frames[found] = self._handover_frame[found]

    def _follow_tails(self, slots: Ints, frame_slots: Ints, numbers: Ints, segments: Floats) -> None:
        """The reader has the last word: what looked like the transcript's start may prove to be a blip."""
        read = np.flatnonzero(~np.isnan(segments[:, 0]))
        segment = segments[read].argmax(axis=1)
        adapter, leading = read[segment == Segment.ADAPTER], read[segment != Segment.TRANSCRIPT]
        np.maximum.at(self._adapter_frames, frame_slots[adapter], numbers[adapter] + 1)
        np.maximum.at(self._leading_frames, frame_slots[leading], numbers[leading] + 1)
        handover, start, end = (
            self._handover_frame[slots],
            self._adapter_frames[slots],
            self._leading_frames[slots],
        )
        last_read = np.minimum(self._framer.frames_seen[slots], handover + self._horizon_frames)
        begun = (handover != NEVER) & (start < last_read)
        self.tail_start[slots] = np.where(begun, start * FRAME_SAMPLES, NOT_FOUND)
        # A tail ends anywhere between the moments that two frames speak of, so take the middle.
        end_sample = end * FRAME_SAMPLES + (end > start) * (FRAME_SAMPLES // 2 - LABEL_LAG_SAMPLES)
        self.tail_end[slots] = np.where(begun & (end < last_read), end_sample, NOT_FOUND)


build = StreamingModel
