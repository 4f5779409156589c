"""Each read's barcode: from a table, another demultiplexer's output, Dorado's tags or an alignment."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pysam

from riser_models.errors import InputError
from riser_models.inference.barcodes import MAX_BARCODES, NONE_OF_THESE, UNCLASSIFIED_NAME
from riser_models.io.tables import Row, read_table
from riser_models.labelling.alignments import by_first_piece, primary_records
from riser_models.labels import READ_ID_COLUMN, as_in_signal_files, gather_labels

ALIGNMENT_SUFFIXES = (".bam", ".sam")
NO_BARCODE = frozenset({UNCLASSIFIED_NAME, NONE_OF_THESE, "unknown"})
MIN_SEQTAGGER_QUALITY = 50  # SeqTagger calls every read; its own tools trust calls from this quality.
MIN_MAPPING_QUALITY = 60  # As in DeePlexiCon's paper.
_NUMBER = re.compile(r"([-\N{MINUS SIGN}]?)\+?0*(\d{1,9})([.,]0*)?")


def read_barcode_labels(path: Path, column: str = "barcode", only: Sequence[str] = ()) -> dict[str, str]:
    """Barcodes by read id, without unclassified reads. A BAM gives its BC tags, or else its references."""
    if path.suffix.lower() in ALIGNMENT_SUFFIXES:
        labels = _from_tags([path]) or barcodes_from_references([path], None)
    else:
        labels = _from_table(path, column)
    if only:
        present = {name.casefold(): name for name in labels.values()}
        if absent := [name for name in only if _standard_name(name).casefold() not in present]:
            raise InputError(
                f"{path} has no read of {absent[0]}; it has {', '.join(sorted(present.values()))}"
            )
        wanted = {present[_standard_name(name).casefold()] for name in only}
        labels = {read_id: name for read_id, name in labels.items() if name in wanted}
    if not 2 <= (count := len(set(labels.values()))) <= MAX_BARCODES:
        raise InputError(f"a model takes 2 to {MAX_BARCODES} barcodes, but {path} gives {count:,}")
    return labels


def barcodes_from_tags(paths: Sequence[Path]) -> dict[str, str]:
    if labels := _from_tags(paths):
        return labels
    raise InputError(f"no read of {_named(paths)} has a barcode in its BC tag; basecall with --kit-name")


def barcodes_from_references(paths: Sequence[Path], table: Path | None) -> dict[str, str]:
    """`table` gives each reference's barcode. Without one, each reference is a barcode of that name."""
    barcode_of = _reference_table(table) if table else None

    def barcode(record: pysam.AlignedSegment) -> str:
        if record.is_unmapped or record.is_reverse or record.mapping_quality < MIN_MAPPING_QUALITY:
            return ""
        reference = record.reference_name or ""
        return _standard_name(reference) if barcode_of is None else barcode_of.get(reference.casefold(), "")

    if labels := _barcodes_of(primary_records(paths), barcode):
        return labels
    raise InputError(
        f"no read of {_named(paths)} lies along {f'a reference of {table}' if table else 'a reference'} "
        f"with a mapping quality of {MIN_MAPPING_QUALITY}"
    )


def _from_table(path: Path, column: str) -> dict[str, str]:
    other_names = ("predicted_barcode",) if column.casefold() == "barcode" else ()  # WarpDemuX's.

    def labelled_rows() -> Iterator[tuple[int, str, str]]:
        for row in read_table(path, READ_ID_COLUMN | {column: other_names}, {"baseQ": ()}):
            yield row.line, row["read_id"], barcode_of_row(path, row, column)

    return gather_labels(path, column, labelled_rows())


def barcode_of_row(path: Path, row: Row, column: str) -> str:
    """Empty for an unclassified read. The row needs SeqTagger's `baseQ` column, if its table has one."""
    sure = "baseQ" not in row.cells or _quality(path, row) >= MIN_SEQTAGGER_QUALITY
    return _standard_name(row[column]) if sure else ""


def _quality(path: Path, row: Row) -> float:
    try:
        return float(row["baseQ"].replace(",", ".") or 0)
    except ValueError:
        raise InputError(f"{path}, line {row.line}: baseQ {row['baseQ']!r} is not a number") from None


@functools.lru_cache(maxsize=1024)
def _standard_name(name: str) -> str:
    """Bare numbers become `bc_N`. Each tool's word for no barcode, such as -1, becomes empty."""
    if number := _NUMBER.fullmatch(name):
        return "" if number[1] else f"bc_{number[2]}"
    return "" if name.casefold().removesuffix(".") in NO_BARCODE else name


def _from_tags(paths: Sequence[Path]) -> dict[str, str]:
    """Dorado writes `KIT_barcode01`. The kit is dropped, unless there are several."""
    records = primary_records(paths, aligned=False)
    labels = _barcodes_of(
        records, lambda each: _standard_name(str(each.get_tag("BC"))) if each.has_tag("BC") else ""
    )
    short = {name: re.sub(r".*_(?=barcode\d+$)", "", name) for name in set(labels.values())}
    if len(set(short.values())) < len(short):
        return labels
    return {read_id: short[name] for read_id, name in labels.items()}


def _barcodes_of(
    records: Iterable[pysam.AlignedSegment], barcode: Callable[[pysam.AlignedSegment], str]
) -> dict[str, str]:
    names = by_first_piece(records, barcode, lambda first, second: first if first == second else "", "")
    return {as_in_signal_files(read_id): name for read_id, name in names.items() if name}


def _reference_table(path: Path) -> Mapping[str, str]:
    rows = read_table(path, {"reference": ("ref", "transcript", "contig"), "barcode": ()})
    cells = ((row.line, row["reference"].casefold(), _standard_name(row["barcode"])) for row in rows)
    return gather_labels(path, "barcode", cells, subject="reference")


def _named(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths))
