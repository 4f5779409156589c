"""What each file format provides, so that one loop can split them all."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, cast

from isal import igzip, isal_zlib

from riser_models.arrays import Ints

BLOCK_BYTES = 2**20
PIECES_AHEAD_PER_THREAD = 2
COMPRESSION_LEVEL = 2  # Of ISA-L. Its highest, 3, is slower and compresses reads no better.
DAMAGE = (EOFError, igzip.BadGzipFile, cast(type[Exception], isal_zlib.error))


class Records(NamedTuple):
    """What a piece of work adds to one output file."""

    number: int
    content: bytes


class Splitter(ABC):
    """Splits one file format. An output file is `header`, its records from each piece, then `footer`."""

    suffix: str
    header = footer = b""
    stopped = False  # Set when no more results are wanted, so that a long `split` can give up.

    @abstractmethod
    def pieces(self) -> Iterator[Any]:
        """The work, cut the same way each time, so that a resumed run can skip the finished pieces."""

    @abstractmethod
    def split(self, piece: Any) -> dict[int, Records]:
        """A piece's records, by the router's number for their output. Several threads call this at once."""


class Block(NamedTuple):
    """Whole records of one file, uncompressed."""

    path: Path
    records_before: int
    content: bytes


def split_in_order(
    splitter: Splitter, pieces: Iterator[Any], threads: int
) -> Generator[dict[int, Records], None, None]:
    """The result of each piece, in order.

    Threads suffice, since compression releases the GIL. They take turns to read a piece, and each splits
    the piece that it read, while that is still in its core's cache.
    """
    if threads == 1:
        yield from map(splitter.split, pieces)
        return

    def read_and_split(turn: Event, next_turn: Event) -> dict[int, Records] | None:
        turn.wait()
        try:
            piece = None if splitter.stopped else next(pieces, None)
        finally:
            next_turn.set()
        return None if piece is None else splitter.split(piece)

    ahead: deque[Future[dict[int, Records] | None]] = deque()
    turn = Event()
    turn.set()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                while len(ahead) < threads * PIECES_AHEAD_PER_THREAD:
                    ahead.append(pool.submit(read_and_split, turn, turn := Event()))
                if (result := ahead.popleft().result()) is None:
                    return
                yield result
        finally:
            splitter.stopped = True


def by_output(records: Sequence[bytes], outputs: Ints) -> dict[int, list[bytes]]:
    grouped = defaultdict(list)
    for record, output in zip(records, outputs.tolist(), strict=True):
        grouped[output].append(record)
    return grouped
