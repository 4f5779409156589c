"""Turns what the tracker and the models hold about some reads into rows for the journal."""

import math
import time

import numpy as np

from riser_models.arrays import Ints
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.inference.calling import Call
from riserd.decisions import Action, Decision, Reason
from riserd.loop.tracker import Tracker
from riserd.loop.trials import Trials
from riserd.policy.plan import Plan

CALL_LABELS = {call.value: call.label for call in Call}
NO_CLASS = -1


def describe_reads(
    slots: Ints,
    action: Action,
    reason: Reason,
    reads: Tracker,
    plan: Plan,
    trials: Trials,
    acquisition_id: str,
) -> list[Decision]:
    now = time.time()
    labels = {index: plan.groups[index].label for index in set(plan.group_of_slot[slots].tolist())}
    barcode_names, barcode_model = (*plan.barcodes, UNCLASSIFIED_NAME), plan.groups[0].barcode_model_name
    rows, verdicts = [], trials.verdicts(slots, reason)
    for index, model in enumerate(plan.models):
        own = slots[plan.model_of_slot[slots] == index]
        if not len(own):
            continue
        caller, manifest, stepped = model.caller, model.bundle.manifest, reads.stepped[own]
        probabilities = trials.class_probabilities(model, own).astype("<f4")
        has_class = stepped & ~np.isnan(probabilities[:, 0])
        for (
            slot,
            read_id,
            start,
            end,
            group,
            call,
            probability,
            likeliest,
            class_probabilities,
            has_barcode,
            barcode,
            barcode_probability,
            gene,
        ) in zip(
            own.tolist(),
            reads.read_id[own].tolist(),
            reads.read_start[own].tolist(),
            reads.next_sample[own].tolist(),
            plan.group_of_slot[own].tolist(),
            np.where(stepped, caller.call[own], Call.UNDECIDED).tolist(),
            np.where(stepped, caller.probability[own], np.nan).tolist(),
            np.where(has_class, probabilities.argmax(axis=1), NO_CLASS).tolist(),
            probabilities,
            (stepped & bool(barcode_model)).tolist(),
            reads.barcode[own].tolist(),
            reads.barcode_probability[own].tolist(),
            reads.gene[own].tolist(),
            strict=True,
        ):
            rows.append(
                Decision(
                    read_id=read_id,
                    channel=slot + 1,
                    acquisition=acquisition_id,
                    start_sample=start,
                    samples=end - start,
                    decided_at=now,
                    revision=plan.revision,
                    group_name=plan.groups[group].name,
                    target=labels[group],
                    model=manifest.name,
                    call=CALL_LABELS[call],
                    probability=None if math.isnan(probability) else probability,
                    leaf="" if likeliest == NO_CLASS else manifest.classes[likeliest],
                    leaf_probabilities=None if likeliest == NO_CLASS else class_probabilities.tobytes(),
                    action=action,
                    reason=reason,
                    barcode=barcode_names[barcode] if has_barcode else "",
                    barcode_probability=None if math.isnan(barcode_probability) else barcode_probability,
                    barcode_model=barcode_model,
                    gene=gene or None,
                    verdicts=verdicts.get(slot, ()),
                )
            )
    return rows
