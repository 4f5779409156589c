"""Compares a condition with control channels: each class's share of the reads, and its yield."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from riser_models.labelling.genes import CODING_LEAVES, NONCODING_LEAVES
from riser_tools.reporting.runs import Condition
from riser_tools.reporting.scan import PERIOD
from riser_tools.reporting.statistics import Doubles, finite, interval, ratio, resampling_weights

MODEL, BARCODE_MODEL, ALIGNMENT = "model", "barcode_model", "alignment"
WANTED, UNWANTED, ANY = "wanted", "unwanted", "any"
FAMILIES = {
    "coding": CODING_LEAVES,
    "noncoding": NONCODING_LEAVES,
    "mtRNA": frozenset({"mt_mRNA", "mt_rRNA"}),
}
MIN_CHANNELS = 5  # Resampling fewer gives intervals that are far too narrow.


@dataclass(frozen=True)
class Comparison:
    """Each side's `weight` and `seconds` for each live channel in each period that both sides share."""

    condition: Condition
    control: Condition
    treated: pl.DataFrame
    baseline: pl.DataFrame

    @property
    def has_intervals(self) -> bool:
        return min(side["channel"].n_unique() for side in (self.treated, self.baseline)) >= MIN_CHANNELS


def compare(condition: Condition, control: Condition, exposure: pl.DataFrame) -> Comparison | None:
    """Pores and samples age, so control channels are weighted to the hours in which the condition ran.

    `exposure` has the seconds of each live channel: PERIOD, condition, channel, seconds.
    """
    alike = PERIOD if condition.run == control.run else ("hour",)
    sides = [exposure.filter(condition=side.number) for side in (condition, control)]
    ours, theirs = (side.group_by(alike).agg(total=pl.col("seconds").sum()) for side in sides)
    shared = ours.join(theirs, on=alike).select(*alike, weight=pl.col("total") / pl.col("total_right"))
    if shared.is_empty():
        return None
    treated, baseline = (side.join(shared, on=alike) for side in sides)
    return Comparison(condition, control, treated.with_columns(weight=pl.lit(1.0)), baseline)


def classes_of(condition: Condition | None, leaves: frozenset[str]) -> dict[str, frozenset[str]]:
    """The sets of classes to report on. "Wanted" and "unwanted" need the target to be among `leaves`."""
    families = {name: leaves & (family | {name}) for name, family in FAMILIES.items()}
    # A published model has a whole family, such as "coding", as one class.
    parts = (families.get(leaf, leaves & {leaf}) for leaf in (condition.target_leaves if condition else ()))
    named: dict[str, frozenset[str]] = {}
    if condition and (target := frozenset().union(*parts)):
        wanted = target if condition.enriches else leaves - target
        named = {WANTED: wanted, UNWANTED: leaves - wanted}
    named |= families
    named |= {leaf: frozenset({leaf}) for leaf in sorted(leaves) if leaf not in named}
    return {name: members for name, members in named.items() if members}


def enrichment_rows(
    comparison: Comparison, cells: pl.DataFrame, source: str, unit: str
) -> Iterator[dict[str, Any]]:
    """`cells` has the columns of CELL, and `unit`. A read with no class counts only towards `any`."""
    leaves = sorted(set(cells["leaf"].drop_nulls().unique().to_list()) - {""})
    random = np.random.default_rng(0)
    sides = [_Side(side, cells, unit, leaves, random) for side in (comparison.treated, comparison.baseline)]
    enough = comparison.has_intervals
    classes: dict[str, frozenset[str] | None] = {**classes_of(comparison.condition, frozenset(leaves))}
    for among, (name, members) in itertools.product(("accepted", "all"), (classes | {ANY: None}).items()):
        amounts = [side.amount(members, among) for side in sides]
        if not any(amount[0] for amount in amounts):
            continue
        pairs = list(zip(amounts, sides, strict=True))
        shares = [ratio(amount, side.amount(frozenset(leaves), among)) for amount, side in pairs]
        shares = shares if members else [np.array([np.nan])] * 2
        yields = [ratio(amount, side.channel_hours) for amount, side in pairs]
        row: dict[str, Any] = {"condition": comparison.condition.label, "control": comparison.control.label}
        row |= {"source": source, "class": name, "among": among, "unit": unit, "count": round(amounts[0][0])}
        for (ours, theirs), figure, change in ((shares, "share", "enrichment"), (yields, "yield", "gain")):
            low, high = interval(ratio(ours, theirs)) if enough else (None, None)
            row |= {figure: finite(ours[0]), f"control_{figure}": finite(theirs[0])}
            row |= {change: finite(ratio(ours, theirs)[0]), f"{change}_low": low, f"{change}_high": high}
        yield row


class _Side:
    """One side's totals in each resample of its channels."""

    def __init__(
        self,
        exposure: pl.DataFrame,
        cells: pl.DataFrame,
        unit: str,
        leaves: Sequence[str],
        random: np.random.Generator,
    ) -> None:
        self._leaves = leaves
        hours = (pl.col("seconds") * pl.col("weight")).sum() / 3600
        by_channel = exposure.group_by("channel").agg(hours=hours).sort("channel")
        weighted = (
            cells.join(exposure, on=(*PERIOD, "condition", "channel"))
            .group_by("channel", "leaf", "ejected")
            .agg((pl.col(unit) * pl.col("weight")).sum())
        )
        places = {leaf: place for place, leaf in enumerate(leaves)}
        channels = len(by_channel)
        amounts = np.zeros((channels, len(leaves) + 1, 2))  # The last class is for reads with none.
        cell = (
            np.searchsorted(by_channel["channel"].to_numpy(), weighted["channel"].to_numpy()),
            np.array([places.get(leaf, -1) for leaf in weighted["leaf"].to_list()], np.int64),
            weighted["ejected"].cast(pl.Int64).to_numpy(),
        )
        np.add.at(amounts, cell, weighted[unit].to_numpy())
        draws = resampling_weights(channels, random)
        self._totals = np.tensordot(draws, amounts, 1)
        self.channel_hours: Doubles = draws @ by_channel["hours"].to_numpy()

    def amount(self, leaves: frozenset[str] | None, among: str) -> Doubles:
        totals = self._totals[:, :, : 1 if among == "accepted" else 2]
        if leaves is not None:
            totals = totals[:, [place for place, leaf in enumerate(self._leaves) if leaf in leaves]]
        return np.asarray(totals.sum(axis=(1, 2)))
