"""Policies and groups as the API carries them."""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.message import Message

from riser_protos.durations import format_duration
from riser_protos.v1 import control_pb2 as api
from riserd.gauges import Gate, GateState
from riserd.policy.groups import WAITING_FOR, Group
from riserd.policy.rules import Rule, Step
from riserd.policy.store import Revision


def stated_fields(value: Any) -> Any:
    """A message as plain values, with only the fields that are set."""
    if isinstance(value, Message):
        return {field.name: stated_fields(item) for field, item in value.ListFields()}
    if isinstance(value, Mapping):
        return {key: stated_fields(value[key]) for key in sorted(value)}
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else value


def _rule_message(rule: Rule) -> api.Rule:
    fields = rule.model_dump(exclude_none=True) | rule.as_stated()
    limit = f" for {format_duration(rule.duration_seconds)}" if rule.duration_seconds else ""
    return api.Rule(**fields, description=rule.describe_target() + limit)


def _step_message(step: Step) -> api.Step:
    when = api.When(**step.model_dump(exclude={"rules"}, exclude_none=True))
    return api.Step(when=when, rules=map(_rule_message, step.rules))


def policy_message(revision: Revision) -> api.Policy:
    policy = revision.policy
    return api.Policy(
        revision=revision.number,
        position=revision.position,
        run_id=revision.run_id,
        author=revision.author,
        changed_at=revision.changed_at,
        rules=map(_rule_message, policy.rules),
        steps=map(_step_message, policy.steps),
        holds=[api.Hold(group=one.group, reason=one.reason, guard=one.guard) for one in policy.holds.active],
        model=policy.model,
        barcode_model=policy.barcode_model,
        barcode_preset=policy.barcode_preset,
        carry_over=policy.carry_over,
        reject_all_until=policy.rejection.ends_at if policy.rejection else None,
    )


def group_message(group: Group, channel_count: int, gates: Mapping[Gate, GateState]) -> api.Group:
    states = [gates.get(gate) or GateState(WAITING_FOR[gate.kind]) for gate in sorted(group.gates)]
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
        waiting=", and ".join(dict.fromkeys(state.waiting for state in states if state.waiting)),
        followed_matches=sum(state.followed_matches for state in states),
        late_matches=sum(state.late_matches for state in states),
    )
