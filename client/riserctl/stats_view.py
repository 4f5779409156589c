"""Statistics as tables and sentences, for terminals and notebooks alike."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from riser_protos.v1 import monitor_pb2 as api
from riserctl.text import Row, local_time, table

COUNT_HEADER = ("reads", "kept", "ejected", "failed", "unanswered", "would eject", "kept bases")
ENRICHMENT_TITLE = "Effect so far, with 95% intervals (riser report checks it against basecalls)"
BASES_NOTE = "Kept bases are estimated (~), from how long a sample of the kept reads took."
BASE_UNITS = (("Gb", 1e9), ("Mb", 1e6), ("kb", 1e3))


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[Row]


def stats_lines(stats: api.Stats) -> Iterator[str]:
    yield heading(stats)
    for title, header, rows in tables(stats):
        yield from ("", *filter(None, [title]), *table(header, rows))
    if lines := remarks(stats):
        yield from ("", *lines)


def heading(stats: api.Stats) -> str:
    if not stats.run_id:
        return f"No run has been seen yet{stats.position and ' on '}{stats.position}."
    window = {"from": stats.since, "to": stats.until}
    ends = [f"{word} {local_time(moment)}" for word, moment in window.items() if moment]
    return ", ".join([stats.position, f"run {stats.run_id}", f"revision {stats.revision}", *ends])


def tables(stats: api.Stats) -> list[Table]:
    """The tables that are not empty."""
    every = (group_table(stats), enrichment_table(stats), _breakdown(stats)) if stats.run_id else ()
    return [one for one in every if one.rows]


def group_table(stats: api.Stats) -> Table:
    rows: list[Row] = [
        (one.group.name, one.group.target, one.group.channel_count, one.active_channels, *_counts(one.counts))
        for one in stats.groups
    ]
    channels = sum(one.group.channel_count for one in stats.groups)
    active = sum(one.active_channels for one in stats.groups)
    rows.append(("total", "", channels, active, *_counts(stats.total)))
    return Table("", ("group", "target", "channels", "active", *COUNT_HEADER), rows)


def enrichment_table(stats: api.Stats) -> Table:
    """A row for each group with a target. Where a figure is missing, its cell says why."""
    entries = [entry for entry in stats.groups if entry.group.role == "target"]
    rows: list[Row] = [(one.group.name, one.group.target, _gain(one), _panel_loss(one)) for one in entries]
    header = "group", "target", "reads per channel, against control", "panel reads lost, at least"
    columns = len(header) if any(entry.panel_reads for entry in entries) else -1
    return Table(ENRICHMENT_TITLE, header[:columns], [row[:columns] for row in rows])


def remarks(stats: api.Stats) -> list[str]:
    if not stats.run_id:
        return []
    total, calls, classes = stats.total, Counter[str](), Counter[str]()
    for entry in stats.groups:
        if entry.group.role == "control":  # Elsewhere the model stops before it is sure of the class.
            classes.update(dict(entry.counts.classes))
        elif set(entry.counts.calls) - {"undecided"}:  # A rule of barcodes alone makes no call.
            calls.update(dict(entry.counts.calls))
    breakdowns = {
        "Calls under a target": calls,
        "Reasons": total.reasons,
        "Likeliest classes on control channels": classes,
        "Barcodes": total.barcodes,
    }
    return [
        *stats.notes,
        *([BASES_NOTE] if total.HasField("kept_bases") else []),
        *(f"{title}: {largest_first(one)}" for title, one in breakdowns.items() if one),
        *latency_lines(stats),
    ]


def latency_lines(stats: api.Stats) -> list[str]:
    lines = []
    if stats.HasField("latency_p50_ms"):
        lines.append(
            f"Latency from chunk to action: p50 {stats.latency_p50_ms:.1f}, p90 {stats.latency_p90_ms:.1f}, "
            f"p99 {stats.latency_p99_ms:.1f}, max {stats.latency_max_ms:.1f} ms; "
            f"lag {stats.lag_seconds:.2f} s"
        )
    if stats.chunks_shed or stats.rows_lost:
        lines.append(
            f"Overload: {stats.chunks_shed:,} chunks skipped, {stats.rows_lost:,} reads not in the journal"
        )
    return lines


def largest_first(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{name} {count:,}" for name, count in ranked)


def _breakdown(stats: api.Stats) -> Table:
    """The table that `by` asks for."""
    keys = [field.name for row in stats.rows[:1] for field, _ in row.ListFields() if field.name != "counts"]
    rows: list[Row] = [(*(_key_cell(row, key) for key in keys), *_counts(row.counts)) for row in stats.rows]
    return Table("", (*("class" if key == "leaf" else key for key in keys), *COUNT_HEADER), rows)


def _key_cell(row: api.StatsRow, key: str) -> str:
    return local_time(row.time) if key == "time" else str(getattr(row, key)) or "-"


def _counts(counts: api.Counts) -> Row:
    asked = counts.ejected, counts.eject_failed, counts.eject_unanswered
    return counts.reads, counts.kept, *asked, counts.would_eject, _bases(counts.kept_bases.value)


def _bases(bases: float) -> str:
    """Two digits, which is all that the estimate is good for."""
    rounded = float(f"{bases:.2g}")
    return next((f"~{rounded / size:g} {unit}" for unit, size in BASE_UNITS if rounded >= size), "-")


def _gain(entry: api.GroupStats) -> str:
    ratio = entry.enrichment.yield_ratio
    return entry.no_enrichment or f"{ratio.value:.2f}x ({ratio.low:.2f}-{ratio.high:.2f})"


def _panel_loss(entry: api.GroupStats) -> str:
    if not entry.HasField("panel_loss"):
        return "too few matches" if entry.panel_reads else "-"
    loss = entry.panel_loss
    return f"{loss.value:.1%} ({100 * loss.low:.1f}-{100 * loss.high:.1f})"
