"""A policy as the user states it and as it is stored. control.proto describes the fields."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from riser_models.errors import InputError
from riser_models.inference.barcodes import DEFAULT_PRESET, MAX_BARCODES
from riser_models.manifest import Preset
from riserd.policy.holds import Holds
from riserd.policy.selectors import tidy_selector

NO_CLASS = "none"
EACH_BARCODE = "each"
REST = "rest"  # The group of the channels that no rule names.
REJECT_ALL = "reject-all"
MAX_RULES = 128
MAX_STEPS = 64
MAX_NAME_LENGTH = 64
MAX_SELECTOR_LENGTH = 16_000  # Room to list each channel of a PromethION flow cell.
MAX_SECONDS = 30 * 86400

Folded = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Names = Annotated[
    tuple[Name, ...],
    Field(max_length=128),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]
Mode = Annotated[Literal["enrich", "deplete"], Folded]
Selector = Annotated[str, Field(max_length=MAX_SELECTOR_LENGTH), AfterValidator(tidy_selector)]
Seconds = Annotated[float, Field(ge=0.001, le=MAX_SECONDS)]
Moment = Annotated[float, Field(gt=0, lt=1e11), AfterValidator(lambda seconds: round(seconds, 3))]
Reads = Annotated[int, Field(gt=0, lt=2**53)]
ByBarcode = Field(max_length=MAX_BARCODES + 1)


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class BarcodeTarget(Value):
    classes: Names = ()  # With none, every read of the barcode is kept.
    mode: Mode = "enrich"


class Balance(Value):
    shares: Annotated[dict[Name, Annotated[float, Field(gt=0, lt=1e9)]], ByBarcode] = {}
    quotas: Annotated[dict[Name, Reads], ByBarcode] = {}
    warm_up_reads: Annotated[int, Field(ge=0, lt=2**32)] = 500
    absent_fold: Annotated[float, Field(gt=1, le=1000)] = 40


class Rule(Value):
    """What to do on one group of channels."""

    group: Name = ""
    channels: Selector = "all"  # Empty, in a request or a step: those that the group already has.
    classes: Names = ()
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
    def aim(self) -> str:
        """What it does, in a few words."""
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
        return "; ".join(parts) or "control"

    def describe(self) -> str:
        where = f"{self.but(group='').name} as {self.group}" if self.group and self.channels else self.name
        return f"{self.aim}{' (dry run)' if self.dry_run else ''} on {where}"


class Step(Value):
    """Rules that come into force at a time, or at a count of the run's reads."""

    after_seconds: Seconds | None = None  # Becomes `at` as the policy comes into force.
    at: Moment | None = None
    at_reads: Reads | None = None
    rules: Annotated[tuple[Rule, ...], Field(min_length=1, max_length=MAX_RULES)]

    def is_due(self, now: float, reads: int) -> bool:
        return now >= self.at if self.at else self.at_reads is not None and reads >= self.at_reads


class Rejection(Value):
    """The playback test. It lies over the rules, and any other change ends it."""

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
    whole: bool = False  # While it waits: it will replace the run's own policy, not be laid over it.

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
        raise InputError(f"name at least one class or barcode, or {NO_CLASS} for control channels")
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
    if rule.classes and not _named(rule.classes) and rule.uses_barcodes:
        raise InputError(f"{NO_CLASS} makes control channels; leave it out to select on barcodes alone")
    if unaimed := [barcode for barcode, own in rule.per_barcode.items() if not own.classes]:
        raise InputError(f"name the classes for {unaimed[0]}, or {NO_CLASS} to keep all of its reads")
    per_barcode = {barcode: own.but(classes=_named(own.classes)) for barcode, own in rule.per_barcode.items()}
    return rule.but(classes=_named(rule.classes), per_barcode=per_barcode)


def parse_step(fields: Mapping[str, Any]) -> Step:
    step = parse(Step, fields)
    if [step.after_seconds, step.at, step.at_reads].count(None) != 2:
        raise InputError("a step needs exactly one of: a time, a delay, a count of reads")
    return step


def _named(classes: tuple[str, ...]) -> tuple[str, ...]:
    if NO_CLASS not in map(str.casefold, classes):
        return classes
    if len(classes) > 1:
        raise InputError(f"{NO_CLASS} ejects nothing, so no other class can go with it")
    return ()


def _listed(barcodes: tuple[str, ...]) -> str:
    return "+".join(barcodes) if len(barcodes) <= 6 else f"{len(barcodes)} barcodes"
