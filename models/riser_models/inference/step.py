"""The interface that every model implements: new samples go in, class probabilities come out.

A model follows many reads at once. Each read occupies a slot, which is an index into the model's arrays. A
frame is a stretch of one read's signal for which the model gives one set of probabilities.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Adc, Floats, Ints

NOT_FOUND = -1
NO_SAMPLES: Adc = np.empty(0, np.int16)


@dataclass(frozen=True)
class Evidence:
    """The output of one step: a row for each frame, grouped by slot and oldest first within a slot."""

    slots: Ints
    end_samples: Ints  # Where each frame ends, counted from its read's first sample.
    probabilities: Floats  # (frames, classes)


class Model(ABC):
    """A network with the state of a fixed number of reads, each in a slot. Not thread-safe."""

    finds_transcript_start = False

    def __init__(self, slot_count: int) -> None:
        self.offset = np.zeros(slot_count, np.float32)
        self.scale = np.ones(slot_count, np.float32)
        # The poly(A) tail's position in each read, in samples.
        self.tail_start = np.full(slot_count, NOT_FOUND, np.int64)
        self.tail_end = np.full(slot_count, NOT_FOUND, np.int64)
        # Where the transcript was first seen. Unlike `tail_end`, this never moves once it is set.
        self.transcript_start = np.full(slot_count, NOT_FOUND, np.int64)
        self.exhausted = np.zeros(slot_count, np.bool_)  # True once more signal would give no more evidence.

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        """Start a new read in each slot. Its current in pA is `(adc + offset) * scale`."""
        self.offset[slots] = offset
        self.scale[slots] = scale
        self.tail_start[slots] = self.tail_end[slots] = self.transcript_start[slots] = NOT_FOUND
        self.exhausted[slots] = False

    @abstractmethod
    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        """Take the next samples of each read. No slot may be named twice."""

    def take_whole_reads(self) -> bool:
        """Switch to an offline method that needs each read as one chunk. False if the model has none."""
        return False


class BufferedModel(Model):
    """A model that looks back at earlier samples, and so keeps each read's signal until it is exhausted."""

    def __init__(self, slot_count: int) -> None:
        super().__init__(slot_count)
        self._samples = [NO_SAMPLES] * slot_count

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        for slot in slots.tolist():
            self._samples[slot] = NO_SAMPLES

    def _extend(self, slot: int, chunk: Adc) -> Adc:
        """Append a chunk, and return all of the read's samples so far."""
        self._samples[slot] = np.concatenate([self._samples[slot], chunk], dtype=np.int16)
        return self._samples[slot]

    def _finish(self, slot: int) -> None:
        self.exhausted[slot] = True
        self._samples[slot] = NO_SAMPLES
