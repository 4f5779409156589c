"""Read lengths and coverage, from the reads that both a journal and the basecalls hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from riser_models.errors import InputError
from riser_tools.reporting.alignments import Transcript
from riser_tools.reporting.comparison import ALIGNMENT
from riser_tools.reporting.runs import Condition
from riser_tools.reporting.statistics import rank_sum
from riser_tools.reporting.truth import FAMILIES, UNWANTED, WANTED, classes_of, is_wanted

COVERAGE_POINTS = 200
# By default, coverage is drawn for one transcript of each of these, as in the RISER paper.
EXAMPLE_CLASSES = (frozenset({"mRNA", "globin"}), FAMILIES["mtRNA"], frozenset({"ncRNA"}))
WHISKER_IQRS = 1.5  # A whisker reaches at most this many interquartile ranges beyond its box.

Rows = Iterator[dict[str, Any]]


def distributions(reads: pl.DataFrame, column: str, conditions: Sequence[Condition]) -> Rows:
    """A box plot's numbers for each condition and class. The whiskers leave out outliers."""
    present = reads["aligned_class"].drop_nulls().unique().to_list()
    for condition in conditions:
        own = reads.filter(condition=condition.number)
        for name, is_member in classes_of(condition.group, present).items():
            values = own.filter(is_member)[column].drop_nulls().to_numpy()
            if len(values):
                first, median, third = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
                reach = WHISKER_IQRS * (third - first)
                usual = values[(values >= first - reach) & (values <= third + reach)]
                yield {
                    "condition": condition.label,
                    "source": ALIGNMENT,
                    "class": name,
                    "reads": len(values),
                    "low_whisker": float(usual.min()),
                    "first_quartile": first,
                    "median": median,
                    "third_quartile": third,
                    "high_whisker": float(usual.max()),
                }


def length_tests(reads: pl.DataFrame, pairs: Sequence[tuple[Condition, Condition | None]]) -> Rows:
    """Are wanted reads longer than unwanted ones? Classes differ anyway, so control is tested too."""
    sides = {WANTED: pl.col(WANTED), UNWANTED: ~pl.col(WANTED)}
    for condition, control in pairs:
        for where in filter(None, (condition, control)):
            own = reads.filter(condition=where.number).select(
                "bases", is_wanted(condition.group).alias(WANTED)
            )
            counts = own.group_by("bases").agg(**{name: side.sum() for name, side in sides.items()})
            counts = counts.sort("bases")
            if test := rank_sum(counts[WANTED].to_numpy(), counts[UNWANTED].to_numpy()):
                row: dict[str, Any] = {
                    "condition": condition.label,
                    "channels": where.label,
                    "source": ALIGNMENT,
                }
                for name, side in sides.items():
                    row[f"{name}_reads"] = counts[name].sum()
                    row[f"{name}_median_bases"] = own.filter(side)["bases"].median()
                yield row | test._asdict()


def coverage_along(
    reads: pl.DataFrame,
    transcripts: Sequence[Transcript],
    names: Sequence[str],
    conditions: Sequence[Condition],
) -> Rows:
    """Depth from the 3' end, also as a percentage of all the condition's classified reads."""
    totals = dict(reads.drop_nulls("gene").group_by("condition").len().iter_rows())
    for number in _choose_transcripts(reads, transcripts, names):
        transcript = transcripts[number]
        on_transcript = reads.filter(transcript=number)
        distances = np.unique(np.linspace(0, transcript.length - 1, COVERAGE_POINTS).round().astype(np.int64))
        for condition in filter(lambda condition: condition.number in totals, conditions):
            own = on_transcript.filter(condition=condition.number)
            begun, ended = (
                np.searchsorted(own[edge].sort().to_numpy(), transcript.length - 1 - distances, "right")
                for edge in ("start", "end")
            )
            for distance, depth in zip(distances.tolist(), (begun - ended).tolist(), strict=True):
                yield {
                    "transcript": transcript.reference.partition("|")[0],
                    "gene": transcript.gene.name,
                    "class": transcript.gene.class_name,
                    "condition": condition.label,
                    "bases_from_3_prime_end": distance,
                    "depth": depth,
                    "percent_of_reads": 100 * depth / totals[condition.number],
                }


def _choose_transcripts(
    reads: pl.DataFrame, transcripts: Sequence[Transcript], names: Sequence[str]
) -> list[int]:
    """For each name, or without names for each example class, the transcript with the most reads."""
    counts = reads.drop_nulls("transcript").group_by("transcript").len()
    by_depth = counts.sort(-pl.col("len").cast(pl.Int64), "transcript")["transcript"].to_list()
    if not names:
        deepest = (
            next((number for number in by_depth if transcripts[number].gene.class_name in classes), None)
            for classes in EXAMPLE_CLASSES
        )
        return [number for number in deepest if number is not None] or by_depth[:1]
    if not by_depth:
        raise InputError("coverage along a transcript needs reads aligned to transcripts, not to a genome")
    chosen = []
    for name in names:
        matches = [number for number in by_depth if name.casefold() in _names_of(transcripts[number])]
        if not matches:
            examples = ", ".join(transcripts[number].gene.name for number in by_depth[:5])
            raise InputError(f"no read is aligned to a transcript or gene {name!r}; try one of {examples}")
        chosen.append(matches[0])
    return list(dict.fromkeys(chosen))


def _names_of(transcript: Transcript) -> set[str]:
    identifier = transcript.reference.partition("|")[0]
    names = transcript.reference, identifier, identifier.partition(".")[0], transcript.gene.name
    return set(map(str.casefold, names))
