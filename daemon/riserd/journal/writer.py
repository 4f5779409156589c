"""Writes a run's journal from a thread of its own, and completes journals that were left incomplete."""

import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from riserd.database import side_file
from riserd.decisions import Decision
from riserd.events import Event, EventLog
from riserd.feed import Feed
from riserd.journal import intents, reader
from riserd.journal.counts import ChannelActivity, followed_matches
from riserd.journal.schema import (
    JOURNAL_FILE,
    NOTE_COLUMNS,
    SPANS_SECONDS,
    Kind,
    Note,
    journal_paths,
    parse_revision,
)
from riserd.journal.tables import Tables, kind_of
from riserd.retry import explain, start_thread

WRITE_INTERVAL_SECONDS = 0.25
RETRY_SECONDS = 1.0
STUCK_SECONDS = 30.0
MAX_QUEUED_ROWS = 100_000
MAX_QUEUED_NOTES = 10_000
# When too many notes are queued, those of the lowest priority are dropped. Any other table's is 2.
NOTE_PRIORITIES = {"read_lengths": 0, "events": 1}
FEED_ROWS = 10_000
FEED_BATCH_ROWS = 500
RECENT_ROWS = 100_000  # Minutes of a PromethION flow cell: longer than a read stays in a pore.
INCOMPLETE = "journal_incomplete"

# A journal has one writer at a time: its `Journal`, or else a repair that holds the lock.
_repair_lock = threading.Lock()
_open_paths: set[Path] = set()


@dataclass(frozen=True, eq=False)
class Written:
    """Rows that are in the journal."""

    rows: Sequence[Decision]


