"""What MinKNOW does to its clients, one thing after another."""

from tests.live.checks import ejection_requests, wait_for_more
from tests.live.faults.observing import (
    assert_ejects_nothing,
    deplete,
    logging_and_recovering,
    stop_and_audit,
    wait_for_alarm,
    wait_for_log,
    wait_for_recovery,
)

SPEED = 20


def test_control_returns_after_each_loss_of_the_connection(rigged):
    bench = rigged({"silence_seconds": 1}, speed=SPEED)
    simulator, position = bench.simulator, bench.simulator.position
    bench.stop_daemon()
    simulator.go_offline()
    bench.start_daemon()
    wait_for_alarm(bench, "minknow", "cannot reach MinKNOW's manager")
    revision = deplete(bench.client)
    simulator.come_online()
    wait_for_recovery(bench)

    for fault, logged in (
        (simulator.restart, "not in control of SIM1"),
        (simulator.rotate_token, "UNAUTHENTICATED"),
        (position.cut_streams, "the stream was cut"),
        (position.new_acquisition, "gave up control"),
    ):
        with logging_and_recovering(bench, logged):
            fault()

    with logging_and_recovering(bench, "the stream is silent, so a new one is tried"):
        position.behave(silent=True)
        silenced = set(position.streams)
        wait_for_alarm(bench, "silence", "has sent no read")
        bench.wait_for(lambda _: set(position.streams) - silenced)
        assert not bench.client.status().healthy  # A new stream is not yet a cure.
        position.behave(silent=False)
    assert any("has sent no read" in message.text for message in position.messages())
    assert bench.client.status().revision == revision
    stop_and_audit(bench)


def test_a_position_that_waits_for_its_token_is_not_healthy(rigged):
    bench = rigged(positions=0)
    bench.wait_for(lambda status: status.healthy)
    bench.simulator.withhold_token()
    bench.simulator.add_position()
    bench.wait_for_state("disconnected")
    assert not bench.client.status().healthy
    bench.simulator.withhold_token(False)
    bench.wait_for(lambda status: status.healthy)


def test_nothing_is_ejected_unless_minknow_is_sequencing_rna(rigged):
    bench = rigged(speed=SPEED)
    position = bench.simulator.position
    deplete(bench.client)
    wait_for_recovery(bench)
    wait_for_log(bench, "took control")  # Only later pauses are logged.

    for close_streams, state, logged in (
        (False, "paused", "not sequencing"),
        (True, "waiting", "was paused"),
    ):
        with logging_and_recovering(bench, logged):
            position.pause(close_streams)
            bench.wait_for_state(state)
            position.resume()

    with logging_and_recovering(bench, "so the policy applies again"):
        position.scan_pores(seconds=3600)
        bench.wait_for_state("paused")
        assert_ejects_nothing(bench, "not_sequencing")
        position.scan_pores(seconds=1)

    position.stop_run()
    bench.wait_for_state("idle")
    deplete(bench.client)
    asked = len(ejection_requests(bench))
    position.start_run(dna=True)
    wait_for_alarm(bench, "chemistry", "no model serves this run")
    wait_for_alarm(bench, "policy_refused", "not RNA002 or RNA004")
    assert not position.streams
    position.start_run()
    wait_for_more(bench, "reads", 60)
    assert len(ejection_requests(bench)) == asked
    assert bench.client.status().healthy
    stop_and_audit(bench)


def test_reads_that_cannot_be_trusted_are_kept(rigged):
    bench = rigged({"silence_seconds": 1}, speed=SPEED, channels=96, odd_class_share=0.2)
    position = bench.simulator.position
    deplete(bench.client)
    wait_for_recovery(bench)

    position.send_oversized_message()
    bench.wait_for(lambda _: not any(stream.pad_next_message for stream in position.streams))
    wait_for_recovery(bench)
    assert "RESOURCE_EXHAUSTED" not in bench.log_path.read_text()

    position.behave(read_classes="unknown")
    wait_for_alarm(bench, "read_classes", "names no read class that means a strand")
    assert_ejects_nothing(bench, "not_a_strand")
    position.behave(read_classes="renumbered")
    wait_for_recovery(bench)

    position.behave(late_start_share=1)
    wait_for_alarm(bench, "not_deciding", "kept without a decision (missed_start)")
    position.behave(late_start_share=0, dropped_chunk_share=0.4)
    bench.wait_for(lambda _: bench.client.stats().total.reasons["gap"] > 10)
    position.behave(dropped_chunk_share=0)
    wait_for_recovery(bench)

    for fault, channels in (({"calibration_missing": True}, 96), ({"invalid_calibration_share": 0.5}, 48)):
        position.behave(**fault)
        position.new_acquisition()
        wait_for_alarm(bench, "no_calibration", f"MinKNOW has no calibration for {channels} of 96")
        if channels == 96:
            assert_ejects_nothing(bench, "no_calibration")
            position.behave(calibration_missing=False)
            wait_for_recovery(bench)
    kept = bench.client.stats().total.reasons["no_calibration"]
    wait_for_more(bench)
    bench.wait_for(lambda _: bench.client.stats().total.reasons["no_calibration"] > kept + 5)
    latest = [one for one in ejection_requests(bench) if one.acquisition_id == position.acquisition.id]
    assert min(request.channel for request in latest) > 48
    stop_and_audit(bench)


def test_a_target_set_while_basecalling_catches_up_goes_to_the_next_run(rigged):
    bench = rigged(
        speed=SPEED, catch_up_seconds=3600, phase_history_only=True, minknow_adaptive_sampling=True
    )
    position = bench.simulator.position
    wait_for_alarm(bench, "minknow_adaptive_sampling", "MinKNOW's own adaptive sampling is on")
    position.stop_run()
    bench.wait_for_state("idle")
    revision = deplete(bench.client)
    assert [policy.revision for policy in bench.client.status().waiting] == [revision]
    position.settings = position.settings.model_copy(update={"minknow_adaptive_sampling": False})
    position.start_run()
    wait_for_recovery(bench)  # Ejections show that the phase is read from its history.
    stop_and_audit(bench)
