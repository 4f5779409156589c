"""The standard gRPC health service."""

from grpc_health.v1 import health, health_pb2

from riser_protos.v1 import control_pb2 as api

CONTROL = api.DESCRIPTOR.services_by_name["Control"].full_name


class Probes:
    """The empty name serves while no alarm stands, a position while it has none, and Control always."""

    def __init__(self) -> None:
        self.servicer = health.HealthServicer()
        self._told: dict[str, bool] = {}
        self._tell({"": False, CONTROL: True})

    def update(self, status: api.Status) -> None:
        well = {one.name: not one.alarms and one.state != "disconnected" for one in status.positions}
        self._tell(well | {"": status.healthy})

    def _tell(self, well: dict[str, bool]) -> None:
        answers = health_pb2.HealthCheckResponse
        for name, serving in well.items() - self._told.items():  # Each telling reaches every watcher.
            self.servicer.set(name, answers.SERVING if serving else answers.NOT_SERVING)
        self._told |= well
