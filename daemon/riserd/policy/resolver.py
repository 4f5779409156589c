"""Checks a policy against a run and its models, without opening them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names, refuse_synthetic_model
from riserd.policy.catalogue import Catalogue
from riserd.policy.groups import Group, resolve_group
from riserd.policy.rules import REJECT_ALL, REST, Policy, Rule
from riserd.run_info import RunFacts


class Resolver:
    """For one change. Its methods raise InputError if something does not suit the run."""

    def __init__(self, run: RunFacts, catalogue: Catalogue) -> None:
        if run.kit is None:
            raise InputError(
                f"the run on {run.position} ({run.protocol_id}) is not RNA002 or RNA004 direct RNA"
            )
        self._run, self._kit = run, run.kit
        self._synthetic_signal = run.simulated and run.synthetic
        self._catalogue = catalogue
        self._bundles: dict[str, Bundle] = {}

    def with_barcode_model(self, policy: Policy) -> Policy:
        """The choice is stored, so that a model added later cannot change what the names mean."""
        if policy.barcode_model or not any(rule.uses_barcodes for rule in policy.all_rules):
            return policy
        return policy.but(barcode_model=self._catalogue.barcode_model_for(self._kit, self._synthetic_signal))

    def groups(
        self, policy: Policy, before: Policy, standing: Sequence[Group], reload: Collection[str] = ()
    ) -> list[Group]:
        """The group `rest`, one for each rule, and one for reject-all if that is on.

        `standing` are the groups of the policy `before`. A rule that stays keeps the very model that it was
        checked against, whatever has become of its files, unless its group or the model is in `reload`.
        """
        earlier = dict(zip(_rules(before), standing, strict=False))
        barcodes = None
        if policy.barcode_model:
            stays = (
                standing
                and policy.barcode_model == before.barcode_model
                and policy.barcode_model not in reload
            )
            barcodes = standing[0].barcode_bundle if stays else self._barcode_bundle(policy.barcode_model)
        in_use = {rule.model or before.model: group.bundle for rule, group in earlier.items()}
        groups = []
        for rule in _rules(policy):
            name, old = rule.model or policy.model, earlier.get(rule)
            if rule.name in reload:
                bundle = self._bundle(name)
            elif old and name == (rule.model or before.model):
                bundle = old.bundle
            else:  # Stopping must work even if the model's files are gone.
                bundle = (rule.is_control and in_use.get(name)) or self._bundle(name)
            if old is None or old.bundle is not bundle or old.barcode_bundle is not barcodes:
                old = resolve_group(rule, bundle, not self._run.simulated, barcodes)
            held = "; ".join(hold.describe() for hold in policy.holds.on(rule.name))
            groups.append(replace(old, held=held, barcode_preset=policy.barcode_preset))
        return groups

    def future_groups(self, policy: Policy) -> list[Group]:
        """One for each rule of each step."""
        barcodes = (
            self._barcode_bundle(policy.barcode_model) if policy.barcode_model and policy.steps else None
        )
        return [
            resolve_group(rule, self._bundle(rule.model or policy.model), not self._run.simulated, barcodes)
            for step in policy.steps
            for rule in step.rules
        ]

    def _barcode_bundle(self, name: str) -> Bundle:
        bundle = self._bundle(name)
        barcode_names(bundle.manifest)  # Refuses a class model.
        refuse_synthetic_model(bundle.manifest, self._synthetic_signal, f"the run on {self._run.position}")
        return bundle

    def _bundle(self, name: str) -> Bundle:
        if name not in self._bundles:
            bundle = self._catalogue.named(name) if name else self._catalogue.default_for(self._kit)
            bundle.require_chemistry(self._kit, self._kit.sample_rate_hz, f"the run on {self._run.position}")
            self._bundles[name] = bundle
        return self._bundles[name]


def _rules(policy: Policy) -> list[Rule]:
    rules = [Rule(group=REST), *policy.rules]
    if policy.rejection:
        rules.append(Rule(group=REJECT_ALL, **policy.rejection.model_dump()))
    return rules
