"""Events say that something happened. Alarms say that something is wrong now."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import structlog

from riserd.feed import Feed

log = structlog.get_logger()

Severity = Literal["info", "warning", "error"]
TRANSIENT_ALARM_SECONDS = 30.0
FEED_EVENTS = 1000


@dataclass(frozen=True)
class Event:
    at: float
    severity: Severity
    kind: str
    message: str


class EventLog:
    """The events and alarms of one position, or of the daemon as a whole. Any thread may use it."""

    def __init__(self, position: str = "") -> None:
        self._context = {"position": position} if position else {}
        self.feed = Feed[Event](FEED_EVENTS)
        self._lock = threading.RLock()
        self._listeners: tuple[Callable[[Event], None], ...] = ()
        self._alarms: dict[str, tuple[Event, float]] = {}

    @contextmanager
    def listening(self, listener: Callable[[Event], None]) -> Iterator[None]:
        """Pass events to `listener`, which runs on the thread that emits them and must never wait."""
        with self._lock:
            self._listeners += (listener,)
        try:
            yield
        finally:
            with self._lock:
                self._listeners = tuple(other for other in self._listeners if other is not listener)

    def emit(self, kind: str, message: str, severity: Severity = "info") -> None:
        event = Event(time.time(), severity, kind, message)
        self.feed.add(event)
        for listener in self._listeners:
            listener(event)
        getattr(log, severity)(message, kind=kind, **self._context)

    def alarm(self, kind: str, message: str, transient: bool = False) -> None:
        """Raise an alarm until it is cleared or, if `transient`, until it has not been raised for a while."""
        expires = time.monotonic() + TRANSIENT_ALARM_SECONDS if transient else math.inf
        with self._lock:
            earlier = self._alarms.get(kind)
            since = earlier[0].at if earlier else time.time()
            self._alarms[kind] = Event(since, "error", kind, message), expires
        if earlier is None or (earlier[0].message != message and not transient):
            self.emit(kind, message, "error")

    def clear(self, *kinds: str) -> None:
        with self._lock:
            cleared = [kind for kind in kinds if self._alarms.pop(kind, None)]
        for kind in cleared:
            self.emit("alarm_cleared", f"the alarm {kind} is over")

    def alarm_if(self, condition: bool, kind: str, message: str) -> None:
        if condition:
            self.alarm(kind, message)
        else:
            self.clear(kind)

    def alarms(self) -> list[Event]:
        """The active alarms. Those that have expired are cleared first."""
        with self._lock:
            alarms = list(self._alarms.values())
        now = time.monotonic()
        self.clear(*(alarm.kind for alarm, expires in alarms if expires <= now))
        return [alarm for alarm, expires in alarms if expires > now]
