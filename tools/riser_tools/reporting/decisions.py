"""Tables of one run's decisions, channels and pores. The column `condition` holds numbers, not labels.

`members`, from `runs.divide`, gives the condition of each channel in each policy revision.
"""

import json

import polars as pl

from riser_tools.reporting.runs import ReportedRun
from riser_tools.reporting.scan import (
    DECISION_STEPS_PER_SECOND,
    EJECTED,
    EJECTION_FAILED,
    PERIOD,
    WOULD_EJECT,
    Tallies,
)

READS = pl.col("reads").sum()
EJECTIONS = pl.col("reads").filter(pl.col("outcome") == EJECTED).sum()
# As in `riserctl stats`: the reads that riserd did not ask to eject.
KEPT_READS = pl.col("reads").filter(~pl.col("outcome").is_in([EJECTED, EJECTION_FAILED])).sum()


def exposure_of(tallies: Tallies, members: pl.DataFrame) -> pl.DataFrame:
    """The `seconds` and `reads` of each live channel in each period.

    A channel is live if it gave a read at any time in the run, so a pore that ejections kill still counts.
    """
    live = members.join(tallies.cells.select("channel").unique(), on="channel", how="semi")
    keys = *PERIOD, "condition", "channel"
    seconds = live.join(tallies.periods, on="revision").select(*keys, "seconds")
    reads = tallies.cells.group_by(keys).agg(READS)
    return seconds.join(reads, on=keys, how="left").with_columns(pl.col("reads").fill_null(0))


def conditions(tallies: Tallies, members: pl.DataFrame, exposure: pl.DataFrame) -> pl.DataFrame:
    outcome = pl.col("outcome")
    counts = tallies.outcomes.group_by("condition").agg(
        reads=READS,
        kept=KEPT_READS,
        ejected=EJECTIONS,
        not_confirmed=pl.col("reads").filter(outcome == EJECTION_FAILED).sum(),
        would_eject=pl.col("reads").filter(outcome == WOULD_EJECT).sum(),
    )
    # Control channels are everywhere until a target is set, so take the longest revision's sizes.
    sizes = members.group_by("condition", "revision").agg(channels=pl.len())
    live = exposure.group_by("condition", "revision").agg(
        live_channels=pl.col("channel").n_unique(), channel_hours=pl.col("seconds").sum() / 3600
    )
    revisions = sizes.join(live, on=("condition", "revision"), how="left").fill_null(0)
    totals = (
        revisions.sort("channel_hours", "revision")
        .group_by("condition")
        .agg(
            pl.col("channels", "live_channels").last(),
            pl.col("channel_hours").sum(),
            seconds=(3600 * pl.col("channel_hours") / pl.col("live_channels")).fill_nan(0).sum().round(),
        )
    )
    return totals.join(counts, on="condition", how="full", coalesce=True).with_columns(
        pl.exclude("condition").fill_null(0)
    )


def outcomes(tallies: Tallies) -> pl.DataFrame:
    counts = tallies.outcomes.group_by("condition", "outcome").agg(READS)
    shares = counts.with_columns(share=pl.col("reads") / READS.over("condition"))
    return shares.sort("reads", "outcome", descending=[True, False])


def outcomes_over_time(tallies: Tallies) -> pl.DataFrame:
    counts = tallies.outcomes.group_by("condition", "seconds", "outcome").agg(READS)
    return counts.with_columns(bin_seconds=tallies.bin_seconds).sort("seconds", "outcome")


def barcodes(tallies: Tallies) -> pl.DataFrame:
    called = tallies.outcomes.filter(pl.col("barcode") != "")
    by_barcode = called.group_by("condition", pl.col("barcode").cast(pl.String))
    counts = by_barcode.agg(READS, ejected=EJECTIONS, kept=KEPT_READS)
    kept = pl.col("kept")
    return counts.sort("barcode").with_columns(
        share_of_seen=pl.col("reads") / READS.over("condition"),
        share_of_kept=(kept / kept.sum().over("condition")).fill_nan(None),
    )


def times_to_decision(tallies: Tallies) -> pl.DataFrame:
    """Seconds of signal from a read's start to its call, with the share called by then."""
    fate = pl.when("ejected").then(pl.lit(EJECTED)).otherwise(pl.lit("not ejected")).alias("fate")
    seconds = (pl.col("step") / DECISION_STEPS_PER_SECOND).round(1).alias("seconds")
    counts = tallies.decision_times.group_by("condition", fate, seconds).agg(READS).sort("fate", "seconds")
    return counts.with_columns(share_by_then=(pl.col("reads").cum_sum() / READS).over("condition", "fate"))


