"""Messages as dictionaries, and tables and times as text."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

Row = Sequence[str | int]


def as_dict(message: Message) -> dict[str, Any]:
    """Every field under its name in the `.proto` file, with None for one that is absent.

    Protobuf's own conversion would turn every 64-bit count into a string.
    """
    return {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else _plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return as_dict(value)
    if isinstance(value, Mapping):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def table(header: Sequence[str], rows: Sequence[Row], indent: str = "") -> list[str]:
    """Aligned columns, with numbers to the right."""
    cells = [header, *([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in (rows[0] if rows else header)]
    line = indent + "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [line.format(*row).rstrip() for row in cells]


def local_time(seconds: float, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(pattern, time.localtime(seconds))
