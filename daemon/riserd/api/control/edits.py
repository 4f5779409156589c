"""What each request for a change does to the current policy. Each raises InputError to refuse."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from riser_models.errors import InputError
from riser_models.reference.catalogue import SEQUENCE_CLASSES
from riser_protos.durations import format_duration
from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import stated_fields
from riserd.policy.catalogue import Catalogue
from riserd.policy.edits import rule_named, with_each_rule, with_rules, with_steps
from riserd.policy.files import read_policy
from riserd.policy.groups import ORGANISM
from riserd.policy.naming import TargetNames
from riserd.policy.rules import (
    EVERY_GROUP,
    MAX_NAME_LENGTH,
    MAX_RULES,
    REJECT_ALL,
    REST,
    Hold,
    Policy,
    Rejection,
    Rule,
    Step,
    parse,
    parse_step,
)
from riserd.policy.schedule import without_due_steps
from riserd.policy.selectors import split_selectors
from riserd.policy.store import PolicyStore, Revision
from riserd.policy.unstated import complete_rule, mode_is_needed
from riserd.steering.manager import Current, Proposal

MAX_TEXT_LENGTH = 128
MAX_REJECT_ALL_SECONDS = 3600


def set_target(names: TargetNames, request: api.SetTargetRequest, current: Current) -> Proposal:
    step = _empty_step(request)
    rule, kept = _complete(names, request, stated_fields(request.rule), current, current.policy, step)
    notes = [f"{rule.name} keeps what you did not restate: {', '.join(kept)}"] if kept else []
    return replace(_add_rules([rule], step, request, current, current.policy), notes=notes)


def split(names: TargetNames, request: api.SplitRequest, current: Current) -> Proposal:
    count = len(request.rules)
    if not 2 <= count <= MAX_RULES:
        raise InputError(f"a split makes 2 to {MAX_RULES} groups; give a target for each")
    if len(request.shares) not in (0, count):
        raise InputError(f"there are {count} targets, but {len(request.shares)} shares")
    if any(rule.channels for rule in request.rules):
        raise InputError("a split chooses the channels itself")
    selectors = split_selectors(request.scheme, list(request.shares) or [1.0] * count, request.seed)
    rules, uses = [], Counter[str]()
    for message, selector in zip(request.rules, selectors, strict=True):
        rule, _ = _complete(
            names, request, stated_fields(message) | {"channels": selector}, current, Policy()
        )
        name = rule.group or _name_after_target(rule)
        uses[name] += 1
        if rule.group and uses[name] > 1:
            raise InputError(f"two groups are named {name!r}")
        rules.append(rule.but(group=f"{name}-{uses[name]}" if uses[name] > 1 else name))
    return _add_rules(rules, _empty_step(request), request, current, current.policy.but(rules=()))


def _complete(
    names: TargetNames,
    request: api.SetTargetRequest | api.SplitRequest,
    stated: Mapping[str, Any],
    current: Current,
    amended: Policy,
    step: Step | None = None,
) -> tuple[Rule, list[str]]:
    """As `complete_rule`, with the sequences of the genes and files that the rule names."""
    rule, kept = complete_rule(stated, amended, step)
    rule = names.with_digests(rule, current.policy.model, current.kit, stated_fields(request.files))
    own = [
        (fields, rule.per_barcode[name.strip()].classes)
        for name, fields in stated.get("per_barcode", {}).items()
    ]
    for fields, target in ((stated, rule.classes), *own):
        genes = [name for name in target if name in rule.sequences and name not in SEQUENCE_CLASSES]
        if genes and "classes" in fields and "mode" not in fields:
            raise mode_is_needed(genes, typed="NAME")
    return rule, kept


def _name_after_target(rule: Rule) -> str:
    name = "+".join(name.partition(" (")[0] for name in rule.classes or rule.barcodes) or (
        "control" if rule.is_control else "barcodes"
    )
    if rule.mode == "deplete" and not rule.is_control:
        name = f"no-{name}"
    return f"{name}-class" if name in (REST, REJECT_ALL) else name[: MAX_NAME_LENGTH - 4]


def _empty_step(request: api.SetTargetRequest | api.SplitRequest) -> Step | None:
    """The step that will hold the request's rules, if they are for later."""
    return parse_step(stated_fields(request.when) | {"rules": [Rule()]}) if request.HasField("when") else None


def _add_rules(
    rules: Sequence[Rule],
    step: Step | None,
    request: api.SetTargetRequest | api.SplitRequest,
    current: Current,
    added_to: Policy,
) -> Proposal:
    summary = ", ".join(rule.describe() for rule in rules)
    if seconds := max(rule.duration_seconds or 0 for rule in rules):
        summary += f", for {format_duration(seconds)}"
    if step:
        policy = with_steps(current.policy, [step.but(rules=tuple(rules))])
        summary = f"{step.describe_trigger()}, {summary}"
    else:
        policy = with_rules(added_to, rules, current.cell)
        rules = [rule if rule.channels else rule_named(policy, rule.group) for rule in rules]
    model = request.barcode_model or policy.barcode_model
    preset = request.barcode_preset or policy.barcode_preset
    checked = parse(Policy, {"barcode_model": model, "barcode_preset": preset})
    others_use_barcodes = any(rule.uses_barcodes and rule not in rules for rule in policy.all_rules)
    if others_use_barcodes and policy.barcode_model not in ("", checked.barcode_model):
        raise InputError(
            f"other groups use the barcodes of {policy.barcode_model}; swap it with riserctl use-model"
        )
    policy = policy.but(barcode_model=checked.barcode_model, barcode_preset=checked.barcode_preset)
    return Proposal(policy, summary, rules)


