"""`riser evaluate`: how well models do on labelled reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_models.splits import Part
from riser_tools.offline import options

FAILED_EXIT_STATUS = 3


def command(
    inputs: options.Inputs,
    labels: Annotated[Path | None, typer.Option(help="A table with each read_id and its class.")] = None,
    label_column: Annotated[str, typer.Option(help="The column that holds the class.")] = "class",
    relabel: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW...", help="Score reads labelled OLD as NEW.")
    ] = None,
    tails: Annotated[Path | None, typer.Option(help="A nanopolish or Dorado table of tail ends.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME...", help="Score each of these. By default, every target."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|PATH...", help="Bundles to compare. By default, the one shipped for the kit."
        ),
    ] = None,
    part: Annotated[
        Part | None, typer.Option(help="Score only this part of the reads. No shipped model saw 'test'.")
    ] = None,
    preset: options.Preset = "careful",
    threshold: options.Threshold = None,
    chunk_seconds: options.ChunkSeconds = 1.0,
    json: Annotated[Path | None, typer.Option("--json", help="Write every figure to this file.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the figures in this .png, .svg or .pdf.")] = None,
    record: Annotated[
        bool,
        typer.Option(
            "--record", help="Add the evidence to the bundle, so that a real device accepts its targets."
        ),
    ] = False,
    record_into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Add the evidence to a new copy of the bundle.")
    ] = None,
    kit: options.KitName = None,
    threads: options.Threads = 1,
) -> None:
    """Score models on labelled reads: accuracy, calls and time to call for each target, with intervals.

    Give --labels, --tails or both. With --record or --record-into, a target that fails gives exit status 3.
    """
    options.use_one_thread()
    from riser_models.evaluation import Examination, read_tail_ends
    from riser_models.io.outputs import whole_file
    from riser_models.labels import read_labels
    from riser_tools.offline import evaluation_report, examining
    from riser_tools.offline.units import plan_units

    if not labels and (plot or not tails):
        raise InputError("give --labels" if plot else "give --labels, --tails or both")
    units = plan_units(inputs, kit)
    sources = [*(part.path for unit in units for part in unit.parts), *filter(None, [labels, tails])]
    if json:
        options.require_not_input(json, sources)
    if plot:
        from riser_tools.offline import pictures

        pictures.require_picture_name(plot)
    classes = _relabelled(read_labels(labels, label_column), relabel or []) if labels else {}
    tail_ends = read_tail_ends(tails) if tails else None
    examinations = [
        Examination(
            bundle,
            classes,
            target or (),
            preset=preset,
            threshold=threshold,
            chunk_seconds=chunk_seconds,
            tail_ends=tail_ends,
        )
        for bundle in examining.choose_bundles(model or [], units)
    ]
    if record or record_into:
        examining.require_recordable(examinations, part, record_into)

    evaluations = examining.Sitting(examinations, part).run(units, threads)
    source = ", ".join(path.resolve().name for path in inputs) + (f" ({part} part)" if part else "")
    evaluation_report.print_tables(evaluations)
    if json:
        with whole_file(json) as staged:
            staged.write_text(evaluation_report.as_json(evaluations, source), "utf-8")
    if plot:
        pictures.save(pictures.draw_evaluations(evaluations), plot)
    if (record or record_into) and not examining.record_evidence(
        examinations[0].bundle, evaluations[0], source, record_into
    ):
        raise typer.Exit(FAILED_EXIT_STATUS)


def _relabelled(labels: dict[str, str], changes: Sequence[str]) -> dict[str, str]:
    present = {label.casefold() for label in labels.values()}
    renamed = {}
    for change in changes:
        old, _, new = change.partition("=")
        if not new or old.casefold() not in present:
            raise InputError(f"--relabel {change}: write OLD=NEW, where OLD is a label in the table")
        renamed[old.casefold()] = new
    return {read_id: renamed.get(label.casefold(), label) for read_id, label in labels.items()}
