"""Finds runs and reads their journals, for statistics, exports and reports. It never writes.

The reads themselves come from `frames`, which is separate because the daemon does not load polars.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from riser_models.arrays import Ints
from riser_models.errors import InputError
from riserd.database import side_file
from riserd.decisions import Decision
from riserd.journal import format_1
from riserd.journal.intents import Intents, describe_garbled, read_intents
from riserd.journal.schema import SPANS_SECONDS, RecordedRevision, journal_paths, parse_revision, read_journal

RESOLUTION_SECONDS = SPANS_SECONDS[0]
MAX_RUNS_NAMED = 10


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One read transaction. Keep it short: a running daemon cannot trim its write-ahead log meanwhile."""
    try:
        unlocked, modified_ns = not side_file(path, "shm").exists(), path.stat().st_mtime_ns
        with closing(read_journal(path)) as journal:
            journal.execute("BEGIN")
            yield journal
        if unlocked and path.stat().st_mtime_ns != modified_ns:
            raise InputError(f"riserd reopened the journal {path} while it was being read; try again")
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"cannot read the journal {path}: {error}") from error


@dataclass(frozen=True)
class ListedRun:
    """Enough of a journal to list and choose runs."""

    path: Path
    info: dict[str, Any]  # The table `run`.
    rows: int  # Reads in the journal itself.
    problem: str  # Why the journal cannot be read, if it cannot.

    @property
    def position(self) -> str:
        return str(self.info.get("position", unquote(self.path.parent.parent.name)))

    @property
    def run_id(self) -> str:
        return str(self.info.get("run_id", unquote(self.path.parent.name)))

    @property
    def started_at(self) -> float:
        """When riserd first saw the run, or 0 if the journal does not say yet."""
        return float(self.info.get("first_seen_at", 0))

    @property
    def description(self) -> str:
        return f"{self.run_id} on {self.position}"


@dataclass(frozen=True)
class RunRecord(ListedRun):
    """A journal as it was at one moment. `frames.read_frames` gives its reads."""

    format_version: int
    revisions: dict[int, RecordedRevision]
    events: list[dict[str, Any]]
    sample_rates_hz: dict[str, float]  # By acquisition.
    age_limits_seconds: set[float]
    names: list[str]  # What the numbers in `coded_reads` stand for.
    verdict_rows: int
    unjournalled: list[Decision]  # Reads that only the intents files hold.
    warnings: list[str]
    last_record_at: float

    @property
    def reads(self) -> int:
        return self.rows + len(self.unjournalled)


def list_runs(paths: Iterable[Path]) -> list[ListedRun]:
    """Oldest first."""
    runs = []
    for path in paths:
        try:
            with reading(path) as journal:
                runs.append(_listed(path, journal))
        except InputError as error:
            runs.append(ListedRun(path, {}, 0, str(error)))
    return sorted(runs, key=lambda run: run.started_at)


def latest_runs(runs: Iterable[ListedRun]) -> list[ListedRun]:
    """The latest of each position, preferring those with reads: a flow cell check must not hide a run."""
    with_reads_last = sorted(runs, key=lambda run: (run.rows > 0, run.started_at))
    return list({(run.path.parent.parent, run.position): run for run in with_reads_last}.values())


def find_run(runs: Sequence[ListedRun], name: str) -> ListedRun:
    """The run with this id, the latest on this position, or the one whose id starts so. Case is ignored."""
    folded = name.casefold()
    matches = (
        [run for run in runs if run.run_id.casefold() == folded]
        or latest_runs(run for run in runs if run.position.casefold() == folded)
        or [run for run in runs if run.run_id.casefold().startswith(folded)]
    )
    if len(matches) != 1:
        choices = ", ".join(run.description for run in (matches or runs)[-MAX_RUNS_NAMED:])
        raise InputError(f"{name[:64]!r} matches {'several runs' if matches else 'no run'}; try {choices}")
    return matches[0]


def read_run(path: Path) -> RunRecord:
    # The intents come first, because a running daemon deletes them only after journalling their reads.
    try:
        intents = read_intents(path.resolve().parent)
    except OSError as error:
        raise InputError(f"cannot read the intents beside {path}: {error}") from error
    with reading(path) as journal:
        listed, unjournalled = _listed(path, journal), missing_reads(journal, intents)
        events = [dict(row) for row in journal.execute("SELECT * FROM events ORDER BY at, rowid")]
        ages = journal.execute("SELECT round(max_age_samples / sample_rate_hz, 1) FROM acquisitions")
        times = [listed.started_at, last_read_at(journal), *(event["at"] for event in events)]
        version = _value(journal, "PRAGMA user_version")
        return RunRecord(
            **vars(listed),
            format_version=version,
            revisions=recorded_revisions(journal),
            events=events,
            sample_rates_hz=dict(journal.execute("SELECT acquisition, sample_rate_hz FROM acquisitions")),
            age_limits_seconds={seconds for (seconds,) in ages if seconds},
            names=[name for (name,) in journal.execute("SELECT name FROM names ORDER BY id")],
            verdict_rows=_value(journal, "SELECT max(rowid) FROM coded_verdicts") if version > 1 else 0,
            unjournalled=unjournalled,
            warnings=[describe_garbled(*entry) for entry in intents.garbled_lines.items()],
            last_record_at=max(*times, *(row.decided_at for row in unjournalled)),
        )


