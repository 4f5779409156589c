import tempfile
from pathlib import Path

import grpc
import pytest
from minknow_api import acquisition_pb2, protocol_pb2

from riser_models.errors import InputError
from riser_models.kits import identify_kit
from riser_sim.events import EVENTS, parse_timed_event
from tests.simulator.conftest import ending_of

Status = grpc.StatusCode


def phases(watch, count):
    return [protocol_pb2.ProtocolPhase.Name(next(watch).phase).removeprefix("PHASE_") for _ in range(count)]


@pytest.mark.parametrize(
    ("kit", "channels", "product", "rate"),
    [
        ("RNA002", 126, "FLO-FLG001", 3012),
        ("RNA002", 512, "FLO-MIN106", 3012),
        ("RNA004", 3000, "FLO-PRO004RA", 4000),
    ],
)
def test_a_position_describes_itself(bench, kit, channels, product, rate):
    api = bench(kit=kit, channels=channels, chunk_seconds=0.4).api
    run, flow_cell = api.protocol.get_current_protocol_run(), api.device.get_flow_cell_info()
    assert (flow_cell.product_code, flow_cell.channel_count) == (product, channels)
    assert api.device.get_sample_rate().sample_rate == rate
    for description in (run.protocol_id, run.user_info.kit_info.sequencing_kit):
        assert identify_kit(description).name == kit
    assert Path(run.output_path).is_dir()
    assert (
        api.analysis_configuration.get_analysis_configuration().read_detection.break_reads_after_seconds.value
        == 0.4
    )
    wells = [record.mux_records[0] for record in api.device.get_channels_layout().channel_records]
    assert len({(well.phys_x, well.phys_y) for well in wells}) == channels


@pytest.mark.parametrize("simulated", [True, False])
def test_it_can_pass_for_a_real_device(bench, simulated):
    run = bench(report_simulated=simulated)
    assert next(run.manager.flow_cell_positions()).is_simulated == simulated
    assert run.api.device.get_device_info().is_simulated == simulated


def test_calibration_then_sequencing_run_after_run(bench):
    run = bench(runs=2, seconds=5, calibration_seconds=3, idle_seconds=2)
    watch = run.api.acquisition.watch_current_acquisition_run()
    seen = [next(watch)]
    first_run_id = run.position.run_id
    assert not run.open().run(2.5).chunks
    run.simulator.advance(6)
    assert ending_of(lambda: list(run.responses)) == Status.ABORTED
    assert ending_of(run.api.protocol.get_current_protocol_run) == Status.FAILED_PRECONDITION
    assert ending_of(run.open(wait=False).receive) == Status.FAILED_PRECONDITION
    assert not run.simulator.finished
    run.simulator.advance(10)
    assert run.simulator.finished
    assert run.api.protocol.get_run_info().run_id not in ("", first_run_id)
    seen += [next(watch) for _ in range(11)]
    started = [info for info in seen if info.state == acquisition_pb2.ACQUISITION_RUNNING]
    purposes = [acquisition_pb2.Purpose.Name(info.config_summary.purpose) for info in started]
    assert purposes == ["CALIBRATION", "SEQUENCING"] * 2
    assert len({info.run_id for info in started}) == 4


def test_the_protocol_outlasts_sequencing_while_basecalling_catches_up(bench):
    run = bench(seconds=1, catch_up_seconds=5, phase_history_only=True, minknow_adaptive_sampling=True)
    run.simulator.advance(2)
    info = run.api.protocol.get_current_protocol_run()
    assert (info.state, info.phase) == (protocol_pb2.PROTOCOL_WAITING_FOR_ACQUISITION, 0)
    assert phases(iter(info.phase_history), 2) == ["INITIALISING", "SEQUENCING"]
    assert "--read_until" in info.args and not run.simulator.finished
    run.simulator.advance(5)
    assert run.api.protocol.get_run_info().state == protocol_pb2.PROTOCOL_COMPLETED
    assert run.simulator.finished


def test_pore_scans_come_by_themselves_and_replace_lost_pores(bench):
    run = bench(scan_every_minutes=0.1, scan_seconds=4, wait_seconds=0.1)
    run.position.lose_pores([1, 2])
    watch = run.api.protocol.watch_current_protocol_run()
    assert phases(watch, 1) == ["SEQUENCING"]
    run.open().run(9)
    assert set(run.channel_of.values()) == set(range(3, 33))
    assert {read.end_reason for read in run.position.reads()} == {"mux_change"}
    run.act("unblock", list(run.chunks)[-1:])
    assert [(action.phase, action.answer) for action in run.position.actions()] == [("MUX_SCAN", "SUCCESS")]
    run.run(5)
    assert phases(watch, 3) == ["PREPARING_FOR_MUX_SCAN", "MUX_SCAN", "SEQUENCING"]
    assert {1, 2} <= set(run.channel_of.values())


