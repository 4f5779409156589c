"""Score models on labelled reads: accuracy, calls and time to call for each target, with intervals.

Give --labels, --tails or both. With --record or --record-into, a target that fails gives exit status 3.
"""

import itertools
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

from riser_models.bundle import Bundle, default_bundle, load_bundle, shipped_names
from riser_models.errors import InputError
from riser_models.evaluation import Evaluation, Evaluator, Observations, evidence, read_tail_ends
from riser_models.io.outputs import require_free, require_replaceable, whole_file, whole_folder
from riser_models.io.progress import progress_bar
from riser_models.io.skipping import warn
from riser_models.labelling.holdout import Part, part_of
from riser_models.labels import read_labels
from riser_tools.batch.units import Unit, first_kit, map_units, plan_units
from riser_tools.commands import options
from riser_tools.commands.options import Several
from riser_tools.evaluating.tables import as_json, print_tables

FAILED_EXIT_STATUS = 3


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_signal_inputs(parser)
    add("--labels", type=Path, metavar="TABLE", help="each read_id and its class")
    add("--label-column", default="class", metavar="NAME", help="the column that holds the class")
    add("--relabel", action=Several, default=(), metavar="OLD=NEW", help="score reads labelled OLD as NEW")
    add("--tails", type=Path, metavar="TABLE", help="poly(A) tail ends, from nanopolish or Dorado")
    add("--target", action=Several, default=(), metavar="NAME", help="score each of these (default: all)")
    add("--model", action=Several, metavar="NAME|PATH", help="models to compare (default: the shipped one)")
    add("--part", choices=get_args(Part), help="score one part of the reads; no shipped model saw 'test'")
    options.add_live_calling(parser)
    add("--json", type=Path, metavar="FILE", help="write every figure to this file")
    add("--plot", type=Path, metavar="FILE", help="draw the figures in this .png, .svg or .pdf")
    add("--record", action="store_true", help="store the result in the model, to validate it for live runs")
    add("--record-into", type=Path, metavar="DIR", help="store the result in a new copy of the model")
    options.add_threads(parser)


def run(arguments: Namespace) -> int:
    if not arguments.labels and (arguments.plot or not arguments.tails):
        raise InputError("give --labels" if arguments.plot else "give --labels, --tails or both")
    if arguments.json:
        require_replaceable(arguments.json, as_json([], "").encode())
    if arguments.plot:
        from riser_tools import pictures  # Importing matplotlib takes longer than a small evaluation.
        from riser_tools.evaluating.picture import draw_evaluations

        pictures.require_savable(arguments.plot)
    units = plan_units(arguments.inputs, arguments.kit)
    labels = read_labels(arguments.labels, arguments.label_column) if arguments.labels else {}
    evaluator_for = partial(
        Evaluator,
        labels=_relabelled(labels, arguments.relabel),
        targets=arguments.target,
        preset=arguments.preset,
        threshold=arguments.threshold,
        chunk_seconds=arguments.chunk_seconds,
        tail_ends=read_tail_ends(arguments.tails) if arguments.tails else None,
    )
    evaluators = [evaluator_for(bundle) for bundle in _bundles(arguments.model, units)]
    part, copy = arguments.part, arguments.record_into
    if recording := arguments.record or copy:
        _require_recordable(evaluators, part, copy)
        evaluators = [evaluator_for(evaluators[0].bundle, labels=_unseen(evaluators[0]))]

    evaluations = _evaluate(evaluators, part, units, arguments.threads)
    source = ", ".join(path.resolve().name for path in arguments.inputs) + (f" ({part} part)" if part else "")
    print_tables(evaluations)
    if arguments.json:
        with whole_file(arguments.json) as staged:
            staged.write_text(as_json(evaluations, source), "utf-8")
    if arguments.plot:
        pictures.save(draw_evaluations(evaluations), arguments.plot)
    if recording and not _record(evaluators[0].bundle, evaluations[0], source, copy):
        return FAILED_EXIT_STATUS
    return 0


