"""The daemon's log. A stopped terminal or a full pipe holds up one thread of its own, and no other."""

import io
import logging
import math
import os
import queue
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import TextIO, cast

import structlog

from riserd.retry import start_thread

MAX_QUEUED_LINES = 10_000
BLOCKED_SECONDS = 2.0


class BackgroundWriter(io.TextIOBase):
    """A stream whose `write` never waits. What does not fit in its queue is dropped, and counted."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.Queue[str | None] = queue.Queue(MAX_QUEUED_LINES)
        self._dropped = 0
        self._writing_since = math.inf
        self._thread = start_thread("log", self._write_queued)

    @property
    def blocked(self) -> bool:
        return time.monotonic() - self._writing_since > BLOCKED_SECONDS

    def write(self, text: str) -> int:
        try:
            self._lines.put_nowait(text)
        except queue.Full:
            self._dropped += 1
        return len(text)

    def finish(self) -> None:
        """Write what is queued, unless that takes too long."""
        with suppress(queue.Full):
            self._lines.put_nowait(None)
        self._thread.join(BLOCKED_SECONDS)

    def _write_queued(self) -> None:
        while (text := self._lines.get()) is not None:
            if self._dropped and self._lines.empty():
                structlog.get_logger().warning(f"{self._dropped} lines of this log were dropped", kind="log")
                self._dropped = 0
            self._writing_since, unwritten = time.monotonic(), text.encode(errors="backslashreplace")
            with suppress(OSError):  # The log may be on the very disk that is full.
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            self._writing_since = math.inf


@contextmanager
def logging_to_stderr(log_format: str) -> Iterator[BackgroundWriter]:
    """Libraries' warnings and tracebacks go through the same writer, since they too could block a thread."""
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    writer = BackgroundWriter(sys.stderr.fileno())
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer() if log_format == "json" else console,
        ],
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, writer)),
    )
    logging.basicConfig(stream=writer, force=True)
    logging.getLogger("minknow_api").setLevel(logging.ERROR)  # It would warn at each attempt to connect.
    logging.getLogger("grpc._common").setLevel(logging.CRITICAL)  # A traceback for each malformed request.
    try:
        with redirect_stderr(cast(TextIO, writer)):
            yield writer
    finally:
        writer.finish()
