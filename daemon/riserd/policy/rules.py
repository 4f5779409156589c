"""A policy as the user states it and as it is stored. control.proto describes the fields."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from riser_models.errors import InputError
from riser_models.inference.barcodes import DEFAULT_PRESET, MAX_BARCODES
from riser_models.inference.manifest import Preset
from riser_protos.durations import format_duration
from riserd.policy.selectors import tidy_selector

NO_CLASS = "none"
EVERY_GROUP = ""
EACH_BARCODE = "each"
REST = "rest"  # The group of the channels that no rule names.
REJECT_ALL = "reject-all"
MAX_RULES = 128
MAX_STEPS = 64
MAX_NAME_LENGTH = 64
MAX_SELECTOR_LENGTH = 16_000  # Room to list each channel of a PromethION flow cell.
MAX_SECONDS = 30 * 86400
MAX_TARGET_NAMES = 30_000  # About as many as fit in a request.
FILE_MARK = "@"  # Begins the name of a file that the client has sent.
PRINTABLE = r"^[^\x00-\x1f\x7f-\x9f]*$"

Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrSeveral = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=PRINTABLE)]
Names = Annotated[tuple[Name, ...], Field(max_length=128), OneOrSeveral]
# Classes, genes and files. Before a rule is stored, a file or a long list of genes gets one short name.
TargetList = Annotated[
    tuple[Annotated[str, Field(max_length=1024, pattern=PRINTABLE)], ...],
    Field(max_length=MAX_TARGET_NAMES),
    OneOrSeveral,
]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Mode = Annotated[Literal["enrich", "deplete"], Folded]
Selector = Annotated[str, Field(max_length=MAX_SELECTOR_LENGTH), AfterValidator(tidy_selector)]
Seconds = Annotated[float, Field(ge=0.001, le=MAX_SECONDS)]
# Unix time.
Moment = Annotated[float, Field(gt=0, lt=1e11), AfterValidator(lambda seconds: round(seconds, 3))]
Reads = Annotated[int, Field(gt=0, lt=2**53)]
ByBarcode = Field(max_length=MAX_BARCODES + 1)


class Value(BaseModel):
    """The immutable base of a policy and its parts."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, serialize_by_alias=True)

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed. They are not validated."""
        return self.model_copy(update=changes)


class BarcodeTarget(Value):
    classes: TargetList = ()  # With none, every read of the barcode is kept.
    mode: Mode = "enrich"


class Balance(Value):
    shares: Annotated[dict[Name, Annotated[float, Field(gt=0, lt=1e9)]], ByBarcode] = {}
    quotas: Annotated[dict[Name, Reads], ByBarcode] = {}
    warm_up_reads: Annotated[int, Field(ge=0, lt=2**32)] = 500
    absent_fold: Annotated[float, Field(gt=1, le=1000)] = 40


class Rule(Value):
    """What to do on one group of channels."""

    group: Name = ""
    channels: Selector = "all"  # In a request or a step, empty means the channels that the group has.
    classes: TargetList = ()
    # The digest of the stored sequences of each name, here or in `per_barcode`, that is matched by sequence.
    sequences: dict[str, Digest] = Field({}, exclude_if=lambda sequences: not sequences)
    mode: Mode = "enrich"
    preset: Annotated[Preset, Folded] = "careful"
    threshold: float | None = None
    eject_other: bool = False
    dry_run: bool = False
    accept_unvalidated: bool = False
    model: Name = ""
    barcodes: Names = ()
    per_barcode: Annotated[dict[Name, BarcodeTarget], ByBarcode] = {}
    balance: Balance | None = None
    duration_seconds: Seconds | None = None  # Becomes `ends_at` as the rule comes into force.
    ends_at: Moment | None = None

    def __hash__(self) -> int:
        return hash((self.group, self.channels, self.classes))

    @property
    def name(self) -> str:
        if self.group or len(self.channels) <= MAX_NAME_LENGTH:
            return self.group or self.channels
        return f"{self.channels[:30]}...{self.channels[-30:]}"

    @property
    def uses_barcodes(self) -> bool:
        return bool(self.barcodes or self.per_barcode or self.balance)

    @property
    def is_control(self) -> bool:
        return not (self.classes or self.uses_barcodes)

    @property
    def without_whole_reference(self) -> Self:
        targets = (self.classes, *(own.classes for own in self.per_barcode.values()))
        keys = {key for names in targets for key in whole_reference_keys(names)}
        return self.but(sequences={name: one for name, one in self.sequences.items() if name not in keys})

    def as_stated(self) -> dict[str, Any]:
        """The fields that differ from their defaults, in the form that `parse_rule` reads."""
        fields = self.model_dump(exclude_defaults=True, exclude={"per_barcode"}) | {"channels": self.channels}
        if self.is_control:
            fields["classes"] = (NO_CLASS,)
        elif self.classes or self.barcodes:
            fields["mode"] = self.mode
        if self.per_barcode:
            fields["per_barcode"] = {
                barcode: {"classes": own.classes or (NO_CLASS,), "mode": own.mode}
                for barcode, own in sorted(self.per_barcode.items())
            }
        return fields

    def describe_target(self) -> str:
        """Such as "deplete mtRNA+rRNA (dry run)". Every description of a rule is built on this one."""
        parts = []
        if self.classes:
            among = f" in {_listed(self.barcodes)}" if self.barcodes else ""
            parts.append(f"{self.mode} {'+'.join(self.classes)}{among}")
        elif self.barcodes:
            parts.append(f"{self.mode} {_listed(self.barcodes)}")
        if len(self.per_barcode) > 4:
            parts.append(f"own targets for {len(self.per_barcode)} barcodes")
        else:
            for barcode, own in sorted(self.per_barcode.items()):
                parts.append(f"{barcode}: {f'{own.mode} ' if own.classes else 'keep'}{'+'.join(own.classes)}")
        if self.balance:
            parts.append("barcode quotas" if self.balance.quotas and not self.balance.shares else "balance")
        return "; ".join(parts) + " (dry run)" * self.dry_run if parts else "control"

    def describe(self) -> str:
        where = f"{self.but(group='').name} as {self.group}" if self.group and self.channels else self.name
        return f"{self.describe_target()} on {where}"


class Step(Value):
    """Rules that come into force at a time, or at a count of the run's reads."""

    after_seconds: Seconds | None = None  # Becomes `at` as the policy comes into force.
    at: Moment | None = None
    at_reads: Reads | None = None
    rules: Annotated[tuple[Rule, ...], Field(min_length=1, max_length=MAX_RULES)]

    def is_due(self, now: float, reads: int) -> bool:
        return now >= self.at if self.at else self.at_reads is not None and reads >= self.at_reads

    def due_at(self, now: float) -> float:
        """For a step that goes by time. A delay that has not begun to count is counted from `now`."""
        return self.at or now + (self.after_seconds or 0)

    def describe_trigger(self) -> str:
        if self.after_seconds:
            return f"after {format_duration(self.after_seconds)}"
        return f"at {local_time(self.at)}" if self.at else f"at {self.at_reads:,} reads"

    def describe_rules(self) -> str:
        return ", ".join(rule.describe() for rule in self.rules)


