"""A run's counts in memory, by kind of read and by channel. Their size does not grow with the reads."""

import threading
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.inference.calling import Call
from riserd.decisions import Answer, Decision
from riserd.journal.schema import Kind
from riserd.run_info import MAX_CHANNELS

ACTIVE_SECONDS = 60.0


@dataclass(frozen=True)
class Column:
    """A categorical column: its distinct values, and for each row an index into them."""

    values: list[Any]
    codes: Ints

    def take(self, rows: Ints | Bools) -> "Column":
        return Column(self.values, self.codes[rows])

    def among(self, *wanted: object) -> Bools:
        chosen = set(wanted)
        return np.array([value in chosen for value in self.values], np.bool_)[self.codes]


class Kinds:
    """Numbers each kind of read that a run has seen, and counts its reads. Any thread may use it."""

    def __init__(self) -> None:
        self.listed: list[Kind] = []
        self._lock = threading.Lock()
        self._numbers: dict[Kind, int] = {}
        self._reads = array("q")
        self._lengths: dict[int, NDArray[np.float64]] = {}
        self._values: list[dict[Any, int]] = [{} for _ in Kind._fields]
        self._codes = [array("q") for _ in Kind._fields]

    def add(self, kind: Kind, reads: int = 0) -> int:
        """Count these reads, and return the kind's number."""
        with self._lock:
            number = self._numbers.setdefault(kind, len(self.listed))
            if number == len(self.listed):
                self.listed.append(kind)
                self._reads.append(0)
                for value, values, codes in zip(kind, self._values, self._codes, strict=True):
                    codes.append(values.setdefault(value, len(values)))
            self._reads[number] += reads
            return number

    def reads(self) -> Ints:
        """The reads of each kind, by its number."""
        with self._lock:
            return np.frombuffer(self._reads.tobytes(), np.int64)

    def add_lengths(self, number: int, reads: int, bases: float, squared_bases: float) -> None:
        """Count reads of this kind whose length was measured."""
        with self._lock:
            self._lengths[number] = np.add(self._lengths.get(number, 0), (reads, bases, squared_bases))

    def lengths_per_read(self) -> NDArray[np.float64]:
        """For each kind, the three sums of `add_lengths`, divided by all of its reads."""
        with self._lock:
            sums = np.zeros((len(self._reads), 3))
            sums[list(self._lengths)] = np.reshape(list(self._lengths.values()), (-1, 3))
            return np.asarray(sums / np.maximum(1, self._reads)[:, None])

    def columns(self) -> dict[str, Column]:
        """Each field of `Kind`, with one row for each kind."""
        with self._lock:
            return {
                field: Column(list(values), np.frombuffer(codes.tobytes(), np.int64))
                for field, values, codes in zip(Kind._fields, self._values, self._codes, strict=True)
            }


def followed_matches(decisions: Iterable[Decision]) -> Iterator[tuple[int, str, bool]]:
    """For each match among reads searched longer: the revision, the group, and if it was late."""
    for row in decisions:
        for one in row.verdicts:
            if one.late_match or (one.late_match is not None and one.call == Call.ON_TARGET.label):
                yield row.revision, one.group_name, one.late_match


class ChannelActivity:
    """Each channel's count of reads, and its latest read. The lists are indexed by channel less one."""

    def __init__(self) -> None:
        self.reads = [0] * MAX_CHANNELS
        self.last_ejected = [False] * MAX_CHANNELS
        self._last_read_at = [0.0] * MAX_CHANNELS

    def add(self, counts: Iterable[tuple[int, int, float, str]]) -> None:
        """Each element is a channel, a number of reads, and the time and the answer of the last of them."""
        for channel, reads, decided_at, answer in counts:
            if channel <= MAX_CHANNELS:
                self.reads[channel - 1] += reads
                self._last_read_at[channel - 1] = decided_at
                self.last_ejected[channel - 1] = answer == Answer.SUCCESS

    def active(self, channel_count: int, now: float) -> Bools:
        return np.array(self._last_read_at[:channel_count]) > now - ACTIVE_SECONDS
