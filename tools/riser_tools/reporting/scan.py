"""Sums up a run's reads in one pass, a slice at a time, so that memory does not grow with the run."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from riser_tools.reporting.runs import ReportedRun
from riser_tools.reporting.side_files import BASECALLS, ReadIndex
from riserd.decisions import Action, Answer, Reason
from riserd.journal.frames import read_frames, read_verdicts
from riserd.journal.gain import UNCOUNTED_REASONS

SLICE_ROWS = 250_000
MAX_TIME_BINS = 100
BIN_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14400, 86400)
MIN_ACTIVITY_SECONDS = 60  # A working pore gives a read about this often.
DECISION_STEPS_PER_SECOND = 10  # Times to decision are counted in these steps.
# A whole flow cell that is silent for longer than this is in a pore scan, or riserd was not receiving.
MAX_SILENCE_SECONDS = 60

COLUMNS = ("revision", "channel", "target", "acquisition", "start_sample", "samples", "decided_at")
EJECTED, EJECTION_FAILED, WOULD_EJECT = "ejected", "ejection not confirmed", "would eject"
# The reasons of reads that a model did call, and which therefore have a time to decision.
CALLED_REASONS = (Reason.WANTED, Reason.UNWANTED, Reason.UNWANTED_BARCODE, Reason.SURPLUS)
KEPT = "kept: "  # Followed by the reason, this is the outcome of a kept read.
PERIOD = ("revision", "hour")  # An hour of the run under one policy revision.
CELL = (*PERIOD, "condition", "channel", "ejected")  # The finest grouping in which reads are counted.
CALLS = ("action", "reason", "barcode")


@dataclass(frozen=True)
class Tallies:
    """Each frame has the columns named beside it. `hour` is by MinKNOW's clock, `seconds` by the daemon's."""

    cells: pl.DataFrame  # CELL, reads.
    barcode_cells: pl.DataFrame  # CELL, barcode, reads.
    periods: pl.DataFrame  # PERIOD, seconds of sequencing.
    outcomes: pl.DataFrame  # seconds, condition, outcome, barcode, reads.
    decision_times: pl.DataFrame  # condition, ejected, step (see DECISION_STEPS_PER_SECOND), reads.
    activity: pl.DataFrame  # seconds, revision, condition, channel.
    matched: dict[str, pl.DataFrame]  # For each index: CELL, CALLS and the index's own columns, read by read.
    verdicts: pl.DataFrame  # revision, channel, group_name, action, reason and the basecalls' columns.
    bin_seconds: int
    activity_seconds: int


def scan(
    run: ReportedRun, members: pl.DataFrame, indexes: dict[str, ReadIndex], advance: Callable[[int], None]
) -> Tallies:
    bin_seconds = next((size for size in BIN_SECONDS if run.seconds / size <= MAX_TIME_BINS), BIN_SECONDS[-1])
    activity_seconds = max(bin_seconds, MIN_ACTIVITY_SECONDS)
    reads = pl.len().cast(pl.Int64).alias("reads")
    called = pl.col("reason").is_in([reason.value for reason in CALLED_REASONS])
    parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
    columns = (*COLUMNS, *CALLS, "answer", *(["read_id"] if indexes else []))
    for frame in read_frames(run, columns, SLICE_ROWS):
        # A read whose target is not the one on record for its revision and channel gets no condition.
        rows = _with_times(frame, run).join(
            members, on=("revision", "channel", "target"), how="left", maintain_order="left"
        )
        for name, index in indexes.items():
            found, from_files = index.look_up(rows["read_id"])
            parts[name].append(rows.select(*CELL, *CALLS).filter(found).hstack(from_files))
        binned = pl.col("seconds") // bin_seconds * bin_seconds
        activity_bin = pl.col("seconds") // activity_seconds * activity_seconds
        sequencing = rows.filter(pl.col("reason") != Reason.NOT_SEQUENCING.value)
        molecules = rows.filter(~pl.col("reason").is_in(UNCOUNTED_REASONS))
        parts["cells"].append(molecules.group_by(CELL).agg(reads))
        barcoded = molecules.filter(pl.col("barcode") != "")
        parts["barcode_cells"].append(barcoded.group_by(*CELL, "barcode").agg(reads))
        parts["activity"].append(molecules.select(activity_bin, "revision", "condition", "channel").unique())
        parts["clock"].append(
            sequencing.drop_nulls("condition").select(*PERIOD, "acquisition", "second").unique()
        )
        parts["times"].append(rows.filter(called).group_by("condition", "ejected", "step").agg(reads))
        kinds = binned, "condition", "barcode", "action", "reason", "answer"
        parts["outcomes"].append(rows.group_by(kinds).agg(reads))
        advance(len(rows))
    whole = {name: pl.concat(frames) for name, frames in parts.items()}
    return Tallies(
        cells=whole["cells"],
        barcode_cells=whole["barcode_cells"],
        periods=_sequencing_seconds(whole["clock"]),
        outcomes=whole["outcomes"].select("seconds", "condition", _outcome(), "barcode", "reads"),
        decision_times=whole["times"],
        activity=whole["activity"].unique(),
        matched={name: whole[name] for name in indexes},
        verdicts=_aligned_verdicts(run, indexes.get(BASECALLS)),
        bin_seconds=bin_seconds,
        activity_seconds=activity_seconds,
    )


def _aligned_verdicts(run: ReportedRun, index: ReadIndex | None) -> pl.DataFrame:
    """What each group would have done with each basecalled control read, beside that read's alignment."""
    if index is None:
        return pl.DataFrame()
    parts = []
    columns = "read_id", "revision", "channel", "group_name", "action", "reason"
    for frame in read_verdicts(run, columns, SLICE_ROWS):
        found, from_files = index.look_up(frame["read_id"])
        parts.append(frame.drop("read_id").filter(found).hstack(from_files))
    return pl.concat(parts)


