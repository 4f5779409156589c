"""BAM records, copied byte for byte. Compressed blocks can be joined, so any thread can make them."""

import itertools
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pysam
from isal import igzip, isal_zlib

from riser_models.errors import InputError
from riser_tools.splitting.routing import Router
from riser_tools.splitting.splitter import (
    BLOCK_BYTES,
    COMPRESSION_LEVEL,
    DAMAGE,
    Block,
    Records,
    Splitter,
    by_output,
)

EOF_MARKER_BYTES = 28
BGZF_CONTENT_BYTES = 0xFF00  # As in htslib, so that a block fits in 64 KiB even if it will not compress.
# A gzip header with the extra field "BC", to be followed by the block's size minus one.
_BGZF_START = bytes.fromhex("1f8b0804 00000000 00ff 0600 4243 0200")
_GZIP_HEADER_BYTES = 10
_DAMAGE = (OSError, ValueError, *DAMAGE)
_SIZE = struct.Struct("<I")
# The lengths of the name, the CIGAR and the sequence, out of a record's fixed fields.
_LENGTHS = struct.Struct("<12xB3xH2xI12x")
_VALUE_BYTES = dict(zip(b"AcCsSiIf", (1, 1, 1, 2, 2, 4, 4, 4), strict=True))


class BamSplitter(Splitter):
    suffix = ".bam"

    def __init__(self, paths: Sequence[Path], router: Router) -> None:
        pysam.set_verbosity(0)  # htslib would print what our errors say.
        self._paths, self._router = paths, router
        with tempfile.NamedTemporaryFile() as scratch:
            pysam.AlignmentFile(scratch.name, "wb", header=_joint_header(paths)).close()
            empty = scratch.read()
        self.header, self.footer = empty[:-EOF_MARKER_BYTES], empty[-EOF_MARKER_BYTES:]

    def pieces(self) -> Iterator[Block]:
        for path in self._paths:
            with _opened(path) as bam, path.open("rb") as packed, igzip.open(packed) as file:
                block_start, header_bytes = divmod(bam.tell(), 2**16)
                packed.seek(block_start)
                file.read(header_bytes)
                records_before, content = 0, b""
                while more := file.read(BLOCK_BYTES):
                    content += more
                    bounds = _record_bounds(content)
                    if bounds[-1]:
                        yield Block(path, records_before, content[: bounds[-1]])
                    records_before, content = records_before + len(bounds) - 1, content[bounds[-1] :]
                if content:
                    raise ValueError("its last record is cut short")

    def split(self, block: Block) -> dict[int, Records]:
        bounds = _record_bounds(block.content)
        records = [block.content[start:end] for start, end in itertools.pairwise(bounds)]
        try:
            ids = [_ids(record) for record in records]
        except (struct.error, LookupError, ValueError) as error:
            raise InputError(
                f"{block.path} has a damaged record after number {block.records_before}"
            ) from error
        outputs = self._router.route([own for own, _ in ids], [parent for _, parent in ids])
        grouped = by_output(records, outputs)
        return {
            output: Records(len(group), _compressed(b"".join(group))) for output, group in grouped.items()
        }


@contextmanager
def _opened(path: Path) -> Iterator[pysam.AlignmentFile]:
    path.open("rb").close()
    try:
        with pysam.AlignmentFile(str(path), check_sq=False) as bam:
            if not bam.is_bam:
                raise ValueError(f"it holds {bam.format}")
            yield bam
    except _DAMAGE as error:
        raise InputError(f"{path} is truncated, damaged or not BAM: {error}") from error


def _joint_header(paths: Sequence[Path]) -> pysam.AlignmentHeader:
    """One header for all the files. Records give their reference by number, so those lists must agree."""
    lines: dict[str, str] = {}
    references = None
    for path in paths:
        with _opened(path) as bam:
            header = bam.header.copy()
        references = references or (header.references, header.lengths)
        if references != (header.references, header.lengths):
            raise InputError(
                f"{paths[0]} and {path} are not aligned to the same references; split them separately"
            )
        for line in filter(None, str(header).splitlines()):
            kind, *fields = line.split("\t")
            names = (field for field in fields if field.startswith(("ID:", "SN:")) and kind != "@CO")
            lines.setdefault(kind + next(names, line), line)
    if len(paths) == 1:
        return header
    kept = [line for line in lines.values() if not line.startswith("@HD")]
    return pysam.AlignmentHeader.from_text("\n".join(["@HD\tVN:1.6\tSO:unknown", *kept, ""]))


def _record_bounds(content: bytes) -> list[int]:
    """0, and the offset at which each whole record ends."""
    bounds = [0]
    while (start := bounds[-1] + _SIZE.size) <= len(content):
        if (end := start + _SIZE.unpack_from(content, bounds[-1])[0]) > len(content):
            break
        bounds.append(end)
    return bounds


def _ids(record: bytes) -> tuple[bytes, bytes]:
    """The read's name, and its `pi` tag: the id of the read that Dorado cut it from, or else empty."""
    name_bytes, operations, bases = _LENGTHS.unpack_from(record)
    name = record[_LENGTHS.size : _LENGTHS.size + name_bytes - 1]
    at = _LENGTHS.size + name_bytes + 4 * operations + (bases + 1) // 2 + bases
    if record.find(b"piZ", at) < 0:
        return name, b""
    while at < len(record):  # Those bytes may also lie within another tag's value.
        tag, kind, at = record[at : at + 2], record[at + 2], at + 3
        if kind in b"ZH":
            end = record.index(0, at)
            if tag == b"pi":
                return name, record[at:end]
            at = end + 1
        elif kind == ord("B"):
            at += 1 + _SIZE.size + _VALUE_BYTES[record[at]] * _SIZE.unpack_from(record, at + 1)[0]
        else:
            at += _VALUE_BYTES[kind]
    return name, b""


def _compressed(records: bytes) -> bytes:
    """As BGZF blocks."""
    parts: list[bytes] = []
    for start in range(0, len(records), BGZF_CONTENT_BYTES):
        content = memoryview(records)[start : start + BGZF_CONTENT_BYTES]
        body = isal_zlib.compress(content, COMPRESSION_LEVEL, isal_zlib.MAX_WBITS + 16)[_GZIP_HEADER_BYTES:]
        parts += _BGZF_START, struct.pack("<H", len(_BGZF_START) + len(body) + 1), body
    return b"".join(parts)
