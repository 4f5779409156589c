"""Feeds a run's decisions to the gates that its plan needs, and tells the loop which of them are open."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from riser_models.inference import organism
from riser_models.inference.calling import Call
from riser_models.inference.manifest import Manifest
from riserd.decisions import Decision, Reason
from riserd.gauges import Gate, GateState
from riserd.guards.gates import OrganismGate, PanelGate
from riserd.policy.groups import ORGANISM, PANEL, Group
from riserd.policy.plan import Plan
from riserd.run import Run

# After a longer break in sequencing, another sample may have been loaded. A pore scan is shorter.
MAX_BREAK_SECONDS = 600.0
# The reasons of reads whose judging was not interrupted. Unwanted reads that could not be ejected count too,
# or markers (RNA that only the expected organism has) would seem to cease whenever ejections are late.
JUDGED = frozenset(
    {Reason.WANTED, Reason.UNWANTED, Reason.CONTROL, Reason.UNSURE, Reason.TOO_OLD, Reason.READ_ENDED}
    | {Reason.WAITING, Reason.PAUSED, Reason.LATE, Reason.WITHDRAWN, Reason.NO_RECORD}
)
ADVICE = {ORGANISM: "; check its species, and if that is right, riserctl resume lets it eject", PANEL: ""}


class GateKeeper:
    """Groups with the same model pool their reads, whatever their rules. So do those with the same panel."""

    def __init__(self, run: Run, checks_organism: bool) -> None:
        self._run = run
        self._checks_organism = checks_organism
        self._organisms: dict[Gate, OrganismGate] = {}
        self._panels: dict[Gate, PanelGate] = {}
        self._checked_at = time.monotonic()
        run.open_gates = frozenset()

    def check(self, plan: Plan, rows: Sequence[Decision], now: float) -> None:
        """`now` is in seconds of sequencing."""
        if time.monotonic() - self._checked_at > MAX_BREAK_SECONDS:
            self._organisms, self._panels = {}, {}
        self._checked_at = time.monotonic()
        self._use_plan(plan)
        judged = [row for row in rows if row.reason in JUDGED and row.probability is not None]
        groups = {group.name: group for group in plan.groups}
        self._add_to_organisms(groups, judged)
        self._add_to_panels(groups, judged, now)
        states = {gate: one.state(now) for gate, one in (self._organisms | self._panels).items()}
        if not self._checks_organism:
            states |= dict.fromkeys(self._organisms, GateState())
        self._publish(plan, states)

    def _use_plan(self, plan: Plan) -> None:
        """Keep the gates that the plan still has, with their evidence, and add its new ones."""
        channel_count = self._run.info.channel_count
        organisms, panels = {}, {}
        for group in plan.groups:
            if group.organism_gate:  # Even control channels gather evidence, for the rules to come.
                organisms[group.organism_gate] = OrganismGate.of_model(group.bundle.manifest, channel_count)
            for gate in group.gates - {group.organism_gate}:
                if gate.kind == PANEL:
                    panels[gate] = PanelGate(channel_count, plan.revision)
                else:
                    organisms[gate] = OrganismGate.of_reference(channel_count)
        self._organisms = {gate: self._organisms.get(gate, new) for gate, new in organisms.items()}
        self._panels = {gate: self._panels.get(gate, new) for gate, new in panels.items()}

    def _add_to_organisms(self, groups: Mapping[str, Group], rows: Sequence[Decision]) -> None:
        classified: dict[str, list[Decision]] = defaultdict(list)
        for row in rows:
            if group := groups.get(row.group_name):
                treatment = group.treatment_of(row.barcode)
                if (gate := treatment.reference_gate) and gate in group.gates:
                    self._organisms[gate].add([bool(row.gene)])
                elif (group.is_control or treatment.uses_classes) and row.model == group.model_name:
                    classified[group.name].append(row)
        for name, own in classified.items():
            group, gate = groups[name], groups[name].organism_gate
            # Once a group that decides early ejects, its reads end too soon to show their markers.
            cut_short = group.decides_early and not group.is_control and gate in (self._run.open_gates or ())
            if gate and not cut_short:
                self._organisms[gate].add(_marker_counts(group.bundle.manifest, own))

    def _add_to_panels(self, groups: Mapping[str, Group], rows: Sequence[Decision], now: float) -> None:
        for row in rows:
            if panel := self._panel(groups.get(row.group_name), row):
                panel.add_read(bool(row.gene or any(verdict.gene for verdict in row.verdicts)))
            for verdict in row.verdicts:
                matched = verdict.late_match or (verdict.gene and verdict.call == Call.ON_TARGET.label)
                panel = self._panel(groups.get(verdict.group_name), row)
                if panel and matched and verdict.late_match is not None:
                    panel.add_followed_match(verdict.late_match, now)

    def _panel(self, group: Group | None, row: Decision) -> PanelGate | None:
        """The gate of the group's panel. None if it has no panel, or had another when the read was judged."""
        gate = group and group.treatment_of(row.barcode).panel_gate
        return self._panels[gate] if gate and row.revision >= self._panels[gate].first_revision else None

    def _publish(self, plan: Plan, states: dict[Gate, GateState]) -> None:
        run, open_gates = self._run, frozenset(gate for gate, state in states.items() if not state.waiting)
        before, run.gauges.gates = run.open_gates or frozenset(), states
        if open_gates != before:
            run.open_gates = open_gates
        overdue: dict[str, list[str]] = {ORGANISM: [], PANEL: []}
        for group in (group for group in plan.groups if not (group.rule.dry_run or group.held)):
            if group.gates <= open_gates and not group.gates <= before:
                run.events.emit("gate_open", f"the run has shown that {group.name} may eject")
            for gate in (gate for gate in group.gates if states[gate].overdue):
                overdue[gate.kind].append(f"{group.name} is {states[gate].waiting}")
        for kind, problems in overdue.items():
            run.events.alarm_if(bool(problems), kind, "; ".join(sorted(problems)) + ADVICE[kind])


def _marker_counts(manifest: Manifest, rows: Sequence[Decision]) -> list[float]:
    class_count, stored = len(manifest.classes), (row.leaf_probabilities or b"" for row in rows)
    # A row from just before a reload may come from a model of the same name with other classes.
    packed = b"".join(one for one in stored if len(one) == 4 * class_count)
    probabilities = np.frombuffer(packed, "<f4").reshape(-1, class_count)
    return list(map(float, organism.marker_counts(manifest, probabilities)))
