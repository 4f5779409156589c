"""The journal's format, and where journals are stored. docs/daemon.md describes both."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from riser_models.errors import InputError
from riserd.database import open_read_only, stored_format
from riserd.decisions import Decision, Verdict

FORMAT_VERSION = 2
JOURNAL_FILE = "journal.sqlite"
# Reads are tallied over periods of each of these lengths. Each divides the next.
SPANS_SECONDS = (5, 60, 600, 7200)


class Kind(NamedTuple):
    """The columns by which reads are counted. Reads that agree in all of them are of one kind."""

    revision: int
    group_name: str
    target: str
    barcode: str
    leaf: str  # The likeliest class.
    call: str
    action: str
    reason: str
    answer: str


class GroupRole(StrEnum):
    CONTROL = "control"
    TARGET = "target"
    REJECT_ALL = "reject_all"


@dataclass(frozen=True, eq=False)
class RecordedGroup:
    """A group of channels in one revision. All but the first three fields are keys of its stored JSON."""

    slots: NDArray[np.int16]  # Channel numbers less one.
    target_classes: Sequence[str]  # Those of the model's classes that make up the target.
    ejection_threshold: float  # The probability needed for the call that ejects.
    name: str
    target: str  # For display only.
    role: str  # A `GroupRole`.
    mode: str  # "enrich", "deplete" or empty.
    model: str
    leaves: Sequence[str]  # All of the model's classes, in the order of a read's probabilities.
    targets: dict[str, list[str]] = field(default_factory=dict)  # The model's names for sets of classes.
    classes: Sequence[str] = ()  # The classes or sets that the user named.
    preset: str | None = None
    dry_run: bool = False
    genes: Sequence[str] = ()  # Those whose sequences are in the target.
    sequence_classes: Sequence[str] = ()  # The classes that are matched by sequence.
    sequences: dict[str, str] = field(default_factory=dict)  # The digest of each name's stored sequences.
    unvalidated: Sequence[str] = ()  # The classes and barcodes that had no evidence from real reads.
    barcode_model: str = ""
    barcodes: Sequence[str] = ()
    by_barcode: dict[str, dict[str, Any]] = field(default_factory=dict)  # With eject, mode, leaves and genes.
    selects_barcodes: bool = False
    model_sha256: dict[str, str] = field(default_factory=dict)
    barcode_model_sha256: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RecordedRevision:
    """A row of `policies`."""

    revision: int
    author: str
    changed_at: float
    in_force_at: float
    summary: str
    policy: str  # JSON, as in the policy store.
    groups: list[RecordedGroup]  # Only those that have channels.


def parse_revision(row: Mapping[str, Any]) -> RecordedRevision:
    groups = [_parse_group(group) for group in json.loads(row["groups"]) if group["channels"]]
    return RecordedRevision(**{**row, "groups": groups})


def _parse_group(stored: dict[str, Any]) -> RecordedGroup:
    call_rule = stored["call_rule"]
    return RecordedGroup(
        **{key: value for key, value in stored.items() if key in RecordedGroup.__annotations__},
        slots=np.array(stored["channels"], np.int16) - 1,
        target_classes=[stored["leaves"][index] for index in call_rule["target"]],
        ejection_threshold=call_rule["on_threshold" if stored["mode"] == "deplete" else "off_threshold"],
    )


# A row for one of these tables: the table's name, and the values by column.
Note = tuple[str, dict[str, Any]]
NOTE_COLUMNS = {
    "run": ("key", "value"),
    "acquisitions": ("acquisition", "sample_rate_hz", "max_age_samples"),
    "policies": tuple(RecordedRevision.__annotations__),
    "events": ("at", "severity", "kind", "message"),
    "read_lengths": ("read_id", "kind", "bases"),
}
READ_COLUMNS = tuple(name for name in Decision._fields if name != "verdicts")
READ_COLUMNS_OF_VERDICTS = ("read_id", "channel", "revision", "decided_at", "barcode")

# Text that repeats is stored as a number from `names`, which halves a row. The view `reads` decodes it.
CODED = frozenset({*Kind._fields, "acquisition", "model", "barcode_model", "gene"} - {"revision"})
KIND_COLUMNS = ", ".join(Kind._fields)


def _decoded(table: str, columns: Sequence[str]) -> str:
    return ", ".join(
        f"(SELECT name FROM names WHERE id = {table}.{name}) AS {name}"
        if name in CODED
        else f"{table}.{name}"
        for name in columns
    )


VERDICTS_WITH_READS = "coded_verdicts CROSS JOIN coded_reads ON coded_reads.rowid = read_row"
SINCE_FORMAT_2 = (  # What format 2 added. The migration from format 1 runs these too.
    f"CREATE VIEW reads AS SELECT {_decoded('coded_reads', READ_COLUMNS)} FROM coded_reads;",
    # The gene is not part of a kind, because thousands of genes would multiply the tallies of every period.
    "CREATE TABLE gene_tallies (gene TEXT, kind INTEGER, reads, PRIMARY KEY (gene, kind)) WITHOUT ROWID;",
    f"CREATE TABLE coded_verdicts (read_row INTEGER, {', '.join(Verdict._fields)});",
    f"CREATE VIEW verdicts AS SELECT {_decoded('coded_reads', READ_COLUMNS_OF_VERDICTS)}, "
    f"{_decoded('coded_verdicts', Verdict._fields)} FROM {VERDICTS_WITH_READS};",
    "CREATE TABLE match_tallies (revision INTEGER, group_name TEXT, late INTEGER, reads,"
    " PRIMARY KEY (revision, group_name, late)) WITHOUT ROWID;",
    "CREATE TABLE read_lengths (read_id TEXT, kind INTEGER, bases INTEGER);",
    "INSERT INTO run VALUES ('output_folder', ''), ('reference', '');",
)
SCHEMA = f"""
CREATE TABLE run (key TEXT PRIMARY KEY, value);
CREATE TABLE acquisitions (acquisition TEXT PRIMARY KEY, sample_rate_hz REAL, max_age_samples INTEGER);
CREATE TABLE policies (
    revision INTEGER PRIMARY KEY, author TEXT, changed_at REAL, in_force_at REAL, summary TEXT,
    policy TEXT, groups TEXT
);
CREATE TABLE events (at REAL, severity TEXT, kind TEXT, message TEXT);
CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
CREATE TABLE coded_reads ({", ".join(READ_COLUMNS)});
CREATE TABLE kinds (id INTEGER PRIMARY KEY, {KIND_COLUMNS});
CREATE TABLE tallies (
    span INTEGER, start INTEGER, kind INTEGER, reads, samples, PRIMARY KEY (span, start, kind)
) WITHOUT ROWID;
{"".join(SINCE_FORMAT_2)}
CREATE VIEW counts AS SELECT start / 60 AS minute, {KIND_COLUMNS}, reads, samples
    FROM tallies JOIN kinds ON kinds.id = kind WHERE span = 60;
"""


def run_folder(state_dir: Path, position: str, run_id: str) -> Path:
    """Both names come from MinKNOW, so they are escaped to stay inside the state folder."""
    return state_dir.joinpath("runs", *(quote(name, "").replace(".", "%2E") for name in (position, run_id)))


def journal_paths(state_dir: Path) -> list[Path]:
    return sorted(state_dir.glob(f"runs/*/*/{JOURNAL_FILE}"))


def read_journal(path: Path) -> sqlite3.Connection:
    """Open a journal of any known format for reading, during its run or after it. Close it when done."""
    try:
        database = open_read_only(path)
        stored_format(database, path, FORMAT_VERSION)
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"cannot read the journal {path}: {error}") from error
    return database
