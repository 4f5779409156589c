"""The CPU time of two ways to do one job, within this process."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Costs(NamedTuple):
    """CPU seconds for each read, on one thread."""

    baseline_seconds: float
    measured_seconds: float


def best_seconds(*sides: Callable[[], object], rounds: int) -> list[float]:
    """The sides take turns, so that all meet the same load, and each keeps its best round."""

    def seconds(work: Callable[[], object]) -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return [min(side) for side in zip(*(list(map(seconds, sides)) for _ in range(rounds)), strict=True)]
