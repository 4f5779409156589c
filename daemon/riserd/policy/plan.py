"""A policy made ready for one run: with its models open, and as arrays that the loop can index."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import share_adapter_detector
from riser_models.inference.calling import Caller
from riser_models.inference.manifest import Manifest
from riser_models.inference.runtime import Runtime
from riserd.gauges import Gate
from riserd.policy.groups import ORGANISM, UNTIL_THE_BARCODE, Group
from riserd.policy.rules import Policy
from riserd.policy.selectors import FlowCell, select_channels

NO_CALL = -1
NO_MODEL = -1
MAX_CLASS_MODELS = 8
# How many control channels try other groups' rules that need a sequence search or a second class model.
MAX_COSTLY_TRIAL_CHANNELS = 256


@dataclass(frozen=True, eq=False)
class OpenModel:
    """A model with a slot for each channel. Once it is in a plan, only the loop touches its caller."""

    bundle: Bundle
    runtime: Runtime
    caller: Caller
    class_model: "OpenModel | None" = None  # Set for a barcode model: it runs on this model's channels.


class Plan:
    """Never changed once it is in force. Its arrays are indexed by slot: the channel number less one."""

    def __init__(
        self, groups: Sequence[Group], models: Sequence[OpenModel], cell: FlowCell, policy: Policy
    ) -> None:
        """The holds and steps are taken from `policy`. Each class model comes before its barcode model."""
        self.revision = 0  # Set as the plan comes into force.
        self.cell = cell
        self.barcode_preset = policy.barcode_preset
        self.groups = groups = tuple(
            replace(
                group,
                held="; ".join(hold.state for hold in policy.holds.on(group.name)),
                organism_vouched_for=policy.holds.is_overridden(group.name, ORGANISM),
            )
            for group in groups
        )
        self.models = tuple(models)
        self.barcodes = groups[0].barcodes
        self._made_at = time.time(), time.monotonic()
        self.group_of_slot = np.zeros(cell.channel_count, np.int64)
        for index, group in enumerate(groups):
            self.group_of_slot[select_channels(group.rule.channels, cell)] = index
        self.channel_counts: list[int] = np.bincount(self.group_of_slot, minlength=len(groups)).tolist()

        manifests, class_models = (
            [_as_run(model.bundle) for model in models],
            [one.class_model for one in models],
        )
        class_indices = [manifests.index(_as_run(group.bundle)) for group in groups]
        barcode_indices = [
            class_models.index(models[class_index]) if self.barcodes else NO_MODEL
            for class_index in class_indices
        ]
        self.model_of_slot: Ints = self._by_slot(class_indices)
        self.barcode_model_of_slot: Ints = self._by_slot(barcode_indices)
        self._settings = [  # By group: all that bears on how a read is judged.
            (
                group.rule,
                group.held,
                self.barcode_preset,
                models[class_index],
                self.barcodes and models[barcode_index],
            )
            for group, class_index, barcode_index in zip(groups, class_indices, barcode_indices, strict=True)
        ]
        self.dry_run: Bools = self._by_slot([group.rule.dry_run for group in groups])
        self.held: Bools = self._by_slot([bool(group.held) for group in groups])
        self.control: Bools = self._by_slot([group.is_control for group in groups])
        self.rejects_all: Bools = self._by_slot([group.rejects_all for group in groups])
        self.uses_barcodes: Bools = self._by_slot([group.rule.uses_barcodes for group in groups])
        self.barcode_sets_target: Bools = self._by_slot(
            [one.call_rule == UNTIL_THE_BARCODE for one in groups]
        )
        # By group and barcode. UNCLASSIFIED, being -1, picks the last column.
        self.treatments = [group.treatments for group in groups]
        self._unwanted_call = np.array(
            [[one.unwanted_call or NO_CALL for one in row] for row in self.treatments]
        )
        self._unwanted_barcode = np.array([[one.eject for one in row] for row in self.treatments])
        self._match_needs_gate = np.array(
            [[one.sorts_whole_reference for one in row] for row in self.treatments]
        )
        self._closed: dict[frozenset[Gate], Bools] = {}  # For the latest set of open gates.

        self._ends_at = self._by_slot([group.rule.ends_at or math.inf for group in groups])
        for step in policy.steps:
            for rule in step.rules if step.at else ():
                own = self._by_slot([group.name.casefold() == rule.group.casefold() for group in groups])
                slots = select_channels(rule.channels, cell) if rule.channels else own
                self._ends_at[slots] = np.minimum(self._ends_at[slots], step.at or math.inf)

    def with_holds_of(self, policy: Policy) -> "Plan":
        """The plan for a policy with the same rules as this plan's. It opens no file."""
        groups = [group for group in self.groups if policy.rejection or not group.rejects_all]
        return Plan(groups, self.models, self.cell, policy)

    def groups_with_channels(self) -> list[tuple[Group, int]]:
        """Each with its number of channels."""
        return [pair for pair in zip(self.groups, self.channel_counts, strict=True) if pair[1]]

    def _by_slot(self, by_group: Sequence[float]) -> NDArray[Any]:
        return np.array(by_group)[self.group_of_slot]

    def unwanted_class(self, slots: Ints, barcodes: Ints, calls: Ints) -> Bools:
        return np.asarray(calls == self._unwanted_call[self.group_of_slot[slots], barcodes])

    def class_matters(self, slots: Ints, barcodes: Ints) -> Bools:
        """True where some class call would lead to an ejection."""
        return ~self.unwanted_class(slots, barcodes, np.full(len(slots), NO_CALL))

    def unwanted_barcode(self, slots: Ints, barcodes: Ints) -> Bools:
        return np.asarray(self._unwanted_barcode[self.group_of_slot[slots], barcodes])

    def waiting(
        self, open_gates: frozenset[Gate] | None, slots: Ints, barcodes: Ints, matched: Bools
    ) -> Bools:
        """The reads that a closed gate keeps.

        A match to a sequence that the user named needs no gate, since unsuitable signal matches nothing.
        """
        groups = self.group_of_slot[slots]
        needs_gate = ~matched | self._match_needs_gate[groups, barcodes]
        return np.asarray(self._has_closed_gate(open_gates)[groups, barcodes] & needs_gate)

    def waiting_slots(self, open_gates: frozenset[Gate] | None) -> Bools:
        """The slots on which a closed gate may keep a read."""
        return np.asarray(self._has_closed_gate(open_gates)[self.group_of_slot].any(axis=1))

    def marker_slots(self, open_gates: frozenset[Gate] | None) -> Bools:
        """The slots whose reads must be judged past their call, to show the organism and so open its gate."""
        if open_gates is None:
            return np.zeros_like(self.control)
        return self._by_slot(
            [group.decides_early and group.organism_gate in group.gates - open_gates for group in self.groups]
        )

    def _has_closed_gate(self, open_gates: frozenset[Gate] | None) -> Bools:
        """By group and barcode. With None, no gate is being watched, and so none is closed."""
        if open_gates is None:
            return np.zeros_like(self._unwanted_barcode)
        if open_gates not in self._closed:
            closed = [
                [not group.gates_of(one) <= open_gates for one in group.treatments] for group in self.groups
            ]
            self._closed = {open_gates: np.array(closed)}
        return self._closed[open_gates]

    def seconds_left(self, slots: Ints) -> NDArray[np.float64]:
        """The time until a time limit or a step ends each slot's rule. The next plan may come later.

        Setting the system's clock back does not lengthen it.
        """
        wall, monotonic = self._made_at
        return np.asarray(self._ends_at[slots] - max(time.time(), wall + time.monotonic() - monotonic))

    def differs_from(self, other: "Plan") -> Bools:
        """The slots that the two plans do not treat exactly alike."""
        theirs = {settings: index for index, settings in enumerate(other._settings)}
        same = self._by_slot([theirs.get(settings, -1) for settings in self._settings])
        return np.asarray(same != other.group_of_slot)


