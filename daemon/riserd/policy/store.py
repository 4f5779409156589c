"""The file that holds every revision of every policy, and the run that each position was last seen in."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from riser_models.errors import InputError
from riserd.database import open_database
from riserd.policy.rules import Policy

FORMAT_VERSION = 2
ANY_POSITION = ""  # The position of a policy that was set before any position was known.
NEXT_RUN = ""  # The run of a policy that is waiting for one.
NO_RUN = "-"  # The run of a waiting policy that was withdrawn.
OPEN_RUNS = "CREATE TABLE open_runs (position TEXT PRIMARY KEY, run_id TEXT);"
SCHEMA = f"""
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY, position TEXT, run_id TEXT, author TEXT, changed_at REAL,
    summary TEXT, refusal TEXT, policy TEXT
);
CREATE INDEX revisions_by_run ON revisions (position, run_id);
{OPEN_RUNS}
"""
Statement = tuple[str, Sequence[object]]


@dataclass(frozen=True)
class Revision:
    """A policy, with who set it, when, and for which run. Number 0 is a run's policy before any change."""

    number: int
    position: str
    run_id: str
    author: str = ""
    changed_at: float = field(default_factory=time.time)
    summary: str = "no target"
    refusal: str = ""  # Why the daemon withdrew the policy before this one, if it did.
    policy: Policy = field(default_factory=Policy)


class PolicyStore:
    """Any thread may use it. The `queue_` methods never wait: `flush` or `save` writes what they queued."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failure = ""  # Why the last write failed, if it did.
        self._database = open_database(path, SCHEMA, FORMAT_VERSION, [_add_open_runs])
        self._lock = threading.RLock()
        self._queue: deque[Sequence[Statement]] = deque()
        try:
            self._database.execute("PRAGMA synchronous = FULL")
            self.newest_number: int = self._select("SELECT coalesce(max(number), 0) FROM revisions")[0][0]
        except sqlite3.Error as error:
            self._database.close()
            raise InputError(f"cannot open {path}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self.flush()
            self._database.close()

    def current(self) -> dict[str, Revision]:
        """For each position: the last revision of its open run, or the one that waits for its next run."""
        waiting = "SELECT position, run_id FROM revisions WHERE run_id = ?"
        runs = self._select(f"{waiting} UNION SELECT * FROM open_runs ORDER BY run_id", NEXT_RUN)
        return {position: self.latest(position, run_id) for position, run_id in runs}

    def latest(self, position: str, run_id: str, below: int = 2**32) -> Revision:
        last = self._last("position = ? AND run_id = ? AND number < ?", position, run_id, below)
        return last or Revision(0, position, run_id)

    def numbered(self, position: str, number: int) -> Revision:
        if revision := self._last("position = ? AND number = ?", position, number):
            return revision
        raise InputError(f"{position or 'this daemon'} has no revision {number}; see riserctl history")

    def history(self, position: str, below: int, count: int) -> list[sqlite3.Row]:
        """Revisions without their policies, newest first."""
        # The plus sign makes SQLite walk the primary key, instead of using the index and then sorting.
        query = (
            "SELECT number, run_id, author, changed_at, summary, refusal FROM revisions "
            "WHERE +position = ? AND number < ? ORDER BY number DESC LIMIT ?"
        )
        return self._select(query, position, below, count)

    def save(self, revision: Revision) -> None:
        """Returns once the revision is on disk. If it raises OSError, the revision is not kept."""
        with self._lock:
            if not self.flush(_insert(revision)):
                raise OSError(
                    f"the policy could not be stored, so nothing was changed: {self.failure}; "
                    "riserctl pause still works"
                )

    def queue_save(self, revision: Revision) -> None:
        self._queue.append([_insert(revision)])

    def queue_delete(self, revision: Revision) -> None:
        self._queue.append([("DELETE FROM revisions WHERE number = ?", [revision.number])])

    def queue_move(self, waiting_on: str, revision: Revision) -> None:
        """Save a revision, and give the revisions that wait on a position to its position and run."""
        position, run_id = revision.position, revision.run_id
        move = "UPDATE revisions SET position = ?, run_id = ? WHERE position = ? AND run_id = ?"
        statements: list[Statement] = [(move, [position, run_id, waiting_on, NEXT_RUN])]
        if revision.number:
            statements.append(_insert(revision))
        if run_id not in (NEXT_RUN, NO_RUN):
            statements.append(("INSERT OR REPLACE INTO open_runs VALUES (?, ?)", [position, run_id]))
        self._queue.append(statements)

    def queue_run_end(self, position: str, carried_over: Revision | None) -> None:
        carry = [_insert(carried_over)] if carried_over else []
        self._queue.append([("DELETE FROM open_runs WHERE position = ?", [position]), *carry])

    @property
    def has_queued(self) -> bool:
        return bool(self._queue)

    def flush(self, *extra: Statement) -> bool:
        """Write what is queued, in one transaction. If that fails it stays queued, and `failure` says why."""
        with self._lock:
            queued = self._queue.copy()
            try:
                if not self.path.exists():  # SQLite would go on writing to a file that nobody can find.
                    raise OSError("the file has been removed, so restart riserd")
                with self._database:
                    for statements in (*queued, extra):
                        for statement in statements:
                            self._database.execute(*statement)
            except (sqlite3.Error, OSError) as error:
                self.failure = str(error)
                return False
            for _ in queued:
                self._queue.popleft()
            self.failure = ""
            return True

    def _last(self, condition: str, *values: object) -> Revision | None:
        rows = self._select(
            f"SELECT * FROM revisions WHERE {condition} ORDER BY number DESC LIMIT 1", *values
        )
        if not rows:
            return None
        return Revision(**{**dict(rows[0]), "policy": Policy.model_validate_json(rows[0]["policy"])})

    def _select(self, query: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            if self._queue:
                self.flush()
            return self._database.execute(query, values).fetchall()


def _add_open_runs(database: sqlite3.Connection) -> None:
    """Format 1 did not record that a run had ended, so each position's last run is taken to be open."""
    database.execute(OPEN_RUNS)
    database.execute(
        "INSERT INTO open_runs SELECT position, run_id FROM revisions AS last "
        "WHERE number IN (SELECT max(number) FROM revisions GROUP BY position) AND run_id != ? "
        "AND NOT EXISTS (SELECT 1 FROM revisions WHERE run_id = ? AND position IN (last.position, ?))",
        (NO_RUN, NEXT_RUN, ANY_POSITION),
    )


def _insert(revision: Revision) -> Statement:
    row = vars(revision) | {"policy": revision.policy.model_dump_json()}
    return f"INSERT OR REPLACE INTO revisions ({', '.join(row)}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [
        *row.values()
    ]
