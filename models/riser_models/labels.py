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
    """Labels by read id, without empty ones. Of spellings such as mRNA and MRNA, the commonest wins."""
    rows = read_table(path, READ_ID_COLUMN | {column: ()})
    return gather_labels(path, column, ((row.line, row["read_id"], row[column]) for row in rows))


def gather_labels(
    path: Path, column: str, rows: Iterable[tuple[int, str, str]], subject: str = "read"
) -> dict[str, str]:
    """As `read_labels`, from rows of line number, id and label. The other arguments are for messages."""
    labels: dict[str, str] = {}
    for line, written_id, written_label in rows:
        read_id, label = as_in_signal_files(written_id), sys.intern(written_label)
        if not read_id or not label:
            continue
        earlier = labels.setdefault(read_id, label)
        if earlier != label and _folded(earlier) != _folded(label):
            raise InputError(f"{path}, line {line}: {subject} {read_id} is both {earlier} and {label}")
    if not labels:
        raise InputError(f"{path} has no {subject} with anything in its {column} column")
    commonest: dict[str, str] = {}
    spellings = Counter(labels.values()).most_common()
    usual = {label: commonest.setdefault(_folded(label), label) for label, _ in spellings}
    return {read_id: usual[label] for read_id, label in labels.items()}


def as_in_signal_files(read_id: str) -> str:
    """The id as signal files spell it: a UUID in lower case, and anything else unchanged."""
    return read_id.lower() if not read_id.islower() and _UUID.fullmatch(read_id) else read_id


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
