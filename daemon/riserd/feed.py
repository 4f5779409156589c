"""The latest items of a series, for any number of readers. Adding an item never waits for a reader."""

import threading
from collections import deque
from itertools import takewhile
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Feed(Generic[Item]):
    """Each item has a size, such as its number of rows. The oldest go once the sizes exceed `capacity`.

    A reader keeps a cursor: the total size of what was added before the next item that it wants.
    """

    def __init__(self, capacity: int) -> None:
        self.end = 0
        self._capacity = capacity
        self._lock = threading.Lock()
        self._held: deque[tuple[int, Item]] = deque()

    @property
    def start(self) -> int:
        with self._lock:
            return self._held[0][0] if self._held else 0

    def add(self, item: Item, size: int = 1) -> None:
        with self._lock:
            self._held.append((self.end, item))
            self.end += size
            while self._held and self.end - self._held[0][0] > self._capacity:
                self._held.popleft()

    def read(self, cursor: int) -> tuple[list[Item], int, int]:
        """The items from `cursor` on, the size of those that are gone already, and the next cursor."""
        with self._lock:
            newest_first = list(takewhile(lambda entry: entry[0] >= cursor, reversed(self._held)))
            first = newest_first[-1][0] if newest_first else self.end
            return [item for _, item in reversed(newest_first)], first - cursor, self.end
