"""Journals of format 1, which riserd 0.2.0 wrote. A writer migrates them; a reader leaves them unchanged."""

import json
import re
import sqlite3
from collections.abc import Mapping
from typing import Any

from riserd.journal.schema import SINCE_FORMAT_2, GroupRole

MISSING_READ_COLUMNS = ("gene",)
ROLE_OF_LABEL = {"control": GroupRole.CONTROL, "reject all": GroupRole.REJECT_ALL}


def migrate(journal: sqlite3.Connection) -> None:
    """Bring a journal to format 2. No read's row is rewritten, so this is quick at any size."""
    for statement in (
        *(f"ALTER TABLE coded_reads ADD COLUMN {column}" for column in MISSING_READ_COLUMNS),
        "DROP VIEW reads",
        *SINCE_FORMAT_2,
    ):
        journal.execute(statement)
    for row in journal.execute("SELECT * FROM policies").fetchall():
        update = "UPDATE policies SET groups = ? WHERE revision = ?"
        journal.execute(update, (upgraded_groups(row), row["revision"]))


def upgraded_groups(row: Mapping[str, Any]) -> str:
    """The JSON of `policies.groups`, with the fields that format 1 had only in a label or in the policy."""
    rules = {_group_name(rule): rule for rule in json.loads(row["policy"]).get("rules", ())}
    groups = []
    for group in json.loads(row["groups"]):
        rule, role = rules.get(group["name"], {}), ROLE_OF_LABEL.get(group["target"], GroupRole.TARGET)
        label = re.match(r"(enrich|deplete) ([^ ;]+)", group["target"])
        added = {
            "role": role,
            "mode": label[1] if label else "",
            "dry_run": group["target"].endswith("(dry run)"),
            "classes": label[2].split("+") if label and rule.get("classes") else [],
            "preset": rule.get("preset") if role == GroupRole.TARGET and not rule.get("threshold") else None,
        }
        groups.append(group | added)
    return json.dumps(groups)


def _group_name(rule: dict[str, Any]) -> str:
    channels = rule["channels"]
    return str(rule["group"] or (channels if len(channels) <= 64 else f"{channels[:30]}...{channels[-30:]}"))
