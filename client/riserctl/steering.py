"""The client's methods that change a policy, or look at one. docs/control.md explains each."""

import io
import os
import pwd
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, Literal, TypedDict, Unpack, cast

from riser_protos.durations import parse_duration
from riser_protos.v1 import control_pb2 as api
from riserctl.connection import Connection, read_file
from riserctl.errors import Refused

Duration = str | timedelta | float  # Such as "24h" or "1h30m", or a number of seconds.
File = str | os.PathLike[str]
Mode = Literal["enrich", "deplete"]
MAX_POLICY_FILE_BYTES = 250 << 10
MAX_TARGET_FILE_BYTES = 32_000_000
PART_CHARACTERS = 60_000  # A file is sent in parts. Even at four bytes a character, one fits a request.
FILE_MARK = "@"
TARGET_TIMEOUT_FACTOR = 4  # A new target may wait for the reference to be indexed.


class Options(TypedDict, total=False):
    """What `set_target`, `split` and `balance` all take. An existing group keeps those left out."""

    preset: Literal["careful", "balanced"]
    threshold: float | None
    eject_other: bool
    dry_run: bool
    accept_unvalidated: bool
    model: str
    barcodes: Sequence[str]
    barcode_model: str
    barcode_preset: Literal["accuracy", "recovery"]
    duration: Duration | None  # After it, the channels are control channels. "none" removes the limit.
    # One of these three makes the change a step of the schedule.
    after: Duration | None
    at: datetime | None
    at_reads: int | None
    if_revision: int | None  # Raise Conflict unless the policy is at this revision.


