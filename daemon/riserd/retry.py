"""Threads whose work must survive any error: each failure is reported, and retried after a growing delay."""

import threading
import time
from collections.abc import Callable

import grpc
import structlog

from riser_models.errors import InputError

log = structlog.get_logger()

FIRST_DELAY_SECONDS = 0.1
LONGEST_DELAY_SECONDS = 2.0
RESET_AFTER_SECONDS = 10.0


class Backoff:
    """Delays that double while failures follow each other closely."""

    def __init__(self) -> None:
        self._delay_seconds = 0.0
        self.retry_at = -RESET_AFTER_SECONDS

    def failed(self) -> float:
        now = time.monotonic()
        doubled = min(2 * self._delay_seconds, LONGEST_DELAY_SECONDS)
        self._delay_seconds = FIRST_DELAY_SECONDS if now - self.retry_at >= RESET_AFTER_SECONDS else doubled
        self.retry_at = now + self._delay_seconds
        return self._delay_seconds


def explain(error: BaseException) -> str:
    """One line for an alarm. An error that points to a bug also leaves its traceback in the log."""
    if isinstance(error, grpc.RpcError):
        return f"{error.code().name}: {error.details()}"
    if isinstance(error, InputError | OSError):
        return str(error)
    log.error("unexpected error", exc_info=error)
    return f"{type(error).__name__}: {error}"


def keep_trying(work: Callable[[], None], stopping: threading.Event, report: Callable[[str], None]) -> None:
    backoff = Backoff()
    while not stopping.is_set():
        try:
            work()
        except Exception as error:
            if not stopping.is_set():
                report(explain(error))
        stopping.wait(backoff.failed())


def start_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread
