"""Reads one column of a table of calls. A large table is cut into sections, for several processes."""

import hashlib
import itertools
import tempfile
from array import array
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from riser_models.errors import InputError
from riser_models.io.skipping import skip
from riser_models.io.split_reads import PIECE_COLUMNS, Origin, origin_of_row
from riser_models.io.tables import MissingColumnError, Row, find_tables, is_placeholder, read_table
from riser_models.io.text_files import open_text
from riser_models.labelling.barcodes import BARCODE_HEADINGS, barcode_of_row
from riser_models.labels import READ_ID_COLUMN
from riser_models.signal_files.reads import EJECTED_END_REASON
from riser_tools.batch.units import map_units
from riser_tools.splitting.names import EJECTED, require_file_name

MAX_LABELS = 1000
BARCODE = "barcode"
# The columns that are split by without --by, each with its other headings.
USUAL_COLUMNS = {
    BARCODE: BARCODE_HEADINGS,
    "class": ("leaf",),
    "call": (),
    "action": ("action_name", "decision"),
}
# A column that no table has and no --by can name. It lists the ejected reads, as FATE_COLUMNS show them.
FATE = "read fate"
FATE_COLUMNS = {"action": USUAL_COLUMNS["action"], "end_reason": ()}
_ANSWER_COLUMN = {"answer": ("action_response",)}
_EJECTING = ("eject", "reject", "unblock")  # In the words of riserd, of RISER, and of readfish and MinKNOW.
_NOT_EJECTED = ("read_finished", "too_long", "failed")  # How MinKNOW's refusals begin.
_SUMMARY_COLUMNS = {"parent_read_id": PIECE_COLUMNS["parent_read_id"], "mux": ()}
# RISER, MinKNOW and readfish write a row each time that they assess a read, decided or not.
_NOT_YET_DECIDED = ("try_again", "no_decision", "proceed")
KEY_BYTES = 16
SECTION_CHARACTERS = 2**18


class Table(NamedTuple):
    path: Path
    columns: frozenset[str]  # Only those that a split can use.

    @property
    def is_summary(self) -> bool:
        return not self.columns.isdisjoint(_SUMMARY_COLUMNS)

    @property
    def has_parents(self) -> bool:
        return "parent_read_id" in self.columns


class Calls(NamedTuple):
    """For each row, the hash of its read id and the index of its value among the distinct `cells`."""

    keys: bytearray
    numbers: "array[int]"
    cells: list[str]
    pieces: list[tuple[Origin, str | None]]  # The rows of split reads, each with its value, if it has one.


def key_of(read_id: bytes) -> bytes:
    return hashlib.blake2b(read_id.lower(), digest_size=KEY_BYTES).digest()


def open_tables(inputs: Sequence[Path], by: Sequence[str]) -> list[Table]:
    """The tables that have rows. A folder's other files are passed over, and its damaged ones skipped."""
    wanted = dict.fromkeys(by, ()) | USUAL_COLUMNS | FATE_COLUMNS | _SUMMARY_COLUMNS
    tables = []
    for path in find_tables(inputs):
        try:
            first = next(read_table(path, READ_ID_COLUMN, wanted), None)
        except InputError as error:
            if path in inputs:
                raise
            if not isinstance(error, MissingColumnError):
                skip(error)
            continue
        if first:
            fate = set() if first.cells.keys().isdisjoint(FATE_COLUMNS) else {FATE}
            tables.append(Table(path, frozenset(first.cells.keys() | fate)))
    if not tables:
        raise InputError(f"{', '.join(map(str, inputs))} has no table with a read_id column and any rows")
    return tables


def read_calls(path: Path, column: str, processes: int) -> list[Calls]:
    if processes > 1 and path.stat().st_size > 2 * SECTION_CHARACTERS:
        top_lines = next(read_table(path, READ_ID_COLUMN)).line
        try:
            return list(
                map_units(partial(_read_section, column, top_lines), _sections(path, top_lines), processes)
            )
        except InputError:
            pass  # Either a cut fell within quotes, or the table is bad and a whole read will name the line.
    return [_gather(path, column)]


def cells_of(path: Path, column: str, after_line: int = 0) -> Iterator[tuple[Row, str | None]]:
    """Each read's row, and its value: empty if it is unclassified, and None if the row gives none."""
    named = FATE_COLUMNS | _ANSWER_COLUMN if column == FATE else {column: USUAL_COLUMNS.get(column, ())}
    value_of: Callable[[Row], str | None] = _fate if column == FATE else partial(_value, column)
    for row in read_table(path, READ_ID_COLUMN, {**PIECE_COLUMNS, "baseQ": (), **named}):
        if row.cells["read_id"] and row.line > after_line:
            yield row, value_of(row)


def require_few_labels(cells: Sized, path: Path, column: str) -> None:
    if len(cells) > MAX_LABELS:
        raise InputError(f"{path} has over {MAX_LABELS:,} values of {column}: too many to split by")


def _value(column: str, row: Row) -> str | None:
    if (cell := row.cells.get(column)) is None or cell in _NOT_YET_DECIDED:
        return None
    return barcode_of_row(row, column) if column == BARCODE else _unless_placeholder(cell, column)


@lru_cache(MAX_LABELS)
def _unless_placeholder(cell: str, column: str) -> str:
    """Outside the usual columns, `unknown` is a value of its own, as it is among MinKNOW's end reasons."""
    return "" if is_placeholder(cell) and (column in USUAL_COLUMNS or cell != "unknown") else cell


def _fate(row: Row) -> str | None:
    action, answer, end_reason = (
        row.cells.get(name, "").lower() for name in ("action", "answer", "end_reason")
    )
    done = action in _EJECTING and not answer.startswith(_NOT_EJECTED)
    return EJECTED if done or end_reason == EJECTED_END_REASON else None


def _gather(path: Path, column: str, after_line: int = 0) -> Calls:
    calls = Calls(bytearray(), array("H"), [], [])
    number_of: dict[str, int] = {}
    for row, cell in cells_of(path, column, after_line):
        if "parent_read_id" in row.cells and (origin := origin_of_row(row)).is_piece:
            calls.pieces.append((origin, cell))
        if cell is None:
            continue
        if cell not in number_of:
            number_of[cell] = len(number_of)
            require_few_labels(number_of, path, column)
            require_file_name(cell, row.place)
        calls.keys.extend(key_of(row.cells["read_id"].encode()))
        calls.numbers.append(number_of[cell])
    return calls._replace(cells=list(number_of))


def _sections(path: Path, top_lines: int) -> Iterator[tuple[str, bool]]:
    """Sections that each parse as a table, since each begins with the file's `top_lines`, header included.

    Those lines hold the first row, so each section comes with a flag that says whether to skip it.
    """
    with open_text(path) as text:
        top = "".join(itertools.islice(text, top_lines))
        yield top, False
        while rows := text.read(max(SECTION_CHARACTERS, len(top))):
            yield top + rows + text.readline(), True


def _read_section(column: str, top_lines: int, section: tuple[str, bool]) -> Calls:
    text, repeats_top = section
    with tempfile.NamedTemporaryFile() as table:
        table.write(text.encode())
        table.flush()
        return _gather(Path(table.name), column, top_lines if repeats_top else 0)
