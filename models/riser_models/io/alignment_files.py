"""Reads BAM, SAM and CRAM, as Dorado and MinKNOW write them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pysam

from riser_models.errors import InputError
from riser_models.io.barcode_names import barcode_of_folder, standard_barcode
from riser_models.io.folders import ALIGNMENTS, find_files
from riser_models.io.outputs import is_disk_full
from riser_models.io.skipping import from_each_file
from riser_models.io.split_reads import Origin, origin_of_record

# htslib's SAM_* bits for every field but the bases and their qualities. Only those need a CRAM's reference.
_WITHOUT_BASES = ["required_fields=0x19ff", "decode_md=0"]
_GROUP_BARCODE = re.compile(r"(?:(?<=_)[A-Z]{3}-[A-Za-z\d-]+_)?barcode\d+$")


@contextmanager
def open_alignments(path: Path, with_bases: bool = True) -> Iterator[pysam.AlignmentFile]:
    """Open a BAM, SAM or CRAM file. Errors within the block become an `InputError` that names the cause."""
    pysam.set_verbosity(0)  # htslib would print what the errors below say.
    if not os.environ.get("REF_PATH"):  # Before 1.22, htslib would ask a public server for the reference.
        os.environ["REF_PATH"] = os.devnull
    if not path.is_fifo():
        path.open("rb").close()  # So that a lack of permission is not reported as damage.
    file = None
    try:
        file = pysam.AlignmentFile(str(path), check_sq=False)
        if file.is_cram and not with_bases:
            file.add_hts_options(_WITHOUT_BASES)
        yield file
    except (OSError, ValueError) as error:
        if is_disk_full(error):  # The block may write, too.
            raise
        if file is not None and file.is_cram and with_bases and file.nreferences:
            raise InputError(
                f"cannot decode {path}: its reference has moved, or else it is damaged; "
                "convert it with 'samtools view -b -T REFERENCE.fa'"
            ) from error
        if file is not None and file.is_sam and not file.nreferences:
            raise InputError(
                f"{path} is damaged, or lacks the header that 'samtools view -h' keeps"
            ) from error
        raise InputError(f"{path} is truncated, damaged or not BAM, SAM or CRAM: {error}") from error
    finally:
        if file is not None:
            with suppress(OSError):  # Closing raises any error of reading again.
                file.close()


def find_alignments(inputs: Sequence[Path]) -> list[Path]:
    return find_files(inputs, ALIGNMENTS, "BAM, SAM or CRAM", any_name=True)


def primary_records(inputs: Sequence[Path], aligned: bool = True) -> Iterator[pysam.AlignedSegment]:
    """The primary records of these files and folders.

    With `aligned`, an unaligned file is refused, and a CRAM's records come without their bases.
    """
    return from_each_file(find_alignments(inputs), lambda path: primaries_of(path, aligned, not aligned))


def primaries_of(path: Path, aligned: bool, with_bases: bool) -> Iterator[pysam.AlignedSegment]:
    with open_alignments(path, with_bases) as file:
        if aligned and not file.nreferences:
            next(all_records(file), None)  # Aligned SAM that lacks its header fails here.
            raise InputError(f"{path} is not aligned; align it first, with minimap2 or Dorado")
        yield from (one for one in all_records(file) if not (one.is_secondary or one.is_supplementary))


def all_records(file: pysam.AlignmentFile) -> Iterator[pysam.AlignedSegment]:
    """Every record. pysam's `fetch` and `iter` both refuse a SAM file that lists no references."""
    return iter(file.__next__, None)


def origin_of(record: pysam.AlignedSegment) -> Origin:
    if not record.has_tag("pi"):
        return origin_of_record(str(record.query_name), "", None, "")
    start = int(record.get_tag("sp")) if record.has_tag("sp") else None
    return origin_of_record(str(record.query_name), _text(record, "pi"), start, _text(record, "st"))


def barcode_reader(path: Path) -> Callable[[pysam.AlignedSegment], str]:
    """A function that gives the barcode of each record of this file, or an empty string.

    Dorado writes it in the `BC` tag. MinKNOW gives it only in the read group and the folder's name.
    """
    by_group: dict[str, str] = {}

    def barcode(record: pysam.AlignedSegment) -> str:
        if record.has_tag("BC"):
            return standard_barcode(_text(record, "BC"))
        if (group := _text(record, "RG")) not in by_group:
            lines = (line.split("\t") for line in str(record.header).splitlines() if line.startswith("@RG"))
            fields = next((line for line in lines if f"ID:{group}" in line), [])
            tags = {"ID": group} | {field[:2]: field[3:] for field in fields}
            by_group[group] = _barcode_of_group(tags, path)
        return by_group[group]

    return barcode


def _barcode_of_group(tags: dict[str, str], path: Path) -> str:
    """`SM` counts as the barcode only beside an alias (`al`) or if it looks like one.

    Before version 1.1, Dorado put the run's sample name in `SM`.
    """
    if "al" in tags:
        return standard_barcode(tags["al"]) and standard_barcode(tags.get("SM", tags["al"]))
    named = _GROUP_BARCODE.search(tags["ID"]) or _GROUP_BARCODE.fullmatch(tags.get("SM", ""))
    return named[0] if named else barcode_of_folder(path)


def _text(record: pysam.AlignedSegment, tag: str) -> str:
    return str(record.get_tag(tag)) if record.has_tag(tag) else ""