class Hold(Value):
    """Why a group goes on classifying reads but ejects none: a user paused it, or a guard stopped it."""

    group: str
    reason: str
    guard: str = ""  # Empty for a user's pause.
    inherited: bool = False  # True if it was placed on an earlier rule for these channels.

    @property
    def state(self) -> str:
        return f"stopped by the guard {self.guard}: {self.reason}" if self.guard else f"paused: {self.reason}"

    def describe(self) -> str:
        return f"{self.group or 'every group'} is {self.state}"


class Holds(Value):
    active: Annotated[tuple[Hold, ...], Field(alias="standing")] = ()  # The alias is the stored name.
    overridden: tuple[tuple[str, str], ...] = ()  # Pairs of a group and a guard that may not stop it again.

    def on(self, group: str) -> list[Hold]:
        return [hold for hold in self.active if hold.group in (group, EVERY_GROUP)]

    def is_overridden(self, group: str, guard: str) -> bool:
        return (group, guard) in self.overridden

    def adding(self, *holds: Hold) -> Self:
        """A group has at most one hold from each guard, and one from users. The earliest stays."""
        active = {(hold.group, hold.guard): hold for hold in self.active}
        for hold in holds:
            active.setdefault((hold.group, hold.guard), hold)
        return self.but(active=tuple(active.values()))

    def lifting(self, holds: Sequence[Hold]) -> Self:
        """Lifting a guard's hold overrides that guard, unless the hold was inherited from an earlier rule."""
        overridden = [(hold.group, hold.guard) for hold in holds if hold.guard and not hold.inherited]
        active = tuple(hold for hold in self.active if hold not in holds)
        return self.but(active=active, overridden=(*self.overridden, *overridden))


