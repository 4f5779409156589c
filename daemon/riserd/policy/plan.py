"""A policy made ready for one run: with its models open, and as arrays that the loop can index."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import share_tail_finder
from riser_models.inference.calling import Caller
from riser_models.inference.runtime import Runtime
from riserd.policy.groups import UNTIL_THE_BARCODE, Group
from riserd.policy.rules import Step
from riserd.policy.selectors import FlowCell, select_channels

NO_CALL = -1
NO_MODEL = -1
MAX_CLASS_MODELS = 8


@dataclass(frozen=True, eq=False)
class OpenModel:
    """A model with a slot for each channel. Once it is in a plan, only the loop touches its caller."""

    bundle: Bundle
    runtime: Runtime
    caller: Caller
    leader: "OpenModel | None" = None  # For a barcode model: the class model whose channels it shares.


class Plan:
    """Never changed once it is in force. Its arrays are indexed by slot: the channel number less one."""

    def __init__(
        self,
        groups: Sequence[Group],
        models: Sequence[OpenModel],
        cell: FlowCell,
        revision: int,
        steps: Iterable[Step] = (),
    ) -> None:
        """Each class model must come before the barcode model that it leads."""
        self.revision = revision
        self.groups = tuple(groups)
        self.models = tuple(models)
        self.barcodes = groups[0].barcodes
        self._made_at = time.time(), time.monotonic()
        self.group_of_slot = np.zeros(cell.channel_count, np.int64)
        for index, group in enumerate(groups):
            self.group_of_slot[select_channels(group.rule.channels, cell)] = index
        self.channel_counts: list[int] = np.bincount(self.group_of_slot, minlength=len(groups)).tolist()

        manifests, leaders = [model.bundle.manifest for model in models], [model.leader for model in models]
        owners = [manifests.index(group.bundle.manifest) for group in groups]
        followers = [leaders.index(models[owner]) if self.barcodes else NO_MODEL for owner in owners]
        self.model_of_slot: Ints = self._by_slot(owners)
        self.barcode_model_of_slot: Ints = self._by_slot(followers)
        self._terms = [
            (group.rule, group.held, group.barcode_preset, models[owner], self.barcodes and models[follower])
            for group, owner, follower in zip(groups, owners, followers, strict=True)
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

        self._ends_at = self._by_slot([group.rule.ends_at or math.inf for group in groups])
        for step in steps:
            for rule in step.rules if step.at else ():
                own = self._by_slot([group.name.casefold() == rule.group.casefold() for group in groups])
                slots = select_channels(rule.channels, cell) if rule.channels else own
                self._ends_at[slots] = np.minimum(self._ends_at[slots], step.at or math.inf)

    def _by_slot(self, by_group: Sequence[float]) -> NDArray[Any]:
        return np.array(by_group)[self.group_of_slot]

    def unwanted_class(self, slots: Ints, barcodes: Ints, calls: Ints) -> Bools:
        return np.asarray(calls == self._unwanted_call[self.group_of_slot[slots], barcodes])

    def class_matters(self, slots: Ints, barcodes: Ints) -> Bools:
        return ~self.unwanted_class(slots, barcodes, np.full(len(slots), NO_CALL))

    def unwanted_barcode(self, slots: Ints, barcodes: Ints) -> Bools:
        return np.asarray(self._unwanted_barcode[self.group_of_slot[slots], barcodes])

    def seconds_left(self, slots: Ints) -> NDArray[np.float64]:
        """Until a time limit or a step ends each slot's rule, even if the next plan is late in coming.

        Setting the system's clock back adds nothing.
        """
        wall, monotonic = self._made_at
        return np.asarray(self._ends_at[slots] - max(time.time(), wall + time.monotonic() - monotonic))

    def differs_from(self, other: "Plan") -> Bools:
        """The slots that the two plans do not treat exactly alike."""
        theirs = {terms: index for index, terms in enumerate(other._terms)}
        same = self._by_slot([theirs.get(terms, -1) for terms in self._terms])
        return np.asarray(same != other.group_of_slot)


def open_models(
    groups: Sequence[Group], channel_count: int, threads: int, already_open: Sequence[OpenModel]
) -> list[OpenModel]:
    """The models that the groups need. Those that are already open are used again."""
    if len({group.bundle.manifest.model_dump_json() for group in groups}) > MAX_CLASS_MODELS:
        raise InputError(f"a policy uses at most {MAX_CLASS_MODELS} class models at once")
    models: list[OpenModel] = []

    def use(bundle: Bundle, leader: OpenModel | None = None) -> OpenModel:
        for model in (*models, *already_open):
            if model.bundle.manifest == bundle.manifest and model.leader is leader:
                break
        else:
            runtime = bundle.best_runtime(threads)
            # The age limit is set by the loop, which knows the acquisition's sample rate.
            model = OpenModel(bundle, runtime, bundle.open_caller(channel_count, 0, runtime), leader)
            if leader:
                share_tail_finder(leader.caller, model.caller)
        if model not in models:
            models.append(model)
        return model

    for group in groups:
        class_model = use(group.bundle)
        if group.barcode_bundle:
            use(group.barcode_bundle, class_model)
    return models
