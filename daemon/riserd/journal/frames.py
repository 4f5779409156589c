"""Gives a journal's reads as polars frames, a page at a time, so that memory stays flat."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from riser_models.errors import InputError
from riserd.decisions import Verdict
from riserd.journal import format_1
from riserd.journal.reader import RunRecord, reading
from riserd.journal.schema import CODED, READ_COLUMNS, READ_COLUMNS_OF_VERDICTS, VERDICTS_WITH_READS

COLUMN_TYPES: dict[str, Any] = {
    **{name: pl.Categorical if name in CODED else pl.Int64 for name in READ_COLUMNS},
    "read_id": pl.String,
    "decided_at": pl.Datetime("us", "UTC"),
    "probability": pl.Float32,
    "barcode_probability": pl.Float32,
    "leaf_probabilities": pl.Binary,
}
VERDICT_TYPES = {
    name: COLUMN_TYPES.get(name, pl.Boolean) for name in (*READ_COLUMNS_OF_VERDICTS, *Verdict._fields)
}
# SQLite joins each column into one string, which costs a tenth of making a Python object for each cell.
# Integers that are never null are joined with commas, and these columns as JSON.
JSON_COLUMNS = ("read_id", "probability", "barcode_probability", "leaf_probabilities", "gene", "late_match")
EXPRESSIONS = {
    "decided_at": "CAST(decided_at * 1e6 AS INTEGER)",
    "leaf_probabilities": "nullif(hex(leaf_probabilities), '')",
}


def read_frames(
    run: RunRecord, columns: Sequence[str], page_rows: int, since: float = 0
) -> Iterator[pl.DataFrame]:
    """The reads decided from `since` on. There is at least one frame, so an empty run still has columns."""
    missing = format_1.MISSING_READ_COLUMNS if run.format_version == 1 else ()
    expressions = EXPRESSIONS | dict.fromkeys(missing, "NULL")
    selected = {name: expressions.get(name, name) for name in columns}
    yield from _pages(run, selected, "coded_reads", run.rows, page_rows, since)
    if rows := [row for row in run.unjournalled if row.decided_at >= since]:
        rows = [row._replace(decided_at=int(row.decided_at * 1e6), answer=str(row.answer)) for row in rows]
        stored = [row[: len(READ_COLUMNS)] for row in rows]
        yield pl.DataFrame(stored, COLUMN_TYPES, orient="row").select(columns)


def read_verdicts(run: RunRecord, columns: Sequence[str], page_rows: int) -> Iterator[pl.DataFrame]:
    """The rows of the view `verdicts`. There is at least one frame."""
    if not run.verdict_rows:
        return iter([pl.DataFrame(schema=VERDICT_TYPES).select(columns)])
    expressions = EXPRESSIONS | {name: f"coded_verdicts.{name}" for name in Verdict._fields}
    selected = {name: expressions.get(name, name) for name in columns}
    return _pages(run, selected, VERDICTS_WITH_READS, run.verdict_rows, page_rows, since=0)


def _pages(
    run: RunRecord, selected: Mapping[str, str], tables: str, rows: int, page_rows: int, since: float
) -> Iterator[pl.DataFrame]:
    """`selected` has the SQL of each column. Pages follow the first `rows` rows of the first table."""
    joined = ", ".join(
        f"{'json_group_array' if name in JSON_COLUMNS else 'group_concat'}({expression})"
        for name, expression in selected.items()
    )
    row = f"{tables.split()[0]}.rowid"
    query = f"SELECT {joined} FROM {tables} WHERE {row} > ? AND {row} <= ? AND decided_at >= ?"
    names = pl.Series(run.names, dtype=pl.Categorical)
    for after in range(0, max(rows, 1), page_rows):
        with reading(run.path) as journal:
            texts = journal.execute(query, (after, min(after + page_rows, rows), since)).fetchone()
        try:
            page = pl.DataFrame(
                {name: _parse(name, text, names) for name, text in zip(selected, texts, strict=True)}
            )
        except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
            raise InputError(f"cannot read the journal {run.path}: some of its reads are damaged") from error
        if len(page) or not after:
            yield page


def _parse(column: str, text: str | None, names: pl.Series) -> pl.Series:
    values = (
        json.loads(text or "[]") if column in JSON_COLUMNS else np.fromstring(text or "", np.int64, sep=",")
    )
    if column in CODED:
        return names.gather(pl.Series(values, dtype=pl.Int64))
    if column == "leaf_probabilities":
        return pl.Series(values, dtype=pl.String).str.decode("hex")
    if column == "late_match":
        return pl.Series(values, dtype=pl.Int8).cast(pl.Boolean)
    return pl.Series(values, dtype=COLUMN_TYPES[column])
