"""The part of MinKNOW's API that adaptive sampling clients use. Other calls answer UNIMPLEMENTED."""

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

from riser_sim import run_info
from riser_sim.live_reads import LiveStream
from riser_sim.position import Position
from riser_sim.read_classes import class_names
from riser_sim.records import UserMessage
from riser_sim.server import Context, RefusalError, Service, Watched


@dataclass
class ManagerService:
    """`listing` holds a FlowCellPosition message for each name."""

    listing: Watched[dict[str, Any]]
    token_path: Path
    hangs: bool = False  # Requests for the token's path get no answer.
    protos = manager_pb2

    def get_version_info(self, request: Any, context: Context) -> Any:
        return run_info.version_info()

    def local_authentication_token_path(self, request: Any, context: Context) -> Any:
        while self.hangs and context.is_active():
            time.sleep(0.01)
        return manager_pb2.LocalAuthenticationTokenPathResponse(path=str(self.token_path))

    def flow_cell_positions(self, request: Any, context: Context) -> Iterator[Any]:
        positions = self.listing.value or {}
        yield manager_pb2.FlowCellPositionsResponse(total_count=len(positions), positions=positions.values())

    def watch_flow_cell_positions(self, request: Any, context: Context) -> Iterator[Any]:
        known: dict[str, Any] = {}
        for listed in self.listing.watch(context):
            yield manager_pb2.WatchFlowCellPositionsResponse(
                additions=[entry for name, entry in listed.items() if name not in known],
                changes=[entry for name, entry in listed.items() if known.get(name, entry) != entry],
                removals=known.keys() - listed.keys(),
            )
            known = listed


@dataclass
class _PositionService:
    position: Position

    def _current(self, watched: Watched[Any]) -> Any:
        latest = watched.value
        if latest is None or latest.HasField("end_time"):
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "nothing is running")
        return latest

    def _latest(self, watched: Watched[Any], run_id: str) -> Any:
        latest = watched.value
        if latest is None:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "nothing has run yet")
        if run_id not in ("", latest.run_id):
            raise RefusalError(grpc.StatusCode.INVALID_ARGUMENT, "the simulator knows only the latest run")
        return latest


class InstanceService(_PositionService):
    protos = instance_pb2

    def get_version_info(self, request: Any, context: Context) -> Any:
        return run_info.version_info()


class DeviceService(_PositionService):
    protos = device_pb2

    def get_device_info(self, request: Any, context: Context) -> Any:
        return self.position.device_info

    def get_flow_cell_info(self, request: Any, context: Context) -> Any:
        return run_info.flow_cell_info(self.position.flow_cell)

    def get_sample_rate(self, request: Any, context: Context) -> Any:
        return device_pb2.GetSampleRateResponse(sample_rate=self.position.sample_rate_hz)

    def get_calibration(self, request: Any, context: Context) -> Any:
        flow_cell = self.position.flow_cell
        if not 1 <= request.first_channel <= request.last_channel <= flow_cell.channels:
            raise RefusalError(
                grpc.StatusCode.INVALID_ARGUMENT, f"channels must lie within 1-{flow_cell.channels}"
            )
        offsets = flow_cell.offsets[request.first_channel - 1 : request.last_channel]
        calibrated = not self.position.settings.calibration_missing
        channels = np.arange(request.first_channel, request.last_channel + 1)
        valid = channels > self.position.settings.invalid_calibration_share * flow_cell.channels
        return device_pb2.GetCalibrationResponse(
            digitisation=flow_cell.digitisation,
            offsets=(offsets * calibrated).tolist(),
            pa_ranges=(valid * flow_cell.digitisation * (flow_cell.scale if calibrated else 1)).tolist(),
            has_calibration=calibrated,
        )

    def get_channels_layout(self, request: Any, context: Context) -> Any:
        flow_cell, layout = self.position.flow_cell, device_pb2.GetChannelsLayoutResponse()
        for channel in range(1, flow_cell.channels + 1):
            column, row = flow_cell.place(channel)
            wells = [{"id": well + 1, "phys_x": column, "phys_y": row} for well in range(flow_cell.wells)]
            layout.channel_records.add(id=channel, name=str(channel), mux_records=wells)
        return layout


