"""Writes a journal's reads to standard output: `python -m riserd.journal.export JOURNAL FORMAT SINCE`."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import polars.selectors as cs

from riser_models.errors import InputError
from riser_models.io.tables import FORMULA_STARTS
from riserd.decisions import Action, Answer, Reason
from riserd.journal.frames import read_frames
from riserd.journal.reader import RunRecord, read_run
from riserd.journal.schema import READ_COLUMNS, RecordedGroup

PAGE_ROWS = 20_000
NICENESS = 10
GROUP_KEY = ("revision", "group_name")


def write_csv(run: RunRecord, since: float, output: BinaryIO) -> None:
    _write_safe_csv(_full_tables(run, since), output)


def write_parquet(run: RunRecord, since: float, output: BinaryIO) -> None:
    import pyarrow.parquet

    tables = (table.to_arrow() for table in _full_tables(run, since))
    first = next(tables)
    # Not a `with`: after a failure, a footer would make half a file look whole.
    writer = pyarrow.parquet.ParquetWriter(output, first.schema, compression="zstd")
    writer.write_table(first)
    for table in tables:
        writer.write_table(table)
    writer.close()


def write_riser(run: RunRecord, since: float, output: BinaryIO) -> None:
    """The columns of RISER's log, with one row for each read: its final decision."""
    settings = pl.DataFrame(
        [
            (
                *key,
                one.mode or None,
                "+".join([*one.classes, *(["sequences"] if one.genes else [])]) or None,
                one.ejection_threshold if one.target_classes else None,
            )
            for key, one in _groups(run).items()
        ],
        {"revision": pl.Int64, "group_name": str, "mode": str, "models": str, "threshold": float},
        orient="row",
    )
    has_target = pl.col("threshold").is_not_null() | pl.col("models").str.ends_with("sequences")
    tables = (
        page.join(settings, GROUP_KEY, how="left", maintain_order="left").select(
            (pl.col("decided_at").dt.epoch("us") / 1e6).round(6).alias("batch_start"),
            "read_id",
            "channel",
            pl.col("samples").alias("sig_length"),
            pl.when(has_target).then("models"),
            pl.when(has_target).then("probability").alias("prob_targets"),
            "threshold",
            "mode",
            pl.when(pl.col("action") == Action.EJECT.value)
            .then(pl.lit("reject"))
            .when(pl.col("reason") == Reason.WANTED.value)
            .then(pl.lit("accept"))
            .otherwise(pl.lit("no_decision"))
            .alias("decision"),
        )
        for page in _pages(run, since)
    )
    _write_safe_csv(tables, output)


def write_readfish(run: RunRecord, since: float, output: BinaryIO) -> None:
    """One id on each line. A read that MinKNOW could not eject was sequenced in full, and is left out."""
    for page in read_frames(run, ("read_id", "answer"), PAGE_ROWS, since):
        ejected = page.filter(pl.col("answer").is_in([Answer.SUCCESS.value, Answer.UNKNOWN.value]))
        output.write(ejected.select("read_id").write_csv(include_header=False, quote_style="never").encode())


def _groups(run: RunRecord) -> dict[tuple[int, str], RecordedGroup]:
    return {(number, group.name): group for number, one in run.revisions.items() for group in one.groups}


def _pages(run: RunRecord, since: float) -> Iterator[pl.DataFrame]:
    for page in read_frames(run, READ_COLUMNS, PAGE_ROWS, since):
        yield page.with_columns(cs.categorical().cast(pl.String))


def _full_tables(run: RunRecord, since: float) -> Iterator[pl.DataFrame]:
    """Every column, with the probabilities as a column `p_CLASS` for each class of the run's models."""
    groups = _groups(run)
    classes = list(dict.fromkeys(name for group in groups.values() for name in group.leaves))
    for page in _pages(run, since):
        probabilities = np.full((len(page), len(classes)), np.nan, np.float32)
        judged = page.select(*GROUP_KEY, "model", "leaf_probabilities").with_row_index().drop_nulls()
        for (revision, name, model), part in judged.group_by(*GROUP_KEY, "model"):
            # A restart may bring another default model, whose classes the journal does not name.
            if (group := groups.get((revision, name))) and group.model == model:
                cells = part["index"].to_numpy()[:, None], [classes.index(one) for one in group.leaves]
                stored = np.frombuffer(b"".join(part["leaf_probabilities"].to_list()), "<f4")
                probabilities[cells] = stored.reshape(len(part), -1)
        # The gene comes last, so that the columns of earlier releases keep their places.
        yield page.select(
            pl.exclude("leaf_probabilities", "gene"),
            *(
                pl.Series(f"p_{name}", one, nan_to_null=True)
                for name, one in zip(classes, probabilities.T, strict=True)
            ),
            "gene",
        ).with_columns(cs.string().replace("", None))


def _write_safe_csv(tables: Iterator[pl.DataFrame], output: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    as_text = cs.string().str.replace(f"^[{re.escape(''.join(FORMULA_STARTS))}]", "'$0")
    for index, table in enumerate(tables):
        text = table.with_columns(as_text).write_csv(
            include_header=not index, datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ"
        )
        output.write(text.encode())


FORMATS: Mapping[str, Callable[[RunRecord, float, BinaryIO], None]] = {
    "csv": write_csv,
    "parquet": write_parquet,
    "riser": write_riser,
    "readfish": write_readfish,
}


def export(path: Path, format_name: str, since: float, output: BinaryIO) -> None:
    write = FORMATS.get(format_name.lower() or "csv")
    if write is None:
        raise InputError(f"unknown format {format_name!r}; choose from {', '.join(FORMATS)}")
    run = read_run(path)
    for warning in run.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    write(run, since, output)


if __name__ == "__main__":
    os.nice(NICENESS)  # The daemon's loop needs the CPU more.
    try:
        export(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), sys.stdout.buffer)
    except InputError as error:
        sys.exit(str(error))
