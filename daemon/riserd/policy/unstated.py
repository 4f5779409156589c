"""Fills in what a request for a target leaves out: from the group that it changes, or else by default."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from riser_models.errors import InputError
from riserd.policy.edits import rule_named
from riserd.policy.rules import NO_CLASS, Policy, Rule, Step, parse, parse_rule

# People name these to be rid of them. Enriching them by a slip would eject most of the sample.
USUALLY_DEPLETED = frozenset({"mtrna", "mt_mrna", "mt_rrna", "globin", "rrna"})
USUALLY_ENRICHED = frozenset({"coding", "noncoding", "mrna"})
TARGET_FIELDS = ("classes", "barcodes", "per_barcode", "balance")
# How the answer names each field that was kept.
FIELD_WORDS = {
    "mode": "--mode {}",
    "classes": "its classes",
    "barcodes": "its barcodes",
    "per_barcode": "its targets for single barcodes",
    "balance": "its balancing",
    "preset": "--preset {}",
    "threshold": "--threshold {}",
    "eject_other": "--eject-other",
    "dry_run": "the dry run (riserctl dry-run off ends it)",
    "accept_unvalidated": "--accept-unvalidated",
    "model": "--model {}",
    "duration_seconds": "its time limit (--duration none removes it)",
    "ends_at": "its time limit (--duration none removes it)",
}


def complete_rule(
    stated: Mapping[str, Any], policy: Policy, step: Step | None = None
) -> tuple[Rule, list[str]]:
    """The rule that a request means, and words for each setting that it keeps from the group's last rule."""
    stated = {"channels": "" if stated.get("group") else "all"} | dict(stated)
    no_time_limit = stated.pop("no_time_limit", False)
    stated.pop("description", None)  # A client may send back a rule that it was given.
    asked = parse(Rule, stated)
    for own in asked.per_barcode.values():
        if "mode" not in own.model_fields_set:
            _default_mode(own.classes)  # Refuses classes whose mode must be stated.
    previous = _previous_rule(asked, policy, step) or Rule()
    if previous.is_control or NO_CLASS in _folded(asked.classes):
        previous = Rule(model=previous.model)

    # Naming a group alone amends its target. Naming channels, or a later time, states a whole new target.
    amends = not (asked.channels or step or previous.is_control)
    mode = asked.mode if "mode" in stated else _unstated_mode(asked, previous, amends)
    kept = previous.as_stated() | {"mode": mode}
    dropped = {"group", "channels", *stated}
    if previous.is_control or not (amends and mode == previous.mode):
        dropped.update(TARGET_FIELDS)
    classes = _folded(asked.classes or (() if "classes" in dropped else previous.classes))
    if "preset" in stated or not (classes or asked.per_barcode):
        dropped.add("threshold")
    if mode == "deplete":
        dropped.add("eject_other")
    if not (classes <= _folded(previous.classes) and _folded(asked.barcodes) <= _folded(previous.barcodes)):
        dropped.add("accept_unvalidated")  # The user accepted the risk for other names.
    if no_time_limit or asked.duration_seconds or asked.ends_at or _ends_before(previous, step):
        dropped.update(("duration_seconds", "ends_at"))
    kept = {name: value for name, value in kept.items() if name not in dropped}
    notable = {name for name, value in kept.items() if (name, value) != ("mode", "enrich")}
    words = [text.format(kept[name]) for name, text in FIELD_WORDS.items() if name in notable]
    return parse_rule(kept | stated), words


def _previous_rule(asked: Rule, policy: Policy, step: Step | None) -> Rule | None:
    """The rule of the group with the same name, or else on the same channels."""
    if not (asked.channels or step):
        return rule_named(policy, asked.group)
    named = [rule for rule in policy.rules if rule.name.casefold() == asked.name.casefold()]
    return next(iter(named or [rule for rule in policy.rules if rule.channels == asked.channels]), None)


def _unstated_mode(asked: Rule, previous: Rule, amends: bool) -> str:
    """A group keeps its mode while its target stays much the same. A doubtful case is refused."""
    classes = asked.classes or (previous.classes if amends else ())
    new = _folded(classes or asked.barcodes or (previous.barcodes if amends else ()))
    old = _folded(previous.classes or previous.barcodes)
    if previous.mode == "deplete":
        if new & old or (new and new <= USUALLY_DEPLETED):
            return "deplete"
        if amends or not _folded(classes) <= USUALLY_ENRICHED:
            raise InputError(
                f"{previous.name} is set to {previous.describe_target()}; "
                "for a different target, say --mode enrich or --mode deplete"
            )
    elif new & old and old <= USUALLY_DEPLETED:
        return "enrich"
    return _default_mode(classes)


def _default_mode(classes: Sequence[str]) -> str:
    if classes and _folded(classes) <= USUALLY_DEPLETED:
        raise mode_is_needed(classes)
    return "enrich"


def mode_is_needed(target: Sequence[str], typed: str = "") -> InputError:
    names = "+".join(target)
    return InputError(
        f"say --mode deplete to eject {names}, or --mode enrich to eject everything else "
        f"(in a split or --for, write deplete:{typed or names} or enrich:{typed or names})"
    )


def _ends_before(rule: Rule, step: Step | None) -> bool:
    """True if the rule's time limit will be over when the step comes."""
    if step is None or step.at_reads:
        return False
    now = time.time()
    return (rule.ends_at or now + (rule.duration_seconds or 0)) <= step.due_at(now)


def _folded(names: Sequence[str]) -> set[str]:
    return {name.casefold() for name in names}
