"""Reads what MinKNOW and an aligner leave: BAMs, sequencing summaries and pore scans."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pysam

from riser_models.errors import InputError
from riser_models.io.tables import Row, read_table
from riser_models.labelling.alignments import (
    MAX_SPLIT_START_SAMPLES,
    GeneFinder,
    place_in_signal,
    primary_records,
)
from riser_models.labelling.annotations import Annotation
from riser_models.labelling.genes import Gene
from riser_models.labels import as_in_signal_files
from riser_models.signal_files.reads import EJECTED_END_REASON
from riser_tools.reporting.runs import SHORT_ID, ReportedRun

BATCH_READS = 50_000
MAX_NUMBER = 2**31 - 1
_MATCHES = (pysam.CMATCH, pysam.CEQUAL, pysam.CDIFF)

ALIGNMENT_COLUMNS = {
    "aligned_leaf": pl.Categorical,  # Null for a read with no class.
    "bases": pl.Int32,
    "transcript": pl.Int32,  # Null, like the next three, for a read aligned to a genome.
    "start": pl.Int32,
    "end": pl.Int32,
    "covered": pl.Float32,
}
SUMMARY_COLUMNS = {"bases": pl.Int32, "reported_ejected": pl.Boolean}


class ReadIndex:
    """The rows of some files, found by a 64-bit hash of the read's id, so that no id stays in memory."""

    def __init__(
        self,
        paths: Sequence[Path],
        rows_of: Callable[[Path], Iterable[tuple[Any, ...]]],
        columns: Mapping[str, Any],
        advance: Callable[[int], None],
    ) -> None:
        """A row is a read id, a start in its signal, then `columns`. A split read's first piece counts."""
        schema = {"key": pl.String, "place": pl.Float32, **columns}
        batches: list[pl.DataFrame] = []
        for number, path in enumerate(paths):
            rows = iter(rows_of(path))
            while batch := list(itertools.islice(rows, BATCH_READS)):
                frame = pl.DataFrame(batch, schema, orient="row")
                batches.append(frame.with_columns(pl.col("key").hash(), file=pl.lit(number, pl.Int32)))
                advance(len(batch))
        if not batches:
            raise InputError(f"there are no reads in {paths[0]}{' or the other files' * (len(paths) > 1)}")
        ordered = pl.concat(batches).sort("key", "place")
        self._paths = paths
        self._rows = ordered.filter(pl.col("key").ne_missing(pl.col("key").shift())).drop("place").rechunk()
        self._keys = self._rows["key"].to_numpy()
        self._found = np.zeros(len(self._keys), np.bool_)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def unmatched(self) -> int:
        return len(self) - int(self._found.sum())

    def look_up(self, read_ids: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Which of these reads the files hold, and the rows of those."""
        keys = read_ids.hash().to_numpy()
        places = np.searchsorted(self._keys, keys).clip(max=len(self) - 1)
        found = self._keys[places] == keys
        self._found[places[found]] = True
        return pl.Series(found), self._rows[places[found]].drop("key", "file")

    def unmatched_files(self) -> list[Path]:
        """The files none of whose reads has been found by `look_up`."""
        files = self._rows["file"].to_numpy()
        return [self._paths[number] for number in np.setdiff1d(files, files[self._found]).tolist()]


@dataclass(frozen=True)
class Transcript:
    reference: str
    gene: Gene
    length: int


class Alignments:
    """Each read's class, as `riser label` gives it, with its length and its place on a transcript."""

    def __init__(self, paths: Sequence[Path], annotation: Annotation, advance: Callable[[int], None]) -> None:
        self.transcripts: list[Transcript] = []
        self.left_out: Counter[str] = Counter()
        self._annotation = annotation
        self._judge = GeneFinder(annotation)
        self._numbers: dict[str, int | None] = {}
        self._classified = 0
        self.index = ReadIndex(paths, self._rows, ALIGNMENT_COLUMNS, advance)
        if not self._classified:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.most_common())
            raise InputError(f"no read of {paths[0]} gets a class from {annotation.path} ({reasons})")

    def _rows(self, path: Path) -> Iterator[tuple[Any, ...]]:
        for record in primary_records([path]):
            read_id, place = place_in_signal(record)
            if place > MAX_SPLIT_START_SAMPLES:  # A later piece, which riserd did not judge.
                continue
            verdict, bases = self._judge(record), record.infer_read_length() or record.query_length
            if not isinstance(verdict, Gene):
                self.left_out[verdict] += 1
                yield read_id, place, None, bases, None, None, None, None
                continue
            self._classified += 1
            if (number := self._transcript_of(record)) is None:
                yield read_id, place, verdict.leaf, bases, None, None, None, None
                continue
            bases_by_operation = record.get_cigar_stats()[0]
            covered = sum(bases_by_operation[match] for match in _MATCHES) / self.transcripts[number].length
            span = record.reference_start, record.reference_end
            yield read_id, place, verdict.leaf, bases, number, *span, covered

    def _transcript_of(self, record: pysam.AlignedSegment) -> int | None:
        reference = str(record.reference_name)
        if reference not in self._numbers:
            gene = self._annotation.transcript(reference)
            self._numbers[reference] = len(self.transcripts) if gene else None
            if gene:
                self.transcripts.append(
                    Transcript(reference, gene, record.header.get_reference_length(reference))
                )
        return self._numbers[reference]


