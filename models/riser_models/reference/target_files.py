"""Parses the text of the files that name a target: gene lists, FASTA and BED."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from riser_models.errors import InputError
from riser_models.io.fasta import parse_fasta
from riser_models.io.tables import HEADER_WITHIN_LINES
from riser_models.labelling.gene_models import is_mtdna, read_header
from riser_models.reference.isoforms import merge_isoforms
from riser_models.reference.sheets import Row, gene_columns, refuse_date, split_rows, text_lines
from riser_models.reference.sources import mtdna_strands
from riser_models.sequences import Codes, NamedSequence, SequenceSet, encode, without_tail

MAX_NAMES = 100_000
MAX_TARGET_BASES = 100_000_000

_BETWEEN_NAMES = re.compile(r"[\s,;]+")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+|%)?", re.IGNORECASE)
# pandas writes 100000.0, and R 1e+05. Excel's 1.23E+06 is rounded, so it is refused.
_AS_FLOAT = re.compile(r"\d{1,12}\.0|\d(\.\d{1,4})?e\+0[5-9]")
_POSITION = re.compile(_AS_FLOAT.pattern + r"|\d{1,12}|\d{1,3}([,\s]\d{3}){1,3}|\d{1,3}(\.\d{3}){2,3}")
_LIKE_A_REGION = re.compile(r"(chr\w+|\d+|[XYM]|MT|NC_[\d.]+)\W.*\d|.*\s\d+\s\d+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Region:
    chromosome: str
    start: int  # From zero.
    end: int  # Not included.
    strand: str = ""  # + or -, or empty for both.


def require_target_size(bases: int, source: str) -> None:
    if bases > MAX_TARGET_BASES:
        raise InputError(f"{source} has {bases:,} bases, and the limit is {MAX_TARGET_BASES:,}")


def parse_gene_list(text: str, name: str, knows: Callable[[str], bool]) -> list[str]:
    """The names in a list or table, once each. Unknown ones are kept, for `Reference.select` to refuse.

    `knows` is `Reference.knows`. Without a header, it tells genes from titles and from columns of notes.
    """
    knows = functools.cache(knows)
    rows = split_rows(text, name)
    if rows and rows[0].cells[0].startswith(">"):
        raise InputError(f"{name} is FASTA, not a list of genes")
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(row.line, _words_if_columns(row.cells[0], knows)) for row in rows]
    names: dict[str, None] = {}
    for line, cell in _cells_below_header(rows, knows) or _cells_without_header(rows, knows):
        if not knows(cell):
            if cell.casefold() == "total":  # A spreadsheet's row of sums.
                continue
            refuse_date(cell, name, line)
        for word in [cell] if knows(cell) else filter(None, _BETWEEN_NAMES.split(cell)):
            names[word] = None
        if len(names) > MAX_NAMES:
            raise InputError(f"{name} is too long: the limit is {MAX_NAMES:,} names")
    if not names:
        raise InputError(f"{name} names no gene of the reference; it should have one name on each line")
    return list(names)


def _words_if_columns(line: str, knows: Callable[[str], bool]) -> list[str]:
    """Split a line at its spaces, unless it is a gene's name, a title or a heading."""
    words = line.split()
    if len(words) == 1 or knows(line) or gene_columns([line]):
        return [line]
    return words if knows(words[0]) or gene_columns(words[:1]) or any(map(knows, words[1:])) else [line]


def _cells_below_header(rows: list[Row], knows: Callable[[str], bool]) -> list[tuple[int, str]]:
    """The (line, cell) of each gene under a header; empty if there is no header.

    A title may look like a header, so the header is the last such row above the first gene.
    """
    header = None
    for number, row in enumerate(rows[:HEADER_WITHIN_LINES]):
        if any(not knows(row.cells[column]) for column in gene_columns(row.cells)):
            if row.cells[0] and knows(row.cells[0]):
                break
            header = number
        elif any(map(knows, row.cells)):
            break
    if header is None:
        return []
    body = [row for row in rows[header + 1 :] if row.cells != rows[header].cells]
    columns = gene_columns(rows[header].cells)
    columns = [at for at in columns if any(knows(row.cell(at)) for row in body[:HEADER_WITHIN_LINES])]
    # A gene without a symbol goes by its id.
    cells = ((row.line, next(filter(None, map(row.cell, columns)), "")) for row in body)
    return [(line, cell) for line, cell in cells if cell]


