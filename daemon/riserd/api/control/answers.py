"""The answer to a change: what will be ejected, how much of it, and what else the user should know."""

from collections.abc import Iterator
from concurrent.futures import Future, wait

from riser_models.bundle.notes import loss_notes
from riser_models.errors import first_few
from riser_models.inference.manifest import SEQUENCES_ARCHITECTURE
from riser_models.reference.catalogue import SimilarGene
from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_message, policy_message
from riserd.events import EventLog
from riserd.policy.groups import Group, Treatment, describe_lack_of_evidence
from riserd.policy.reference import ReferenceLoader
from riserd.retry import explain
from riserd.steering.manager import Change

CLASS_WORDS = {"other": "unfamiliar RNA"}
MIN_SHOWN_SHARE = 0.005  # A smaller one would be shown as 0%.
SIMILAR_GENES_SECONDS = 1.0  # How long an answer waits for the search for similar genes.
NAMED_GENES, LOGGED_GENES = 8, 200  # In an answer, and in an event.
# Rounded from the figures in docs/sequences.md. No real human reads of RNA004 have been measured.
DEPLETED_SHARES = "typically 95% of their reads, and under 1% of others (measured on real RNA002 reads)"
PANEL_SHARES = "typically 90% of other reads, and up to 3% of the panel's own (measured on real RNA002 reads)"
WHOLE_REFERENCE_SHARES = "typically 85% of their reads (measured on real RNA002 reads)"


def change_response(change: Change) -> api.ChangeResponse:
    revision, plan, policy = change.revision, change.compiled.plan, change.revision.policy
    response = api.ChangeResponse(
        revision=revision.number, policy=policy_message(revision), summary=revision.summary
    )
    proposed = change.proposal.policy.all_rules
    explained = [index for index, rule in enumerate(proposed) if rule in change.proposal.to_explain]
    warnings: list[str] = []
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
            warnings += _group_warnings(group)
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
        barcodes = ", ".join(barcode for barcode, other in by_barcode.items() if other == treatment)
        if treatment.eject:
            yield f"every read that is called {barcodes}"
        elif treatment.target:
            among = f"from {barcodes}: " if group.by_barcode else ""
            yield from (among + reads for reads in _ejected_for_target(treatment, group))
    if balance := group.rule.balance:
        balanced = ", ".join(balance.shares | balance.quotas)
        yield f"reads of {balanced} while that barcode has more than its proportion or its quota"


def _ejected_for_target(treatment: Treatment, group: Group) -> Iterator[str]:
    index, depletes = treatment.index, treatment.mode == "deplete"
    if not index:
        yield _ejected_classes(treatment, group)
        return
    genes = first_few(index.genes, NAMED_GENES)
    if len(index.genes) > NAMED_GENES and len(treatment.sequences) > 1:  # The list could hide a whole name.
        names = [name for name, _ in treatment.sequences]
        genes = f"the {len(index.genes):,} genes of {first_few(names, NAMED_GENES)}"
    genes += f" ({index.total_bases:,} bases)"
    if treatment.sorts_whole_reference:
        side = "one of" if depletes else "a gene of the reference other than"
        genes = f"{side} the {len(index.genes):,} genes of the target"
        yield f"the reads that match {genes}: {WHOLE_REFERENCE_SHARES}"
    elif depletes:
        yield f"the reads that match {genes}: {DEPLETED_SHARES}"
        if treatment.uses_classes:
            yield _ejected_classes(treatment, group)
    elif treatment.uses_classes:
        yield f"{_ejected_classes(treatment, group)}, except for reads that match {genes}"
    else:
        yield f"the reads that do not match {genes}: {PANEL_SHARES}"


