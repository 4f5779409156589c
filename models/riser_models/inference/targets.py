"""Turns the class names that a user gives into a rule, and says what to expect of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from riser_models.errors import InputError
from riser_models.inference.calling import CallRule
from riser_models.manifest import PRESETS, Calibration, Manifest, OperatingPoint, Signal

# Control channels follow a read until one leaf is this likely.
CONTROL_RULE = CallRule(target=(), on_threshold=0.95, off_threshold=1.0)


@dataclass(frozen=True)
class ExpectedLoss:
    leaf: str
    share: float
    signal: Signal


@dataclass(frozen=True)
class Target:
    """Classes chosen by a user, as one bundle understands them."""

    names: tuple[str, ...]
    leaves: tuple[str, ...]
    rule: CallRule
    unvalidated: tuple[str, ...]  # The names with no evidence from real reads.
    loss_if_enriched: tuple[ExpectedLoss, ...]  # Empty where the bundle has no measurement.
    loss_if_depleted: tuple[ExpectedLoss, ...]


def class_names(manifest: Manifest) -> dict[str, tuple[str, ...]]:
    """Every name that a user may choose, with its leaves: the targets, then the other leaves."""
    return manifest.targets | {leaf: (leaf,) for leaf in manifest.leaves if leaf not in manifest.targets}


def rule_for(
    manifest: Manifest,
    leaves: Sequence[str],
    on_threshold: float,
    off_threshold: float,
    spare: bool,
    wary: bool,
) -> CallRule:
    target = tuple(manifest.leaves.index(leaf) for leaf in leaves)
    spared = [leaf for leaf in manifest.spared_leaves if spare and leaf not in leaves]
    return CallRule(
        target,
        on_threshold,
        off_threshold,
        spared=tuple(manifest.leaves.index(leaf) for leaf in spared),
        prior=sum(manifest.priors[index] for index in target) if manifest.priors else 0.5,
        leaves_exclusive=manifest.combine == "sum",
        wary=wary,
    )


def resolve_target(
    manifest: Manifest,
    calibration: Calibration,
    names: Sequence[str],
    preset: str = "careful",
    threshold: float | None = None,
    spare_other: bool = True,
) -> Target:
    """Names ignore case. A threshold overrides the preset, for calls on target and off target alike."""
    known = class_names(manifest)
    chosen = _spelled_as_known(names, known, manifest.name)
    leaves = tuple(leaf for leaf in manifest.leaves if any(leaf in known[name] for name in chosen))
    if manifest.combine == "sum" and leaves == manifest.leaves:
        raise InputError(f"{' + '.join(chosen)} covers every class, which leaves nothing to tell apart")
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    if threshold is not None and not 0.5 < threshold < 1:
        raise InputError(f"the threshold must lie above 0.5 and below 1, not {threshold:g}")

    usable = (target for target in calibration.targets if spare_other or not target.wary)
    measured = next((target for target in usable if target.leaves == leaves), None)
    point: OperatingPoint | None = None
    if threshold is not None:
        on = off = threshold
        if measured:  # The rung below errs towards more loss.
            point = next((rung for rung in reversed(measured.ladder) if rung.on_threshold <= on), None)
    elif measured:
        point = measured.presets[preset]
        on, off = point.on_threshold, point.off_threshold
    else:
        on = off = manifest.default_thresholds[preset]

    def losses(shares: dict[str, float], of_target: bool) -> tuple[ExpectedLoss, ...]:
        wanted = [leaf for leaf in shares if (leaf in leaves) == of_target]
        return tuple(ExpectedLoss(leaf, shares[leaf], calibration.signal[leaf]) for leaf in wanted)

    return Target(
        names=chosen,
        leaves=leaves,
        rule=rule_for(manifest, leaves, on, off, spare_other, bool(measured and measured.wary)),
        unvalidated=tuple(name for name in chosen if not has_real_evidence(manifest, name)),
        loss_if_enriched=losses(point.called_off, of_target=True) if point else (),
        loss_if_depleted=losses(point.called_on, of_target=False) if point else (),
    )


def has_real_evidence(manifest: Manifest, name: str) -> bool:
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
