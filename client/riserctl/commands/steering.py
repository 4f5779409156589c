"""The commands that change a policy, or show one. An option that the user leaves out is not sent."""

import sys
from argparse import ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from typing import Any, TypeVar

from riser_protos.v1 import control_pb2 as api
from riserctl import views
from riserctl.client import Client
from riserctl.commands.declaring import at_most_one_of, command, flag, option, split_at_commas
from riserctl.errors import Refused
from riserctl.steering import Options
from riserctl.views import change_lines

Value = TypeVar("Value")


def _group_name(text: str) -> str:
    if not text.strip():  # An unset shell variable must not come to mean every channel.
        raise ArgumentTypeError("the name is empty")
    return text


def _future_time(text: str) -> datetime:
    """A time of day without a date means its next occurrence."""
    try:
        if ":" not in text[:3]:
            return datetime.fromisoformat(text)
        today = datetime.combine(date.today(), time.fromisoformat("0" + text if text[1] == ":" else text))
    except (ValueError, IndexError):
        raise ArgumentTypeError(f"cannot read the time {text!r}; write 18:00 or 2030-01-31T18:00") from None
    return today if today.astimezone() > datetime.now().astimezone() else today + timedelta(days=1)


def shares(text: str) -> list[float]:
    return [float(share) for share in text.replace(":", ",").split(",")]


IF_REVISION = option("--if-revision N", "refuse unless the position's policy is at revision N", type=int)
GROUPS = option("groups GROUP", "by default, every group", nargs="*")
CHANNELS = option(
    "--channels SELECTOR",
    "all (the default), modN=K, 1-256, 7, random=0-30%%, x=0-50%%, or several with commas between",
    action="append",
)
GROUP = option("--group NAME", "name these channels, or change the group of that name", type=_group_name)
MODE = option(
    "--mode",
    "enrich ejects what is confidently not the target, and is the default for most classes; "
    "deplete ejects the target",
    choices=("enrich", "deplete"),
)
ACCEPT_UNVALIDATED = option(
    "--accept-unvalidated",
    "allow a class or barcode whose model has not been validated on real reads",
    action="store_const",
    const=True,
)
BARCODE_PRESET = option(
    "--barcode-preset",
    "make fewer wrong barcode calls (accuracy, the default), or leave fewer unclassified (recovery)",
    choices=("accuracy", "recovery"),
)
# One for each keyword of `Options`.
RULE_OPTIONS = (
    option(
        "--preset",
        "protect the reads that you want (careful, the default), or weigh both errors alike (balanced)",
        choices=("careful", "balanced"),
    ),
    option(
        "--threshold P", "the probability needed for a call, in place of a preset: 0.5 < P < 1", type=float
    ),
    option("--eject-other", "when enriching, also eject RNA of no known class", action=BooleanOptionalAction),
    option("--dry-run", "record what would be ejected, and eject nothing", action=BooleanOptionalAction),
    ACCEPT_UNVALIDATED,
    option("--model NAME", "by default, the model for the run's kit"),
    option(
        "--barcodes A,B",
        "narrow the target to these barcodes; when enriching, the others are ejected",
        action="extend",
        type=split_at_commas,
    ),
    option("--barcode-model NAME", "calls barcodes on every channel; needed if several models suit the run"),
    BARCODE_PRESET,
    option("--duration 24h", "after this long, the channels become control channels; none removes the limit"),
    at_most_one_of(
        option("--after 6h", "let the daemon make this change after a delay"),
        option("--at TIME", "or at a time: 18:00, or 2030-01-31T18:00", type=_future_time),
        option("--at-reads N", "or once the run has had N reads", type=int),
    ),
    IF_REVISION,
)


