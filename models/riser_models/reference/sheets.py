"""Splits the text of a saved spreadsheet, which may lack a header, into rows."""

import csv
import io
import re
from collections import Counter
from typing import NamedTuple

from riser_models.errors import InputError
from riser_models.io.tables import HEADER_WITHIN_LINES, MISSING, SEPARATORS, SPREADSHEET_ERROR, plain_heading

MAX_TEXT_CHARACTERS = 32_000_000
MAX_ROWS = 1_000_000

# Headings of a column of genes, in order of preference. Case, spaces and punctuation do not count.
_GENE_HEADINGS = (
    re.compile(r"(hgnc|mgi|approved|official|external)?(gene)?symbols?|(external)?genenames?|genes?"),
    re.compile(r"(ensembl)?(gene|transcript)(stable)?(ids?)?(version)?|ensembl(id)?|refseq(id)?|transcripts"),
    re.compile(r"gene(list|panel)|targets?(gene|id)?s?|names?|ids?|identifier|accession"),
)
_MONTH = r"(jan|feb|mar|mär|mrz|apr|may|jun|jul|aug|sep|oct|okt|nov|dec|dez|déc)[^\W\d]*\.?"
_DATE = re.compile(
    rf"\d\d?[-./ ]+{_MONTH}([-./ ]+\d+)?|{_MONTH}[-./ ]+\d\d?([-./, ]+\d+)?"
    r"|\d{1,4}([-./]\d{1,4}){2}([ T][\d:]+)?|\d\d?/\d\d?",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def text_lines(text: str, source: str) -> io.StringIO:
    """The text as a file, without a byte order mark. Refuses one that is too large or not text."""
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{source} is too large: the limit is {MAX_TEXT_CHARACTERS:,} characters")
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel)")
    return io.StringIO(text.removeprefix("\ufeff"), newline=None)


def split_rows(text: str, source: str) -> list[Row]:
    """The rows, without empty ones and `#` comments. Spaces do not separate cells."""
    lines = text_lines(text, source).readlines()
    if len(lines) > MAX_ROWS:
        raise InputError(f"{source} is too long: the limit is {MAX_ROWS:,} lines")
    lines = [
        "\n" if line.casefold().startswith(("sep=", "```")) or _is_comment(line) else line for line in lines
    ]
    sample = [re.sub(r'"[^"]*"', "", line) for line in lines if line.strip()][:HEADER_WITHIN_LINES]
    # A comma is the likeliest to lie inside cells, as in decimals, so the others win a tie.
    counts = Counter(
        {mark: sum(mark in line for line in sample) for mark in sorted(SEPARATORS, key=",".count)}
    )
    reader = csv.reader(lines, delimiter=counts.most_common(1)[0][0], skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [_cleaned(cell) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: bad quoting ({error})") from error
    return [row for row in rows if any(row.cells)]


def gene_columns(cells: list[str]) -> list[int]:
    """The indices of the cells that are headings for genes, symbols before ids. Empty if there are none."""
    plain = [plain_heading(cell) for cell in cells]
    found = (at for heading in _GENE_HEADINGS for at, cell in enumerate(plain) if heading.fullmatch(cell))
    return list(dict.fromkeys(found))


def refuse_date(name: str, source: str, line: int) -> None:
    if _DATE.fullmatch(name):
        raise InputError(
            f"{source}, line {line}: {name} is a date. Spreadsheets turn symbols such as MARCH1 and SEPT2 "
            "into dates; type the symbol again in a column formatted as text, or use the gene's id"
        )


def _is_comment(line: str) -> bool:
    """True for a line that starts with `#`, unless it is a header or a spreadsheet's error, such as #REF!."""
    first_cell = re.split(f"[{SEPARATORS}]", line.strip(), maxsplit=1)[0]
    return first_cell.startswith("#") and not (
        SPREADSHEET_ERROR.fullmatch(first_cell) or gene_columns([first_cell])
    )


def _cleaned(cell: str) -> str:
    """Without the invisible characters and the quotes that come with pasted text."""
    cell = cell.strip().strip("\u200b\ufeff\"'\u2018\u2019\u201c\u201d").strip().replace("\u2011", "-")
    return "" if cell in MISSING and cell != "nan" else cell  # nan is a gene of the fly.
