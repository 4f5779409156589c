import re
import signal
import subprocess
import sys

import pytest

from riser_tools.cli import main as riser
from riserctl import Refused
from tests.live.checks import assert_sound, ejection_requests, journal_rows, wait_for_more

SAMPLE = {"composition": {"mRNA": 1, "mt_rRNA": 1}, "speed": 15, "signal_uses": 8}
NO_AGE_LIMIT = {"max_age_seconds": 600}  # At that speed, a busy machine would make every ejection late.


def test_control_comes_back_after_each_interruption_and_ends_with_the_run(live):
    bench = live(NO_AGE_LIMIT, open_pore_share=0.1, dropped_chunk_share=0.02, late_start_share=0.05, **SAMPLE)
    simulator, position = bench.simulator, bench.simulator.position
    wait_for_more(bench, "reads")
    assert not ejection_requests(bench)
    assert bench.client.set_target("mtRNA", mode="deplete", channels="mod2=0").revision == 1
    wait_for_more(bench)

    position.set_phase("MUX_SCAN")
    bench.wait_for_state("paused")
    bench.wait_for(lambda _: bench.client.stats().total.reasons["not_sequencing"] > 20)
    actions = len(position.actions())
    bench.wait_for(lambda _: bench.client.stats().total.reasons["not_sequencing"] > 80)
    assert len(position.actions()) == actions
    position.set_phase("SEQUENCING")
    wait_for_more(bench)

    for interrupt in (position.cut_streams, position.new_acquisition, simulator.restart):
        interrupt()
        wait_for_more(bench)

    bench.stop_daemon(signal.SIGKILL)
    bench.start_daemon()
    wait_for_more(bench)
    assert bench.client.status().positions[0].policy.revision == 1

    position.start_run()
    bench.wait_for(lambda status: status.positions[0].run.run_id == position.run_id)
    wait_for_more(bench, "reads", 100)
    assert not bench.client.status().positions[0].policy.rules
    bench.stop_daemon()

    assert_sound(bench)
    requests = ejection_requests(bench)
    assert position.acquisition.id not in {request.acquisition_id for request in requests}
    assert {request.channel % 2 for request in requests} == {0}
    assert not [read for read in position.reads() if read.ejected and read.label == "open_pore"]
    assert any("without warning" in event["message"] for event in journal_rows(bench.state_dir, "events"))
    told = [message.text for message in position.messages()]
    assert any("took control" in text for text in told)
    assert "gave up control: riserd is stopping" in told[-1]


def test_a_waiting_policy_binds_to_the_next_run_and_is_checked_again(live):
    bench = live({"guards": "pore_loss"}, runs=0, report_simulated=False, **SAMPLE | {"speed": 2})
    client, position = bench.client, bench.simulator.position
    with pytest.raises(Refused, match="no evidence from real reads"):
        client.set_target("globin", mode="enrich")
    assert not client.set_target(
        "mtRNA", mode="enrich", channels="60-65", accept_unvalidated=True
    ).policy.run_id
    position.start_run()
    bench.wait_for(lambda status: "no channel 65" in str(status.positions[0].alarms))
    assert not client.status().waiting

    position.stop_run()
    bench.wait_for_state("idle")
    revision = client.set_target("mtRNA", mode="deplete", accept_unvalidated=True).revision
    position.start_run()
    wait_for_more(bench)
    assert client.stats().revision == revision
    assert client.status().healthy

    for changes, refusal in (({}, "state folder"), ({"RISER_STATE_DIR": f"{bench.state_dir}2"}, "socket")):
        second = subprocess.run(
            [sys.executable, "-m", "riserd"], env=bench.environment | changes, capture_output=True, text=True
        )
        assert second.returncode == 1
        assert f"another riserd is using the {refusal}" in second.stderr

    position.start_run(dna=True)
    bench.wait_for(lambda status: "chemistry" in [alarm.kind for alarm in status.positions[0].alarms])
    with pytest.raises(Refused, match="not RNA002 or RNA004"):
        client.set_target("coding")


def test_the_demo_runs_and_says_that_it_is_synthetic(capsys):
    assert riser(["demo", "--seconds", "2", "--channels", "30"]) == 0
    shown = capsys.readouterr().out
    assert "Revision 2: deplete globin+mtRNA+SIM-MRNA1 on mod2=0" in shown
    assert "genes of globin, mtRNA, SIM-MRNA1" in " ".join(shown.split())
    assert not re.search(r" -\d", shown)  # Each step counts from its own start.
    assert "synthetic" in shown