def set_dry_run(request: api.SetDryRunRequest, current: Current) -> Proposal:
    if not request.HasField("dry_run"):
        raise InputError("say whether dry run is to be on or off")
    names = _group_names(current.policy, request.groups)

    def is_meant(rule: Rule) -> bool:
        return not rule.is_control and _is_among(rule, names)

    if not any(map(is_meant, current.policy.all_rules)):
        raise InputError("there is no target to try; give one with set-target --dry-run")
    policy = _edit_rules(current.policy, is_meant, request.accept_unvalidated, dry_run=request.dry_run)
    summary = f"dry run {'on' if request.dry_run else 'off'} for {', '.join(names) or 'every group'}"
    return Proposal(policy, summary, list(filter(is_meant, policy.rules)))


def use_model(catalogue: Catalogue, request: api.UseModelRequest, current: Current) -> Proposal:
    policy, name, accept = (
        current.policy,
        parse(Policy, {"model": request.model}).model,
        request.accept_unvalidated,
    )
    if catalogue.named(name).manifest.task == "barcode":
        if request.groups:
            raise InputError("a barcode model serves every channel, so that groups compare; name no group")
        preset = parse(
            Policy, {"barcode_preset": request.barcode_preset or policy.barcode_preset}
        ).barcode_preset
        policy = _edit_rules(policy, lambda rule: rule.uses_barcodes, accept)
        policy = policy.but(barcode_model=name, barcode_preset=preset)
        rules = [rule for rule in policy.rules if rule.uses_barcodes]
        return Proposal(policy, f"call barcodes with {name} ({preset})", rules, reload=[name])
    if request.barcode_preset:
        raise InputError(f"model {name} tells RNA classes apart, so it has no barcode preset")
    names = _group_names(policy, request.groups)
    policy = _edit_rules(policy, lambda rule: _is_among(rule, names), accept, model=name if names else "")
    policy = policy.but(model=policy.model if names else name)
    rules = [rule for rule in policy.rules if _is_among(rule, names)]
    summary = f"use {name} on {', '.join(names) or 'every channel'}"
    return Proposal(policy, summary, rules, reload=names or [REST, *(rule.name for rule in rules)])


def _edit_rules(
    policy: Policy, is_meant: Callable[[Rule], bool], accept_unvalidated: bool, **changes: object
) -> Policy:
    """Change some fields of the rules meant, including those that are scheduled."""
    if accept_unvalidated:
        changes["accept_unvalidated"] = True
    return with_each_rule(policy, lambda rule: rule.but(**changes) if is_meant(rule) else rule)


def _is_among(rule: Rule, names: Sequence[str]) -> bool:
    """No names means every group. A step that names a group without channels may use any letter case."""
    if rule.channels:
        return not names or rule.name in names
    return not names or rule.name.casefold() in map(str.casefold, names)


def pause(request: api.PauseRequest, current: Current) -> Proposal:
    policy, reason = current.policy, one_line("reason", request.reason)
    names, why = _group_names(policy, request.groups), reason or f"by {request.author or 'unknown'}"
    holds = policy.holds.adding(*(Hold(group=name, reason=why) for name in names or [EVERY_GROUP]))
    summary = f"pause {', '.join(names) or 'every group'}{f': {reason}' if reason else ''}"
    return Proposal(policy.but(holds=holds, rejection=None), summary)


def resume(request: api.ResumeRequest, current: Current) -> Proposal:
    policy = current.policy
    names = _group_names(policy, request.groups)
    whom = ", ".join(names) or "every group"
    if names and (over_all := policy.holds.on(EVERY_GROUP)):
        raise InputError(f"{over_all[0].describe()}; resume without naming a group")
    holds = [hold for hold in policy.holds.active if not names or hold.group in names]
    holds = holds or list(_overdue_organism_gates(current, names))
    if not holds:
        raise InputError(f"{whom} is not paused" if names else "nothing is paused")
    # Someone who ends a pause may not know that a guard has tripped as well.
    lifted = [hold for hold in holds if not hold.guard] or holds
    overrides = [f"the guard {one.guard} on {one.group or 'every group'}" for one in lifted if one.guard]
    left = policy.holds.lifting(lifted)
    return Proposal(
        policy.but(holds=left),
        f"resume {whom}" + (f", overriding {' and '.join(overrides)}" if overrides else ""),
        [rule for rule in policy.rules if policy.holds.on(rule.name) and not left.on(rule.name)],
        warnings=[
            f"{hold.describe()}; resume again to override that" for hold in holds if hold not in lifted
        ],
    )


