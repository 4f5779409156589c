"""Runs reads through the base network, from the start of their transcripts, and searches each target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Adc, Bools, Floats, Ints
from riser_models.inference.base_network import CONTEXTS, STAY, open_base_network
from riser_models.inference.matching.index import TargetIndex
from riser_models.inference.matching.search import Outcome, new_search_state, search
from riser_models.kits import Kit
from riser_models.sequences import NamedSequence, SequenceSet

# The base network's output for this many samples stays in the processor's cache until it has been searched.
BLOCK_SAMPLES = 32_000
# Roughly this share of a target's real reads is missed, and this share of other reads is matched.
MISSED_SHARE, FALSE_MATCH_SHARE = 0.03, 0.002


class MatchResults(NamedTuple):
    """The state of a search, with one value in each array for each read that was asked about."""

    settled: Bools  # The other fields will not change.
    on_target: Bools
    off_target: Bools
    probability: Floats  # Of the target, given a prior of 0.5. NaN before any base has been read.


class TargetSearch:
    """The search of one target, for the read in each slot (an index into the arrays of state).

    With `follow_longer`, the search goes on past the usual point of giving up, to measure how many matches
    that misses.
    """

    def __init__(self, target: TargetIndex, slot_count: int, follow_longer: bool) -> None:
        self._target = target
        self._follow_longer = follow_longer
        self._state = new_search_state(slot_count)
        self._progress = self._state.progress
        self.gene = np.full(slot_count, "", object)  # Empty unless the read has matched.
        self._gene_is_target = np.zeros(slot_count, np.bool_)

    def begin(self, slots: Ints) -> None:
        self._progress[slots] = 0
        self.gene[slots], self._gene_is_target[slots] = "", False

    def advance(self, slots: Ints, frames: Floats, firsts: Ints, counts: Ints) -> None:
        search(self._target.tables, self._state, slots, frames, firsts, counts, self._follow_longer)
        for slot in slots[self._progress["outcome"][slots] == Outcome.MATCH].tolist():
            self.gene[slot], self._gene_is_target[slot] = self._target.gene_at(
                self._progress["best_position"][slot]
            )

    def is_searching(self, slots: Ints) -> Bools:
        return np.asarray(self._progress["outcome"][slots] == Outcome.SEARCHING)

    def is_late_match(self, slots: Ints) -> Bools:
        """The read is off target at the usual point, but matched the target when it was followed longer."""
        given_up = self._progress["usual_outcome"][slots] == Outcome.MISMATCH
        return np.asarray(self._gene_is_target[slots] & given_up & (not self._target.has_others))

    def results(self, slots: Ints, at_usual_point: bool = True) -> MatchResults:
        progress = self._progress[slots]
        outcome = progress["usual_outcome" if at_usual_point else "outcome"]
        on = (outcome == Outcome.MATCH) & self._gene_is_target[slots]
        off = (outcome == Outcome.MATCH) & ~on if self._target.has_others else outcome == Outcome.MISMATCH
        # The score would overstate the odds: related genes match, and some of the target's reads do not.
        odds = np.select([on, off], [1 / FALSE_MATCH_SHARE, MISSED_SHARE], 1)
        probability = np.where(progress["bases_read"] > 0, odds / (1 + odds), np.nan).astype(np.float32)
        return MatchResults(outcome != Outcome.SEARCHING, on, off, probability)


class Matcher:
    """The base network for a fixed number of reads, each in a slot. Not thread-safe.

    Opening one compiles all that it needs, so that no read waits for the compiler.
    """

    def __init__(self, kit: Kit, slot_count: int) -> None:
        self._slot_count = slot_count
        self._network = open_base_network(kit, slot_count)
        any_target = TargetIndex(
            SequenceSet([NamedSequence("", np.random.default_rng(0).integers(4, size=200, dtype=np.uint8))])
        )
        no_reads, no_frames = np.zeros(0, np.int64), np.zeros((0, CONTEXTS, STAY + 1), np.float32)
        TargetSearch(any_target, 1, False).advance(no_reads, no_frames, no_reads, no_reads)

    def new_search(self, target: TargetIndex, follow_longer: bool = False) -> TargetSearch:
        return TargetSearch(target, self._slot_count, follow_longer)

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        """Start a new read in each slot. Each of its searches must begin too."""
        self._network.begin(slots, offset, scale)

    def advance(
        self,
        slots: Ints,
        chunks: Sequence[Adc],
        transcript_samples: Ints,
        searches: Sequence[tuple[TargetSearch, Bools]],
    ) -> None:
        """Take each read's next chunk. Only its last `transcript_samples` samples, at most, are searched.

        Each search comes with a mask of the reads that it is for. The network runs once for all of them.
        """
        masks = [wanted & each.is_searching(slots) for each, wanted in searches]
        rows = np.flatnonzero(np.any(masks, axis=0) & (transcript_samples > 0))
        signals = [
            chunks[row][-count:]
            for row, count in zip(rows.tolist(), transcript_samples[rows].tolist(), strict=True)
        ]
        reads_in_block = max(BLOCK_SAMPLES // max([1, *map(len, signals)]), 1)
        for first in range(0, len(rows), reads_in_block):
            block = rows[first : first + reads_in_block]
            frames, counts = self._network.step(slots[block], signals[first : first + reads_in_block])
            firsts = counts.cumsum() - counts
            for (each, _), mask in zip(searches, masks, strict=True):
                own = mask[block]
                each.advance(slots[block][own], frames, firsts[own], counts[own])