class Journal:
    """A run's journal. Only opening it, closing it and `record_intents` wait for the disk."""

    def __init__(self, folder: Path, events: EventLog) -> None:
        self.path = folder / JOURNAL_FILE
        self.rows_lost = 0
        self.activity = ChannelActivity()
        self.decided = Feed[Sequence[Decision]](FEED_ROWS)  # Rows as they are added.
        self.feed = Feed[Written](FEED_ROWS)  # The same rows, once they are written.
        self._events = events
        with _repair_lock:
            self._tables = Tables(self.path)
            self.kinds = self._tables.kinds
            try:
                _repair(folder, self._tables, events)
                self._load(self._tables.database)
            except BaseException:
                self._tables.close()
                raise
            _open_paths.add(self.path)
        self._intents = intents.IntentLog(folder)
        self._lock = threading.Lock()
        self._rows: list[Decision] = []
        self._notes: list[Note] = []
        self._failure = ""
        self._written_at = time.monotonic()
        self._closing, self._closed = threading.Event(), threading.Event()
        start_thread("journal", self._write_until_closed)

    def _load(self, database: sqlite3.Connection) -> None:
        """Load the revisions and counts so far, since an earlier daemon may have begun this run."""
        # This is replaced, never changed, because other threads read it.
        self.revisions = reader.recorded_revisions(database)
        totals = "SELECT kind, sum(reads) FROM tallies WHERE span = ? GROUP BY kind"
        for number, reads in database.execute(totals, (SPANS_SECONDS[-1],)):
            self.kinds.add(self.kinds.listed[number], reads)
        for sums in database.execute(
            "SELECT kind, count(*), total(bases), total(bases * bases) FROM read_lengths "
            "WHERE kind IN (SELECT id FROM kinds) GROUP BY kind"
        ):
            self.kinds.add_lengths(*sums)
        self._matches = Counter({row[:3]: row[3] for row in database.execute("SELECT * FROM match_tallies")})
        latest = database.execute(
            "SELECT channel, count(*), max(decided_at), names.name, read_id FROM coded_reads "
            "CROSS JOIN names ON names.id = answer WHERE coded_reads.rowid > ? GROUP BY channel",
            (self._tables.row_count - RECENT_ROWS,),
        ).fetchall()
        self.activity.add(row[:4] for row in latest)
        # By channel. These reads may still be in their pores, and must not be judged twice.
        self.last_read_ids: dict[int, str] = {row["channel"]: row["read_id"] for row in latest}

    def record_intents(self, decisions: Sequence[Decision]) -> bool:
        """Record these ejections. If this returns False, they must not be requested."""
        obstacle = self._failure
        if time.monotonic() - self._written_at > STUCK_SECONDS or len(self._rows) > MAX_QUEUED_ROWS // 2:
            obstacle = obstacle or "the journal is falling behind"
        if not obstacle:
            try:
                self._intents.append(decisions, self._tables.row_count)
            except OSError as error:
                obstacle = str(error)
        if obstacle:
            message = f"reads are being kept, because ejections cannot be recorded: {obstacle}"
            self._events.alarm("no_record", message, transient=True)
        return not obstacle

    def add(self, decisions: Sequence[Decision]) -> None:
        for kind, reads in Counter(map(kind_of, decisions)).items():
            self.kinds.add(Kind(*kind), reads)
        if decisions:
            self.decided.add(decisions, len(decisions))
        with self._lock:
            self.activity.add((row.channel, 1, row.decided_at, row.answer) for row in decisions)
            self._matches.update(followed_matches(decisions))
            self._rows += decisions
            self._bound_queues()

    def add_length(self, decision: Decision, bases: int) -> None:
        """Record the estimated length of a kept read that was followed to its end."""
        number = self.kinds.add(Kind(*kind_of(decision)))
        self.kinds.add_lengths(number, 1, bases, bases**2)
        self.note("read_lengths", {"read_id": decision.read_id, "kind": number, "bases": bases})

    def note(self, table: str, values: Mapping[str, object]) -> None:
        """Queue a row for one of the tables in `NOTE_COLUMNS`."""
        row: dict[str, Any] = {column: values.get(column) for column in NOTE_COLUMNS[table]}
        with self._lock:
            if table == "policies":
                self.revisions = self.revisions | {row["revision"]: parse_revision(row)}
            self._notes.append((table, row))
            self._bound_queues()

    def note_event(self, event: Event) -> None:
        self.note("events", vars(event))

    def totals(self) -> dict[Kind, int]:
        return dict(zip(self.kinds.listed, self.kinds.reads().tolist(), strict=False))

    def followed_matches(self) -> Counter[tuple[int, str, bool]]:
        """Matches among reads that were searched longer, by revision, group, and whether they were late."""
        with self._lock:
            return self._matches.copy()

    def close(self) -> None:
        """Returns once every row is in the journal or an intents file, or else with an alarm raised."""
        self._closing.set()
        if not self._closed.wait(STUCK_SECONDS):
            _retry_under_alarm(self._require_closed, self.path, self._events)

    def _require_closed(self) -> None:
        if not self._closed.is_set():
            raise OSError("the disk does not answer")

    def _bound_queues(self) -> None:
        self.rows_lost += max(0, len(self._rows) - MAX_QUEUED_ROWS)
        del self._rows[:-MAX_QUEUED_ROWS]
        if len(self._notes) > MAX_QUEUED_NOTES:
            self._notes.sort(key=lambda note: NOTE_PRIORITIES.get(note[0], 2))  # Each table keeps its order.
            del self._notes[:-MAX_QUEUED_NOTES]

    def _write_until_closed(self) -> None:
        with closing(self._tables):
            while not self._closing.wait(RETRY_SECONDS if self._failure else WRITE_INTERVAL_SECONDS):
                self._write()
            self._write()
            if self._notes and not self._failure:  # The events that tell of a recovery in the last write.
                self._write()
            self._intents.release((), closing=True)
        _open_paths.discard(self.path)
        if self._failure:
            self._rescue()
        self._closed.set()

    def _write(self) -> None:
        with self._lock:
            rows, self._rows, notes, self._notes = self._rows, [], self._notes, []
        try:
            if not self.path.exists():  # SQLite would go on writing to a file that nobody can find.
                raise OSError("it has been removed")
            self._tables.write(rows, notes)
        except Exception as error:
            self._failure = _cause(error)
            with self._lock:
                self._rows[:0], self._notes[:0] = rows, notes
                self._bound_queues()
            message = f"nothing is ejected while {self.path} cannot be written: {self._failure}"
            self._events.alarm("journal", message)
            return
        self._written_at = time.monotonic()
        self._intents.release(row.read_id for row in rows)
        for first in range(0, len(rows), FEED_BATCH_ROWS):
            batch = rows[first : first + FEED_BATCH_ROWS]
            self.feed.add(Written(batch), len(batch))
        if self._failure:
            self._failure = ""
            self._events.clear("journal", "no_record")
            self._report_lost_rows()

    def _report_lost_rows(self) -> None:
        if self.rows_lost:
            self._events.emit("rows_lost", f"{self.rows_lost} reads have no row in {self.path}", "warning")

    def _rescue(self) -> None:
        """Save the unwritten rows to an intents file, which outlives the daemon, and journal them later.

        They count as lost for as long as they are only in memory.
        """
        self._report_lost_rows()
        with self._lock:
            unsaved, reads = intents.intent_lines(self._rows, self._notes), len(self._rows)
        path = intents.new_intents_path(self.path.parent, self._tables.row_count)
        self.rows_lost += reads

        def save_and_repair() -> None:
            nonlocal unsaved
            if unsaved:
                try:
                    path.write_text(unsaved, "utf-8")
                except OSError as error:
                    raise OSError(f"the rows of {reads} reads are only in memory: {error}") from error
                unsaved, self.rows_lost = "", self.rows_lost - reads
            _repair_closed(self.path, self._events)

        _retry_under_alarm(save_and_repair, self.path, self._events)