class Steering(Connection):
    def set_target(
        self,
        *classes: str | Iterable[str],
        genes: File | Iterable[str] | None = None,
        fasta: File | Iterable[File] | None = None,
        bed: File | None = None,
        channels: str | None = None,
        mode: Mode | None = None,
        group: str = "",
        per_barcode: Mapping[str, str] | None = None,
        **options: Unpack[Options],
    ) -> api.ChangeResponse:
        """Enrich or deplete classes, genes and barcodes; or make control channels with "none".

        A name that is no class is a gene of the daemon's reference, and "@path" is a file of any kind.
        `genes` is a list of names or a file of them. Genes and files need a `mode`.

        The channels are by default those of the existing `group`, or with no group, all. A new group enriches
        unless `mode` says otherwise, but to enrich only mtRNA, globin or rRNA it must be stated.
        `per_barcode` gives barcodes their own targets: {"bc_1": "coding", "bc_2": "deplete:mtRNA+rRNA"}.
        """
        own = {barcode: _target(target) for barcode, target in (per_barcode or {}).items()}
        lists = [[one] if isinstance(one, str) else list(one) for one in classes]
        kinds = dict.fromkeys([fasta] if isinstance(fasta, str | os.PathLike) else fasta or (), "fasta")
        if isinstance(genes, str | os.PathLike):
            kinds[genes] = ""  # People give BED and FASTA files here too.
        elif genes is not None:
            lists.append(list(genes))
        if not all(lists):  # With a group's name alone, it would be taken to mean the group's present target.
            raise Refused("the list of names is empty")
        if bed is not None:
            kinds[bed] = "bed"
        files = {f"{FILE_MARK}{path}": self._store_file(path, kind) for path, kind in kinds.items()}
        names = [*chain.from_iterable(lists), *files]
        return self._set(channels, options, files, classes=names, mode=mode, group=group, per_barcode=own)

    def balance(
        self,
        shares: Mapping[str, float] | Sequence[str] = (),
        *,
        quota: int | Mapping[str, int] | None = None,
        classes: Sequence[str] = (),
        mode: Mode | None = None,
        channels: str | None = None,
        group: str = "",
        warm_up_reads: int | None = None,
        absent_fold: float | None = None,
        **options: Unpack[Options],
    ) -> api.ChangeResponse:
        """Even out the kept reads of all barcodes or of those listed, follow shares, or stop at quotas."""
        balance = {
            "shares": shares if isinstance(shares, Mapping) else dict.fromkeys(_names(shares), 1),
            "quotas": quota if quota is None or isinstance(quota, Mapping) else {"each": quota},
            "warm_up_reads": warm_up_reads,
            "absent_fold": absent_fold,
        }
        return self._set(
            channels, options, {}, classes=_names(classes), mode=mode, group=group, balance=balance
        )

    def split(
        self,
        scheme: str,
        *targets: str,
        shares: Sequence[float] = (),
        seed: int = 0,
        **options: Unpack[Options],
    ) -> api.ChangeResponse:
        """Divide the channels by "modN", "random", "x" or "y". A target is [NAME=][MODE:]CLASS[+CLASS]."""
        common, fields = _split_options(options)
        rules = []
        for named in targets:
            name, _, target = named.rpartition("=")
            rule = _target(target) | {"group": name}
            if [one.lower() for one in rule["classes"]] == ["none"]:
                rule["model"] = common.get("model")
            else:
                rule |= common | ({"eject_other": None} if rule["mode"] == "deplete" else {})
            rules.append(rule)
        fields["files"] = self._store_files(rules, {})
        return self._change("Split", scheme=scheme, rules=rules, shares=shares, seed=seed, **fields)

    def apply(self, path: str | os.PathLike[str], *, if_revision: int | None = None) -> api.ChangeResponse:
        """Replace the policy with that of a TOML file, such as `show().toml`."""
        content = read_file(path, Refused, MAX_POLICY_FILE_BYTES + 1)
        if len(content) > MAX_POLICY_FILE_BYTES:
            raise Refused(
                f"{path} is too large; a policy file holds at most {MAX_POLICY_FILE_BYTES >> 10} KiB"
            )
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Refused(f"{path} is not UTF-8 text; save it as UTF-8") from None
        import tomllib  # Only this command needs it.

        table = {}
        if FILE_MARK in text:
            with suppress(ValueError, RecursionError):  # The daemon says what is wrong with it.
                table = tomllib.loads(text)
        files = self._store_files(table, {}, os.path.dirname(path))  # noqa: PTH120 (pathlib is slow to import)
        return self._change("Apply", if_revision, toml=text, files=files)

    def show(self, revision: int | None = None) -> api.PolicyFile:
        """The policy in force, or the one that the next run will get, or an earlier revision."""
        return cast(api.PolicyFile, self._ask("GetPolicy", revision=revision))

    def history(self, limit: int = 20, before_revision: int | None = None) -> api.History:
        return cast(api.History, self._ask("GetHistory", limit=limit, before_revision=before_revision))

    def rollback(self, revision: int | None = None, *, if_revision: int | None = None) -> api.ChangeResponse:
        """Restore a revision of this run; by default, the last that was different."""
        return self._change("Rollback", if_revision, revision=revision)

    def pause(self, *groups: str, reason: str = "", if_revision: int | None = None) -> api.ChangeResponse:
        """Stop ejecting in these groups, or in all; on every position, unless this client names one."""
        return self._change("Pause", if_revision, groups=groups, reason=reason)

    def resume(self, *groups: str, if_revision: int | None = None) -> api.ChangeResponse:
        """End pauses or, where there is none, override the guards that have stopped these groups, or any."""
        return self._change("Resume", if_revision, groups=groups)

    def dry_run(
        self, on: bool, *groups: str, accept_unvalidated: bool = False, if_revision: int | None = None
    ) -> api.ChangeResponse:
        """Let these groups, or all, only record what they would eject; or let them eject."""
        return self._change(
            "SetDryRun", if_revision, groups=groups, dry_run=on, accept_unvalidated=accept_unvalidated
        )

    def reject_all(
        self,
        duration: Duration,
        *,
        confirm: bool | str,
        channels: str = "all",
        if_revision: int | None = None,
    ) -> api.ChangeResponse:
        """Eject every read for up to an hour, as a test in playback. Any other change ends it.

        `confirm` is the id of the run that is meant, or True for whichever is going on.
        """
        if not confirm:
            raise Refused("reject-all ejects every read, so it needs confirm=True")
        seconds, run_id = _seconds(duration), self.show().policy.run_id if confirm is True else confirm
        if not seconds:
            raise Refused("reject-all needs a duration above 0")
        return self._change(
            "RejectAll", if_revision, run_id=run_id, duration_seconds=seconds, channels=_channels(channels)
        )

    def stop_rejecting(self, *, if_revision: int | None = None) -> api.ChangeResponse:
        return self._change("RejectAll", if_revision)

    def clear_schedule(self, *, if_revision: int | None = None) -> api.ChangeResponse:
        """Drop the steps that are still to come. Time limits stay."""
        return self._change("ClearSchedule", if_revision)

    def carry_over(self, on: bool = True, *, if_revision: int | None = None) -> api.ChangeResponse:
        """Pass the policy, as it stands when this run ends, to the next run on this position."""
        return self._change("SetCarryOver", if_revision, carry_over=on)

    def models(self) -> api.ModelList:
        return cast(api.ModelList, self._ask("ListModels"))

    def use_model(
        self,
        name: str,
        *groups: str,
        barcode_preset: str = "",
        accept_unvalidated: bool = False,
        if_revision: int | None = None,
    ) -> api.ChangeResponse:
        """Load one of `models()` from disk, and swap it in for these groups, or for every channel."""
        options = {"barcode_preset": barcode_preset, "accept_unvalidated": accept_unvalidated}
        return self._change("UseModel", if_revision, model=name, groups=groups, **options)

    def add_evidence(
        self, model_sha256: Mapping[str, str], entries: Iterable[Mapping[str, Any]]
    ) -> api.AddedEvidence:
        """Give the daemon a model's results on a run's own basecalls, as `riser validate` does."""
        request = api.AddEvidenceRequest(
            author=_author(), model_sha256=model_sha256, entries=[api.Validation(**one) for one in entries]
        )
        return self._call(self._control.AddEvidence, request)

    def _store_files(
        self, rules: object, files: dict[str, api.StoredSequences], folder: str = ""
    ) -> dict[str, api.StoredSequences]:
        """Add to `files` each "@path" that some rules name. Relative paths start from `folder`."""
        for name in _target_names(rules):
            if name.startswith(FILE_MARK) and name not in files:
                path = os.path.join(folder, os.path.expanduser(name[1:]))  # noqa: PTH111, PTH118
                files[name] = self._store_file(path, "")
        return files

    def _store_file(self, path: File, kind: str) -> api.StoredSequences:
        text = _read_target_file(path)
        starts = range(0, len(text) or 1, PART_CHARACTERS)
        parts = (
            api.FilePart(name=str(path), kind=kind, text=text[at : at + PART_CHARACTERS]) for at in starts
        )
        return self._call(self._control.StoreSequences, parts, TARGET_TIMEOUT_FACTOR)

    def _set(
        self, channels: str | None, options: Options, files: dict[str, api.StoredSequences], **rule: Any
    ) -> api.ChangeResponse:
        common, fields = _split_options(options)
        fields["files"] = self._store_files(rule, files)
        return self._change("SetTarget", rule=rule | common | {"channels": _channels(channels)}, **fields)

    def _change(self, method: str, if_revision: int | None = None, **fields: Any) -> api.ChangeResponse:
        fields |= {"author": _author(), "expected_revision": if_revision}
        return cast(api.ChangeResponse, self._ask(method, **fields))

    def _ask(self, method: str, **fields: Any) -> Any:
        try:
            request = getattr(api, f"{method}Request")(position=self.position, **fields)
        except ValueError as error:  # Such as a count below 0.
            raise Refused(str(error)) from None
        timeout_factor = TARGET_TIMEOUT_FACTOR if method in ("SetTarget", "Split", "Apply") else 1
        return self._call(getattr(self._control, method), request, timeout_factor)


