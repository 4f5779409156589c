"""A model whose classes are sets of sequences. A read is of the class that it matches, or else `other`.

The bundle holds the sequences, and a streaming model that serves only to find where each transcript starts.
Each read in progress occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Adc, Floats, Ints
from riser_models.inference.architectures.streaming import StreamingModel
from riser_models.inference.manifest import Manifest
from riser_models.inference.matching.index import TargetIndex
from riser_models.inference.matching.matcher import FALSE_MATCH_SHARE, MISSED_SHARE, Matcher
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import NOT_FOUND, Evidence, Model
from riser_models.kits import kit_named
from riser_models.sequences import SequenceSet

SEQUENCES_FILE = "sequences.npz"


def save_sequences(folder: Path, classes: Sequence[SequenceSet]) -> None:
    np.savez(folder / SEQUENCES_FILE, *(np.frombuffer(each.to_bytes(), np.uint8) for each in classes))


def load_sequences(folder: Path) -> list[SequenceSet]:
    with np.load(folder / SEQUENCES_FILE) as stored:
        return [SequenceSet.from_bytes(array.tobytes()) for array in stored.values()]


class SequenceModel(Model):
    """Gives one set of probabilities for each chunk: the priors, until every class's search has ended."""

    finds_transcript_start = True

    def __init__(self, folder: Path, manifest: Manifest, slot_count: int, runtime: Runtime) -> None:
        super().__init__(slot_count)
        streaming = manifest.model_copy(update={"priors": manifest.settings["streaming_priors"]})
        self._streaming = inner = StreamingModel(folder, streaming, slot_count, runtime)
        self.tail_start, self.tail_end = inner.tail_start, inner.tail_end
        self.transcript_start = inner.transcript_start
        self._priors = np.array(manifest.priors, np.float32)
        self._samples_seen = np.zeros(slot_count, np.int64)
        self._matcher = Matcher(kit_named(manifest.kit), slot_count)
        # Classes may share sequence, so each is searched on its own.
        self._searches = [self._matcher.new_search(TargetIndex(each)) for each in load_sequences(folder)]

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        super().begin(slots, offset, scale)
        self._streaming.begin(slots, offset, scale)
        self._matcher.begin(slots, offset, scale)
        self._samples_seen[slots] = 0
        for search in self._searches:
            search.begin(slots)

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> Evidence:
        self._samples_seen[slots] += np.fromiter(map(len, chunks), np.int64, len(chunks))
        before_transcript = (self.transcript_start[slots] == NOT_FOUND) & ~self._streaming.exhausted[slots]
        if len(rows := np.flatnonzero(before_transcript)):
            self._streaming.step(slots[rows], [chunks[row] for row in rows.tolist()])
        started = self.transcript_start[slots] != NOT_FOUND
        transcript_samples = started * (self._samples_seen[slots] - self.transcript_start[slots])
        self._matcher.advance(
            slots, chunks, transcript_samples, [(search, started) for search in self._searches]
        )

        settled, on, off = np.array([search.results(slots)[:3] for search in self._searches]).swapaxes(0, 1)
        finished = settled.all(axis=0)
        self.exhausted[slots] = finished | (self._streaming.exhausted[slots] & ~started)
        # A read that only resembles a class is never ruled out of it: it keeps the priors, or, if it matches
        # another class, counts as matching both.
        known = finished & (on.any(axis=0) | off.all(axis=0))
        odds = np.ones((len(slots), len(self._priors)), np.float32)  # Against the last class, `other`.
        odds[known, :-1] = np.where(off.T[known], MISSED_SHARE, 1 / FALSE_MATCH_SHARE)
        weights = odds * self._priors
        return Evidence(slots, self._samples_seen[slots], weights / weights.sum(axis=1, keepdims=True))


build = SequenceModel
