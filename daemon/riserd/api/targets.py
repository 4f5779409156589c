"""SetTarget, Split and SetDryRun: the requests that give groups their rules."""

from collections import Counter
from collections.abc import Sequence

from riser_models.errors import InputError
from riser_protos.durations import format_duration
from riser_protos.v1 import control_pb2 as api
from riserd.api.changes import change, group_names
from riserd.api.messages import rule_from, stated_fields
from riserd.policy.desk import PolicyDesk, Proposal, Standing
from riserd.policy.edits import rule_named, with_rules, with_steps
from riserd.policy.rules import MAX_NAME_LENGTH, MAX_RULES, REJECT_ALL, REST, Policy, Rule, parse, parse_step
from riserd.policy.schedule import describe_trigger
from riserd.policy.selectors import split_selectors


def set_target(desk: PolicyDesk, request: api.SetTargetRequest) -> api.ChangeResponse:
    return _add(desk, request, [rule_from(request.rule)], covers_all=False)


def split(desk: PolicyDesk, request: api.SplitRequest) -> api.ChangeResponse:
    count = len(request.rules)
    if not 2 <= count <= MAX_RULES:
        raise InputError(f"a split makes 2 to {MAX_RULES} groups; give a target for each")
    if len(request.shares) not in (0, count):
        raise InputError(f"there are {count} targets, but {len(request.shares)} shares")
    if any(rule.channels for rule in request.rules):
        raise InputError("a split chooses the channels itself")
    selectors = split_selectors(request.scheme, list(request.shares) or [1.0] * count, request.seed)
    rules, uses = [], Counter[str]()
    for rule, selector in zip(map(rule_from, request.rules), selectors, strict=True):
        name = rule.group or _name_for(rule)
        uses[name] += 1
        if rule.group and uses[name] > 1:
            raise InputError(f"two groups are named {name!r}")
        rules.append(rule.but(group=f"{name}-{uses[name]}" if uses[name] > 1 else name, channels=selector))
    return _add(desk, request, rules, covers_all=True)


def _name_for(rule: Rule) -> str:
    name = "+".join(rule.classes or rule.barcodes) or ("control" if rule.is_control else "barcodes")
    if rule.mode == "deplete" and not rule.is_control:
        name = f"no-{name}"
    return f"{name}-class" if name in (REST, REJECT_ALL) else name[: MAX_NAME_LENGTH - 4]


def _add(
    desk: PolicyDesk,
    request: api.SetTargetRequest | api.SplitRequest,
    rules: Sequence[Rule],
    covers_all: bool,
) -> api.ChangeResponse:
    step = parse_step(stated_fields(request.when) | {"rules": rules}) if request.HasField("when") else None
    stated = {
        name: getattr(request, name) for name in ("barcode_model", "barcode_preset") if getattr(request, name)
    }
    barcoding = parse(Policy, stated).model_dump(include=set(stated))

    def edit(standing: Standing) -> Proposal:
        policy, summary = standing.policy, ", ".join(rule.describe() for rule in rules)
        if seconds := max(rule.duration_seconds or 0 for rule in rules):
            summary += f", for {format_duration(seconds)}"
        if step:
            policy, about, summary = (
                with_steps(policy, [step]),
                list(rules),
                f"{describe_trigger(step)}, {summary}",
            )
        else:
            policy = with_rules(policy.but(rules=()) if covers_all else policy, rules, standing.cell)
            about = [rule if rule.channels else rule_named(policy, rule.group) for rule in rules]
        swapped = barcoding.get("barcode_model", policy.barcode_model) != policy.barcode_model != ""
        if swapped and any(rule.uses_barcodes and rule not in about for rule in policy.all_rules):
            raise InputError(
                f"other groups use the barcodes of {policy.barcode_model}; swap it with riserctl use-model"
            )
        return Proposal(policy.but(**barcoding), summary, about)

    return change(desk, request, edit, amends=not step and not rules[0].channels)


def set_dry_run(desk: PolicyDesk, request: api.SetDryRunRequest) -> api.ChangeResponse:
    if not request.HasField("dry_run"):
        raise InputError("say whether dry run is to be on or off")

    def edit(standing: Standing) -> Proposal:
        policy = standing.policy
        names = group_names(policy, request.groups)
        folded = {name.casefold() for name in names}

        def switched(rules: Sequence[Rule]) -> tuple[Rule, ...]:
            return tuple(rule.but(dry_run=request.dry_run) if is_meant(rule) else rule for rule in rules)

        def is_meant(rule: Rule) -> bool:
            return not rule.is_control and (
                not names or rule.name in names or (not rule.channels and rule.name.casefold() in folded)
            )

        if not any(map(is_meant, policy.all_rules)):
            raise InputError("there is no target to try; give one with set-target --dry-run")
        steps = tuple(step.but(rules=switched(step.rules)) for step in policy.steps)
        policy = policy.but(rules=switched(policy.rules), steps=steps)
        summary = f"dry run {'on' if request.dry_run else 'off'} for {', '.join(names) or 'every group'}"
        return Proposal(policy, summary, list(filter(is_meant, policy.rules)))

    return change(desk, request, edit)
