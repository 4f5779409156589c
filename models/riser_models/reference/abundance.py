"""How abundant each gene is: counted from an earlier run's basecalls, or read from a table."""

import hashlib
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.basecalls import read_basecalls
from riser_models.io.tables import HEADER_WITHIN_LINES, plain_heading
from riser_models.io.text_files import open_text
from riser_models.reference.aligning import ALIGNED_BASES, GeneAligner, on_all_cores
from riser_models.reference.catalogue import Reference
from riser_models.reference.sheets import (
    MAX_TEXT_CHARACTERS,
    Row,
    gene_columns,
    refuse_date,
    split_rows,
)

# Reads in the sample: this many for each gene asked for, within these bounds.
SAMPLE_PER_GENE = 100
MIN_SAMPLE = 50_000
MAX_SAMPLE = 500_000

# Headings of a column of abundances, in order of preference. TPM comes first because it counts molecules, as
# direct RNA reads do.
_AMOUNT_HEADINGS = (
    "tpm",
    r"reads?(counts?)?|(num|n|est|raw)?(reads|counts?)",
    "cpm|[fr]pkm|abundance|expression|share",
)
_AMOUNT = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d\d?)?%?", re.IGNORECASE)
_NO_GENE = re.compile(r"|(grand )?total|sum|__.*", re.IGNORECASE)  # HTSeq adds rows such as __no_feature.
_SPACES_IN_NUMBER = re.compile(r"[\s'\u2019]")


@dataclass(frozen=True, slots=True)
class Abundance:
    gene: str
    reads: int  # In the sample, which is every read of a small run.
    share: float  # Of all reads in the sample, aligned or not.


def most_abundant(
    paths: Sequence[Path], reference: Reference, count: int, sample_size: int | None = None
) -> list[Abundance]:
    """The genes with the most reads in these FASTQ or BAM files or folders. Any alignments are ignored."""
    if count < 1:
        raise InputError(f"the number of genes must be at least 1, not {count}")
    reads = _sample(paths, sample_size or min(max(SAMPLE_PER_GENE * count, MIN_SAMPLE), MAX_SAMPLE))
    aligner = GeneAligner(reference.pieces())
    genes = Counter(
        aligner.transcripts[hit.number].gene for hit in on_all_cores(aligner.best_hit, reads) if hit
    )
    if not genes:
        raise InputError(f"none of {len(reads):,} reads of {paths[0]} aligns to {reference.name}")
    ranked = sorted(genes.items(), key=lambda item: (-item[1], item[0]))[:count]
    return [Abundance(gene, number, number / len(reads)) for gene, number in ranked]


def _sample(paths: Sequence[Path], size: int) -> list[str]:
    """The 3' ends of the reads whose ids hash highest: a sample that ignores file order and repeats."""
    lowest_first: list[bytes] = []
    kept: dict[bytes, str] = {}
    for read_id, _, _, sequence in read_basecalls(paths):
        rank = hashlib.blake2b(read_id.encode(), digest_size=12).digest()
        if sequence and rank not in kept and (len(kept) < size or rank > lowest_first[0]):
            kept[rank] = sequence[-ALIGNED_BASES:]
            heapq.heappush(lowest_first, rank)
            if len(kept) > size:
                del kept[heapq.heappop(lowest_first)]
    if not kept:
        raise InputError(f"{', '.join(map(str, paths))} has no basecalled reads")
    return list(kept.values())


def read_abundances(path: Path, column: str | None = None) -> dict[str, float]:
    """Each name's amount, from a table with or without a header. Rows of one name add up.

    `column` is the heading of the amounts, for a table that has several.
    """
    with open_text(path) as text:
        rows = split_rows(text.read(MAX_TEXT_CHARACTERS + 1), str(path))
    if all(len(row.cells) == 1 for row in rows):
        rows = [Row(row.line, row.cells[0].split()) for row in rows]
    body, names_at, amounts_at = _layout(rows, column, path)
    body = [row for row in body if row.cell(amounts_at) and not _NO_GENE.fullmatch(row.cell(names_at))]
    amounts: dict[str, float] = defaultdict(float)
    for row, amount in zip(body, _amounts(body, amounts_at, path), strict=True):
        refuse_date(row.cell(names_at), str(path), row.line)
        amounts[row.cell(names_at)] += amount
    if not any(amounts.values()):
        raise InputError(f"{path} gives no gene an amount above zero")
    return {name: amount for name, amount in amounts.items() if amount}


def _layout(rows: list[Row], column: str | None, path: Path) -> tuple[list[Row], int, int]:
    """The rows below any title and header, the column of names, and that of amounts."""
    top = rows[:HEADER_WITHIN_LINES]
    headers = [at for at, row in enumerate(top) if gene_columns(row.cells) and sum(map(bool, row.cells)) > 1]
    first = (
        headers[0] + 1 if headers else next((at for at, row in enumerate(top) if _numeric(row)), len(rows))
    )
    header = rows[first - 1].cells if first else []
    body = [row for row in rows[first:] if row.cells != header]
    numeric = sorted({at for row in body[:HEADER_WITHIN_LINES] for at in _numeric(row)})
    names = [
        at for at in (*gene_columns(header), 0, 1) if at not in numeric or at in gene_columns(header)[:1]
    ]
    if not names or not (numeric := [at for at in numeric if at != names[0]]):
        raise InputError(f"{path} must have a column of genes and a column of counts")
    headings = {at: cell for at, cell in enumerate(header) if at in numeric}
    for wanted in [re.escape(plain_heading(column))] if column else _AMOUNT_HEADINGS:
        for at, heading in headings.items():
            if re.fullmatch(wanted, plain_heading(heading)):
                return body, names[0], at
    if len(numeric) == 1 and not column:
        return body, names[0], numeric[0]
    lack = f"no column {column}" if column else "several columns of numbers; head the one to use 'count'"
    raise InputError(f"{path} has {lack}" + (f" (it has {', '.join(headings.values())})" if headings else ""))


def _numeric(row: Row) -> list[int]:
    return [at for at, cell in enumerate(row.cells) if _AMOUNT.fullmatch(_SPACES_IN_NUMBER.sub("", cell))]


def _amounts(rows: Sequence[Row], column: int, path: Path) -> Iterator[float]:
    """Parse a column of numbers, deciding from all of them whether commas mark decimals or thousands."""
    cells = [_SPACES_IN_NUMBER.sub("", row.cell(column)).removesuffix("%") for row in rows]
    readings = []
    for group, point in ",.", ".,":
        number = re.compile(
            rf"\+?(?=.?\d)(\d*|[1-9]\d?\d?([{group}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d\d?)?"
        )
        readings.append(
            [
                float(cell.replace(group, "").replace(point, ".")) if number.fullmatch(cell) else None
                for cell in cells
            ]
        )
    readings.sort(key=lambda amounts: amounts.count(None))
    is_ambiguous = None not in readings[1]
    for row, amount, other in zip(rows, *readings, strict=True):
        place = f"{path}, line {row.line}: {row.cell(column)}"
        if amount is None:
            raise InputError(f"{place} is not a number of zero or more")
        if amount != other and is_ambiguous:
            raise InputError(
                f"{place} may mean {amount:g} or {other:g}; save numbers without thousands separators"
            )
        yield amount
