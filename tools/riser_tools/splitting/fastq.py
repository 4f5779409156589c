"""FASTQ of four lines to a record, copied byte for byte. If any input is gzipped, so are the outputs."""

import codecs
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from isal import igzip

from riser_models.arrays import Bools
from riser_models.errors import InputError
from riser_models.io.repeats import keys_of_uuids
from riser_models.io.skipping import from_each_file
from riser_models.io.text_files import is_gzipped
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

# Dorado and `samtools fastq -T` write SAM tags; MinKNOW and Guppy write fields.
_PARENT = re.compile(rb"\s(?:pi:Z:|parent_read_id=)(\S+)")
_READ_ID = re.compile(rb"@(\S+)")
MAX_LINES_TO_RECORD_END = 8


class FastqSplitter(Splitter):
    def __init__(self, paths: Sequence[Path], router: Router) -> None:
        self._paths, self._router = paths, router
        self._gzipped = any(path.suffix.lower() == ".gz" for path in paths)
        self.suffix = ".fastq.gz" if self._gzipped else ".fastq"

    def tasks(self) -> Iterator[Block]:
        return from_each_file(self._paths, _blocks)

    def split(self, block: Block, wanted: Bools | None = None) -> Outcome:
        text = block.content
        line_starts = [0, *(np.flatnonzero(_line_ends(text)) + 1).tolist()]
        line_count = len(line_starts) - 1
        line_starts += [len(text)] * 3
        records, read_ids, parent_ids, faults = [], [], [], []
        line, in_fault = 0, False
        while line < line_count:
            start, bases, plus, qualities, end = line_starts[line : line + 5]
            named = _READ_ID.match(text, start)
            same_length = plus - bases == end - qualities
            same_length = same_length or len(text[bases:plus].rstrip()) == len(text[qualities:end].rstrip())
            if named and same_length and text.startswith(b"+", plus) and line + 4 <= line_count:
                parent = _PARENT.search(text, named.end(), bases)
                records.append(text[start:end])
                read_ids.append(named[1])
                parent_ids.append(parent[1] if parent else b"")
                line, in_fault = line + 4, False
                continue
            line += 1
            if not in_fault and text[start:bases].strip():
                in_fault = True
                faults.append(
                    f"{block.path}, line {block.before + line}: cut short, or not a FASTQ record of four "
                    "lines with a quality for each base"
                )
        keys = keys_of(read_ids)
        grouped = by_output(records, self._router.route(keys, parent_ids), wanted)
        packed = {
            output: Records(len(group), self._compressed(b"".join(group)))
            for output, group in grouped.items()
        }
        return Outcome(block, packed, keys_of_uuids(keys.tobytes()), faults)

    def _compressed(self, text: bytes) -> bytes:
        return igzip.compress(text, COMPRESSION_LEVEL, mtime=0) if self._gzipped else text


def _line_ends(text: bytes) -> Bools:
    return np.equal(np.frombuffer(text, np.uint8), ord("\n"))


def _blocks(path: Path) -> Iterator[Block]:
    """Blocks that end with a record. Lines are not counted in fours, since a bad record may lack some."""
    lines_before = 0
    try:
        with path.open("rb") as packed, igzip.open(packed) if is_gzipped(packed, path) else packed as file:
            while content := file.read(BLOCK_BYTES):
                lines = content.removeprefix(codecs.BOM_UTF8).rsplit(b"\n", 4)
                lines[-1] += file.readline().removesuffix(b"\n")
                for _ in range(MAX_LINES_TO_RECORD_END):
                    if _ends_with_record(lines) or not (line := file.readline()):
                        break
                    lines.append(line.removesuffix(b"\n"))
                content = b"\n".join([*lines, b""])
                yield Block(path, lines_before, content)
                lines_before += int(np.count_nonzero(_line_ends(content)))
    except EOFError as error:
        raise InputError(f"{path} is truncated: {error}") from error
    except DAMAGE as error:  # gzip checks only at its end.
        raise InputError(f"{path} is damaged, and any record taken from it may be wrong: {error}") from error


def _ends_with_record(lines: Sequence[bytes]) -> bool:
    """Qualities may start with @ or + too, but bases never do, so these two lines identify a record."""
    return len(lines) >= 4 and lines[-4].startswith(b"@") and lines[-2].startswith(b"+")
