"""Pause and Resume."""

from riser_models.errors import InputError
from riser_protos.v1 import control_pb2 as api
from riserd.api.changes import change, group_names, one_line
from riserd.policy.desk import PolicyDesk, Proposal, Standing
from riserd.policy.holds import EVERY_GROUP, Hold


def pause(desk: PolicyDesk, request: api.PauseRequest) -> api.ChangeResponse:
    reason = one_line("reason", request.reason)

    def edit(standing: Standing) -> Proposal:
        policy, names = standing.policy, group_names(standing.policy, request.groups)
        why = reason or f"by {request.author or 'unknown'}"
        holds = policy.holds.adding(*(Hold(group=name, reason=why) for name in names or [EVERY_GROUP]))
        summary = f"pause {', '.join(names) or 'every group'}{f': {reason}' if reason else ''}"
        return Proposal(policy.but(holds=holds), summary)

    return change(desk, request, edit)


def resume(desk: PolicyDesk, request: api.ResumeRequest) -> api.ChangeResponse:
    def edit(standing: Standing) -> Proposal:
        policy, names = standing.policy, group_names(standing.policy, request.groups)
        whom = ", ".join(names) or "every group"
        if names and (over_all := policy.holds.on(EVERY_GROUP)):
            raise InputError(f"every group is {over_all[0].describe()}; resume without naming a group")
        holds = [hold for hold in policy.holds.standing if not names or hold.group in names]
        if not holds:
            raise InputError(f"{whom} is not paused" if names else "nothing is paused")
        # Someone who ends a pause may not know that a guard has tripped as well.
        lifted = [hold for hold in holds if not hold.guard] or holds
        overrides = [f"the guard {one.guard} on {one.group or 'every group'}" for one in lifted if one.guard]
        return Proposal(
            policy.but(holds=policy.holds.lifting(lifted)),
            f"resume {whom}" + (f", overriding {' and '.join(overrides)}" if overrides else ""),
            warnings=[
                f"{hold.group or 'every group'} is still {hold.describe()}; resume again to override it"
                for hold in holds
                if hold not in lifted
            ],
        )

    return change(desk, request, edit)
