"""What all requests for a change have in common: who asks, and what they are told."""

from collections.abc import Callable, Sequence
from typing import Protocol

from riser_models.errors import InputError
from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_message, policy_message
from riserd.policy.desk import Change, PolicyDesk, Proposal, Request, Standing
from riserd.policy.edits import rule_named
from riserd.policy.rules import MAX_RULES, Policy
from riserd.policy.schedule import describe_trigger

MAX_TEXT_LENGTH = 128


class Asking(Protocol):
    position: str
    author: str
    expected_revision: int

    @property
    def HasField(self) -> Callable[..., bool]: ...


def one_line(field: str, text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH or not text.isprintable():
        raise InputError(f"the {field} must be one line of at most {MAX_TEXT_LENGTH} characters")
    return text


def group_names(policy: Policy, names: Sequence[str]) -> list[str]:
    if len(names) > MAX_RULES:
        raise InputError(f"name at most {MAX_RULES} groups")
    return list(dict.fromkeys(rule_named(policy, name).name for name in names))


def change(
    desk: PolicyDesk, asking: Asking, edit: Callable[[Standing], Proposal], amends: bool = True
) -> api.ChangeResponse:
    request = Request(
        one_line("position", asking.position),
        one_line("author", asking.author) or "unknown",
        asking.expected_revision if asking.HasField("expected_revision") else None,
        amends,
    )
    return _response(desk.change(request, edit))


def _response(change: Change) -> api.ChangeResponse:
    revision, plan, policy = change.revision, change.draft.plan, change.revision.policy
    response = api.ChangeResponse(
        revision=revision.number, policy=policy_message(revision), summary=revision.summary
    )
    shown = [
        index for index, rule in enumerate(change.proposal.policy.all_rules) if rule in change.proposal.about
    ]
    warnings = []
    for kit_number, groups in enumerate(change.draft.groups_by_kit):
        for index, group in ((index, groups[index]) for index in shown if index < len(groups)):
            warnings += group.warnings()
            for loss in group.expected_losses:
                response.expected_losses.add(
                    model=group.model_name,
                    leaf=loss.leaf,
                    share=loss.share,
                    signal=loss.signal,
                    group=group.name,
                )
            if kit_number == 0:
                in_force = plan and index < len(policy.rules)
                response.groups.append(
                    group_message(group, plan.channel_counts[index + 1] if plan and in_force else 0)
                )
                if plan is None:  # The kit will decide.
                    response.groups[-1].model = group.rule.model or policy.model
                    response.groups[-1].barcode_model = policy.barcode_model
    if change.before.rejection and not policy.rejection:
        warnings.append("reject-all has ended")
    if change.proposal.about:
        for rule in policy.rules:
            if not rule.is_control and (holds := policy.holds.on(rule.name)):
                warnings.append(
                    f"{rule.name} ejects nothing until riserctl resume, being {holds[0].describe()}"
                )
        warnings += [
            f"still scheduled {describe_trigger(step)}: {', '.join(rule.describe() for rule in step.rules)}"
            for step in policy.steps
            if step in change.before.steps
        ]
    response.warnings.extend(dict.fromkeys([*warnings, *change.proposal.warnings]))
    return response
