"""What befalls the daemon itself, its model and its disk."""

import errno
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest
from prometheus_client import ProcessCollector

from riser_sim.position import Position
from riserctl import Refused
from riserd.journal.schema import journal_paths
from tests.live.checks import journal_rows, wait_for_more
from tests.live.faults.observing import (
    assert_ejects_nothing,
    audit,
    deplete,
    stop_and_audit,
    wait_for_alarm,
    wait_for_recovery,
)
from tests.monitor.made_up import state_of_first_release

KILLS = 3


def cpu_seconds(pid):
    families = ProcessCollector(pid=lambda: pid, registry=None).collect()
    return next(family.samples[0].value for family in families if family.name == "process_cpu_seconds")


def control_events(bench):
    return [row for row in journal_rows(bench.state_dir, "events") if row["kind"].startswith("control_")]


def test_a_killed_daemon_comes_back_with_its_policy_and_its_record(rigged):
    bench, moments, revisions = rigged(), random.Random(1), set()
    for number in range(KILLS):
        revisions.add(deplete(bench.client, ("mod2=0", "mod4=0")[number % 2]))
        wait_for_more(bench, how_many=3)
        # A spell of control that is killed before its first write counts as part of the gap around it.
        bench.wait_for(lambda _, spells=number + 1: len(control_events(bench)) >= 2 * spells - 1)
        time.sleep(moments.uniform(0, 0.3))
        revisions.add(bench.client.set_target("none", channels=str(2 * number + 1)).revision)
        policy = bench.client.status().positions[0].policy
        bench.stop_daemon(signal.SIGKILL)
        bench.start_daemon()
        bench.wait_for_state("sequencing")
        assert cpu_seconds(bench.daemon.pid) < 5  # The wall clock would measure the machine's other work.
        assert bench.client.status().positions[0].policy == policy
    wait_for_recovery(bench)
    stop_and_audit(bench)

    with closing(sqlite3.connect(bench.state_dir / "policies.sqlite")) as store:
        assert revisions == {number for (number,) in store.execute("SELECT number FROM revisions")}
    events = control_events(bench)
    assert [event["kind"] for event in events] == ["control_taken", "control_lost"] * (KILLS + 1)
    assert sum("without warning" in event["message"] for event in events) == KILLS
    assert bench.log_path.read_text().count("without warning") == KILLS


def test_a_run_that_the_first_release_began_is_resumed(live, tmp_path, monkeypatch):
    state = state_of_first_release(tmp_path, "killed")
    (path,) = journal_paths(state)
    earlier = journal_rows(state)
    begin_run = Position._new_protocol_run

    def begin_the_same_run(*arguments):
        run = begin_run(*arguments)
        run.run_id = path.parent.name
        return run

    monkeypatch.setattr(Position, "_new_protocol_run", begin_the_same_run)
    bench = live({"state_dir": state}, channels=24, speed=10, seed=2, composition={"mRNA": 1, "mt_rRNA": 1})
    wait_for_more(bench, how_many=2)
    total = bench.client.stats().total
    assert total.reads > len(earlier) and total.eject_unanswered
    assert bench.client.set_target("none").revision > 2
    bench.stop_daemon()

    rows = journal_rows(state)
    assert rows[: len(earlier)] == [row | {"gene": None} for row in earlier]
    assert sum(row["reads"] for row in journal_rows(state, "counts")) == len(rows)
    assert {row["target"] for row in rows[len(earlier) :] if row["answer"] == "success"} == {"deplete mtRNA"}
    assert [event["kind"] for event in control_events(bench)] == ["control_taken", "control_lost"] * 2


def test_a_failing_model_ejects_nothing_and_a_stuck_one_starves_the_watchdog(
    rigged, model_fault, monkeypatch
):
    name = f"riserd-test-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")

        def news():
            """The next message, after any that have queued up."""
            systemd.settimeout(0)
            with suppress(BlockingIOError):
                while systemd.recv(4096):
                    pass
            systemd.settimeout(60)
            return systemd.recv(4096).decode().splitlines()

        bench = rigged({"stall_seconds": 1, "deadline_seconds": 1.5})
        assert systemd.recv(4096) == b"READY=1"
        deplete(bench.client)
        wait_for_recovery(bench)

        for fault, cause in (("raise", "the graph is broken"), ("nan", "not numbers")):
            model_fault.write_text(fault)
            wait_for_alarm(bench, "model_error", cause)
            assert_ejects_nothing(bench, "model_error")
            model_fault.write_text("")
            wait_for_recovery(bench)

        model_fault.write_text("slow")
        wait_for_alarm(bench, "overload", "faster or later than they can be judged")
        assert bench.client.stats().chunks_shed
        model_fault.write_text("")
        wait_for_recovery(bench)

        model_fault.write_text("stuck")
        wait_for_alarm(bench, "stalled", "the loop is stuck")
        assert "WATCHDOG=1" not in news() + news()
        model_fault.write_text("")
        wait_for_recovery(bench)
        bench.wait_for(lambda _: news() == ["STATUS=healthy; SIM1 sequencing", "WATCHDOG=1"])
    stop_and_audit(bench, tracebacks=4)


def test_nothing_is_ejected_while_the_disk_is_full(rigged, tmp_path, monkeypatch):
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "small", tmp_path]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs unshare and user namespaces, to give the daemon a small disk of its own")
    monkeypatch.setenv("RIG_SMALL_DISK", str(tmp_path / "disk"))
    bench = rigged({"state_dir": tmp_path / "disk", "min_free_disk_mb": 1})
    descriptor = os.open(f"/proc/{bench.daemon.pid}/root/{bench.state_dir}", os.O_RDONLY)
    disk = Path(f"/proc/self/fd/{descriptor}")  # This way in outlives the daemon.
    revision = deplete(bench.client)
    wait_for_recovery(bench)

    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "ballast").write_bytes(bytes(20 << 20))
    wait_for_alarm(bench, "disk", "under 1 MB are free")
    wait_for_alarm(bench, "journal", "disk is full")
    assert_ejects_nothing(bench, "no_record")
    with pytest.raises(Refused, match="nothing was changed"):
        bench.client.set_target("coding")
    assert bench.client.diagnose().checks[-1].name == "disk"
    assert bench.client.status().revision == revision
    assert "not stored yet" in " ".join(bench.client.pause().warnings)

    (disk / "ballast").unlink()
    bench.wait_for(lambda status: status.healthy)
    assert_ejects_nothing(bench, "paused")
    bench.client.resume()
    wait_for_recovery(bench)
    assert not bench.client.stats().rows_lost
    bench.simulator.position.stop_run()
    bench.stop_daemon()
    shutil.copytree(disk, bench.state_dir, dirs_exist_ok=True)
    os.close(descriptor)
    audit(bench)
    assert any(row["reason"] == "no_record" for row in journal_rows(bench.state_dir))
