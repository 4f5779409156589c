"""Turns the class and target names that a user gives into a call rule, with its expected losses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from riser_models.errors import InputError
from riser_models.inference.calling import CallRule
from riser_models.inference.manifest import PRESETS, Calibration, Manifest, OperatingPoint, Signal

if TYPE_CHECKING:
    from riser_models.inference.matching.index import TargetIndex

# For reads that are only observed, as on control channels: follow each until one class is this likely.
CONTROL_RULE = CallRule(target=(), on_threshold=0.95, off_threshold=1.0)


@dataclass(frozen=True)
class ExpectedLoss:
    """The share of a wanted class's reads that would be ejected, and whether real reads measured it."""

    class_name: str
    share: float
    signal: Signal


@dataclass(frozen=True)
class Target:
    """A user's choice of classes, resolved against one bundle. Any sequences are in its rule."""

    names: tuple[str, ...]  # As chosen: targets or single classes.
    classes: tuple[str, ...]  # All the classes that those cover.
    rule: CallRule
    unvalidated: tuple[str, ...]  # The names with no evidence from real reads.
    loss_if_enriched: tuple[ExpectedLoss, ...]  # Both are empty where the bundle has no measurement.
    loss_if_depleted: tuple[ExpectedLoss, ...]
    operating_point: OperatingPoint | None  # The measured share of each class called on and off target.


def class_names(manifest: Manifest) -> dict[str, tuple[str, ...]]:
    """Every name that a user may choose, with its classes. A target hides a class of the same name."""
    return manifest.targets | {name: (name,) for name in manifest.classes if name not in manifest.targets}


def rule_for(
    manifest: Manifest,
    classes: Sequence[str],
    on_threshold: float,
    off_threshold: float,
    spare: bool,
    conservative: bool,
) -> CallRule:
    """The rule that calls these classes. With `spare`, unfamiliar RNA is not called off target."""
    target = tuple(manifest.classes.index(name) for name in classes)
    spared = [name for name in manifest.spared_classes if spare and name not in classes]
    return CallRule(
        target,
        on_threshold,
        off_threshold,
        spared=tuple(manifest.classes.index(name) for name in spared),
        prior=sum(manifest.priors[index] for index in target) if manifest.priors else 0.5,
        classes_exclusive=manifest.combine == "sum",
        conservative=conservative,
    )


def resolve_target(
    manifest: Manifest,
    calibration: Calibration,
    names: Sequence[str],
    preset: str = "careful",
    threshold: float | None = None,
    spare_other: bool = True,
    sequences: "TargetIndex | None" = None,
) -> Target:
    """The target that these class names stand for, with the thresholds calibrated for it.

    Names ignore case, and there may be none if there are sequences. `threshold` replaces the preset's on and
    off thresholds. With `spare_other`, reads that seem to be unfamiliar RNA are not called off target.
    """
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    if sequences and not names:
        if threshold is not None:
            raise InputError("a threshold applies to classes, and this target is matched by sequence alone")
        return Target((), (), replace(CONTROL_RULE, sequences=sequences), (), (), (), None)
    known = class_names(manifest)
    chosen = _spelled_as_known(names, known, manifest.name)
    classes = tuple(name for name in manifest.classes if any(name in known[each] for each in chosen))
    if manifest.combine == "sum" and classes == manifest.classes:
        raise InputError(f"{' + '.join(chosen)} covers every class, which leaves nothing to tell apart")
    if threshold is not None and not 0.5 < threshold < 1:
        raise InputError(f"the threshold must lie above 0.5 and below 1, not {threshold:g}")

    usable = (target for target in calibration.targets if spare_other or not target.conservative)
    measured = next((each for each in usable if each.classes == classes and preset in each.presets), None)
    point: OperatingPoint | None = None
    if threshold is not None:
        on = off = threshold
        if measured:  # The nearest lower threshold overstates the loss, which is the safe side.
            lower = (each for each in reversed(measured.threshold_grid) if each.on_threshold <= on)
            point = next(lower, None)
    elif measured:
        point = measured.presets[preset]
        on, off = point.on_threshold, point.off_threshold
    else:
        on = off = manifest.default_thresholds[preset]

    def losses(shares: dict[str, float], of_target: bool) -> tuple[ExpectedLoss, ...]:
        wanted = [name for name in shares if (name in classes) == of_target]
        return tuple(ExpectedLoss(name, shares[name], calibration.signal[name]) for name in wanted)

    rule = rule_for(manifest, classes, on, off, spare_other, bool(measured and measured.conservative))
    return Target(
        names=chosen,
        classes=classes,
        rule=replace(rule, sequences=sequences),
        unvalidated=tuple(name for name in chosen if not has_real_evidence(manifest, name)),
        loss_if_enriched=losses(point.called_off, of_target=True) if point else (),
        loss_if_depleted=losses(point.called_on, of_target=False) if point else (),
        operating_point=point,
    )


def has_real_evidence(manifest: Manifest, name: str) -> bool:
    """Whether this target's latest validation on real reads passed."""
    real = [entry for entry in manifest.validation if entry.target == name and entry.signal == "real"]
    return bool(real) and real[-1].passed


def _spelled_as_known(names: Sequence[str], known: dict[str, tuple[str, ...]], model: str) -> tuple[str, ...]:
    spelling = {name.casefold(): name for name in reversed(known)}
    if not names:
        raise InputError(f"name at least one class; {model} knows {', '.join(known)}")
    for name in names:
        if name.casefold() not in spelling:
            raise InputError(f"unknown class {name!r}; {model} knows {', '.join(known)}")
    return tuple(dict.fromkeys(spelling[name.casefold()] for name in names))