@command(
    change_lines,
    option(
        "classes NAME", "a class, such as coding or mtRNA, or a gene; none makes control channels", nargs="*"
    ),
    option("--genes FILE", "a list of genes of the daemon's reference", action="append"),
    option("--fasta FILE", "sequences to match; needs no reference", action="append"),
    option("--bed FILE", "regions, whose genes are the target; the reference needs a GTF or GFF3"),
    CHANNELS,
    GROUP,
    MODE,
    option(
        "--for BARCODE=TARGET",
        "a barcode's own target, such as bc_1=coding, bc_2=deplete:mtRNA+rRNA or bc_3=none",
        dest="per_barcode",
        action="append",
    ),
    *RULE_OPTIONS,
)
def set_target(client: Client, args: Namespace) -> api.ChangeResponse:
    """Enrich or deplete RNA classes, genes or barcodes. An existing group keeps the options left out."""
    per_barcode = _pairs(args.per_barcode or (), str, "bc_1=coding")
    names = [
        name for word in args.classes for name in ([word] if word[:1] == "@" else word.strip(",").split(","))
    ]
    names += [f"@{path}" for path in args.genes or ()]
    return client.set_target(
        *names, per_barcode=per_barcode, **_pick(args, "fasta", "bed"), **_group_and_options(args)
    )


@command(
    change_lines,
    option("scheme", "modN (as in mod3), random, or x or y for bands across the flow cell"),
    option(
        "targets TARGET",
        "such as coding, none, deplete:mtRNA+ACTB, enrich:@panel.txt or NAME=coding",
        nargs="+",
    ),
    option("--shares 2,1,1", "the groups' relative sizes", type=shares, default=()),
    option("--seed", "for a random split (default: 0)", type=int, default=0),
    *RULE_OPTIONS,
)
def split(client: Client, args: Namespace) -> api.ChangeResponse:
    """Divide the flow cell into named groups, each with its target."""
    return client.split(args.scheme, *args.targets, shares=args.shares, seed=args.seed, **_options(args))


@command(
    change_lines,
    option("shares BARCODE[=SHARE]", "the barcodes in the pool (default: all, evenly)", nargs="*"),
    option("--quota [BARCODE=]N", "stop each barcode, or this one, at N reads", action="append"),
    option("--classes A,B", "also select on these RNA classes"),
    CHANNELS,
    GROUP,
    MODE,
    option("--warm-up N", "begin evening out after N reads with a barcode (default: 500)", type=int),
    option(
        "--absent-fold N",
        "ignore a barcode that is N times rarer than the commonest (default: 40)",
        type=float,
    ),
    *RULE_OPTIONS,
)
def balance(client: Client, args: Namespace) -> api.ChangeResponse:
    """Even out reads across barcodes, follow given shares, or stop each barcode at a quota."""
    words = [word for text in args.shares for word in text.split(",")]
    if len({"=" in word for word in words}) > 1:
        raise Refused("give a share to every barcode that you name, or to none")
    quotas = [text if "=" in text else f"each={text}" for text in args.quota or ()]
    return client.balance(
        _pairs((word if "=" in word else f"{word}=1" for word in words), float, "bc_1=2"),
        quota=_pairs(quotas, int, "5000 or bc_1=5000"),
        classes=args.classes or (),
        warm_up_reads=args.warm_up,
        absent_fold=args.absent_fold,
        **_group_and_options(args),
    )


@command(change_lines, GROUPS, option("--reason TEXT", "for the history", default=""), IF_REVISION)
def pause(client: Client, args: Namespace) -> api.ChangeResponse:
    """Stop ejecting until resume: on every position, or only where --position or GROUP says."""
    return client.pause(*args.groups, reason=args.reason, if_revision=args.if_revision)


@command(change_lines, GROUPS, IF_REVISION)
def resume(client: Client, args: Namespace) -> api.ChangeResponse:
    """End a pause, or override a guard that has stopped a group."""
    return client.resume(*args.groups, if_revision=args.if_revision)


@command(
    change_lines,
    option("state", "on: eject nothing; off: eject", choices=("on", "off")),
    GROUPS,
    ACCEPT_UNVALIDATED,
    IF_REVISION,
)
def dry_run(client: Client, args: Namespace) -> api.ChangeResponse:
    """Let groups only record what they would eject (on), or eject (off)."""
    return client.dry_run(
        args.state == "on", *args.groups, **_pick(args, "accept_unvalidated", "if_revision")
    )


@command(change_lines, option("file FILE.toml", "such as riserctl show prints"), IF_REVISION)
def apply(client: Client, args: Namespace) -> api.ChangeResponse:
    """Replace the whole policy with that of a TOML file."""
    return client.apply(args.file, if_revision=args.if_revision)


