"""How a run's loop is doing now. The loop writes these, and any thread may read them."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

LATENCY_REQUESTS = 2000


@dataclass
class Gauges:
    last_chunk_at: float | None = None
    last_ejection_at: float | None = None
    lag_seconds: float | None = None
    chunks_shed: int = 0
    chunks_handled: int = 0
    # For each of the latest requests: the seconds since its chunks arrived, and its number of actions.
    latencies: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=LATENCY_REQUESTS))

    def latencies_ms(self, percentiles: Sequence[float]) -> list[float]:
        """Percentiles over the latest actions. Empty before the first request."""
        latest = sorted(self.latencies.copy())
        actions_so_far = list(accumulate(actions for _, actions in latest))
        ranks = (bisect_left(actions_so_far, actions_so_far[-1] * one / 100) for one in percentiles if latest)
        return [1000 * latest[rank][0] for rank in ranks]
