"""Reads one column of a table of calls. A large table is cut into pieces, for several processes."""

import hashlib
import itertools
import tempfile
from array import array
from collections.abc import Iterator, Sized
from functools import partial
from pathlib import Path
from typing import NamedTuple

from riser_models.errors import InputError
from riser_models.io.tables import Row, read_table
from riser_models.io.text_files import open_text
from riser_models.labelling.barcodes import barcode_of_row
from riser_models.labels import READ_ID_COLUMN
from riser_tools.batch.units import map_units
from riser_tools.splitting.names import require_file_name

MAX_LABELS = 1000
BARCODE = "barcode"
USUAL_COLUMNS = {
    BARCODE: ("predicted_barcode", "barcode_arrangement"),
    "class": ("leaf",),
    "call": (),
    "action": ("decision",),
}
NOT_A_CALL = "try_again"  # RISER writes a row each time that it assesses a read, decided or not.
KEY_BYTES = 16
PIECE_CHARACTERS = 2**18


class Calls(NamedTuple):
    """For each row, the hash of its read id and the index of its value among the distinct `cells`."""

    keys: bytearray
    numbers: "array[int]"
    cells: list[str]


def key_of(read_id: bytes) -> bytes:
    return hashlib.blake2b(read_id.lower(), digest_size=KEY_BYTES).digest()


def read_calls(path: Path, column: str, processes: int) -> list[Calls]:
    large = processes > 1 and path.is_file() and path.stat().st_size > 2 * PIECE_CHARACTERS
    first = next(_rows(path, column), None) if large else None  # A pipe can be read only once.
    if first and column in first.cells:
        job = partial(_read_piece, column, first.line)
        try:
            return list(map_units(job, _pieces(path, first.line), processes))
        except InputError:
            pass  # Either a cut fell within quotes, or the table is bad and a whole read will name the line.
    return [_gather(path, column)]


def cells_of(path: Path, column: str, after_line: int = 0) -> Iterator[tuple[str, str, int]]:
    """Each call's read id, cell and line."""
    for row in _rows(path, column):
        if (cell := row.cells.get(column)) is None:
            return
        if (read_id := row.cells["read_id"]) and cell != NOT_A_CALL and row.line > after_line:
            yield read_id, barcode_of_row(row, column) if column == BARCODE else cell, row.line


def require_few(cells: Sized, path: Path, column: str) -> None:
    if len(cells) > MAX_LABELS:
        raise InputError(f"{path} has over {MAX_LABELS:,} values of {column}: too many to split by")


def _rows(path: Path, column: str) -> Iterator[Row]:
    return read_table(path, READ_ID_COLUMN, {column: USUAL_COLUMNS.get(column, ()), "baseQ": ()})


def _gather(path: Path, column: str, after_line: int = 0) -> Calls:
    keys, numbers = bytearray(), array("H")
    number_of: dict[str, int] = {}
    for read_id, cell, line in cells_of(path, column, after_line):
        if cell not in number_of:
            number_of[cell] = len(number_of)
            require_few(number_of, path, column)
            require_file_name(cell, f"{path}, line {line}")
        keys += key_of(read_id.encode())
        numbers.append(number_of[cell])
    return Calls(keys, numbers, list(number_of))


def _pieces(path: Path, top_lines: int) -> Iterator[tuple[str, bool]]:
    """Pieces that each parse as a table, since each begins with the file's `top_lines`, header included.

    Those lines hold the first row, so each piece comes with a flag that says whether to skip it.
    """
    with open_text(path) as text:
        top = "".join(itertools.islice(text, top_lines))
        yield top, False
        while rows := text.read(max(PIECE_CHARACTERS, len(top))):
            yield top + rows + text.readline(), True


def _read_piece(column: str, top_lines: int, piece: tuple[str, bool]) -> Calls:
    text, repeats_top = piece
    with tempfile.NamedTemporaryFile() as table:
        table.write(text.encode())
        table.flush()
        return _gather(Path(table.name), column, top_lines if repeats_top else 0)
