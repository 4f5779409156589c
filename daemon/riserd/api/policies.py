"""The requests that concern a policy as a whole: its file, its history, its schedule and its next run."""

import time

from riser_models.errors import InputError
from riser_protos.v1 import control_pb2 as api
from riserd.api.changes import change
from riserd.api.messages import policy_message
from riserd.policy.desk import PolicyDesk, Proposal, Standing
from riserd.policy.edits import with_rules
from riserd.policy.files import read_policy, write_policy
from riserd.policy.rules import Policy
from riserd.policy.schedule import without_due_steps
from riserd.policy.store import Revision

DEFAULT_HISTORY = 20
MAX_HISTORY = 1000


def apply(desk: PolicyDesk, request: api.ApplyRequest) -> api.ChangeResponse:
    stated = read_policy(request.toml)

    def edit(standing: Standing) -> Proposal:
        policy = with_rules(stated.but(rules=()), stated.rules, standing.cell)
        if len(policy.rules) < len(stated.rules):
            lost = next((rule for rule in stated.rules if rule not in policy.rules), stated.rules[0])
            raise InputError(f"later groups leave no channel to {lost.name}; put the widest group first")
        if policy.carry_over and not (standing.revision.run_id or standing.policy.carry_over):
            raise InputError(
                "carry_over is for a run that is going on; this policy is for the next run anyway"
            )
        steps = f"; {len(policy.steps)} scheduled" if policy.steps else ""
        summary = f"apply {', '.join(rule.describe() for rule in policy.rules) or 'no target'}{steps}"
        return Proposal(policy.but(holds=standing.policy.holds, whole=True), summary, policy.all_rules)

    return change(desk, request, edit, amends=False)


def get_policy(desk: PolicyDesk, request: api.GetPolicyRequest) -> api.PolicyFile:
    revision = desk.current(request.position)
    if request.HasField("revision"):
        revision = _numbered(desk, revision, request.revision)
    return api.PolicyFile(policy=policy_message(revision), toml=write_policy(revision))


def get_history(desk: PolicyDesk, request: api.GetHistoryRequest) -> api.History:
    if request.limit > MAX_HISTORY:
        raise InputError(f"ask for at most {MAX_HISTORY} revisions at a time")
    below = request.before_revision if request.HasField("before_revision") else 2**32
    history = api.History()
    for row in desk.store.history(
        desk.position_meant(request.position), below, request.limit or DEFAULT_HISTORY
    ):
        history.entries.add(
            revision=row["number"],
            run_id=row["run_id"],
            author=row["author"],
            changed_at=row["changed_at"],
            summary=f"{row['summary']}, because {row['refusal']}" if row["refusal"] else row["summary"],
        )
    return history


def rollback(desk: PolicyDesk, request: api.RollbackRequest) -> api.ChangeResponse:
    def edit(standing: Standing) -> Proposal:
        now, earlier = standing.policy, standing.revision

        def restored(revision: Revision) -> Policy:
            return revision.policy.but(
                holds=now.holds, carry_over=now.carry_over, rejection=None, whole=now.whole
            )

        if request.HasField("revision"):
            earlier = _numbered(desk, earlier, request.revision)
            if earlier.run_id != standing.revision.run_id:
                raise InputError(
                    f"revision {earlier.number} belongs to another run; "
                    f"to use it here, save riserctl show --revision {earlier.number} and apply that"
                )
        else:
            while restored(earlier) == now:
                if not earlier.number:
                    raise InputError("this run has no earlier policy to go back to")
                earlier = desk.store.before(earlier)
        # A step that has been taken would at once be taken again.
        policy = without_due_steps(restored(earlier), time.time(), standing.reads)
        policy = with_rules(policy.but(rules=()), policy.rules, standing.cell)
        return Proposal(policy, f"roll back to revision {earlier.number}", policy.rules)

    return change(desk, request, edit)


def clear_schedule(desk: PolicyDesk, request: api.ClearScheduleRequest) -> api.ChangeResponse:
    def edit(standing: Standing) -> Proposal:
        if not standing.policy.steps:
            raise InputError("no step is scheduled")
        return Proposal(standing.policy.but(steps=()), "clear the schedule")

    return change(desk, request, edit)


def set_carry_over(desk: PolicyDesk, request: api.SetCarryOverRequest) -> api.ChangeResponse:
    def edit(standing: Standing) -> Proposal:
        policy, running = standing.policy, bool(standing.revision.run_id)
        if request.carry_over:
            if not running:
                raise InputError("no run is going on; a target that is set now goes to the next run anyway")
            return Proposal(policy.but(carry_over=True), "carry the policy over to the next run")
        if not policy.carry_over:
            raise InputError("the policy is not set to carry over")
        return Proposal(policy.but(carry_over=False) if running else Policy(whole=True), "carry nothing over")

    return change(desk, request, edit)


def _numbered(desk: PolicyDesk, current: Revision, number: int) -> Revision:
    return (
        desk.store.numbered(current.position, number)
        if number
        else Revision(0, current.position, current.run_id)
    )
