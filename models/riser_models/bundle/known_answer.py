"""A synthetic read stored with a model's output for it, to check at load that the model still works."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from riser_models.arrays import Adc, Floats
from riser_models.inference.step import Model

KNOWN_ANSWER_FILE = "known_answer.npz"
# Devices round 8-bit values differently. That can move single frames a lot, but the mean by only about 2%.
MAX_MEAN_LOG_RATIO = 0.08
NEGLIGIBLE_PROBABILITY = 1e-4
REPLAY_CHUNKS = 16


def agree(found: Floats, expected: Floats) -> bool:
    """Whether two sets of probabilities match. Ratios are compared, since calls depend on the small ones."""
    if found.shape != expected.shape:
        return False
    ratios = (found + NEGLIGIBLE_PROBABILITY) / (expected + NEGLIGIBLE_PROBABILITY)
    return bool(np.all(ratios > 0) and np.abs(np.log(ratios)).sum() <= MAX_MEAN_LOG_RATIO * ratios.size)


@dataclass(frozen=True)
class KnownAnswer:
    adc: Adc
    calibration: Floats  # Offset and scale.
    answer: Floats  # The class probabilities of each frame.

    @classmethod
    def of(cls, model: Model, adc: Adc, offset: float, scale: float) -> Self:
        calibration = np.array([offset, scale], np.float32)
        answer = _answer(model, adc, calibration)
        if not len(answer):
            raise ValueError("the model gives no output for this read, so it cannot serve as a known answer")
        return cls(adc, calibration, answer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / KNOWN_ANSWER_FILE) as stored:
            return cls(stored["adc"], stored["calibration"], stored["answer"])

    def save(self, folder: Path) -> None:
        np.savez_compressed(folder / KNOWN_ANSWER_FILE, **vars(self))

    def is_given_by(self, model: Model) -> bool:
        return agree(_answer(model, self.adc, self.calibration), self.answer)

    def replay_in_chunks(self, model: Model) -> Floats:
        """The probabilities when the read goes through two slots at once, the second in half-size chunks."""
        slots = np.arange(2)
        model.begin(slots, *np.tile(self.calibration, (2, 1)).T)
        chunkings = (np.array_split(self.adc, count * REPLAY_CHUNKS) for count in (1, 2))
        steps = (model.step(slots, chunks) for chunks in zip(*chunkings, strict=False))
        return np.concatenate([evidence.probabilities for evidence in steps])


def _answer(model: Model, adc: Adc, calibration: Floats) -> Floats:
    slot = np.zeros(1, np.int64)
    model.begin(slot, calibration[:1], calibration[1:])
    return model.step(slot, [adc]).probabilities
