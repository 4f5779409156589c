"""How notebooks show the daemon's answers. Every piece of text is escaped, since users name things."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from google.protobuf.message import Message

from riser_protos.v1 import monitor_pb2
from riserctl import stats_view
from riserctl.text import as_dict, local_time

MAX_ROWS = 100
TIME_FIELDS = ("at", "since", "until", "time")
# MathJax would take text between two dollar signs for a formula.
FRAME = '<div class="tex2jax_ignore mathjax_ignore">{}</div>'


def as_html(message: Message) -> str:
    if not isinstance(message, monitor_pb2.Stats):
        return FRAME.format(_value("", as_dict(message)))
    parts = [f"<p><b>{escape(stats_view.heading(message))}</b></p>"]
    for title, header, rows in stats_view.tables(message):
        parts += [f"<p>{escape(title)}</p>" if title else "", _table(header, rows)]
    return FRAME.format("".join(parts) + f"<p>{'<br>'.join(map(escape, stats_view.remarks(message)))}</p>")


def _value(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        rows = (
            f"<tr>{_cell('th', '', key)}{_cell('td', key, one, numbers='left')}</tr>"
            for key, one in value.items()
            if _is_filled(one)
        )
        return f"<table>{''.join(rows)}</table>"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        header = [key for key in value[0] if any(_is_filled(row[key]) for row in value)]
        if any(isinstance(value[0][key], Mapping) for key in header) and len(value) == 1:
            return _value(name, value[0])
        return _table(header, [[row[key] for key in header] for row in value])
    if isinstance(value, list):
        more = ", ..." if len(value) > MAX_ROWS else ""
        return ", ".join(_value(name, one) for one in value[:MAX_ROWS]) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        is_time = name in TIME_FIELDS or name.endswith("_at")
        return (local_time(value) if value else "") if is_time else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else escape(value or "")


def _table(header: Sequence[str], rows: Sequence[Iterable[Any]]) -> str:
    head = "".join(_cell("th", "", name.replace("_", " ")) for name in header)
    body = "".join(
        f"<tr>{''.join(_cell('td', name, one) for name, one in zip(header, row, strict=True))}</tr>"
        for row in rows[:MAX_ROWS]
    )
    rest = f"<p>and {len(rows) - MAX_ROWS:,} more</p>" if len(rows) > MAX_ROWS else ""
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{rest}"


def _cell(tag: str, name: str, value: Any, numbers: str = "right") -> str:
    side = numbers if type(value) is int else "left"
    return f'<{tag} style="text-align:{side};vertical-align:top">{_value(name, value)}</{tag}>'


def _is_filled(value: Any) -> bool:
    return value not in (None, "", [], {})
