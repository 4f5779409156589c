"""Makes the changes that time limits and scheduled steps call for."""

import threading
import time
from contextlib import suppress

from riser_models.errors import InputError
from riserd.policy import schedule
from riserd.policy.rules import EVERY_GROUP, Hold
from riserd.retry import explain
from riserd.steering.manager import ChangeRequest, Conflict, Current, PolicyManager, Proposal
from riserd.steering.recovery import DAEMON_AUTHOR

TICK_SECONDS = 0.25
UNTIL_STEP_IS_TAKEN = Hold(
    group=EVERY_GROUP, guard="schedule", reason="a step is due but could not be stored; riserd keeps trying"
)


def keep_schedules(policies: PolicyManager, stopping: threading.Event) -> None:
    while not stopping.wait(TICK_SECONDS):
        for current in map(policies.current, policies.every_position()):
            if current.run:
                try:
                    with suppress(Conflict):  # Another change came first. The next tick looks again.
                        make_due_changes(policies, current)
                except Exception as error:
                    message = f"the schedule cannot be kept: {explain(error)}"
                    current.run.events.alarm("schedule", message, transient=True)


def make_due_changes(policies: PolicyManager, current: Current) -> None:
    """If a step cannot be taken, every group is stopped: the user no longer wants the rule before it."""
    policy, now = current.policy, time.time()
    reads = current.reads if any(step.at_reads for step in policy.steps) else 0
    if not schedule.is_due(policy, now, reads):
        return
    request = ChangeRequest(current.revision.position, DAEMON_AUTHOR, current.revision.number, by_user=False)
    other_holds = tuple(hold for hold in policy.holds.active if hold != UNTIL_STEP_IS_TAKEN)
    policy = policy.but(holds=policy.holds.but(active=other_holds))
    try:
        advanced, happened = schedule.advanced(policy, current.cell, now, reads)
        policies.change(request, lambda _: Proposal(advanced, "; ".join(happened)))
    except Conflict:
        raise
    except InputError as refusal:
        reason = f"a scheduled step could not be taken: {refusal}"
        holds = policy.holds.adding(Hold(group=EVERY_GROUP, guard="schedule", reason=reason))
        stopped = schedule.without_due_steps(policy, now, reads).but(holds=holds, rejection=None)
        policies.pause(request, lambda _: Proposal(stopped, reason))
    except Exception:
        # The loop itself stops a rule when its time is up, but it does not count reads.
        held = current.policy.but(holds=current.policy.holds.adding(UNTIL_STEP_IS_TAKEN))
        if held != current.policy and any(step.at_reads and step.is_due(now, reads) for step in policy.steps):
            policies.pause(request, lambda _: Proposal(held, UNTIL_STEP_IS_TAKEN.describe()))
        raise
