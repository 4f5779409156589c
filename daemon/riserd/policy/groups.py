"""A group is a rule with its models, and with each class and barcode name resolved against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import barcode_names
from riser_models.inference.calling import Call, CallRule
from riser_models.inference.manifest import OTHER, SEQUENCES_ARCHITECTURE, Manifest
from riser_models.inference.organism import can_tell_organism
from riser_models.inference.targets import CONTROL_RULE, ExpectedLoss, Target, class_names, has_real_evidence
from riser_models.reference.catalogue import SEQUENCE_CLASSES
from riser_models.reference.targets import goes_by_sequence
from riserd.gauges import Gate
from riserd.policy.barcode_spelling import BarcodeSpelling
from riserd.policy.catalogue import weights_digest
from riserd.policy.matching import load_matcher
from riserd.policy.rules import EACH_BARCODE, REJECT_ALL, Balance, BarcodeTarget, Rule, whole_reference_keys
from riserd.policy.sequences import SequenceStore

if TYPE_CHECKING:  # It loads numba, which targets of classes alone can do without.
    from riser_models.inference.matching.index import TargetIndex

MIN_SENSITIVITY = 0.05
ORGANISM, PANEL = "organism", "panel"  # The kinds of gate.
WAITING_FOR = {
    ORGANISM: "waiting for reads that show the sample to be of the expected organism",
    PANEL: "waiting for this run to show that matching works",
}
# A call rule that never decides. It serves until a read's barcode shows which target applies to the read.
UNTIL_THE_BARCODE = CallRule(target=(), on_threshold=2.0, off_threshold=2.0)


@dataclass(frozen=True)
class Treatment:
    """What is done with the reads of one barcode, or with all of a group's. By default they are kept."""

    target: Target | None = None
    mode: str = "enrich"
    eject: bool = False  # Eject whatever the class.
    sequences: tuple[tuple[str, str], ...] = ()  # The name and digest of each stored set in the target.
    matched_classes: frozenset[str] = frozenset()  # The model's classes for which those sequences stand.

    @property
    def unwanted_call(self) -> Call | None:
        if self.target is None:
            return None
        return Call.OFF_TARGET if self.mode == "enrich" else Call.ON_TARGET

    @property
    def uses_classes(self) -> bool:
        return bool(self.target and self.target.rule.target)

    @property
    def index(self) -> "TargetIndex | None":
        return self.target.rule.sequences if self.target else None

    @property
    def genes(self) -> tuple[str, ...]:
        return self.index.genes if self.index else ()

    @property
    def sorts_whole_reference(self) -> bool:
        """True if each read takes the class of whichever gene of the reference it matches."""
        return bool(self.index and self.index.has_others)

    @property
    def reference_gate(self) -> Gate | None:
        """Matching a whole reference needs a gate, since some reads of another species match it too."""
        return Gate(ORGANISM, self.index.digest) if self.index and self.sorts_whole_reference else None

    @property
    def panel_gate(self) -> Gate | None:
        """Set for a panel: a target that ejects reads because they match none of its sequences."""
        if self.index and self.mode == "enrich" and not self.sorts_whole_reference:
            return Gate(PANEL, self.index.digest)
        return None

    @property
    def expected_losses(self) -> tuple[ExpectedLoss, ...]:
        """The share of each wanted class that the class model's wrong calls would eject."""
        if self.target is None:
            return ()
        losses = self.target.loss_if_enriched if self.mode == "enrich" else self.target.loss_if_depleted
        return tuple(loss for loss in losses if loss.class_name not in self.matched_classes)


