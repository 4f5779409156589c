"""How a run's loop is doing now. The loop and the guards write these, and any thread may read them."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

LATENCY_REQUESTS = 2000  # Latency is measured over this many of the latest requests to MinKNOW.


class Gate(NamedTuple):
    """Something that a run must show before a rule ejects: its organism, or that a panel's reads match."""

    kind: str  # "organism" or "panel". A panel is a target that enriches by sequence.
    key: str  # Identifies the class model, or the panel's sequences.


@dataclass(frozen=True)
class GateState:
    waiting: str = ""  # What the gate waits for. Empty while it is open.
    overdue: bool = False  # True if it has closed again, or seems unlikely to open. This raises an alarm.
    # For a panel, among the latest reads that were searched for longer than usual:
    late_matches: int = 0  # Those that matched only after the usual search would have given up.
    followed_matches: int = 0  # All that matched.


@dataclass
class Gauges:
    last_chunk_at: float | None = None  # Unix time, as is the next.
    last_ejection_at: float | None = None
    lag_seconds: float | None = None
    chunks_shed: int = 0
    chunks_handled: int = 0
    gates: dict[Gate, GateState] = field(default_factory=dict)  # The guards replace it whole.
    # For each of the latest requests: the seconds since its chunks arrived, and its number of actions.
    latencies: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=LATENCY_REQUESTS))

    def latencies_ms(self, percentiles: Sequence[float]) -> list[float]:
        """Percentiles over the latest actions. Empty before the first request."""
        latest = sorted(self.latencies.copy())
        actions_so_far = list(accumulate(actions for _, actions in latest))
        ranks = (bisect_left(actions_so_far, actions_so_far[-1] * one / 100) for one in percentiles if latest)
        return [1000 * latest[rank][0] for rank in ranks]
