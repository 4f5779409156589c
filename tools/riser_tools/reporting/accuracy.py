"""Checks decisions against the basecalls of reads that were sequenced whole.

An ejected read is often too short to be written or aligned. So errors are counted where nothing was ejected:
on control channels, whose reads riserd also judges under each live target, and in dry runs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from riser_models.evaluation.estimates import share
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_tools.reporting.alignments import COLUMNS
from riser_tools.reporting.runs import Condition
from riser_tools.reporting.truth import DORADO_BARCODE, gene_name, is_wanted
from riserd.decisions import Action, Reason

# Balancing ejects wanted reads on purpose, which is no error.
WOULD_EJECT = (pl.col("action") != Action.KEEP.value) & (pl.col("reason") != Reason.SURPLUS.value)
MIN_POOL_SHARE = 0.01  # A barcode with a smaller share of the reads is taken to be only wrong calls.


def whole_reads(
    condition: Condition, own: pl.DataFrame, verdicts: pl.DataFrame, control_channels: pl.DataFrame
) -> pl.DataFrame:
    """The whole reads on which a condition's errors are counted, with COLUMNS, `wanted` and `would_eject`.

    `own` has the condition's own reads, and is empty if it ejected any. `verdicts` has what each group would
    have done with each control read.
    """
    parts = [own]
    if len(verdicts):
        judged = verdicts.filter(
            pl.col("revision").is_in(condition.revisions), group_name=condition.group.name
        )
        keys = [pl.col("revision").cast(pl.Int32), pl.col("channel").cast(pl.Int16)]
        parts.append(judged.with_columns(keys).join(control_channels, on=("revision", "channel"), how="semi"))
    return with_truth(condition, parts)


def with_truth(condition: Condition, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    wanted = is_wanted(condition.group)
    return pl.concat(part.select(*COLUMNS, wanted=wanted, would_eject=WOULD_EJECT) for part in parts)


def accuracy_row(condition: Condition, whole: pl.DataFrame) -> dict[str, Any]:
    row: dict[str, Any] = {"condition": condition.label, "group": condition.group.name}
    row["dry_run"] = condition.group.dry_run
    wanted = pl.col("wanted")
    for side, fate, is_member in (
        ("wanted", "lost", wanted),
        ("unwanted", "ejected", ~wanted),
        ("unknown", "ejected", wanted.is_null()),
    ):
        would_eject = whole.filter(is_member)["would_eject"]
        row[f"{side}_reads"] = len(would_eject)
        row |= _share(f"{side}_{fate}", int(would_eject.sum()), len(would_eject))
    return row


def ejections_by_gene(condition: Condition, whole: pl.DataFrame) -> pl.DataFrame:
    by_gene = whole.group_by(gene_name(condition.group).alias("gene"), "wanted")
    return by_gene.agg(whole_reads=pl.len(), share_ejected=pl.col("would_eject").mean())


def barcode_agreement(reads: pl.DataFrame, aliases: Mapping[str, str]) -> list[dict[str, Any]]:
    """For each of Dorado's barcodes, riserd's calls on its reads, and its wrong calls of that barcode."""
    ours, theirs = pl.col("barcode").cast(pl.String), DORADO_BARCODE.cast(pl.String)
    both = reads.select(ours, theirs).filter(ours != "", theirs.is_not_null())
    rows = []
    for barcode in sorted(both["dorado_barcode"].unique()):
        own, calls = both.filter(theirs == barcode)["barcode"], both.filter(ours == barcode)["dorado_barcode"]
        same, unclassified = int((own == barcode).sum()), int((own == UNCLASSIFIED_NAME).sum())
        row = {"barcode": barcode, "alias": aliases.get(barcode, ""), "reads": len(own), "calls": len(calls)}
        row |= _share("called_same", same, len(own)) | _share("unclassified", unclassified, len(own))
        row |= _share("called_other", len(own) - same - unclassified, len(own))
        rows.append(row | _share("calls_wrong", len(calls) - same, len(calls)))
    return rows


def imbalance(condition: Condition, shares: Sequence[tuple[str, float, float]]) -> dict[str, float | None]:
    """The ratio of the commonest wanted barcode to the rarest.

    `shares` has each barcode's name, and its share of the reads without ejection and with it.
    """
    unwanted = {
        UNCLASSIFIED_NAME,
        *(name for name, own in condition.group.by_barcode.items() if own["eject"]),
    }
    pool = [pair for name, *pair in shares if name not in unwanted and (pair[0] or 0) >= MIN_POOL_SHARE]
    if len(pool) < 2:
        return {}
    sides = zip(("imbalance_before", "imbalance_after"), zip(*pool, strict=True), strict=True)
    return {"barcodes": len(pool)} | {
        name: max(side) / min(side) if all(side) else None for name, side in sides
    }


def _share(name: str, count: int, total: int) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), share(count, total) or [None] * 3, strict=True))
