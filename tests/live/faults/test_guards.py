"""Guards in a real daemon: they stop a group and say so everywhere, until a user overrides them."""

import signal

from tests.live.checks import advance_until, ejection_requests, journal_rows, wait_for_more
from tests.live.faults.observing import assert_ejects_nothing, deplete, wait_for_alarm


def test_groups_that_do_harm_are_stopped_until_a_user_resumes_them(rigged):
    bench = rigged({"max_age_seconds": 600}, channels=90, speed=0, send_seconds=1, wait_seconds=4)
    client, position = bench.client, bench.simulator.position
    client.set_target("mtRNA", mode="deplete", channels="1-30", group="dying")
    client.set_target("mtRNA", "coding", mode="deplete", channels="31-50", group="greedy")
    client.set_target("mtRNA", mode="deplete", channels="51-60", group="sound")
    advance_until(bench, lambda _: client.stats().total.reads > 270)
    position.lose_pores(range(1, 29))
    advance_until(
        bench, lambda status: sum(bool(group.held) for group in status.groups) == 2, step_seconds=10
    )
    wait_for_alarm(bench, "guard", "dying is stopped by the guard pore_loss: it has lost")
    wait_for_alarm(bench, "guard", "greedy is stopped by the guard ejecting_all: it has ejected")
    bench.simulator.clock.speed = 10
    bench.wait_for(lambda _: any("pore_loss" in message.text for message in position.messages()))
    bench.wait_for(lambda _: client.stats().total.would_eject > 2)
    assert {group.name for group in client.status().positions[0].groups if group.held} == {"dying", "greedy"}

    client.resume()
    wait_for_more(bench, "reads", 30)
    assert client.status().healthy
    bench.stop_daemon()
    *_, stop, override = journal_rows(bench.state_dir, "policies")
    assert stop["author"] == "riserd"
    assert "overriding the guard" in override["summary"]


def test_a_pause_outlasts_a_crash_that_takes_the_policy_store(rigged):
    bench = rigged()
    deplete(bench.client)
    revision = bench.client.pause().revision
    bench.wait_for(
        lambda _: revision in [row["revision"] for row in journal_rows(bench.state_dir, "policies")]
    )
    bench.stop_daemon(signal.SIGKILL)
    for path in bench.state_dir.glob("policies.sqlite*"):
        path.unlink()
    bench.start_daemon()
    wait_for_alarm(bench, "policy_store", "restored from the journal")
    assert_ejects_nothing(bench, "paused")
    assert not bench.client.diagnose().passed
    assert "resume again" in bench.client.resume().warnings[-1]
    assert bench.client.resume().revision == revision + 3
    wait_for_more(bench)
    assert bench.client.status().healthy


def test_a_shifted_calibration_stops_a_group(live):
    bench = live(channels=48, speed=10, calibration_shift_pa=35)
    bench.client.set_target("globin", mode="enrich", threshold=0.6)
    wait_for_alarm(bench, "guard", "is too high for RNA")
    assert_ejects_nothing(bench, "paused")


def test_a_human_model_ejects_no_e_coli_until_a_user_vouches_for_the_sample(live, data_dir):
    bench = live(channels=256, speed=0, send_seconds=1, replay=[data_dir / "reads/barcoded_ecoli_rna002"])
    answer = bench.client.set_target("noncoding", preset="balanced")
    assert "waiting for reads that show" in answer.groups[0].waiting
    advance_until(bench, lambda status: status.alarms)
    wait_for_alarm(bench, "organism", "check its species")
    assert bench.client.status().positions[0].groups[0].waiting
    assert not ejection_requests(bench)
    assert "overriding the guard organism" in bench.client.resume().summary
    bench.wait_for(lambda status: status.healthy and not status.positions[0].groups[0].waiting)
