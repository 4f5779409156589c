"""Opens the text files that users supply."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from riser_models.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"


def is_gzipped(file: io.BufferedReader, path: Path) -> bool:
    """Goes by the file's content, since browsers unpack downloads but keep their names."""
    start = file.peek(len(GZIP_MAGIC))
    if not start and path.suffix.lower() == ".gz":
        raise EOFError("it is empty")
    return start.startswith(GZIP_MAGIC)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8 text, gzipped or not, with any line ending."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if is_gzipped(file, path) else file
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
                yield text
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel)") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
