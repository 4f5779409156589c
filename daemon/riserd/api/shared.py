"""What the API's services share: their view of the daemon, and how they refuse a request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import grpc

from riser_models.errors import InputError
from riser_protos.v1 import control_pb2 as api
from riserd.events import EventLog
from riserd.position import Position
from riserd.settings import Settings
from riserd.steering.manager import Conflict


class DaemonView(Protocol):
    """What a service may read. Nothing here can change a policy, and nothing waits."""

    @property
    def settings(self) -> Settings: ...

    @property
    def events(self) -> EventLog:
        """The events and alarms that belong to no position."""

    @property
    def positions(self) -> Mapping[str, Position]: ...

    @property
    def free_disk_bytes(self) -> int | None: ...

    def position_meant(self, name: str) -> str:
        """The position that a request names, or the only one. Raises InputError if that is in doubt."""

    def status(self, position: str = "") -> api.Status:
        """The status of one position, or of all."""


@contextmanager
def refusals(context: grpc.ServicerContext) -> Iterator[None]:
    """Turn the errors that a user can mend into gRPC status codes."""
    try:
        yield
    except Conflict as error:
        context.abort(grpc.StatusCode.ABORTED, str(error))
    except InputError as error:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
    except OSError as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
