"""Policy files: the TOML that `apply` reads and `show` writes. docs/control.md describes the format."""

import re
import tomllib
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import tomli_w

from riser_models.errors import InputError
from riser_protos.durations import format_duration, parse_duration
from riserd.policy.rules import Policy, Rule, Step, local_time, parse, parse_rule, parse_step
from riserd.policy.store import Revision

FORMAT_VERSION = 1
MAX_DOTS_IN_LINE = 300  # The cost of reading a dotted key grows with the square of its depth.
POLICY_KEYS = ("format", "model", "barcode_model", "barcode_preset", "carry_over", "group", "step")
# Where a file's key differs from the field's name.
GROUP_FIELDS = {"name": "group", "duration": "duration_seconds"}
STEP_FIELDS = {"after": "after_seconds", "group": "rules"}
SPREAD_LIST = re.compile(r"\[\n(?:    .*,\n)+\]")  # tomli_w gives each item of a list its own line.
Table = dict[str, Any]
Item = TypeVar("Item")


def read_policy(text: str) -> Policy:
    if any(line.count(".") > MAX_DOTS_IN_LINE for line in text.split("\n")):
        raise InputError(f"a line of a policy file holds at most {MAX_DOTS_IN_LINE} dots")
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"the policy is not TOML: {error}") from error
    except RecursionError as error:
        raise InputError("the policy is nested too deeply") from error
    version = table.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"the policy has format {version}; upgrade riserd to apply it")
    if version != FORMAT_VERSION:
        raise InputError(f"a policy file begins with the line: format = {FORMAT_VERSION}")
    fields = _renamed(table, dict.fromkeys(POLICY_KEYS, "") | {"group": "rules", "step": "steps"})
    del fields["format"]
    rules, steps = _each(table, "group", _group), _each(table, "step", _step)
    return parse(Policy, fields | {"rules": rules, "steps": steps})


def _each(table: Table, key: str, read: Callable[[Table], Item]) -> list[Item]:
    entries, items = table.get(key, []), []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"begin each {key} with its name in double brackets: [[{key}]]")
    for number, entry in enumerate(entries, 1):
        try:
            items.append(read(entry))
        except (InputError, ValueError, OverflowError) as error:
            raise InputError(f"{key} {number}: {error}") from error
    return items


def _group(table: Table) -> Rule:
    if table.get("channels", "") == "":
        raise InputError('say which channels it has, as in channels = "mod3=0" or "all"')
    return _rule(table)


def _rule(table: Table) -> Rule:
    table = _with_genes_as_classes(table)
    if isinstance(own_tables := table.get("per_barcode"), dict):
        table["per_barcode"] = {name: _with_genes_as_classes(own) for name, own in own_tables.items()}
    rule = parse_rule({"channels": ""} | _fields(table, Rule, GROUP_FIELDS))
    # A line that is lost or forgotten must not turn depleting into enriching, which ejects all else.
    targets = [(table, rule.classes or rule.barcodes)]
    targets += zip(
        table.get("per_barcode", {}).values(),
        (own.classes for own in rule.per_barcode.values()),
        strict=False,
    )
    if any(names and "mode" not in stated for stated, names in targets):
        raise InputError('say mode = "enrich" or mode = "deplete"')
    return rule


def _with_genes_as_classes(table: Any) -> Any:
    """A rule has one list of names, but a file may keep its genes under a key of their own."""
    if not isinstance(table, dict) or "genes" not in table:
        return table
    lists = (table.get("classes", []), table["genes"])
    names = [name for one in lists for name in (one if isinstance(one, list) else [one])]
    return {key: value for key, value in table.items() if key != "genes"} | {"classes": names}


def _step(table: Table) -> Step:
    return parse_step(_fields(table, Step, STEP_FIELDS) | {"rules": _each(table, "group", _rule)})


def _fields(table: Table, kind: type[Rule | Step], renamed: dict[str, str]) -> Table:
    fields = _renamed(
        table, renamed | {name: "" for name in kind.model_fields if name not in renamed.values()}
    )
    for name, value in fields.items():
        if name.endswith("_seconds"):
            fields[name] = parse_duration(str(value))
        elif name in ("at", "ends_at"):
            if not isinstance(value, datetime):
                raise InputError(f"write {name} as a date and time without quotes: 2030-01-31T18:00:00")
            fields[name] = value.timestamp()
        elif name == "channels" and type(value) is int:
            fields[name] = str(value)
    return fields


def _renamed(table: Table, known: dict[str, str]) -> Table:
    """`known` has each allowed key, with its field's name, or "" if that is the same."""
    if unknown := [key for key in table if key not in known]:
        raise InputError(f"unknown key {unknown[0][:64]!r}; choose from {', '.join(known)}")
    return {known[key] or key: value for key, value in table.items()}


def write_policy(revision: Revision) -> str:
    """Pauses and reject-all are states of a run, which a file must not bring back, so they are comments."""
    policy = revision.policy
    notes = [hold.describe() for hold in policy.holds.active]
    if policy.rejection:
        notes.append(
            f"reject-all is on {policy.rejection.channels} until {local_time(policy.rejection.ends_at)}"
        )
    if revision.number:
        state = f"of run {revision.run_id}" if revision.run_id else "waiting for the next run"
        notes.insert(0, f"Revision {revision.number} {state}, by {revision.author}: {revision.summary}")
    head = policy.model_dump(include=set(POLICY_KEYS), exclude_defaults=True)
    parts = [
        "".join(f"# {' '.join(note.split())}\n" for note in notes)
        + tomli_w.dumps({"format": FORMAT_VERSION} | head),
        *(_rule_text(rule, "group") for rule in policy.rules),
    ]
    for step in policy.steps:
        trigger = step.model_dump(exclude={"rules"}, exclude_none=True)
        parts.append("[[step]]\n" + tomli_w.dumps(_keys(trigger, STEP_FIELDS)))
        parts += [_rule_text(rule, "step.group") for rule in step.rules]
    return SPREAD_LIST.sub(
        lambda found: found[0].replace(",\n    ", ", ").replace("\n    ", "").replace(",\n", ""),
        "\n".join(parts),
    )


def _rule_text(rule: Rule, header: str) -> str:
    """Headers are written by hand, since tomli_w would write short tables inline, in one list."""
    fields = dict.fromkeys(("group", "channels", "classes", "mode"), "") | rule.as_stated()  # These first.
    tables: Table = {key: fields.pop(key) for key in ("sequences", "per_barcode", "balance") if key in fields}
    stated = {name: value for name, value in fields.items() if value != ""}
    text = f"[[{header}]]\n{tomli_w.dumps(_keys(stated, GROUP_FIELDS))}"
    for key in reversed(header.split(".")) if tables else ():
        tables = {key: tables}
    return text + tomli_w.dumps(tables)


def _keys(fields: Table, renamed: dict[str, str]) -> Table:
    key_of = {field: key for key, field in renamed.items()}
    table = {}
    for name, value in fields.items():
        if name.endswith("_seconds"):
            value = format_duration(value)
        elif name in ("at", "ends_at"):
            value = datetime.fromtimestamp(value, UTC).astimezone()
        table[key_of.get(name, name)] = value
    return table
