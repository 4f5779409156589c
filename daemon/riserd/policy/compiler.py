"""Checks a policy against a run and its models, and makes the plan that the loop follows.

Compiling may take seconds. It changes nothing, so the loop goes on with the plan in force meanwhile.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names, refuse_synthetic_model
from riser_models.kits import KITS
from riserd.policy.catalogue import Catalogue
from riserd.policy.edits import with_each_rule
from riserd.policy.groups import Group, resolve_group
from riserd.policy.matching import Search, TooCostly, require_affordable
from riserd.policy.plan import MAX_COSTLY_TRIAL_CHANNELS, Plan, open_models
from riserd.policy.rules import REJECT_ALL, REST, Policy, Rule
from riserd.policy.schedule import check_steps
from riserd.policy.selectors import UNKNOWN_CELL, FlowCell, select_channels
from riserd.policy.sequences import SequenceStore
from riserd.run_info import MAX_CHANNELS, PositionInfo, RunInfo

MAX_POLICY_BYTES = 128 << 10  # Small enough that `apply` takes whatever `show` prints.


@dataclass(frozen=True)
class Compiled:
    policy: Policy
    plan: Plan | None = None  # None until there is a run to compile for.
    # By the name of each kit that can run the policy: a group for each rule, then for each rule of a step.
    groups: Mapping[str, Sequence[Group]] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)  # Why the other kits cannot.
    warnings: Sequence[str] = ()


class Compiler:
    """Its methods raise InputError for a policy that cannot be run."""

    def __init__(self, catalogue: Catalogue, sequences: SequenceStore, threads: int) -> None:
        self._sequences = sequences
        self._catalogue = catalogue
        self._threads = threads

    def for_run(
        self,
        policy: Policy,
        run: RunInfo,
        in_force: Compiled,
        reload: Collection[str] = (),
        is_new: bool = True,
    ) -> Compiled:
        """Models that are `in_force` are used again, except for the groups or barcode model in `reload`.

        Steps and CPU cost are checked only if the policy `is_new`, rather than restored or scheduled.
        """
        resolver, cell = (
            _Resolver(run, self._catalogue, self._sequences),
            FlowCell(run.channel_count, run.layout),
        )
        policy = resolver.with_barcode_model(policy)
        _check_size(policy)
        groups, future = resolver.groups(policy, in_force, reload), []
        if is_new and (reload or _affects_steps(policy, in_force.policy)):
            check_steps(policy, cell)
            future = resolver.step_groups(policy)
        already_open = in_force.plan.models if in_force.plan else ()
        models = open_models(groups, cell.channel_count, self._threads, already_open)
        by_kit = {resolver.kit.name: [*groups[1 : len(policy.rules) + 1], *future]}
        plan = Plan(groups, models, cell, policy)
        try:
            if is_new:  # Otherwise it passed before, and must not fail now because the machine is busy.
                _check_cost(plan, in_force.plan, future)
        except TooCostly as refusal:
            cheaper = with_each_rule(
                policy, lambda one: one if one in in_force.policy.rules else one.without_whole_reference
            )
            if cheaper == policy:
                raise
            warning = f"the class model selects on its own, without the reference, because {refusal}"
            return replace(self.for_run(cheaper, run, in_force, reload), warnings=[warning])
        return Compiled(policy, plan, by_kit)

    def for_any_kit(self, policy: Policy, position: PositionInfo | None) -> Compiled:
        """While the kit is unknown, a policy is refused only if no run could take it."""
        _check_size(policy)
        check_steps(policy, UNKNOWN_CELL)
        name, simulated = (position.name, position.simulated) if position else ("this position", False)
        groups, refusals = self._try_kits(policy, name, simulated)
        if not groups and position is None:  # It may yet turn out to be simulated.
            groups, _ = self._try_kits(policy, name, simulated=True)
        if not groups:
            # That a model is made for the other kit is the least helpful of the causes.
            raise InputError(min(refusals.values(), key=lambda cause: ", but the run on " in cause))
        return Compiled(policy, None, groups, refusals)

    def _try_kits(
        self, policy: Policy, position: str, simulated: bool
    ) -> tuple[dict[str, list[Group]], dict[str, str]]:
        groups, refusals = {}, {}
        for kit in KITS:
            run = RunInfo(position, "", kit, MAX_CHANNELS, simulated, synthetic=simulated)
            resolver = _Resolver(run, self._catalogue, self._sequences)
            try:
                full = resolver.with_barcode_model(policy)
                groups[kit.name] = resolver.groups(full, Compiled(Policy()))[1:] + resolver.step_groups(full)
            except InputError as refusal:
                refusals[kit.name] = str(refusal)
        return groups, refusals


class _Resolver:
    """Finds the models for one policy on one run. It reads each from disk at most once, and opens none."""

    def __init__(self, run: RunInfo, catalogue: Catalogue, sequences: SequenceStore) -> None:
        if run.kit is None:
            raise InputError(
                f"the run on {run.position} ({run.protocol_id}) is not RNA002 or RNA004 direct RNA"
            )
        self.kit = run.kit
        self._real_device = not run.simulated
        self._synthetic_signal = run.simulated and run.synthetic
        self._source = f"the run on {run.position}"
        self._catalogue = catalogue
        self._sequences = sequences
        self._aliases = dict(run.barcode_aliases)
        self._bundles: dict[str, Bundle] = {}

    def with_barcode_model(self, policy: Policy) -> Policy:
        """The choice is stored in the policy, so that a model added later cannot change it."""
        if policy.barcode_model or not any(rule.uses_barcodes for rule in policy.all_rules):
            return policy
        return policy.but(barcode_model=self._catalogue.barcode_model_for(self.kit, self._synthetic_signal))

    def groups(self, policy: Policy, in_force: Compiled, reload: Collection[str] = ()) -> list[Group]:
        """The group `rest`, one for each rule, and one for reject-all if that is on.

        An unchanged rule keeps the model that it was checked against, whatever has become of its files.
        """
        before, earlier_groups = in_force.policy, in_force.plan.groups if in_force.plan else ()
        earlier = dict(zip(_rules(before), earlier_groups, strict=False))
        if earlier and policy.barcode_model == before.barcode_model and policy.barcode_model not in reload:
            barcodes = earlier_groups[0].barcode_bundle
            if barcodes and any(
                one.uses_barcodes and not one.dry_run and one not in earlier for one in policy.rules
            ):
                barcodes = self._catalogue.with_evidence(barcodes)
        else:
            barcodes = self._barcode_bundle(policy)
        in_use = {rule.model or before.model: group.bundle for rule, group in earlier.items()}
        groups = []
        for rule in _rules(policy):
            name, group = rule.model or policy.model, earlier.get(rule)
            if rule.name in reload:
                bundle = self._bundle(name)
            elif group and name == (rule.model or before.model):
                bundle = group.bundle
            elif (rule.is_control or rule.dry_run) and name in in_use:
                bundle = in_use[name]  # Ending ejections must work even if the model's files are gone.
            else:
                bundle = self._bundle(name)
            if group is None or group.bundle is not bundle or group.barcode_bundle is not barcodes:
                group = self._group(rule, bundle, barcodes)
            groups.append(group)
        return groups

    def step_groups(self, policy: Policy) -> list[Group]:
        return [
            self._group(rule, self._bundle(rule.model or policy.model), self._barcode_bundle(policy))
            for step in policy.steps
            for rule in step.rules
        ]

    def _group(self, rule: Rule, bundle: Bundle, barcodes: Bundle | None) -> Group:
        group = resolve_group(rule, bundle, self._real_device, barcodes, self._sequences, self._aliases)
        if not rule.dry_run:
            group.require_sensitivity()
        return group

    def _barcode_bundle(self, policy: Policy) -> Bundle | None:
        if not policy.barcode_model:
            return None
        bundle = self._bundle(policy.barcode_model)
        barcode_names(bundle.manifest)  # Refuses a class model.
        refuse_synthetic_model(bundle.manifest, self._synthetic_signal, self._source)
        return bundle

    def _bundle(self, name: str) -> Bundle:
        if name not in self._bundles:
            bundle = self._catalogue.named(name) if name else self._catalogue.default_for(self.kit)
            bundle.require_chemistry(self.kit, self.kit.sample_rate_hz, self._source)
            self._bundles[name] = bundle
        return self._bundles[name]


def _rules(policy: Policy) -> list[Rule]:
    reject_all = [Rule(group=REJECT_ALL, **policy.rejection.model_dump())] if policy.rejection else []
    return [Rule(group=REST), *policy.rules, *reject_all]


def _affects_steps(policy: Policy, before: Policy) -> bool:
    """False for a change that only ends ejections, which a step that has gone bad must not prevent."""
    if (policy.model, policy.barcode_model) != (before.model, before.barcode_model):
        return True
    live = [rule for rule in policy.all_rules if not (rule.is_control or rule.dry_run)]
    triggers = [[step.but(rules=()) for step in one.steps] for one in (policy, before)]
    return triggers[0] != triggers[1] or any(rule not in before.all_rules for rule in live)


def _check_cost(plan: Plan, before: Plan | None, future: Sequence[Group]) -> None:
    """Only a change that adds matching is measured, so that none that ends ejections can be refused."""

    def searches(group: Group, channel_count: int) -> list[Search]:
        """Barcodes' own targets are taken to share the channels evenly, since the true shares are unknown."""
        rules = {one.target.rule: one.mode for one in group.treatments if one.target and one.genes}
        share = math.ceil(channel_count / max(len(rules), 1))
        return [Search(group.bundle, rule, mode, share) for rule, mode in rules.items()]

    def of_plan(one: Plan) -> list[Search]:
        controls = min(int(one.control.sum()), MAX_COSTLY_TRIAL_CHANNELS)
        return [
            each for group, count in one.groups_with_channels() for each in searches(group, count + controls)
        ]

    def channels_by_rule(one: Plan | None) -> Counter[object]:
        pairs = one.groups_with_channels() if one else ()
        return sum(
            (Counter({each.rule: count for each in searches(group, count)}) for group, count in pairs),
            Counter(),
        )

    if channels_by_rule(plan) - channels_by_rule(before):
        require_affordable(of_plan(plan))
    counts = {group.name.casefold(): count for group, count in plan.groups_with_channels()}
    for group in future:
        channels = group.rule.channels
        count = (
            int(select_channels(channels, plan.cell).sum())
            if channels
            else counts.get(group.name.casefold(), 0)
        )
        require_affordable(searches(group, count))


def _check_size(policy: Policy) -> None:
    if len(policy.stated.model_dump_json(exclude_defaults=True).encode()) > MAX_POLICY_BYTES:
        raise InputError(f"a policy takes at most {MAX_POLICY_BYTES >> 10} KiB")
