"""Reads POD5, FAST5 and (B)SLOW5 files, and writes POD5. A format's library is imported on first use."""

import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from riser_models.errors import InputError
from riser_models.io.folders import POD5, find_files, has_suffix
from riser_models.io.repeats import Keys, SeenKeys
from riser_models.io.skipping import from_each_file, skip, warn_of_repeats
from riser_models.kits import Kit
from riser_models.signal_files.isolation import Isolated
from riser_models.signal_files.reads import BadRead, Part, SignalRead, with_stated_kit

__all__ = ["Part", "SignalRead", "read_parts", "read_signals", "split_inputs", "write_pod5"]

PART_READS = 1000
_READERS = {".pod5": "pod5_files", ".fast5": "fast5_files", ".slow5": "slow5_files", ".blow5": "slow5_files"}


def read_signals(
    inputs: Sequence[Path], max_samples: int | None = None, kit: Kit | None = None
) -> Iterator[SignalRead]:
    """Every read of these files and folders, once and in order, each cut to its first `max_samples`.

    `kit` is the user's `--kit`, for files that name no kit or the wrong one.
    """
    for _, read in read_parts(split_inputs(inputs), max_samples, kit):
        yield read


def split_inputs(inputs: Sequence[Path], part_reads: int = PART_READS) -> list[Part]:
    """Cut the input into parts of at most `part_reads` reads.

    This opens each file, so a truncated one is found at once.
    """

    def split(path: Path) -> list[tuple[Part, Keys]]:
        with _reader_of(path) as reader:
            return list(reader.split(path, part_reads))

    paths = find_files(inputs, tuple(_READERS), "POD5, FAST5, SLOW5 or BLOW5")
    parts, seen, repeat_count = [], SeenKeys(), 0
    with _guarded(split, paths) as split_safely:
        for part, keys in from_each_file(paths, split_safely):
            repeats = tuple(np.flatnonzero(~seen.add(keys)).tolist())
            repeat_count += len(repeats)
            if len(repeats) < part.read_count:
                parts.append(replace(part, repeats=repeats))
    if not parts:
        raise InputError(f"no reads in {', '.join(map(str, inputs))}")
    warn_of_repeats(repeat_count)
    return parts


def read_parts(
    parts: Sequence[Part], max_samples: int | None = None, kit: Kit | None = None
) -> Iterator[tuple[Path, SignalRead]]:
    """Each read with its file, without repeats and without those that cannot be decoded."""

    def decode(path: Path, part: Part) -> Iterator[SignalRead | BadRead]:
        with _reader_of(path) as reader:
            yield from reader.read(part, max_samples)

    with _guarded(decode, [part.path for part in parts]) as decode_safely:
        for part in parts:
            repeats, places = set(part.repeats), itertools.count()
            try:
                for read, place in zip(decode_safely(part.path, part), places, strict=False):
                    if place in repeats:
                        continue
                    if isinstance(read, BadRead):
                        skip(InputError(f"{part.path}, read {read.read_id}: {read.fault}"), "read")
                    else:
                        yield part.path, with_stated_kit(read, kit)
            except _DamageError as error:
                skip(InputError(f"{error}; {part.read_count - next(places):,} of its reads were left out"))


def write_pod5(path: Path, reads: Iterable[SignalRead]) -> int:
    """Write reads, whose ids must be UUIDs, and return their number. The file appears whole or not at all."""
    from riser_models.signal_files import pod5_writer

    return pod5_writer.write(path, reads)


class _DamageError(InputError):
    """A file, or the rest of a part of it, cannot be read."""


@contextmanager
def _guarded(
    function: Callable[..., Iterable[Any]], paths: Sequence[Path]
) -> Iterator[Callable[..., Iterable[Any]]]:
    """Gives `function`, whose first argument is a path, in a form that survives a crash of a library.

    The libraries of FAST5 and SLOW5 crash on some damaged files, so those are read in a child process.
    """
    for path in {path.suffix.lower(): path for path in paths}.values():
        _module_of(path)  # Imported once, here, and not again in each child.

    def call(path: Path, *arguments: Any) -> Iterator[Any]:
        try:
            yield from (function if has_suffix(path, POD5) else child.call)(path, *arguments)
        except ChildProcessError as error:
            raise _damage(path, "its header or a record crashed the format's library") from error

    with closing(Isolated(function)) as child:
        yield call


def _module_of(path: Path) -> ModuleType:
    return importlib.import_module(f"{__name__}.{_READERS[path.suffix.lower()]}")


@contextmanager
def _reader_of(path: Path) -> Iterator[ModuleType]:
    reader = _module_of(path)
    try:
        path.open("rb").close()  # So that a lack of permission is not reported as damage.
    except OSError as error:
        raise _DamageError(f"cannot read {path}: {error.strerror}") from error
    try:
        yield reader
    except reader.DAMAGE as error:
        raise _damage(path, error) from error


def _damage(path: Path, cause: object) -> _DamageError:
    return _DamageError(f"{path} is truncated, damaged or not {path.suffix[1:].upper()}: {cause}")
