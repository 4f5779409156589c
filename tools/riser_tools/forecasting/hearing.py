"""Plays reads to a model once, and lets the daemon's `Caller` judge that evidence by several rules."""

from collections.abc import Sequence

import numpy as np

from riser_models.arrays import Adc, Ints
from riser_models.bundle import Bundle
from riser_models.inference.calling import Caller, CallRule
from riser_models.inference.step import Evidence, Model
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of, is_calibrated

BATCH_READS = 256


class _Echo(Model):
    """Repeats what the real model has just said of the reads that it is asked about."""

    evidence: Evidence

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        asked = np.zeros_like(self.exhausted)
        asked[slots] = True
        heard, rows = self.evidence, asked[self.evidence.slots]
        return Evidence(heard.slots[rows], heard.end_samples[rows], heard.probabilities[rows])


class Hearing:
    def __init__(self, bundle: Bundle, sample_rate_hz: float) -> None:
        self.model = bundle.open_model(BATCH_READS)
        self._leaf_count = len(bundle.manifest.leaves)
        self._max_samples = round(bundle.kit.max_age_seconds * sample_rate_hz)
        self._echo = _Echo(BATCH_READS)

    def judge(self, rule: CallRule, stop_early: bool = True) -> Caller:
        caller = Caller(self._echo, self._leaf_count, self._max_samples, stop_early)
        caller.set_rule(np.arange(BATCH_READS), rule)
        return caller

    def play(self, reads: Sequence[SignalRead], chunk_samples: int, judges: Sequence[Caller]) -> None:
        """Read i takes slot i. As live, only whole chunks are heard, and none from the age limit on."""
        slots = np.arange(len(reads))
        offset, scale = calibrations_of(reads)
        self.model.begin(slots, offset, scale)
        for judge in judges:
            judge.begin(slots, offset, scale)
        lengths = np.array([len(read.adc) for read in reads])
        undecided = np.tile(is_calibrated(offset, scale), (len(judges), 1))
        for end in range(chunk_samples, self._max_samples, chunk_samples):
            undecided &= (lengths >= end) & ~self.model.exhausted[slots]
            if not undecided.any():
                break
            heard = slots[undecided.any(axis=0)]
            chunks = {slot: reads[slot].adc[end - chunk_samples : end] for slot in heard.tolist()}
            self._echo.evidence = self.model.step(heard, list(chunks.values()))
            for judge, waiting in zip(judges, undecided, strict=True):
                waiting[judge.advance(slots[waiting], [chunks[slot] for slot in slots[waiting].tolist()])] = (
                    False
                )