def _split_options(options: Options) -> tuple[dict[str, Any], dict[str, Any]]:
    """Divide the options into the fields of a rule and those of the request."""
    if unknown := options.keys() - Options.__optional_keys__:  # A misspelt dry_run must not eject.
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    rule: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fields = {name: rule.pop(name, None) for name in ("barcode_model", "barcode_preset", "if_revision")}
    if "barcodes" in rule:
        rule["barcodes"] = _names(rule["barcodes"])
        if not rule["barcodes"]:
            raise Refused("the list of barcodes is empty")
    if str(rule.get("duration", "")).strip().lower() == "none":
        del rule["duration"]
        rule["no_time_limit"] = True
    elif "duration" in rule:
        rule["duration_seconds"] = _seconds(rule.pop("duration"))
    if len(rule.keys() & {"after", "at", "at_reads"}) > 1:
        raise Refused("a step needs exactly one of: a time, a delay, a count of reads")
    if "after" in rule:
        fields["when"] = {"after_seconds": _seconds(rule.pop("after"))}
    elif "at" in rule:
        fields["when"] = {"at": rule.pop("at").timestamp()}
    elif "at_reads" in rule:
        fields["when"] = {"at_reads": rule.pop("at_reads")}
    return rule, fields


def _target_names(value: object, is_target: bool = False) -> Iterator[str]:
    """The names under the keys classes and genes, at any depth."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _target_names(item, key in ("classes", "genes"))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _target_names(item, is_target)
    elif is_target and isinstance(value, str):
        yield value


def _read_target_file(path: File) -> str:
    import gzip
    import zlib

    content = read_file(path, Refused, MAX_TARGET_FILE_BYTES + 1)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_TARGET_FILE_BYTES + 1)
        if len(content) > MAX_TARGET_FILE_BYTES:
            raise Refused(
                f"{path} is too large: the limit is {MAX_TARGET_FILE_BYTES // 10**6} MB of text; "
                "add it to the daemon's reference, and name its genes"
            )
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel)") from None
    except (EOFError, OSError, zlib.error) as error:
        raise Refused(f"{path} is truncated or damaged: {error}") from None


def _target(text: str) -> dict[str, Any]:
    """Parse [MODE:]CLASS[+CLASS]."""
    mode, _, classes = text.rpartition(":")
    if text.lower().startswith(("enrich:", "deplete:")):  # A gene's id, or a path, may have a colon too.
        mode, _, classes = text.partition(":")
    return {"mode": mode.strip().lower(), "classes": [name.strip() for name in classes.split("+")]}


def _names(names: Sequence[str]) -> list[str]:
    return names.split(",") if isinstance(names, str) else list(names)


def _channels(channels: str | None) -> str | None:
    if channels is not None and not channels.strip():  # On the wire it would mean all of them.
        raise Refused("the channels are empty; say all if you mean every channel")
    return channels


def _seconds(duration: Duration) -> float:
    if isinstance(duration, int | float):
        return duration
    try:
        return duration.total_seconds() if isinstance(duration, timedelta) else parse_duration(str(duration))
    except ValueError as error:
        raise Refused(str(error)) from None


def _author() -> str:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"
