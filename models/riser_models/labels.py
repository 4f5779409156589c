"""Tables that give each read a label, such as its class or its barcode."""

import functools
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.split_reads import PIECE_COLUMNS, first_pieces, origin_of_row
from riser_models.io.tables import Columns, Row, is_placeholder, read_table

READ_ID_COLUMN = {"read_id": ("read_name", "qname")}
_SUMS = ("total", "grand total")  # A spreadsheet's last row.


def read_labels(path: Path, column: str = "class") -> dict[str, str]:
    """Labels by read id, without empty ones. Of spellings such as mRNA and MRNA, the commonest wins."""
    return gather_labels(path, column, cells_by_read(path, {column: ()}, {}, lambda row: row[column]))


def cells_by_read(
    path: Path, required: Columns, optional: Columns, cell_of: Callable[[Row], str]
) -> Iterator[tuple[Row, str, str]]:
    """Each read's row, its id in the signal files, and its cell. A split read takes its first piece's."""
    rows = read_table(path, {**READ_ID_COLUMN, **required}, {**PIECE_COLUMNS, **optional})
    reads = ((origin_of_row(row), row) for row in rows if row["read_id"].casefold() not in _SUMS)
    firsts = first_pieces(reads, lists_every_piece=True, meaning=cell_of)
    return ((row, read_id, cell_of(row)) for read_id, row in firsts)


def gather_labels(
    path: Path, column: str, rows: Iterable[tuple[Row, str, str]], subject: str = "read"
) -> dict[str, str]:
    """Labels by id from `rows` of (row, id, label), as in `read_labels`. The rest is for messages."""
    labels: dict[str, str] = {}
    means_none = functools.lru_cache(1024)(is_placeholder)
    for row, read_id, label in rows:
        if not read_id or means_none(label):
            continue
        earlier = labels.setdefault(read_id, sys.intern(label))
        if earlier != label and folded(earlier) != folded(label):
            raise InputError(f"{row.place}: {subject} {read_id} is both {earlier} and {label}")
    if not labels:
        raise InputError(f"{path} has no {subject} with anything in its {column} column")
    usual = usual_spellings(Counter(labels.values()))
    return {read_id: usual[label] for read_id, label in labels.items()}


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """For each label, the commonest way to spell it. In a tie, the shortest in UTF-8 wins."""
    commonest: dict[str, str] = {}
    ranked = sorted(counts, key=lambda label: (-counts[label], len(label.encode())))
    return {
        label: commonest.setdefault(folded(label), unicodedata.normalize("NFC", label)) for label in ranked
    }


def folded(label: str) -> str:
    """The label as a disk that ignores case and trailing dots would compare it."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(". ")
