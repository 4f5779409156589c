import time

import pytest

from riser_tools.cli import main
from riser_tools.practice import NO_DEADLINES, practice
from riserd.journal.schema import journal_paths
from tests.tools.made_runs import MadeRun


def recorded(state_dir, run_id, days_ago, events=("run_found", "run_ended"), position="X1", days_long=0):
    run = MadeRun(state_dir, position, run_id)
    run.started_at = time.time() - days_ago * 86400
    run.notes.insert(0, ("run", {"key": "first_seen_at", "value": run.started_at}))  # The first value stays.
    for order, kind in enumerate(events):
        run.event(order * (1 + days_long * 86400), kind)
    run.save()
    return run.path


def prune(state_dir, days, *flags):
    return main(["prune", str(state_dir), "--older-than-days", str(days), *flags])


def test_it_lists_first_and_deletes_only_when_told(tmp_path, capsys):
    old = recorded(tmp_path, "old", 100)
    kept = [recorded(tmp_path, "ended-lately", 32, days_long=3), recorded(tmp_path, "new", 1)]
    assert prune(tmp_path, 30) == 0
    assert "Would delete old on X1" in capsys.readouterr().out
    assert old.exists()
    assert prune(tmp_path, 30, "--delete") == 0
    assert "Deleted 1 of 3 runs" in capsys.readouterr().out
    assert journal_paths(tmp_path) == kept
    assert not old.parent.exists()


@pytest.mark.parametrize("events", [["run_found"], ["run_found", "run_ended", "run_found"]])
def test_a_run_whose_end_nobody_saw_stays_until_its_position_has_a_later_one(tmp_path, events):
    unended = recorded(tmp_path, "unended", 100, events)
    recorded(tmp_path, "elsewhere", 1, position="X2")
    prune(tmp_path, 30, "--delete")
    assert unended.exists()
    recorded(tmp_path, "later", 1)
    prune(tmp_path, 30, "--delete")
    assert not unended.exists()


def test_what_is_damaged_incomplete_archived_or_the_users_own_stays(tmp_path, capsys):
    state_dir = tmp_path / "state"
    damaged, incomplete, archived, reported = (recorded(state_dir, name, 100) for name in "abcd")
    damaged.write_bytes(b"no database" * 100)
    incomplete.with_name("intents-0-1.jsonl").touch()
    archived.parent.symlink_to(archived.parent.rename(tmp_path / "archive"))
    reported.with_name("report.html").touch()
    assert prune(state_dir, 30, "--delete") == 0
    assert journal_paths(state_dir) == [damaged, incomplete, archived]
    assert reported.with_name("report.html").exists()
    assert capsys.readouterr().out.count("Keeping") == 3


def test_another_folder_is_refused(tmp_path, capsys):
    assert prune(tmp_path, 30) == 1
    assert "is not riserd's state folder" in capsys.readouterr().err


def test_a_run_in_progress_outlasts_it_with_or_without_the_daemon(tmp_path):
    with practice(tmp_path, channels=4, speed=0, daemon_settings=NO_DEADLINES) as bench:
        (first,) = journal_paths(bench.state_dir)
        prune(bench.state_dir, 0, "--delete")
        bench.stop_daemon()
        prune(bench.state_dir, 0, "--delete")
        assert first.exists()
        bench.start_daemon()
        bench.wait_for(lambda status: any(position.groups for position in status.positions))
        bench.simulator.position.stop_run()
        bench.wait_for_state("idle")
        bench.stop_daemon()
        prune(bench.state_dir, 0, "--delete")
        assert not first.exists()
        bench.start_daemon()
        bench.wait_for_state("idle")
        assert not bench.client.status().alarms
