"""Writes POD5. Nothing that it records of a read or a run depends on the clock or on chance."""

import functools
import itertools
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import numpy as np
import pod5

from riser_models.io.outputs import whole_file
from riser_models.kits import Kit
from riser_models.signal_files.reads import SYNTHETIC_TAG, SignalRead

SOFTWARE = "riserd"
BATCH_READS = 200
_EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


def write(path: Path, reads: Iterable[SignalRead]) -> int:
    records = itertools.starmap(_record, enumerate(reads))
    count = 0
    with whole_file(path) as staged, pod5.Writer(staged, SOFTWARE) as writer:
        while batch := list(itertools.islice(records, BATCH_READS)):
            writer.add_reads(batch)
            count += len(batch)
    return count


def _record(number: int, read: SignalRead) -> pod5.Read:
    return pod5.Read(
        read_id=UUID(read.read_id),
        pore=pod5.Pore(read.channel, well=1, pore_type="not_set"),
        calibration=pod5.Calibration(read.offset, read.scale),
        read_number=number,
        start_sample=read.start_sample,
        median_before=float("nan"),
        end_reason=pod5.EndReason(pod5.EndReasonEnum.UNKNOWN, forced=False),
        run_info=_run_info(read.kit, round(read.sample_rate_hz), read.synthetic),
        signal=np.ascontiguousarray(read.adc),
    )


@functools.cache
def _run_info(kit: Kit | None, sample_rate_hz: int, synthetic: bool) -> pod5.RunInfo:
    kit_code = f"sqk-{kit.name.lower()}" if kit else ""
    tags = {"experiment_type": "rna", "sample_frequency": str(sample_rate_hz), "sequencing_kit": kit_code}
    return pod5.RunInfo(
        acquisition_id=f"{'synthetic' if synthetic else 'repacked'}-{kit_code}-{sample_rate_hz}",
        acquisition_start_time=_EPOCH,
        adc_max=4095,
        adc_min=-4096,
        context_tags=tags | ({SYNTHETIC_TAG: "1"} if synthetic else {}),
        experiment_name="",
        flow_cell_id="",
        flow_cell_product_code="",
        protocol_name="",
        protocol_run_id="",
        protocol_start_time=_EPOCH,
        sample_id="",
        sample_rate=sample_rate_hz,
        sequencing_kit=kit_code,
        sequencer_position="",
        sequencer_position_type="",
        software=SOFTWARE,
        system_name="",
        system_type="",
        tracking_id={},
    )
