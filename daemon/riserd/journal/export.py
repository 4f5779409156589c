"""Writes a journal's reads to standard output: `python -m riserd.journal.export JOURNAL FORMAT SINCE`.

It takes the rows that exist when it starts, a page at a time, so memory is flat and the daemon can write on.
"""

import os
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import polars.selectors as cs

from riser_models.errors import InputError
from riser_models.io.tables import FORMULA_STARTS
from riserd.decisions import Action, Answer, Decision, Reason
from riserd.journal.groups import RecordedGroup, recorded_groups
from riserd.journal.schema import CODED, read_journal

PAGE_ROWS = 20_000
NICENESS = 10
SOURCE = ("revision", "group_name", "model")
STORED_TYPES = dict.fromkeys(Decision._fields, pl.Int64()) | {
    "read_id": pl.String(),
    "decided_at": pl.Float64(),
    "probability": pl.Float32(),
    "barcode_probability": pl.Float32(),
    "leaf_probabilities": pl.Binary(),
}


class Reads:
    """The rows of a journal at one moment."""

    def __init__(self, journal: sqlite3.Connection, since: float) -> None:
        journal.row_factory = None
        self._journal = journal
        self._since = since
        # In this order, so that the names and policies cover every row.
        self._row_count = journal.execute("SELECT max(rowid) FROM coded_reads").fetchone()[0] or 0
        self._names = pl.Series(
            [name for (name,) in journal.execute("SELECT name FROM names ORDER BY id")], dtype=pl.String
        )
        self.groups: Mapping[tuple[int, str], RecordedGroup] = {
            (revision, group.name): group
            for revision, groups in recorded_groups(journal).items()
            for group in groups
        }

    def pages(self, columns: Sequence[str] = Decision._fields) -> Iterator[pl.DataFrame]:
        """At least one, so that an empty run still has its columns."""
        query = (
            f"SELECT {', '.join(columns)} FROM coded_reads WHERE rowid > ? AND rowid <= ? AND decided_at >= ?"
        )
        for first in range(0, max(1, self._row_count), PAGE_ROWS):
            last = min(first + PAGE_ROWS, self._row_count)
            rows = self._journal.execute(query, (first, last, self._since)).fetchall()
            if rows or not first:
                page = pl.DataFrame(rows, {name: STORED_TYPES[name] for name in columns}, orient="row")
                yield page.with_columns(
                    self._names.gather(page[name]).alias(name) for name in columns if name in CODED
                )

    def tables(self) -> Iterator[pl.DataFrame]:
        """Every column, with a real time, and a column `p_LEAF` for each class of the run's models."""
        leaves = list(dict.fromkeys(leaf for group in self.groups.values() for leaf in group.leaves))
        for page in self.pages():
            probabilities = np.full((len(page), len(leaves)), np.nan, np.float32)
            judged = page.select(*SOURCE, "leaf_probabilities").with_row_index().drop_nulls()
            for (revision, name, model), part in judged.group_by(SOURCE):
                # A restart may bring another default model, whose classes the journal does not name.
                if (group := self.groups.get((revision, name))) and group.model == model:
                    cells = part["index"].to_numpy()[:, None], [leaves.index(leaf) for leaf in group.leaves]
                    stored = np.frombuffer(b"".join(part["leaf_probabilities"].to_list()), "<f4")
                    probabilities[cells] = stored.reshape(len(part), -1)
            yield page.drop("leaf_probabilities").with_columns(
                (pl.col("decided_at") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
                cs.string().replace("", None),
                *(
                    pl.Series(f"p_{leaf}", probabilities[:, index], nan_to_null=True)
                    for index, leaf in enumerate(leaves)
                ),
            )


def write_csv(reads: Reads, output: BinaryIO) -> None:
    _write_safe_csv(reads.tables(), output)


def write_parquet(reads: Reads, output: BinaryIO) -> None:
    import pyarrow.parquet

    tables = (table.to_arrow() for table in reads.tables())
    first = next(tables)
    # Not a `with`: after a failure, a footer would make half a file look whole.
    writer = pyarrow.parquet.ParquetWriter(output, first.schema, compression="zstd")
    writer.write_table(first)
    for table in tables:
        writer.write_table(table)
    writer.close()


def write_riser(reads: Reads, output: BinaryIO) -> None:
    """The columns of RISER's log, with one row for each read: its last word."""
    thresholds = pl.DataFrame(
        [(*key, group.ejection_threshold) for key, group in reads.groups.items() if group.target_leaves],
        {"revision": pl.Int64, "group_name": pl.String, "threshold": pl.Float64},
        orient="row",
    )
    has_class_target = pl.col("threshold").is_not_null()
    rule = pl.col("target").str.extract_groups(r"^(?<mode>enrich|deplete) (?<classes>[^ ;]+)").struct
    tables = (
        page.join(thresholds, ("revision", "group_name"), how="left", maintain_order="left").select(
            pl.col("decided_at").alias("batch_start"),
            "read_id",
            "channel",
            pl.col("samples").alias("sig_length"),
            pl.when(has_class_target).then(rule.field("classes")).alias("models"),
            pl.when(has_class_target).then("probability").alias("prob_targets"),
            "threshold",
            rule.field("mode"),
            pl.when(pl.col("action") == Action.EJECT.value)
            .then(pl.lit("reject"))
            .when(pl.col("reason") == Reason.WANTED.value)
            .then(pl.lit("accept"))
            .otherwise(pl.lit("no_decision"))
            .alias("decision"),
        )
        for page in reads.pages()
    )
    _write_safe_csv(tables, output)


def write_readfish(reads: Reads, output: BinaryIO) -> None:
    """One id on each line. A read that MinKNOW could not eject was sequenced in full, and is left out."""
    for page in reads.pages(("read_id", "answer")):
        ejected = page.filter(pl.col("answer").is_in([Answer.SUCCESS.value, Answer.UNKNOWN.value]))
        output.write(ejected.select("read_id").write_csv(include_header=False, quote_style="never").encode())


def _write_safe_csv(tables: Iterator[pl.DataFrame], output: BinaryIO) -> None:
    """Text that a spreadsheet would run is marked as text."""
    as_text = cs.string().str.replace(f"^[{re.escape(''.join(FORMULA_STARTS))}]", "'$0")
    for index, table in enumerate(tables):
        text = table.with_columns(as_text).write_csv(
            include_header=not index, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ"
        )
        output.write(text.encode())


FORMATS: Mapping[str, Callable[[Reads, BinaryIO], None]] = {
    "csv": write_csv,
    "parquet": write_parquet,
    "riser": write_riser,
    "readfish": write_readfish,
}


def export(path: Path, format_name: str, since: float, output: BinaryIO) -> None:
    write = FORMATS.get(format_name.lower() or "csv")
    if write is None:
        raise InputError(f"unknown format {format_name!r}; choose from {', '.join(FORMATS)}")
    try:
        with closing(read_journal(path)) as journal:
            write(Reads(journal, since), output)
    except sqlite3.Error as error:
        raise InputError(f"cannot read the journal {path}: {error}") from error


if __name__ == "__main__":
    os.nice(NICENESS)  # The loop comes first.
    try:
        export(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.stdout.buffer)
    except InputError as error:
        sys.exit(str(error))
