"""What the daemon does by itself: time limits, steps, the end of reject-all, and the next run."""

import shutil
import time

import numpy as np
import pytest

from riser_protos.durations import format_duration, parse_duration
from riserctl import Refused
from riserd.decisions import Decision

CODING, NONCODING, CONTROL = "enrich coding", "enrich noncoding", "control"
SLOTS = np.arange(12)


@pytest.mark.parametrize(
    ("text", "seconds"), [("24h", 86400), ("1h 30min", 5400), ("1.5D", 129600), ("10s", 10)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == parse_duration(format_duration(seconds)) == seconds


def test_a_time_limit_counts_from_the_run_and_no_restart_stretches_it(lab, riserctl, later):
    lab.end()
    riserctl("set-target noncoding")
    riserctl("set-target coding --channels 1-6 --duration 24h")
    later(hours=20)
    lab.start("b")
    later(hours=23)
    assert lab.targets() == [CODING] * 6 + [NONCODING] * 6
    lab.restart()
    later(hours=2)
    lab.start("b")
    later(hours=0)
    assert lab.targets() == [CONTROL] * 6 + [NONCODING] * 6
    assert "time is up" in riserctl("history")
    riserctl("rollback", refused="already past")


def test_steps_missed_while_the_daemon_was_away_are_taken_in_order(lab, riserctl, later):
    riserctl("set-target mtRNA --mode enrich --channels 1-6 --group a")
    riserctl("set-target coding --group a --after 2h --duration 3h")
    riserctl("set-target noncoding --group a --after 1h")
    assert "enrich coding for 3h" in riserctl("schedule")
    lab.restart()
    later(hours=4)
    lab.start()
    later(hours=0)
    assert lab.targets() == [CODING] * 6 + [CONTROL] * 6
    later(hours=1.1)
    assert lab.targets() == [CONTROL] * 12


def add_reads(lab, count):
    row = Decision(
        "r", 1, "a", 0, 1, time.time(), 1, "all", CODING, "m", "undecided", None, "", None, "keep", "unsure"
    )
    lab.run.journal.add([row] * count)


def test_nothing_is_ejected_until_a_step_that_is_due_can_be_stored(lab, riserctl):
    riserctl("set-target coding")
    riserctl("set-target noncoding --at-reads 10")
    add_reads(lab, 10)
    store, numbers = lab.policies.store.path, set()
    away = store.rename(lab.folder / "away")
    for _ in range(2):
        with pytest.raises(OSError, match="could not be stored"):
            lab.keep_schedule()
        assert lab.targets() == [f"{CODING} (paused)"] * 12
        numbers.add(lab.run.revision.number)
    assert len(numbers) == 1
    away.rename(store)
    lab.keep_schedule()
    assert lab.targets() == [NONCODING] * 12 and "guard" not in lab.alarms()


def test_a_step_is_taken_at_its_count_and_not_again_after_a_rollback(lab, riserctl):
    riserctl("set-target coding")
    riserctl("split mod2 none noncoding --at-reads 10")
    for reads, targets in ((9, [CODING, CODING]), (1, [NONCODING, CONTROL])):
        add_reads(lab, reads)
        lab.keep_schedule()
        assert lab.targets()[:2] == targets
    riserctl("set-target none --at-reads 10", refused="already past")
    riserctl("rollback")
    assert (lab.targets()[0], riserctl("schedule")) == (CODING, "Nothing is scheduled.\n")


def test_a_step_that_cannot_be_taken_stops_every_group(lab, riserctl, later):
    lab.add_model("mine", "human-rna002")
    riserctl("set-target coding --channels all --group a")
    riserctl("set-target noncoding --group a --model mine --after 1h")
    riserctl("split mod2 coding none", refused="could then not be taken")
    shutil.rmtree(lab.models)
    later(hours=2)
    assert lab.targets() == ["enrich coding (paused)"] * 12
    assert "unknown model 'mine'" in lab.alarms()["guard"]


def test_a_step_gets_round_neither_a_guard_nor_a_dry_run(lab, riserctl, later):
    riserctl("split mod2 a=coding b=coding")
    riserctl("set-target noncoding --channels 1-2 --after 1h")
    riserctl("set-target noncoding --group b --after 1h")
    riserctl("set-target mtRNA --mode enrich --after 2h")
    lab.policies.hold(lab.run, "a", "pore_loss", "pores are dying")
    riserctl("dry-run on b")
    later(hours=1.5)
    assert lab.targets()[:3] == [f"{NONCODING} (paused)"] * 2 + [f"{NONCODING} (dry run)"]
    riserctl("schedule --clear")
    later(hours=1)
    assert "mtRNA" not in str(lab.targets())


def test_reject_all_ends_by_itself_or_with_any_other_change(lab, riserctl, later):
    riserctl("set-target coding --channels 1-6")
    for end in (
        lambda: later(hours=0.1),
        lambda: riserctl("reject-all --stop"),
        lambda: riserctl("carry-over"),
    ):
        riserctl("reject-all --yes --channels 6-7")
        assert lab.targets()[4:8] == [CODING, "reject all", "reject all", CONTROL]
        end()
        assert lab.targets()[4:8] == [CODING, CODING, CONTROL, CONTROL]
    riserctl("rollback 2")
    assert not lab.run.plan.rejects_all.any()
    riserctl("reject-all --yes")
    later(hours=-5)
    assert lab.run.plan.seconds_left(SLOTS).max() <= 300
    lab.start("b")
    assert lab.targets() == [CODING] * 6 + [CONTROL] * 6


def test_reject_all_needs_the_run_that_was_confirmed(lab, riserctl):
    for confirm in (False, "another run"):
        with pytest.raises(Refused, match="confirm"):
            lab.client.reject_all("1m", confirm=confirm)
    riserctl("pause")
    riserctl("reject-all --yes", refused="resume it first")
    lab.end()
    riserctl("reject-all --yes", refused="never waits")


@pytest.mark.parametrize("restart", [False, True])
def test_a_policy_carries_over_only_when_asked_and_only_once(lab, riserctl, restart):
    def next_run(run_id):
        if run_id != lab.run.info.run_id:
            lab.end()
        if restart:
            lab.restart()
        waiting = bool(lab.policies.waiting())
        lab.start(run_id)
        return waiting, lab.targets()[0]

    riserctl("set-target coding")
    assert next_run("b") == (False, CONTROL)
    riserctl("set-target noncoding")
    riserctl("carry-over")
    riserctl("set-target coding")
    assert next_run("b") == (False, CODING)
    assert next_run("c") == (True, CODING)
    assert next_run("c") == (False, CODING)
    assert next_run("d") == (False, CONTROL)

    riserctl("set-target coding")
    riserctl("carry-over")
    lab.end()
    assert 'classes = ["coding"]' in riserctl("show")
    riserctl("carry-over --cancel")
    assert next_run("e")[1] == CONTROL
