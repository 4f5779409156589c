"""The client's end of an export."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Literal

from riserctl.errors import Refused

ExportFormat = Literal["csv", "parquet", "riser", "readfish"]
FORMAT_OF_ENDING: dict[str, ExportFormat] = {".csv": "csv", ".parquet": "parquet", ".txt": "readfish"}
PIECE_BYTES = 1 << 20


def format_for(path: str | os.PathLike[str]) -> ExportFormat:
    for ending, name in FORMAT_OF_ENDING.items():
        if os.fspath(path).lower().endswith(ending):
            return name
    raise Refused(f"name a format, or a file that ends in {', '.join(FORMAT_OF_ENDING)}")


@contextmanager
def whole_file(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the name only if the block succeeds."""
    from pathlib import Path

    path = Path(name).expanduser()
    if path.is_dir() or path.suffix == ".sqlite":
        raise Refused(f"{path} is a folder or a database; name another file to write")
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
    """From a journal on this computer, with no daemon."""
    import subprocess

    command = [sys.executable, "-P", "-m", "riserd.journal.export", journal, format, str(since or 0)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout is not None
        while piece := child.stdout.read(PIECE_BYTES):
            yield piece
        _, complaints = child.communicate()
    if child.returncode:
        raise Refused(f"it was stopped\n{complaints.decode(errors='replace')}".splitlines()[-1])
