"""A sequencing position: the life cycle of its runs, its streams, and the faults that tests can cause."""

import math
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from minknow_api import acquisition_pb2, protocol_pb2

from riser_models.signal_files.reads import SYNTHETIC_TAG
from riser_sim.acquisition import Acquisition
from riser_sim.flow_cell import DNA_SAMPLE_RATE_HZ, FlowCell
from riser_sim.live_reads import ClientStream
from riser_sim.molecules import Sample
from riser_sim.pores import EndReason
from riser_sim.records import ActionRecord, ReadRecord, Records, UserMessage
from riser_sim.run_folder import EXPERIMENT, SAMPLE_ID, RunFolder
from riser_sim.server import RefusalError, Watched
from riser_sim.settings import Behaviours, SimulatorSettings

PREPARING_SECONDS = 1.0
# A sum of ticks can fall just short of the intended time, through rounding.
TIME_TOLERANCE_SECONDS = 1e-6


class Position:
    """Safe to call from any thread. Time passes only in `advance`; sample counters stand still in a pause."""

    run_folder: RunFolder  # Of the latest run.

    def __init__(
        self,
        name: str,
        settings: SimulatorSettings,
        sample: Sample,
        records: Records,
        output_root: Path,
        random: np.random.Generator,
    ) -> None:
        self.name = name
        self.settings = settings
        self.records = records
        self.lock = threading.RLock()
        self.protocol_run: Watched[Any] = Watched()
        self.acquisition_run: Watched[Any] = Watched()
        self.acquisition: Acquisition | None = None
        self.streams: list[ClientStream] = []
        self.chunks_sent = 0
        self.sequenced_seconds = 0.0
        self._sample = sample
        self._output_root = output_root
        self._random, self._answer_random = random.spawn(2)
        self._runs_left = settings.runs
        self._clock_seconds = self._phase_since_seconds = self._acquired_seconds = 0.0
        self._next_step: tuple[float, Callable[[], None]] | None = None
        self._calibrating = self._paused = self._refusing_streams = False
        self._insert_flow_cell(settings.dna)

    @property
    def running(self) -> bool:
        return self.acquisition is not None

    @property
    def finished(self) -> bool:
        """Whether its last planned run has completed."""
        return not self._runs_left and self.protocol_run.value is not None and not self.protocol_active

    @property
    def protocol_active(self) -> bool:
        """True during a run, and after it until basecalling has caught up."""
        return self.protocol_run.value is not None and not self.protocol_run.value.HasField("end_time")

    @property
    def present_sample(self) -> int:
        acquisition = self.acquisition
        return acquisition.now if acquisition else 0

    @property
    def run_id(self) -> str:
        return str(self.protocol_run.value.run_id) if self.protocol_run.value else ""

    @property
    def phase(self) -> str:
        """MinKNOW's name without its prefix, such as SEQUENCING or MUX_SCAN."""
        number = self.protocol_run.value.phase_history[-1].phase if self.protocol_run.value else 0
        return str(protocol_pb2.ProtocolPhase.Name(number)).removeprefix("PHASE_")

    def reads(self, unfinished: bool = False) -> list[ReadRecord]:
        """The reads that have left their pores; with `unfinished`, also those cut off by a run's end."""
        rows = [*self.records.reads, *(self.records.unfinished_reads if unfinished else ())]
        return [row for row in rows if row.position == self.name]

    def actions(self) -> list[ActionRecord]:
        return [row for row in self.records.actions if row.position == self.name]

    def messages(self) -> list[UserMessage]:
        return [row for row in self.records.messages if row.position == self.name]

    def behave(self, **changes: Any) -> None:
        """Change any fields of `Behaviours` from now on."""
        with self.lock:
            Behaviours(**changes)  # Refuses the other settings, which cannot change during a run.
            self.settings = SimulatorSettings(**(dict(self.settings) | changes))
            if self.acquisition:
                self.acquisition.behaviours = self.settings

    def start_run(self, dna: bool | None = None) -> None:
        """End the run if there is one, and start another on a new flow cell."""
        with self.lock:
            self._end_acquisition()
            self._complete_run()
            self._runs_left = max(self._runs_left - 1, 0)
            self.sequenced_seconds = 0.0
            self._insert_flow_cell(self.settings.dna if dna is None else dna)
            self._enter_phase(self._new_protocol_run(), "INITIALISING")
            if self.settings.calibration_seconds:
                self._start_acquisition("CALIBRATION")
                self._schedule(self.settings.calibration_seconds, self.new_acquisition)
            else:
                self.new_acquisition()

    def stop_run(self) -> None:
        """End sequencing. The protocol completes `catch_up_seconds` later."""
        with self.lock:
            if self.running:
                self._end_acquisition()
                waiting = _amended(self.protocol_run.value, state="PROTOCOL_WAITING_FOR_ACQUISITION")
                self.protocol_run.set(waiting)
                self._schedule(self.settings.catch_up_seconds, self._complete_run)
                if not self.settings.catch_up_seconds:
                    self._complete_run()

    def new_acquisition(self) -> None:
        """Start sequencing afresh within the same run: streams end and sample counters restart."""
        with self.lock:
            self._start_acquisition("SEQUENCING")
            self.run_folder.add_scan(self._require_acquisition(), self.sequenced_seconds)
            self._enter_sequencing()

    def scan_pores(self, seconds: float | None = None) -> None:
        """Start a pore scan, unless paused or calibrating. Chunks keep coming; clients must not act."""
        with self.lock:
            acquisition = self._require_acquisition()
            if self._paused or self._calibrating:
                return

            def scan() -> None:
                acquisition.interrupt(EndReason.MUX_CHANGE)
                self.set_phase("MUX_SCAN")
                self._schedule(seconds or self.settings.scan_seconds, finish)

            def finish() -> None:
                acquisition.interrupt(EndReason.MUX_CHANGE)
                acquisition.pores.replace_lost(acquisition.now)
                self.run_folder.add_scan(acquisition, self.sequenced_seconds)
                self._enter_sequencing()

            self.set_phase("PREPARING_FOR_MUX_SCAN")
            self._schedule(PREPARING_SECONDS, scan)

    def pause(self, close_streams: bool = False) -> None:
        """Stop the signal until `resume`. Streams either stay open, or end and are refused."""
        with self.lock:
            self._require_acquisition().interrupt(EndReason.PAUSED)
            self._paused, self._refusing_streams = True, close_streams
            self.set_phase("PAUSING")
            self._amend_acquisition(state="ACQUISITION_PAUSED")
            self.set_phase("PAUSED")
            if close_streams:
                self.cut_streams(grpc.StatusCode.ABORTED, "the acquisition was paused")

    def resume(self) -> None:
        with self.lock:
            if self._paused:
                self._paused = self._refusing_streams = False
                self.set_phase("RESUMING")
                self._amend_acquisition(state="ACQUISITION_RUNNING")
                (self.new_acquisition if self._calibrating else self._enter_sequencing)()

    def set_phase(self, phase: str) -> None:
        """Report a phase, such as LOW_DISK_SPACE_AUTOMATIC_PAUSE, and change nothing else."""
        with self.lock:
            self._enter_phase(self.protocol_run.value, phase)

    def cut_streams(
        self, code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE, details: str = "the stream was cut"
    ) -> None:
        with self.lock:
            while self.streams:
                self.streams.pop().close(RefusalError(code, details))

    def send_oversized_message(self) -> None:
        """Pad each open stream's next message of signal to over 32 MiB."""
        with self.lock:
            for stream in self.streams:
                stream.pad_next_message = True

    def lose_pores(self, channels: Iterable[int]) -> None:
        """Kill the pores in these channels, counted from 1, until a scan replaces them."""
        with self.lock:
            acquisition = self._require_acquisition()
            acquisition.pores.lose(np.fromiter(channels, np.int64) - 1, acquisition.now)

    def shut_down(self) -> None:
        """End the run, and the calls that watch it."""
        with self.lock:
            self.stop_run()
            if self.protocol_active:
                self.run_folder.finish()
        self.protocol_run.end_watches()
        self.acquisition_run.end_watches()

    def advance(self, seconds: float) -> None:
        """Let time pass, and send what was finished in it."""
        with self.lock:
            self._clock_seconds += seconds
            if self._paused:
                return
            if self.acquisition:
                self._send_chunks(self.acquisition, seconds)
            limit_seconds = self.settings.seconds or math.inf
            if self.running and self.sequenced_seconds + TIME_TOLERANCE_SECONDS >= limit_seconds:
                self.stop_run()
            elif self._next_step and self._clock_seconds + TIME_TOLERANCE_SECONDS >= self._next_step[0]:
                (_, step), self._next_step = self._next_step, None
                step()

    def open_stream(self, setup: Any) -> ClientStream:
        with self.lock:
            if self._refusing_streams:
                raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "the acquisition is paused")
            self.streams.append(ClientStream(self._require_acquisition(), setup))
            return self.streams[-1]

    def close_stream(self, stream: ClientStream, ending: RefusalError) -> None:
        with self.lock:
            if stream in self.streams:
                self.streams.remove(stream)
            stream.close(ending)

    def act(self, stream: ClientStream, actions: Iterable[Any]) -> None:
        """Carry out a client's actions, and record every one of them."""
        with self.lock:
            acquisition, rows = stream.acquisition, []
            at_sample = acquisition.now + acquisition.samples(self.settings.action_delay_seconds)
            phase = self.phase, round(self._clock_seconds - self._phase_since_seconds, 3)
            for action in actions:
                kind = action.WhichOneof("action")
                read = acquisition.find(action.channel, action.id)
                answer = stream.carry_out(kind, read, at_sample)
                if self._answer_random.random() >= self.settings.lost_answer_share:
                    stream.add_answer(at_sample, action.action_id, answer)
                age = round((acquisition.now - read.start_sample) / self.sample_rate_hz, 4) if read else -1
                asked = action.action_id, kind, action.id, action.channel
                rows.append(
                    ActionRecord(*asked, answer, age, *phase, acquisition.now, self.name, acquisition.id)
                )
            self.records.actions.append(rows)

    def _new_protocol_run(self) -> Any:
        flow_cell, run_id = self.flow_cell, str(uuid.uuid4())
        sample = replace(self._sample, sample_rate_hz=self.sample_rate_hz)
        self.run_folder = RunFolder(self._output_root, self.name, run_id, flow_cell, sample, self.settings)
        self.records.run_folders.append(self.run_folder.path)
        tags = {
            "kit": {"string_value": flow_cell.kit_code},
            SYNTHETIC_TAG: {"bool_value": self._sample.synthetic},
        }
        return protocol_pb2.ProtocolRunInfo(
            run_id=run_id,
            protocol_id=flow_cell.protocol_id,
            args=["--read_until", "filter_type=enrich"] if self.settings.minknow_adaptive_sampling else [],
            output_path=str(self.run_folder.path),
            state="PROTOCOL_RUNNING",
            can_pause=True,
            can_trigger_mux_scan=True,
            start_time=datetime.now(UTC),
            user_info={
                "protocol_group_id": {"value": EXPERIMENT},
                "sample_id": {"value": SAMPLE_ID},
                "barcode_user_info": [
                    {"barcode_name": name, "alias": alias}
                    for name, alias in self.run_folder.barcodes.values()
                ],
                "kit_info": {"sequencing_kit": flow_cell.kit_code},
            },
            meta_info={"identifier": flow_cell.protocol_id, "tags": tags},
            device=self.device_info,
            flow_cell=flow_cell.info,
        )

    def _enter_phase(self, run: Any, phase: str, **changes: Any) -> None:
        self._phase_since_seconds = self._clock_seconds
        entry = {"phase": f"PHASE_{phase}", "timestamp": datetime.now(UTC)}
        deprecated = "PHASE_UNKNOWN" if self.settings.phase_history_only else entry["phase"]
        history = [*run.phase_history, entry]
        self.protocol_run.set(_amended(run, phase=deprecated, phase_history=history, **changes))

    def _complete_run(self) -> None:
        if self.protocol_active:
            self.run_folder.finish()
            ending = {"state": "PROTOCOL_COMPLETED", "end_time": datetime.now(UTC)}
            self._enter_phase(self.protocol_run.value, "COMPLETED", **ending)
            self._schedule(self.settings.idle_seconds if self._runs_left else math.inf, self.start_run)

    def _insert_flow_cell(self, dna: bool) -> None:
        sample, settings = self._sample, self.settings
        self.flow_cell = FlowCell(
            sample.kit, settings.channels, sample.scale, dna, self._random, settings.reported_kit
        )
        self.device_info = {
            "device_id": self.name,
            "device_type": "PROMETHION" if self.flow_cell.is_promethion else "MINION",
            "is_simulated": self.settings.report_simulated,
            "max_channel_count": self.flow_cell.channels,
            "max_wells_per_channel": self.flow_cell.wells,
            "digitisation": self.flow_cell.digitisation,
        }
        self.sample_rate_hz = DNA_SAMPLE_RATE_HZ if dna else sample.sample_rate_hz

    def _start_acquisition(self, purpose: str) -> None:
        run = self.protocol_run.value
        if run is None or run.state != protocol_pb2.PROTOCOL_RUNNING:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "no protocol is running")
        self._end_acquisition()
        sample = replace(self._sample, sample_rate_hz=self.sample_rate_hz)
        outputs = self.records.reads, self.run_folder.add_read
        self.acquisition = acquisition = Acquisition(
            self.settings, sample, self.flow_cell, self.name, *outputs, self._random
        )
        self.run_folder.begin_acquisition(acquisition)
        self._calibrating = purpose == "CALIBRATION"
        self._acquired_seconds = 0.0
        self.protocol_run.set(_amended(run, acquisition_run_ids=[*run.acquisition_run_ids, acquisition.id]))
        summary = {
            "purpose": purpose,
            "sample_rate": self.sample_rate_hz,
            "channel_count": self.settings.channels,
        }
        times = dict.fromkeys(("start_time", "data_read_start_time"), datetime.now(UTC))
        info = acquisition_pb2.AcquisitionRunInfo(run_id=acquisition.id, config_summary=summary, **times)
        self.acquisition_run.set(_amended(info, state="ACQUISITION_RUNNING"))
        if self._calibrating:
            self.lose_pores(range(1, self.settings.channels + 1))

    def _end_acquisition(self) -> None:
        if self.acquisition:
            self.acquisition.interrupt(EndReason.UNKNOWN, self.records.unfinished_reads)
            self._amend_acquisition(state="ACQUISITION_FINISHING")
            self.cut_streams(grpc.StatusCode.ABORTED, "the acquisition has stopped")
            self._amend_acquisition(state="ACQUISITION_COMPLETED", end_time=datetime.now(UTC))
        self.acquisition = None
        self._paused = self._refusing_streams = False

    def _enter_sequencing(self) -> None:
        self.set_phase("SEQUENCING")
        self._schedule(self.settings.scan_every_minutes * 60 or math.inf, self.scan_pores)

    def _send_chunks(self, acquisition: Acquisition, seconds: float) -> None:
        self._acquired_seconds += seconds
        self.sequenced_seconds += 0 if self._calibrating else seconds
        until = acquisition.samples(self._acquired_seconds)
        streams = [] if self.settings.silent else self.streams
        for chunk in acquisition.advance(until):
            for stream in streams:
                if stream.add_chunk(chunk, until):
                    chunk.read.chunks_sent += 1
                    self.chunks_sent += 1
        for stream in streams:
            stream.flush(until)
        self.run_folder.advance(self.sequenced_seconds + TIME_TOLERANCE_SECONDS)

    def _schedule(self, after_seconds: float, step: Callable[[], None]) -> None:
        """Only one step waits at a time, so this cancels any earlier one."""
        self._next_step = self._clock_seconds + after_seconds, step

    def _amend_acquisition(self, **changes: Any) -> None:
        self.acquisition_run.set(_amended(self.acquisition_run.value, **changes))

    def _require_acquisition(self) -> Acquisition:
        if self.acquisition is None:
            raise RefusalError(grpc.StatusCode.FAILED_PRECONDITION, "no acquisition is running")
        return self.acquisition


def _amended(message: Any, **changes: Any) -> Any:
    """A copy with these fields replaced. The original must not change, since a client may be sent it."""
    fields = {field.name: value for field, value in message.ListFields()}
    return type(message)(**(fields | changes))
