"""GetStats. It uses the journal's tallies and never the rows of reads, so a long run costs no more."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from riser_models.errors import InputError
from riser_protos.v1 import monitor_pb2 as api
from riserd.api.monitor.cells import MAX_ROWS, Cells, TimeRange, cells_by_gene, cells_within, requested_range
from riserd.api.monitor.enrichment import add_effects
from riserd.journal.schema import RecordedGroup
from riserd.run import Run

# What a user may break reads down by: the journal's columns, each with its field in a `StatsRow`.
KEYS = {
    "time": {"time": "time"},
    "revision": {"revision": "revision"},
    "group": {"group_name": "group", "target": "target"},
    "barcode": {"barcode": "barcode"},
    "class": {"leaf": "leaf"},
    "gene": {"gene": "gene"},
}
CLASS_NOTE = (
    "A read's class here is the model's likeliest. A rare class that resembles a common one is seldom the "
    "likeliest, so few reads, or none, does not mean that the sample lacks it."
)
LATENCY_PERCENTILES = {
    "latency_p50_ms": 50,
    "latency_p90_ms": 90,
    "latency_p99_ms": 99,
    "latency_max_ms": 100,
}


def get_stats(run: Run | None, request: api.GetStatsRequest) -> api.Stats:
    now = time.time()
    by = _look_up("breakdown", request.by, {key: [key] for key in KEYS})
    within = requested_range(request, "time" in by, now)
    if "gene" in by and within != TimeRange():
        raise InputError("genes are counted by revision and not by time; use --revision, or export the reads")
    stats = api.Stats(total=api.Counts(), at=now, since=within.since, until=within.until)
    if run is None:
        return stats

    cells, step_seconds = cells_within(run.journal, within)
    groups = {number: revision.groups for number, revision in run.journal.revisions.items()}
    all_groups = [group for members in groups.values() for group in members]
    names = _look_up("group", request.groups, {group.name: [group.name] for group in all_groups})

    def selected(cells: Cells) -> Cells:
        cells = cells.only("revision", request.revisions).only("group_name", names)
        return _of_classes_and_barcodes(cells, request, all_groups)

    current = [group for group in groups.get(run.revision.number, ()) if not names or group.name in names]
    _add_groups(stats, chosen := selected(cells), current, all_groups)
    add_effects(stats.groups, cells, groups, run.journal, set(request.revisions))
    if by:
        fields = {name: field for key in KEYS if key in by for name, field in KEYS[key].items()}
        _add_rows(stats, selected(cells_by_gene(run.journal)) if "gene" in by else chosen, fields)
    if request.classes or "class" in by:
        stats.notes.append(CLASS_NOTE)
        if any(group.genes for group in all_groups):
            stats.notes.append("A match by sequence does not set the class. Break down by gene for those.")
    _add_channels(stats, run, current, request.with_channels)
    latencies = run.gauges.latencies_ms(list(LATENCY_PERCENTILES.values()))
    gauges: dict[str, Any] = dict(zip(LATENCY_PERCENTILES, latencies, strict=False))
    stats.MergeFrom(
        api.Stats(
            revision=run.revision.number,
            run_id=run.info.run_id,
            step_seconds=step_seconds,
            lag_seconds=run.gauges.lag_seconds,
            chunks_shed=run.gauges.chunks_shed,
            rows_lost=run.journal.rows_lost,
            **gauges,
        )
    )
    return stats


def _look_up(what: str, asked: Iterable[str], known: Mapping[str, Sequence[str]]) -> set[str]:
    """What these names stand for. A misspelt one is refused, as it would silently count nothing."""
    found: set[str] = set()
    for name in set(asked):
        meanings = [one for key, some in known.items() if key.casefold() == name.casefold() for one in some]
        if not meanings:
            raise InputError(f"unknown {what} {name[:64]!r}; choose from {', '.join(known) or 'nothing'}")
        found.update(meanings)
    return found


def _of_classes_and_barcodes(
    cells: Cells, request: api.GetStatsRequest, groups: Sequence[RecordedGroup]
) -> Cells:
    if request.classes:
        models = {group.model: group for group in groups}.values()
        classes: dict[str, Sequence[str]] = {name: [name] for model in models for name in model.leaves}
        targets = {name: members for model in models for name, members in model.targets.items()}
        cells = cells.only("leaf", _look_up("class", request.classes, classes | targets))
    if request.barcodes:
        barcodes = [*(name for group in groups for name in group.barcodes), *cells.columns["barcode"].values]
        known = {name: [name] for name in barcodes if name}
        cells = cells.only("barcode", _look_up("barcode", request.barcodes, known))
    return cells


def _add_groups(
    stats: api.Stats, cells: Cells, current: Sequence[RecordedGroup], all_groups: Sequence[RecordedGroup]
) -> None:
    """The current groups come first, in the policy's order, and then the earlier ones that had reads."""
    keys, part_of_cell = cells.partition(("group_name", "target"))
    listed = dict.fromkeys([*((group.name, group.target) for group in current), *sorted(keys)])
    entries = {key: stats.groups.add(group={"name": key[0], "target": key[1]}, counts={}) for key in listed}
    for group in (*all_groups, *current):
        if entry := entries.get((group.name, group.target)):
            entry.group.role, entry.group.mode, entry.group.dry_run = group.role, group.mode, group.dry_run
    for entry, group in zip(stats.groups, current, strict=False):
        entry.group.channel_count, entry.group.model = len(group.slots), group.model
    cells.count(part_of_cell, [entries[key].counts for key in keys])
    cells.count(np.zeros_like(part_of_cell), [stats.total])


def _add_rows(stats: api.Stats, cells: Cells, fields: Mapping[str, str]) -> None:
    keys, part_of_cell = cells.partition(list(fields))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    if "gene" in fields:
        reads = np.bincount(part_of_cell, cells.reads).tolist()
        order.sort(key=lambda part: -reads[part])
        if len(keys) > MAX_ROWS:
            stats.notes.append(
                f"These are the {MAX_ROWS:,} largest of {len(keys):,} rows. An export has every match."
            )
        elif not keys:
            stats.notes.append("None of these reads matched a gene. Only a target of sequences names genes.")
    elif len(keys) > MAX_ROWS:
        raise InputError(
            f"that is {len(keys):,} rows, and the limit is {MAX_ROWS:,}; "
            "break down by less, choose a longer step, or export the reads"
        )
    row_of_part = np.argsort(order)[part_of_cell]
    shown = row_of_part < MAX_ROWS
    rows = [
        stats.rows.add(**dict(zip(fields.values(), keys[part], strict=True))) for part in order[:MAX_ROWS]
    ]
    cells.where(shown).count(row_of_part[shown], [row.counts for row in rows])


def _add_channels(stats: api.Stats, run: Run, current: Sequence[RecordedGroup], with_channels: bool) -> None:
    activity, channel_count = run.journal.activity, run.info.channel_count
    active = activity.active(channel_count, stats.at)
    group_of_slot = np.full(channel_count, -1)
    for index, group in enumerate(current):
        group_of_slot[group.slots] = index
        stats.groups[index].active_channels = int(active[group.slots].sum())
    stats.channel_count, stats.active_channels = channel_count, int(active.sum())
    if with_channels:
        if run.info.layout:
            columns, rows = (np.unique(axis, return_inverse=True)[1] for axis in np.array(run.info.layout).T)
            stats.channels.columns.extend(columns.tolist())
            stats.channels.rows.extend(rows.tolist())
        stats.channels.groups.extend(group_of_slot.tolist())
        stats.channels.active.extend(active.tolist())
        stats.channels.ejected.extend(activity.last_ejected[:channel_count])
