"""Statistics as polars data frames."""

from collections.abc import Sequence

import polars as pl

from riser_protos.v1 import monitor_pb2 as api

COUNTS = ("reads", "kept", "ejected", "eject_failed", "eject_unanswered", "would_eject")
CALLS = ("on_target", "off_target", "undecided")
COUNT_TYPES = dict.fromkeys((*COUNTS, *CALLS), pl.Int64())
KEY_TYPES: dict[str, dict[str, pl.DataType]] = {
    "time": {"time": pl.Int64()},
    "revision": {"revision": pl.Int64()},
    "group": {"group": pl.String(), "target": pl.String()},
    "barcode": {"barcode": pl.String()},
    "class": {"leaf": pl.String()},
    "gene": {"gene": pl.String()},
}


def group_frame(stats: api.Stats) -> pl.DataFrame:
    schema = {
        **KEY_TYPES["group"],
        **dict.fromkeys(("channels", "active_channels"), pl.Int64()),
        **COUNT_TYPES,
        **_estimate_types("kept_bases", "yield_ratio", "panel_loss"),
    }
    rows = []
    for entry in stats.groups:
        group = entry.group
        effects = *_with_interval(entry.enrichment.yield_ratio), *_with_interval(entry.panel_loss)
        sizes = group.channel_count, entry.active_channels
        rows.append((group.name, group.target, *sizes, *_counts(entry.counts), *effects))
    return pl.DataFrame(rows, schema, orient="row")


def row_frame(stats: api.Stats, by: Sequence[str]) -> pl.DataFrame:
    keys = {name: kind for key in by for name, kind in KEY_TYPES[key.lower()].items()}
    rows = [(*(getattr(row, name) for name in keys), *_counts(row.counts)) for row in stats.rows]
    frame = pl.DataFrame(rows, keys | COUNT_TYPES | _estimate_types("kept_bases"), orient="row")
    if "time" in keys:
        return frame.with_columns((pl.col("time") * 10**6).cast(pl.Datetime("us", "UTC")))
    return frame


def _estimate_types(*names: str) -> dict[str, pl.DataType]:
    return {f"{name}{end}": pl.Float64() for name in names for end in ("", "_low", "_high")}


def _with_interval(estimate: api.Estimate) -> tuple[float | None, ...]:
    return (estimate.value, estimate.low, estimate.high) if estimate.ListFields() else (None, None, None)


def _counts(counts: api.Counts) -> list[float | None]:
    calls = (counts.calls.get(call, 0) for call in CALLS)
    return [*(getattr(counts, name) for name in COUNTS), *calls, *_with_interval(counts.kept_bases)]
