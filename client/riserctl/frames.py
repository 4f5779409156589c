"""Statistics as polars data frames."""

from collections.abc import Sequence

import polars as pl

from riser_protos.v1 import monitor_pb2 as api

COUNTS = ("reads", "kept", "ejected", "eject_failed", "eject_unanswered", "would_eject")
CALLS = ("on_target", "off_target", "undecided")
COUNT_TYPES = dict.fromkeys((*COUNTS, *CALLS), pl.Int64())
RATIOS = [f"{ratio}{end}" for ratio in ("share_ratio", "yield_ratio") for end in ("", "_low", "_high")]
KEY_TYPES: dict[str, dict[str, pl.DataType]] = {
    "time": {"time": pl.Int64()},
    "revision": {"revision": pl.Int64()},
    "group": {"group": pl.String(), "target": pl.String()},
    "barcode": {"barcode": pl.String()},
    "class": {"leaf": pl.String()},
}


def group_frame(stats: api.Stats) -> pl.DataFrame:
    schema = {
        **KEY_TYPES["group"],
        **dict.fromkeys(("channels", "active_channels"), pl.Int64()),
        **COUNT_TYPES,
        **dict.fromkeys(("control_share", "kept_share", *RATIOS), pl.Float64()),
    }
    rows = []
    for entry in stats.groups:
        group, found = entry.group, entry.enrichment
        shares = (found.control_share, found.kept_share) if found.basis else (None, None)
        enrichment = *shares, *_with_interval(found.share_ratio), *_with_interval(found.yield_ratio)
        sizes = group.channel_count, entry.active_channels
        rows.append((group.name, group.target, *sizes, *_counts(entry.counts), *enrichment))
    return pl.DataFrame(rows, schema, orient="row")


def row_frame(stats: api.Stats, by: Sequence[str]) -> pl.DataFrame:
    keys = {name: kind for key in by for name, kind in KEY_TYPES[key.lower()].items()}
    rows = [(*(getattr(row, name) for name in keys), *_counts(row.counts)) for row in stats.rows]
    frame = pl.DataFrame(rows, keys | COUNT_TYPES, orient="row")
    if "time" in keys:
        return frame.with_columns((pl.col("time") * 10**6).cast(pl.Datetime("us", "UTC")))
    return frame


def _with_interval(estimate: api.Estimate) -> tuple[float | None, ...]:
    return (estimate.value, estimate.low, estimate.high) if estimate.ListFields() else (None, None, None)


def _counts(counts: api.Counts) -> list[int]:
    return [*(getattr(counts, name) for name in COUNTS), *(counts.calls.get(call, 0) for call in CALLS)]
