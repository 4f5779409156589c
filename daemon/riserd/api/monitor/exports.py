"""ListRuns and Export. An export runs in a child process, so that the loop keeps the GIL."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from riser_models.errors import InputError
from riser_protos.v1 import monitor_pb2 as api
from riserd.journal.reader import ListedRun, find_run, list_runs
from riserd.journal.schema import journal_paths

PIECE_BYTES = 1 << 20


def describe_runs(state_dir: Path, position: str) -> list[api.RecordedRun]:
    return [
        api.RecordedRun(
            position=run.position,
            run_id=run.run_id,
            sample_id=run.info.get("sample_id", ""),
            kit=run.info.get("kit", ""),
            first_seen_at=run.started_at,
            reads=run.rows,
            journal=str(run.path),
            problem=run.problem,
        )
        for run in _runs_on(state_dir, position)
    ]


def _runs_on(state_dir: Path, position: str) -> list[ListedRun]:
    """The position need not be one that MinKNOW still offers. An empty name means all."""
    runs = list_runs(journal_paths(state_dir))
    return [run for run in runs if position.casefold() in ("", run.position.casefold())]


def _requested_run(state_dir: Path, request: api.ExportRequest) -> ListedRun:
    runs = _runs_on(state_dir, request.position)
    if not runs:
        raise InputError(f"no run has been recorded on {request.position[:64] or 'any position'}")
    if request.run_id:
        return find_run(runs, request.run_id)
    if len(positions := sorted({run.position for run in runs})) > 1:
        raise InputError(f"there are several positions; choose --position from {', '.join(positions)}")
    if problems := [run.problem for run in runs if run.problem]:
        raise InputError(f"cannot tell which run is the latest, so name one with --run: {problems[0]}")
    return runs[-1]


def export(
    state_dir: Path, request: api.ExportRequest, on_end: Callable[[Callable[[], None]], object]
) -> Iterator[api.ExportPiece]:
    """`on_end` registers a callback for the end of the call, which includes the client going away."""
    journal = _requested_run(state_dir, request).path
    if not request.format.isalnum() and request.format:
        raise InputError(f"unknown format {request.format[:64]!r}")
    command = [sys.executable, "-P", "-m", "riserd.journal.export"]
    command += [str(journal), request.format[:64], str(request.since)]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as child,
    ):
        assert child.stdout is not None
        on_end(child.kill)
        while data := child.stdout.read(PIECE_BYTES):
            yield api.ExportPiece(data=data)
        if child.wait():
            errors.seek(0)
            *_, cause = f"it was stopped\n{errors.read().decode(errors='replace')}".splitlines()
            raise InputError(f"the export failed: {cause}")
