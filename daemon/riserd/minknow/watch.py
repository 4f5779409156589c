"""Follows a position's protocol and acquisition, so that a pause is known the moment it is announced."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import grpc
from minknow_api import acquisition_pb2, acquisition_pb2_grpc, protocol_pb2, protocol_pb2_grpc

from riserd.minknow.connection import CALL_SECONDS
from riserd.retry import start_thread

# PROTOCOL_WAITING_FOR_ACQUISITION is not among these: it follows a run, while basecalling catches up.
UNDER_WAY = (
    protocol_pb2.PROTOCOL_RUNNING,
    protocol_pb2.PROTOCOL_WAITING_FOR_TEMPERATURE,
    protocol_pb2.PROTOCOL_WAITING_FOR_RESOURCE,
)


@dataclass(frozen=True)
class RunState:
    run_id: str = ""  # Empty unless a sequencing protocol is under way.
    acquisition_id: str = ""  # Empty unless a sequencing acquisition is running or paused.
    acquiring: bool = False
    sequencing: bool = False
    minknow_adaptive_sampling: bool = False  # The run was started with MinKNOW's own adaptive sampling.
    changes: int = 0  # Rises with each change, so that the state after a pause differs from that before it.


class RunWatch:
    """Keeps `state` current and sets `changed`. If the connection fails, `state.sequencing` turns false."""

    def __init__(self, channel: grpc.Channel, changed: threading.Event) -> None:
        self.state = RunState()
        self._changed = changed
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        self._latest: dict[str, Any] = {}
        protocol = protocol_pb2_grpc.ProtocolServiceStub(channel)
        acquisition = acquisition_pb2_grpc.AcquisitionServiceStub(channel)
        # Fetch the current state before watching, so that it can never overwrite a later update.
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
        run_id = protocol.run_id if protocol is not None and _is_sequencing_run(protocol) else ""
        live = acquisition is not None and (
            acquisition.config_summary.purpose == acquisition_pb2.SEQUENCING
            and acquisition.state in (acquisition_pb2.ACQUISITION_RUNNING, acquisition_pb2.ACQUISITION_PAUSED)
        )
        acquiring = live and acquisition.state == acquisition_pb2.ACQUISITION_RUNNING
        in_sequencing_phase = bool(run_id) and _phase(protocol) == protocol_pb2.PHASE_SEQUENCING
        state = RunState(
            run_id,
            acquisition_id=acquisition.run_id if live else "",
            acquiring=acquiring,
            sequencing=acquiring and in_sequencing_phase and not self._failure,
            minknow_adaptive_sampling=bool(run_id) and "--read_until" in protocol.args,
            changes=self.state.changes,
        )
        if state != self.state:
            self.state = replace(state, changes=state.changes + 1)
        self._changed.set()


def _phase(protocol: Any) -> int:
    """MinKNOW 6.1 deprecated the field `phase` in favour of the history, which 6.0 does not have."""
    return int((protocol.phase_history[-1] if protocol.phase_history else protocol).phase)


def _is_sequencing_run(protocol: Any) -> bool:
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
