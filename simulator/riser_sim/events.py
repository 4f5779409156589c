"""The faults and changes that `riser simulate --at SECONDS:EVENT` can cause, by name."""

import math
from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from riser_models.errors import InputError
from riser_sim.position import Position
from riser_sim.settings import Behaviours
from riser_sim.simulator import Simulator

SimulatorEvent = Callable[[Simulator], object]


def _on_positions(act: Callable[[Position], None], idle_too: bool = False) -> SimulatorEvent:
    def event(simulator: Simulator) -> None:
        for position in simulator.positions.values():
            with position.lock:
                if idle_too or position.running:
                    act(position)

    return event


def _remove_last_position(simulator: Simulator) -> None:
    for name in list(simulator.positions)[-1:]:
        simulator.remove_position(name)


EVENTS: dict[str, SimulatorEvent] = {
    "offline": Simulator.go_offline,
    "online": Simulator.come_online,
    "restart": Simulator.restart,
    "rotate-token": Simulator.rotate_token,
    "add-position": Simulator.add_position,
    "remove-position": _remove_last_position,
    "cut-stream": _on_positions(Position.cut_streams),
    "pause": _on_positions(Position.pause),
    "pause-closing": _on_positions(partial(Position.pause, close_streams=True)),
    "resume": _on_positions(Position.resume),
    "pore-scan": _on_positions(Position.scan_pores),
    "new-acquisition": _on_positions(Position.new_acquisition),
    "oversized-message": _on_positions(Position.send_oversized_message),
    "stop-run": _on_positions(Position.stop_run),
    "new-run": _on_positions(Position.start_run, idle_too=True),
    "dna-run": _on_positions(partial(Position.start_run, dna=True), idle_too=True),
}


def parse_timed_event(text: str) -> tuple[float, SimulatorEvent]:
    """Reads `SECONDS:EVENT` or `SECONDS:BEHAVIOUR=VALUE`, such as `30:pore-scan` or `60:silent=true`."""
    time_text, _, what = text.partition(":")
    name, _, value = (part.strip() for part in what.lower().partition("="))
    try:
        seconds = float(time_text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{text!r} must begin with a time in seconds, as in 30:pore-scan")
    if not value and (event := EVENTS.get(name.replace("_", "-"))):
        return seconds, event
    field = name.replace("-", "_")
    if field not in Behaviours.model_fields:
        behaviours = ", ".join(known.replace("_", "-") for known in Behaviours.model_fields)
        raise InputError(
            f"unknown event {what!r}; choose {', '.join(EVENTS)}, or NAME=VALUE for {behaviours}"
        )
    try:
        Behaviours.model_validate({field: value})
    except ValidationError as error:
        raise InputError(f"{text}: {error.errors()[0]['msg']}") from None
    return seconds, _on_positions(lambda position: position.behave(**{field: value}), idle_too=True)
