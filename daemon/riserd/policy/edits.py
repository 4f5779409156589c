"""Pure functions from one policy to the next."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from riser_models.arrays import Bools
from riser_models.errors import InputError
from riserd.policy.rules import EVERY_GROUP, MAX_RULES, MAX_STEPS, Holds, Policy, Rule, Step
from riserd.policy.selectors import FlowCell, select_channels


def with_rules(policy: Policy, added: Sequence[Rule], cell: FlowCell) -> Policy:
    """Add rules, and drop those that are left without a channel."""
    rules = list(policy.rules)
    for rule in added:
        if rule.channels:
            rules.append(rule)
        else:  # Keep the group's place in the order, or it would take channels back from later rules.
            index = rules.index(rule_named(policy.but(rules=tuple(rules)), rule.group))
            rules[index] = rule.but(group=rules[index].group, channels=rules[index].channels)
    kept = [rule for rule, channels in zip(rules, _owned(rules, cell), strict=True) if channels.any()]
    if twice := [name for name, count in Counter(rule.name for rule in kept).items() if count > 1]:
        raise InputError(f"other channels already form the group {twice[0]!r}; choose another name")
    if len(kept) > MAX_RULES:
        raise InputError(f"a policy holds at most {MAX_RULES} groups")
    return policy.but(rules=tuple(kept))


def with_steps(policy: Policy, added: Sequence[Step]) -> Policy:
    if len(policy.steps) + len(added) > MAX_STEPS:
        raise InputError(f"a schedule holds at most {MAX_STEPS} steps")
    return policy.but(steps=(*policy.steps, *added))


def with_each_rule(policy: Policy, edit: Callable[[Rule], Rule]) -> Policy:
    """Edit every rule, including those that are scheduled."""
    steps = tuple(step.but(rules=tuple(map(edit, step.rules))) for step in policy.steps)
    return policy.but(rules=tuple(map(edit, policy.rules)), steps=steps)


def rule_named(policy: Policy, group: str) -> Rule:
    """The rule of the group with this name, in this letter case or else in any other."""
    alike = [rule for rule in reversed(policy.rules) if rule.name.casefold() == group.casefold()]
    if not alike:
        known = ", ".join(rule.name for rule in policy.rules)
        choices = f"choose from {known}, or make it" if known else "make it"
        raise InputError(f"there is no group {group[:64]!r}; {choices} by naming its --channels")
    return next((rule for rule in alike if rule.name == group), alike[0])


def merged(stored: Policy, waiting: Policy, cell: FlowCell) -> Policy:
    """The policy that a run gets from the one `waiting` for it.

    `stored` is empty, unless the run had a policy before and was wrongly taken to have ended.
    """
    base = Policy() if waiting.whole else stored
    settings = waiting.model_dump(
        include={"model", "barcode_model", "barcode_preset", "carry_over"}, exclude_defaults=True
    )
    policy = with_steps(with_rules(base, waiting.rules, cell), waiting.steps).but(**settings)
    holds = holds_after(stored, policy.but(holds=stored.holds), cell)
    return policy.but(holds=holds.adding(*waiting.holds.active), rejection=None)


def holds_after(before: Policy, after: Policy, cell: FlowCell) -> Holds:
    """Holds follow their channels, so that no new rule, and no step, gets round a pause or a guard.

    An override of a guard lasts only while its group's rule stays the same.
    """
    holds = after.holds
    if holds == Holds() or (before.rules, before.model) == (after.rules, after.model):
        return holds
    unchanged = {rule.name for rule in after.rules if rule in before.rules and before.model == after.model}
    earlier = dict(zip((rule.name for rule in before.rules), _owned(before.rules, cell), strict=True))
    later = list(zip(after.rules, _owned(after.rules, cell), strict=True))
    followed = [hold for hold in holds.active if hold.group == EVERY_GROUP or hold.group in unchanged]
    for hold in holds.active:
        followed += [
            hold.but(group=rule.name, inherited=True)
            for rule, channels in later
            if rule.name == hold.group or (hold.group in earlier and (channels & earlier[hold.group]).any())
            if not (hold.guard and rule.is_control)
        ]
    return Holds(overridden=tuple(pair for pair in holds.overridden if pair[0] in unchanged)).adding(
        *followed
    )


def _owned(rules: Sequence[Rule], cell: FlowCell) -> list[Bools]:
    """The channels that later rules leave to each rule, or may leave if the flow cell is unknown."""
    taken, selectors, owned = np.zeros(cell.channel_count, np.bool_), set(), []
    for rule in reversed(rules):
        owned.append(select_channels(rule.channels, cell) & ~taken & (rule.channels not in selectors))
        taken |= select_channels(rule.channels, cell, if_unknown=False)
        selectors.add(rule.channels)
    return owned[::-1]
