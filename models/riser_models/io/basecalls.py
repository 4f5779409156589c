"""Reads basecalls, from FASTQ or BAM alike."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from riser_models.errors import InputError
from riser_models.io.alignment_files import barcode_reader, origin_of, primaries_of
from riser_models.io.barcode_names import barcode_of_folder, standard_barcode
from riser_models.io.folders import ALIGNMENTS, FASTQ, find_files, has_suffix
from riser_models.io.skipping import from_each_file
from riser_models.io.split_reads import Origin, origin_of_record
from riser_models.io.text_files import open_text

# MinKNOW and Guppy write fields; Dorado and `samtools fastq -T` write SAM tags.
_FIELD = re.compile(r"\s(parent_read_id=|pi:Z:|sp:i:(?=\d+\s)|start_time=|st:Z:|barcode=|BC:Z:|SM:Z:)(\S+)")


class Basecall(NamedTuple):
    read_id: str  # The record's own.
    origin: Origin
    barcode: str  # Empty if it has none.
    sequence: str  # 5' to 3'.


def read_basecalls(inputs: Sequence[Path], with_bases: bool = True) -> Iterator[Basecall]:
    """The primary records of these files and folders. Without bases, a CRAM needs no reference."""
    return from_each_file(
        find_files(inputs, FASTQ + ALIGNMENTS, "FASTQ or BAM"),
        lambda path: _from_fastq(path) if has_suffix(path, FASTQ) else _from_bam(path, with_bases),
    )


def _from_bam(path: Path, with_bases: bool) -> Iterator[Basecall]:
    barcode_of = barcode_reader(path)
    for record in primaries_of(path, aligned=False, with_bases=with_bases):
        sequence = (with_bases and record.get_forward_sequence()) or ""
        yield Basecall(str(record.query_name), origin_of(record), barcode_of(record), sequence)


def _from_fastq(path: Path) -> Iterator[Basecall]:
    of_folder = barcode_of_folder(path)
    with open_text(path) as text:
        for header in filter(str.strip, text):
            sequence, plus, quality = next(text, "").strip(), next(text, ""), next(text, "").strip()
            if not (header.startswith("@") and plus.startswith("+") and len(sequence) == len(quality)):
                raise InputError(f"{path} is truncated or not FASTQ: see {header.strip()[:40]!r}")
            read_id, field = header.split(maxsplit=1)[0][1:], dict(_FIELD.findall(header)).get
            origin = origin_of_record(
                read_id,
                field("parent_read_id=") or field("pi:Z:", ""),
                int(start) if (start := field("sp:i:")) else None,
                field("start_time=") or field("st:Z:", ""),
            )
            barcode = field("barcode=") or field("BC:Z:") or field("SM:Z:") or of_folder
            yield Basecall(read_id, origin, standard_barcode(barcode), sequence)