def _cells_without_header(rows: list[Row], knows: Callable[[str], bool]) -> list[tuple[int, str]]:
    """The (line, cell) of each name in a file with no header, leaving out titles, numbers and notes."""

    def has_gene(cell: str) -> bool:
        return knows(cell) or any(map(knows, _BETWEEN_NAMES.split(cell)))

    def is_title(row: Row) -> bool:
        first = next(filter(None, row.cells))
        return not any(map(knows, row.cells)) and (
            bool(gene_columns(row.cells))
            or (" " in first and not all(map(knows, first.split())))
            or (not row.cells[0] and bool(rows[-1].cells[0]))  # R and pandas leave the first heading empty.
        )

    rows = rows[next((number for number, row in enumerate(rows) if not is_title(row)), len(rows)) :]
    columns = {at for row in rows[:HEADER_WITHIN_LINES] for at, cell in enumerate(row.cells) if knows(cell)}
    is_table = len(rows) > 1 and len({len(row.cells) for row in rows}) == 1
    if is_table and len(columns) <= 1:
        column = min(columns, default=0)
        # A known gene in another column is not a note, so it counts too.
        return [
            (row.line, cell)
            for row in rows
            for at, cell in enumerate(row.cells)
            if cell and (at == column or knows(cell))
        ]
    # Names side by side: any single word may be a mistyped one, and must not be dropped.
    return [
        (row.line, cell)
        for row in rows
        for cell in row.cells
        if cell and not _NUMBER.fullmatch(cell) and (" " not in cell or has_gene(cell))
    ]


def parse_fasta_target(text: str, name: str) -> SequenceSet:
    """Each record is a transcript, 5' to 3', named after its gene if the header gives one."""
    genes: dict[str, list[Codes]] = defaultdict(list)
    for number, record in enumerate(parse_fasta(text_lines(text, name), name), 1):
        if number > MAX_NAMES:
            raise InputError(f"{name} is too long: the limit is {MAX_NAMES:,} records")
        strands = (
            mtdna_strands(record) if is_mtdna(record) else [(read_header(record), encode(record.sequence))]
        )
        for isoform, whole in strands:
            if not len(bases := without_tail(whole)):
                raise InputError(f"{name}: record {record.name!r} is only poly(A), which every read has")
            genes[isoform.symbol or f"record {number}"].append(bases)
    return SequenceSet(
        NamedSequence(gene, isoforms[piece.isoform][piece.start : piece.stop], piece.ends)
        for gene, isoforms in genes.items()
        for piece in merge_isoforms(isoforms)
    )


def parse_bed(text: str, name: str) -> list[Region]:
    """The regions of a BED3 to BED12 file; BED12 gives one for each block. Titles at the top are ignored."""
    regions: list[Region] = []
    for line, cells in split_rows(text, name):
        if cells[0].startswith(("track", "browser")) or cells[0].casefold() == "total":
            continue
        has_columns = sum(map(bool, cells)) >= 3 and " " not in cells[0]
        if not has_columns:
            cells = " ".join(cells).split()
        # A title or a header has no number in the columns of positions, so such a line is a damaged region.
        has_position = has_columns and any(map(_NUMBER.fullmatch, cells[1:3]))
        if len(cells) >= 3 and all(map(_POSITION.fullmatch, cells[1:3])):
            regions += _regions(cells, f"{name}, line {line}")
        elif regions or has_position or _LIKE_A_REGION.match(" ".join(cells)[:200]):
            raise InputError(
                f"{name}, line {line}: not BED, with a chromosome, a start and an end in whole numbers"
            )
    if not regions:
        raise InputError(f"{name} has no region: a line of BED has a chromosome, a start and an end")
    return regions


def _regions(cells: list[str], place: str) -> Iterator[Region]:
    start, end = (
        int(float(cell) if _AS_FLOAT.fullmatch(cell) else re.sub(r"\D", "", cell)) for cell in cells[1:3]
    )
    if end < start:
        raise InputError(f"{place}: the region ends at {end:,}, before its start at {start:,}")
    # The strand belongs in the sixth column, but lists made by hand often leave out the name or the score.
    signs = [cell.replace("\u2212", "-") for cell in cells[3:] if cell]
    sixth = cells[5].replace("\u2212", "-") if len(cells) > 5 else ""
    strand = next((sign for sign in (sixth, *signs[-1:]) if sign in ("+", "-", ".")), ".").strip(".")
    sizes, offsets = (cell.strip(",").split(",") for cell in [*cells[10:12], "", ""][:2])
    if (
        len(sizes) == len(offsets)
        and all(map(str.isdecimal, sizes + offsets))
        and cells[9] == str(len(sizes))
    ):
        for size, offset in zip(map(int, sizes), map(int, offsets), strict=True):
            yield Region(cells[0], min(start + offset, end), min(start + offset + size, end), strand)
    else:
        yield Region(cells[0], start, max(end, start + 1), strand)
