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
COMPRESSION_LEVEL = 2  # Of ISA-L. Its highest, 3, is slower and packs reads no better.
DAMAGE = (EOFError, igzip.BadGzipFile, cast(type[Exception], isal_zlib.error))


class Share(NamedTuple):
    """What a piece of work adds to one output."""

    records: int
    appended: bytes


class Dealer(ABC):
    """An output is `prologue`, its shares in order, then `epilogue`."""

    suffix: str
    prologue = epilogue = b""
    stopped = False  # No more shares are wanted, so a long `deal` should give up.

    @abstractmethod
    def pieces(self) -> Iterator[Any]:
        """The work, cut alike each time, so that an interrupted split can pass over what it has done."""

    @abstractmethod
    def deal(self, piece: Any) -> dict[int, Share]:
        """Several threads may call this at once."""


class Block(NamedTuple):
    """Whole records of one file, uncompressed."""

    path: Path
    records_before: int
    content: bytes


def deal_in_order(
    dealer: Dealer, pieces: Iterator[Any], threads: int
) -> Generator[dict[int, Share], None, None]:
    """Threads, since unpacking and packing leave Python free, and no record need cross a pipe.

    Each takes its turn to read a piece, and then deals it while it is in that core's cache.
    """
    if threads == 1:
        yield from map(dealer.deal, pieces)
        return

    def read_and_deal(turn: Event, next_turn: Event) -> dict[int, Share] | None:
        turn.wait()
        try:
            piece = None if dealer.stopped else next(pieces, None)
        finally:
            next_turn.set()
        return None if piece is None else dealer.deal(piece)

    ahead: deque[Future[dict[int, Share] | None]] = deque()
    turn = Event()
    turn.set()
    with ThreadPoolExecutor(threads) as pool:
        try:
            while True:
                while len(ahead) < threads * PIECES_AHEAD_PER_THREAD:
                    ahead.append(pool.submit(read_and_deal, turn, turn := Event()))
                if (shares := ahead.popleft().result()) is None:
                    return
                yield shares
        finally:
            dealer.stopped = True


def by_output(records: Sequence[bytes], outputs: Ints) -> dict[int, list[bytes]]:
    dealt = defaultdict(list)
    for record, output in zip(records, outputs.tolist(), strict=True):
        dealt[output].append(record)
    return dealt
