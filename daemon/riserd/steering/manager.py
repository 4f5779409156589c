"""Keeps each position's current policy, and is the only place where one changes.

While a position has a run that has not been seen to end, that run takes every change, whether or not MinKNOW
is connected and even after a restart. Otherwise changes build up a policy that waits for the next run.

`change` compiles and stores a policy before it takes effect, which can be slow. `pause` and `hold` take
effect in memory first, so they wait for neither. A change that they overtake starts again from their result.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from riser_models.errors import InputError
from riser_models.kits import Kit
from riserd.events import EventLog
from riserd.gauges import Gate, GateState
from riserd.policy import schedule
from riserd.policy.catalogue import Catalogue
from riserd.policy.compiler import Compiled, Compiler
from riserd.policy.edits import merged
from riserd.policy.naming import TargetNames
from riserd.policy.plan import Plan
from riserd.policy.reference import ReferenceLoader
from riserd.policy.rules import Hold, Policy, Rule
from riserd.policy.selectors import UNKNOWN_CELL, FlowCell
from riserd.policy.sequences import SequenceStore
from riserd.policy.store import ANY_POSITION, NEXT_RUN, NO_RUN, PolicyStore, Revision
from riserd.retry import start_thread
from riserd.run import Run
from riserd.run_info import PositionInfo
from riserd.settings import Settings
from riserd.steering.recovery import DAEMON_AUTHOR, changed_models, restore_from_journals

MAX_SUMMARY_LENGTH = 500
LAPSE_HOURS = 24  # How long a policy waits for a run.
FIRST_CONTACT_SECONDS = 3.0  # After a start, changes wait this long to learn whether a run is still going.


class Conflict(InputError):
    """The policy is no longer the one that the client saw."""


@dataclass(frozen=True)
class ChangeRequest:
    position: str
    author: str
    expected_revision: int | None = None
    is_awaited: Callable[[], bool] = lambda: True  # False once the client has given up.
    by_user: bool = True


@dataclass(frozen=True)
class Current:
    """What an edit starts from."""

    revision: Revision
    run: Run | None  # None if no run is going on, or if it has not been seen since the daemon started.
    plan: Plan | None

    @property
    def policy(self) -> Policy:
        return self.revision.policy

    @property
    def cell(self) -> FlowCell:
        return self.plan.cell if self.plan else UNKNOWN_CELL

    @property
    def kit(self) -> Kit | None:
        return self.run.info.kit if self.run else None

    @property
    def reads(self) -> int:
        return self.run.read_count() if self.run else 0


@dataclass(frozen=True)
class Proposal:
    """What an edit asks for."""

    policy: Policy
    summary: str
    to_explain: Sequence[Rule] = ()  # The answer says what these rules will eject.
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    reload: Sequence[str] = ()  # The groups, or the barcode model, whose files are to be read again.


@dataclass(frozen=True)
class Change:
    before: Policy
    proposal: Proposal
    compiled: Compiled
    revision: Revision
    connected: bool
    gates: Mapping[Gate, GateState] = field(default_factory=dict)


Edit = Callable[[Current], Proposal]


class PolicyManager:
    def __init__(self, store: PolicyStore, settings: Settings, events: EventLog) -> None:
        self.store = store
        self.catalogue = Catalogue(settings)
        self.reference = ReferenceLoader(settings, events)
        sequences = SequenceStore(settings.state_dir)
        self.names = TargetNames(self.catalogue, self.reference, sequences)
        self._compiler = Compiler(self.catalogue, sequences, settings.threads)
        self._settings = settings
        self.events = events
        self._lost_revisions = restore_from_journals(store, settings.state_dir)
        self._first_contact_by = time.monotonic() + FIRST_CONTACT_SECONDS
        # Held through a whole change, so that each position's changes are made one at a time.
        self._changing: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        # Guards everything below. It is never held while a file is read or written.
        self._lock = threading.Condition()
        self.newest_number = self._last_number_given = store.newest_number
        self._revisions = store.current()
        self._positions: dict[str, PositionInfo] = {}
        self._runs: dict[str, Run] = {}
        self._connected: set[str] = set()
        self._set_while_disconnected: dict[str, int] = {}  # A revision's number, by position.
        self._writer: threading.Thread | None = None
        self.poll()

    def position_meant(self, name: str) -> str:
        """The position that a request is for. Among several it is never guessed: each holds a sample."""
        with self._lock:
            listed = sorted(self._positions or self._settings.positions)
            every = self.every_position()
        choices = listed or every
        if not name and len(choices) > 1:
            raise InputError(f"there are several positions; choose --position from {', '.join(choices)}")
        if not name:
            return choices[0]
        spelled = next((other for other in every if other.casefold() == name.casefold()), None)
        if listed and spelled is None:
            raise InputError(f"unknown position {name!r}; choose from {', '.join(listed)}")
        return spelled or name

    def every_position(self) -> list[str]:
        """The positions that MinKNOW or the settings name, and any other with a run or a waiting policy."""
        with self._lock:
            names = (*(self._positions or self._settings.positions), *self._revisions)
        return sorted({name.casefold(): name for name in names if name}.values()) or [ANY_POSITION]

    def current(self, position: str) -> Current:
        """The policy in force, or else the one that the next run will get."""
        with self._lock:
            run = self._runs.get(position)
            revision = self._revisions.get(position) or Revision(0, position, NEXT_RUN)
            return Current(revision, run, run.plan if run else None)

    def waiting(self) -> list[Revision]:
        with self._lock:
            return [revision for revision in self._revisions.values() if revision.run_id == NEXT_RUN]

    def change(self, request: ChangeRequest, edit: Edit) -> Change:
        """Compile an edit, store it and put it in force. If this raises, nothing has changed."""
        position = self.position_meant(request.position)
        with self._lock:
            holds_on_arrival = self.current(position).policy.holds.active
            self._lock.wait_for(
                lambda: position in self._runs or not self.current(position).revision.run_id,
                self._first_contact_by - time.monotonic(),
            )
            changing = self._changing[position]
        while request.is_awaited():
            if not changing.acquire(timeout=0.25):  # Abandoned requests must not use up the server's threads.
                continue
            try:
                current = self._expected(position, request)
                proposal = edit(current)
                if request.by_user and _lifts_later_hold(current, proposal, holds_on_arrival):
                    raise Conflict("ejections were stopped while this request waited; see riserctl status")
                if change := self._commit(
                    request, current, proposal, self._compile(proposal, current, request.by_user)
                ):
                    return change
            finally:
                changing.release()
        raise TimeoutError("the client stopped waiting, so nothing was changed")

    def pause(self, request: ChangeRequest, edit: Edit) -> Change:
        """Put in force, at once, an edit that only adds holds. It is stored in the background."""
        with self._lock:
            current = self._expected(self.position_meant(request.position), request)
            proposal = edit(current)
            plan = current.plan and current.plan.with_holds_of(proposal.policy)
            revision = self._next_revision(
                current.revision, request.author, proposal.summary, proposal.policy
            )
            self._put_in_force(revision, plan)
            self.store.queue_save(revision)
            self._start_writing()
            connected = revision.position in self._connected
        return Change(current.policy, proposal, Compiled(revision.policy, plan), revision, connected)

    def hold(self, run: Run, group: str, guard: str, reason: str) -> bool:
        """Stop a group's ejections for a guard. False if it is held already, overridden or gone."""
        with self._lock:
            policy = run.revision.policy
            holds = policy.holds.adding(Hold(group=group, guard=guard, reason=reason))
            exists = run in self._runs.values() and any(rule.name == group for rule in policy.rules)
            if not exists or holds == policy.holds or holds.is_overridden(group, guard):
                return False
            proposal = Proposal(policy.but(holds=holds), f"the guard {guard} stopped {group}: {reason}")
            self.pause(ChangeRequest(run.info.position, DAEMON_AUTHOR), lambda _: proposal)
            return True

    def wait_until_stored(self, timeout_seconds: float) -> bool:
        with self._lock:
            return self._lock.wait_for(lambda: not self.store.has_queued, timeout_seconds)

    def set_positions(self, positions: Sequence[PositionInfo]) -> None:
        """Learn which positions exist, and place any policy that was set before that was known."""
        with self._lock:
            self._positions = {position.name: position for position in positions}
            running = {position.name for position in positions if position.port}
            for name in self._revisions.keys() - running - self._runs.keys():
                self._end_run(name)
            for waiting in self.waiting():
                if positions and waiting.position not in self._positions:
                    self._place(waiting)

    def run_seen(self, position: str, run_id: str) -> None:
        """MinKNOW says which run is going on, or that none is. Any other run on the position has ended."""
        with self._lock:
            if self.current(position).revision.run_id != run_id:
                self._end_run(position)
            self._connected.add(position)
            self._set_while_disconnected.pop(position, None)

    def disconnected(self, position: str) -> None:
        with self._lock:
            self._connected.discard(position)

    def attach(self, run: Run) -> None:
        """Give a run that has just been found its policy. From now on, changes are compiled for it."""
        position = run.info.position
        with self._lock:
            self.run_seen(position, run.info.run_id)
            self._lapse()
            changing = self._changing[position]
        with changing:
            while self._runs.get(position) is not run:
                before = self.current(position).revision
                revision, plan, needs_number = self._first_policy(run, before)
                with self._lock:
                    if self._is_current(before):
                        if needs_number:
                            revision = replace(revision, number=self._next_number(), changed_at=time.time())
                        self._runs[position] = run
                        self._put_in_force(revision, plan)
                        self.store.queue_move(position, revision)
        self._write()

    def poll(self) -> None:
        """Call this often. It withdraws policies that have waited too long, and retries failed writes."""
        missing = not self.store.path.exists()
        with self._lock:
            self._lapse()
            self._start_writing()
        if missing:
            problem = f"{self.store.path} has been removed; restart riserd to restore it from the journals"
        elif self.store.has_queued and self.store.failure:
            problem = f"a change is in force, but a restart could lose it: {self.store.failure}"
        else:
            problem = self._lost_revisions
        self.events.alarm_if(bool(problem), "policy_store", problem)

    def _expected(self, position: str, request: ChangeRequest) -> Current:
        """The current policy. Raises Conflict if the request expects another revision."""
        current = self.current(position)
        if request.expected_revision not in (None, current.revision.number):
            raise Conflict(
                f"the policy is at revision {current.revision.number}, not {request.expected_revision}; "
                "look at it again before you change it"
            )
        return current

    def _is_current(self, revision: Revision) -> bool:
        now = self.current(revision.position).revision
        return (now.number, now.run_id) == (revision.number, revision.run_id)

    def _compile(self, proposal: Proposal, current: Current, is_new: bool) -> Compiled:
        policy = proposal.policy
        if current.revision.run_id:
            policy = schedule.started(policy.but(whole=False), time.time())
        if current.run is None:
            return self._compiler.for_any_kit(policy, self._positions.get(current.revision.position))
        in_force = Compiled(current.policy, current.plan)
        return self._compiler.for_run(policy, current.run.info, in_force, proposal.reload, is_new)

    def _commit(
        self, request: ChangeRequest, current: Current, proposal: Proposal, compiled: Compiled
    ) -> Change | None:
        """Store a change and put it in force. None if another came first, or the client has gone."""
        before, summary = current.revision, proposal.summary
        for rule, group in zip(compiled.policy.all_rules, next(iter(compiled.groups.values())), strict=False):
            summary = summary.replace(rule.describe(), group.rule.describe())  # In the model's letter case.
        with self._lock:
            if not self._is_current(before):
                return None
            # Numbered before it is stored, so that a pause during the write outranks it after a crash.
            revision = self._next_revision(before, request.author, summary, compiled.policy)
        self.store.save(revision)
        with self._lock:
            if not (self._is_current(before) and request.is_awaited()):
                self.store.queue_delete(revision)
                self._start_writing()
                return None
            self._put_in_force(revision, compiled.plan)
            connected = revision.position in self._connected
            if request.by_user:
                self._lost_revisions = ""
                self.events.clear("policy_unplaced", "policy_store")
                if revision.run_id and not connected:
                    self._set_while_disconnected[revision.position] = revision.number
        gates = current.run.gauges.gates if current.run else {}
        return Change(before.policy, proposal, compiled, revision, connected, gates)

    def _first_policy(self, run: Run, current: Revision) -> tuple[Revision, Plan | None, bool]:
        """The revision and plan for a run just found, and whether the revision is new and needs a number."""
        info = run.info
        own = revision = current if current.run_id else self.store.latest(info.position, info.run_id)
        was_waiting = current.run_id == NEXT_RUN and current.number > 0

        def compiled(policy: Policy) -> Compiled:
            if info.kit is None and not policy.all_rules:
                return Compiled(policy)
            return self._compiler.for_run(policy, info, Compiled(Policy()), is_new=was_waiting)

        try:
            if was_waiting:
                policy = merged(own.policy, current.policy, FlowCell(info.channel_count, info.layout))
                # Carrying over is asked for run by run, so that it never reaches a second sample unasked.
                policy = policy.but(carry_over=policy.carry_over and own.number > 0)
                revision = replace(current, run_id=info.run_id, policy=schedule.started(policy, time.time()))
            result = compiled(revision.policy)
        except InputError as refusal:
            # If not even the empty policy compiles, the default model is at fault. The caller tries again.
            result = compiled(Policy(holds=own.policy.holds.adding(*current.policy.holds.active)))
            cause = f"revision {current.number or own.number} does not suit this run: {refusal}"
            withdrawn = Revision(0, info.position, info.run_id, DAEMON_AUTHOR, refusal=cause)
            return replace(withdrawn, policy=result.policy), result.plan, True
        revision = replace(revision, policy=result.policy)
        for warning in result.warnings:
            run.events.emit("policy_adjusted", warning, "warning")
        if names := changed_models(run, revision.number, result.plan):
            summary = f"the files of {', '.join(names)} have changed since revision {revision.number}"
            run.events.emit("models_changed", f"{summary}; the new ones are in use", "warning")
            return replace(revision, author=DAEMON_AUTHOR, summary=summary), result.plan, True
        return revision, result.plan, False

    def _end_run(self, position: str) -> None:
        """Drop the policy of the position's run or, if it is to carry over, let it wait for the next."""
        last, carried = self.current(position).revision, None
        if last.run_id == NEXT_RUN:
            return
        del self._revisions[position]
        self._runs.pop(position, None)
        if last.policy.carry_over:
            summary = f"revision {last.number}, by {last.author}, carried over from the run before"
            policy = last.policy.but(whole=True, rejection=None)
            carried = self._next_revision(replace(last, run_id=NEXT_RUN), DAEMON_AUTHOR, summary, policy)
            self._put_in_force(carried, None)
        elif number := self._set_while_disconnected.pop(position, None):
            message = (
                f"revision {number} went to run {last.run_id}, which has ended; the next run has no target"
            )
            self.events.alarm("policy_unplaced", message)
        self.store.queue_run_end(position, carried)
        self._start_writing()
        self._lock.notify_all()

    def _place(self, waiting: Revision) -> None:
        """Move a policy that waits under no name, or in the wrong letter case, to the position meant."""
        alike = [name for name in self._positions if waiting.position.casefold() in ("", name.casefold())]
        if len(alike) == 1 and alike[0] not in self._revisions:
            del self._revisions[waiting.position]
            placed = self._revisions[alike[0]] = replace(waiting, position=alike[0])
            self.store.queue_move(waiting.position, placed)
            self._start_writing()
            return
        if waiting.policy.all_rules and not waiting.policy.carry_over:
            message = f"revision {waiting.number} applies to no position; set it again with --position"
            self.events.alarm("policy_unplaced", f"{message}, one of {', '.join(self._positions)}")
        if waiting.position == ANY_POSITION:  # It must not go to whichever position is left one day.
            self._withdraw(waiting)

    def _lapse(self) -> None:
        """Withdraw policies that have waited too long, so that none is applied to some later sample."""
        for waiting in self.waiting():
            if time.time() - waiting.changed_at > LAPSE_HOURS * 3600:
                self._withdraw(waiting)
                where = waiting.position or "any position"
                message = (
                    f"revision {waiting.number} has lapsed: no run began on {where} in {LAPSE_HOURS} hours"
                )
                self.events.emit("policy_lapsed", message, "warning")

    def _withdraw(self, waiting: Revision) -> None:
        del self._revisions[waiting.position]
        self.store.queue_move(waiting.position, replace(waiting, run_id=NO_RUN))
        self._start_writing()

    def _next_number(self) -> int:
        self._last_number_given += 1
        return self._last_number_given

    def _next_revision(self, before: Revision, author: str, summary: str, policy: Policy) -> Revision:
        number, summary = self._next_number(), summary[:MAX_SUMMARY_LENGTH]
        return Revision(number, before.position, before.run_id, author, summary=summary, policy=policy)

    def _put_in_force(self, revision: Revision, plan: Plan | None) -> None:
        self._revisions[revision.position] = revision
        self.newest_number = max(self.newest_number, revision.number)
        if run := self._runs.get(revision.position):
            run.put_in_force(revision, plan)
        elif revision.run_id == NEXT_RUN:
            self.events.emit(
                "policy_waiting", f"revision {revision.number} waits for a run: {revision.summary}"
            )
        self._lock.notify_all()

    def _start_writing(self) -> None:
        if self.store.has_queued and self._writer is None:
            self._writer = start_thread("policy-store", self._write_in_background)

    def _write_in_background(self) -> None:
        written = self._write()
        with self._lock:
            self._writer = None
            if written:  # More may have been queued meanwhile. After a failure, `poll` tries again.
                self._start_writing()

    def _write(self) -> bool:
        written = self.store.flush()
        with self._lock:
            self._lock.notify_all()
        return written


def _lifts_later_hold(current: Current, proposal: Proposal, holds_on_arrival: Sequence[Hold]) -> bool:
    """True if a `resume` would undo a pause that was asked for after it."""
    lifted = set(current.policy.holds.active) - set(proposal.policy.holds.active)
    return current.policy.rules == proposal.policy.rules and not lifted <= set(holds_on_arrival)