def decision_quantiles(times: pl.DataFrame) -> pl.DataFrame:
    quantiles = {
        name: pl.col("seconds").filter(pl.col("share_by_then") >= share).min()
        for name, share in (("median_seconds", 0.5), ("p90_seconds", 0.9), ("p99_seconds", 0.99))
    }
    return times.group_by("condition", "fate").agg(READS, **quantiles).sort("fate")


def main_conditions(run: ReportedRun, tallies: Tallies, members: pl.DataFrame) -> pl.DataFrame:
    """For each channel, the condition in which it spent the most time."""
    lasted = tallies.periods.group_by("revision").agg(pl.col("seconds").sum())
    spent = members.join(lasted, on="revision", how="left").group_by("channel", "condition")
    totals = spent.agg(pl.col("seconds").sum(), pl.col("revision").max()).sort("seconds", "revision")
    longest = totals.group_by("channel").agg(pl.col("condition").last())
    every = pl.select(channel=pl.int_range(1, run.info["channel_count"] + 1, dtype=pl.Int16))
    return every.join(longest, on="channel", how="left", maintain_order="left")


def channels(run: ReportedRun, tallies: Tallies, main_condition: pl.DataFrame) -> pl.DataFrame:
    counts = tallies.cells.group_by("channel").agg(READS, ejected=pl.col("reads").filter("ejected").sum())
    table = main_condition.join(counts, on="channel", how="left", maintain_order="left")
    width = round((1.3 * run.info["channel_count"]) ** 0.5)  # For plain rows, where MinKNOW gave no layout.
    places = json.loads(run.info.get("layout", "[]")) or [
        divmod(slot, width)[::-1] for slot in range(len(table))
    ]
    column, row = (pl.Series(axis).rank("dense").cast(pl.Int64) - 1 for axis in zip(*places, strict=True))
    return table.with_columns(pl.col("reads", "ejected").fill_null(0), column=column, row=row)


def active_channels(run: ReportedRun, tallies: Tallies, members: pl.DataFrame) -> pl.DataFrame:
    """The channels that gave a read in each time bin, among those in one condition for 80% of it."""
    width = tallies.activity_seconds
    if not run.revisions:
        return pl.DataFrame(schema={"condition": pl.Int32})
    starts = [revision.in_force_at - run.started_at for revision in run.revisions.values()]
    in_force = pl.DataFrame(
        {
            "revision": pl.Series(list(run.revisions), dtype=pl.Int32),
            "since": starts,
            "until": [*starts[1:], run.seconds],
        }
    )
    overlap = pl.min_horizontal("until", pl.col("seconds") + width) - pl.max_horizontal("since", "seconds")
    bins = tallies.activity.select("seconds", "revision").unique().join(in_force, on="revision")
    present = bins.with_columns(overlap=overlap).join(members, on="revision")
    keys = "condition", "seconds", "channel"
    enough = 0.8 * min(width, run.seconds)
    assigned = present.group_by(keys).agg(pl.col("overlap").sum()).filter(pl.col("overlap") >= enough)
    active = tallies.activity.select(keys).unique().with_columns(active=1)
    counts = assigned.join(active, on=keys, how="left").group_by("condition", "seconds")
    table = counts.agg(pl.col("active").sum(), channels=pl.len())
    return table.with_columns(share=pl.col("active") / pl.col("channels"), bin_seconds=width).sort("seconds")


def available_pores(scans: pl.DataFrame, main_condition: pl.DataFrame) -> pl.DataFrame:
    counts = (
        scans.join(main_condition, on="channel").group_by("condition", "seconds").agg(pl.col("pores").sum())
    )
    first = pl.col("pores").first().over("condition")
    return counts.sort("seconds").with_columns(
        share_of_first_scan=pl.when(first > 0).then(pl.col("pores") / first)
    )


def ejections_checked(summary_reads: pl.DataFrame) -> pl.DataFrame:
    """The journal's confirmed ejections against the end reasons of the sequencing summary."""
    ours, theirs = pl.col("ejected"), pl.col("reported_ejected")
    return (
        summary_reads.drop_nulls("reported_ejected")
        .group_by("condition")
        .agg(
            reads=pl.len(),
            ejected_in_both=(ours & theirs).sum(),
            only_in_journal=(ours & ~theirs).sum(),
            only_in_summary=(~ours & theirs).sum(),
        )
    )