def repair_journals(state_dir: Path, events: EventLog) -> None:
    """Complete the journals that a crash left behind, since their runs may have ended in the meantime."""
    for path in journal_paths(state_dir):
        if any(path.parent.glob(intents.PATTERN)) or side_file(path, "wal").exists():
            _retry_under_alarm(partial(_repair_closed, path, events), path, events)


def _retry_under_alarm(repair: Callable[[], None], path: Path, events: EventLog) -> None:
    """Try a repair now. If it fails, an alarm is raised, and a thread retries until it succeeds."""

    def attempt() -> bool:
        try:
            repair()
        except Exception as error:
            if all(alarm.kind != INCOMPLETE for alarm in events.alarms()):
                events.alarm(INCOMPLETE, f"{path} lacks rows, and cannot be completed yet: {_cause(error)}")
            return False
        return True

    def retry() -> None:
        while not attempt():
            time.sleep(RETRY_SECONDS)
        events.clear(INCOMPLETE)

    if not attempt():
        start_thread("journal-repair", retry)


def _repair_closed(path: Path, events: EventLog) -> None:
    with _repair_lock:
        if path.exists() and path not in _open_paths:
            with closing(Tables(path)) as tables:
                _repair(path.parent, tables, events)


def _repair(folder: Path, tables: Tables, events: EventLog) -> None:
    """Move what only the intents files hold into the journal, and record the gap that a crash left."""
    found = intents.read_intents(folder)
    missing = reader.missing_reads(tables.database, found)
    # Taken before the recovered reads are added: kept reads that were decided among them are gone.
    last_read_at = reader.last_read_at(tables.database)
    kept_as = {path: path.with_suffix(".damaged") for path in found.garbled_lines}
    damage = [intents.describe_garbled(kept_as[path], lines) for path, lines in found.garbled_lines.items()]
    alarms = [Event(last_read_at or time.time(), "error", "intents_damaged", message) for message in damage]
    tables.write(missing, [*found.notes, *(("events", vars(alarm)) for alarm in alarms)])
    for path in found.paths:
        if path in kept_as:
            path.replace(kept_as[path])
        else:
            path.unlink(missing_ok=True)
    for alarm in alarms:
        events.alarm(alarm.kind, alarm.message, transient=True)

    last = tables.database.execute(
        "SELECT kind, at FROM events WHERE kind IN ('control_taken', 'control_lost') "
        "ORDER BY rowid DESC LIMIT 1"
    ).fetchone()
    if last and last["kind"] == "control_taken":
        message = (
            f"the daemon stopped without warning; {len(missing)} ejections were recovered from intents, "
            "with no answer; reads that were undecided at the last row, or kept after it, have no row"
        )
        gap = Event(max(last["at"], last_read_at), "warning", "control_lost", message)
        tables.write((), [("events", vars(gap))])
        events.emit("journal_repaired", f"{folder}: {message}", "warning")


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, sqlite3.Error) else explain(error)
