"""How MinKNOW describes itself, a device, a protocol run and an acquisition."""

import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from minknow_api import acquisition_pb2, device_pb2, instance_pb2, protocol_pb2

from riser_models.signal_files.reads import SYNTHETIC_TAG
from riser_sim.flow_cell import FlowCell


def version_info() -> Any:
    return instance_pb2.GetVersionInfoResponse(
        minknow={"major": 6, "minor": 10, "patch": 3, "full": "6.10.3"},
        distribution_version="simulated",
        distribution_status="STABLE",
    )


def device_info(name: str, flow_cell: FlowCell, is_simulated: bool) -> Any:
    return device_pb2.GetDeviceInfoResponse(
        device_id=name,
        device_type="PROMETHION" if flow_cell.is_promethion else "MINION",
        is_simulated=is_simulated,
        max_channel_count=flow_cell.channels,
        max_wells_per_channel=flow_cell.wells,
        digitisation=flow_cell.digitisation,
    )


def flow_cell_info(flow_cell: FlowCell) -> Any:
    return device_pb2.GetFlowCellInfoResponse(
        has_flow_cell=True,
        channel_count=flow_cell.channels,
        wells_per_channel=flow_cell.wells,
        flow_cell_id=flow_cell.id,
        product_code=flow_cell.product_code,
    )


def new_protocol_run(
    device: Any, flow_cell: FlowCell, output_root: Path, synthetic: bool, args: list[str]
) -> Any:
    """Also makes the run's output folder, which some clients wait for."""
    run_id = str(uuid.uuid4())
    output_path = output_root / f"{device.device_id}_{flow_cell.id}_{run_id[:8]}"
    output_path.mkdir(parents=True)
    return protocol_pb2.ProtocolRunInfo(
        run_id=run_id,
        protocol_id=flow_cell.protocol_id,
        output_path=str(output_path),
        state="PROTOCOL_RUNNING",
        args=args,
        can_pause=True,
        can_trigger_mux_scan=True,
        start_time=datetime.now(UTC),
        user_info={
            "protocol_group_id": {"value": "simulation"},
            "sample_id": {"value": "simulated"},
            "kit_info": {"sequencing_kit": flow_cell.kit_code},
        },
        meta_info={
            "identifier": flow_cell.protocol_id,
            "tags": {"kit": {"string_value": flow_cell.kit_code}, SYNTHETIC_TAG: {"bool_value": synthetic}},
        },
        device=device,
        flow_cell=flow_cell_info(flow_cell),
    )


def new_acquisition_run(run_id: str, purpose: str, sample_rate_hz: int, channels: int) -> Any:
    return acquisition_pb2.AcquisitionRunInfo(
        run_id=run_id,
        state="ACQUISITION_RUNNING",
        start_time=datetime.now(UTC),
        data_read_start_time=datetime.now(UTC),
        config_summary={"purpose": purpose, "sample_rate": sample_rate_hz, "channel_count": channels},
    )


def amended(message: Any, **changes: Any) -> Any:
    """A copy with these fields replaced. Published messages are never changed, as clients may hold them."""
    fields = {field.name: value for field, value in message.ListFields()}
    return type(message)(**(fields | changes))
