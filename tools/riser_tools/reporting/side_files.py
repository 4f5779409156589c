"""Reads MinKNOW's sequencing summaries and pore scans, and finds a journal's reads in any file's rows."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from riser_models.errors import InputError
from riser_models.io.split_reads import PIECE_COLUMNS, first_pieces, origin_of_row
from riser_models.io.tables import Row, read_table
from riser_models.signal_files.reads import EJECTED_END_REASON
from riser_tools.reporting.runs import ReportedRun

BASECALLS, SUMMARY = "basecalls", "sequencing summary"
BATCH_READS = 50_000
MAX_NUMBER = 2**31 - 1
LENGTH_COLUMN = "sequence_length_template"  # A run without basecalling lacks it.
SUMMARY_COLUMNS = {"bases": pl.Int32, "reported_ejected": pl.Boolean}


class ReadIndex:
    """The rows of some files, found by a 64-bit hash of the read's id, so that no id stays in memory."""

    def __init__(
        self,
        rows_by_file: Mapping[Path, Iterable[tuple[Any, ...]]],
        columns: Mapping[str, Any],
        advance: Callable[[int], None],
    ) -> None:
        """A row is a read id, then `columns`. Of the rows of one read, the first counts."""
        schema = {"key": pl.String, **columns}
        batches = [pl.DataFrame(schema={"key": pl.UInt64, **columns, "file": pl.Int32})]
        for number, rows in enumerate(map(iter, rows_by_file.values())):
            while batch := list(itertools.islice(rows, BATCH_READS)):
                frame = pl.DataFrame(batch, schema, orient="row")
                batches.append(frame.with_columns(pl.col("key").hash(), file=pl.lit(number, pl.Int32)))
                advance(len(batch))
        ordered = pl.concat(batches).sort("key", maintain_order=True)
        self.paths = list(rows_by_file)
        self._rows = ordered.filter(pl.col("key").ne_missing(pl.col("key").shift())).rechunk()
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
        if not len(self):
            return pl.Series(np.zeros(len(keys), np.bool_)), self._rows.drop("key", "file")
        places = np.searchsorted(self._keys, keys).clip(max=len(self) - 1)
        found = self._keys[places] == keys
        self._found[places[found]] = True
        return pl.Series(found), self._rows[places[found]].drop("key", "file")

    def unmatched_files(self) -> list[Path]:
        """The files none of whose reads has been found by `look_up`."""
        files = self._rows["file"].to_numpy()
        return [self.paths[number] for number in np.setdiff1d(files, files[self._found]).tolist()]


def read_summaries(paths: Sequence[Path], limit: int | None, advance: Callable[[int], None]) -> ReadIndex:
    """Each read's length and whether MinKNOW says that it was ejected; at most `limit` rows of each file."""

    def rows(path: Path) -> Iterator[tuple[Any, ...]]:
        optional = dict.fromkeys((LENGTH_COLUMN, "end_reason"), ()) | PIECE_COLUMNS
        table = itertools.islice(read_table(path, {"read_id": ()}, optional), limit)
        for read_id, row in first_pieces(
            ((origin_of_row(row), row) for row in table), lists_every_piece=True
        ):
            yield (
                read_id,
                _number(path, row, LENGTH_COLUMN, whole=True) if LENGTH_COLUMN in row.cells else None,
                row["end_reason"].casefold() == EJECTED_END_REASON if "end_reason" in row.cells else None,
            )

    return ReadIndex({path: rows(path) for path in paths}, SUMMARY_COLUMNS, advance)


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
    named = [run for run in fitting if any(short_id in path.name for short_id in run.ids_in_file_names)]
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
