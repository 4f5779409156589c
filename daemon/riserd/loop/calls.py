"""Runs each read through its class model and its barcode model, and leaves their calls in the tracker."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from riser_models.arrays import Adc, Bools, Ints
from riser_models.inference.barcodes import barcode_calls, barcode_rule
from riser_models.inference.calling import Call, Caller, CallRule
from riser_models.inference.targets import CONTROL_RULE
from riserd.loop.tracker import Tracker
from riserd.loop.trials import Trials
from riserd.policy.groups import UNTIL_THE_BARCODE
from riserd.policy.plan import OpenModel, Plan
from riserd.run_info import ChannelCalibration


def set_call_rules(plan: Plan, trials: Trials, changed: Bools, max_age_samples: int) -> None:
    """Tell the models what to decide on the `changed` slots. A slot is a channel number less one."""
    for index, model in enumerate(plan.models):
        model.caller.max_samples = max_age_samples
        if len(slots := np.flatnonzero(changed & (plan.barcode_model_of_slot == index))):
            model.caller.set_rule(slots, barcode_rule(model.bundle.manifest, plan.barcode_preset))
    for index, group in enumerate(plan.groups):
        if len(slots := np.flatnonzero(changed & (plan.group_of_slot == index))):
            trials.set_rule(plan.models[plan.model_of_slot[slots[0]]], slots, group.call_rule)


def advance_models(
    plan: Plan,
    reads: Tracker,
    trials: Trials,
    slots: Ints,
    signals: Sequence[Adc],
    calibration: ChannelCalibration,
    failed: Callable[[OpenModel, Ints, Exception], None],
) -> Ints:
    """Give each slot's new signal to its models. Returns the slots whose reads grew too old for a class call.

    If a model raises, `failed` is called with its slots, and must end their reads.
    """
    fresh, too_old = ~reads.stepped[slots], [slots[:0]]
    reads.stepped[slots] = True
    for index, model in enumerate(plan.models):
        owner = plan.barcode_model_of_slot if model.class_model else plan.model_of_slot
        done = reads.barcode_done if model.class_model else reads.class_done
        trial_only = trials.unfinished_trial_only.get(model)
        needed = (owner[slots] == index) & ~done[slots]
        if trial_only is not None:
            needed |= trial_only[slots]
        rows = np.flatnonzero(needed & reads.open[slots])
        if not len(rows):
            continue
        caller, first = model.caller, slots[rows[fresh[rows]]]
        try:
            if len(first):
                caller.begin(first, calibration.offset[first], calibration.scale[first])
            if not model.class_model and len(awaiting := first[plan.barcode_sets_target[first]]):
                trials.set_rule(model, awaiting, UNTIL_THE_BARCODE)  # Drop the last read's target.
            finished = caller.advance(slots[rows], [signals[row] for row in rows.tolist()])
            if trial_only is not None:
                trial_only[finished] = False
                finished = finished[owner[finished] == index]
            done[finished] = True
            if model.class_model:
                reads.barcode[finished], reads.barcode_probability[finished] = barcode_calls(caller, finished)
                targeted = finished[plan.barcode_sets_target[finished]]
                _set_targets(plan, reads, trials, model.class_model, targeted)
            else:
                _take_calls(reads, caller, finished)
                too_old.append(finished[caller.too_old[finished] & (caller.call[finished] == Call.UNDECIDED)])
        except Exception as error:
            failed(model, slots[rows], error)
    return np.concatenate(too_old)


def _set_targets(plan: Plan, reads: Tracker, trials: Trials, class_model: OpenModel, slots: Ints) -> None:
    """Give each read the call rule of its barcode's target, and apply it to the evidence so far."""
    slots_by_rule: dict[CallRule, list[int]] = defaultdict(list)
    for slot, group, barcode in np.column_stack(
        [slots, plan.group_of_slot[slots], reads.barcode[slots]]
    ).tolist():
        target = plan.treatments[group][barcode].target
        slots_by_rule[target.rule if target else CONTROL_RULE].append(slot)
    for rule, own in slots_by_rule.items():
        trials.set_rule(class_model, np.array(own), rule)
    sure = class_model.caller.judge_again(slots)
    reads.class_done[sure] = True
    _take_calls(reads, class_model.caller, sure)


def _take_calls(reads: Tracker, caller: Caller, slots: Ints) -> None:
    reads.call[slots], reads.gene[slots] = caller.call[slots], caller.genes(slots)
