"""Aligns adapters with each other event by event, where an event is a stretch of steady current.

Positions count back from the tail, which the barcode adjoins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.inference.adapter_events import EVENT_COUNT, AdapterWindows, event_starts
from riser_models.training.barcodes.adapters import Adapter

KEPT_EVENTS = 96
# The costs of moving on by 0, 1, 2 and 3 events of one read for an event of the other. A difference in level
# of one standard deviation costs 1.
MOVE_COSTS = np.array([0.35, 0, 0.4, 0.9], np.float32)
MAX_LEVEL_COST = 1.5


@dataclass(frozen=True)
class AdapterEvents:
    """An adapter's last events, from the tail backwards."""

    adapter: Adapter
    starts: Ints
    lengths: Ints
    mean_pa: float
    spread_pa: float
    levels: Floats  # In standard deviations from the mean.


def events_of(adapter: Adapter) -> AdapterEvents:
    level_pa, roughness_pa = adapter.points[:, None, : adapter.tail_start].astype(np.float32)
    starts = np.flatnonzero(event_starts(AdapterWindows(level_pa, roughness_pa, np.zeros(1, np.int64))))
    lengths = np.diff(starts, append=adapter.tail_start)
    last_first = slice(None, -KEPT_EVENTS - 1, -1)
    levels = (np.add.reduceat(level_pa[0], starts) / lengths)[last_first]
    mean, spread = levels[:EVENT_COUNT].mean(), levels[:EVENT_COUNT].std() + 1
    return AdapterEvents(
        adapter, starts[last_first], lengths[last_first], mean, spread, (levels - mean) / spread
    )


def level_rows(reads: Sequence[AdapterEvents]) -> Floats:
    """(reads, KEPT_EVENTS). A read with fewer events is repeated to fill its row."""
    return np.array([np.resize(read.levels, KEPT_EVENTS) for read in reads], np.float32)


def align(firsts: Floats, seconds: Floats) -> tuple[Ints, Floats]:
    """For each pair of rows: the second's event at each event of the first, and the mean cost of that."""
    (count, length), longest_move = firsts.shape, len(MOVE_COSTS) - 1
    cost = np.full((count, longest_move + seconds.shape[1]), np.inf, np.float32)
    cost[:, longest_move] = 0
    moves = np.empty((length, *seconds.shape), np.int8)
    for event in range(length):
        windows = np.lib.stride_tricks.sliding_window_view(cost, len(MOVE_COSTS), axis=1)
        options = windows[..., ::-1] + MOVE_COSTS
        moves[event] = options.argmin(axis=2)
        mismatch = np.abs(seconds - firsts[:, event, None]).clip(max=MAX_LEVEL_COST)
        cost[:, longest_move:] = np.take_along_axis(options, moves[event, ..., None], 2)[..., 0] + mismatch
    paths = np.empty((count, length), np.int64)
    place = cost[:, longest_move:].argmin(axis=1)
    for event in reversed(range(length)):
        paths[:, event] = place
        place = place - moves[event, np.arange(count), place]
    return paths, cost.min(axis=1) / length