class Rejection(Value):
    """The state of `reject-all`. It overrides the rules on its channels, and any other change ends it."""

    channels: Selector = "all"
    ends_at: Moment


class Policy(Value):
    """A later rule takes over the channels that it names. The empty policy ejects nothing."""

    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_RULES)] = ()
    steps: Annotated[tuple[Step, ...], Field(max_length=MAX_STEPS)] = ()
    model: Name = ""
    barcode_model: Name = ""
    barcode_preset: Annotated[Literal["accuracy", "recovery"], Folded] = DEFAULT_PRESET  # type: ignore[assignment]
    carry_over: bool = False
    holds: Holds = Holds()
    rejection: Rejection | None = None
    whole: bool = False  # If it waits for a run that has a stored policy: replace that, and do not merge.

    @property
    def all_rules(self) -> list[Rule]:
        return [*self.rules, *(rule for step in self.steps for rule in step.rules)]

    @property
    def stated(self) -> Self:
        """The part that a file holds, and that a rollback restores."""
        return self.but(holds=Holds(), rejection=None, whole=False)


Checked = TypeVar("Checked", bound=BaseModel)


def parse(kind: type[Checked], fields: Mapping[str, Any]) -> Checked:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(str(part)[:MAX_NAME_LENGTH] for part in first["loc"] if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            raise InputError(f"unknown key {field!r}") from error
        raise InputError(f"{field} {str(first['input'])[:40]!r}: {first['msg']}") from error


def parse_rule(fields: Mapping[str, Any]) -> Rule:
    """A rule from what a user gave, checked as far as it can be without a model or a flow cell."""
    rule = parse(Rule, fields)
    if rule.is_control:
        raise InputError(f"name at least one class, gene or barcode, or {NO_CLASS} for control channels")
    if rule.group.casefold() in (REST, REJECT_ALL):
        raise InputError(f"the group name {rule.group!r} is kept for riserd's own use")
    if not rule.channels and not rule.group:
        raise InputError("the channels are empty; say all if you mean every channel")
    if rule.eject_other and rule.mode == "deplete":
        raise InputError("--eject-other is for enriching; to deplete unfamiliar RNA, name the class other")
    if rule.mode == "deplete" and not (rule.classes or rule.barcodes):
        raise InputError("there is nothing to deplete; a barcode's own target states its own mode")
    if rule.threshold is not None and not (rule.classes or rule.per_barcode):
        raise InputError("--threshold is for classes; for barcodes, there is --barcode-preset")
    if rule.duration_seconds and rule.ends_at:
        raise InputError("give a duration or an end, not both")
    if rule.classes and not _without_none(rule.classes) and rule.uses_barcodes:
        raise InputError(f"{NO_CLASS} makes control channels; leave it out to select on barcodes alone")
    if empty := [barcode for barcode, own in rule.per_barcode.items() if not own.classes]:
        raise InputError(f"name the classes for {empty[0]}, or {NO_CLASS} to keep all of its reads")
    per_barcode = {
        barcode: own.but(classes=_without_none(own.classes)) for barcode, own in rule.per_barcode.items()
    }
    return rule.but(classes=_without_none(rule.classes), per_barcode=per_barcode)


def parse_step(fields: Mapping[str, Any]) -> Step:
    step = parse(Step, fields)
    if [step.after_seconds, step.at, step.at_reads].count(None) != 2:
        raise InputError("a step needs exactly one of: a time, a delay, a count of reads")
    return step


def whole_reference_keys(names: Sequence[str]) -> tuple[str, str]:
    """The two keys in `Rule.sequences` of a target that divides all genes of the reference by class."""
    return f"genes of {'+'.join(names)}", f"genes outside {'+'.join(names)}"


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def _without_none(classes: tuple[str, ...]) -> tuple[str, ...]:
    if NO_CLASS not in map(str.casefold, classes):
        return classes
    if len(classes) > 1:
        raise InputError(f"{NO_CLASS} ejects nothing, so no other class can go with it")
    return ()


def _listed(barcodes: tuple[str, ...]) -> str:
    return "+".join(barcodes) if len(barcodes) <= 6 else f"{len(barcodes)} barcodes"
