"""Records an evaluation in a bundle's manifest. The daemon checks those entries before a live run."""

from collections.abc import Mapping, Sequence

from riser_models.bundle import Bundle
from riser_models.bundle.card import CARD_FILE, write_card
from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate
from riser_models.evaluation.figures import TargetFigures
from riser_models.evaluation.scoring import Evaluation
from riser_models.inference.manifest import Validation

MIN_READS_EACH_SIDE = 50
MAX_WRONG_CALLS = 0.05
MIN_AUROC = 0.9


def has_enough_reads(target: TargetFigures) -> bool:
    return min(target.target_reads, target.other_reads) >= MIN_READS_EACH_SIDE


def shortcomings(figures: Mapping[str, Estimate]) -> list[str]:
    """Why a target with these figures fails validation, in words for the user. Empty if it passes."""
    values = {name: estimate.value for name, estimate in figures.items()}
    wrong = {
        "target reads were called off": "target_called_off",
        "other reads were called on": "other_called_on",
    }
    found = [
        f"{values[name]:.1%} of {what} (limit {MAX_WRONG_CALLS:.0%})"
        for what, name in wrong.items()
        if values[name] > MAX_WRONG_CALLS
    ]
    if values.get("auroc", 1) < MIN_AUROC:
        found.append(f"AUROC is {values['auroc']:.3f} (at least {MIN_AUROC} is needed)")
    return found


def require_default_rule(preset: str, threshold: float | None) -> None:
    if preset != "careful" or threshold is not None:
        raise InputError("evidence is recorded for the default preset only")


def validations(evaluation: Evaluation, source: str) -> list[Validation]:
    """An entry, passed or failed, for each target that has enough reads both inside and outside it."""
    require_default_rule(evaluation.preset, evaluation.threshold)
    if evaluation.signal == "mixed":
        raise InputError(
            "the input mixes real and synthetic reads; evaluate them separately to record evidence"
        )
    return [
        Validation(
            target=target.target,
            signal=evaluation.signal,
            source=source,
            target_reads=target.target_reads,
            other_reads=target.other_reads,
            figures={name: round(estimate.value, 4) for name, estimate in target.figures.items()},
            passed=not shortcomings(target.figures),
        )
        for target in filter(has_enough_reads, evaluation.targets)
    ]


def record(bundle: Bundle, entries: Sequence[Validation]) -> Bundle:
    """Append entries to the bundle in its folder. An entry that is there already moves to the end."""
    earlier = [entry for entry in bundle.manifest.validation if entry not in entries]
    bundle = bundle.updated(validation=(*earlier, *entries))
    if (bundle.folder / CARD_FILE).exists():
        write_card(bundle)
    return bundle
