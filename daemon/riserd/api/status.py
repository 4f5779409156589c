"""GetStatus. It waits for neither the loop nor a change of policy."""

from importlib.metadata import version
from typing import TYPE_CHECKING

from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_messages, policy_message
from riserd.events import Events
from riserd.position import Position

if TYPE_CHECKING:
    from riserd.daemon import Daemon

VERSION = version("riserd")


def get_status(daemon: "Daemon", request: api.GetStatusRequest) -> api.Status:
    wanted = request.position and daemon.desk.position_meant(request.position)
    store = daemon.desk.store
    status = api.Status(
        revision=store.newest_number,
        version=VERSION,
        minknow_connected=daemon.connected,
        alarms=_alarms(daemon.events),
        positions=[_position(one) for name, one in sorted(daemon.positions.items()) if wanted in ("", name)],
        waiting=[policy_message(one) for name, one in daemon.desk.waiting().items() if wanted in ("", name)],
    )
    alarmed = any(position.alarms for position in status.positions) or bool(status.alarms)
    status.healthy = status.minknow_connected and not alarmed
    return status


def _alarms(events: Events) -> list[api.Alarm]:
    return [api.Alarm(kind=alarm.kind, message=alarm.message, since=alarm.at) for alarm in events.alarms()]


def _position(position: Position) -> api.PositionStatus:
    status = api.PositionStatus(
        name=position.facts.name,
        state=position.state,
        simulated=position.facts.simulated,
        alarms=_alarms(position.events),
    )
    run = position.run
    if run is None:
        return status
    facts, plan = run.facts, run.plan
    status.MergeFrom(
        api.PositionStatus(
            run=api.Run(
                run_id=facts.run_id,
                kit=facts.kit.name if facts.kit else "",
                flow_cell_id=facts.flow_cell_id,
                channel_count=facts.channel_count,
                journal=str(run.journal.path),
            ),
            policy=None if run.ended else policy_message(run.revision),
            groups=group_messages(plan),
            last_chunk_at=run.gauges.last_chunk_at,
            last_ejection_at=run.gauges.last_ejection_at,
            chunks_handled=run.gauges.chunks_handled,
        )
    )
    for model in plan.models if plan else ():
        runtime = model.runtime
        status.models.add(
            name=model.bundle.manifest.name, device=runtime.device, device_reason=runtime.reason
        )
    return status
