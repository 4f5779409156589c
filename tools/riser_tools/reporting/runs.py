"""Finds the runs to report on, and divides each one's channels into conditions."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from riser_models.errors import InputError
from riserd.journal.reader import ListedRun, RunRecord, find_run, latest_runs, list_runs, read_run
from riserd.journal.schema import JOURNAL_FILE, GroupRole, RecordedGroup, journal_paths

SHORT_ID_CHARACTERS = 8
MEMBER_COLUMNS = {"revision": pl.Int32, "channel": pl.Int16, "target": pl.Categorical, "condition": pl.Int32}


@dataclass(frozen=True)
class ReportedRun(RunRecord):
    name: str  # Unique within the report.

    @property
    def state_dir(self) -> Path:
        return self.path.parent.parent.parent.parent

    @property
    def groups(self) -> list[RecordedGroup]:
        """The channel groups of every policy revision, oldest first."""
        return [group for revision in self.revisions.values() for group in revision.groups]

    @property
    def ids_in_file_names(self) -> list[str]:
        """The starts of the run's id and of its acquisitions' ids, which MinKNOW puts in files' names."""
        acquisition_ids = self.sample_rates_hz.keys()
        return [key[:SHORT_ID_CHARACTERS] for key in (self.run_id, *acquisition_ids)]

    @property
    def seconds(self) -> float:
        return self.last_record_at - self.started_at


@dataclass(frozen=True)
class Condition:
    """A group of channels under one rule, in one run. All of a run's control channels make one condition."""

    number: int
    run: str
    label: str
    group: RecordedGroup  # As in the last of its revisions.
    revisions: frozenset[int]

    @property
    def is_control(self) -> bool:
        return self.group.role == GroupRole.CONTROL


def choose_runs(
    state_dirs: Sequence[Path], wanted: Sequence[str], control: str | None
) -> tuple[list[ReportedRun], str | None, list[ListedRun]]:
    """The runs to report on (by default each position's latest), the control's name, and the other runs."""
    known = list({run.path: run for folder in state_dirs for run in _runs_in(folder)}.values())
    known.sort(key=lambda run: run.started_at)
    control_run = find_run(known, control) if control else None
    asked = [*([find_run(known, name) for name in wanted] or latest_runs(known)), control_run]
    chosen = sorted((run for run in known if run in asked), key=lambda run: run.position)
    positions = [run.position for run in chosen]
    names = [
        run.position
        if positions.count(run.position) == 1
        else f"{run.position} {run.run_id[:SHORT_ID_CHARACTERS]}"
        for run in chosen
    ]
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    runs = [
        ReportedRun(**vars(read_run(run.path)), name=name) for run, name in zip(chosen, names, strict=True)
    ]
    control_name = names[chosen.index(control_run)] if control_run else None
    return runs, control_name, [run for run in known if run not in asked]


def _runs_in(folder: Path) -> list[ListedRun]:
    if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"no permission to read {folder}; join the group that owns it, and log in again")
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name riserd's state folder")
    runs = list_runs(path.resolve() for path in journal_paths(folder) or folder.glob(JOURNAL_FILE))
    if problems := [run.problem for run in runs if run.problem]:
        raise InputError(problems[0])
    if started := [run for run in runs if run.started_at]:
        return started
    raise InputError(f"{folder} holds no journal: riserd has followed no run with this state folder")


def condition_label(group: RecordedGroup) -> str:
    return "control" if group.role == GroupRole.CONTROL else f"{group.name}: {group.target}"


def divide(run: ReportedRun, first_number: int, name_the_run: bool) -> tuple[list[Condition], pl.DataFrame]:
    """A run's conditions, and the one that each channel belongs to in each revision.

    Live conditions come first, the longest at the top; then dry runs; then control.
    """
    alike: dict[object, list[tuple[int, RecordedGroup]]] = defaultdict(list)
    for revision, recorded in run.revisions.items():
        for group in recorded.groups:
            alike[_rule_of(group)].append((revision, group))
    starts = [*(recorded.in_force_at for recorded in run.revisions.values()), run.last_record_at]
    lasted = dict(zip(run.revisions, np.diff(starts), strict=True))

    def rank(members: list[tuple[int, RecordedGroup]]) -> tuple[bool, bool, float]:
        group = members[0][1]
        return group.role == GroupRole.CONTROL, group.dry_run, -sum(lasted[number] for number, _ in members)

    conditions: list[Condition] = []
    frames = [pl.DataFrame(schema=MEMBER_COLUMNS)]
    for number, members in enumerate(sorted(alike.values(), key=rank), first_number):
        label = (f"{run.name}, " if name_the_run else "") + condition_label(members[0][1])
        if any(label == other.label for other in conditions):
            label += f", revision {members[0][0]}"
        conditions.append(Condition(number, run.name, label, members[-1][1], frozenset(dict(members))))
        for revision, group in members:
            cells = (revision, group.slots + 1, group.target, number)
            frames.append(pl.DataFrame(dict(zip(MEMBER_COLUMNS, cells, strict=True)), MEMBER_COLUMNS))
    return conditions, pl.concat(frames)


def _rule_of(group: RecordedGroup) -> object:
    """Equal for groups that make one condition. The label alone would not tell two lists of genes apart."""
    if group.role == GroupRole.CONTROL:
        return None
    weights = group.model_sha256, group.selects_barcodes and group.barcode_model_sha256
    details = repr((weights, group.sequences, group.by_barcode))
    return group.name, group.target, group.model, group.ejection_threshold, details
