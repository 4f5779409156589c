"""Reads SLOW5 and BLOW5.

pyslow5 can seek only by writing an index beside the input, and takes a truncated file for a short one.
So records are located here, and each part is handed to it as a small file of its own. They are
unpacked first, since pyslow5 is often built without zstd.
"""

import codecs
import itertools
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import pyslow5

from riser_models.io.repeats import Keys, keys_of_ids
from riser_models.signal_files.reads import BadRead, Part, RunTags, SignalRead

DAMAGE = (RuntimeError, ValueError, LookupError, MemoryError, ZeroDivisionError)
BINARY_START, BINARY_END = b"BLOW5\x01", b"5WOLB"
COMPRESSION_AT, HEADER_SIZE_AT = 9, 64
ZLIB, ZSTD = 1, 2
ID_WITHIN_BYTES = 256


def split(path: Path, part_reads: int) -> Iterator[tuple[Part, Keys]]:
    with path.open("rb") as file:
        header = _read_header(file)
        records = _records(file, header, ID_WITHIN_BYTES)
        start = file.tell()
        # A record that cannot be unpacked has no id, and is no repeat of another such record.
        read_ids = (_read_id(record, header) or f"{path}:{file.tell()}" for record in records)
        while len(keys := keys_of_ids(itertools.islice(read_ids, part_reads))):
            yield Part(path, start, file.tell(), len(keys)), keys
            start = file.tell()


def read(part: Part, max_samples: int | None) -> Iterator[SignalRead | BadRead]:
    with part.path.open("rb") as source:
        header = _read_header(source)
        source.seek(part.start)
        records = list(itertools.islice(_records(source, header), part.read_count))
    done = 0
    while done < len(records):  # pyslow5 stops at a bad record, so it starts again after each one.
        for signal_read in _decode(header, list(itertools.takewhile(bool, records[done:])), max_samples):
            done += 1
            yield signal_read
        if done < len(records):
            read_id = _read_id(records[done], header) or f"{done + 1} after byte {part.start}"
            yield BadRead(read_id, "its record is damaged")
            done += 1


def _decode(header: bytes, records: list[bytes], max_samples: int | None) -> Iterator[SignalRead]:
    binary = header.startswith(BINARY_START)
    with tempfile.NamedTemporaryFile(suffix=".blow5" if binary else ".slow5") as excerpt:
        if binary:
            excerpt.write(header[:COMPRESSION_AT] + b"\0" + header[COMPRESSION_AT + 1 :])
            excerpt.writelines(piece for one in records for piece in (len(one).to_bytes(8, "little"), one))
            excerpt.write(BINARY_END)
        else:
            excerpt.writelines([header, *records])
        excerpt.flush()
        file = pyslow5.Open(excerpt.name, "r")
    try:
        runs = [_run_tags(file, group) for group in range(file.get_num_read_groups())]
        wanted = [name for name in ("channel_number", "start_time") if name in (file.get_aux_names() or ())]
        with suppress(*DAMAGE):
            for record in file.seq_reads(aux=wanted or None):
                yield _signal_read(record, runs[record["read_group"]], max_samples)
    finally:
        file.close()


def _signal_read(record: dict[str, Any], run: RunTags, max_samples: int | None) -> SignalRead:
    return SignalRead(
        read_id=record["read_id"],
        channel=int(str(record.get("channel_number") or "").strip(".") or 0),
        start_sample=int(record.get("start_time") or 0),
        kit=run.kit,
        sample_rate_hz=record["sampling_rate"],
        offset=record["offset"],
        scale=record["range"] / record["digitisation"],
        adc=record["signal"][:max_samples].copy(),
        synthetic=run.synthetic,
        other_kit=run.other_kit,
    )


def _run_tags(file: pyslow5.Open, group: int) -> RunTags:
    names = set(file.get_header_names() or ()) & RunTags.TAGS
    return RunTags.from_tags({name: file.get_header_value(name, group) for name in names})


def _read_header(file: BinaryIO) -> bytes:
    header = file.read(HEADER_SIZE_AT + 4)
    if header.startswith(BINARY_START):
        return header + file.read(int.from_bytes(header[HEADER_SIZE_AT:], "little"))
    if not header.removeprefix(codecs.BOM_UTF8).startswith(b"#slow5_version"):
        raise ValueError("it does not start with a header")
    file.seek(0)
    lines = []
    for line in file:
        lines.append(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") + b"\n")
        if line.startswith(b"#read_id"):
            return b"".join(lines)
    raise ValueError("it ends inside its header")


def _records(file: BinaryIO, header: bytes, first_bytes: int | None = None) -> Iterator[bytes]:
    """Each record from here on, unpacked, or at least its `first_bytes`. Empty if it cannot be unpacked."""
    if not header.startswith(BINARY_START):
        for line in filter(bytes.strip, file):
            if not line.endswith(b"\n") and not _is_whole(line, header):
                raise ValueError("it ends inside a record")
            yield line.rstrip(b"\r\n") + b"\n"
        return
    last = os.fstat(file.fileno()).st_size - len(BINARY_END)
    compression = header[COMPRESSION_AT]
    while file.tell() < last:
        size = int.from_bytes(file.read(8), "little")
        if (end := file.tell() + size) > last:
            raise ValueError("it ends inside a record")
        # The tables at the start of a zlib stream take under 1 KiB. zstd unpacks only whole blocks.
        packed = file.read(min(size, first_bytes + 1024) if first_bytes and compression != ZSTD else size)
        file.seek(end)
        yield _unpacked(packed, compression, first_bytes)
    if file.read() != BINARY_END:
        raise ValueError("its end marker is missing")


def _is_whole(line: bytes, header: bytes) -> bool:
    """For a last line that an editor left without a line end."""
    cells = line.split(b"\t")
    if len(cells) != len(header.splitlines()[-1].split(b"\t")):
        return False
    sample_count, signal = cells[6:8]
    return signal.count(b",") + 1 == int(sample_count)


def _unpacked(packed: bytes, compression: int, first_bytes: int | None) -> bytes:
    with suppress(zlib.error, OSError):
        if compression == ZSTD:
            import pyarrow as pa

            return bytes(pa.CompressedInputStream(pa.py_buffer(packed), "zstd").read(first_bytes))
        if compression == ZLIB:
            return (
                zlib.decompressobj().decompress(packed, first_bytes)
                if first_bytes
                else zlib.decompress(packed)
            )
        return packed
    return b""


def _read_id(record: bytes, header: bytes) -> str:
    length = int.from_bytes(record[:2], "little") if header.startswith(BINARY_START) else None
    read_id = record[:ID_WITHIN_BYTES].partition(b"\t")[0] if length is None else record[2 : 2 + length]
    return read_id.decode(errors="replace")