@command(lambda file: [file.toml.rstrip()], option("--revision N", "an earlier one, from history", type=int))
def show(client: Client, args: Namespace) -> api.PolicyFile:
    """Print the policy as a file that apply takes."""
    return client.show(args.revision)


@command(
    views.history_lines,
    option("--limit N", "how many changes (default: 20)", type=int, default=20),
    option("--before REVISION", "only revisions before this one", type=int),
)
def history(client: Client, args: Namespace) -> api.History:
    """Show who changed the policy, when and how."""
    return client.history(args.limit, args.before)


@command(
    change_lines, option("revision", "by default, the last that differed", nargs="?", type=int), IF_REVISION
)
def rollback(client: Client, args: Namespace) -> api.ChangeResponse:
    """Go back to an earlier policy of this run."""
    return client.rollback(args.revision, if_revision=args.if_revision)


@command(views.schedule_lines, flag("--clear", "drop the scheduled changes; time limits stay"), IF_REVISION)
def schedule(client: Client, args: Namespace) -> api.Policy:
    """Show the time limits, and the changes that --after, --at and --at-reads have scheduled."""
    return (client.clear_schedule(if_revision=args.if_revision) if args.clear else client.show()).policy


@command(change_lines, flag("--cancel", "let the next run start with no target"), IF_REVISION)
def carry_over(client: Client, args: Namespace) -> api.ChangeResponse:
    """Let the policy pass to the next run on this position, and to that one only."""
    return client.carry_over(not args.cancel, if_revision=args.if_revision)


@command(views.model_lines)
def models(client: Client, args: Namespace) -> api.ModelList:
    """List the models that a policy may name."""
    return client.models()


@command(
    change_lines,
    option("model NAME", "from riserctl models"),
    GROUPS,
    BARCODE_PRESET,
    ACCEPT_UNVALIDATED,
    IF_REVISION,
)
def use_model(client: Client, args: Namespace) -> api.ChangeResponse:
    """Load a model from disk, and swap it in while the run goes on."""
    options = _pick(args, "barcode_preset", "accept_unvalidated", "if_revision")
    return client.use_model(args.model, *args.groups, **options)


@command(
    change_lines,
    option("--duration 5m", "at most 1h (default: 5m)", default="5m"),
    CHANNELS,
    flag("--yes", "do not ask for confirmation"),
    flag("--stop", "end it now"),
    IF_REVISION,
)
def reject_all(client: Client, args: Namespace) -> api.ChangeResponse:
    """Eject every read for a short time, to test a set-up in playback."""
    if args.stop:
        return client.stop_rejecting(if_revision=args.if_revision)
    policy = client.show().policy
    if not args.yes and policy.run_id:
        if not sys.stdin.isatty():
            raise Refused("reject-all ejects every read; confirm it with --yes")
        warning = f"This ejects EVERY read of run {policy.run_id} for {args.duration}."
        print(f"{warning} To go on, type {policy.position}: ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().casefold() != policy.position.casefold():
            raise Refused("not confirmed, so nothing was changed")
    channels, run_id = ",".join(args.channels or ["all"]), policy.run_id or "no run"
    return client.reject_all(args.duration, confirm=run_id, channels=channels, if_revision=args.if_revision)


def _pick(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the user gave."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _options(args: Namespace) -> dict[str, Any]:
    return _pick(args, *Options.__optional_keys__)


def _group_and_options(args: Namespace) -> dict[str, Any]:
    channels = ",".join(args.channels) if args.channels else None
    return {"channels": channels} | _pick(args, "group", "mode") | _options(args)


def _pairs(words: Iterable[str], parse: Callable[[str], Value], example: str) -> dict[str, Value]:
    """Parse words of the form NAME=VALUE."""
    found: dict[str, Value] = {}
    for word in words:
        try:
            name, text = word.split("=")
            value = parse(text)
        except ValueError:
            raise Refused(f"cannot read {word!r}; write it like {example}") from None
        if name in found:
            raise Refused(f"{name} is named twice")
        found[name] = value
    return found
