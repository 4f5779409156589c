"""A pause and the guards wait for no disk and no model, and nothing that was asked earlier undoes them."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import grpc
import pytest

from riser_protos.v1 import control_pb2 as api
from riser_protos.v1.control_pb2_grpc import ControlStub
from riserctl import Conflict
from riserd.api.control import service
from riserd.run_info import PositionInfo

PAUSED = "enrich coding (paused)"


@pytest.fixture(autouse=True)
def short_wait_for_the_disk(monkeypatch):
    monkeypatch.setattr(service, "STORE_PAUSE_SECONDS", 0.05)


@contextmanager
def stuck_in(owner, method, request):
    """Makes a request that is stuck in this method until the block ends. Gives the request's future."""
    entered, released, original = threading.Event(), threading.Event(), getattr(owner, method)

    def stuck(*arguments):
        entered.set()
        released.wait()
        return original(*arguments)

    setattr(owner, method, stuck)
    with ThreadPoolExecutor(1) as pool:
        try:
            future = pool.submit(request)
            assert entered.wait(30)
            yield future
        finally:
            released.set()


@pytest.mark.parametrize("slow_part", ["model", "disk"])
def test_a_pause_and_a_guard_overtake_a_slow_change_which_does_not_undo_them(lab, riserctl, slow_part):
    riserctl("set-target coding")
    where = (lab.policies.catalogue, "default_for") if slow_part == "model" else (lab.policies.store, "flush")
    with stuck_in(*where, lambda: lab.client.set_target("noncoding")) as change:
        assert lab.policies.hold(lab.run, "all", "pore_loss", "pores are dying")
        assert lab.targets()[0] == PAUSED
        riserctl("pause")
    assert change.result().revision == lab.run.revision.number
    lab.restart()
    lab.start()
    assert lab.targets()[0] == "enrich noncoding (paused)"
    assert {hold.guard for hold in lab.run.revision.policy.holds.active} == {"", "pore_loss"}
    assert riserctl("history").count("noncoding") == 1


def test_a_slow_resume_does_not_lift_a_later_pause(lab, riserctl):
    riserctl("split mod2 a=coding b=coding")
    riserctl("pause a")
    with stuck_in(lab.policies.store, "flush", lab.client.resume) as resume:
        riserctl("pause b")
    assert isinstance(resume.exception(), Conflict)
    assert lab.targets() == [PAUSED] * 12


def test_a_change_that_the_client_gave_up_on_is_not_made(lab, riserctl):
    with grpc.insecure_channel(f"unix:{lab.folder / 's'}") as channel:
        request = api.SetTargetRequest(rule={"classes": ["coding"]})
        call = partial(ControlStub(channel).SetTarget.future, request, timeout=60)
        with stuck_in(lab.policies.catalogue, "default_for", call) as started:
            started.result().cancel()
            ControlStub(channel).GetPolicy(
                api.GetPolicyRequest()
            )  # The server hears of the cancellation first.
    riserctl("set-target none --channels 1")
    assert lab.targets() == ["control"] * 12


def test_a_pause_that_cannot_be_stored_holds_and_is_stored_later(lab, riserctl):
    riserctl("set-target coding")
    lab.policies.store._database.execute("PRAGMA busy_timeout = 0")
    with closing(sqlite3.connect(lab.policies.store.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert "not stored yet" in riserctl("pause")
        riserctl("resume", refused="nothing was changed")
        lab.policies.poll()
        assert lab.targets()[0] == PAUSED
        assert "a restart could lose it" in lab.alarms()["policy_store"]
    while lab.alarms():
        lab.policies.poll()
        lab.policies.wait_until_stored(0.05)
    lab.restart()
    lab.start()
    assert (lab.targets()[0], lab.alarms()) == (PAUSED, {})


def test_a_bare_pause_stops_every_position(lab, riserctl):
    riserctl("set-target coding")
    lab.policies.set_positions([PositionInfo(name, 1, simulated=True) for name in ("O", "P")])
    answer = lab.client.pause()
    assert [one.policy.position for one in (answer, *answer.other_positions)] == ["O", "P"]
    assert lab.targets()[0] == PAUSED
    assert lab.policies.current("O").policy.holds.active
    riserctl("resume", refused="several positions")
