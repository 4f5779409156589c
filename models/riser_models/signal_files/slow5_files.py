"""Reads SLOW5 and BLOW5.

pyslow5 can seek only by writing an index beside the input, and takes a truncated file for a short one.
So records are located here, and each part is handed to it as a small file of its own.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyslow5

from riser_models.signal_files.reads import Part, RunTags, SignalRead

DAMAGE = (RuntimeError, ValueError, KeyError, MemoryError, ZeroDivisionError)
BINARY_START, BINARY_END = b"BLOW5\x01", b"5WOLB"
HEADER_SIZE_AT = 64


def split(path: Path, part_reads: int) -> list[Part]:
    parts = []
    with path.open("rb") as file:
        binary = _read_header(file).startswith(BINARY_START)
        start = stop = file.tell()
        count = 0
        for stop in _binary_record_ends(file) if binary else _text_record_ends(file):
            count += 1
            if count == part_reads:
                parts.append(Part(path, start, stop, count))
                start, count = stop, 0
    return [*parts, Part(path, start, stop, count)] if count else parts


def read(part: Part, max_samples: int | None) -> Iterator[SignalRead]:
    with part.path.open("rb") as source:
        header = _read_header(source)
        binary = header.startswith(BINARY_START)
        source.seek(part.start)
        with tempfile.NamedTemporaryFile(suffix=".blow5" if binary else ".slow5") as excerpt:
            excerpt.writelines([header, source.read(part.stop - part.start), BINARY_END if binary else b""])
            excerpt.flush()
            file = pyslow5.Open(excerpt.name, "r")
    try:
        runs = [_run_tags(file, group) for group in range(file.get_num_read_groups())]
        wanted = [name for name in ("channel_number", "start_time") if name in (file.get_aux_names() or ())]
        count = 0
        for record in file.seq_reads(aux=wanted or None):
            count += 1
            yield _signal_read(record, runs[record["read_group"]], max_samples)
        if count != part.read_count:
            raise ValueError("a record cannot be decoded")
    finally:
        file.close()


def _signal_read(record: dict[str, Any], run: RunTags, max_samples: int | None) -> SignalRead:
    return SignalRead(
        read_id=record["read_id"],
        channel=int(record.get("channel_number") or 0),
        start_sample=int(record.get("start_time") or 0),
        kit=run.kit,
        sample_rate_hz=record["sampling_rate"],
        offset=record["offset"],
        scale=record["range"] / record["digitisation"],
        adc=record["signal"][:max_samples].copy(),
        synthetic=run.synthetic,
    )


def _run_tags(file: pyslow5.Open, group: int) -> RunTags:
    names = set(file.get_header_names() or ()) & RunTags.TAGS
    return RunTags.from_tags({name: file.get_header_value(name, group) for name in names})


def _read_header(file: BinaryIO) -> bytes:
    header = file.read(HEADER_SIZE_AT + 4)
    if header.startswith(BINARY_START):
        return header + file.read(int.from_bytes(header[HEADER_SIZE_AT:], "little"))
    if not header.startswith(b"#slow5_version"):
        raise ValueError("it does not start with a header")
    file.seek(0)
    lines = []
    for line in file:
        lines.append(line)
        if line.startswith(b"#read_id"):
            return b"".join(lines)
    raise ValueError("it ends inside its header")


def _binary_record_ends(file: BinaryIO) -> Iterator[int]:
    last = os.fstat(file.fileno()).st_size - len(BINARY_END)
    while file.tell() < last:
        end = int.from_bytes(file.read(8), "little") + file.tell()
        if end > last:
            raise ValueError("it ends inside a record")
        yield file.seek(end)
    if file.read() != BINARY_END:
        raise ValueError("its end marker is missing")


def _text_record_ends(file: BinaryIO) -> Iterator[int]:
    for line in file:
        if not line.endswith(b"\n"):
            raise ValueError("it ends inside a record")
        if line.strip():
            yield file.tell()
