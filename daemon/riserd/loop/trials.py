"""Tries each target group's rule on reads without acting on it, and says what it would have done.

Control reads are sequenced whole, so their basecalls later show which of these verdicts were wrong. Some of a
panel's reads are searched for longer than usual, which shows at once what giving up on them loses.

A panel is a target that enriches by sequence. Markers are reads that show the sample's organism. A slot is a
channel number less one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from riser_models.arrays import Bools, Floats, Ints
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.inference.calling import Call, CallRule
from riser_models.inference.step import NOT_FOUND
from riser_models.inference.targets import CONTROL_RULE
from riserd.decisions import Action, Reason, Verdict
from riserd.loop.balance import Balancer
from riserd.loop.tracker import Tracker
from riserd.policy.groups import Group, Treatment
from riserd.policy.plan import MAX_COSTLY_TRIAL_CHANNELS, OpenModel, Plan

# These bound the cost, as does MAX_COSTLY_TRIAL_CHANNELS. Each is shared among the groups that it concerns.
MAX_TRIALS_PER_READ = 8  # On average over the control channels.
MAX_LONGER_CHANNELS = 64  # On which a panel is searched for longer.
# With too few control channels, a panel searches longer on one in this many of its own, up to this many.
OWN_CHANNELS_PER_LONGER = MAX_OWN_LONGER = 32


@dataclass(frozen=True, eq=False)
class Trial:
    """One group's rule, as it is tried on some slots."""

    group: Group
    model: OpenModel
    treatments: list[Treatment]
    rules: dict[CallRule, CallRule]  # For each of the treatments' call rules, the one that is tried.


