"""The daemon's log. A stopped terminal or a full pipe holds up one thread of its own, and no other."""

import faulthandler
import logging
import math
import os
import queue
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import structlog

from riserd.retry import start_thread

STDERR = 2
MAX_QUEUED_WRITES = 2000
READ_BYTES = 16 << 10
BLOCKED_SECONDS = 2.0


class StderrRelay:
    """Puts a pipe that is always read in place of standard error, since gRPC's C code writes there too.

    What comes through is queued for the real standard error. If the queue is full it is dropped.
    """

    def __init__(self) -> None:
        self._queue: queue.Queue[bytes] = queue.Queue(MAX_QUEUED_WRITES)
        self._dropped_bytes = 0
        self._writing_since = math.inf
        self._real_stderr = os.dup(STDERR)
        self._pipe, write_end = os.pipe()
        os.dup2(write_end, STDERR)
        os.close(write_end)
        if faulthandler.is_enabled():  # A dying process no longer empties the pipe, so its stacks bypass it.
            faulthandler.enable(self._real_stderr)
        start_thread("log-reader", self._read)
        self._writer = start_thread("log-writer", self._write)

    @property
    def blocked(self) -> bool:
        return time.monotonic() - self._writing_since > BLOCKED_SECONDS

    def close(self) -> None:
        """Give standard error back, and write what is queued unless that takes too long."""
        os.dup2(self._real_stderr, STDERR)
        self._writer.join(BLOCKED_SECONDS)

    def _read(self) -> None:
        while data := os.read(self._pipe, READ_BYTES):
            try:
                self._queue.put_nowait(data)
            except queue.Full:
                self._dropped_bytes += len(data)
        os.close(self._pipe)
        self._queue.put(b"")

    def _write(self) -> None:
        while data := self._queue.get():
            self._writing_since = time.monotonic()
            with suppress(OSError):  # The log may be on the very disk that is full.
                while data:
                    data = data[os.write(self._real_stderr, data) :]
            self._writing_since = math.inf
            if self._dropped_bytes and self._queue.empty():
                structlog.get_logger().warning(f"{self._dropped_bytes} bytes of log were dropped", kind="log")
                self._dropped_bytes = 0


@contextmanager
def logging_to_stderr(log_format: str) -> Iterator[StderrRelay]:
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer() if log_format == "json" else console,
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    logging.getLogger("minknow_api").setLevel(logging.ERROR)  # It would warn at each attempt to connect.
    logging.getLogger("grpc._common").setLevel(logging.CRITICAL)  # A traceback for each malformed request.
    with closing(StderrRelay()) as relay:
        yield relay
