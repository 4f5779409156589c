"""Tables that give each read a label, such as its class or its barcode."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.tables import read_table

READ_ID_COLUMN = {"read_id": ("read_name", "qname")}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def read_labels(path: Path, column: str = "class") -> dict[str, str]:
    """Labels by read id, without the empty ones. Spellings of one label all become the commonest."""
    rows = read_table(path, READ_ID_COLUMN | {column: ()})
    return gather_labels(path, column, ((row.line, row["read_id"], row[column]) for row in rows))


def gather_labels(
    path: Path, column: str, rows: Iterable[tuple[int, str, str]], subject: str = "read"
) -> dict[str, str]:
    """The same, from each row's line number, id and label."""
    labels: dict[str, str] = {}
    for line, written_id, written_label in rows:
        read_id, label = as_in_signal_files(written_id), sys.intern(written_label)
        if not read_id or not label:
            continue
        earlier = labels.setdefault(read_id, label)
        if earlier != label and _meaning(earlier) != _meaning(label):
            raise InputError(f"{path}, line {line}: {subject} {read_id} is both {earlier} and {label}")
    if not labels:
        raise InputError(f"{path} has no {subject} with anything in its {column} column")
    commonest: dict[str, str] = {}
    spellings = Counter(labels.values()).most_common()
    usual = {label: commonest.setdefault(_meaning(label), label) for label, _ in spellings}
    return {read_id: usual[label] for read_id, label in labels.items()}


def as_in_signal_files(read_id: str) -> str:
    """UUIDs are written in lower case there."""
    return read_id.lower() if not read_id.islower() and _UUID.fullmatch(read_id) else read_id


def _meaning(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
