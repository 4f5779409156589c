"""One protocol run on one position: its policy in force, its journal and its gauges."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import numpy as np

from riserd.events import EventLog
from riserd.gauges import Gate, Gauges
from riserd.journal.schema import run_folder
from riserd.journal.writer import Journal
from riserd.policy.groups import Treatment
from riserd.policy.plan import Plan
from riserd.policy.store import Revision
from riserd.run_info import RunInfo


class Run:
    """A run lasts through any number of connections to MinKNOW, and of streams of reads."""

    def __init__(
        self, info: RunInfo, state_dir: Path, events: EventLog, reference: Sequence[Path] = ()
    ) -> None:
        self.info = info
        self.events = events
        self.gauges = Gauges()
        self.revision = Revision(0, info.position, info.run_id)
        self.plan: Plan | None = None  # None for a chemistry that no model serves.
        self.open_gates: frozenset[Gate] | None = None  # None until the guards watch the run.
        self.ended = False
        self.journal = Journal(run_folder(state_dir, info.position, info.run_id), events)
        self._resources = ExitStack()
        self._resources.callback(self.journal.close)
        self._resources.enter_context(events.listening(self.journal.note_event))
        # Each channel's latest read. It outlives a stream, so that the next does not take that read for new.
        self.read_id_of_slot = np.array(
            [self.journal.last_read_ids.get(slot + 1, "") for slot in range(info.channel_count)], object
        )
        kit = info.kit.name if info.kit else ""
        described = vars(info) | {"kit": kit, "first_seen_at": time.time(), "riserd": version("riserd")}
        described["layout"] = json.dumps(info.layout)
        described["barcode_aliases"] = json.dumps(dict(info.barcode_aliases))
        if reference:  # A restart without one leaves the record as it is.
            described["reference"] = json.dumps(list(map(str, reference)))
        for key, value in described.items():
            self.journal.note("run", {"key": key, "value": value})

    def put_in_force(self, revision: Revision, plan: Plan | None) -> None:
        """The loop notices the new plan between batches, and again before any ejection leaves."""
        if plan:
            plan.revision = revision.number
        self.revision, self.plan = revision, plan
        self.journal.note(
            "policies",
            {
                "revision": revision.number,
                "author": revision.author,
                "changed_at": revision.changed_at,
                "in_force_at": time.time(),
                "summary": revision.summary,
                "policy": revision.policy.model_dump_json(),
                "groups": json.dumps(_describe_groups(plan) if plan else []),
            },
        )
        if revision.number:
            message = f"revision {revision.number}, by {revision.author}, is in force: {revision.summary}"
            self.events.emit("policy_in_force", message)
        self.events.alarm_if(
            bool(revision.refusal), "policy_refused", f"nothing is ejected, because {revision.refusal}"
        )
        stopped = "; ".join(hold.describe() for hold in revision.policy.holds.active if hold.guard)
        self.events.alarm_if(bool(stopped), "guard", f"{stopped}; riserctl resume overrides this")

    def read_count(self) -> int:
        return int(self.journal.kinds.reads().sum())

    def close(self) -> None:
        self.ended, self.plan = True, None
        self._resources.close()


def _describe_treatment(treatment: Treatment) -> dict[str, object]:
    classes = treatment.target.classes if treatment.target else ()
    return {"eject": treatment.eject, "mode": treatment.mode, "leaves": classes, "genes": treatment.genes}


def _describe_groups(plan: Plan) -> list[dict[str, object]]:
    """The journal's column `policies.groups`. `RecordedGroup` explains the keys."""
    return [
        {
            "name": group.name,
            "target": group.label,
            "role": group.role,
            "mode": group.mode,
            "classes": group.classes,
            "genes": Treatment(group.target).genes,
            "sequence_classes": [
                name for name in group.classes if group.target and name not in group.target.names
            ],
            "sequences": dict(group.sequences),
            "unvalidated": group.unvalidated,
            "preset": None if group.rule.is_control or group.rule.threshold else group.rule.preset,
            "dry_run": group.rule.dry_run,
            "held": group.held,
            "channels": (np.flatnonzero(plan.group_of_slot == index) + 1).tolist(),
            "model": group.model_name,
            "model_sha256": group.bundle.manifest.sha256,
            "leaves": group.bundle.manifest.classes,
            "targets": group.bundle.manifest.targets,
            "call_rule": group.call_rule.as_stored(),
            "barcode_model": group.barcode_model_name,
            "barcode_model_sha256": group.barcode_bundle.manifest.sha256 if group.barcode_bundle else {},
            "barcodes": group.barcodes,
            "by_barcode": {barcode: _describe_treatment(one) for barcode, one in group.by_barcode.items()},
            "selects_barcodes": group.rule.uses_barcodes,
        }
        for index, group in enumerate(plan.groups)
    ]
