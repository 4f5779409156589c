"""Follows a position's protocol and acquisition, so that a pause is known the moment it is announced."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from minknow_api import acquisition_pb2, acquisition_pb2_grpc, protocol_pb2, protocol_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS
from riserd.retry import start_thread

UNDER_WAY = (
    protocol_pb2.PROTOCOL_RUNNING,
    protocol_pb2.PROTOCOL_WAITING_FOR_TEMPERATURE,
    protocol_pb2.PROTOCOL_WAITING_FOR_ACQUISITION,
    protocol_pb2.PROTOCOL_WAITING_FOR_RESOURCE,
)


@dataclass(frozen=True)
class RunState:
    run_id: str = ""  # Empty unless a sequencing protocol is under way.
    acquisition_id: str = ""  # Empty unless a sequencing acquisition is running or paused.
    acquiring: bool = False
    sequencing: bool = False
    changes: int = 0  # Tells the time after a pause from the time before it.


class RunWatch:
    """`state` is always current. If a watch fails, it says that nothing is sequencing."""

    def __init__(self, channel: grpc.Channel, changed: threading.Event) -> None:
        self.state = RunState()
        self._changed = changed
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        self._latest: dict[str, Any] = {}
        protocol = protocol_pb2_grpc.ProtocolServiceStub(channel)
        acquisition = acquisition_pb2_grpc.AcquisitionServiceStub(channel)
        # The present is fetched first, so that it can never overwrite a later update.
        self._latest["protocol"] = _current(
            protocol.get_current_protocol_run, protocol_pb2.GetCurrentProtocolRunRequest()
        )
        self._latest["acquisition"] = _current(
            acquisition.get_current_acquisition_run, acquisition_pb2.GetCurrentAcquisitionRunRequest()
        )
        self._publish()
        watches = {
            "protocol": protocol.watch_current_protocol_run(protocol_pb2.WatchCurrentProtocolRunRequest()),
            "acquisition": acquisition.watch_current_acquisition_run(
                acquisition_pb2.WatchCurrentAcquisitionRunRequest()
            ),
        }
        for subject, updates in watches.items():
            start_thread(f"watch-{subject}", partial(self._follow, subject, updates))

    def raise_if_broken(self) -> None:
        if self._failure:
            raise self._failure

    def _follow(self, subject: str, updates: Any) -> None:
        """Ends when the channel closes."""
        failure: Exception = ConnectionError(f"MinKNOW stopped reporting on the {subject}")
        try:
            for update in updates:
                with self._lock:
                    self._latest[subject] = update
                    self._publish()
        except Exception as error:
            failure = error
        with self._lock:
            self._failure = failure
            self._publish()

    def _publish(self) -> None:
        protocol, acquisition = self._latest["protocol"], self._latest["acquisition"]
        run_id = protocol.run_id if protocol is not None and _sequences(protocol) else ""
        live = acquisition is not None and (
            acquisition.config_summary.purpose == acquisition_pb2.SEQUENCING
            and acquisition.state in (acquisition_pb2.ACQUISITION_RUNNING, acquisition_pb2.ACQUISITION_PAUSED)
        )
        acquisition_id = acquisition.run_id if live else ""
        acquiring = live and acquisition.state == acquisition_pb2.ACQUISITION_RUNNING
        sequencing = (
            bool(run_id and acquiring)
            and protocol.phase == protocol_pb2.PHASE_SEQUENCING
            and not self._failure
        )
        state = partial(RunState, run_id, acquisition_id, acquiring, sequencing)
        if state(self.state.changes) != self.state:
            self.state = state(self.state.changes + 1)
        self._changed.set()


def _sequences(protocol: Any) -> bool:
    """A flow cell check is a protocol too, and must not use up a policy that waits for the sample."""
    tags = protocol.meta_info.tags
    experiment = tags["experiment type"].string_value if "experiment type" in tags else "sequencing"
    return protocol.state in UNDER_WAY and "sequencing" in experiment.lower()


def _current(fetch: Callable[..., Any], request: Any) -> Any:
    try:
        return fetch(request, timeout=CALL_SECONDS)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.FAILED_PRECONDITION:  # Nothing is running.
            return None
        raise
