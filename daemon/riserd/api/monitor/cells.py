"""A run's counts as a small table, with one cell for each `Kind` of read and step of time."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.errors import InputError
from riser_models.evaluation.estimates import Z
from riser_protos.v1 import monitor_pb2 as api
from riserd.decisions import Action, Answer
from riserd.journal.counts import Column
from riserd.journal.reader import RESOLUTION_SECONDS, gene_tallies, reading, tallied_period, tallies_between
from riserd.journal.writer import Journal

MAX_ROWS = 2000
MIN_MEASURED_READS = 20
DEFAULT_STEPS = 120
DEFAULT_STEP_SECONDS = (5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 86400)
ANSWER_COUNTS = {
    Answer.NOT_ASKED: "kept",
    Answer.SUCCESS: "ejected",
    Answer.READ_FINISHED: "eject_failed",
    Answer.TOO_LONG: "eject_failed",
    Answer.UNKNOWN: "eject_unanswered",
}


@dataclass(frozen=True)
class TimeRange:
    """Its ends are multiples of the journal's resolution. A step of 0 means: choose one; None: no steps."""

    since: int | None = None
    until: int | None = None
    step_seconds: int | None = None


@dataclass(frozen=True)
class Cells:
    columns: Mapping[str, Column]
    reads: Ints
    # For each cell, its share of its kind's reads of known length: their number, bases and squared bases.
    lengths: NDArray[np.float64]

    def where(self, chosen: Bools) -> "Cells":
        rows = np.flatnonzero(chosen)
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return Cells(columns, self.reads[rows], self.lengths[rows])

    def only(self, column: str, values: Collection[object]) -> "Cells":
        """The cells that have one of these values, or all cells if no value is given."""
        return self.where(self.columns[column].among(*values)) if values else self

    def partition(self, names: Sequence[str]) -> tuple[list[tuple[Any, ...]], Ints]:
        """The combinations of these columns' values that occur, and each cell's index among them."""
        columns = [self.columns[name] for name in names]
        shape = [max(1, len(column.values)) for column in columns]
        flat = np.ravel_multi_index([column.codes for column in columns], shape)
        distinct, part_of_cell = np.unique(flat, return_inverse=True)
        values = (
            [column.values[code] for code in codes.tolist()]
            for column, codes in zip(columns, np.unravel_index(distinct, shape), strict=True)
        )
        return list(zip(*values, strict=True)), part_of_cell

    def sums(self, name: str, part_of_cell: Ints, only: Bools | bool = True) -> list[tuple[int, str, int]]:
        """Sum the reads by part and by the column's value. Each result is a part, a value and a sum."""
        column = self.columns[name]
        width = max(1, len(column.values))
        sums = np.bincount(part_of_cell * width + column.codes, self.reads * only)
        filled = np.flatnonzero(sums)
        return [
            (index // width, column.values[index % width], int(reads))
            for index, reads in zip(filled.tolist(), sums[filled].tolist(), strict=True)
        ]

    def count(self, part_of_cell: Ints, parts: Sequence[api.Counts]) -> None:
        """Add each cell to the counts of its part."""
        for part, answer, reads in self.sums("answer", part_of_cell):
            counts, field = parts[part], ANSWER_COUNTS[Answer(answer)]
            counts.reads += reads
            setattr(counts, field, getattr(counts, field) + reads)
        for part, action, reads in self.sums("action", part_of_cell):
            if action == Action.WOULD_EJECT:
                parts[part].would_eject = reads
        length_sums = (np.bincount(part_of_cell, one, len(parts)).tolist() for one in self.lengths.T)
        for counts, measured, bases, squared_bases in zip(parts, *length_sums, strict=True):
            if round(measured) >= MIN_MEASURED_READS and bases:
                # Lengths are skewed, so the interval is symmetric in the logarithm.
                factor = math.exp(Z * math.sqrt(max(0, squared_bases / bases**2 - 1 / measured)))
                total = counts.kept * bases / measured
                counts.kept_bases.CopyFrom(api.Estimate(value=total, low=total / factor, high=total * factor))
        ejected = self.columns["answer"].among(Answer.SUCCESS)
        maps: Iterable[tuple[str, str, Bools | bool]] = (
            ("calls", "call", True),
            ("reasons", "reason", True),
            ("classes", "leaf", True),
            ("ejected_classes", "leaf", ejected),
            ("barcodes", "barcode", True),
            ("ejected_barcodes", "barcode", ejected),
        )
        for field, column, only in maps:
            if any(self.columns[column].values):
                for part, value, reads in self.sums(column, part_of_cell, only):
                    if value:
                        getattr(parts[part], field)[value] = reads


def requested_range(request: api.GetStatsRequest, by_time: bool, now: float) -> TimeRange:
    given = {field.name: value for field, value in request.ListFields()}
    since, until, last = (given.get(name) for name in ("since", "until", "last_seconds"))
    if not all(0 <= time < 1e11 for time in (since, until, last) if time is not None):
        raise InputError("times are seconds since 1970, and neither they nor a duration can be negative")
    if last is not None:
        if since is not None:
            raise InputError("give the window's start or its length, not both")
        since = (now if until is None else until) - last
    if since is not None and until is not None and since > until:
        raise InputError("the window ends before it starts")
    if request.step_seconds % RESOLUTION_SECONDS or (request.step_seconds and not by_time):
        raise InputError(f"a step goes with --by time, and is a multiple of {RESOLUTION_SECONDS} s")

    def rounded(time: float | None, way: Callable[[float], int]) -> int | None:
        return None if time is None else way(time / RESOLUTION_SECONDS) * RESOLUTION_SECONDS

    step = request.step_seconds if by_time else None
    return TimeRange(rounded(since, math.floor), rounded(until, math.ceil), step)


def cells_within(journal: Journal, within: TimeRange) -> tuple[Cells, int | None]:
    """The cells, and the step in seconds. A whole run is counted from memory, and a range from the disk."""
    if within == TimeRange():
        reads = journal.kinds.reads()  # First, because the loop may add a kind at any moment.
        kinds = np.flatnonzero(reads)
        return _cells(journal, kinds, reads[kinds], {}), None
    with reading(journal.path) as database:
        start, end = tallied_period(database)
        start, end = max(start, within.since or 0), min(end, end if within.until is None else within.until)
        step = within.step_seconds
        if step == 0:
            fitting = (one for one in DEFAULT_STEP_SECONDS if one * DEFAULT_STEPS >= end - start)
            step = next(fitting, DEFAULT_STEP_SECONDS[-1])
        times = range(start - start % step, end, step) if step else range(start, start + 1)
        if len(times) > MAX_ROWS:
            raise InputError(f"that is over {MAX_ROWS:,} steps; choose a longer step or a shorter window")
        steps, kinds, reads = tallies_between(database, [start, *times[1:], end] if start < end else [])
    return _cells(journal, kinds, reads, {"time": Column(list(times), steps)}), step


def cells_by_gene(journal: Journal) -> Cells:
    """The whole run's reads that matched a gene. Lengths are not known by gene."""
    with reading(journal.path) as database:
        genes, gene_of_cell, kinds, reads = gene_tallies(database)
    cells = _cells(journal, kinds, reads, {"gene": Column(genes, gene_of_cell)})
    return replace(cells, lengths=np.zeros_like(cells.lengths))


def _cells(journal: Journal, kinds: Ints, reads: Ints, more: Mapping[str, Column]) -> Cells:
    columns = {name: column.take(kinds) for name, column in journal.kinds.columns().items()}
    return Cells({**columns, **more}, reads, journal.kinds.lengths_per_read()[kinds] * reads[:, None])