@dataclass(frozen=True)
class Group:
    rule: Rule
    bundle: Bundle
    target: Target | None  # Of the rule's own classes. None on control channels, and for barcodes alone.
    barcode_bundle: Bundle | None = None
    by_barcode: Mapping[str, Treatment] = field(default_factory=dict)  # Empty if barcodes do not matter.
    # Of the rule's own target, as in `Treatment`.
    sequences: tuple[tuple[str, str], ...] = ()
    matched_classes: frozenset[str] = frozenset()
    held: str = ""  # Why it ejects nothing for now, if a user or a guard has stopped it.
    organism_vouched_for: bool = False  # A user has overridden the gate for the organism.

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def rejects_all(self) -> bool:
        return self.rule.group == REJECT_ALL

    @property
    def is_control(self) -> bool:
        return self.rule.is_control and not self.rejects_all

    @property
    def role(self) -> Literal["target", "control", "reject_all"]:
        return "reject_all" if self.rejects_all else "control" if self.is_control else "target"

    @property
    def mode(self) -> str:
        """Empty if the group as a whole names neither classes nor barcodes."""
        return self.rule.mode if self.rule.classes or self.rule.barcodes else ""

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the rule's names that are classes, whether they are called or matched."""
        known = (*class_names(self.bundle.manifest), *SEQUENCE_CLASSES)
        return tuple(name for name in self.rule.classes if name in known)

    @property
    def label(self) -> str:
        """For display, and for the journal's column `target`."""
        if self.rejects_all:
            return "reject all"
        paused = self.held and not (self.rule.is_control or self.rule.dry_run)
        return self.rule.describe_target() + (" (paused)" if paused else "")

    @property
    def model_files(self) -> list[tuple[str, dict[str, str]]]:
        """The name and the checksums of each model."""
        return [(one.manifest.name, one.manifest.sha256) for one in (self.bundle, self.barcode_bundle) if one]

    @property
    def barcodes(self) -> tuple[str, ...]:
        return barcode_names(self.barcode_bundle.manifest) if self.barcode_bundle else ()

    @property
    def treatments(self) -> list[Treatment]:
        """For each barcode, and last for unclassified reads, which are kept wherever barcodes matter."""
        if self.by_barcode:
            return [*self.by_barcode.values(), Treatment()]
        own = Treatment(self.target, self.rule.mode, False, self.sequences, self.matched_classes)
        return [own] * (len(self.barcodes) + 1)

    def treatment_of(self, barcode: str) -> Treatment:
        return self.by_barcode.get(barcode, Treatment()) if self.by_barcode else self.treatments[0]

    @cached_property
    def organism_gate(self) -> Gate | None:
        manifest = self.bundle.manifest
        return Gate(ORGANISM, weights_digest(manifest.sha256)) if can_tell_organism(manifest) else None

    @property
    def decides_early(self) -> bool:
        """True if the rule may call a read before the model is sure enough to tell its organism from it."""
        return self.rule.preset != "careful" or self.rule.threshold is not None

    def gates_of(self, treatment: Treatment) -> frozenset[Gate]:
        """What the run must show before a read is ejected for its class, or for the lack of a match."""
        organism = self.organism_gate if treatment.uses_classes else treatment.reference_gate
        gates = None if self.organism_vouched_for else organism, treatment.panel_gate
        return frozenset(filter(None, gates))

    @cached_property
    def gates(self) -> frozenset[Gate]:
        return frozenset().union(*map(self.gates_of, self.treatments))

    @property
    def unwanted_call(self) -> Call | None:
        """The call on the rule's own classes that leads to an ejection."""
        return Treatment(self.target, self.rule.mode).unwanted_call

    @property
    def call_rule(self) -> CallRule:
        """What the class model is asked from a read's start."""
        asked = {one.target.rule for one in self.treatments if one.target} or {CONTROL_RULE}
        return asked.pop() if len(asked) == 1 else UNTIL_THE_BARCODE

    @property
    def expected_losses(self) -> tuple[ExpectedLoss, ...]:
        """For each wanted class, the largest loss under any barcode's treatment."""
        losses = [loss for treatment in self.treatments for loss in treatment.expected_losses]
        worst = {loss.class_name: loss for loss in sorted(losses, key=lambda loss: loss.share)}
        return tuple(worst[name] for name in dict.fromkeys(loss.class_name for loss in losses))

    @property
    def unvalidated_barcodes(self) -> list[str]:
        """Those of the barcodes that the rule names or balances that have no evidence from real reads."""
        rule, bundle = self.rule, self.barcode_bundle
        balanced = rule.balance.shares | rule.balance.quotas if rule.balance else {}
        named = dict.fromkeys([*rule.barcodes, *rule.per_barcode, *balanced])
        return [name for name in named if bundle and not has_real_evidence(bundle.manifest, name)]

    @property
    def unvalidated(self) -> list[str]:
        classes = (name for one in self.treatments if one.target for name in one.target.unvalidated)
        return [*dict.fromkeys(classes), *self.unvalidated_barcodes]

    def require_sensitivity(self) -> None:
        """Refuse a class that the model, by its own calibration, hardly ever recognises."""
        targets = (one.target for one in self.treatments if one.target)
        for name in {name for target in targets for name in target.names}:
            target = self.bundle.target([name], self.rule.preset, self.rule.threshold)
            called = target.operating_point.called_on if target.operating_point else {}
            shares = [called[each] for each in target.classes if each in called]
            if shares and max(shares) < MIN_SENSITIVITY:
                raise InputError(
                    f"model {self.model_name} recognises only {max(shares):.1%} of {name} reads with this "
                    "preset or threshold, which is too few to select on; try another, or another model"
                )

    @property
    def model_name(self) -> str:
        return self.bundle.manifest.name

    @property
    def barcode_model_name(self) -> str:
        return self.barcode_bundle.manifest.name if self.barcode_bundle else ""


