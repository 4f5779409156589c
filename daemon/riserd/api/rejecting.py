"""RejectAll: the playback test, which shows that ejections reach MinKNOW. It ruins a real sample's reads."""

import time

from riser_models.errors import InputError
from riser_protos.durations import format_duration
from riser_protos.v1 import control_pb2 as api
from riserd.api.changes import change
from riserd.policy.desk import PolicyDesk, Proposal, Standing
from riserd.policy.rules import Rejection, parse

MAX_SECONDS = 3600


def reject_all(desk: PolicyDesk, request: api.RejectAllRequest) -> api.ChangeResponse:
    def edit(standing: Standing) -> Proposal:
        revision, seconds = standing.revision, request.duration_seconds
        if seconds == 0:
            if not revision.policy.rejection:
                raise InputError("reject-all is not on")
            return Proposal(standing.policy, "stop reject-all")
        if not 0 < seconds <= MAX_SECONDS:
            raise InputError(f"reject-all lasts at most {format_duration(MAX_SECONDS)}")
        if not revision.run_id:
            raise InputError("no run is going on, and reject-all never waits for one")
        if request.run_id != revision.run_id:
            raise InputError(f"reject-all was not confirmed for the run that is going on, {revision.run_id}")
        if holds := standing.policy.holds.standing:
            raise InputError(f"{holds[0].group or 'every group'} is {holds[0].describe()}; resume it first")
        rejection = parse(
            Rejection, {"channels": request.channels or "all", "ends_at": time.time() + seconds}
        )
        summary = f"reject every read for {format_duration(seconds)} on {rejection.channels}"
        return Proposal(standing.policy.but(rejection=rejection), summary)

    return change(desk, request, edit)
