"""The screen of `riserctl watch`."""

import math
import textwrap
import time
from collections import defaultdict, deque
from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from riser_protos.v1 import control_pb2
from riser_protos.v1 import monitor_pb2 as api
from riserctl import stats_view
from riserctl.client import Client
from riserctl.errors import Unreachable
from riserctl.text import local_time, table

UPDATES_PER_RATE = 10  # Rates are averaged over this many updates.
MAX_GROUP_ROWS = 8
MAX_ALARMS = 4
MAX_BARCODE_LINES = 6
NARROW_HEADER = ("group", "target", "channels", "active", "reads", "ejected", "kept bases")
COLOURS = ("cyan", "yellow", "magenta", "green", "blue", "bright_red", "bright_cyan", "bright_green")
KEPT, EJECTED, SILENT = "o", "x", "."
CLOCK = "%H:%M:%S"


def watch(client: Client, interval_seconds: float, once: bool) -> None:
    """Runs until interrupted. If the daemon goes away meanwhile, it says so and waits for it."""
    console = Console()
    once = once or not console.is_terminal
    histories: dict[str, deque[api.Stats]] = defaultdict(lambda: deque(maxlen=UPDATES_PER_RATE))

    def next_frame() -> Group:
        """The positions share the terminal's height."""
        positions, status, lines = client.stats_by_position(with_channels=True), client.status(), []
        height = max(1, console.height // len(positions))
        for stats in positions:
            histories[stats.position].append(stats)
            lines += screen(histories[stats.position], status, console.width, height)[
                : None if once else height
            ]
        return Group(*lines)

    frame, answered_at = next_frame(), time.time()
    if once:
        console.print(frame, no_wrap=True, overflow="ellipsis")
        return
    with Live(frame, console=console, screen=True, auto_refresh=False) as live:
        while True:
            time.sleep(interval_seconds)
            try:
                live.update(next_frame(), refresh=True)
                answered_at = time.time()
            except Unreachable as error:
                complaint = f"NO ANSWER since {local_time(answered_at, CLOCK)}: {error}"
                live.update(Text(complaint, "bold red"), refresh=True)


def screen(history: Sequence[api.Stats], status: control_pb2.Status, width: int, height: int) -> list[Text]:
    """One position's latest statistics, with rates from earlier ones. The map fills the remaining lines."""
    stats = history[-1]
    own = [one for one in status.positions if one.name == stats.position]
    alarms = [*status.alarms, *(alarm for one in own for alarm in one.alarms)]
    where = f"{stats.position} {stats.state}" if stats.state else "No position"
    lines = [
        Text(f"{where}  revision {stats.revision}  {local_time(stats.at, CLOCK)}  {_rates(history)}", "bold")
    ]
    lines += [Text(f"ALARM {alarm.kind}: {alarm.message}", "bold red") for alarm in alarms[:MAX_ALARMS]]
    if not stats.run_id:
        return [*lines, Text(stats_view.heading(stats))]
    lines += _groups(stats, width)
    enrichment = stats_view.enrichment_table(stats)
    current = {(one.group.name, one.group.target) for one in stats.groups if one.group.channel_count}
    if rows := [(row[0], *row[2:]) for row in enrichment.rows if row[:2] in current][:MAX_GROUP_ROWS]:
        header, *body = table((enrichment.header[0], *enrichment.header[2:]), rows)
        lines += [Text(enrichment.title, "dim"), Text(header, "dim"), *map(Text, body)]
    lines += map(
        Text, [f"Reasons: {stats_view.largest_first(stats.total.reasons)}", *stats_view.latency_lines(stats)]
    )
    lines += _barcodes(stats, width, min(MAX_BARCODE_LINES, height - len(lines) - 1))
    lines += _flow_cell_map(stats, width, height - len(lines))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _groups(stats: api.Stats, width: int) -> list[Text]:
    _, header, rows = stats_view.group_table(stats)
    current = sum(bool(entry.group.channel_count) for entry in stats.groups)
    shown = min(current, MAX_GROUP_ROWS)
    rows = [*rows[:shown], rows[-1]]
    if len(table(header, rows)[0]) > width:
        rows = [[row[header.index(name)] for name in NARROW_HEADER] for row in rows]
        header = NARROW_HEADER
    styles = ["dim", *_group_colours(stats)[:shown], "bold"]
    lines = [Text(line, style) for line, style in zip(table(header, rows), styles, strict=True)]
    if current > shown:
        lines.insert(-1, Text(f"and {current - shown} more groups", "dim"))
    return lines


def _barcodes(stats: api.Stats, width: int, line_count: int) -> list[Text]:
    """Each current group's reads that were not ejected, by barcode. They share the lines under a title."""
    entries = [
        (entry, colour)
        for entry, colour in zip(stats.groups, _group_colours(stats), strict=True)
        if entry.group.channel_count and entry.counts.barcodes
    ][: max(0, line_count)]
    lines = [Text("Reads not ejected, by barcode", "dim")] if entries else []
    for entry, colour in entries:
        ejected = entry.counts.ejected_barcodes
        counts = (
            f"{name}={reads - ejected.get(name, 0):,}"
            for name, reads in sorted(entry.counts.barcodes.items())
        )
        text, most = f"{entry.group.name}: {'  '.join(counts)}", line_count // len(entries)
        lines += [
            Text(line, colour)
            for line in textwrap.wrap(text, max(width, 10), max_lines=most, subsequent_indent="  ")
        ]
    return lines


def _rates(history: Sequence[api.Stats]) -> str:
    last = history[-1]
    first = next(stats for stats in history if stats.run_id == last.run_id)
    if (seconds := last.at - first.at) < 0.1:
        return ""
    reads, ejected = last.total.reads - first.total.reads, last.total.ejected - first.total.ejected
    return f"{reads / seconds:,.0f} reads/s, {ejected / seconds:,.0f} ejected/s"


def _group_colours(stats: api.Stats) -> list[str]:
    targeted = [index for index, entry in enumerate(stats.groups) if entry.group.role != "control"]
    colours = {index: COLOURS[rank % len(COLOURS)] for rank, index in enumerate(targeted)}
    return [colours.get(index, "white") for index in range(len(stats.groups))]


def _flow_cell_map(stats: api.Stats, width: int, height: int) -> list[Text]:
    """A character for each channel, and a key, in at most `height` lines. With less room, a sample."""
    channels, colours = stats.channels, _group_colours(stats)
    if not channels.active or height < 2:
        return []
    columns, rows = _places(channels)
    column_count, row_count = max(columns) + 1, max(rows) + 1
    across, down = math.ceil(column_count / width), math.ceil(row_count / (height - 1))
    gap = " " * (2 * column_count <= width)  # Characters are twice as high as wide.
    marks: dict[tuple[int, int], list[tuple[str, int]]] = defaultdict(list)
    for column, row, group, active, ejected in zip(
        columns, rows, channels.groups, channels.active, channels.ejected, strict=True
    ):
        marks[row // down, column // across].append(
            (SILENT if not active else EJECTED if ejected else KEPT, group)
        )

    lines = [Text() for _ in range(math.ceil(row_count / down))]
    for row, line in enumerate(lines):
        for column in range(math.ceil(column_count / across)):
            here = marks.get((row, column), [(" ", -1)])
            # Vary which of a cell's channels is shown, or one of two interleaved groups would vanish.
            mark, group = here[(row + column) % len(here)]
            line.append(mark + gap, colours[group] if group >= 0 else "")
    scale = f"; 1 channel in {across * down} is shown" if across * down > 1 else ""
    key = f"Latest read: {KEPT} kept, {EJECTED} ejected, {SILENT} none for a minute{scale}"
    return [*lines, Text(key, "dim")]


def _places(channels: api.Channels) -> tuple[list[int], list[int]]:
    """The column and the row of each channel: MinKNOW's layout, or else plain rows."""
    if channels.columns:
        return list(channels.columns), list(channels.rows)
    slots = range(len(channels.active))
    width = math.ceil(math.sqrt(2 * len(slots)))
    return [slot % width for slot in slots], [slot // width for slot in slots]