@pytest.mark.parametrize("close_streams", [False, True])
def test_both_kinds_of_pause(bench, close_streams):
    run = bench().open().run(3)
    sent = run.position.chunks_sent
    run.position.pause(close_streams)
    run.simulator.advance(5)
    assert run.position.chunks_sent == sent
    assert run.api.acquisition.get_current_acquisition_run().state == acquisition_pb2.ACQUISITION_PAUSED
    assert run.api.protocol.get_current_protocol_run().phase == protocol_pb2.PHASE_PAUSED
    assert {read.end_reason for read in run.position.reads()} == {"paused"}
    if close_streams:
        assert ending_of(lambda: list(run.responses)) == Status.ABORTED
        assert ending_of(run.open(wait=False).receive) == Status.FAILED_PRECONDITION
    run.api.protocol.resume_protocol()
    if close_streams:
        run.open()
    assert any(chunks[0].start_sample > 3 * 3012 for chunks in run.run(3).chunks.values())


def test_a_new_acquisition_restarts_the_counters(bench):
    run = bench().open().run(3)
    run_id, cut_off = run.position.run_id, set(run.chunks)
    run.position.new_acquisition()
    assert ending_of(lambda: list(run.responses)) == Status.ABORTED
    assert run.api.acquisition.get_progress().raw_per_channel.acquired == 0
    info = run.api.protocol.get_current_protocol_run()
    assert (info.run_id, len(info.acquisition_run_ids)) == (run_id, 2)
    assert not run.position.reads()
    assert cut_off <= {read.read_id for read in run.position.reads(unfinished=True)}


def test_silence_and_a_cut_stream(bench):
    run = bench(silent=True).open()
    run.simulator.advance(5)
    run.position.cut_streams()
    assert ending_of(run.receive) == Status.UNAVAILABLE
    run.position.behave(silent=False)
    assert run.open().run(2).chunks


def test_a_rotated_token_spares_open_streams_only(bench):
    run = bench().open()
    run.simulator.rotate_token()
    assert run.run(3).chunks
    assert ending_of(run.api.device.get_sample_rate) == Status.UNAUTHENTICATED
    run.connect()
    assert run.api.device.get_sample_rate().sample_rate == 3012


@pytest.mark.parametrize("new_runs", [False, True])
def test_a_restart_comes_back_on_the_same_ports(bench, new_runs):
    run = bench().open()
    port, run_id = run.api.port, run.position.run_id
    run.simulator.restart(new_runs)
    assert ending_of(run.receive) in (Status.UNAVAILABLE, Status.CANCELLED)
    run.connect()
    assert run.api.port == port
    assert (run.api.protocol.get_current_protocol_run().run_id != run_id) == new_runs
    assert run.open().run(3).chunks


def test_positions_come_and_go(bench):
    run = bench(positions=2)
    watch = run.manager.rpc.watch_flow_cell_positions()
    assert [position.name for position in next(watch).additions] == ["SIM1", "SIM2"]
    with pytest.raises(ValueError, match="kit cannot differ"):
        run.simulator.add_position(kit="RNA004")
    run.simulator.add_position(channels=126, dna=True)
    assert [position.name for position in next(watch).additions] == ["SIM3"]
    third = run.manager.connect_to("SIM3")
    assert identify_kit(third.protocol.get_current_protocol_run().protocol_id) is None
    third.log.send_user_message(user_message="two\tcells\nand lines", severity=2)
    assert run.simulator.positions["SIM3"].messages() == [("WARNING", "two\tcells\nand lines", "SIM3")]
    assert not run.position.messages()
    run.simulator.remove_position("SIM2")
    assert next(watch).removals == ["SIM2"]
    run.simulator.advance(20)
    assert {read.position for read in run.simulator.records.reads} == {"SIM1", "SIM3"}


def test_every_named_event_can_follow_every_other(bench):
    simulator = bench(channels=2, calibration_seconds=0.2, scan_seconds=0.1, send_seconds=0.5).simulator
    local = [
        name for name in EVENTS if name not in ("offline", "online", "restart") and "position" not in name
    ]
    for name in [*(name for first in local for second in local for name in (first, second)), *EVENTS]:
        parse_timed_event(f"0:{name}")[1](simulator)
        simulator.advance(0.5)
    simulator.position.start_run()
    simulator.advance(30)
    assert simulator.position.phase == "SEQUENCING"
    assert any(read.end_reason == "signal_positive" for read in simulator.position.reads())


def test_a_long_folder_gets_a_short_socket(bench, tmp_path, monkeypatch):
    directory = tmp_path / ("long" * 30)
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    environment = bench(directory=directory).simulator.environment
    assert len(environment["RISER_SOCKET"]) < 100
    assert Path(environment["RISER_SOCKET"]).parent.is_dir()
    assert dict(line.split("=", 1) for line in (directory / "env").read_text().splitlines()) == environment


def test_only_a_simulators_own_side_files_are_deleted(bench, tmp_path):
    for name, file in ("users", "notes.txt"), ("simulators", "transcripts.fa"):
        (tmp_path / name / "side_files").mkdir(parents=True)
        (tmp_path / name / "side_files" / file).write_text("kept?")
    with pytest.raises(InputError, match="side_files"):
        bench(directory=tmp_path / "users", side_files=True)
    bench(directory=tmp_path / "users")
    bench(directory=tmp_path / "simulators")
    assert (tmp_path / "users" / "side_files" / "notes.txt").exists()
    assert not (tmp_path / "simulators" / "side_files").exists()


def test_a_folder_holds_one_simulator(bench, tmp_path):
    bench()
    with pytest.raises(InputError, match="another simulator"):
        bench()
    assert (tmp_path / "env").exists()
