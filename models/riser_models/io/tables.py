"""Reads tables as people save them: any usual separator, a title above the header, stray spaces and rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from riser_models.errors import InputError
from riser_models.io.text_files import open_text

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = "\t,;|"  # A header with none of these is split at spaces.
HEADER_WITHIN_LINES = 100
# What R, pandas and spreadsheets write for an empty cell.
MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"})
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")  # Such as #REF!, from a formula that failed.
FORMULA_STARTS = ("=", "+", "-", "@")

Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: dict[str, str]  # Trimmed. Optional columns that the table lacks are left out.

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> Iterator[Row]:
    """The rows below the header. Each column is given by its name, with any other names that it may go by.

    Names ignore case, spaces and punctuation. Empty rows, `#` comments and repeats of the header are skipped.
    """
    with open_text(path) as text:
        header_line, separator, header = _find_header(path, text, required)
        positions = _positions(header, {**required, **(optional or {})})
        for name, position in positions.items():
            if list(map(_plain, header)).count(_plain(header[position])) > 1:
                raise InputError(f"{path}, line {header_line}: more than one column is named {name}")
        reader = _split(text, separator)
        try:
            for fields in reader:
                line = header_line + reader.line_num
                cells = [field.strip() for field in fields]
                if not any(cells) or _is_comment(cells[0]) or cells == header:
                    continue
                if any(cells[len(header) :]):
                    raise InputError(f"{path}, line {line}: more cells than the header has columns")
                cells += [""] * (len(header) - len(cells))
                yield Row(line, {name: _unless_missing(cells[at]) for name, at in positions.items()})
        except csv.Error as error:
            raise InputError(
                f"{path}, line {header_line + reader.line_num}: bad quoting ({error})"
            ) from error


def write_rows(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Tab-separated rows. None is an empty cell, and text that a spreadsheet would run is marked as text."""
    csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )


def table_text(rows: Iterable[Sequence[object]]) -> str:
    write_rows(text := io.StringIO(), rows)
    return text.getvalue()


def _find_header(path: Path, lines: Iterable[str], required: Columns) -> tuple[int, str, list[str]]:
    closest: list[str] = []
    lacking = list(required)
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_LINES), 1):
        for separator in [mark for mark in SEPARATORS if mark in line] or [" "]:
            try:
                cells = [cell.strip() for cell in next(_split([line], separator), [])]
            except csv.Error:
                continue
            absent = [name for name in required if name not in _positions(cells, required)]
            if not absent:
                return number, separator, cells
            if len(absent) < len(lacking):
                closest, lacking = cells, absent
    if closest:
        raise InputError(f"{path} has no column {', '.join(lacking)}; its columns are {', '.join(closest)}")
    raise InputError(f"{path} has no header row that names the columns {', '.join(required)}")


def _split(lines: Iterable[str], separator: str) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _positions(header: Sequence[str], columns: Columns) -> dict[str, int]:
    plain = [_plain(cell) for cell in header]
    positions = {}
    for name, others in columns.items():
        present = [spelling for spelling in map(_plain, (name, *others)) if spelling in plain]
        if present:
            positions[name] = plain.index(present[0])
    return positions


def _is_comment(first_cell: str) -> bool:
    return first_cell.startswith("#") and not SPREADSHEET_ERROR.fullmatch(first_cell)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _unless_missing(cell: str) -> str:
    return "" if cell in MISSING else cell