def _overdue_organism_gates(current: Current, names: Sequence[str]) -> Iterator[Hold]:
    """The organism gates that have raised an alarm, in the form of holds, which `resume` can lift.

    A sample can be of the model's organism and yet lack the RNA that shows it.
    """
    states = current.run.gauges.gates if current.run else {}
    for group in current.plan.groups if current.plan else ():
        for gate in group.gates & states.keys():
            is_meant = _is_among(group.rule, names) and not group.rule.dry_run
            if is_meant and gate.kind == ORGANISM and states[gate].overdue:
                yield Hold(group=group.name, guard=ORGANISM, reason=states[gate].waiting)


def reject_all(request: api.RejectAllRequest, current: Current) -> Proposal:
    policy, run_id, seconds = current.policy, current.revision.run_id, request.duration_seconds
    if seconds == 0:
        if not policy.rejection:
            raise InputError("reject-all is not on")
        return Proposal(policy, "stop reject-all")
    if not 0 < seconds <= MAX_REJECT_ALL_SECONDS:
        raise InputError(f"reject-all lasts at most {format_duration(MAX_REJECT_ALL_SECONDS)}")
    if current.run is None:
        raise InputError("no run is going on, and reject-all never waits for one")
    if request.run_id != run_id:
        raise InputError(f"reject-all was not confirmed for the run that is going on, {run_id}")
    if policy.holds.active:
        raise InputError(f"{policy.holds.active[0].describe()}; resume it first")
    rejection = parse(Rejection, {"channels": request.channels or "all", "ends_at": time.time() + seconds})
    summary = f"reject every read for {format_duration(seconds)} on {rejection.channels}"
    return Proposal(policy.but(rejection=rejection), summary)


def apply(names: TargetNames, request: api.ApplyRequest, current: Current) -> Proposal:
    written, files = read_policy(request.toml), stated_fields(request.files)
    stated = with_each_rule(written, lambda rule: names.with_digests(rule, written.model, current.kit, files))
    policy = with_rules(stated.but(rules=()), stated.rules, current.cell)
    if len(policy.rules) < len(stated.rules):
        hidden = next((rule for rule in stated.rules if rule not in policy.rules), stated.rules[0])
        raise InputError(f"later groups leave no channel to {hidden.name}; put the widest group first")
    if policy.carry_over and not (current.revision.run_id or current.policy.carry_over):
        raise InputError("carry_over is for a run that is going on; this policy is for the next run anyway")
    steps = f"; {len(policy.steps)} scheduled" if policy.steps else ""
    summary = f"apply {', '.join(rule.describe() for rule in policy.rules) or 'no target'}{steps}"
    return Proposal(policy.but(holds=current.policy.holds, whole=True), summary, policy.all_rules)


def rollback(store: PolicyStore, request: api.RollbackRequest, current: Current) -> Proposal:
    now, earlier = current.policy.but(rejection=None), current.revision

    def restored(revision: Revision) -> Policy:
        return revision.policy.but(
            holds=now.holds, carry_over=now.carry_over, rejection=None, whole=now.whole
        )

    if request.HasField("revision"):
        earlier = numbered_revision(store, earlier, request.revision)
        if earlier.run_id != current.revision.run_id:
            raise InputError(
                f"revision {earlier.number} belongs to another run; "
                f"to use it here, save riserctl show --revision {earlier.number} and apply that"
            )
    else:
        while restored(earlier) == now:
            if not earlier.number:
                raise InputError("this run has no earlier policy to go back to")
            earlier = store.latest(earlier.position, earlier.run_id, below=earlier.number)
    # A step that has been taken since would at once be taken again.
    policy = without_due_steps(restored(earlier), time.time(), current.reads)
    policy = with_rules(policy.but(rules=()), policy.rules, current.cell)
    return Proposal(policy, f"roll back to revision {earlier.number}", policy.rules)


def numbered_revision(store: PolicyStore, current: Revision, number: int) -> Revision:
    return (
        store.numbered(current.position, number) if number else Revision(0, current.position, current.run_id)
    )


def clear_schedule(request: api.ClearScheduleRequest, current: Current) -> Proposal:
    if not current.policy.steps:
        raise InputError("no step is scheduled")
    return Proposal(current.policy.but(steps=()), "clear the schedule")


def set_carry_over(request: api.SetCarryOverRequest, current: Current) -> Proposal:
    policy, running = current.policy, bool(current.revision.run_id)
    if request.carry_over:
        if not running:
            raise InputError("no run is going on; a target that is set now goes to the next run anyway")
        return Proposal(policy.but(carry_over=True), "carry the policy over to the next run")
    if not policy.carry_over:
        raise InputError("the policy is not set to carry over")
    return Proposal(policy.but(carry_over=False) if running else Policy(whole=True), "carry nothing over")


def one_line(field: str, text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH or not text.isprintable():
        raise InputError(f"the {field} must be one line of at most {MAX_TEXT_LENGTH} characters")
    return text


def _group_names(policy: Policy, names: Sequence[str]) -> list[str]:
    if len(names) > MAX_RULES:
        raise InputError(f"name at most {MAX_RULES} groups")
    return list(dict.fromkeys(rule_named(policy, name).name for name in names))
