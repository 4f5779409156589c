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
from riser_models.io.folders import TABLES, find_files
from riser_models.io.skipping import from_each_file, warn
from riser_models.io.text_files import open_text

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = "\t,;|"  # A header with none of these is split at spaces.
HEADER_WITHIN_LINES = 100
# What R, pandas and spreadsheets write for an empty cell.
MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"})
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")  # Such as #REF!, from a formula that failed.
# What tools and people write in place of a label. Ignores case, and the apostrophe that marks text.
_PLACEHOLDER = re.compile(
    r"[\W_]*|(none|null|nil|nan?|n/a|<na>|unknown|un(classified|assigned|determined)|no[ _-]?barcode)\.?",
    re.I,
)
FORMULA_STARTS = ("=", "+", "-", "@")

Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]  # Trimmed. Optional columns that the table lacks are left out.

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"


class MissingColumnError(InputError):
    def __init__(self, message: str, has_some: bool = False) -> None:
        super().__init__(message)
        # Whether the table has some of the required columns. If it has none, it is a file of another kind.
        self.has_some = has_some


def is_placeholder(cell: str) -> bool:
    """True for a cell that stands for no label, such as an empty one, `-`, `NA` or `unclassified`."""
    return bool(_PLACEHOLDER.fullmatch(cell))


def read_table(path: Path, required: Columns, optional: Columns | None = None) -> Iterator[Row]:
    """The rows below the header. Each column is given by its name, with any other names that it may go by.

    Names ignore case, spaces and punctuation. Empty rows, `#` comments and repeats of the header are skipped.
    A folder gives the rows of every table under it that has the required columns.
    """
    return (_read_folder if path.is_dir() else _read_file)(path, required, optional or {})


def find_tables(inputs: Sequence[Path]) -> list[Path]:
    return find_files(inputs, TABLES, "TSV, CSV or TXT", any_name=True)


def _read_folder(folder: Path, required: Columns, optional: Columns) -> Iterator[Row]:
    paths, unfit = find_tables([folder]), []

    def rows(path: Path) -> Iterator[Row]:
        try:
            yield from _read_file(path, required, optional)
        except MissingColumnError as error:
            unfit.append(error)

    yield from from_each_file(paths, rows)
    similar = [error for error in unfit if error.has_some]
    if len(unfit) == len(paths):
        raise (similar or unfit)[0]
    for error in similar:
        warn(f"{error}; it was not used")


def _read_file(path: Path, required: Columns, optional: Columns) -> Iterator[Row]:
    with open_text(path) as text:
        header_line, separator, header = _find_header(path, text, required)
        positions = _positions(header, {**required, **optional})
        for name, position in positions.items():
            if list(map(plain_heading, header)).count(plain_heading(header[position])) > 1:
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
                yield Row(path, line, {name: _unless_missing(cells[at]) for name, at in positions.items()})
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
    lacking, number = list(required), 0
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
    if not number:
        raise InputError(f"{path} is empty")
    if closest:
        columns = ", ".join(closest)
        raise MissingColumnError(
            f"{path} has no column {', '.join(lacking)}; its columns are {columns}", True
        )
    raise MissingColumnError(f"{path} has no header row that names the columns {', '.join(required)}")


def _split(lines: Iterable[str], separator: str) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _positions(header: Sequence[str], columns: Columns) -> dict[str, int]:
    plain = [plain_heading(cell) for cell in header]
    positions = {}
    for name, others in columns.items():
        present = [spelling for spelling in map(plain_heading, (name, *others)) if spelling in plain]
        if present:
            positions[name] = plain.index(present[0])
    return positions


def _is_comment(first_cell: str) -> bool:
    return first_cell.startswith("#") and not SPREADSHEET_ERROR.fullmatch(first_cell)


def plain_heading(name: str) -> str:
    """A column's heading without letter case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _unless_missing(cell: str) -> str:
    return "" if cell in MISSING else cell
