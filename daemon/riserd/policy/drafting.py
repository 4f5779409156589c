"""Makes a policy ready to be put in force, or says why it cannot be. Nothing here changes anything."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from riser_models.errors import InputError
from riser_models.kits import KITS
from riserd.policy import schedule
from riserd.policy.catalogue import Catalogue
from riserd.policy.groups import Group
from riserd.policy.plan import Plan, open_models
from riserd.policy.resolver import Resolver
from riserd.policy.rules import Policy
from riserd.policy.selectors import UNKNOWN_CELL, FlowCell
from riserd.run import Run
from riserd.run_info import MAX_CHANNELS, PositionFacts, RunFacts

MAX_POLICY_BYTES = 128 << 10  # So that whatever `show` prints, `apply` takes.


@dataclass(frozen=True)
class Draft:
    policy: Policy
    plan: Plan | None  # None while the policy waits for a run.
    # For each kit that might serve: the groups of the policy's rules, then of the steps if they were checked.
    groups_by_kit: Sequence[Sequence[Group]] = ()


def cell_of(run: RunFacts) -> FlowCell:
    return FlowCell(run.channel_count, run.layout)


class Drafter:
    def __init__(self, catalogue: Catalogue, threads: int) -> None:
        self._catalogue = catalogue
        self._threads = threads

    def for_run(
        self, policy: Policy, number: int, run: Run, reload: Collection[str] = (), check_steps: bool = True
    ) -> Draft:
        """Opens models on the caller's thread, while the loop goes on with the plan in force."""
        before, earlier, cell = run.revision.policy, run.plan, cell_of(run.facts)
        resolver = Resolver(run.facts, self._catalogue)
        policy = resolver.with_barcode_model(schedule.started(policy.but(whole=False), time.time()))
        _check_size(policy)
        groups = resolver.groups(policy, before, earlier.groups if earlier else (), reload)
        future = []
        # A step that has since gone bad must not stand in the way of a pause, or of a stop.
        new_aims = any(not rule.is_control and rule not in before.rules for rule in policy.rules)
        if check_steps and (reload or new_aims or _schedule_terms(policy) != _schedule_terms(before)):
            schedule.rehearse(policy, cell)
            future = resolver.future_groups(policy)
        models = open_models(groups, cell.channel_count, self._threads, earlier.models if earlier else ())
        plan = Plan(groups, models, cell, number, policy.steps)
        return Draft(policy, plan, [[*groups[1 : len(policy.rules) + 1], *future]])

    def for_next_run(self, policy: Policy, position: PositionFacts | None) -> Draft:
        """With the kit unknown, a policy is refused only if no run could take it."""
        _check_size(policy)
        schedule.rehearse(policy, UNKNOWN_CELL)
        simulated, name = (position.simulated, position.name) if position else (True, "MinKNOW")
        groups_by_kit, refusals = [], []
        for kit in KITS:
            run = RunFacts(name, "", kit, MAX_CHANNELS, simulated, synthetic=simulated)
            resolver = Resolver(run, self._catalogue)
            try:
                full = resolver.with_barcode_model(policy)
                groups_by_kit.append(
                    [*resolver.groups(full, Policy(), ())[1:], *resolver.future_groups(full)]
                )
            except InputError as refusal:
                refusals.append(refusal)
        if not groups_by_kit:
            # That a model is for the other kit is the least telling cause.
            raise min(refusals, key=lambda refusal: ", but the run on " in str(refusal))
        return Draft(policy, None, groups_by_kit)


def _schedule_terms(policy: Policy) -> object:
    return policy.steps, policy.model, policy.barcode_model


def _check_size(policy: Policy) -> None:
    if len(policy.stated.model_dump_json(exclude_defaults=True).encode()) > MAX_POLICY_BYTES:
        raise InputError(f"a policy takes at most {MAX_POLICY_BYTES >> 10} KiB")
