"""Replays labelled reads through a model and scores it.

Each read is played twice: as in a live run, to get its call, and to its end, to get its last probability.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from riser_models.bundle import Bundle, load_bundle, shipped_names
from riser_models.errors import InputError
from riser_models.evaluation.figures import OUTCOME, TargetFigures, target_figures
from riser_models.evaluation.tails import TailFigures, tail_figures
from riser_models.inference.manifest import Manifest
from riser_models.inference.targets import CONTROL_RULE
from riser_models.playback import Player, ReadCall
from riser_models.signal_files import SignalRead

GROUP_READS = 500  # Reads held in memory at once, since they are replayed for each target.


@dataclass(frozen=True)
class Evaluation:
    model: str
    signal: Literal["real", "synthetic", "mixed"]
    preset: str
    threshold: float | None
    chunk_seconds: float
    reads: int
    unlabelled_reads: int
    targets: list[TargetFigures]
    tails: TailFigures | None

    def of(self, target: str) -> TargetFigures:
        return next(figures for figures in self.targets if figures.target == target)


@dataclass
class Observations:
    """The outcomes for a batch of reads. Those from several processes are merged with `extend`."""

    reads: int = 0
    synthetic: set[bool] = field(default_factory=set)  # The values seen of the reads' `synthetic` flag.
    read_ids: list[str] = field(default_factory=list)  # Of the labelled reads.
    outcomes: list[NDArray[np.void]] = field(default_factory=list)  # Blocks of (labelled reads, targets).
    tail_ends: dict[str, int | None] = field(default_factory=dict)

    def extend(self, more: "Observations") -> None:
        self.reads += more.reads
        self.synthetic |= more.synthetic
        self.read_ids += more.read_ids
        self.outcomes += more.outcomes
        self.tail_ends |= more.tail_ends


class Evaluator:
    """Scores one bundle against labels: `observe` batches of reads, then `conclude` from all of them.

    Without `targets`, it scores each of the model's targets that has labels both inside and outside it.
    """

    def __init__(
        self,
        bundle: Bundle,
        labels: Mapping[str, str],
        targets: Sequence[str] = (),
        *,
        preset: str = "careful",
        threshold: float | None = None,
        chunk_seconds: float = 1.0,
        tail_ends: Mapping[str, int] | None = None,
    ) -> None:
        self.bundle, self.labels, self.tail_ends = bundle, labels, tail_ends or {}
        self.preset, self.threshold, self.chunk_seconds = preset, threshold, chunk_seconds
        # The shipped manifests say how the usual labels (mt_rRNA) relate to targets (mtRNA), so that an
        # imported model can be scored on labels that are not among its own classes.
        manifests = [bundle.manifest, *(load_bundle(name).manifest for name in shipped_names())]
        present = set(labels.values())
        asked = [bundle.target([name]).names[0] for name in targets]
        names = (asked or list(bundle.manifest.targets or bundle.manifest.classes)) if labels else []
        truth = {name: {label: is_in_target(label, name, *manifests) for label in present} for name in names}
        self._truth = {
            name: truth[name] for name in truth if asked or {True, False} <= {*truth[name].values()}
        }
        self._rules = [bundle.target([name], preset, threshold).rule for name in self._truth]
        if labels and not any(side is not None for name in self._truth for side in truth[name].values()):
            raise InputError(
                f"the labels ({', '.join(sorted(present)[:20])}) do not give reads both in and outside "
                f"{'any of ' * (len(names) > 1)}{', '.join(names)}; "
                f"{bundle.manifest.name} knows {', '.join(bundle.manifest.classes)}"
            )

    def observe(self, reads: Iterable[SignalRead]) -> Observations:
        seen = Observations()
        remaining = iter(reads)
        while group := list(itertools.islice(remaining, GROUP_READS)):
            seen.reads += len(group)
            known = [read for read in group if read.read_id in self.labels or read.read_id in self.tail_ends]
            seen.synthetic |= {read.synthetic for read in known}
            final_calls = {call.read_id: call for call in self._full_player.play(known, CONTROL_RULE)}
            seen.tail_ends |= {
                key: call.tail_end for key, call in final_calls.items() if key in self.tail_ends
            }
            if labelled := [read for read in known if read.read_id in self.labels]:
                seen.read_ids += [read.read_id for read in labelled]
                seen.outcomes.append(self._outcomes(labelled, final_calls))
        return seen

    def conclude(self, seen: Observations) -> Evaluation:
        if self.labels and not seen.read_ids:
            raise InputError(f"the labels match none of the {seen.reads:,} reads; are they of another run?")
        if self.tail_ends and not seen.tail_ends:
            raise InputError(f"the tail table matches none of the {seen.reads:,} reads")
        for read_id, count in Counter(seen.read_ids).most_common(1):
            if count > 1:
                raise InputError(
                    f"read {read_id} is in the input {count} times, which would bias the figures"
                )
        labels = [self.labels[read_id] for read_id in seen.read_ids]
        present = set(labels)
        outcomes = np.concatenate(seen.outcomes).T if labels else np.empty((0, 0), OUTCOME)
        return Evaluation(
            model=self.bundle.manifest.name,
            signal="mixed" if len(seen.synthetic) > 1 else "synthetic" if True in seen.synthetic else "real",
            preset=self.preset,
            threshold=self.threshold,
            chunk_seconds=self.chunk_seconds,
            reads=seen.reads,
            unlabelled_reads=seen.reads - len(labels),
            targets=[
                target_figures(name, column, labels, {label: truth[label] for label in present})
                for (name, truth), column in zip(self._truth.items(), outcomes, strict=True)
            ],
            tails=tail_figures(seen.tail_ends, self.tail_ends) if self.tail_ends else None,
        )

    def _outcomes(self, reads: list[SignalRead], final_calls: Mapping[str, ReadCall]) -> NDArray[np.void]:
        probabilities = np.array([final_calls[read.read_id].class_probabilities for read in reads])
        rates_hz = np.array([read.sample_rate_hz for read in reads])
        outcomes = np.empty((len(reads), len(self._rules)), OUTCOME)
        for column, rule in zip(outcomes.T, self._rules, strict=True):
            calls = self._live_player.play(reads, rule)
            column["last_probability"] = rule.probability(probabilities)
            column["call"] = [read.call for read in calls]
            column["call_seconds"] = np.array([read.decided_at_sample for read in calls], float) / rates_hz
        return outcomes

    # Opened on first use, in the process that does the work.
    @cached_property
    def _live_player(self) -> Player:
        return Player(self.bundle, self.chunk_seconds)

    @cached_property
    def _full_player(self) -> Player:
        return Player(self.bundle, full_window=True)


def evaluate(
    bundle: Bundle,
    reads: Iterable[SignalRead],
    labels: Mapping[str, str],
    targets: Sequence[str] = (),
    **options: Any,
) -> Evaluation:
    """Score `bundle` on the reads whose label names a class or a target. Options are those of `Evaluator`."""
    evaluator = Evaluator(bundle, labels, targets, **options)
    return evaluator.conclude(evaluator.observe(reads))


def is_in_target(label: str, target: str, *manifests: Manifest) -> bool | None:
    """Whether reads with this label are in the target, by the first manifest that knows both names.

    None if no manifest does, or if the label is only partly inside the target. A name that is both a class
    and a target, such as mRNA, means the class when it is the label.
    """
    for manifest in manifests:
        classes = {name.casefold(): {name} for name in manifest.classes}
        targets = {name.casefold(): set(members) for name, members in manifest.targets.items()}
        labelled = (targets | classes).get(label.casefold())
        wanted = (classes | targets).get(target.casefold())
        if labelled and wanted:
            return labelled <= wanted if labelled <= wanted or labelled.isdisjoint(wanted) else None
    return None
