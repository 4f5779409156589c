"""Feeds a run's decisions to the guards, and stops each group in which one of them finds a violation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from riser_models.arrays import Bools
from riser_models.inference.architectures import streaming
from riserd.decisions import Decision
from riserd.guards.effects import EjectingAll, PoreLoss
from riserd.guards.gate_keeper import GateKeeper
from riserd.guards.signal import SignalLevel
from riserd.policy.groups import Group
from riserd.policy.plan import Plan
from riserd.run import Run
from riserd.settings import Guard, Settings
from riserd.steering.manager import PolicyManager


@dataclass
class _Watched:
    """A group's guards. They start afresh when its rule or its model changes."""

    group: Group
    since: float
    ejecting_all: EjectingAll


class GuardMonitor:
    """It has a thread of its own, so it costs the loop nothing, and waits for neither MinKNOW nor a disk."""

    def __init__(self, run: Run, policies: PolicyManager, settings: Settings) -> None:
        self._run = run
        self._policies = policies
        self._enabled = settings.guards
        self._now = 0.0  # In seconds of sequencing.
        self._cursor = run.journal.decided.end
        self._gates = GateKeeper(run, checks_organism="organism" in settings.guards)
        self._level = SignalLevel()
        self._pores = PoreLoss(run.info.channel_count)
        self._watched: dict[str, _Watched] = {}
        self._warned: set[Guard] = set()

    def check(self, sequenced_seconds: float, chunk_levels_pa: Iterable[float]) -> None:
        """Take in what has been sequenced since the last call, and stop the groups that must be stopped."""
        self._now += sequenced_seconds
        plan = self._run.plan
        if plan is None:
            return
        self._use_plan(plan)
        self._level.add(chunk_levels_pa)
        batches, _, self._cursor = self._run.journal.decided.read(self._cursor)
        rows = [row for batch in batches for row in batch]
        for row in rows:
            self._add(row)
        self._gates.check(plan, rows, self._now)
        control = plan.control | plan.dry_run
        for index, group in enumerate(plan.groups):
            if group.rejects_all:  # The user confirmed this test, and it ends by itself.
                continue
            channels = plan.group_of_slot == index
            for guard, violation in self._violations(self._watched[group.name], channels, control):
                if violation and guard in self._enabled:
                    self._act_on(group, guard, violation, ejects=bool((channels & ~control).any()))

    def _use_plan(self, plan: Plan) -> None:
        watched: dict[str, _Watched] = {}
        for group in plan.groups:
            known, manifest = self._watched.get(group.name), group.bundle.manifest
            if known is None or (known.group.rule, known.group.bundle.manifest) != (group.rule, manifest):
                known = _Watched(group, self._now, EjectingAll(group, self._now))
            watched[group.name] = known
        self._watched = watched

    def _add(self, row: Decision) -> None:
        self._pores.last_read_at[row.channel - 1] = self._now
        watched = self._watched.get(row.group_name)
        if watched and row.model == watched.group.model_name:
            watched.ejecting_all.add(row, self._now)

    def _violations(self, watched: _Watched, channels: Bools, control: Bools) -> Iterator[tuple[Guard, str]]:
        manifest = watched.group.bundle.manifest
        # The published networks normalise each read, so the level does not affect them.
        if manifest.architecture == streaming.ARCHITECTURE:
            yield "signal_level", self._level.violation
        yield "ejecting_all", watched.ejecting_all.violation
        yield "pore_loss", self._pores.violation(channels & ~control, control, watched.since, self._now)

    def _act_on(self, group: Group, guard: Guard, violation: str, ejects: bool) -> None:
        holds, events = self._run.revision.policy.holds, self._run.events
        if not ejects:
            if guard not in self._warned:  # A dry run should show what a real one would meet.
                self._warned.add(guard)
                events.emit(
                    "guard_warning", f"the guard {guard} would stop ejections: {violation}", "warning"
                )
            return
        # A paused group is stopped already. It is judged again once it has been resumed.
        if all(hold.guard for hold in holds.on(group.name)):
            self._policies.hold(self._run, group.name, guard, violation)
