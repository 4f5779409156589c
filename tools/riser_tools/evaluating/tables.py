"""Evaluations as tables on the terminal, and as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table

from riser_models.evaluation import FIGURE_TITLES, Estimate, Evaluation, TargetFigures
from riser_models.evaluation.tails import TOLERANCE_SAMPLES

JSON_FORMAT_VERSION = 1


def as_json(evaluations: Sequence[Evaluation], source: str) -> str:
    report = {
        "format_version": JSON_FORMAT_VERSION,
        "source": source,
        "models": list(map(asdict, evaluations)),
    }
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def by_target(evaluations: Sequence[Evaluation]) -> dict[str, list[tuple[str, TargetFigures]]]:
    """For each target, the models that were scored on it, by name."""
    grouped: dict[str, list[tuple[str, TargetFigures]]] = {}
    for evaluation in evaluations:
        for figures in evaluation.targets:
            grouped.setdefault(figures.target, []).append((evaluation.model, figures))
    return grouped


def print_tables(evaluations: Sequence[Evaluation]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 40 + 35 * len(evaluations)
    first = evaluations[0]
    rule = f"threshold {first.threshold:g}" if first.threshold else f"{first.preset} preset"
    console.print(f"{first.reads:,} reads of {first.signal} signal. Intervals: 95%.")
    if first.targets:
        console.print(
            f"{first.unlabelled_reads:,} have no label. Calls: {rule}, {first.chunk_seconds:g} s chunks."
        )
    for target, models in by_target(evaluations).items():
        console.print(_target_table(target, models))
    for evaluation in evaluations:
        if tails := evaluation.tails:
            console.print(
                f"{evaluation.model}: tail end within {TOLERANCE_SAMPLES} samples in "
                f"{_shown('share', tails.within_tolerance)} of {tails.reads:,} reads; "
                f"no tail found in {tails.not_found:,}.",
                soft_wrap=True,
            )


def _target_table(target: str, models: Sequence[tuple[str, TargetFigures]]) -> Table:
    table = Table(target, *(name for name, _ in models), box=box.SIMPLE_HEAD)
    columns = [figures for _, figures in models]
    table.add_row("Target / other reads", *(f"{c.target_reads:,} / {c.other_reads:,}" for c in columns))
    if any(column.left_out for column in columns):
        left_out = (", ".join(f"{n:,} {label}" for label, n in c.left_out.items()) for c in columns)
        table.add_row("Left out", *left_out)
    table.add_row(
        "Reads with no probability", *(f"{c.reads_without_evidence:,}" for c in columns), end_section=True
    )
    for name, title in FIGURE_TITLES.items():
        table.add_row(
            title, *(_shown(name, c.figures.get(name)) for c in columns), end_section=name == "auroc"
        )
    return table


def _shown(name: str, estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if name.endswith("_seconds"):
        return estimate.as_number(1, " s")
    return estimate.as_number(3) if name == "auroc" else estimate.as_percent()
