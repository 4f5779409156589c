"""The code that talks to MinKNOW, against the simulator, without the rest of the daemon."""

import contextlib
import threading
import time
from collections import Counter, namedtuple
from types import SimpleNamespace

import grpc
import pytest

from riser_sim.molecules import Molecule
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from riserd.decisions import Answer
from riserd.events import EventLog
from riserd.gauges import Gauges
from riserd.health import HealthCheck
from riserd.loop.exchange import Actions, Ejection
from riserd.minknow import connection
from riserd.minknow.queries import Queries
from riserd.minknow.stream import LiveStream
from riserd.minknow.watch import RunWatch
from riserd.run_info import AcquisitionInfo, PositionInfo
from riserd.settings import Settings

ONE_MOLECULE = [Molecule.from_picoamps([80] * 10_000)]


@pytest.fixture
def link(tmp_path, monkeypatch):
    """Given the simulator's settings, it starts one whose clock stands still, and opens a stream from it."""
    with contextlib.ExitStack() as stack:

        def start(molecules=ONE_MOLECULE, **changes):
            settings = SimulatorSettings(**{"channels": 4, "speed": 0, "seed": 1} | changes)
            simulator = stack.enter_context(Simulator(settings, tmp_path, molecules))
            for name, value in simulator.environment.items():
                monkeypatch.setenv(name, value)
            position = PositionInfo("SIM1", simulator.port_of("SIM1"), simulated=True)
            channel = stack.enter_context(connection.open_channel(Settings(), position.port))
            queries, watch = Queries(channel), RunWatch(channel, threading.Event())
            acquisition = AcquisitionInfo(watch.state.acquisition_id, 3012, 45_000)
            stream = LiveStream(queries, watch, queries.run_info(position), acquisition, Settings(), Gauges())
            stack.callback(stream.close)
            return simulator, watch, stream

        yield start


@pytest.mark.parametrize("overtaken_by", ["nothing", "pause", "pause that is over", "policy", "clock"])
def test_an_ejection_is_checked_again_as_it_is_sent(link, overtaken_by):
    simulator, watch, stream = link()
    position = simulator.position
    if overtaken_by.startswith("pause"):
        position.set_phase("PAUSING")
        simulator.wait_until(lambda: not watch.state.sequencing)
    if overtaken_by == "pause that is over":  # The calibration has not been read again yet.
        position.set_phase("SEQUENCING")
        simulator.wait_until(lambda: watch.state.sequencing)
    expires_at = time.monotonic() + (-1 if overtaken_by == "clock" else 600)
    stream.send(Actions([Ejection(1, "r1", expires_at)], [], 0, lambda: overtaken_by != "policy"))
    if overtaken_by == "nothing":
        simulator.wait_until(position.actions)
    else:
        assert stream.receive(60).answers == [("r1", Answer.NOT_ASKED)]
        assert not position.actions()


def test_open_and_blocked_pores_of_the_catch_all_class_are_not_strands(link):
    shares = {"open_pore_share": 0.25, "blocked_pore_share": 0.3, "unknown_positive_share": 1}
    simulator, _, stream = link(None, channels=120, wait_seconds=0.01, send_seconds=1.5, **shares)
    simulator.wait_until(lambda: simulator.position.streams)
    simulator.advance(1.5)
    is_strand = {chunk.read_id: chunk.is_strand for chunk in stream.receive(60).chunks}
    simulator.position.stop_run()
    reads = simulator.position.reads(unfinished=True)
    seen = Counter(
        (read.label.endswith("_pore") and read.label, is_strand.get(read.read_id)) for read in reads
    )
    assert seen["open_pore", False] > 15 and seen["blocked_pore", False] > 15
    assert not seen["open_pore", True] and not seen["blocked_pore", True]
    assert seen[False, True] > 20 * seen[False, False]


@pytest.mark.parametrize(("share", "valid"), [(0.5, [False, False, True, True]), (1, None)])
def test_calibration_values_are_checked_channel_by_channel(link, share, valid):
    _, _, stream = link(invalid_calibration_share=share)
    assert (stream.calibration and stream.calibration.valid.tolist()) == valid


def test_a_manager_that_withholds_the_token_is_given_up_on(link, monkeypatch):
    simulator, _, _ = link()
    simulator.withhold_token()
    monkeypatch.setattr(connection, "CALL_SECONDS", 0.2)
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        connection.open_channel(Settings(), simulator.port_of("SIM1"))


@pytest.mark.parametrize(
    ("reads", "named"),
    [
        *(
            ({reason: 95, "wanted": 5}, reason)
            for reason in ("too_old", "not_a_strand", "read_ended", "unsure")
        ),
        ({"gap": 80, "wanted": 20}, "gap"),
        ({"too_old": 40, "unsure": 40, "wanted": 20}, None),
        ({"not_sequencing": 5000, "control": 60}, None),
        ({"too_old": 49}, None),
    ],
)
def test_an_alarm_stands_while_too_few_reads_reach_a_call(reads, named):
    kind, totals = namedtuple("Kind", "reason answer group_name", defaults=["all"]), Counter()
    run = SimpleNamespace(journal=SimpleNamespace(totals=lambda: totals), events=EventLog(), gauges=Gauges())
    health = HealthCheck(run, Settings(silence_seconds=1e-9))

    def complaints():
        health.check(sequencing=True)
        return [alarm.message for alarm in run.events.alarms() if alarm.kind == "not_deciding"]

    totals.update({kind(reason, ""): count for reason, count in reads.items()})
    assert complaints() == ([f"most reads are kept without a decision ({named})"] if named else [])
    totals[kind("wanted", "")] += 50
    assert not complaints()
    totals.update({kind("control", ""): 500, kind("unsure", "", "lost"): 50})
    assert complaints() == ["most reads of lost are kept without a decision (unsure)"]
