"""Policies and groups as the API carries them."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from riser_protos.v1 import control_pb2 as api
from riserd.policy.groups import Group
from riserd.policy.plan import Plan
from riserd.policy.rules import NO_CLASS, Rule, Step, parse_rule
from riserd.policy.store import Revision


def stated_fields(value: Any) -> Any:
    """A message as plain values, without the fields that are not set, which so take their defaults."""
    if isinstance(value, Message):
        return {field.name: stated_fields(item) for field, item in value.ListFields()}
    if isinstance(value, Mapping):
        return {key: stated_fields(value[key]) for key in sorted(value)}
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else value


def rule_from(message: api.Rule) -> Rule:
    return parse_rule({"channels": "" if message.group else "all"} | stated_fields(message))


def rule_message(rule: Rule) -> api.Rule:
    fields = rule.model_dump(exclude_none=True)
    for own in fields["per_barcode"].values():
        own["classes"] = own["classes"] or [NO_CLASS]
    if rule.is_control:
        fields["classes"] = [NO_CLASS]
    return api.Rule(**fields)


def _step_message(step: Step) -> api.Step:
    when = api.When(**step.model_dump(exclude={"rules"}, exclude_none=True))
    return api.Step(when=when, rules=map(rule_message, step.rules))


def policy_message(revision: Revision) -> api.Policy:
    policy = revision.policy
    return api.Policy(
        revision=revision.number,
        position=revision.position,
        run_id=revision.run_id,
        author=revision.author,
        changed_at=revision.changed_at,
        rules=map(rule_message, policy.rules),
        steps=map(_step_message, policy.steps),
        holds=[
            api.Hold(group=one.group, reason=one.reason, guard=one.guard) for one in policy.holds.standing
        ],
        model=policy.model,
        barcode_model=policy.barcode_model,
        barcode_preset=policy.barcode_preset,
        carry_over=policy.carry_over,
        reject_all_until=policy.rejection.ends_at if policy.rejection else None,
    )


def group_message(group: Group, channel_count: int) -> api.Group:
    return api.Group(
        name=group.name,
        target=group.label,
        channel_count=channel_count,
        model=group.model_name,
        held=group.held,
        barcode_model=group.barcode_model_name,
        ends_at=group.rule.ends_at,
        role=group.role,
        mode=group.mode,
        dry_run=group.rule.dry_run,
    )


def group_messages(plan: Plan | None) -> list[api.Group]:
    """The groups that have channels."""
    sizes = zip(plan.groups, plan.channel_counts, strict=True) if plan else ()
    return [group_message(group, channel_count) for group, channel_count in sizes if channel_count]