def _as_run(bundle: Bundle) -> Manifest:
    """What identifies an open model: its manifest without the evidence, which can be added while it runs."""
    return bundle.manifest.model_copy(update={"validation": ()})


def open_models(
    groups: Sequence[Group], channel_count: int, threads: int, already_open: Sequence[OpenModel]
) -> list[OpenModel]:
    """The models that the groups need. Those that are already open are used again."""
    if len({_as_run(group.bundle).model_dump_json() for group in groups}) > MAX_CLASS_MODELS:
        raise InputError(f"a policy uses at most {MAX_CLASS_MODELS} class models at once")
    models: list[OpenModel] = []

    def use(bundle: Bundle, class_model: OpenModel | None = None) -> OpenModel:
        for model in (*models, *already_open):
            if _as_run(model.bundle) == _as_run(bundle) and model.class_model is class_model:
                break
        else:
            runtime = bundle.best_runtime(threads)
            # The age limit is set by the loop, which knows the acquisition's sample rate.
            model = OpenModel(bundle, runtime, bundle.open_caller(channel_count, 0, runtime), class_model)
            if class_model:
                share_adapter_detector(class_model.caller, model.caller)
        if model not in models:
            models.append(model)
        return model

    for group in groups:
        class_model = use(group.bundle)
        if any(treatment.genes for treatment in group.treatments):
            group.bundle.enable_matching(class_model.caller)
        if group.barcode_bundle:
            use(group.barcode_bundle, class_model)
    return models
