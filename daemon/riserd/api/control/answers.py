"""The answer to a change: what will be ejected, how much of it, and what else the user should know."""

from collections.abc import Iterator

from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_message, policy_message
from riserd.policy.groups import Group, Treatment
from riserd.steering.manager import Change

CLASS_WORDS = {"other": "unfamiliar RNA"}


def change_response(change: Change) -> api.ChangeResponse:
    revision, plan, policy = change.revision, change.compiled.plan, change.revision.policy
    response = api.ChangeResponse(
        revision=revision.number, policy=policy_message(revision), summary=revision.summary
    )
    proposed = change.proposal.policy.all_rules
    explained = [index for index, rule in enumerate(proposed) if rule in change.proposal.to_explain]
    warnings = []
    for kit_number, (kit, groups) in enumerate(change.compiled.groups.items()):
        for index in (index for index in explained if index < len(groups)):
            group, channel_count = groups[index], 0
            if plan and index < len(policy.rules):
                group, channel_count = plan.groups[index + 1], plan.channel_counts[index + 1]
            verb = "would eject" if group.rule.dry_run or group.held else "will eject"
            subject = f"group {group.name}" if plan else f"on {kit}, group {group.name}"
            response.effects.extend(
                f"{subject} {verb} {reads}" for reads in dict.fromkeys(_ejected_reads(group))
            )
            message = group_message(group, channel_count, change.gates)
            if message.waiting and not group.rule.dry_run:
                state = "is first" if channel_count else "will start by"
                response.effects.append(f"{subject} {state} {message.waiting}, which riserctl status follows")
            warnings += group.warnings()
            for loss in group.expected_losses:
                response.expected_losses.add(
                    model=group.model_name,
                    leaf=loss.class_name,
                    share=loss.share,
                    signal=loss.signal,
                    group=group.name,
                )
            if kit_number == 0:
                response.groups.append(message)
                if plan is None:  # Which default model is used depends on the kit.
                    response.groups[-1].model = group.rule.model or policy.model
                    response.groups[-1].barcode_model = policy.barcode_model
    response.effects.extend(change.proposal.notes)
    response.warnings.extend(dict.fromkeys([*warnings, *_policy_warnings(change), *change.proposal.warnings]))
    return response


def _ejected_reads(group: Group) -> Iterator[str]:
    """A phrase for each kind of read that the group ejects."""
    by_barcode = group.by_barcode or {"": group.treatments[0]}
    for treatment in by_barcode.values():
        barcodes = [barcode for barcode, other in by_barcode.items() if other == treatment]
        if treatment.eject:
            yield f"every read that is called {', '.join(barcodes)}"
        elif treatment.target:
            among = f"from {', '.join(barcodes)}: " if group.by_barcode else ""
            yield among + _ejected_classes(treatment, group)
    if balance := group.rule.balance:
        balanced = ", ".join(balance.shares | balance.quotas)
        yield f"reads of {balanced} while that barcode has more than its proportion or its quota"


def _ejected_classes(treatment: Treatment, group: Group) -> str:
    target, bundle, depletes = treatment.target, group.bundle, treatment.mode == "deplete"
    assert target is not None
    unwanted = [name for name in bundle.manifest.classes if (name in target.classes) == depletes]
    if not (point := target.operating_point):
        spared = () if depletes or group.rule.eject_other else bundle.manifest.spared_classes
        names = ", ".join(name for name in unwanted if name not in spared) or "other classes"
        return f"the reads that it is sure are of {names}; how many has not been measured for this target"
    shares = point.called_on if depletes else point.called_off
    measured = [name for name in unwanted if name in shares]
    signals = " and ".join(sorted({bundle.calibration.signal[name] for name in measured}))
    amounts = (
        ", ".join(f"{shares[name]:.0%} of {CLASS_WORDS.get(name, name)}" for name in measured)
        or "reads of other classes"
    )
    return f"about {amounts} (measured on {signals or 'no'} reads)"


def _policy_warnings(change: Change) -> Iterator[str]:
    revision, policy = change.revision, change.revision.policy
    for kit, cause in change.compiled.refusals.items():
        yield f"a run on {kit} will refuse this policy and eject nothing: {cause}"
    if revision.run_id and not change.connected:
        yield (
            f"{revision.position} is disconnected; this change is for its run {revision.run_id}, "
            "and is dropped if that run has ended"
        )
    if change.before.rejection and not policy.rejection:
        yield "reject-all has ended"
    if not change.proposal.to_explain:
        return
    for rule in policy.rules:
        if not rule.is_control and (holds := policy.holds.on(rule.name)):
            yield f"{rule.name} ejects nothing until riserctl resume, because it is {holds[0].state}"
    for step in policy.steps:
        if step in change.before.steps:
            yield f"still scheduled {step.describe_trigger()}: {step.describe_rules()}"
