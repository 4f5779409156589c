"""ListRuns and Export. A file is made by a process of its own, which shares no interpreter with the loop."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from sqlite3 import Error as SqliteError
from urllib.parse import unquote

from riser_models.errors import InputError
from riser_protos.v1 import monitor_pb2 as api
from riserd.journal.schema import journal_paths, read_journal

PIECE_BYTES = 1 << 20


def list_runs(state_dir: Path, position: str) -> list[api.RecordedRun]:
    """Also those of a position that MinKNOW no longer offers."""
    runs = [_describe(path) for path in journal_paths(state_dir)]
    chosen = [run for run in runs if position.casefold() in ("", run.position.casefold())]
    return sorted(chosen, key=lambda run: run.first_seen_at)


def _describe(path: Path) -> api.RecordedRun:
    position, run_id = map(unquote, path.parts[-3:-1])
    run = api.RecordedRun(position=position, run_id=run_id, journal=str(path))
    try:
        with closing(read_journal(path)) as journal:
            facts = dict(journal.execute("SELECT key, value FROM run").fetchall())
            run.reads = journal.execute("SELECT max(rowid) FROM coded_reads").fetchone()[0] or 0
    except (InputError, SqliteError) as error:
        run.problem = str(error)
    else:
        run.sample_id, run.kit = facts.get("sample_id", ""), facts.get("kit", "")
        run.first_seen_at = facts.get("first_seen_at", 0)
    return run


def journal_meant(state_dir: Path, position: str, run_id: str) -> Path:
    runs = list_runs(state_dir, position)
    if run_id:
        exact = [run for run in runs if run.run_id == run_id]
        runs = exact or [run for run in runs if run.run_id.casefold().startswith(run_id.casefold())]
        if len(runs) != 1:
            raise InputError(f"{len(runs)} runs match {run_id[:64]!r}; riserctl runs lists them all")
    if not runs:
        raise InputError(f"no run has been recorded{f' on {position[:64]}' if position else ''}")
    if len(positions := sorted({run.position for run in runs})) > 1:
        raise InputError(f"there are several positions; choose --position from {', '.join(positions)}")
    if unreadable := [run.problem for run in runs if run.problem and not run_id]:
        raise InputError(f"name the run, as the latest is in doubt: {unreadable[0]}")
    return Path(runs[-1].journal)


def export(
    journal: Path, request: api.ExportRequest, on_end: Callable[[Callable[[], None]], object]
) -> Iterator[api.ExportPiece]:
    """`on_end` takes what to do when the call ends, as when the client goes away."""
    if not request.format.isalnum() and request.format:
        raise InputError(f"unknown format {request.format[:64]!r}")
    command = [
        sys.executable,
        "-P",
        "-m",
        "riserd.journal.export",
        str(journal),
        request.format[:64],
        str(request.since),
    ]
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=complaints
        ) as child,
    ):
        assert child.stdout is not None
        on_end(child.kill)
        while data := child.stdout.read(PIECE_BYTES):
            yield api.ExportPiece(data=data)
        if child.wait():
            complaints.seek(0)
            *_, cause = f"it was stopped\n{complaints.read().decode(errors='replace')}".splitlines()
            raise InputError(f"the export failed: {cause}")
