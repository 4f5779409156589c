"""Time limits and steps: when they start to count, when they are due, and what they then do."""

import time
from collections.abc import Sequence

from riser_models.errors import InputError
from riserd.policy.edits import holds_after, with_rules
from riserd.policy.rules import Policy, Rule, Step, local_time
from riserd.policy.selectors import UNKNOWN_CELL, FlowCell, select_channels


def started(policy: Policy, now: float) -> Policy:
    """Turn durations and delays into times, so that a restart cannot stretch them."""
    steps = [
        step.but(after_seconds=None, at=round(now + step.after_seconds, 3)) if step.after_seconds else step
        for step in policy.steps
    ]
    return policy.but(rules=_started(policy.rules, now), steps=tuple(steps))


def _started(rules: Sequence[Rule], now: float) -> tuple[Rule, ...]:
    return tuple(
        rule.but(duration_seconds=None, ends_at=round(now + rule.duration_seconds, 3))
        if rule.duration_seconds
        else rule
        for rule in rules
    )


def is_due(policy: Policy, now: float, reads: int) -> bool:
    ends = [limited.ends_at for limited in (*policy.rules, policy.rejection) if limited and limited.ends_at]
    return any(end <= now for end in ends) or any(step.is_due(now, reads) for step in policy.steps)


def without_due_steps(policy: Policy, now: float, reads: int) -> Policy:
    return policy.but(steps=tuple(step for step in policy.steps if not step.is_due(now, reads)))


def advanced(policy: Policy, cell: FlowCell, now: float, reads: int) -> tuple[Policy, list[str]]:
    """The policy after all that is due, and a few words on each thing that happened."""
    happened = []
    if policy.rejection:
        happened.append("reject-all has ended")
    for step in _in_order(policy.steps):
        if step.is_due(now, reads):
            stepped = with_rules(policy, _started(step.rules, step.at or now), cell)
            policy = stepped.but(holds=holds_after(policy, stepped, cell))
            happened.append(f"as scheduled, {step.describe_rules()}")
    over = [rule for rule in policy.rules if rule.ends_at and rule.ends_at <= now]
    happened += [f"time is up for {rule.describe()}" for rule in over]
    controls = [Rule(group=rule.group, channels=rule.channels, model=rule.model) for rule in over]
    rules = tuple(controls[over.index(rule)] if rule in over else rule for rule in policy.rules)
    ended = without_due_steps(policy, now, reads).but(rules=rules, rejection=None)
    return ended.but(holds=holds_after(policy, ended, cell)), happened


def refuse_past_times(policy: Policy, before: Policy, now: float, reads: int) -> None:
    """A time or a count that has passed is most likely a slip, or a file from another run."""
    for step in policy.steps:
        if step not in before.steps and step.is_due(now, reads):
            raise InputError(f"the step {step.describe_trigger()} is already past")
    earlier_rules = before.all_rules
    for rule in policy.all_rules:
        if rule.ends_at and rule.ends_at <= now and rule not in earlier_rules:
            raise InputError(f"the end of group {rule.name}, {local_time(rule.ends_at)}, is already past")


def check_steps(policy: Policy, cell: FlowCell) -> None:
    """Refuse now, as far as it can be foreseen, a step that could not be taken when it is due."""
    for step in _in_order(policy.steps):
        if cell is UNKNOWN_CELL and any("%" in rule.channels for rule in step.rules):
            for rule in step.rules:  # Which groups these leave depends on the flow cell.
                select_channels(rule.channels or "all", cell)
            return
        try:
            policy = with_rules(policy, step.rules, cell)
        except InputError as refusal:
            raise InputError(
                f"the step {step.describe_trigger()} could then not be taken: {refusal}"
            ) from refusal


def _in_order(steps: Sequence[Step]) -> list[Step]:
    """Steps by read count come first, since no reads are counted while the daemon is down but time passes."""
    now = time.time()
    return sorted(steps, key=lambda step: (0, step.at_reads) if step.at_reads else (1, step.due_at(now)))