def _with_times(frame: pl.DataFrame, run: ReportedRun) -> pl.DataFrame:
    """`seconds` is by the daemon's clock, and `second` and `hour` by MinKNOW's sample counter."""
    # An ejection recovered after a crash can precede the record of its acquisition.
    rate_hz = pl.lit(next(iter(run.sample_rates_hz.values()), 1.0))
    for acquisition, own_hz in run.sample_rates_hz.items():
        rate_hz = pl.when(acquisition=acquisition).then(own_hz).otherwise(rate_hz)
    second = ((pl.col("start_sample") + pl.col("samples")) / rate_hz).cast(pl.Int32)
    return frame.with_columns(
        revision=pl.col("revision").cast(pl.Int32),
        channel=pl.col("channel").cast(pl.Int16),
        seconds=(pl.col("decided_at").dt.epoch("us") / 1e6 - run.started_at).clip(0).cast(pl.Int32),
        second=second,
        hour=(second // 3600).cast(pl.Int16),
        step=(pl.col("samples") * DECISION_STEPS_PER_SECOND / rate_hz).round().cast(pl.Int32),
        ejected=pl.col("answer") == Answer.SUCCESS.value,
    )


def _outcome() -> pl.Expr:
    return (
        pl.when(answer=Answer.SUCCESS.value)
        .then(pl.lit(EJECTED))
        .when(action=Action.EJECT.value)
        .then(pl.lit(EJECTION_FAILED))
        .when(action=Action.WOULD_EJECT.value)
        .then(pl.lit(WOULD_EJECT))
        .otherwise(KEPT + pl.col("reason").cast(pl.String))
        .alias("outcome")
    )


def _sequencing_seconds(clock: pl.DataFrame) -> pl.DataFrame:
    """For each revision and hour, the seconds that its decisions span, leaving out long silences."""
    step = pl.col("second").diff().over(*PERIOD, "acquisition")
    counted = pl.when(step <= MAX_SILENCE_SECONDS).then(step).otherwise(1)
    steps = clock.unique().sort("second").with_columns(seconds=counted)
    return steps.group_by(PERIOD).agg(pl.col("seconds").sum().cast(pl.Float64))
