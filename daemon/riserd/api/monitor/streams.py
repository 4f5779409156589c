"""Streams to subscribers. Each reads a feed at its own pace, so a slow one holds up only itself."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from weakref import WeakKeyDictionary

from riser_models.errors import InputError
from riser_protos.v1 import monitor_pb2 as api
from riserd.events import EventLog
from riserd.journal.writer import Written
from riserd.run import Run

POLL_SECONDS = 0.1
HEARTBEAT_SECONDS = 5.0  # So that a subscriber can tell a quiet daemon from a stuck one.
INTERVAL_RANGE_SECONDS = (0.1, 3600)
DECISION_FIELDS = tuple(api.Decision.DESCRIPTOR.fields_by_name)

_encoded: WeakKeyDictionary[Written, api.Decisions] = WeakKeyDictionary()
_encoding = threading.Lock()


def stream_stats(
    count: Callable[[], api.Stats], interval_seconds: float, ended: threading.Event
) -> Iterator[api.Stats]:
    shortest, longest = INTERVAL_RANGE_SECONDS
    if not shortest <= interval_seconds <= longest:
        raise InputError(f"the interval must lie between {shortest} and {longest:,} s")
    due = time.monotonic()
    while not ended.wait(max(0, due - time.monotonic())):
        missed = max(0, int((time.monotonic() - due) / interval_seconds))
        due += (missed + 1) * interval_seconds
        stats = count()
        stats.missed = missed
        yield stats


def stream_decisions(
    current_run: Callable[[], Run | None], ended: threading.Event
) -> Iterator[api.Decisions]:
    run = current_run()
    cursor = run.journal.feed.end if run else 0
    for heartbeat in _polls(ended):
        latest, run_id = current_run(), run.info.run_id if run else ""
        batches, missed, cursor = run.journal.feed.read(cursor) if run else ([], 0, 0)
        if missed or heartbeat:
            yield api.Decisions(run_id=run_id, missed=missed)
        for batch in batches:
            yield _encode(batch, run_id)
        if latest is not run:
            run, cursor = latest, 0


def stream_events(
    sources: Callable[[], Mapping[str, EventLog]], recent: bool, ended: threading.Event
) -> Iterator[api.Events]:
    cursors = {name: events.feed.start if recent else events.feed.end for name, events in sources().items()}
    for heartbeat in _polls(ended):
        message = api.Events()
        for name, source in sources().items():
            events, missed, cursors[name] = source.feed.read(cursors.get(name, 0))
            message.missed += missed
            message.events.extend(api.Event(position=name, **vars(event)) for event in events)
        if message.events or heartbeat:
            message.events.sort(key=lambda event: event.at)
            yield message


def _polls(ended: threading.Event) -> Iterator[bool]:
    """For each poll, whether a message is due even if there is no news."""
    beat_at = 0.0
    while not ended.is_set():
        if beat := time.monotonic() >= beat_at:
            beat_at = time.monotonic() + HEARTBEAT_SECONDS
        yield beat
        ended.wait(POLL_SECONDS)


def _encode(batch: Written, run_id: str) -> api.Decisions:
    """Each batch is encoded once, however many subscribers there are."""
    with _encoding:
        if batch not in _encoded:
            message = _encoded[batch] = api.Decisions(run_id=run_id)
            for row in batch.rows:
                message.decisions.add(**{name: getattr(row, name) for name in DECISION_FIELDS})
        return _encoded[batch]
