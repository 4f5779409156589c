"""Traces the pieces of a read that a basecaller split, which get new ids, back to the read's signal."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypeVar

from riser_models.io.tables import Row, is_placeholder

Value = TypeVar("Value")
PIECE_COLUMNS = {"parent_read_id": ("parent_id",), "start_time": ()}
# A piece that starts later than this is not the molecule at the start of the signal.
MAX_FIRST_START_SAMPLES = 2000
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Origin(NamedTuple):
    """Where a basecalled record lies in the signal files."""

    read_id: str  # For a piece, its parent's.
    piece_id: str = ""  # Empty unless the record is a piece.
    start_sample: int | None = None  # Within the parent. Dorado gives it, and MinKNOW does not.
    start_time: float | None = None  # In seconds, from any zero that the pieces share.

    @property
    def is_piece(self) -> bool:
        return bool(self.piece_id)


def as_in_signal_files(read_id: str) -> str:
    """The id as signal files spell it: a UUID in lower case, and anything else unchanged."""
    return read_id.lower() if not read_id.islower() and _UUID.fullmatch(read_id) else read_id


def origin_of_record(read_id: str, parent_id: str, start_sample: int | None, start_time: str) -> Origin:
    """MinKNOW gives a read that was not split its own id as the parent's."""
    if not parent_id or parent_id.lower() == read_id.lower() or is_placeholder(parent_id):
        return Origin(as_in_signal_files(read_id))
    return Origin(as_in_signal_files(parent_id), read_id, start_sample, _seconds(start_time))


def origin_of_row(row: Row) -> Origin:
    """For a table that was read with PIECE_COLUMNS among its optional ones."""
    cells = row.cells
    parent_id, start_time = cells.get("parent_read_id", ""), cells.get("start_time", "")
    return origin_of_record(cells["read_id"], parent_id, None, start_time)


def first_pieces(
    records: Iterable[tuple[Origin, Value]],
    lists_every_piece: bool = False,
    meaning: Callable[[Value], object] = lambda value: value,
) -> Iterator[tuple[str, Value]]:
    """The id and value of each whole read, and then of each split read, which takes its first piece's.

    A model sees only the start of a signal, so a split read is left out if its first piece is in doubt. That
    is so if pieces of unknown order have values that differ in `meaning`, or if there is only one piece and
    its place is unknown. Set `lists_every_piece` if no piece can be missing, as in a sequencing summary but
    not in `bam_pass`; a lone piece then counts.
    """
    pieces: dict[str, dict[str, tuple[Origin, Value]]] = defaultdict(dict)
    for origin, value in records:
        if origin.piece_id:
            pieces[origin.read_id][origin.piece_id] = origin, value
        else:
            yield origin.read_id, value
    for read_id, by_id in pieces.items():
        origins, values = zip(*by_id.values(), strict=True)
        starts = [origin.start_sample for origin in origins]
        if None in starts:
            if len(origins) == 1 and not lists_every_piece:
                continue
            starts = [origin.start_time for origin in origins]
        elif min(starts) > MAX_FIRST_START_SAMPLES:
            continue
        if None not in starts:
            earliest = min(starts)
            values = tuple(value for value, start in zip(values, starts, strict=True) if start == earliest)
        if all(meaning(value) == meaning(values[0]) for value in values):
            yield read_id, values[0]


def _seconds(time: str) -> float | None:
    """A start time in seconds, or None. Summaries give seconds, and FASTQ and BAM files a date."""
    with suppress(ValueError):
        return float(time.replace(",", "."))
    with suppress(ValueError):
        return datetime.fromisoformat(time).timestamp()
    return None