def newest_revision(state_dir: Path) -> int:
    """The highest revision that any readable journal or intent mentions, or 0."""
    numbers = [0]
    for path in journal_paths(state_dir):
        with suppress(InputError), reading(path) as journal:
            numbers += [_value(journal, f"SELECT max(revision) FROM {one}") for one in ("policies", "kinds")]
            numbers += [row.revision for row in read_intents(path.parent).decisions.values()]
    return max(numbers)


def last_revisions(state_dir: Path) -> dict[tuple[str, str], RecordedRevision]:
    """The highest revision in each readable journal, by position and run id."""
    found = {}
    for path in journal_paths(state_dir):
        with suppress(InputError), reading(path) as journal:
            run = _listed(path, journal)
            for revision in recorded_revisions(journal, "DESC LIMIT 1").values():
                found[run.position, run.run_id] = revision
    return found


def recorded_revisions(journal: sqlite3.Connection, order: str = "ASC") -> dict[int, RecordedRevision]:
    rows = list(map(dict, journal.execute(f"SELECT * FROM policies ORDER BY revision {order}")))
    if _value(journal, "PRAGMA user_version") == 1:
        rows = [row | {"groups": format_1.upgraded_groups(row)} for row in rows]
    return {row["revision"]: parse_revision(row) for row in rows}


def missing_reads(journal: sqlite3.Connection, intents: Intents) -> list[Decision]:
    """The reads of `intents` that have no row in the journal."""
    if not intents.decisions:
        return []
    rows = journal.execute("SELECT read_id FROM coded_reads WHERE rowid > ?", (intents.after_row,))
    journalled = {read_id for (read_id,) in rows}
    return [row for read_id, row in intents.decisions.items() if read_id not in journalled]


def row_count(journal: sqlite3.Connection) -> int:
    return int(_value(journal, "SELECT max(rowid) FROM coded_reads"))


def last_read_at(journal: sqlite3.Connection) -> float:
    return float(_value(journal, "SELECT decided_at FROM coded_reads ORDER BY rowid DESC LIMIT 1"))


def tallied_period(journal: sqlite3.Connection) -> tuple[int, int]:
    """From the start of the first tally to the end of the last, in Unix time."""
    finest = f"FROM tallies WHERE span = {RESOLUTION_SECONDS}"
    first, last = (_value(journal, f"SELECT {which}(start) {finest}") for which in ("min", "max"))
    return first, last + RESOLUTION_SECONDS


def tallies_between(journal: sqlite3.Connection, edges: Sequence[int]) -> tuple[Ints, Ints, Ints]:
    """Step, kind and number of reads, for the steps between `edges` (multiples of the resolution)."""
    # The result is joined into one row, since each row fetched would compete with the loop for the GIL.
    query = """
    SELECT group_concat(step || ',' || kind || ',' || reads) FROM (
        SELECT json_extract(value, '$[0]') AS step, kind, sum(reads) AS reads
        FROM json_each(?) CROSS JOIN tallies
        WHERE span = json_extract(value, '$[1]')
          AND start >= json_extract(value, '$[2]') AND start < json_extract(value, '$[3]')
        GROUP BY step, kind
    )"""
    ranges = [(step, *one) for step, ends in enumerate(pairwise(edges)) for one in _tally_ranges(*ends)]
    (text,) = journal.execute(query, (json.dumps(ranges),)).fetchone()
    steps, kinds, reads = np.fromstring(text or "", np.int64, sep=",").reshape(-1, 3).T
    return steps, kinds, reads


def gene_tallies(journal: sqlite3.Connection) -> tuple[list[str], Ints, Ints, Ints]:
    """The genes that were matched, and for each tally: an index into them, a kind and a number of reads."""
    query = "SELECT json_group_array(gene), group_concat(kind || ',' || reads) FROM gene_tallies"
    names, text = journal.execute(query).fetchone()
    genes, gene_of_tally = np.unique(json.loads(names), return_inverse=True)
    kinds, reads = np.fromstring(text or "", np.int64, sep=",").reshape(-1, 2).T
    return genes.tolist(), gene_of_tally, kinds, reads


def _tally_ranges(start: int, end: int, spans: Sequence[int] = SPANS_SECONDS) -> list[tuple[int, int, int]]:
    """Cover a period exactly with the longest tallies that fit. Each range is a span, a start and an end."""
    if start >= end:
        return []
    *finer, span = spans
    first, last = start + -start % span, end - end % span
    if first >= last:
        return _tally_ranges(start, end, finer)
    return [(span, first, last), *_tally_ranges(start, first, finer), *_tally_ranges(last, end, finer)]


def _listed(path: Path, journal: sqlite3.Connection) -> ListedRun:
    return ListedRun(path, dict(journal.execute("SELECT key, value FROM run")), row_count(journal), "")


def _value(journal: sqlite3.Connection, query: str) -> Any:
    """The one value that a query selects, or 0 if there is none."""
    row = journal.execute(query).fetchone()
    return (row and row[0]) or 0
