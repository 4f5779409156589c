"""The one interface behind which every model runs: new samples in, evidence out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Adc, Floats, Ints

NOT_FOUND = -1


@dataclass(frozen=True)
class Evidence:
    """What a step learnt: any number of frames for each read, grouped by slot and oldest first."""

    slots: Ints
    end_samples: Ints
    probabilities: Floats  # (frames, leaves)


class Model(ABC):
    """A network with the state of a fixed number of reads, each in a slot. Not thread-safe."""

    def __init__(self, slot_count: int) -> None:
        self.offset = np.zeros(slot_count, np.float32)
        self.scale = np.ones(slot_count, np.float32)
        self.tail_start = np.full(slot_count, NOT_FOUND, np.int64)
        self.tail_end = np.full(slot_count, NOT_FOUND, np.int64)
        self.exhausted = np.zeros(slot_count, np.bool_)  # More signal would add no evidence.

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        """Start a new read in each slot. Its current in pA is `(adc + offset) * scale`."""
        self.offset[slots] = offset
        self.scale[slots] = scale
        self.tail_start[slots] = self.tail_end[slots] = NOT_FOUND
        self.exhausted[slots] = False

    @abstractmethod
    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        """Take the next samples of each read. No slot may be named twice."""
