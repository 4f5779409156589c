"""Questions to one position of MinKNOW, each with a deadline."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import grpc
import numpy as np
from minknow_api import (
    acquisition_pb2,
    acquisition_pb2_grpc,
    analysis_configuration_pb2,
    analysis_configuration_pb2_grpc,
    data_pb2,
    data_pb2_grpc,
    device_pb2,
    device_pb2_grpc,
    log_pb2,
    log_pb2_grpc,
    protocol_pb2,
    protocol_pb2_grpc,
)

from riser_models.errors import InputError
from riser_models.kits import identify_kit, kit_named
from riser_models.signal_files.reads import SYNTHETIC_TAG
from riserd.events import Event
from riserd.minknow.connection import CALL_SECONDS
from riserd.run_info import ChannelCalibration, PositionInfo, RunInfo


class Queries:
    def __init__(self, channel: grpc.Channel) -> None:
        self.data = data_pb2_grpc.DataServiceStub(channel)
        self._acquisition = acquisition_pb2_grpc.AcquisitionServiceStub(channel)
        self._analysis = analysis_configuration_pb2_grpc.AnalysisConfigurationServiceStub(channel)
        self._device = device_pb2_grpc.DeviceServiceStub(channel)
        self._log = log_pb2_grpc.LogServiceStub(channel)
        self._protocol = protocol_pb2_grpc.ProtocolServiceStub(channel)

    def run_info(self, position: PositionInfo, configured_kit: str | None = None) -> RunInfo:
        """`configured_kit` replaces any other direct RNA kit, and stands in where the run names no kit."""
        run = _ask(self._protocol.get_current_protocol_run, protocol_pb2.GetCurrentProtocolRunRequest())
        cell = _ask(self._device.get_flow_cell_info, device_pb2.GetFlowCellInfoRequest())
        if not cell.channel_count:
            raise InputError("MinKNOW reports a flow cell with no channels")
        named = _named_kits(run)
        # The flow cell's type counts only if the run names no kit, since an RNA flow cell can run a DNA kit.
        kit = found = identify_kit(
            *named or (run.protocol_id, cell.product_code, cell.user_specified_product_code)
        )
        if configured_kit and (found or not named):
            kit = kit_named(configured_kit)
        barcodes = run.user_info.barcode_user_info
        return RunInfo(
            position=position.name,
            run_id=run.run_id,
            kit=kit,
            stated_kit=(found.name if found else "no kit") if kit != found else "",
            barcode_aliases=tuple((one.alias, one.barcode_name) for one in barcodes if one.alias),
            channel_count=cell.channel_count,
            simulated=position.simulated,
            protocol_id=run.protocol_id,
            flow_cell_id=cell.flow_cell_id or cell.user_specified_flow_cell_id,
            sample_id=run.user_info.sample_id.value,
            synthetic=SYNTHETIC_TAG in run.meta_info.tags and run.meta_info.tags[SYNTHETIC_TAG].bool_value,
            output_folder=run.output_path,
            layout=self._layout(cell.channel_count),
        )

    def _layout(self, channel_count: int) -> tuple[tuple[float, float], ...]:
        """The x and y of each channel, averaged over its wells. Empty unless MinKNOW gives them all."""
        try:
            layout = _ask(self._device.get_channels_layout, device_pb2.GetChannelsLayoutRequest())
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise
            return ()
        places = {
            channel.id: (fmean(well.phys_x for well in wells), fmean(well.phys_y for well in wells))
            for channel in layout.channel_records
            if (wells := channel.mux_records)
        }
        channels = range(1, channel_count + 1)
        return tuple(map(places.__getitem__, channels)) if all(one in places for one in channels) else ()

    def sample_rate_hz(self) -> float:
        return float(_ask(self._device.get_sample_rate, device_pb2.GetSampleRateRequest()).sample_rate)

    def chunk_seconds(self) -> float:
        request = analysis_configuration_pb2.GetAnalysisConfigurationRequest()
        detection = _ask(self._analysis.get_analysis_configuration, request).read_detection
        return float(detection.break_reads_after_seconds.value)

    def acquired_samples(self) -> int:
        progress = _ask(self._acquisition.get_progress, acquisition_pb2.GetProgressRequest())
        return int(progress.raw_per_channel.acquired)

    def calibration(self, channel_count: int) -> ChannelCalibration | None:
        """None unless at least one channel has a valid calibration."""
        request = device_pb2.GetCalibrationRequest(first_channel=1, last_channel=channel_count)
        reply = _ask(self._device.get_calibration, request)
        offsets, ranges = np.array(reply.offsets, np.float32), np.array(reply.pa_ranges, np.float32)
        if not (
            reply.has_calibration and reply.digitisation and len(offsets) == len(ranges) == channel_count
        ):
            return None
        calibration = ChannelCalibration(offsets, ranges / np.float32(reply.digitisation))
        return calibration if calibration.valid.any() else None

    def class_ids(self, names: Sequence[str]) -> frozenset[int]:
        """The ids of those read classes that this MinKNOW knows."""
        request = analysis_configuration_pb2.GetReadClassificationsRequest()
        classes = _ask(self._analysis.get_read_classifications, request).read_classifications
        return frozenset(number for number, name in classes.items() if name in names)

    def signal_type(self) -> np.dtype[np.int16]:
        found = _ask(self.data.get_data_types, data_pb2.GetDataTypesRequest()).uncalibrated_signal
        if (found.type, found.size) != (found.SIGNED_INTEGER, 2):
            raise InputError("MinKNOW's uncalibrated signal is not made of 16-bit signed integers")
        return np.dtype(np.int16).newbyteorder(">" if found.big_endian else "<")

    def tell_user(self, event: Event) -> None:
        severity = log_pb2.Severity.Value(f"MESSAGE_SEVERITY_{event.severity.upper()}")
        request = log_pb2.SendUserMessageRequest(severity=severity, user_message=f"riserd: {event.message}")
        _ask(self._log.send_user_message, request)


def _ask(method: Any, request: Any) -> Any:
    return method(request, timeout=CALL_SECONDS)


def _named_kits(run: Any) -> list[str]:
    tagged = run.meta_info.tags["kit"].string_value if "kit" in run.meta_info.tags else ""
    in_protocol_id = run.protocol_id.split(":")[2:3]
    return [kit for kit in (run.user_info.kit_info.sequencing_kit, tagged, *in_protocol_id) if kit]
