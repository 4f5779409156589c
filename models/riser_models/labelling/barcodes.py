"""Each read's barcode: from a table, another demultiplexer's output, Dorado's tags or an alignment."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pysam

from riser_models.errors import InputError
from riser_models.inference.barcodes import MAX_BARCODES
from riser_models.io.alignment_files import origin_of, primary_records
from riser_models.io.barcode_names import standard_barcode
from riser_models.io.basecalls import read_basecalls
from riser_models.io.folders import ALIGNMENTS, FASTQ, files_under, has_suffix
from riser_models.io.split_reads import Origin, first_pieces
from riser_models.io.tables import Row, read_table
from riser_models.labels import cells_by_read, gather_labels

# WarpDemuX's name for the column, and that of sequencing summaries.
BARCODE_HEADINGS = ("predicted_barcode", "barcode_arrangement")
MIN_SEQTAGGER_QUALITY = 50  # SeqTagger calls every read; its own tools trust calls from this quality.
MIN_MAPPING_QUALITY = 60  # As in DeePlexiCon's paper.
MAX_CONSTRUCT_BASES = 100_000  # A longer reference is a chromosome, not one barcode's transcript.
_CHROMOSOME = re.compile(r"chr.+|\d+|[XYM]|MT|[IVX]+|[23][LR]|N[CTW]_[\d.]+", re.IGNORECASE)


def read_barcode_labels(path: Path, column: str = "barcode", only: Sequence[str] = ()) -> dict[str, str]:
    """Barcodes by read id, without unclassified reads. `only` names the barcodes to keep.

    For a folder they come from its BAM files, or else its FASTQ files, or else its tables.
    """
    if basecalls := _basecall_files([path]):
        labels = _from_basecalls(basecalls) or _from_reference_names(basecalls, path)
    else:
        labels = _from_table(path, column)
    if only:
        labels = only_barcodes(labels, only, str(path))
    if not 2 <= (count := len(set(labels.values()))) <= MAX_BARCODES:
        raise InputError(f"a model takes 2 to {MAX_BARCODES} barcodes, but {path} gives {count:,}")
    return labels


def only_barcodes(labels: Mapping[str, str], only: Sequence[str], source: str) -> dict[str, str]:
    """The labels of the barcodes that a user named. Each must occur in `source`."""
    present = {name.casefold(): name for name in labels.values()}
    if absent := [name for name in only if standard_barcode(name).casefold() not in present]:
        raise InputError(f"{source} has no read of {absent[0]}; it has {', '.join(sorted(present.values()))}")
    wanted = {present[standard_barcode(name).casefold()] for name in only}
    return {read_id: name for read_id, name in labels.items() if name in wanted}


def barcodes_from_tags(paths: Sequence[Path]) -> dict[str, str]:
    if labels := _from_basecalls(_basecall_files(paths) or paths):
        return labels
    raise InputError(_without_barcodes(paths))


def barcodes_from_references(paths: Sequence[Path], table: Path | None) -> dict[str, str]:
    """`table` gives each reference's barcode. Without one, each reference is a barcode of that name."""
    barcode_of = _reference_table(table) if table else None

    def barcode(record: pysam.AlignedSegment) -> str:
        if record.is_unmapped or record.is_reverse or record.mapping_quality < MIN_MAPPING_QUALITY:
            return ""
        reference = record.reference_name or ""
        if barcode_of is not None:
            return barcode_of.get(reference.casefold(), "")
        if (
            _CHROMOSOME.fullmatch(reference)
            or record.header.get_reference_length(reference) > MAX_CONSTRUCT_BASES
        ):
            raise InputError(
                f"{_without_barcodes(paths)}. Its references, such as {reference}, look like chromosomes; "
                "if they do stand for barcodes, use 'riser label --barcode-references'"
            )
        return standard_barcode(reference)

    if labels := _barcodes_of((origin_of(record), barcode(record)) for record in primary_records(paths)):
        return labels
    raise InputError(
        f"no read of {_named(paths)} lies along {f'a reference of {table}' if table else 'a reference'} "
        f"with a mapping quality of {MIN_MAPPING_QUALITY}"
    )


def _basecall_files(inputs: Sequence[Path]) -> list[Path]:
    """A run's FASTQ holds the same reads as its BAM, so a folder gives only one kind."""
    folders = (files_under(path, ALIGNMENTS) or files_under(path, FASTQ) for path in inputs if path.is_dir())
    named = [path for path in inputs if not path.is_dir() and has_suffix(path, ALIGNMENTS + FASTQ)]
    return named + [file for files in folders for file in files]


def _from_reference_names(files: Sequence[Path], source: Path) -> dict[str, str]:
    if has_suffix(files[0], FASTQ):
        raise InputError(_without_barcodes([source]))
    return barcodes_from_references([source], None)


def _without_barcodes(paths: Sequence[Path]) -> str:
    return (
        f"no read of {_named(paths)} has a barcode in its BC tag, read group, header or folder; "
        "basecall with --kit-name"
    )


def _from_table(path: Path, column: str) -> dict[str, str]:
    columns = {column: BARCODE_HEADINGS if column.casefold() == "barcode" else ()}
    cells = cells_by_read(path, columns, {"baseQ": ()}, lambda row: barcode_of_row(row, column))
    return gather_labels(path, column, cells)


def barcode_of_row(row: Row, column: str) -> str:
    """Empty for an unclassified read. The row needs SeqTagger's `baseQ` column, if its table has one."""
    sure = "baseQ" not in row.cells or _quality(row) >= MIN_SEQTAGGER_QUALITY
    return standard_barcode(row[column]) if sure else ""


def _quality(row: Row) -> float:
    try:
        return float(row["baseQ"].replace(",", ".") or 0)
    except ValueError:
        raise InputError(f"{row.place}: baseQ {row['baseQ']!r} is not a number") from None


def _from_basecalls(paths: Sequence[Path]) -> dict[str, str]:
    """Dorado writes `KIT_barcode01`. The kit is dropped, unless there are several."""
    labels = _barcodes_of((call.origin, call.barcode) for call in read_basecalls(paths, with_bases=False))
    short = {name: re.sub(r".*_(?=barcode\d+$)", "", name) for name in set(labels.values())}
    if len(set(short.values())) < len(short):
        return labels
    return {read_id: short[name] for read_id, name in labels.items()}


def _barcodes_of(records: Iterable[tuple[Origin, str]]) -> dict[str, str]:
    """A read that comes twice, with two barcodes, has none."""
    names: dict[str, str] = {}
    for read_id, name in first_pieces(records):
        names[read_id] = name if names.get(read_id, name) == name else ""
    return {read_id: name for read_id, name in names.items() if name}


def _reference_table(path: Path) -> Mapping[str, str]:
    rows = read_table(path, {"reference": ("ref", "transcript", "contig"), "barcode": ()})
    cells = ((row, row["reference"].casefold(), standard_barcode(row["barcode"])) for row in rows)
    return gather_labels(path, "barcode", cells, subject="reference")


def _named(paths: Sequence[Path]) -> str:
    return ", ".join(map(str, paths))