def _relabelled(labels: dict[str, str], changes: Sequence[str]) -> dict[str, str]:
    present = {label.casefold() for label in labels.values()}
    renamed = {}
    for change in changes:
        old, _, new = change.partition("=")
        if not new or old.casefold() not in present:
            raise InputError(f"--relabel {change}: write OLD=NEW, where OLD is a label in the table")
        renamed[old.casefold()] = new
    return {read_id: renamed.get(label.casefold(), label) for read_id, label in labels.items()}


def _bundles(models: Sequence[str] | None, units: Sequence[Unit]) -> list[Bundle]:
    if models:
        return [load_bundle(model) for model in models]
    return [default_bundle(first_kit(units))]


def _evaluate(
    evaluators: Sequence[Evaluator], part: str | None, units: Sequence[Unit], processes: int
) -> list[Evaluation]:
    """One result for each model. Models that share a name are numbered."""
    totals = [Observations() for _ in evaluators]
    observed = map_units(partial(_observe, evaluators, part), units, processes)
    with progress_bar("Reads", sum(unit.read_count for unit in units)) as advance:
        for unit, results in zip(units, observed, strict=True):
            for total, result in zip(totals, results, strict=True):
                total.extend(result)
            advance(unit.read_count)
    evaluations = list(map(Evaluator.conclude, evaluators, totals))
    names = [evaluation.model for evaluation in evaluations]
    return [
        replace(each, model=f"{each.model} #{number}") if names.count(each.model) > 1 else each
        for number, each in enumerate(evaluations, 1)
    ]


def _observe(evaluators: Sequence[Evaluator], part: str | None, unit: Unit) -> list[Observations]:
    return [
        evaluator.observe(read for read in unit.reads() if not part or part_of(read.read_id) == part)
        for evaluator in evaluators
    ]


def _require_recordable(evaluators: Sequence[Evaluator], part: str | None, copy: Path | None) -> None:
    """Raise now if the result could not be recorded, so that no long evaluation is wasted."""
    first = evaluators[0]
    if len(evaluators) > 1 or not first.labels:
        raise InputError("recording evidence takes one --model, and --labels")
    if part not in (None, "test"):
        raise InputError(f"reads of the {part} part may have shaped the model, so they are no evidence")
    evidence.require_default_rule(first.preset, first.threshold)
    if copy:
        require_free(copy)
    elif any(first.bundle.folder.samefile(load_bundle(name).folder) for name in shipped_names()):
        name = first.bundle.manifest.name
        raise InputError(f"{name} is shipped; record into a copy, with --record-into DIR")


def _unseen(evaluator: Evaluator) -> dict[str, str]:
    """The labels of the reads that the model was not trained or tuned on. Only those are evidence for it."""
    bundle, labels = evaluator.bundle, evaluator.labels
    if not bundle.records_seen_reads:
        warn(f"{bundle.manifest.name} has no record of its training reads; be sure that these are others")
    seen = bundle.has_seen(labels)
    if seen.all():
        raise InputError(f"{bundle.manifest.name} was trained on every labelled read, so none is evidence")
    if seen.any():
        warn(f"{seen.sum():,} labelled reads shaped {bundle.manifest.name}, and are left out")
    return dict(itertools.compress(labels.items(), ~seen))


def _record(bundle: Bundle, evaluation: Evaluation, source: str, copy: Path | None) -> bool:
    """Store the result in the bundle or its copy, and print each target's verdict. True if none failed."""
    entries = evidence.validations(evaluation, source)
    too_few = f"fewer than {evidence.MIN_READS_EACH_SIDE} reads in the target or outside it"
    if not entries:
        raise InputError(f"nothing was recorded: every target has {too_few}")
    if copy:
        with whole_folder(copy) as folder:
            for file in filter(Path.is_file, bundle.folder.iterdir()):
                shutil.copyfile(file, folder / file.name)
            evidence.record(load_bundle(folder), entries)
    else:
        evidence.record(bundle, entries)
    print(f"Evidence from {evaluation.signal} reads, in {copy or bundle.folder}:")
    for target in evaluation.targets:
        if not evidence.has_enough_reads(target):
            print(f"  {target.target}: not recorded: {too_few}")
        elif reasons := evidence.shortcomings(target.figures):
            print(f"  {target.target}: FAILED: {'; '.join(reasons)}")
        else:
            print(f"  {target.target}: passed")
    return all(entry.passed for entry in entries)
