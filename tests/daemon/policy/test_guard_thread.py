"""The guards do not depend on calls to MinKNOW."""

import threading

import pytest

from riser_sim.molecules import Molecule
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from riserd.guards.monitor import GuardMonitor
from riserd.minknow.queries import Queries
from riserd.minknow.stream import LiveStream
from riserd.position import Position
from riserd.run_info import PositionInfo
from riserd.settings import Settings


@pytest.fixture
def follow(lab, tmp_path, monkeypatch):
    """Call it to follow a simulated position."""
    settings, positions = SimulatorSettings(channels=4, speed=0, seed=1), []
    with Simulator(settings, tmp_path, [Molecule.from_picoamps([80] * 10_000)]) as simulator:
        for name, value in simulator.environment.items():
            monkeypatch.setenv(name, value)
        info = PositionInfo("SIM1", simulator.port_of("SIM1"), simulated=True)
        lab.policies.set_positions([PositionInfo("P", 1, simulated=True), info])

        def start():
            positions.append(Position(info, Settings(state_dir=lab.folder), lab.policies))
            return simulator, positions[-1]

        yield start
        for position in positions:
            position.request_stop()
            position.join()


@pytest.mark.parametrize(("owner", "call"), [(Queries, "tell_user"), (LiveStream, "classes_changed")])
def test_the_guards_go_on_while_a_call_hangs(follow, monkeypatch, owner, call):
    hanging, answered, checked = threading.Event(), threading.Event(), threading.Event()
    monkeypatch.setattr(owner, call, lambda *_: hanging.set() or not answered.wait())
    monkeypatch.setattr(GuardMonitor, "check", lambda *_: hanging.is_set() and checked.set())
    follow()
    try:
        assert checked.wait(20)
    finally:
        answered.set()


def test_a_guard_that_fails_ends_the_session_and_raises_an_alarm(follow, monkeypatch):
    monkeypatch.setattr(GuardMonitor, "check", lambda *_: 1 / 0)
    simulator, position = follow()
    simulator.wait_until(lambda: position.session)
    first = position.session
    simulator.wait_until(lambda: position.session not in (None, first))
    assert any("the guards failed" in alarm.message for alarm in position.events.alarms())
