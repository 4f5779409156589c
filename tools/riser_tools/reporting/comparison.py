"""Compares a condition with control channels: each class's share of the reads, its yield, and each gene's."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import polars as pl

from riser_models.evaluation.estimates import Z
from riser_tools.reporting.runs import Condition
from riser_tools.reporting.scan import PERIOD
from riser_tools.reporting.truth import ANY, gene_name, is_wanted
from riserd.journal.gain import MIN_CHANNELS, Yield, gain, per_channel, variance_of_the_ends

# Where a row's reads and their classes come from.
ALIGNMENT, DORADO, BARCODE_MODEL = "alignment", "dorado", "barcode_model"
JOURNAL, SUMMARY_FILE = "journal", "summary"  # These know no classes.
MIN_GENE_READS = 10
FALSE_ALARM_CHANCE = 0.05  # That any gene of a condition is said to have fallen when none did.


@dataclass(frozen=True)
class Comparison:
    """A condition and its control, in the periods in which both ran.

    `treated` and `baseline` are their rows of the exposure table, each with a `weight`: see `compare`.
    """

    condition: Condition
    control: Condition
    treated: pl.DataFrame
    baseline: pl.DataFrame

    @property
    def has_intervals(self) -> bool:
        return min(side["channel"].n_unique() for side in (self.treated, self.baseline)) >= MIN_CHANNELS

    @property
    def variances_of_the_ends(self) -> list[float]:
        sides = self.treated, self.baseline
        return [variance_of_the_ends(side["channel"].n_unique(), int(side["reads"].sum())) for side in sides]

    def weighted(self, cells: pl.DataFrame) -> list[pl.DataFrame]:
        """The rows of the treated side and of the control side, with their `weight`."""
        keys = *PERIOD, "condition", "channel"
        return [cells.join(side.drop("seconds", "reads"), on=keys) for side in (self.treated, self.baseline)]

    def by_channel(self, cells: pl.DataFrame, unit: str, parts: Mapping[str, pl.Expr]) -> list[pl.DataFrame]:
        """For each side and each of its live channels: its `hours`, and the sum of `unit` in each of `parts`.

        A part is an expression that is true for its rows of `cells`. Everything is weighted.
        """
        # Summing over time first leaves few rows, however long the run and however many the parts.
        keys = {"channel", *(name for part in parts.values() for name in part.meta.root_names())}
        amount, weight = pl.col(unit), pl.col("weight")
        sums = {name: (amount * part).sum() for name, part in parts.items()}
        totals = (
            rows.group_by(*keys).agg((amount * weight).sum()).group_by("channel").agg(**sums)
            for rows in self.weighted(cells)
        )
        return [
            side.group_by("channel")
            .agg(hours=(pl.col("seconds") * weight).sum() / 3600)
            .join(total, on="channel", how="left")
            .fill_null(0)
            .sort("channel")
            for side, total in zip((self.treated, self.baseline), totals, strict=True)
        ]


def compare(condition: Condition, control: Condition, exposure: pl.DataFrame) -> Comparison | None:
    """Weight the control to the condition's channel time in each period. None if they never ran together.

    Pores and samples age, so only the same hours compare fairly. `exposure` has the columns of PERIOD, and
    condition, channel, seconds and reads.
    """
    alike = PERIOD if condition.run == control.run else ("hour",)
    sides = [exposure.filter(condition=side.number) for side in (condition, control)]
    ours, theirs = (side.group_by(alike).agg(total=pl.col("seconds").sum()) for side in sides)
    shared = ours.join(theirs, on=alike).select(*alike, weight=pl.col("total") / pl.col("total_right"))
    if shared.is_empty():
        return None
    treated, baseline = (side.join(shared, on=alike) for side in sides)
    return Comparison(condition, control, treated.with_columns(weight=pl.lit(1.0)), baseline)


def enrichment_rows(
    comparison: Comparison, cells: pl.DataFrame, classes: Mapping[str, pl.Expr], unit: str
) -> Iterator[dict[str, Any]]:
    """Each class's share and yield on both sides, among the reads not ejected and among all.

    `cells` has the columns of `scan.CELL`, and `unit` ("reads" or "bases"). Each of `classes` is true for its
    rows, or null for a row whose class is unknown, which then counts towards no share.
    """
    for among, counted in ("accepted", ~pl.col("ejected")), ("all", pl.lit(True)):
        parts = {f"in:{ANY}": counted}
        for name, is_member in classes.items():
            parts |= {f"in:{name}": counted & is_member, f"of:{name}": counted & is_member.is_not_null()}
        sides = comparison.by_channel(cells, unit, parts)
        for name in (*classes, ANY):
            if not any(side[f"in:{name}"].sum() for side in sides):
                continue
            row: dict[str, Any] = {"condition": comparison.condition.label}
            row |= {"control": comparison.control.label, "class": name, "among": among, "unit": unit}
            row["count"] = round(sides[0][f"in:{name}"].sum())
            shares = [_rate(side, f"in:{name}", f"of:{name}") for side in sides]
            yields = [
                per_channel(side[f"in:{name}"], side["hours"].to_numpy()).widened(variance)
                for side, variance in zip(sides, comparison.variances_of_the_ends, strict=True)
            ]
            yield row | _figures("share", "enrichment", *shares) | _figures("yield", "gain", *yields)


def _rate(channels: pl.DataFrame, part: str, whole: str) -> Yield | None:
    if whole not in channels.columns or not channels[whole].sum():
        return None
    return per_channel(channels[part], channels[whole].to_numpy())


def _figures(figure: str, ratio: str, ours: Yield | None, theirs: Yield | None) -> dict[str, float | None]:
    estimate = gain(ours, theirs) if ours and theirs else None
    _, low, high = estimate if estimate and estimate.low < estimate.high else (None, None, None)
    return {
        figure: ours and ours.rate,
        f"control_{figure}": theirs and theirs.rate,
        ratio: ours.rate / theirs.rate if ours and theirs and theirs.rate else None,
        f"{ratio}_low": low,
        f"{ratio}_high": high,
    }


def gene_table(comparison: Comparison, reads: pl.DataFrame) -> pl.DataFrame:
    """Each gene's reads that were not ejected, against the number that the control channels would predict.

    A gene has too few reads in a channel to show how channels differ. So its interval is that of two counts,
    widened by the uncertainty of the ratio of all reads.
    """
    group, weight = comparison.condition.group, pl.col("weight")
    kept = reads.filter(~pl.col("ejected"), pl.col("gene").is_not_null())
    kept = kept.with_columns(gene=gene_name(group), wanted=is_wanted(group))
    treated, control = comparison.weighted(kept)
    if control.is_empty():
        return pl.DataFrame()
    # Kish's effective sample size: unequally weighted reads tell as much as fewer reads of this one weight.
    effective_weight: float = control.select((weight**2).sum() / weight.sum()).item()
    both = pl.concat([treated.with_columns(ours=True), control.with_columns(ours=False)], how="diagonal")
    genes = both.group_by("gene", "wanted").agg(
        reads=pl.col("ours").sum(),
        control_reads=(~pl.col("ours")).sum(),
        expected_reads=weight.filter(~pl.col("ours")).sum(),
    )
    ours, theirs = pl.col("reads"), pl.col("expected_reads") / effective_weight
    named = pl.col("gene").is_in(list(group.genes))
    genes = genes.filter(named | (ours + pl.col("control_reads") >= MIN_GENE_READS))
    sides = comparison.by_channel(kept, "reads", {"reads": pl.lit(True)})
    between_channels = sum(comparison.variances_of_the_ends) + sum(
        max(per_channel(side["reads"], side["hours"].to_numpy()).relative_variance - 1 / max(len(rows), 1), 0)
        for side, rows in zip(sides, (treated, control), strict=True)
    )

    def bound(z: float) -> pl.Expr:
        """Wilson's bound for the treated side's share of the gene's reads, as a ratio of the two sides."""
        margin = z * (ours * theirs / (ours + theirs) + z**2 / 4).sqrt()
        odds = (ours + z**2 / 2 + margin) / (theirs + z**2 / 2 - margin).clip(0)
        return odds.clip(0) * (math.exp(z * math.sqrt(between_channels)) / effective_weight)

    # Thousands of genes are tested at once, so a fall must pass Bonferroni's correction.
    strict_z = NormalDist().inv_cdf(1 - FALSE_ALARM_CHANCE / max(int(genes["wanted"].sum()), 2))
    has_control = theirs > 0
    return genes.with_columns(
        gain=pl.when(has_control).then(ours / pl.col("expected_reads")),
        gain_low=bound(-Z),
        gain_high=pl.when(has_control).then(bound(Z)),
        fell=has_control & (bound(strict_z) < 1),
    ).sort("expected_reads", "reads", "gene", "wanted", descending=[True, True, False, False])
