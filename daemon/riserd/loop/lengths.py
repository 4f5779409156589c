"""Estimates read lengths by following a few kept reads to their ends. Other reads' signal stops at the call.

No model runs on that signal. MinKNOW sends whole chunks only, so a read is taken to end half a chunk after
its last one.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Bools
from riser_models.inference.step import NOT_FOUND
from riserd.decisions import Action, Decision, Reason
from riserd.loop.exchange import ChunkColumns
from riserd.run import Run

CHANNELS_PER_FOLLOWED_READ = MAX_FOLLOWED_READS = 32  # At any one time.
MAX_READ_SECONDS = 120  # A longer read counts as this long: more likely than not, its pore is blocked.


@dataclass
class _Followed:
    read_id: str
    last_chunk_at: float = 0
    end_sample: int = 0  # This and the next count samples from the read's start.
    transcript_start: int = 0
    kept: Decision | None = None  # None until it is kept, and for a read that does not count.
    ended: bool = False


class LengthSample:
    """Reads are chosen as they begin, and recorded in that order, so that short ones are not favoured."""

    def __init__(self, run: Run) -> None:
        assert run.info.kit is not None
        self._journal, self._kit = run.journal, run.info.kit
        self._limit = min(MAX_FOLLOWED_READS, run.info.channel_count // CHANNELS_PER_FOLLOWED_READ)
        self._random = np.random.default_rng(0)
        self._by_slot: dict[int, _Followed] = {}
        self._in_order: deque[_Followed] = deque()
        self.follows = np.zeros(run.info.channel_count, np.bool_)  # By slot: the channel number less one.

    def take(self, chunks: ChunkColumns, new: Bools) -> list[tuple[int, str]]:
        """`new` marks first chunks. Returns the channel and id of each read that is followed no further."""
        first_slots, stops = chunks.slots[new], []
        for slot in first_slots[self.follows[first_slots]].tolist():
            self._end(slot)
        if len(first_slots) and (room := self._limit - len(self._by_slot)):
            for row in self._random.permutation(np.flatnonzero(new))[:room].tolist():
                slot = int(chunks.slots[row])
                self._by_slot[slot], self.follows[slot] = _Followed(chunks.read_ids[row]), True
                self._in_order.append(self._by_slot[slot])
        for row in np.flatnonzero(self.follows[chunks.slots]).tolist():
            read = self._by_slot[slot := int(chunks.slots[row])]
            if read.read_id == chunks.read_ids[row]:
                read.last_chunk_at = chunks.received_at
                seen = int(chunks.chunk_ends[row] - chunks.read_starts[row])
                read.end_sample = seen + len(chunks.signals[row]) // 2
                if seen > MAX_READ_SECONDS * self._kit.sample_rate_hz:
                    stops.append((slot + 1, read.read_id))
                    self._end(slot)
        return stops

    def decided(self, row: Decision, judged: bool, transcript_start: int) -> None:
        """Take the decision on a read that `follows` marks. It stays marked if its signal is still needed."""
        slot = row.channel - 1
        read = self._by_slot[slot]
        if row.reason == Reason.NOT_A_STRAND:
            read.kept, read.end_sample = row, 0
        elif judged and row.action != Action.EJECT and row.reason != Reason.SHED:
            read.kept = row
            read.transcript_start = row.samples if transcript_start == NOT_FOUND else transcript_start
            return
        self._end(slot)

    def end_silent(self, since: float) -> None:
        for slot in [slot for slot, read in self._by_slot.items() if read.last_chunk_at < since]:
            self._end(slot)

    def _end(self, slot: int) -> None:
        self._by_slot.pop(slot).ended, self.follows[slot] = True, False
        while self._in_order and self._in_order[0].ended:
            read = self._in_order.popleft()
            if read.kept:
                seconds = max(0, read.end_sample - read.transcript_start) / self._kit.sample_rate_hz
                self._journal.add_length(read.kept, round(seconds * self._kit.bases_per_second))
