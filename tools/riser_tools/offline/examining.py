"""Runs examinations over signal files, and records their evidence."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from riser_models.bundle import Bundle, default_bundle, load_bundle, shipped_names
from riser_models.errors import InputError
from riser_models.evaluation import Evaluation, Examination, Observations, evidence
from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import progress_bar
from riser_models.splits import part_of
from riser_tools.offline.units import Unit, map_units


def choose_bundles(models: Sequence[str], units: Sequence[Unit]) -> list[Bundle]:
    if models:
        return [load_bundle(model) for model in models]
    kit = next(units[0].reads(max_samples=1)).kit
    assert kit is not None
    return [default_bundle(kit)]


@dataclass(frozen=True)
class Sitting:
    """Several examinations on the same reads: all of them, or one part of the split."""

    examinations: Sequence[Examination]
    part: str | None

    def __call__(self, unit: Unit) -> list[Observations]:
        return [
            examination.observe(read for read in unit.reads() if self._includes(read.read_id))
            for examination in self.examinations
        ]

    def run(self, units: Sequence[Unit], processes: int) -> list[Evaluation]:
        totals = [Observations() for _ in self.examinations]
        with progress_bar("Reads", sum(unit.read_count for unit in units)) as advance:
            for unit, results in zip(units, map_units(self, units, processes), strict=True):
                for total, result in zip(totals, results, strict=True):
                    total.extend(result)
                advance(unit.read_count)
        evaluations = list(map(Examination.conclude, self.examinations, totals))
        names = [evaluation.model for evaluation in evaluations]
        return [
            replace(evaluation, model=f"{name} #{number}") if names.count(name) > 1 else evaluation
            for number, (name, evaluation) in enumerate(zip(names, evaluations, strict=True), 1)
        ]

    def _includes(self, read_id: str) -> bool:
        return self.part is None or part_of(read_id) == self.part


def require_recordable(examinations: Sequence[Examination], part: str | None, copy: Path | None) -> None:
    """Refuse before the work, not after it."""
    first = examinations[0]
    if len(examinations) > 1 or not first.labels:
        raise InputError("recording evidence takes one --model, and --labels")
    if part not in (None, "test"):
        raise InputError(f"reads of the {part} part may have shaped the model, so they are no evidence")
    evidence.require_default_rule(first.preset, first.threshold)
    if copy:
        require_free(copy)
    elif any(first.bundle.folder.samefile(load_bundle(name).folder) for name in shipped_names()):
        raise InputError(
            f"{first.bundle.manifest.name} is shipped; record into a copy, with --record-into DIR"
        )


def record_evidence(bundle: Bundle, evaluation: Evaluation, source: str, copy: Path | None) -> bool:
    """Write the evidence and say what became of each target. Returns whether none failed."""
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
        elif reasons := evidence.shortcomings(target):
            print(f"  {target.target}: FAILED: {'; '.join(reasons)}")
        else:
            print(f"  {target.target}: passed")
    return all(entry.passed for entry in entries)
