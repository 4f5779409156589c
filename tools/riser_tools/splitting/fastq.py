"""FASTQ of four lines to a record, copied byte for byte. If any input is gzipped, so are the outputs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from isal import igzip

from riser_models.arrays import Bools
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

# Dorado and `samtools fastq -T` write SAM tags; MinKNOW and Guppy write fields.
_PARENT = re.compile(rb"\s(?:pi:Z:|parent_read_id=)(\S+)")
_READ_ID = re.compile(rb"@(\S+)")


class FastqSplitter(Splitter):
    def __init__(self, paths: Sequence[Path], router: Router) -> None:
        self._paths, self._router = paths, router
        self._gzipped = any(map(_is_gzipped, paths))
        self.suffix = ".fastq.gz" if self._gzipped else ".fastq"

    def pieces(self) -> Iterator[Block]:
        for path in self._paths:
            try:
                yield from _blocks(path)
            except DAMAGE as error:
                raise InputError(f"{path} is truncated or damaged: {error}") from error

    def split(self, block: Block) -> dict[int, Records]:
        text = block.content
        line_starts = [0, *(np.flatnonzero(_line_ends(text)) + 1).tolist()]
        records, read_ids, parent_ids = [], [], []
        for line in range(0, len(line_starts) - 1, 4):
            start, bases, plus, qualities, end = line_starts[line : line + 5]
            named = _READ_ID.match(text, start)
            same_length = plus - bases == end - qualities
            same_length = same_length or len(text[bases:plus].rstrip()) == len(text[qualities:end].rstrip())
            if named and same_length and text.startswith(b"+", plus):
                parent = _PARENT.search(text, named.end(), bases)
                records.append(text[start:end])
                read_ids.append(named[1])
                parent_ids.append(parent[1] if parent else b"")
            elif text[start:end].strip():
                raise InputError(
                    f"{block.path}, line {4 * block.records_before + line + 1}: cut short, or not a FASTQ "
                    "record of four lines with a quality for each base"
                )
        grouped = by_output(records, self._router.route(read_ids, parent_ids))
        return {
            output: Records(len(group), self._compressed(b"".join(group)))
            for output, group in grouped.items()
        }

    def _compressed(self, text: bytes) -> bytes:
        return igzip.compress(text, COMPRESSION_LEVEL, mtime=0) if self._gzipped else text


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _line_ends(text: bytes) -> Bools:
    return np.equal(np.frombuffer(text, np.uint8), ord("\n"))


def _blocks(path: Path) -> Iterator[Block]:
    """Blocks of a multiple of four lines. The last is padded with empty lines if the file is cut short."""
    records_before = 0
    with igzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
        while content := file.read(BLOCK_BYTES):
            line_count = int(np.count_nonzero(_line_ends(content)))
            rest = [file.readline() for _ in range(4 - line_count % 4)]
            ended = (line if line.endswith(b"\n") else line + b"\n" for line in rest)
            yield Block(path, records_before, b"".join([content, *ended]))
            records_before += line_count // 4 + 1
