"""One daemon on many positions, and two daemons on one."""

import os
from contextlib import ExitStack

import pytest

from riser_tools.practice import Practice
from riserctl import Client, Refused
from riserd.journal.schema import journal_paths
from tests.live.checks import ejection_requests
from tests.live.faults.observing import (
    alarms,
    deplete,
    logging_and_recovering,
    stop_and_audit,
    wait_for_alarm,
    wait_for_recovery,
)


def test_positions_come_and_go_each_with_its_own_policy_and_journal(rigged):
    bench = rigged(positions=3, channels=24)
    simulator = bench.simulator
    first, second, _ = simulator.positions.values()
    bench.wait_for(lambda status: [one.state for one in status.positions] == ["sequencing"] * 3)
    with pytest.raises(Refused, match="choose --position from SIM1, SIM2, SIM3"):
        deplete(bench.client)

    with ExitStack() as stack:
        names = ("SIM1", "SIM2", "SIM3", "SIM4")
        clients = {name: stack.enter_context(Client(bench.client.address, name.lower())) for name in names}

        def wait_for_more(position, count="ejected", how_many=3):
            client = clients[position.name]
            bench.wait_for(lambda status: position.run_id in [one.run.run_id for one in status.positions])
            goal = getattr(client.stats().total, count) + how_many
            bench.wait_for(lambda _: getattr(client.stats().total, count) >= goal)

        deplete(clients["SIM1"])
        deplete(clients["SIM2"], "mod4=0")
        wait_for_more(second)

        second.behave(calibration_missing=True)
        second.new_acquisition()
        wait_for_alarm(bench, "no_calibration", "no calibration")
        simulator.remove_position("SIM3")
        fourth = simulator.add_position("SIM4")
        wait_for_more(fourth, "reads")
        deplete(clients["SIM4"])
        wait_for_more(fourth)
        wait_for_more(first)
        assert clients["SIM1"].status().healthy
        assert not clients["SIM2"].status().healthy

        second.behave(calibration_missing=False)
        second.start_run()
        unsteered = {second.acquisition.id}
        wait_for_more(second, "reads", 40)
        third_again = simulator.add_position("SIM3")
        wait_for_more(third_again, "reads")
        bench.wait_for(lambda status: status.healthy)
    stop_and_audit(bench, [first, second, third_again, fourth])

    requests = ejection_requests(bench)
    assert {request.position for request in requests} == {"SIM1", "SIM2", "SIM4"}
    assert {request.channel % 4 for request in requests if request.position == "SIM2"} == {0}
    assert unsteered.isdisjoint(request.acquisition_id for request in requests)
    journalled = [path.parents[1].name for path in journal_paths(bench.state_dir)]
    assert journalled == ["SIM1", "SIM2", "SIM2", "SIM3", "SIM3", "SIM4"]


def test_a_bare_pause_stops_every_position_while_the_log_is_blocked(rigged, tmp_path):
    log_path = tmp_path / "sim" / "riserd.log"
    log_path.parent.mkdir()
    os.mkfifo(log_path)
    with os.fdopen(os.open(log_path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        bench = rigged(positions=2, channels=24)
        bench.wait_for(lambda status: [one.state for one in status.positions] == ["sequencing"] * 2)
        while pipe.write(b"\n" * 4096) or pipe.write(b"\n"):
            pass
        with Client(bench.client.address, "SIM1") as first, Client(bench.client.address, "SIM2") as second:

            def wait_for_both(count, how_many):
                bench.wait_for(
                    lambda _: all(getattr(one.stats().total, count) >= how_many for one in (first, second))
                )

            bench.simulator.restart()  # gRPC's own code reports this on standard error.
            deplete(first)
            deplete(second)
            wait_for_both("ejected", 1)
            bench.client.pause()
            wait_for_both("would_eject", 2)
            asked = len(ejection_requests(bench))
            wait_for_both("would_eject", 8)
            assert len(ejection_requests(bench)) == asked
        bench.wait_for(lambda status: "log" in alarms(status))
        pipe.read()
        bench.wait_for(lambda status: status.healthy)
        bench.stop_daemon()


def test_a_second_daemon_never_gets_a_position_that_is_taken(rigged, tmp_path):
    bench = rigged()
    simulator = bench.simulator
    deplete(bench.client)
    rival = Practice(simulator, {"state_dir": tmp_path / "rival", "socket": f"{bench.client.address}2"})
    rival.log_path = tmp_path / "rival.log"
    with rival.client, ExitStack() as stack:
        stack.callback(rival.stop_daemon)
        rival.start_daemon()
        wait_for_alarm(rival, "connection", "another riserd is using position SIM1")
        with logging_and_recovering(bench, "not in control of SIM1"):
            simulator.restart()
        assert "another riserd" in alarms(rival.client.status())["connection"]
        assert "took control" not in rival.log_path.read_text()
        assert len(simulator.position.streams) == 1
    wait_for_recovery(bench)
    stop_and_audit(bench)
