"""The journal's format, and where journals are stored. docs/daemon.md describes both."""

import json
import sqlite3
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from riser_models.errors import InputError
from riserd.database import open_read_only, stored_format
from riserd.decisions import Decision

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
    leaf: str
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
    """A group of channels in one revision."""

    name: str
    target: str  # For display only.
    role: GroupRole
    mode: str  # "enrich", "deplete" or empty.
    dry_run: bool
    classes: tuple[str, ...]  # As the user named them.
    preset: str | None
    slots: NDArray[np.int16]  # Channel numbers less one.
    model: str
    leaves: tuple[str, ...]  # All of the model's classes, in the order of a read's probabilities.
    leaves_by_target: dict[str, list[str]]
    target_leaves: tuple[str, ...]
    ejection_threshold: float
    barcodes: tuple[str, ...]
    selects_barcodes: bool


def parse_groups(text: str) -> list[RecordedGroup]:
    """From the JSON in `policies.groups`. Groups with no channels are left out."""
    return [
        RecordedGroup(
            name=group["name"],
            target=group["target"],
            role=GroupRole(group["role"]),
            mode=group["mode"],
            dry_run=group.get("dry_run", False),
            classes=tuple(group.get("classes", ())),
            preset=group.get("preset"),
            slots=np.array(group["channels"], np.int16) - 1,
            model=group["model"],
            leaves=tuple(group["leaves"]),
            leaves_by_target=group.get("targets", {}),
            target_leaves=tuple(group["leaves"][index] for index in group["call_rule"]["target"]),
            ejection_threshold=group["call_rule"][
                "on_threshold" if group["mode"] == "deplete" else "off_threshold"
            ],
            barcodes=tuple(group.get("barcodes", ())),
            selects_barcodes=group.get("selects_barcodes", False),
        )
        for group in json.loads(text)
        if group["channels"]
    ]


# A row for one of these tables: the table's name, and the values by column.
Note = tuple[str, dict[str, Any]]
NOTE_COLUMNS = {
    "run": ("key", "value"),
    "acquisitions": ("acquisition", "sample_rate_hz", "max_age_samples"),
    "policies": ("revision", "author", "changed_at", "in_force_at", "summary", "policy", "groups"),
    "events": ("at", "severity", "kind", "message"),
}

# Text that repeats is stored as a number from `names`, which halves a row. The view `reads` decodes it.
CODED = frozenset({*Kind._fields, "acquisition", "model", "barcode_model", "gene"} - {"revision"})
KIND_COLUMNS = ", ".join(Kind._fields)
_DECODED_COLUMNS = ", ".join(
    f"(SELECT name FROM names WHERE id = {column}) AS {column}" if column in CODED else column
    for column in Decision._fields
)
READS_VIEW = f"CREATE VIEW reads AS SELECT {_DECODED_COLUMNS} FROM coded_reads;"
# The gene is not part of a kind, because thousands of genes would multiply the tallies of every period.
GENE_TALLIES_TABLE = (
    "CREATE TABLE gene_tallies (gene TEXT, kind INTEGER, reads, PRIMARY KEY (gene, kind)) WITHOUT ROWID;"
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
CREATE TABLE coded_reads ({", ".join(Decision._fields)});
CREATE TABLE kinds (id INTEGER PRIMARY KEY, {KIND_COLUMNS});
CREATE TABLE tallies (
    span INTEGER, start INTEGER, kind INTEGER, reads, samples, PRIMARY KEY (span, start, kind)
) WITHOUT ROWID;
{GENE_TALLIES_TABLE}
{READS_VIEW}
CREATE VIEW counts AS SELECT start / 60 AS minute, {KIND_COLUMNS}, reads, samples
    FROM tallies JOIN kinds ON kinds.id = kind WHERE span = 60;
INSERT INTO run VALUES ('output_folder', ''), ('reference', '');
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
