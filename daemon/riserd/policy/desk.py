"""The one place where policies change and meet their runs. Changes pass through it one at a time.

A guard stops a group with `desk.hold(run, group.name, guard, reason)`, from any thread but the loop's. That
is a revision by riserd, so it survives restarts and other edits, and it raises the position's alarm `guard`
for as long as it stands. `Group.held` then gives the reason, and the group's unwanted reads are journalled as
`would_eject`, for the reason `paused`. A user's `resume` lifts it and overrides that guard until the group's
rule changes: `run.revision.policy.holds.is_overridden(group.name, guard)`.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from riser_models.errors import InputError
from riserd.events import Events
from riserd.policy import schedule
from riserd.policy.catalogue import Catalogue
from riserd.policy.drafting import Draft, Drafter, cell_of
from riserd.policy.edits import holds_after, overlaid
from riserd.policy.holds import EVERY_GROUP, Hold
from riserd.policy.plan import Plan
from riserd.policy.rules import Policy, Rule
from riserd.policy.selectors import UNKNOWN_CELL, FlowCell
from riserd.policy.store import ANY_POSITION, NEXT_RUN, PolicyStore, Revision
from riserd.retry import explain, start_thread
from riserd.run import Run
from riserd.run_info import PositionFacts
from riserd.settings import Settings

DAEMON_AUTHOR = "riserd"
NO_RUN = "-"
TICK_SECONDS = 0.25
MAX_SUMMARY_LENGTH = 500


class Conflict(InputError):
    """The policy is no longer the one that the client saw."""


@dataclass(frozen=True)
class Request:
    position: str
    author: str
    expected_revision: int | None = None
    amends: bool = False  # It alters what is there, so it goes to a run that is only out of sight.


@dataclass(frozen=True)
class Standing:
    """What an edit starts from."""

    revision: Revision
    policy: Policy
    cell: FlowCell
    reads: int  # That the run has had so far.


@dataclass(frozen=True)
class Proposal:
    policy: Policy
    summary: str
    about: Sequence[Rule] = ()  # The rules whose consequences the user should be told.
    warnings: Sequence[str] = ()
    reload: Sequence[str] = ()  # The groups, or the barcode model, to read from disk again.


@dataclass(frozen=True)
class Change:
    revision: Revision
    before: Policy
    proposal: Proposal
    draft: Draft


class PolicyDesk:
    def __init__(self, store: PolicyStore, settings: Settings, events: Events) -> None:
        self.store = store
        self.catalogue = Catalogue(settings)
        self._drafter = Drafter(self.catalogue, settings.threads)
        self._settings = settings
        self._events = events
        self._lock = threading.Lock()
        self._positions: dict[str, PositionFacts] = {}
        self._runs: dict[str, Run] = {}  # Each position's latest, even if it has ended.
        self._served: set[str] = set()

    def position_meant(self, name: str) -> str:
        """The position that a request is for. Among several it is never guessed: each holds a sample."""
        known = sorted(self._positions or self._settings.positions)
        if not name and len(known) > 1:
            raise InputError(f"there are several positions; choose --position from {', '.join(known)}")
        if not name:
            return known[0] if known else ANY_POSITION
        spelled = next((other for other in known if other.casefold() == name.casefold()), None)
        if known and spelled is None:
            raise InputError(f"unknown position {name!r}; choose from {', '.join(known)}")
        return spelled or name

    def current(self, position: str) -> Revision:
        """The policy in force, or else the one that the next run will get."""
        position = self.position_meant(position)
        run = self._run_on(position, even_out_of_sight=True)
        if run:
            return run.revision
        return self.store.waiting.get(position) or self._carried(position) or Revision(0, position, NEXT_RUN)

    def plan_on(self, position: str) -> Plan | None:
        run = self._runs.get(position)
        return run.plan if run else None

    def waiting(self) -> dict[str, Revision]:
        """What each position's next run will get, if anything."""
        carried = {name: self._carried(name) for name in self.store.carried if not self._run_on(name, True)}
        return {name: revision for name, revision in carried.items() if revision} | self.store.waiting

    def change(self, request: Request, edit: Callable[[Standing], Proposal]) -> Change:
        """Check an edit, store it, and put it in force; or raise InputError, having changed nothing."""
        with self._lock:
            position = self.position_meant(request.position)
            run, current = self._run_on(position, request.amends), self.current(position)
            if request.expected_revision not in (None, current.number):
                raise Conflict(
                    f"the policy is at revision {current.number}, not {request.expected_revision}; "
                    "look at it again before you change it"
                )
            if run is None and current.run_id != NEXT_RUN:
                current = Revision(0, position, NEXT_RUN)  # To be laid over the run that is out of sight.
            cell, reads = (cell_of(run.facts), _reads(run)) if run else (UNKNOWN_CELL, 0)
            before = current.policy
            proposal = edit(Standing(current, before.but(rejection=None), cell, reads))
            schedule.refuse_the_past(proposal.policy, before, time.time(), reads)
            policy = proposal.policy.but(holds=holds_after(before, proposal.policy, cell))
            if run:
                draft = self._drafter.for_run(policy, self._next_number(), run, proposal.reload)
                revision = self._enact(run, draft, request.author, _spelled(proposal, draft))
            else:
                draft = self._drafter.for_next_run(policy, self._positions.get(position))
                summary = _spelled(proposal, draft)[:MAX_SUMMARY_LENGTH]
                revision = Revision(
                    self._next_number(), position, NEXT_RUN, request.author, summary=summary, policy=policy
                )
                self._save(revision)
                self._events.emit("policy_waiting", f"revision {revision.number} waits for a run: {summary}")
            self._events.clear("policy_unplaced")
            return Change(revision, before, proposal, draft)

    def hold(self, run: Run, group: str, guard: str, reason: str) -> bool:
        """Stop a group's ejections. False if this guard holds it already, or was overridden, or it is gone.

        Raises OSError if the hold cannot be stored.
        """
        with self._lock:
            policy = run.revision.policy
            holds = policy.holds.adding(Hold(group=group, guard=guard, reason=reason))
            exists = not run.ended and any(rule.name == group for rule in policy.rules)
            if not exists or holds == policy.holds or holds.is_overridden(group, guard):
                return False
            draft = self._drafter.for_run(policy.but(holds=holds), self._next_number(), run)
            self._enact(run, draft, DAEMON_AUTHOR, f"the guard {guard} stopped {group}: {reason}")
            return True

    def set_positions(self, positions: Sequence[PositionFacts]) -> None:
        """Learn which positions exist, and place any policy that was set before that was known."""
        with self._lock:
            self._positions = {position.name: position for position in positions}
            unplaced = [name for name in self.store.waiting if positions and name not in self._positions]
            for name in unplaced:
                waiting = self.store.waiting[name]
                try:
                    self._place(waiting, self.position_meant(name))
                except InputError as refusal:
                    message = f"revision {waiting.number} applies to no position: {refusal}"
                    self._events.alarm("policy_unplaced", message)
                    if name == ANY_POSITION:  # It must not fall to whichever position is left one day.
                        self._save(replace(waiting, run_id=NO_RUN), taking_over_from=name)

    @contextmanager
    def serving(self, run: Run) -> Iterator[None]:
        """Give a run its policy, and send changes to it for as long as it is known to be going on."""
        position, done = run.facts.position, threading.Event()
        with self._lock:
            self._bind(run)
            self._runs[position] = run
            self._served.add(position)
        timekeeper = start_thread(f"schedule-{position}", lambda: self._keep_time(run, done))
        try:
            yield
        finally:
            done.set()
            timekeeper.join()
            with self._lock:
                self._served.remove(position)

    def keep_schedule(self, run: Run) -> None:
        """Do what is due. If a step cannot be taken, every group stops: the user no longer wants its rule."""
        reads = _reads(run) if any(step.at_reads for step in run.revision.policy.steps) else 0
        if not schedule.is_due(run.revision.policy, time.time(), reads):
            return
        with self._lock:
            now, policy = time.time(), run.revision.policy
            if not schedule.is_due(policy, now, reads):  # A change came first.
                return
            try:
                policy, happened = schedule.advanced(policy, cell_of(run.facts), now, reads)
                draft = self._drafter.for_run(policy, self._next_number(), run, check_steps=False)
            except InputError as refusal:
                happened = [f"a scheduled step could not be taken: {refusal}"]
                policy = schedule.without_due_steps(run.revision.policy, now, reads)
                holds = policy.holds.adding(Hold(group=EVERY_GROUP, guard="schedule", reason=happened[0]))
                policy = policy.but(holds=holds, rejection=None)
                draft = self._drafter.for_run(policy, self._next_number(), run, check_steps=False)
            self._enact(run, draft, DAEMON_AUTHOR, "; ".join(happened))

    def _keep_time(self, run: Run, done: threading.Event) -> None:
        while not done.is_set():
            try:
                self.keep_schedule(run)
            except Exception as error:
                run.events.alarm("schedule", f"the schedule cannot be kept: {explain(error)}", passing=True)
            done.wait(TICK_SECONDS)

    def _run_on(self, position: str, even_out_of_sight: bool) -> Run | None:
        run = self._runs.get(position)
        if position in self._served:
            return run
        return (
            run
            if even_out_of_sight and run and not run.ended and position not in self.store.waiting
            else None
        )

    def _carried(self, position: str) -> Revision | None:
        last = self.store.carried.get(position)
        return last and replace(last, run_id=NEXT_RUN, policy=last.policy.but(whole=True, rejection=None))

    def _place(self, waiting: Revision, position: str) -> None:
        earlier, later = sorted((waiting, self.store.latest(position, NEXT_RUN)), key=lambda one: one.number)
        policy = overlaid(earlier.policy, later.policy, UNKNOWN_CELL).but(
            whole=earlier.policy.whole or later.policy.whole
        )
        self._save(replace(later, position=position, policy=policy), taking_over_from=waiting.position)

    def _bind(self, run: Run) -> None:
        """The run's own stored policy, under whatever waits. If that cannot serve, nothing is ejected."""
        facts = run.facts
        own = revision = self.store.latest(facts.position, facts.run_id)
        waiting = self.store.waiting.get(facts.position)
        if not waiting and not own.number and (carried := self._carried(facts.position)):
            summary = f"revision {carried.number}, by {carried.author}, carried over from the run before"
            waiting = Revision(
                self._next_number(),
                facts.position,
                NEXT_RUN,
                DAEMON_AUTHOR,
                summary=summary,
                policy=carried.policy,
            )
        try:
            if waiting:
                policy = overlaid(own.policy, waiting.policy, cell_of(facts))
                # Carrying over is asked for run by run, so that it never reaches a second sample unasked.
                policy = policy.but(carry_over=policy.carry_over and bool(own.number))
                revision = replace(waiting, run_id=facts.run_id, policy=policy)
            if facts.kit is None and not revision.policy.all_rules:
                draft = Draft(revision.policy, None)
            else:
                draft = self._drafter.for_run(
                    revision.policy, revision.number, run, check_steps=bool(waiting)
                )
        except InputError as refusal:
            number = self._next_number()
            # If not even the empty policy can run, the fault is the model's: fail, and try again later.
            empty = Policy(holds=own.policy.holds.adding(*(waiting or own).policy.holds.standing))
            draft = self._drafter.for_run(empty, number, run) if facts.kit else Draft(empty, None)
            reason = f"revision {(waiting or own).number} does not suit this run: {refusal}"
            revision = Revision(number, facts.position, facts.run_id, DAEMON_AUTHOR, refusal=reason)
        revision = replace(revision, policy=draft.policy)
        if revision != own:
            self._save(revision, taking_over_from=facts.position)
        _put_in_force(run, revision, draft)

    def _next_number(self) -> int:
        return self.store.newest_number + 1

    def _enact(self, run: Run, draft: Draft, author: str, summary: str) -> Revision:
        facts, summary = run.facts, summary[:MAX_SUMMARY_LENGTH]
        revision = Revision(
            self._next_number(), facts.position, facts.run_id, author, summary=summary, policy=draft.policy
        )
        self._save(revision)
        _put_in_force(run, revision, draft)
        return revision

    def _save(self, revision: Revision, taking_over_from: str | None = None) -> None:
        try:
            self.store.save(revision, taking_over_from)
        except sqlite3.Error as error:
            raise OSError(f"the policy could not be stored, so nothing was changed: {error}") from error


def _spelled(proposal: Proposal, draft: Draft) -> str:
    """The summary, with names in the models' letter case."""
    summary = proposal.summary
    for rule, group in zip(draft.policy.all_rules, draft.groups_by_kit[0], strict=False):
        summary = summary.replace(rule.describe(), group.rule.describe())
    return summary


def _reads(run: Run) -> int:
    return int(run.journal.reads_by_kind().sum())


def _put_in_force(run: Run, revision: Revision, draft: Draft) -> None:
    run.put_in_force(revision, draft.plan)
    stopped = [
        f"{hold.group or 'every group'} is {hold.describe()}"
        for hold in revision.policy.holds.standing
        if hold.guard
    ]
    run.events.alarm_if(bool(stopped), "guard", f"{'; '.join(stopped)}; riserctl resume overrides this")
