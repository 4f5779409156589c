"""The daemon's status, for GetStatus and for gRPC's standard health service. It waits for nothing."""

from collections.abc import Sequence
from importlib.metadata import version

from grpc_health.v1 import health, health_pb2

from riser_protos.v1 import control_pb2 as api
from riserd.api.messages import group_message, policy_message
from riserd.events import EventLog
from riserd.position import Position
from riserd.steering.manager import PolicyManager

VERSION = version("riserd")


def status_message(
    positions: Sequence[Position], policies: PolicyManager, events: EventLog, connected: bool, name: str
) -> api.Status:
    """Of the position named, or of all if `name` is empty."""
    name = name and policies.position_meant(name)
    shown = [position for position in positions if name in ("", position.info.name)]
    reference = policies.reference
    status = api.Status(
        revision=policies.newest_number,
        version=VERSION,
        minknow_connected=connected,
        alarms=_alarms(events),
        reference=api.Reference(state=reference.state, description=reference.description),
        positions=map(_position, shown),
        waiting=[policy_message(one) for one in policies.waiting() if name in ("", one.position)],
    )
    alarmed = any(holder.alarms for holder in status.positions) or bool(status.alarms)
    status.healthy = connected and not alarmed and not any(position.connecting for position in shown)
    return status


def _alarms(events: EventLog) -> list[api.Alarm]:
    return [api.Alarm(kind=alarm.kind, message=alarm.message, since=alarm.at) for alarm in events.alarms()]


def _position(position: Position) -> api.PositionStatus:
    status = api.PositionStatus(
        name=position.info.name,
        state=position.state,
        simulated=position.info.simulated,
        alarms=_alarms(position.events),
    )
    run = position.run
    if run is None:
        return status
    info, plan = run.info, run.plan
    groups = plan.groups_with_channels() if plan else []
    status.MergeFrom(
        api.PositionStatus(
            run=api.Run(
                run_id=info.run_id,
                kit=info.kit.name if info.kit else "",
                flow_cell_id=info.flow_cell_id,
                channel_count=info.channel_count,
                journal=str(run.journal.path),
            ),
            policy=None if run.ended else policy_message(run.revision),
            groups=[group_message(group, count, run.gauges.gates) for group, count in groups],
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


class HealthService:
    """Reports the daemon's health under the name "", and each position's under its own.

    The Control service is always reported as serving.
    """

    def __init__(self) -> None:
        self.servicer = health.HealthServicer()
        self._published: dict[str, bool] = {}
        self._publish({"": False, api.DESCRIPTOR.services_by_name["Control"].full_name: True})

    def update(self, status: api.Status) -> None:
        healthy = {one.name: not one.alarms and one.state != "disconnected" for one in status.positions}
        self._publish(healthy | {"": status.healthy})

    def _publish(self, healthy: dict[str, bool]) -> None:
        answers = health_pb2.HealthCheckResponse
        for name, serving in healthy.items() - self._published.items():  # Each `set` wakes every watcher.
            self.servicer.set(name, answers.SERVING if serving else answers.NOT_SERVING)
        self._published |= healthy
