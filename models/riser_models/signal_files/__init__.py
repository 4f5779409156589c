"""Reads POD5, FAST5 and (B)SLOW5 files, and writes POD5. A format's library is imported on first use."""

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from riser_models.errors import InputError
from riser_models.signal_files.reads import Part, SignalRead

__all__ = ["Part", "SignalRead", "find_files", "read_part", "read_signals", "split_inputs", "write_pod5"]

PART_READS = 1000
_READERS = {".pod5": "pod5_files", ".fast5": "fast5_files", ".slow5": "slow5_files", ".blow5": "slow5_files"}
_FORMATS = "POD5, FAST5, SLOW5 or BLOW5"


def read_signals(inputs: Sequence[Path], max_samples: int | None = None) -> Iterator[SignalRead]:
    """Every read of these files and folders, in order, each cut to its first `max_samples`."""
    for part in split_inputs(inputs):
        yield from read_part(part, max_samples)


def split_inputs(inputs: Sequence[Path], part_reads: int = PART_READS) -> list[Part]:
    """Cut the input into parts. This opens each file, so a truncated one is refused at once."""
    parts: list[Part] = []
    for path in find_files(inputs):
        with _reader_of(path) as reader:
            parts += reader.split(path, part_reads)
    if not parts:
        raise InputError(f"no reads in {', '.join(map(str, inputs))}")
    return parts


def read_part(part: Part, max_samples: int | None = None) -> Iterator[SignalRead]:
    with _reader_of(part.path) as reader:
        yield from reader.read(part, max_samples)


def write_pod5(path: Path, reads: Iterable[SignalRead]) -> int:
    """Write reads, whose ids must be UUIDs, and return their number. The file appears whole or not at all."""
    from riser_models.signal_files import pod5_writer

    return pod5_writer.write(path, reads)


def find_files(
    inputs: Sequence[Path], suffixes: tuple[str, ...] = tuple(_READERS), formats: str = _FORMATS
) -> list[Path]:
    """The signal files named, and those under the folders named, each once."""
    found: dict[Path, Path] = {}
    for path in inputs:
        if path.is_dir():
            files = sorted(_files_under(path, suffixes))
            if not files:
                raise InputError(f"no {formats} files under {path}")
        elif not path.exists():
            raise InputError(f"{path} does not exist")
        elif not path.name.lower().endswith(suffixes):
            raise InputError(f"{path} is not a {formats} file, going by its name")
        else:
            files = [path]
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _files_under(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Hidden names are skipped: they are files still being written, and macOS's `._` companions."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (file for file in files if file.name.lower().endswith(suffixes))


@contextmanager
def _reader_of(path: Path) -> Iterator[ModuleType]:
    reader = importlib.import_module(f"{__name__}.{_READERS[path.suffix.lower()]}")
    path.open("rb").close()  # So that a lack of permission is not reported as damage.
    try:
        yield reader
    except reader.DAMAGE as error:
        raise InputError(f"{path} is truncated, damaged or not {path.suffix[1:].upper()}: {error}") from error