class Trials:
    """The trials of each slot. Only the loop's thread uses it."""

    def __init__(self, reads: Tracker, balancer: Balancer) -> None:
        slot_count = len(reads.open)
        self._reads = reads
        self._balancer = balancer
        # Samples of channels are taken from the front of this, so that they follow no pattern of the user's.
        self._shuffled = np.random.default_rng(0).permutation(slot_count)
        self._of_slot: list[tuple[Trial, ...]] = [()] * slot_count
        self._has_trials = np.zeros(slot_count, np.bool_)
        self._tried = self._has_trials.copy()  # The slot's read has had its trials from its start.
        self.searched_longer = self._has_trials.copy()  # A panel's own slots that it searches longer.
        self._for_markers = self._has_trials.copy()  # Their reads are judged past the call, to find markers.
        # By class model: slots that it runs on only for a trial, and those whose read it has not finished.
        self.trial_only: dict[OpenModel, Bools] = {}
        self.unfinished_trial_only: dict[OpenModel, Bools] = {}

    def use_plan(self, plan: Plan, ejects_nothing: Bools, for_markers: Bools) -> Bools:
        """Returns the slots whose call rules must be set again. The reads now in them get no verdicts."""
        self._plan, earlier = plan, self._has_trials | self._for_markers
        self._for_markers = for_markers
        self._of_slot, self._has_trials = [()] * len(earlier), np.zeros_like(earlier)
        self._tried[:] = False
        self.trial_only = {}
        for trial, slots in self._choose(plan, ejects_nothing):
            self._has_trials[slots] = True
            for slot in slots.tolist():
                self._of_slot[slot] += (trial,)
            trial_only = slots[plan.model_of_slot[slots] != plan.models.index(trial.model)]
            if len(trial_only) and trial.rules:
                self.trial_only.setdefault(trial.model, np.zeros_like(earlier))[trial_only] = True
        self.unfinished_trial_only = {model: np.zeros_like(earlier) for model in self.trial_only}
        for model, mask in self.trial_only.items():
            self.set_rule(model, np.flatnonzero(mask))
        self.searched_longer = self._has_trials & ~plan.control
        return earlier | self._has_trials | for_markers

    def _choose(self, plan: Plan, ejects_nothing: Bools) -> Iterator[tuple[Trial, Ints]]:
        """Each trial, with the slots that it is made on."""
        control, groups = self._shuffled[plan.control[self._shuffled]], []
        for index, group in enumerate(plan.groups):
            own = self._shuffled[plan.group_of_slot[self._shuffled] == index]
            if group.role == "target" and len(own):
                model, treatments = plan.model_of_slot[own[0]], plan.treatments[index]
                rules = {one.target.rule: one.target.rule for one in treatments if one.target}
                other_model = np.any(plan.model_of_slot[control] != model)
                costly = any(rule.sequences or other_model for rule in rules)
                groups.append((Trial(group, plan.models[model], treatments, rules), own, costly))
        costly_groups = sum(costly for _, _, costly in groups)
        for usual, own, costly in groups:
            judged = control[: math.ceil(len(control) * MAX_TRIALS_PER_READ / len(groups))]
            if costly:
                judged = judged[: math.ceil(MAX_COSTLY_TRIAL_CHANNELS / costly_groups)]
            panels = {one.target.rule for one in usual.treatments if one.target and one.panel_gate}
            if longer := {rule: replace(rule, follow_longer=True) for rule in panels}:
                count = math.ceil(MAX_LONGER_CHANNELS / costly_groups)
                lacking = min(MAX_OWN_LONGER, round(len(own) / OWN_CHANNELS_PER_LONGER)) - len(judged)
                own = own[: count if ejects_nothing[own].any() else max(0, lacking)]
                yield replace(usual, rules=usual.rules | longer), np.concatenate([judged[:count], own])
                judged = judged[count:]
            yield usual, judged

    def set_rule(self, model: OpenModel, slots: Ints, own_rule: CallRule | None = None) -> None:
        """Have the model judge these slots by their trials, and by `own_rule` if it is their own model."""
        slots_by_trials = defaultdict(list)
        for slot in slots.tolist():
            slots_by_trials[self._of_slot[slot], bool(self._for_markers[slot])].append(slot)
        for (trials, for_markers), alike in slots_by_trials.items():
            tried = [one.rules for one in trials if one.model is model]
            own = [(tried[0] if tried else {}).get(own_rule, own_rule)] if own_rule else []
            own += [CONTROL_RULE] * for_markers
            first, *others = dict.fromkeys([*own, *(rule for rules in tried for rule in rules.values())])
            model.caller.set_rule(np.array(alike), first, others)

    def class_probabilities(self, model: OpenModel, slots: Ints) -> Floats:
        """Each read's probabilities at its call or, if it was judged further for markers, at the end."""
        probabilities = model.caller.class_probabilities[slots]
        if (further := self._for_markers[slots]).any():
            last = model.caller.verdicts(CONTROL_RULE).class_probabilities[slots]
            return np.where(further[:, None] & ~np.isnan(last), last, probabilities)
        return probabilities

    def begin(self, slots: Ints) -> None:
        self._tried[slots] = self._has_trials[slots]
        for model, trial_only in self.trial_only.items():
            self.unfinished_trial_only[model][slots] = trial_only[slots]

    def finished(self, slots: Ints) -> Bools:
        """False where a model other than the read's own needs more of its signal."""
        finished = np.ones(len(slots), np.bool_)
        for unfinished in self.unfinished_trial_only.values():
            finished &= ~unfinished[slots]
        return finished

    def longer_search_verdicts(self, slots: Ints) -> dict[int, Verdict]:
        """The verdicts so far, by slot, on those of these reads that their own panel searches longer."""
        own = slots[self.searched_longer[slots]]
        return {slot: verdict for slot, (verdict,) in self.verdicts(own, Reason.UNSURE).items()}

    def verdicts(self, slots: Ints, reason: Reason) -> dict[int, tuple[Verdict, ...]]:
        """By slot, for reads that end now for `reason`. Reads with no trials are left out."""
        return {
            slot: tuple(self._verdict(trial, slot, reason) for trial in self._of_slot[slot])
            for slot in slots[self._tried[slots]].tolist()
        }

    def _verdict(self, trial: Trial, slot: int, reason: Reason) -> Verdict:
        plan, reads, name = self._plan, self._reads, trial.group.name
        seen = int(reads.next_sample[slot] - reads.read_start[slot])
        uses_barcodes, barcode = trial.group.rule.uses_barcodes, int(reads.barcode[slot])
        if not reads.stepped[slot] or (uses_barcodes and not reads.barcode_done[slot]):
            return Verdict(name, Call.UNDECIDED.label, Action.KEEP, reason, seen)
        treatment, call, gene, late_match, samples = trial.treatments[barcode], Call.UNDECIDED, "", None, 0
        if uses_barcodes:
            samples = int(plan.models[plan.barcode_model_of_slot[slot]].caller.samples_seen[slot])
        if treatment.target:
            rule = trial.rules[treatment.target.rule]
            results = trial.model.caller.verdicts(rule)
            call, gene = Call(results.call[slot]), results.gene[slot]
            late_match = bool(results.late_match[slot]) if rule.follow_longer else None
            if (decided_at := int(results.decided_at_sample[slot])) == NOT_FOUND:
                samples = seen
            else:
                samples, reason = max(samples, decided_at), Reason.WANTED if call else Reason.UNSURE
        else:
            reason = Reason.UNCLASSIFIED if barcode == UNCLASSIFIED else Reason.WANTED
        action = Action.EJECT
        if treatment.eject:
            reason = Reason.UNWANTED_BARCODE
        elif call == treatment.unwanted_call:
            reason = Reason.UNWANTED
        elif plan.control[slot] and self._balancer.has_enough(name, barcode):
            reason = Reason.SURPLUS
        else:
            action = Action.KEEP
        return Verdict(name, call.label, action, reason, samples, gene or None, late_match)
