"""Lets a command go on past a bad read or file, and say afterwards what it left out."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, TypeVar

from riser_models.errors import InputError

Item = TypeVar("Item")
Kind = Literal["file", "read"]
SKIPPED_EXIT_STATUS = 4
MAX_NAMED = 100  # Of each kind.


@dataclass
class InputNotes:
    """What was skipped or warned of. A message that comes twice, as when a file is reread, counts once."""

    skipped: dict[str, Kind] = field(default_factory=dict)  # By the message that names it.
    warnings: dict[str, None] = field(default_factory=dict)

    def update(self, other: Self) -> None:
        self.skipped |= other.skipped
        self.warnings |= other.warnings

    def lines(self) -> Iterator[str]:
        yield from (f"Warning: {warning}" for warning in self.warnings)
        for kind, count in sorted(Counter(self.skipped.values()).items()):
            named = f", of which the first {MAX_NAMED} are" if count > MAX_NAMED else ""
            yield f"Skipped {count:,} {kind}{'s' * (count > 1)}{named}:"
            messages = (f"  {message}" for message, its_kind in self.skipped.items() if its_kind == kind)
            yield from itertools.islice(messages, MAX_NAMED)


_notes: ContextVar[InputNotes | None] = ContextVar("notes", default=None)


@contextmanager
def skipping() -> Iterator[InputNotes]:
    """Within this block, bad input is skipped and noted. Outside one it raises an `InputError`."""
    token = _notes.set(notes := InputNotes())
    try:
        yield notes
    finally:
        _notes.reset(token)


def skip(error: InputError, kind: Kind = "file") -> None:
    if (notes := _notes.get()) is None:
        raise error
    notes.skipped[str(error)] = kind


def warn(message: str) -> None:
    if notes := _notes.get():
        notes.warnings[message] = None


def warn_of_repeats(count: int, noun: str = "read") -> None:
    if count:
        warn(f"{count:,} repeated {noun}{'s' * (count > 1)} in the input; each {noun} counts once")


def pass_on(notes: InputNotes) -> None:
    """Add the notes of another process, or of an inner `skipping` block, to the current ones."""
    for message, kind in notes.skipped.items():
        skip(InputError(message), kind)
    for message in notes.warnings:
        warn(message)


def from_each_file(paths: Iterable[Path], read: Callable[[Path], Iterable[Item]]) -> Iterator[Item]:
    """The items of each file, up to any fault in it. If faults leave no item at all, the first is raised."""
    faults: list[InputError] = []
    empty = True
    for path in paths:
        count = 0
        try:
            for item in read(path):
                count, empty = count + 1, False
                yield item
        except OSError as error:
            if error.filename != str(path):
                raise
            faults.append(InputError(f"cannot read {path}: {error.strerror}"))
        except InputError as error:
            faults.append(InputError(f"{error} (an earlier part of it was used)") if count else error)
    fatal = faults.pop(0) if faults and empty else None
    for fault in faults:
        skip(fault)
    if fatal:
        raise fatal
