"""The answer to a change: what will be ejected, how much of it, and what else the user should know."""

from collections.abc import Iterator
from concurrent.futures import Future, wait

from riser_models.reference.catalogue import SimilarGene
from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_message, policy_message
from riserd.events import EventLog
from riserd.policy.groups import Group, Treatment, some
from riserd.policy.reference import ReferenceLoader
from riserd.steering.manager import Change

CLASS_WORDS = {"other": "unfamiliar RNA"}
SIMILAR_GENES_SECONDS = 1.0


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
                response.groups.append(group_message(group, channel_count, change.gates))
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
            yield among + _ejected_for_target(treatment, group)
    if balance := group.rule.balance:
        balanced = ", ".join(balance.shares | balance.quotas)
        yield f"reads of {balanced} while that barcode has more than its proportion or its quota"


def _ejected_for_target(treatment: Treatment, group: Group) -> str:
    index = treatment.target and treatment.target.rule.sequences
    if not index:
        return _ejected_classes(treatment, group)
    genes = f"{some(index.genes)} ({index.total_bases:,} bases)"
    if index.has_others:
        side = "one of" if treatment.mode == "deplete" else "a gene of the reference other than"
        return f"the reads that match {side} the {len(index.genes):,} genes of the target"
    if treatment.mode == "deplete":
        classes = f", and {_ejected_classes(treatment, group)}" if treatment.uses_classes else ""
        return f"the reads that match {genes}{classes}"
    if treatment.uses_classes:
        return f"{_ejected_classes(treatment, group)}, except for reads that match {genes}"
    return f"the reads that do not match {genes}"


def similar_gene_warnings(change: Change, reference: ReferenceLoader, events: EventLog) -> list[str]:
    """Of the genes that the new targets would catch too. What takes long to find follows as an event."""
    if not reference.opened:
        return []
    proposed = change.proposal.policy.all_rules
    targets = {
        (tuple(digest for _, digest in treatment.sequences), treatment.mode): group.name
        for groups in change.compiled.groups.values()
        for rule, group in zip(proposed, groups, strict=False)
        if rule in change.proposal.to_explain
        for treatment in group.treatments
        if treatment.sequences and not treatment.sorts_whole_reference
    }
    searches = {reference.similar_genes(digests): (name, mode) for (digests, mode), name in targets.items()}

    def warning(search: Future[list[SimilarGene]]) -> str:
        name, mode = searches[search]
        found = [f"{one.gene} (like {one.target_gene}, {one.share:.0%})" for one in search.result()]
        fate = "ejected" if mode == "deplete" else "kept"
        return (
            f"in {name}, roughly these shares of the reads of similar genes will be {fate} too: {some(found)}"
            if found
            else ""
        )

    def report(search: Future[list[SimilarGene]]) -> None:
        text = warning(search)
        events.emit(
            "similar_genes",
            text or f"no other gene resembles the target of {searches[search][0]}",
            "warning" if text else "info",
        )

    done, pending = wait(searches, SIMILAR_GENES_SECONDS)
    for search in pending:
        search.add_done_callback(report)
    later = ["similar genes are still being looked for; see the event similar_genes in riserctl events"]
    return [*dict.fromkeys(filter(None, map(warning, done))), *later * bool(pending)]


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
    yield from change.compiled.warnings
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
