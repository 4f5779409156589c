"""Reads and edits BAM records as bytes, which is several times faster than through pysam."""

import struct
from collections.abc import Collection

from riser_tools.splitting.routing import Sample

_SIZE = struct.Struct("<I")
# The lengths of the name and the CIGAR, the flags and the length of the sequence, out of the fixed fields.
_FIXED = struct.Struct("<12xB3xHHI12x")
_SHARES_ITS_NAME = 0x901  # Paired, secondary or supplementary.
_VALUE_BYTES = dict(zip(b"AcCsSiIf", (1, 1, 1, 2, 2, 4, 4, 4), strict=True))
DAMAGE = (struct.error, LookupError, ValueError)  # What parsing a damaged record can raise.


def record_bounds(content: bytes) -> list[int]:
    """0, and the offset at which each whole record ends."""
    bounds = [0]
    while (start := bounds[-1] + _SIZE.size) <= len(content):
        if (end := start + _SIZE.unpack_from(content, bounds[-1])[0]) > len(content):
            break
        bounds.append(end)
    return bounds


def ids_of(record: bytes) -> tuple[bytes, bytes, int, bool]:
    """A record's name, parent id (`pi` tag, or empty), offset of its tags, and whether it shares its name."""
    name_bytes, operations, flags, bases = _FIXED.unpack_from(record)
    name = record[_FIXED.size : _FIXED.size + name_bytes - 1]
    tags_at = _FIXED.size + name_bytes + 4 * operations + (bases + 1) // 2 + bases
    if tags_at > len(record):
        raise ValueError("its fields overrun it")
    start, end = _text_tag(record, tags_at, b"piZ")
    return name, record[start + 3 : end - 1], tags_at, bool(flags & _SHARES_ITS_NAME)


class SampleTagger:
    """Marks one sample's records and read groups, as Dorado does: `SM` is the barcode, `al` the sample."""

    def __init__(self, sample: Sample, header_lines: Collection[str]) -> None:
        groups = [_fields(line) for line in header_lines if line.startswith("@RG")]
        self._new_tags: dict[bytes, bytes] = {}  # Whole RG tags, by the old one. Empty stands for no tag.
        lines = {}
        for group in groups or [{}]:
            old = group.get("ID", "")
            new = f"{old.removesuffix(f'_{sample.name}')}_{sample.name}" if old else sample.name
            self._new_tags[_encoded("RG", old) if old else b""] = _encoded("RG", new)
            # The sequence and kit of a barcode that the basecaller called no longer hold.
            stale = () if group.get("SM") == sample.barcode else ("BC", "bk")
            fields = group | {"ID": new, "SM": sample.barcode, "al": sample.name}
            lines[new] = "\t".join(["@RG", *(f"{key}:{fields[key]}" for key in fields if key not in stale)])
        self.header_lines = [*(line for line in header_lines if not line.startswith("@RG")), *lines.values()]
        self._barcode_tag = _encoded("BC", sample.barcode)

    def __call__(self, record: bytes, tags_at: int) -> bytes:
        start, end = _text_tag(record, tags_at, b"BCZ")
        if start < end:
            record = record[:start] + record[end:]
        # Finding a known group's whole tag is as sure as walking through the tags, and much faster.
        start = record.rfind(b"RGZ", tags_at)
        end = record.find(0, start) + 1
        if start < 0 or record[start:end] not in self._new_tags:
            start, end = _text_tag(record, tags_at, b"RGZ")
        old = record[start:end]
        body = b"".join(
            (record[_SIZE.size : start], self._new_tags.get(old, old), record[end:], self._barcode_tag)
        )
        return _SIZE.pack(len(body)) + body


def _text_tag(record: bytes, at: int, wanted: bytes) -> tuple[int, int]:
    """Where the tag with this name and type starts and ends. Both are the record's end if it has none."""
    if record.find(wanted, at) >= 0:
        while (start := at) < len(record):  # Those bytes may also lie within another tag's value.
            kind, at = record[at + 2], at + 3
            if kind in b"ZH":
                at = record.index(0, at) + 1
                if record.startswith(wanted, start):
                    return start, at
            elif kind == ord("B"):
                at += 1 + _SIZE.size + _VALUE_BYTES[record[at]] * _SIZE.unpack_from(record, at + 1)[0]
            else:
                at += _VALUE_BYTES[kind]
    return len(record), len(record)


def _fields(line: str) -> dict[str, str]:
    return {field[:2]: field[3:] for field in line.split("\t")[1:]}


def _encoded(tag: str, text: str) -> bytes:
    return f"{tag}Z{text}\0".encode()
