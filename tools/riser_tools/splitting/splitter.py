"""What each file format provides, so that one loop can split them all."""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, TypeVar, cast

from isal import igzip, isal_zlib

from riser_models.arrays import Bools, Ints
from riser_models.io.repeats import Keys

Item = TypeVar("Item")
BLOCK_BYTES = 2**20
TASKS_AHEAD_PER_THREAD = 2
COMPRESSION_LEVEL = 2  # Of ISA-L. Its highest, 3, is slower and compresses reads no better.
DAMAGE = (EOFError, igzip.BadGzipFile, cast(type[Exception], isal_zlib.error))


class Records(NamedTuple):
    """What a task adds to one output file."""

    number: int  # How many records.
    content: bytes


class Outcome(NamedTuple):
    task: Any
    records: dict[int, Records]  # By the router's number for their output.
    keys: Keys  # A hash of each undamaged record, equal only for repeats.
    faults: Sequence[str] = ()  # One for each record that was skipped.


class Splitter(ABC):
    """Splits one file format. An output file is its header, its records from each task, then `footer`."""

    suffix: str
    footer = b""
    stopped = False  # Set when no more results are wanted, so that a long `split` can give up.

    @abstractmethod
    def tasks(self) -> Iterator[Any]:
        """The work, such as blocks of records. It is cut alike each time, so a resumed run can skip tasks."""

    @abstractmethod
    def split(self, task: Any, wanted: Bools | None = None) -> Outcome:
        """Sort a task's records by output. Several threads call this at once.

        To drop repeats, a task is split again with `wanted`, a mask over the keys of its first outcome.
        """

    def header_of(self, output: int) -> bytes:
        return b""


class Block(NamedTuple):
    """Whole records of one file, uncompressed."""

    path: Path
    before: int  # The records of BAM, or the lines of FASTQ, that come before these.
    content: bytes


def split_in_order(splitter: Splitter, tasks: Iterator[Any], threads: int) -> Generator[Outcome, None, None]:
    """The result of each task, in order.

    Threads suffice, since compression releases the GIL. They take turns to read a task, and each splits
    the task that it read, while that is still in its core's cache.
    """
    if threads == 1:
        yield from map(splitter.split, tasks)
        return

    context = copy_context()  # So that a file can be skipped from any thread.

    def read_and_split(turn: Event, next_turn: Event) -> Outcome | None:
        turn.wait()
        try:
            task = None if splitter.stopped else context.run(next, tasks, None)
        finally:
            next_turn.set()
        return None if task is None else splitter.split(task)

    ahead: deque[Future[Outcome | None]] = deque()
    turn = Event()
    turn.set()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                while len(ahead) < threads * TASKS_AHEAD_PER_THREAD:
                    ahead.append(pool.submit(read_and_split, turn, turn := Event()))
                if (result := ahead.popleft().result()) is None:
                    return
                yield result
        finally:
            splitter.stopped = True


def by_output(records: Sequence[Item], outputs: Ints, wanted: Bools | None) -> dict[int, list[Item]]:
    pairs = zip(records, outputs.tolist(), strict=True)
    grouped = defaultdict(list)
    for record, output in pairs if wanted is None else itertools.compress(pairs, wanted):
        grouped[output].append(record)
    return grouped
