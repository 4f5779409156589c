"""The part of MinKNOW's API that adaptive sampling clients use. Other calls answer UNIMPLEMENTED.

Each public method answers the call of the same name, with a message or with a dictionary of its fields.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from minknow_api import (
    acquisition_pb2,
    analysis_configuration_pb2,
    data_pb2,
    device_pb2,
    instance_pb2,
    log_pb2,
    manager_pb2,
    protocol_pb2,
)

from riser_sim.live_reads import ClientStream, requested_channels
from riser_sim.position import Position
from riser_sim.read_classes import class_names
from riser_sim.records import UserMessage
from riser_sim.server import Context, RefusalError, Watched

VERSION_INFO = {
    "minknow": {"major": 6, "minor": 10, "patch": 3, "full": "6.10.3"},
    "distribution_version": "simulated",
    "distribution_status": "STABLE",
}


@dataclass
class ManagerService:
    listing: Watched[dict[str, Any]]  # The fields of a FlowCellPosition message, for each position's name.
    token_path: Path
    hangs: bool = False  # Requests for the token's path get no answer.
    protos = (manager_pb2,)

    def get_version_info(self, request: Any, context: Context) -> Any:
        return VERSION_INFO

    def local_authentication_token_path(self, request: Any, context: Context) -> Any:
        while self.hangs and context.is_active():
            time.sleep(0.01)
        return {"path": str(self.token_path)}

    def flow_cell_positions(self, request: Any, context: Context) -> Iterator[Any]:
        positions = self.listing.value or {}
        yield {"total_count": len(positions), "positions": positions.values()}

    def watch_flow_cell_positions(self, request: Any, context: Context) -> Iterator[Any]:
        known: dict[str, Any] = {}
        for listed in self.listing.watch(context):
            yield {
                "additions": [entry for name, entry in listed.items() if name not in known],
                "changes": [entry for name, entry in listed.items() if known.get(name, entry) != entry],
                "removals": known.keys() - listed.keys(),
            }
            known = listed


@dataclass
class PositionService:
    position: Position
    protos = (
        instance_pb2,
        device_pb2,
        analysis_configuration_pb2,
        protocol_pb2,
        acquisition_pb2,
        log_pb2,
        data_pb2,
    )

    def get_version_info(self, request: Any, context: Context) -> Any:
        return VERSION_INFO

    def get_device_info(self, request: Any, context: Context) -> Any:
        return self.position.device_info

    def get_flow_cell_info(self, request: Any, context: Context) -> Any:
        return self.position.flow_cell.info

    def get_sample_rate(self, request: Any, context: Context) -> Any:
        return {"sample_rate": self.position.sample_rate_hz}

    def get_calibration(self, request: Any, context: Context) -> Any:
        flow_cell, settings = self.position.flow_cell, self.position.settings
        channels = np.array(requested_channels(request, flow_cell.channels))
        valid = channels > settings.invalid_calibration_share * flow_cell.channels
        calibrated = not settings.calibration_missing
        return {
            "digitisation": flow_cell.digitisation,
            "offsets": (flow_cell.offsets[channels - 1] * calibrated).tolist(),
            "pa_ranges": (valid * flow_cell.digitisation * (flow_cell.scale if calibrated else 1)).tolist(),
            "has_calibration": calibrated,
        }

    def get_channels_layout(self, request: Any, context: Context) -> Any:
        flow_cell, records = self.position.flow_cell, []
        for channel in range(1, flow_cell.channels + 1):
            column, row = flow_cell.column_and_row(channel)
            wells = [{"id": well + 1, "phys_x": column, "phys_y": row} for well in range(flow_cell.wells)]
            records.append({"id": channel, "name": str(channel), "mux_records": wells})
        return {"channel_records": records}

    def get_analysis_configuration(self, request: Any, context: Context) -> Any:
        return {
            "read_detection": {"break_reads_after_seconds": {"value": self.position.settings.chunk_seconds}}
        }

    def get_read_classifications(self, request: Any, context: Context) -> Any:
        return {"read_classifications": class_names(self.position.settings.read_classes)}

    def get_current_protocol_run(self, request: Any, context: Context) -> Any:
        return _current(self.position.protocol_run.value)

    def get_run_info(self, request: Any, context: Context) -> Any:
        return _latest(self.position.protocol_run.value, request.run_id)

    def watch_current_protocol_run(self, request: Any, context: Context) -> Iterator[Any]:
        return self.position.protocol_run.watch(context, skip_first=_has_ended)

    def pause_protocol(self, request: Any, context: Context) -> None:
        self.position.pause()

    def resume_protocol(self, request: Any, context: Context) -> None:
        self.position.resume()

    def trigger_mux_scan(self, request: Any, context: Context) -> None:
        self.position.scan_pores()

    def stop_protocol(self, request: Any, context: Context) -> None:
        self.position.stop_run()

    def get_current_acquisition_run(self, request: Any, context: Context) -> Any:
        return _current(self.position.acquisition_run.value)

    def get_acquisition_info(self, request: Any, context: Context) -> Any:
        return _latest(self.position.acquisition_run.value, request.run_id)

    def watch_current_acquisition_run(self, request: Any, context: Context) -> Iterator[Any]:
        return self.position.acquisition_run.watch(context, skip_first=_has_ended)

    def current_status(self, request: Any, context: Context) -> Any:
        return {"status": "PROCESSING" if self.position.running else "READY"}

    def get_progress(self, request: Any, context: Context) -> Any:
        samples = self.position.present_sample
        return {"raw_per_channel": {"acquired": samples, "processed": samples}}

    def send_user_message(self, request: Any, context: Context) -> None:
        severity = log_pb2.Severity.Name(request.severity).removeprefix("MESSAGE_SEVERITY_")
        self.position.records.messages.append(
            [UserMessage(severity, request.user_message, self.position.name)]
        )

    def get_data_types(self, request: Any, context: Context) -> Any:
        int16, float32 = {"type": "SIGNED_INTEGER", "size": 2}, {"type": "FLOATING_POINT", "size": 4}
        return {"uncalibrated_signal": int16, "calibrated_signal": float32, "bias_voltages": int16}

    def record_adaptive_sampling_information(self, request: Any, context: Context) -> None:
        """Accepted and ignored."""

    def get_live_reads(self, requests: Iterator[Any], context: Context) -> Iterator[Any]:
        first = next(requests, None)
        if first is None or not first.HasField("setup"):
            raise RefusalError(grpc.StatusCode.INVALID_ARGUMENT, "the first request must be a setup")
        stream = self.position.open_stream(first.setup)

        def hang_up() -> None:
            self.position.close_stream(stream, RefusalError(grpc.StatusCode.CANCELLED, "the client has left"))

        if not context.add_callback(hang_up):
            hang_up()
        threading.Thread(target=self._listen, args=(stream, requests), daemon=True).start()
        return iter(stream)

    def _listen(self, stream: ClientStream, requests: Iterator[Any]) -> None:
        with contextlib.suppress(grpc.RpcError):  # The client has left, which `hang_up` deals with.
            try:
                for request in requests:
                    if request.HasField("setup"):
                        stream.configure(request.setup)
                    elif all(action.WhichOneof("action") for action in request.actions.actions):
                        self.position.act(stream, request.actions.actions)
                    else:
                        details = "an action must be either unblock or stop_further_data"
                        raise RefusalError(grpc.StatusCode.INVALID_ARGUMENT, details)
            except RefusalError as refusal:
                self.position.close_stream(stream, refusal)


def _has_ended(run: Any) -> bool:
    return bool(run.HasField("end_time"))


def _current(run: Any) -> Any:
    if run is None or _has_ended(run):
        raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "nothing is running")
    return run


def _latest(run: Any, run_id: str) -> Any:
    if run is None:
        raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "nothing has run yet")
    if run_id not in ("", run.run_id):
        raise RefusalError(grpc.StatusCode.INVALID_ARGUMENT, "the simulator knows only the latest run")
    return run
