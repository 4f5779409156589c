"""Computes one target's accuracy figures from each read's outcome and true label."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Floats
from riser_models.evaluation.estimates import Estimate, auroc, mean_of_two, median, roc_curve, share
from riser_models.inference.calling import Call

# The first six use each read's last probability, with 0.5 as the cut-off. The rest count calls as they would
# be made live: on target, off target or undecided.
FIGURE_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "tpr": "TPR",
    "fpr": "FPR",
    "auroc": "AUROC",
    "target_called_on": "Target reads called on",
    "target_called_off": "Target reads called off",
    "other_called_on": "Other reads called on",
    "other_called_off": "Other reads called off",
    "call_precision": "Precision of calls on",
    "target_call_seconds": "Median time to call target on",
    "other_call_seconds": "Median time to call others off",
}

# The result for one read and one target. The floats are NaN where the model gave no output, or made no call.
OUTCOME = np.dtype([("last_probability", np.float32), ("call", np.int8), ("call_seconds", np.float32)])


@dataclass(frozen=True)
class LabelFigures:
    """How the reads with one label were called."""

    in_target: bool
    reads: int
    called_on: int
    called_off: int


@dataclass(frozen=True)
class TargetFigures:
    """How well one target was called. "Other" reads are the labelled reads outside the target."""

    target: str
    target_reads: int
    other_reads: int
    reads_without_evidence: int  # Scored reads for which the model gave no output. They count as wrong.
    left_out: dict[str, int]  # Reads not scored, by label: it is unknown, or only partly inside the target.
    figures: dict[str, Estimate]  # Keys of FIGURE_TITLES. A figure with nothing to count is absent.
    by_label: dict[str, LabelFigures]
    roc: list[tuple[float, float]]  # (FPR, TPR)
    called_by_seconds: list[tuple[float, float]]  # The share of target reads called on by each time.


def target_figures(
    target: str, outcomes: NDArray[np.void], labels: Sequence[str], truth: Mapping[str, bool | None]
) -> TargetFigures:
    """`outcomes` and `labels` have an entry for each read; `truth` says which labels are in the target."""
    names = np.array(labels)
    inside = {label: side for label, side in sorted(truth.items()) if side is not None}
    targets = outcomes[np.isin(names, [label for label in inside if inside[label]])]
    others = outcomes[np.isin(names, [label for label in inside if not inside[label]])]
    scores = [np.nan_to_num(side["last_probability"], nan=0.5) for side in (targets, others)]
    figures = _last_probability_figures(*scores) | _call_figures(targets, others)
    times, counts = np.unique(_seconds(targets, Call.ON_TARGET), return_counts=True)
    return TargetFigures(
        target,
        target_reads=len(targets),
        other_reads=len(others),
        reads_without_evidence=sum(_count(np.isnan(side["last_probability"])) for side in (targets, others)),
        left_out=dict(Counter(label for label in labels if label not in inside)),
        figures={name: estimate for name, estimate in figures.items() if estimate},
        by_label={label: _label_figures(inside[label], outcomes[names == label]) for label in inside},
        roc=roc_curve(*scores),
        called_by_seconds=list(zip(times.tolist(), (counts.cumsum() / len(targets)).tolist(), strict=True)),
    )


def _last_probability_figures(targets: Floats, others: Floats) -> dict[str, Estimate | None]:
    true_positives, false_positives, true_negatives = (
        _count(targets > 0.5),
        _count(others > 0.5),
        _count(others < 0.5),
    )
    return {
        "accuracy": share(true_positives + true_negatives, len(targets) + len(others)),
        "balanced_accuracy": mean_of_two(
            share(true_positives, len(targets)), share(true_negatives, len(others))
        ),
        "precision": share(true_positives, true_positives + false_positives),
        "tpr": share(true_positives, len(targets)),
        "fpr": share(false_positives, len(others)),
        "auroc": auroc(targets, others),
    }


def _call_figures(targets: NDArray[np.void], others: NDArray[np.void]) -> dict[str, Estimate | None]:
    target, other = _label_figures(True, targets), _label_figures(False, others)
    return {
        "target_called_on": share(target.called_on, target.reads),
        "target_called_off": share(target.called_off, target.reads),
        "other_called_on": share(other.called_on, other.reads),
        "other_called_off": share(other.called_off, other.reads),
        "call_precision": share(target.called_on, target.called_on + other.called_on),
        "target_call_seconds": median(_seconds(targets, Call.ON_TARGET)),
        "other_call_seconds": median(_seconds(others, Call.OFF_TARGET)),
    }


def _label_figures(in_target: bool, outcomes: NDArray[np.void]) -> LabelFigures:
    calls = outcomes["call"]
    return LabelFigures(
        in_target, len(calls), _count(calls == Call.ON_TARGET), _count(calls == Call.OFF_TARGET)
    )


def _seconds(outcomes: NDArray[np.void], call: Call) -> NDArray[np.float64]:
    return np.asarray(outcomes["call_seconds"][outcomes["call"] == call], np.float64).round(3)


def _count(flags: Bools) -> int:
    return int(np.count_nonzero(flags))
