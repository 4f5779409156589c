"""What each channel has done lately."""

from collections.abc import Iterable, Sequence

import numpy as np

from riser_models.arrays import Bools
from riserd.decisions import Answer, Decision
from riserd.run_info import MAX_CHANNELS

ACTIVE_SECONDS = 60.0


class Activity:
    """Lists indexed by slot. After a restart they begin from the journal's latest rows."""

    def __init__(self, recent: Iterable[tuple[int, int, float, str]]) -> None:
        self.reads = [0] * MAX_CHANNELS
        self.last_ejected = [False] * MAX_CHANNELS
        self._last_read_at = [0.0] * MAX_CHANNELS
        for channel, reads, at, answer in recent:
            self._note(channel - 1, reads, at, answer)

    def add(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            self._note(decision.channel - 1, 1, decision.decided_at, decision.answer)

    def active(self, channel_count: int, now: float) -> Bools:
        return np.array(self._last_read_at[:channel_count]) > now - ACTIVE_SECONDS

    def _note(self, slot: int, reads: int, at: float, answer: str) -> None:
        if slot < MAX_CHANNELS:
            self.reads[slot] += reads
            self._last_read_at[slot] = at
            self.last_ejected[slot] = answer == Answer.SUCCESS
