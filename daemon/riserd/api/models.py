"""ListModels and UseModel. A request names a model; only the settings say where models lie."""

from collections.abc import Sequence
from contextlib import suppress

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names
from riser_models.inference.targets import class_names
from riser_protos.v1 import control_pb2 as api
from riserd.api.changes import change, group_names
from riserd.policy.desk import PolicyDesk, Proposal, Standing
from riserd.policy.rules import REST, Policy, Rule, parse


def list_models(desk: PolicyDesk, request: api.ListModelsRequest) -> api.ModelList:
    position = request.position and desk.position_meant(request.position)
    with suppress(InputError):
        position = desk.position_meant(position)
    plan, listed = desk.plan_on(position), api.ModelList()
    groups = [one for one, size in zip(plan.groups, plan.channel_counts, strict=True) if size] if plan else []
    for name, source in sorted(desk.catalogue.sources().items()):
        try:
            manifest = load_bundle(source).manifest
        except InputError as problem:
            listed.models.add(name=name, problem=str(problem))
            continue
        listed.models.add(
            name=name,
            task=manifest.task,
            kit=manifest.kit,
            names=class_names(manifest) if manifest.task == "class" else barcode_names(manifest),
            synthetic=manifest.synthetic,
            groups=[
                group.name
                for group in groups
                if any(used and used.manifest == manifest for used in (group.bundle, group.barcode_bundle))
            ],
        )
    return listed


def use_model(desk: PolicyDesk, request: api.UseModelRequest) -> api.ChangeResponse:
    name = parse(Policy, {"model": request.model}).model
    for_barcodes = desk.catalogue.named(name).manifest.task == "barcode"
    if for_barcodes and request.groups:
        raise InputError(
            "a barcode model serves every channel, so that groups can be compared; name no group"
        )
    if request.barcode_preset and not for_barcodes:
        raise InputError(f"model {name} tells RNA classes apart, so it has no barcode preset")

    def swap_barcodes(standing: Standing) -> Proposal:
        preset = parse(Policy, {"barcode_preset": request.barcode_preset or standing.policy.barcode_preset})
        policy = standing.policy.but(barcode_model=name, barcode_preset=preset.barcode_preset)
        about = [rule for rule in policy.rules if rule.uses_barcodes]
        return Proposal(policy, f"call barcodes with {name} ({policy.barcode_preset})", about, reload=[name])

    def swap_classes(standing: Standing) -> Proposal:
        policy, names = standing.policy, group_names(standing.policy, request.groups)

        def swapped(rules: Sequence[Rule]) -> tuple[Rule, ...]:
            if not names:
                return tuple(rule.but(model="") for rule in rules)
            return tuple(rule.but(model=name) if rule.name in names else rule for rule in rules)

        steps = tuple(step.but(rules=swapped(step.rules)) for step in policy.steps)
        policy = policy.but(rules=swapped(policy.rules), steps=steps, model=policy.model if names else name)
        about = [rule for rule in policy.rules if not names or rule.name in names]
        summary = f"use {name} on {', '.join(names) or 'every channel'}"
        return Proposal(policy, summary, about, reload=names or [REST, *(rule.name for rule in about)])

    return change(desk, request, swap_barcodes if for_barcodes else swap_classes)
