"""The streaming barcode model. The finder watches for the tail; a small network then names what came before.

The finder can take a stall or a high step for the tail. The network says so, and the finder watches on.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.adapter_events import (
    POINT_SAMPLES_OF_KIT,
    WINDOW_POINTS,
    Windows,
    event_features,
    measure_points,
)
from riser_models.inference.architectures.framing import Framer
from riser_models.inference.architectures.recurrent import RecurrentGraph
from riser_models.inference.architectures.streaming import FINDER_FILE, StreamingModel
from riser_models.inference.frames import ADAPTER_OVER_BELOW, FRAME_SAMPLES, Segment
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, Evidence, Model
from riser_models.kits import kit_named
from riser_models.manifest import Manifest
from riser_models.published.buffered import BufferedModel

ARCHITECTURE = "events"
NAMER_FILE = "namer.onnx"  # events -> (leaves, the probability that the window ends no adapter)
MAX_LOOKS = 8
MIN_EVENTS = 16  # Fewer hold no barcode, whatever the network makes of so strange a window.
BLOCK_WINDOWS = 64  # Their samples stay in cache.


class TailAlarm:
    """Says at which samples each read seems, anew, to have left its adapter or to have entered a tail."""

    def __init__(self, graph: Path, slot_count: int, runtime: Runtime) -> None:
        self._framer = Framer(slot_count)
        self._finder = RecurrentGraph(graph, slot_count, runtime)
        self._raised = np.zeros((slot_count, 2), np.bool_)

    def begin(self, slots: Ints) -> None:
        self._framer.begin(slots)
        self._finder.begin(slots)
        self._raised[slots] = False

    def listen(self, slots: Ints, chunks: Sequence[Adc], offset: Floats, scale: Floats) -> tuple[Ints, Ints]:
        """The slot and the sample of each alarm, grouped by slot and oldest first."""
        frames = self._framer.cut(slots, chunks, offset, scale)
        segments = np.empty((len(frames.rows), len(Segment)), np.float32)
        self._finder.run(slots, frames.points, frames.firsts, frames.counts, (segments,))
        over = segments[:, Segment.ADAPTER] < ADAPTER_OVER_BELOW
        raised = np.column_stack([over, over & (segments[:, Segment.TAIL] > 0.5)])
        fed = frames.counts > 0
        before = np.roll(raised, 1, axis=0)
        before[frames.firsts[fed]] = self._raised[slots[fed]]
        self._raised[slots[fed]] = raised[(frames.firsts + frames.counts - 1)[fed]]
        anew = (raised > before).any(axis=1)
        return slots[frames.rows[anew]], (frames.numbers[anew] + 1) * FRAME_SAMPLES


class BarcodeModel(BufferedModel):
    """Gives one frame of evidence for each read whose adapter it finds."""

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        self._point_samples = POINT_SAMPLES_OF_KIT[kit_named(manifest.kit)]
        self._leaves = np.zeros((slot_count, len(manifest.leaves)), np.float32)
        self._finder_digest = manifest.sha256.get(FINDER_FILE)
        self._alarm = TailAlarm(folder / FINDER_FILE, slot_count, runtime)
        self._namer = runtime.open(folder / NAMER_FILE)
        self._leader: StreamingModel | None = None
        self._following = np.zeros(slot_count, np.bool_)
        self._sample_counts = np.zeros(slot_count, np.int64)
        self._samples_heard = np.zeros(slot_count, np.int64)  # By this model's own finder.
        self._last_look = np.zeros(slot_count, np.int64)
        self._looks = np.zeros(slot_count, np.int64)

    def follow(self, leader: Model) -> bool:
        """Take each read's first alarm from a class model, if that has the very same finder."""
        if (
            isinstance(leader, StreamingModel)
            and leader.finder_digest == self._finder_digest
            and len(leader.exhausted) == len(self.exhausted)
        ):
            self._leader = leader
        return self._leader is leader

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        self._sample_counts[slots] = self._samples_heard[slots] = 0
        self._last_look[slots] = self._looks[slots] = 0
        if self._leader:
            self._following[slots] = self._leader.progress(slots)[0] == 0

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        live = ~self.exhausted[slots]
        for slot, chunk, wanted in zip(slots.tolist(), chunks, live.tolist(), strict=True):
            if wanted:
                self._sample_counts[slot] = len(self._extend(slot, chunk))
        slots = slots[live]
        if self._leader:
            self._look(*self._borrowed_alarms(self._leader, slots[self._following[slots]]))
        alone = slots[~self._following[slots] & ~self.exhausted[slots]]
        if len(alone):
            self._look(*self._own_alarms(alone))
        named = slots[self.tail_start[slots] != NOT_FOUND]
        return Evidence(named, self._last_look[named], self._leaves[named])

    def _borrowed_alarms(self, leader: StreamingModel, slots: Ints) -> tuple[Ints, Ints]:
        """A read is left to this model's own finder after its first alarm, or if the leader is not on it."""
        frames_seen, handover_frame = leader.progress(slots)
        abreast = frames_seen == self._sample_counts[slots] // FRAME_SAMPLES
        alarmed = abreast & (handover_frame < frames_seen)
        self._following[slots] = abreast & ~alarmed
        return slots[alarmed], (handover_frame[alarmed] + 1) * FRAME_SAMPLES

    def _own_alarms(self, slots: Ints) -> tuple[Ints, Ints]:
        heard = self._samples_heard[slots]
        self._alarm.begin(slots[heard == 0])
        unheard = [self._samples[slot][start:] for slot, start in zip(slots.tolist(), heard, strict=True)]
        self._samples_heard[slots] = self._sample_counts[slots]
        return self._alarm.listen(slots, unheard, self.offset[slots], self.scale[slots])

    def _look(self, slots: Ints, samples: Ints) -> None:
        """Take each read's alarms in turn, until one proves to be its adapter's end."""
        while (open_ := ~self.exhausted[slots] & (samples > self._last_look[slots])).any():
            slots, samples = slots[open_], samples[open_]
            firsts = np.flatnonzero(np.diff(slots, prepend=-1))
            for start in range(0, len(firsts), BLOCK_WINDOWS):
                block = firsts[start : start + BLOCK_WINDOWS]
                self._look_once(slots[block], samples[block])

    def _look_once(self, slots: Ints, ends: Ints) -> None:
        events = self._events(slots, ends)
        probabilities, false_alarm = self._namer.run(None, {"events": events})
        found = ~(false_alarm > 0.5) & events[:, -MIN_EVENTS].any(axis=1)
        self._leaves[slots[found]] = probabilities[found]
        self.tail_start[slots[found]] = ends[found] - FRAME_SAMPLES
        self._last_look[slots] = ends
        self._looks[slots] += 1
        for slot in slots[found | (self._looks[slots] == MAX_LOOKS)].tolist():
            self._finish(slot)

    def _events(self, slots: Ints, ends: Ints) -> Floats:
        width = WINDOW_POINTS * self._point_samples
        adc = np.zeros((len(slots), width), np.int16)
        for row, slot, end in zip(adc, slots.tolist(), ends.tolist(), strict=True):
            row[-end:] = self._samples[slot][max(end - width, 0) : end]
        points = measure_points(adc, self.offset[slots], self.scale[slots], self._point_samples)
        return event_features(Windows(*points, np.maximum(width - ends, 0) // self._point_samples))


build = BarcodeModel
