"""Runs each read through its class model and its barcode model, and leaves their calls in the tracker."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from riser_models.arrays import Adc, Bools, Ints
from riser_models.inference.barcodes import barcode_calls, barcode_rule
from riser_models.inference.calling import CallRule
from riser_models.inference.targets import CONTROL_RULE
from riserd.loop.tracker import Tracker
from riserd.policy.groups import UNTIL_THE_BARCODE
from riserd.policy.plan import OpenModel, Plan
from riserd.run_info import ChannelCalibration


def set_call_rules(plan: Plan, changed: Bools, max_age_samples: int) -> None:
    for index, model in enumerate(plan.models):
        model.caller.max_samples = max_age_samples
        if len(slots := np.flatnonzero(changed & (plan.barcode_model_of_slot == index))):
            model.caller.set_rule(slots, barcode_rule(model.bundle.manifest, plan.barcode_preset))
    for index, group in enumerate(plan.groups):
        if len(slots := np.flatnonzero(changed & (plan.group_of_slot == index))):
            plan.models[plan.model_of_slot[slots[0]]].caller.set_rule(slots, group.call_rule)


def advance_models(
    plan: Plan,
    reads: Tracker,
    slots: Ints,
    signals: Sequence[Adc],
    calibration: ChannelCalibration,
    failed: Callable[[OpenModel, Ints, Exception], None],
) -> Ints:
    """Returns the slots whose reads grew too old for a class call. `failed` must end its reads."""
    fresh, too_old = ~reads.stepped[slots], [slots[:0]]
    reads.stepped[slots] = True
    for index, model in enumerate(plan.models):
        owner = plan.barcode_model_of_slot if model.class_model else plan.model_of_slot
        done = reads.barcode_done if model.class_model else reads.class_done
        rows = np.flatnonzero((owner[slots] == index) & ~done[slots] & reads.open[slots])
        if not len(rows):
            continue
        caller, first = model.caller, slots[rows[fresh[rows]]]
        try:
            if len(first):
                caller.begin(first, calibration.offset[first], calibration.scale[first])
            if not model.class_model and len(awaiting := first[plan.barcode_sets_target[first]]):
                caller.set_rule(awaiting, UNTIL_THE_BARCODE)  # The slot still has its last read's target.
            finished = caller.advance(slots[rows], [signals[row] for row in rows.tolist()])
            done[finished] = True
            if model.class_model:
                reads.barcode[finished], reads.barcode_probability[finished] = barcode_calls(caller, finished)
                _set_targets(plan, reads, model.class_model, finished[plan.barcode_sets_target[finished]])
            else:
                reads.call[finished] = caller.call[finished]
                too_old.append(finished[caller.too_old[finished]])
        except Exception as error:
            failed(model, slots[rows], error)
    return np.concatenate(too_old)


def _set_targets(plan: Plan, reads: Tracker, class_model: OpenModel, slots: Ints) -> None:
    """Give each read the call rule of its barcode's target, and apply it to the evidence so far."""
    slots_by_rule: dict[CallRule, list[int]] = defaultdict(list)
    for slot, group, barcode in np.column_stack(
        [slots, plan.group_of_slot[slots], reads.barcode[slots]]
    ).tolist():
        target = plan.treatments[group][barcode].target
        slots_by_rule[target.rule if target else CONTROL_RULE].append(slot)
    for rule, own in slots_by_rule.items():
        class_model.caller.set_rule(np.array(own), rule)
    sure = class_model.caller.judge_again(slots)
    reads.class_done[sure] = True
    reads.call[sure] = class_model.caller.call[sure]