def resolve_group(
    rule: Rule,
    bundle: Bundle,
    real_device: bool,
    barcode_bundle: Bundle | None = None,
    store: SequenceStore | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Group:
    """Raises InputError if the rule does not suit the models. The group's rule has their letter case.

    `aliases` are the sample sheet's names for barcodes, each with the name that MinKNOW has for it.
    """
    if bundle.manifest.task != "class":
        raise InputError(f"model {bundle.manifest.name} tells barcodes apart, not RNA classes")

    is_of_sequences = bundle.manifest.architecture == SEQUENCES_ARCHITECTURE
    if is_of_sequences and store:
        load_matcher(store.state_dir)  # Even control channels open the model, which needs the matcher.

    def require_evidence(model: Bundle, unvalidated: Sequence[str]) -> None:
        if real_device and unvalidated and not (rule.dry_run or rule.accept_unvalidated):
            raise _unvalidated_refusal(model, unvalidated)

    def treat(stated: Rule | BarcodeTarget) -> Treatment:
        if not stated.classes:
            return Treatment()
        spare_other = not (rule.eject_other and stated.mode == "enrich")
        classes, digests, others = _split_by_method(stated.classes, rule.sequences, bundle.manifest)
        if is_of_sequences and store:
            classes, digests = _classes_as_panel(bundle, classes, digests, stated.mode, store)
        index = store.index(digests.values(), others) if digests and store else None
        target = bundle.target(classes, rule.preset, rule.threshold, spare_other, index)
        if is_of_sequences:  # A match needs no evidence.
            target = replace(target, unvalidated=())
        require_evidence(bundle, target.unvalidated)
        known = class_names(bundle.manifest)
        matched = frozenset(each for name in digests for each in known.get(name, ())) - set(target.classes)
        return Treatment(target, stated.mode, sequences=tuple(digests.items()), matched_classes=matched)

    usual = treat(rule)
    spelled = rule.but(classes=usual.target.names) if usual.target and not usual.sequences else rule
    if not rule.uses_barcodes:
        return Group(
            spelled, bundle, usual.target, barcode_bundle, {}, usual.sequences, usual.matched_classes
        )
    assert barcode_bundle is not None
    spelling = BarcodeSpelling(barcode_bundle.manifest, aliases or {})
    named, own = spelling.of(dict.fromkeys(rule.barcodes)), spelling.of(rule.per_barcode)
    # The target is the classes within the barcodes. Enriching ejects all else; depleting ejects just that.
    inside = usual if rule.classes or rule.mode == "enrich" else Treatment(eject=True)
    outside = Treatment(eject=rule.mode == "enrich") if named else usual
    by_barcode = {
        barcode: treat(own[barcode]) if barcode in own else inside if barcode in named else outside
        for barcode in barcode_names(barcode_bundle.manifest)
    }
    balance = rule.balance and _spelled_balance(rule.balance, spelling, by_barcode)
    spelled = spelled.but(barcodes=tuple(named), per_barcode=own, balance=balance)
    group = Group(
        spelled, bundle, usual.target, barcode_bundle, by_barcode, usual.sequences, usual.matched_classes
    )
    require_evidence(barcode_bundle, group.unvalidated_barcodes)
    return group


def _split_by_method(
    names: Sequence[str], digests: Mapping[str, str], manifest: Manifest
) -> tuple[list[str], dict[str, str], str]:
    """Divide a target's names between the class model and the sequence search.

    Returns the names to call, the digest of each name to match and, for a target that divides the whole
    reference, the digest of the genes outside it.
    """
    matched = {name: digests[name] for name in names if name in digests and goes_by_sequence(manifest, name)}
    inside, outside = whole_reference_keys(names)
    if inside in digests and outside in digests:
        return [], matched | {inside: digests[inside]}, digests[outside]
    return [name for name in names if name not in matched], matched, ""


def _classes_as_panel(
    bundle: Bundle, names: list[str], digests: dict[str, str], mode: str, store: SequenceStore
) -> tuple[list[str], dict[str, str]]:
    """Make a panel of the classes that a bundle of sequences is to enrich, so that its gate applies."""
    chosen = bundle.target(names).classes if names else ()
    if OTHER in chosen and mode == "deplete":
        raise InputError(f"instead of depleting {OTHER}, enrich the classes of {bundle.manifest.name}")
    if OTHER in chosen or mode == "deplete":
        return names, digests
    stored = store.save_classes_of(bundle)
    return [], digests | {name: stored[name] for name in chosen}


def _spelled_balance(
    balance: Balance, spelling: BarcodeSpelling, by_barcode: Mapping[str, Treatment]
) -> Balance:
    """The balance with an explicit share or quota for each barcode that takes part."""
    wanted = [barcode for barcode, treatment in by_barcode.items() if not treatment.eject]
    quotas = dict(balance.quotas)
    each = quotas.pop(EACH_BARCODE, None)
    shares, quotas = spelling.of(balance.shares), spelling.of(quotas)
    if unwanted := [barcode for barcode in (*shares, *quotas) if barcode not in wanted]:
        raise InputError(f"{unwanted[0]} is not among the wanted barcodes, so it cannot be balanced")
    if len(shares) == 1:
        raise InputError("shares are relative, so name at least two barcodes")
    if each:
        quotas = dict.fromkeys(shares or wanted, each) | quotas
    return balance.but(shares=shares or ({} if quotas else dict.fromkeys(wanted, 1.0)), quotas=quotas)


def describe_lack_of_evidence(bundle: Bundle, names: Sequence[str]) -> str:
    return f"model {bundle.manifest.name} has no evidence from real reads for {', '.join(names)}"


def _unvalidated_refusal(bundle: Bundle, names: Sequence[str]) -> InputError:
    remedies = "start with --dry-run and run riser validate when the first basecalls come, "
    if matchable := [name for name in names if name in SEQUENCE_CLASSES]:
        remedies = (
            f"give riserd a reference that has {', '.join(matchable)} and set the target again, {remedies}"
        )
    return InputError(
        f"{describe_lack_of_evidence(bundle, names)}, which a real device needs; "
        f"{remedies}or pass --accept-unvalidated"
    )
