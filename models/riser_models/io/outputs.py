"""Outputs that appear whole or not at all, and never replace a file of another kind."""

import errno
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from riser_models.errors import InputError

START_BYTES = 512


class _Kind(NamedTuple):
    description: str
    start: bytes  # A regular expression, which ignores case.
    suffix: str = ""  # A file with this suffix may be replaced by this kind even if it holds plain text.


_TEXT = _Kind("text", rb"[^\0-\x08\x0e-\x1f]*\Z")
# A file is of the first kind that matches its start.
_KINDS = (
    _Kind("POD5 signal", rb"\x8bPOD"),
    _Kind("FAST5 signal or other HDF5 data", rb"\x89HDF"),
    _Kind("SLOW5 signal", rb"BLOW5|#slow5"),
    _Kind("BAM or gzipped data", rb"\x1f\x8b"),
    _Kind("a database", rb"SQLite format"),
    _Kind("sequences", rb"(\xef\xbb\xbf)?\s*[>@]"),
    _Kind("a PNG picture", rb"\x89PNG", ".png"),
    _Kind("a PDF", rb"%PDF", ".pdf"),
    _Kind("an SVG picture", rb"<\?xml.*<!doctype svg|<svg", ".svg"),
    _Kind("a web page", rb"\s*<(!doctype )?html", ".html"),
    _Kind("JSON", rb"\s*\{", ".json"),
    _Kind("a table of reads", rb"read_id\t|fast5\tReadID\t", ".tsv"),
    _Kind("another table", rb"[^\0\n]*\t"),
    _TEXT,
)


def _kind_of(start: bytes) -> _Kind:
    """Binary formats that are not listed are told apart by their first two bytes."""
    known = (kind for kind in _KINDS if re.match(kind.start, start[:START_BYTES], re.IGNORECASE | re.DOTALL))
    return next(known, _Kind("binary data", start[:2]))


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(START_BYTES)


def require_replaceable(path: Path, new_start: bytes) -> None:
    """Refuse to write a file that begins with `new_start` over one of another kind.

    A slip such as `-o *.pod5` would otherwise destroy raw signal. `whole_file` always checks this at the
    end; call it beforehand too, so that long work can fail before it starts.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if not path.is_file() or not (old_start := _start_of(path)):
        return
    old, new = _kind_of(old_start), _kind_of(new_start)
    if old != new and not (old == _TEXT and new.suffix and path.suffix.lower() == new.suffix):
        raise InputError(
            f"{path} holds {old.description}, and will not be replaced with {new.description}; "
            "name another file to write, or remove this one"
        )


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_stream(path: Path) -> bool:
    """True for a pipe or a device, such as /dev/stdout, which is written to and not replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` if the block succeeds."""
    if is_stream(path):
        yield path
        return
    with _staged(path.resolve()) as staged:
        yield staged
        require_replaceable(path, _start_of(staged))


def require_free(path: Path) -> None:
    """Refuse a folder that already holds something, so that long work can fail before it starts."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists; remove it or choose another name")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which becomes `path` if the block succeeds."""
    require_free(path)
    with _staged(path.resolve()) as staged:
        staged.mkdir()
        yield staged


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield staging / path.name
        (staging / path.name).replace(path)
    except OSError as error:
        if is_disk_full(error):  # A failed write names no file.
            error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(staging)
