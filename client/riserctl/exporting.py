"""Writes an export to a file, whole or not at all."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Literal

from riserctl.connection import read_file
from riserctl.errors import Refused

ExportFormat = Literal["csv", "parquet", "riser", "readfish"]
FORMAT_OF_ENDING: dict[str, ExportFormat] = {".csv": "csv", ".parquet": "parquet", ".txt": "readfish"}
# How a file of each format begins. An export replaces no other file.
FILE_START = {
    "csv": rb"read_id,channel,",
    "parquet": rb"PAR1",
    "riser": rb"batch_start,",
    "readfish": rb"[0-9a-f-]{36}\n",  # A read id is a UUID.
}
PIECE_BYTES = 1 << 20


def format_for(path: str | os.PathLike[str]) -> ExportFormat:
    for ending, name in FORMAT_OF_ENDING.items():
        if os.fspath(path).lower().endswith(ending):
            return name
    raise Refused(f"name a format, or a file that ends in {', '.join(FORMAT_OF_ENDING)}")


@contextmanager
def export_file(name: str | os.PathLike[str], format: ExportFormat) -> Iterator[BinaryIO]:
    """A temporary file, which is renamed to `name` only if the block succeeds."""
    from pathlib import Path

    path = Path(name).expanduser()
    if path.is_dir() or path.suffix == ".sqlite":
        raise Refused(f"{path} is a folder or a database; name another file to write")
    if (
        path.is_file()
        and (start := read_file(path, Refused, 100))
        and not re.match(FILE_START.get(format.lower(), b""), start)
    ):
        raise Refused(f"{path} exists and is not a {format} export; name another file, or remove that one")
    in_place = path.exists() and not path.is_file()  # A pipe or a device must not be replaced.
    draft = path if in_place else path.resolve().with_name(f".export-{os.urandom(6).hex()}")
    try:
        with draft.open("ab") as file:
            yield file
        if not in_place:
            draft.replace(path.resolve())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from error
    finally:
        if not in_place:
            with suppress(OSError):
                draft.unlink()


def journal_pieces(journal: str, format: str, since: float | None) -> Iterator[bytes]:
    """Export a journal on this computer, with no daemon. A child process runs the daemon's code for it."""
    import subprocess

    command = [sys.executable, "-P", "-m", "riserd.journal.export", journal, format, str(since or 0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout is not None
        while piece := child.stdout.read(PIECE_BYTES):
            yield piece
        _, complaints = child.communicate()
    lines = complaints.decode(errors="replace").splitlines()
    if child.returncode:
        raise Refused(lines[-1] if lines else "the export was stopped")
    sys.stderr.writelines(f"riserctl: {line}\n" for line in lines if line.startswith("warning: "))