def _ejected_classes(treatment: Treatment, group: Group) -> str:
    target, bundle, depletes = treatment.target, group.bundle, treatment.mode == "deplete"
    assert target is not None
    called = [name for name in bundle.manifest.classes if name not in treatment.matched_classes]
    unwanted = [name for name in called if (name in target.classes) == depletes]
    if not (point := target.operating_point):
        spared = () if depletes or group.rule.eject_other else bundle.manifest.spared_classes
        names = ", ".join(name for name in unwanted if name not in spared) or "other classes"
        return f"the reads that it is sure are of {names}; how many has not been measured for this target"
    shares = point.called_on if depletes else point.called_off
    if not (measured := [name for name in unwanted if name in shares]):
        return (
            "the reads that it is sure are of other classes; how many has not been measured for this target"
        )
    measured = [name for name in measured if shares[name] >= MIN_SHOWN_SHARE] or measured
    amounts = ", ".join(f"{shares[name]:.0%} of {CLASS_WORDS.get(name, name)}" for name in measured)
    signals = " and ".join(sorted({bundle.calibration.signal[name] for name in measured}))
    return f"about {amounts} (measured on {signals} reads)"


def _group_warnings(group: Group) -> Iterator[str]:
    for treatment in group.treatments:
        index = treatment.index
        if index and index.unmatchable_genes and not treatment.sorts_whole_reference:
            yield f"too short or too repetitive to be matched: {first_few(index.unmatchable_genes)}"
        if treatment.uses_classes:
            yield from _class_warnings(treatment, group)
    if group.barcode_bundle:
        if group.unvalidated_barcodes:
            yield describe_lack_of_evidence(group.barcode_bundle, group.unvalidated_barcodes)
        yield from group.barcode_bundle.manifest.caveats


def _class_warnings(treatment: Treatment, group: Group) -> Iterator[str]:
    target, manifest = treatment.target, group.bundle.manifest
    assert target is not None
    if target.unvalidated:
        yield describe_lack_of_evidence(group.bundle, target.unvalidated)
    if manifest.architecture != SEQUENCES_ARCHITECTURE and not group.organism_gate:
        yield (
            f"model {manifest.name} cannot tell its organism ({manifest.organism}) from another, "
            "whose reads it may eject; be sure of the sample"
        )
    if treatment.mode == "enrich":
        yield from loss_notes(group.bundle, target)
    if not treatment.expected_losses:
        yield f"the loss of wanted reads was not measured for this target in {manifest.name}"
    elif group.rule.eject_other:
        yield "the losses were measured while sparing unfamiliar RNA, so expect more"
    yield from manifest.caveats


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


def similar_gene_warnings(change: Change, reference: ReferenceLoader, events: EventLog) -> list[str]:
    """Warn of other genes that new targets would match too. A long or slow result also goes to an event."""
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

    def describe(search: Future[list[SimilarGene]], shown: int) -> str:
        name, mode = searches[search]
        if error := search.exception():
            return f"in {name}, the search for similar genes failed, so there may be some: {explain(error)}"
        if not (
            found := [f"{one.gene} (like {one.target_gene}, {one.share:.0%})" for one in search.result()]
        ):
            return f"no other gene resembles the target of {name}"
        return (
            f"in {name}, reads of similar genes may be {'ejected' if mode == 'deplete' else 'kept'} too, "
            f"up to roughly these shares: {first_few(found, shown)}"
        )

    def report(search: Future[list[SimilarGene]]) -> None:
        warns = search.exception() or search.result()
        events.emit("similar_genes", describe(search, LOGGED_GENES), "warning" if warns else "info")

    done, pending = wait(searches, SIMILAR_GENES_SECONDS)
    cut_short = {search for search in done if not search.exception() and len(search.result()) > NAMED_GENES}
    for search in pending | cut_short:
        search.add_done_callback(report)
    warnings = [
        describe(search, NAMED_GENES) + (" (see riserctl events)" if search in cut_short else "")
        for search in done
        if search.exception() or search.result()
    ]
    if pending:
        warnings.append(
            "similar genes are still being looked for; see the event similar_genes in riserctl events"
        )
    return list(dict.fromkeys(warnings))
