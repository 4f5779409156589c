"""Aligns signal to a chain of states that it must pass in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints

OUTLIER_COST = 5.0
BATCH_READS = 32


@dataclass(frozen=True)
class Chain:
    """States in the order in which the signal must pass them. Costs are negative log probabilities."""

    level_pa: Floats
    spread_pa: Floats
    step_cost: float = 1.6
    skip_cost: float = 4.5
    # States from `closed_from` on may not be entered before the point `closed_until`.
    closed_from: int = 0
    closed_until: int = 0


def align(signals: Sequence[Floats], chains: Sequence[Chain], to_last_state: bool) -> list[Ints]:
    """The state of each point on the cheapest path, which starts in one of the first two states."""
    order = np.argsort([len(signal) for signal in signals])
    paths: dict[int, Ints] = {}
    for start in range(0, len(order), BATCH_READS):
        batch = order[start : start + BATCH_READS].tolist()
        found = _align_batch([signals[i] for i in batch], [chains[i] for i in batch], to_last_state)
        paths.update(zip(batch, found, strict=True))
    return [paths[index] for index in range(len(signals))]


def _padded(rows: Sequence[Floats], filler: float) -> Floats:
    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=filler) for row in rows], np.float32)


def _align_batch(signals: Sequence[Floats], chains: Sequence[Chain], to_last_state: bool) -> list[Ints]:
    points = _padded(signals, 0)
    level = _padded([chain.level_pa for chain in chains], 0)
    sharpness = _padded([np.sqrt(0.5) / chain.spread_pa for chain in chains], 0)
    base_cost = _padded([np.log(chain.spread_pa) for chain in chains], np.inf)
    lengths = np.array([len(signal) for signal in signals])
    step_cost, skip_cost = np.array([[[c.step_cost], [c.skip_cost]] for c in chains], np.float32).swapaxes(
        0, 1
    )

    closable = np.arange(level.shape[1]) >= np.array([[chain.closed_from] for chain in chains])
    closed_until = np.array([[chain.closed_until] for chain in chains])

    cost = np.full((len(chains), level.shape[1] + 2), np.inf, np.float32)
    cost[:, 2] = 0
    moves = np.empty((points.shape[1], *level.shape), np.uint8)
    state = np.array([len(chain.level_pa) - 1 for chain in chains])
    for time in range(points.shape[1]):
        stay, step, skip = cost[:, 2:], cost[:, 1:-1] + step_cost, cost[:, :-2] + skip_cost
        onward = np.minimum(step, skip)
        # 0 for a stay, 1 for a step, 2 for a skip.
        moves[time] = (onward < stay).view(np.uint8) << (skip < step).view(np.uint8)
        misfit = np.minimum(np.square((points[:, time, None] - level) * sharpness), OUTLIER_COST)
        cost[:, 2:] = np.minimum(stay, onward) + misfit + base_cost
        if time < closed_until.max():
            cost[:, 2:][closable & (time < closed_until)] = np.inf
        if not to_last_state:
            ended = lengths == time + 1
            state[ended] = cost[ended, 2:].argmin(axis=1)

    rows = np.arange(len(chains))
    paths = np.empty(points.shape, np.int64)
    for time in reversed(range(points.shape[1])):
        paths[:, time] = state
        state = state - moves[time, rows, state] * (time < lengths)
    return [path[:length] for path, length in zip(paths, lengths, strict=True)]
