"""Feeds a run's decisions to the gates that its plan needs, and tells the loop which of them are open."""

import time
from collections import defaultdict
from collections.abc import Sequence

from riser_models.inference.calling import Call
from riserd.decisions import Decision, Reason
from riserd.gauges import Gate, GateState
from riserd.guards.gates import OrganismGate, PanelGate
from riserd.policy.groups import ORGANISM, PANEL, Group
from riserd.policy.plan import Plan
from riserd.run import Run

# After a longer break in sequencing, another sample may have been loaded. A pore scan is shorter.
MAX_BREAK_SECONDS = 600.0
# The rows of reads that the class model or the search followed for as long as they wanted to.
JUDGED = frozenset(
    {Reason.WANTED, Reason.UNWANTED, Reason.CONTROL, Reason.UNSURE, Reason.TOO_OLD, Reason.READ_ENDED}
    | {Reason.WAITING, Reason.PAUSED}
)
ADVICE = {ORGANISM: "; check its species (riserctl resume overrides this)", PANEL: ""}


class GateKeeper:
    """Groups with the same model pool their reads, whatever their rules. So do those with the same panel."""

    def __init__(self, run: Run, checks_organism: bool) -> None:
        self._run = run
        self._checks_organism = checks_organism
        self._organisms: dict[Gate, OrganismGate] = {}
        self._panels: dict[Gate, PanelGate] = {}
        self._checked_at = time.monotonic()
        run.confirmed = frozenset()

    def check(self, plan: Plan, rows: Sequence[Decision], now: float) -> None:
        """`now` is in seconds of sequencing."""
        if time.monotonic() - self._checked_at > MAX_BREAK_SECONDS:
            self._organisms, self._panels = {}, {}
        self._checked_at, channel_count = time.monotonic(), self._run.info.channel_count
        self._organisms = {
            gate: self._organisms.get(gate) or OrganismGate(group.bundle.manifest, channel_count)
            for group in plan.groups
            if (gate := group.organism_gate)
        }
        panels = {gate for group in plan.groups for gate in group.gates if gate.kind == PANEL}
        self._panels = {
            gate: self._panels.get(gate) or PanelGate(channel_count, plan.revision) for gate in panels
        }
        self._add(plan, rows, now)
        states = {gate: one.state(now) for gate, one in (self._organisms | self._panels).items()}
        if not self._checks_organism:
            states |= dict.fromkeys(self._organisms, GateState())
        self._publish(plan, states)

    def _add(self, plan: Plan, rows: Sequence[Decision], now: float) -> None:
        groups = {group.name: group for group in plan.groups}
        probabilities: dict[Gate, list[bytes]] = defaultdict(list)
        for row in rows:
            group = groups.get(row.group_name)
            if group is None or row.reason not in JUDGED or row.probability is None:
                continue
            classified = group.is_control or group.treatment_of(row.barcode).uses_classes
            if classified and group.organism_gate and row.model == group.model_name:
                probabilities[group.organism_gate].append(row.leaf_probabilities or b"")
            if panel := self._panel(group, row):
                panel.add_read(bool(row.gene or any(verdict.gene for verdict in row.verdicts)))
            for verdict in row.verdicts:
                matched = verdict.late_match or (verdict.gene and verdict.call == Call.ON_TARGET.label)
                panel = self._panel(groups.get(verdict.group_name), row)
                if panel and matched and verdict.late_match is not None:
                    panel.add_followed_match(verdict.late_match, now)
        for gate, own in probabilities.items():
            self._organisms[gate].add(own)

    def _panel(self, group: Group | None, row: Decision) -> PanelGate | None:
        """None also if the read was judged against the panel that a group of this name had before."""
        gate = group and group.treatment_of(row.barcode).panel_gate
        return self._panels[gate] if gate and row.revision >= self._panels[gate].first_revision else None

    def _publish(self, plan: Plan, states: dict[Gate, GateState]) -> None:
        run, confirmed = self._run, frozenset(gate for gate, state in states.items() if not state.waiting)
        before, run.gauges.gates = run.confirmed or frozenset(), states
        if confirmed != before:
            run.confirmed = confirmed
        overdue: dict[str, list[str]] = {ORGANISM: [], PANEL: []}
        for group in (group for group in plan.groups if not (group.rule.dry_run or group.held)):
            if group.gates <= confirmed and not group.gates <= before:
                run.events.emit("gate_open", f"the run has shown that {group.name} may eject")
            for gate in (gate for gate in group.gates if states[gate].overdue):
                overdue[gate.kind].append(f"{group.name} is {states[gate].waiting}")
        for kind, problems in overdue.items():
            run.events.alarm_if(bool(problems), kind, "; ".join(sorted(problems)) + ADVICE[kind])
