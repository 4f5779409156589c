"""Shows the guards what happens in a run, and holds the groups that they object to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from riser_models.arrays import Bools
from riser_models.inference.architectures import streaming
from riserd.decisions import Decision
from riserd.guards.effects import EjectingAll, PoreLoss
from riserd.guards.signal import ForeignRna, SignalLevel
from riserd.policy.desk import PolicyDesk
from riserd.policy.groups import Group
from riserd.policy.plan import Plan
from riserd.run import Run
from riserd.settings import Guard, Settings


@dataclass
class _Watched:
    """A group, from when its rule came into force."""

    group: Group
    since: float
    ejecting_all: EjectingAll


class Patrol:
    """It runs on the position's thread and reads the journal's feed, so it costs the loop nothing."""

    def __init__(self, run: Run, desk: PolicyDesk, settings: Settings) -> None:
        self._run = run
        self._desk = desk
        self._enabled = settings.guards
        self._now = 0.0
        self._cursor = run.journal.feed.end
        self._level = SignalLevel()
        self._pores = PoreLoss(run.facts.channel_count)
        self._foreign: dict[str, ForeignRna] = {}
        self._watched: dict[str, _Watched] = {}
        self._warned: set[Guard] = set()

    def look(self, sequenced_seconds: float, chunk_levels_pa: Iterable[float]) -> None:
        """Take in the sequencing since the last look. If a hold cannot be stored, this raises and so ends
        the stream, which stops the ejections just as well.
        """
        self._now += sequenced_seconds
        plan = self._run.plan
        if plan is None:
            return
        self._follow(plan)
        self._level.add(chunk_levels_pa)
        batches, _, self._cursor = self._run.journal.feed.read(self._cursor)
        for batch in batches:
            for row in batch.rows:
                self._add(row)
        control = plan.control | plan.dry_run
        for index, group in enumerate(plan.groups):
            if group.rejects_all:  # A test, which was confirmed and ends by itself.
                continue
            channels = plan.group_of_slot == index
            for guard, objection in self._objections(self._watched[group.name], channels, control):
                if objection and guard in self._enabled:
                    self._object(group, guard, objection, ejects=bool((channels & ~control).any()))

    def _follow(self, plan: Plan) -> None:
        watched = {}
        for group in plan.groups:
            known = self._watched.get(group.name)
            same = known and (known.group.rule, known.group.model_name) == (group.rule, group.model_name)
            fresh = _Watched(group, self._now, EjectingAll(group, self._now))
            watched[group.name] = known if known and same else fresh
            # The simulator makes up the sequences of its synthetic reads, so they are of no species.
            if group.model_name not in self._foreign and not self._run.facts.synthetic:
                self._foreign[group.model_name] = ForeignRna(group.bundle.manifest)
        self._watched = watched

    def _add(self, row: Decision) -> None:
        self._pores.last_read_at[row.channel - 1] = self._now
        if row.leaf_probabilities and row.model in self._foreign:
            self._foreign[row.model].add(row.leaf_probabilities)
        if row.group_name in self._watched:
            self._watched[row.group_name].ejecting_all.add(row, self._now)

    def _objections(self, watched: _Watched, channels: Bools, control: Bools) -> Iterator[tuple[Guard, str]]:
        group, manifest = watched.group, watched.group.bundle.manifest
        # The published networks normalise each read, so a level is nothing to them.
        if manifest.architecture == streaming.ARCHITECTURE:
            yield "signal_level", self._level.objection
        named = {leaf for one in group.treatments if one.target for leaf in one.target.leaves}
        expects_foreign = group.rule.eject_other or not named.isdisjoint(manifest.spared_leaves)
        species_matters = (named or group.is_control) and not expects_foreign  # Not to barcodes alone.
        if species_matters and group.model_name in self._foreign:
            yield "foreign_rna", self._foreign[group.model_name].objection
        yield "ejecting_all", watched.ejecting_all.objection
        yield "pore_loss", self._pores.objection(channels & ~control, control, watched.since, self._now)

    def _object(self, group: Group, guard: Guard, objection: str, ejects: bool) -> None:
        holds, events = self._run.revision.policy.holds, self._run.events
        if not ejects:
            if guard not in self._warned:  # A pilot run is the time to learn of it.
                self._warned.add(guard)
                events.emit(
                    "guard_warning", f"the guard {guard} would stop ejections: {objection}", "warning"
                )
            return
        # A user's pause stops it already, and the resume that ends the pause must not override a guard.
        held = any(hold.guard in ("", guard) for hold in holds.on(group.name))
        if not held and not holds.is_overridden(group.name, guard):
            try:
                self._desk.hold(self._run, group.name, guard, objection)
            except OSError as error:
                raise OSError(f"the guard {guard} must stop {group.name}, but {error}") from error
