"""What the papers' models share at run time: they keep a read's samples until a window can be cut."""

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.step import Model

NO_SAMPLES: Adc = np.empty(0, np.int16)


class BufferedModel(Model):
    """Holds the samples of each read in flight, and lets go of them once it has no more to say."""

    def __init__(self, slot_count: int) -> None:
        super().__init__(slot_count)
        self._samples = [NO_SAMPLES] * slot_count

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        for slot in slots.tolist():
            self._samples[slot] = NO_SAMPLES

    def _extend(self, slot: int, chunk: Adc) -> Adc:
        self._samples[slot] = np.concatenate([self._samples[slot], chunk], dtype=np.int16)
        return self._samples[slot]

    def _finish(self, slot: int) -> None:
        self.exhausted[slot] = True
        self._samples[slot] = NO_SAMPLES
