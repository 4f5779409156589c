"""Spreads signal files over processes, a unit of about a thousand reads at a time."""

import multiprocessing
import operator
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from ctypes import c_bool
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from riser_models.errors import InputError
from riser_models.io.progress import busy
from riser_models.io.skipping import InputNotes, pass_on, skipping
from riser_models.kits import Kit, kit_named
from riser_models.signal_files import PART_READS, Part, SignalRead, read_parts, split_inputs
from riser_models.signal_files.reads import required_kit

Work = TypeVar("Work")
Result = TypeVar("Result")
ALL_SKIPPED = "every read of the input was skipped"
UNITS_AHEAD_PER_PROCESS = 4
# A forked worker has its imports already, and is at work a third of a second sooner.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

# Set in each worker process.
_job: Callable[["Unit"], Any]
_cancelled = c_bool(False)


@dataclass(frozen=True)
class Unit:
    """A unit of work: a part of a large file, or several small files."""

    parts: tuple[Part, ...]
    assumed_kit: Kit | None  # For reads whose file names no kit, or one that its sample rate contradicts.

    @property
    def read_count(self) -> int:
        return sum(part.read_count - len(part.repeats) for part in self.parts)

    @property
    def paths(self) -> list[Path]:
        return [part.path for part in self.parts]

    def reads(self, max_samples: int | None = None) -> Iterator[SignalRead]:
        return (read for _, read in self.reads_with_files(max_samples))

    def reads_with_files(self, max_samples: int | None = None) -> Iterator[tuple[Path, SignalRead]]:
        for path, read in read_parts(self.parts, max_samples, self.assumed_kit):
            if _cancelled.value:
                raise CancelledError
            required_kit(read, path)
            yield path, read


def plan_units(inputs: Sequence[Path], kit_name: str | None = None) -> list[Unit]:
    """Cut the input into units. They do not depend on the number of processes, so neither do results."""
    kit = kit_named(kit_name) if kit_name else None
    groups: list[list[Part]] = []
    room = 0
    with busy("Opening the files"):
        parts = split_inputs(inputs)
    for part in parts:
        if part.read_count > room:
            groups.append([])
            room = PART_READS
        groups[-1].append(part)
        room -= part.read_count
    return [Unit(tuple(group), kit) for group in groups]


def first_kit(units: Sequence[Unit]) -> Kit:
    for unit in units:
        for path, read in unit.reads_with_files(max_samples=1):
            return required_kit(read, path)
    raise InputError(ALL_SKIPPED)


def map_units(
    job: Callable[[Work], Result], units: Iterable[Work], processes: int
) -> Generator[Result, None, None]:
    """The result for each unit, in order. Each process has its own copy of `job`, and keeps it."""
    processes = min(processes, operator.length_hint(units, processes))
    if processes <= 1:
        yield from map(job, units)
        return
    context = multiprocessing.get_context(START_METHOD)
    cancelled = context.RawValue(c_bool)
    pool = ProcessPoolExecutor(processes, context, _start_worker, (job, cancelled))
    ahead: deque[Future[tuple[Result, InputNotes]]] = deque()
    try:
        for unit in units:
            ahead.append(pool.submit(_work, unit))
            if len(ahead) >= processes * UNITS_AHEAD_PER_PROCESS:
                yield _with_notes_passed_on(*ahead.popleft().result())
        while ahead:
            yield _with_notes_passed_on(*ahead.popleft().result())
    except BrokenProcessPool as error:
        raise ChildProcessError("a worker process died: it was killed, or ran out of memory") from error
    finally:
        cancelled.value = True  # Killing a worker as it sends its result would hang the pool.
        pool.shutdown(cancel_futures=True)


def _start_worker(job: Callable[[Any], Any], cancelled: c_bool) -> None:
    global _job, _cancelled
    _job, _cancelled = job, cancelled
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _work(unit: Any) -> tuple[Any, InputNotes]:
    with skipping() as notes:
        return _job(unit), notes


def _with_notes_passed_on(result: Result, notes: InputNotes) -> Result:
    pass_on(notes)
    return result