def read_summaries(paths: Sequence[Path], advance: Callable[[int], None]) -> ReadIndex:
    return ReadIndex(paths, _summary_rows, SUMMARY_COLUMNS, advance)


def _summary_rows(path: Path) -> Iterator[tuple[Any, ...]]:
    required = {"read_id": (), "sequence_length_template": ()}
    for row in read_table(path, required, dict.fromkeys(("parent_read_id", "start_time", "end_reason"), ())):
        cells = row.cells
        parent = cells.get("parent_read_id", "").strip("-")
        is_piece = parent not in ("", row["read_id"]) and cells.get("start_time")
        yield (
            as_in_signal_files(parent or row["read_id"]),
            _number(path, row, "start_time") if is_piece else 0.0,
            _number(path, row, "sequence_length_template", whole=True),
            cells["end_reason"].casefold() == EJECTED_END_REASON if "end_reason" in cells else None,
        )


def read_pore_scans(paths: Sequence[Path], runs: Sequence[ReportedRun]) -> dict[str, pl.DataFrame]:
    """For each run, the single pores that each scan found in each channel: seconds, channel, pores."""
    scans: dict[str, pl.DataFrame] = {}
    columns = dict.fromkeys(("channel", "mux_scan_assessment", "seconds_since_start_of_run"), ())
    for path in paths:
        pores: Counter[tuple[float, float]] = Counter()
        flow_cells = set()
        for row in read_table(path, columns, {"flow_cell_id": ()}):
            place = (
                _number(path, row, "seconds_since_start_of_run"),
                _number(path, row, "channel", whole=True),
            )
            pores[place] += row["mux_scan_assessment"].casefold() == "single_pore"
            flow_cells.add(row.cells.get("flow_cell_id", "").upper())
        if not pores:
            raise InputError(f"{path} holds no pore scan")
        run = _run_of_scan(path, flow_cells - {""}, runs)
        if run.name in scans:
            raise InputError(f"{path} is a second pore scan file for run {run.description}")
        if unknown := [channel for _, channel in pores if not 1 <= channel <= run.info["channel_count"]]:
            raise InputError(f"{path} has a channel {unknown[0]}, which run {run.description} does not have")
        schema = {"seconds": pl.Float64, "channel": pl.Int16, "pores": pl.Int64}
        scans[run.name] = pl.DataFrame([(*place, n) for place, n in pores.items()], schema, orient="row")
    return scans


def _run_of_scan(path: Path, flow_cells: set[str], runs: Sequence[ReportedRun]) -> ReportedRun:
    """MinKNOW puts the start of the run's id in the file's name, which tells reloads of a flow cell apart."""
    fitting = [run for run in runs if flow_cells <= {run.info["flow_cell_id"].upper()}]
    fitting = fitting or [run for run in runs if not run.info["flow_cell_id"]]
    if not fitting:
        ours = ", ".join(run.info["flow_cell_id"] for run in runs)
        raise InputError(f"{path} is from another flow cell: {', '.join(sorted(flow_cells))}, not {ours}")
    named = [
        run
        for run in fitting
        if any(key[:SHORT_ID] in path.name for key in (run.run_id, *run.sample_rates_hz))
    ]
    if len(named or fitting) > 1:
        raise InputError(f"cannot tell which run {path} is from; put the run's id in the file's name")
    return (named or fitting)[0]


def _number(path: Path, row: Row, column: str, whole: bool = False) -> float:
    with suppress(ValueError):
        number = float(row[column])
        if 0 <= number <= MAX_NUMBER and (number.is_integer() or not whole):
            return int(number) if whole else number
    expected = "a whole number" if whole else "a plain number"
    raise InputError(f"{path}, line {row.line}: {column} is {row[column]!r}; expected {expected}")
