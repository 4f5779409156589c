"""The link's own check of each ejection, against the simulator, after the loop has let it go."""

import threading
import time

import pytest

from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from riserd.decisions import Answer
from riserd.gauges import Gauges
from riserd.loop.exchange import Ejection, Orders
from riserd.minknow.connection import open_channel
from riserd.minknow.queries import Queries
from riserd.minknow.stream import LiveStream
from riserd.minknow.watch import RunWatch
from riserd.run_info import AcquisitionFacts, PositionFacts
from riserd.settings import Settings


@pytest.mark.parametrize("overtaken_by", ["nothing", "pause", "pause that is over", "policy", "clock"])
def test_an_overtaken_ejection_is_withdrawn(tmp_path, monkeypatch, overtaken_by):
    with Simulator(SimulatorSettings(channels=4, speed=0), tmp_path) as simulator:
        for name, value in simulator.environment.items():
            monkeypatch.setenv(name, value)
        settings, position = Settings(), simulator.position
        facts = PositionFacts("SIM1", simulator.port_of("SIM1"), simulated=True)
        with open_channel(settings, facts.port) as channel:
            queries, watch = Queries(channel), RunWatch(channel, threading.Event())
            acquisition = AcquisitionFacts(watch.state.acquisition_id, 3012, 45_000)
            stream = LiveStream(queries, watch, queries.run_facts(facts), acquisition, settings, Gauges())
            if overtaken_by.startswith("pause"):
                position.set_phase("PAUSING")
                simulator.wait_until(lambda: not watch.state.sequencing)
            if overtaken_by == "pause that is over":  # The calibration has not been read again yet.
                position.set_phase("SEQUENCING")
                simulator.wait_until(lambda: watch.state.sequencing)
            expires_at = time.monotonic() + (-1 if overtaken_by == "clock" else 600)
            stream.send(Orders([Ejection(1, "r1", expires_at)], [], 0, lambda: overtaken_by != "policy"))
            if overtaken_by == "nothing":
                simulator.wait_until(position.actions)
            else:
                assert stream.receive(60).answers == [("r1", Answer.NOT_ASKED)]
                assert not position.actions()
            stream.close()
