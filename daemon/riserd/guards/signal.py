"""A guard against signal unlike the models' training data. A `violation` is empty while all is well."""

from collections import deque
from collections.abc import Iterable

import numpy as np

WINDOW_CHUNKS = 200
# Real libraries of both kits have floors of 58 to 81 pA, and medians of 68 to 99 pA.
HIGHEST_FLOOR_PA, LOWEST_MEDIAN_PA = 88.0, 57.0
MAX_JUMP_PA = 12.0
REMEMBERED_WINDOWS = 9  # A jump is measured from the median of this many earlier windows.


class SignalLevel:
    """Finds a violation while the current is far from that of RNA or has just jumped, as if miscalibrated.

    The floor, which nine chunks in ten lie above, is the adapter's current. A test fails only if most
    chunks are off, so blocked pores and stalls cannot fail it.
    """

    def __init__(self) -> None:
        self.violation = ""
        self._window: list[float] = []
        self._earlier: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_WINDOWS)

    def add(self, chunk_levels_pa: Iterable[float]) -> None:
        for level_pa in chunk_levels_pa:
            self._window.append(level_pa)
            if len(self._window) == WINDOW_CHUNKS:
                floor_pa, median_pa = np.percentile(self._window, (10, 50)).tolist()
                finding = self._judge(floor_pa, median_pa)
                self.violation = finding and f"{finding}; check the flow cell and its calibration"
                self._earlier.append((floor_pa, median_pa))
                self._window.clear()

    def _judge(self, floor_pa: float, median_pa: float) -> str:
        if floor_pa > HIGHEST_FLOOR_PA or median_pa < LOWEST_MEDIAN_PA:
            side = "low" if median_pa < LOWEST_MEDIAN_PA else "high"
            return f"the current, about {median_pa:.0f} pA, is too {side} for RNA"
        if self._earlier:
            moves_pa = (floor_pa, median_pa) - np.median(self._earlier, axis=0)
            if moves_pa.min() > MAX_JUMP_PA or moves_pa.max() < -MAX_JUMP_PA:
                return f"the current has jumped by {moves_pa.mean():+.0f} pA"
        return ""
