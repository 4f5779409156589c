"""Splits BAM, SAM and CRAM into BAM. BGZF blocks can be concatenated, so each thread compresses its own."""

import itertools
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import pysam
from isal import igzip, isal_zlib

from riser_models.arrays import Bools
from riser_models.errors import InputError
from riser_models.io.alignment_files import all_records, open_alignments
from riser_models.io.repeats import keys_of_uuids
from riser_models.io.skipping import from_each_file
from riser_tools.splitting import bam_records
from riser_tools.splitting.bam_records import SampleTagger, ids_of, record_bounds
from riser_tools.splitting.columns import keys_of
from riser_tools.splitting.routing import Router
from riser_tools.splitting.splitter import (
    BLOCK_BYTES,
    COMPRESSION_LEVEL,
    DAMAGE,
    Block,
    Outcome,
    Records,
    Splitter,
    by_output,
)

EOF_MARKER_BYTES = 28
BGZF_CONTENT_BYTES = 0xFF00  # As in htslib, so that a block fits in 64 KiB even if it will not compress.
# A gzip header with the extra field "BC", to be followed by the block's size minus one.
_BGZF_START = bytes.fromhex("1f8b0804 00000000 00ff 0600 4243 0200")
_GZIP_HEADER_BYTES = 10
CONVERTED_RECORDS = 20_000  # SAM and CRAM pass through a temporary BAM, this many records at a time.


class BamSplitter(Splitter):
    suffix = ".bam"

    def __init__(self, paths: Sequence[Path], router: Router) -> None:
        self._router = router
        self._header, self._paths = _joint_header(from_each_file(paths, _header))
        self._lines = list(filter(None, str(self._header).splitlines()))
        self._tagger_of = cache(self._make_tagger)
        self.footer = _empty_bam(self._header)[-EOF_MARKER_BYTES:]

    def header_of(self, output: int) -> bytes:
        header = self._header
        if tagger := self._tagger_of(output):
            header = pysam.AlignmentHeader.from_text("\n".join([*tagger.header_lines, ""]))
        return _empty_bam(header)[:-EOF_MARKER_BYTES]

    def tasks(self) -> Iterator[Block]:
        return from_each_file(self._paths, _blocks)

    def split(self, block: Block, wanted: Bools | None = None) -> Outcome:
        records, parent_ids, faults = [], [], []
        names: list[bytes] = []
        sharing_names: dict[int, bytes] = {}
        for number, (start, end) in enumerate(
            itertools.pairwise(record_bounds(block.content)), block.before + 1
        ):
            record = block.content[start:end]
            try:
                name, parent_id, tags_at, shares_name = ids_of(record)
            except bam_records.DAMAGE:
                faults.append(f"{block.path}: record {number:,} is damaged")
                continue
            if shares_name:
                sharing_names[len(names)] = record
            records.append((record, tags_at))
            names.append(name)
            parent_ids.append(parent_id)
        keys = keys_of(names)
        grouped = by_output(records, self._router.route(keys, parent_ids), wanted)
        try:
            packed = {
                output: Records(len(group), self._packed(output, group)) for output, group in grouped.items()
            }
        except bam_records.DAMAGE as error:
            raise InputError(f"{block.path} has damaged tags after record {block.before:,}") from error
        # A read's further alignments share its name, so they count as repeats only if every byte is the same.
        keys = keys.copy()
        keys[list(sharing_names)] = keys_of(sharing_names.values())
        return Outcome(block, packed, keys_of_uuids(keys.tobytes()), faults)

    def _packed(self, output: int, records: Sequence[tuple[bytes, int]]) -> bytes:
        tagger = self._tagger_of(output)
        return _compressed(
            b"".join(itertools.starmap(tagger, records) if tagger else (one for one, _ in records))
        )

    def _make_tagger(self, output: int) -> SampleTagger | None:
        sample = self._router.sample_of(output)
        return sample and SampleTagger(sample, self._lines)


def _header(path: Path) -> Iterator[tuple[Path, pysam.AlignmentHeader]]:
    with open_alignments(path, with_bases=False) as file:
        yield path, file.header.copy()


def _blocks(path: Path) -> Iterator[Block]:
    records_before = 0
    for content, count in _contents(path):
        yield Block(path, records_before, content)
        records_before += count


def _contents(path: Path) -> Iterator[tuple[bytes, int]]:
    """Stretches of whole, uncompressed BAM records, each with the count of its records."""
    with open_alignments(path) as source:
        if source.is_bam:
            yield from _unpacked(path, source.tell())
            return
        records = all_records(source)
        for first in records:
            with tempfile.NamedTemporaryFile() as scratch:
                with pysam.AlignmentFile(scratch.name, "wb0", header=source.header) as bam:
                    for record in itertools.chain([first], itertools.islice(records, CONVERTED_RECORDS)):
                        bam.write(record)
                yield from _contents(Path(scratch.name))


def _unpacked(path: Path, virtual_offset: int) -> Iterator[tuple[bytes, int]]:
    block_start, header_bytes = divmod(virtual_offset, 2**16)
    with path.open("rb") as packed, igzip.open(packed) as file:
        packed.seek(block_start)
        try:
            file.read(header_bytes)
            content = b""
            while more := file.read(BLOCK_BYTES):
                content += more
                bounds = record_bounds(content)
                if bounds[-1]:
                    yield content[: bounds[-1]], len(bounds) - 1
                content = content[bounds[-1] :]
        except DAMAGE as error:
            raise ValueError(error) from error
    if content:
        raise ValueError("its last record is cut short")


def _empty_bam(header: pysam.AlignmentHeader) -> bytes:
    with tempfile.NamedTemporaryFile() as scratch:
        pysam.AlignmentFile(scratch.name, "wb", header=header).close()
        return scratch.read()


def _joint_header(
    headers: Iterable[tuple[Path, pysam.AlignmentHeader]],
) -> tuple[pysam.AlignmentHeader, list[Path]]:
    """A header for all the files, and their paths. Records give references by number, so those must agree."""
    lines: dict[str, str] = {}
    paths: list[Path] = []
    first_aligned_to: dict[object, Path] = {}
    for path, header in headers:
        paths.append(path)
        if header.nreferences:
            first_aligned_to.setdefault((header.references, header.lengths), path)
        if len(first_aligned_to) > 1:
            both = " and ".join(map(str, first_aligned_to.values()))
            raise InputError(f"{both} are not aligned to the same references; split them separately")
        for line in filter(None, str(header).splitlines()):
            kind, *fields = line.split("\t")
            names = (field for field in fields if field.startswith(("ID:", "SN:")) and kind != "@CO")
            lines.setdefault(kind + next(names, line), line)
    if len(paths) == 1:
        return header, paths
    kept = [line for line in lines.values() if not line.startswith("@HD")]
    return pysam.AlignmentHeader.from_text("\n".join(["@HD\tVN:1.6\tSO:unknown", *kept, ""])), paths


def _compressed(records: bytes) -> bytes:
    """Compress into BGZF, the gzip blocks that a BAM file consists of."""
    parts: list[bytes] = []
    for start in range(0, len(records), BGZF_CONTENT_BYTES):
        content = memoryview(records)[start : start + BGZF_CONTENT_BYTES]
        body = isal_zlib.compress(content, COMPRESSION_LEVEL, isal_zlib.MAX_WBITS + 16)[_GZIP_HEADER_BYTES:]
        parts += _BGZF_START, struct.pack("<H", len(_BGZF_START) + len(body) + 1), body
    return b"".join(parts)