class AnalysisConfigurationService(_PositionService):
    protos = analysis_configuration_pb2

    def get_analysis_configuration(self, request: Any, context: Context) -> Any:
        return analysis_configuration_pb2.AnalysisConfiguration(
            read_detection={"break_reads_after_seconds": {"value": self.position.settings.chunk_seconds}}
        )

    def get_read_classifications(self, request: Any, context: Context) -> Any:
        return analysis_configuration_pb2.GetReadClassificationsResponse(
            read_classifications=class_names(self.position.settings.read_classes)
        )


class ProtocolService(_PositionService):
    protos = protocol_pb2

    def get_current_protocol_run(self, request: Any, context: Context) -> Any:
        return self._current(self.position.protocol_run)

    def get_run_info(self, request: Any, context: Context) -> Any:
        return self._latest(self.position.protocol_run, request.run_id)

    def watch_current_protocol_run(self, request: Any, context: Context) -> Iterator[Any]:
        return self.position.protocol_run.watch(context, skip_first=lambda run: run.HasField("end_time"))

    def pause_protocol(self, request: Any, context: Context) -> Any:
        self.position.pause()
        return protocol_pb2.PauseProtocolResponse()

    def resume_protocol(self, request: Any, context: Context) -> Any:
        self.position.resume()
        return protocol_pb2.ResumeProtocolResponse()

    def trigger_mux_scan(self, request: Any, context: Context) -> Any:
        self.position.scan_pores()
        return protocol_pb2.TriggerMuxScanResponse()

    def stop_protocol(self, request: Any, context: Context) -> Any:
        self.position.stop_run()
        return protocol_pb2.StopProtocolResponse()


class AcquisitionService(_PositionService):
    protos = acquisition_pb2

    def get_current_acquisition_run(self, request: Any, context: Context) -> Any:
        return self._current(self.position.acquisition_run)

    def get_acquisition_info(self, request: Any, context: Context) -> Any:
        return self._latest(self.position.acquisition_run, request.run_id)

    def watch_current_acquisition_run(self, request: Any, context: Context) -> Iterator[Any]:
        return self.position.acquisition_run.watch(context, skip_first=lambda run: run.HasField("end_time"))

    def current_status(self, request: Any, context: Context) -> Any:
        return acquisition_pb2.CurrentStatusResponse(
            status="PROCESSING" if self.position.running else "READY"
        )

    def get_progress(self, request: Any, context: Context) -> Any:
        samples = self.position.present_sample
        return acquisition_pb2.GetProgressResponse(
            raw_per_channel={"acquired": samples, "processed": samples}
        )


class LogService(_PositionService):
    protos = log_pb2

    def send_user_message(self, request: Any, context: Context) -> Any:
        severity = log_pb2.Severity.Name(request.severity).removeprefix("MESSAGE_SEVERITY_")
        self.position.records.messages.append(
            [UserMessage(severity, request.user_message, self.position.name)]
        )
        return log_pb2.SendUserMessageResponse()


class DataService(_PositionService):
    protos = data_pb2

    def get_data_types(self, request: Any, context: Context) -> Any:
        return data_pb2.GetDataTypesResponse(
            uncalibrated_signal={"type": "SIGNED_INTEGER", "size": 2},
            calibrated_signal={"type": "FLOATING_POINT", "size": 4},
            bias_voltages={"type": "SIGNED_INTEGER", "size": 2},
        )

    def record_adaptive_sampling_information(self, request: Any, context: Context) -> Any:
        return data_pb2.RecordAdaptiveSamplingInformationResponse()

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

    def _listen(self, stream: LiveStream, requests: Iterator[Any]) -> None:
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


def position_services(position: Position) -> list[Service]:
    return [
        InstanceService(position),
        DeviceService(position),
        AnalysisConfigurationService(position),
        ProtocolService(position),
        AcquisitionService(position),
        LogService(position),
        DataService(position),
    ]
