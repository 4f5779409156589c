"""Outputs that appear whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riser_models.errors import InputError


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        yield staging / path.name
        (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device, such as /dev/stdout, must not be replaced.
        return
    with _staged(path.resolve()) as staged:
        yield staged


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
