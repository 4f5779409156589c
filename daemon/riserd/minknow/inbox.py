"""The bounded queue between the thread that reads from MinKNOW and the decision loop."""

import threading
import time
from collections import deque

from riserd.loop.exchange import ChunkBatch

MAX_BYTES = 128 << 20
OVERHEAD_BYTES = 500  # Estimated memory of a message, and of each chunk and answer in it.
MERGE_SECONDS = 0.1


class Inbox:
    """The loop drops stale chunks, so this fills only if the loop is stuck. The reading thread then waits."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[tuple[ChunkBatch, int]] = deque()
        self._bytes = 0
        self._closed = False

    def put(self, batch: ChunkBatch) -> None:
        entries = 1 + len(batch.chunks) + len(batch.answers)
        size = entries * OVERHEAD_BYTES + sum(chunk.signal.nbytes for chunk in batch.chunks)
        with self._changed:
            self._waiting.append((batch, size))
            self._bytes += size
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < MAX_BYTES or self._closed)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def take(self, timeout_seconds: float) -> ChunkBatch | None:
        """The oldest message, merged with those that came just after it, since large batches are cheaper.

        It is empty after the timeout, and None once the inbox is closed and drained.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed, timeout_seconds)
            if not self._waiting:
                return None if self._closed else ChunkBatch(time.monotonic())
            merged = ChunkBatch(self._waiting[0][0].received_at)
            taken: set[int] = set()
            while self._waiting:
                batch, size = self._waiting[0]
                slots = [chunk.slot for chunk in batch.chunks]
                if batch.received_at - merged.received_at > MERGE_SECONDS or not taken.isdisjoint(slots):
                    break
                self._waiting.popleft()
                self._bytes -= size
                taken.update(slots)
                merged.chunks += batch.chunks
                merged.answers += batch.answers
            self._changed.notify_all()
            return merged
