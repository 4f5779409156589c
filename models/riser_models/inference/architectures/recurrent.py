"""Runs a recurrent ONNX graph over a batch of reads of unequal length, keeping state between chunks.

Each read in progress occupies a slot, which is its index in the state arrays. The graph takes `points`:
frames of averaged signal, as `inference.frames` makes them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.inference.runtime import Runtime

# Frames in one run of the graph: enough for efficient matrix products, and few enough to stay in the CPU
# cache.
BLOCK_FRAMES = 600


class States(Protocol):
    """Runs a graph of `(points, lengths, state) -> (*outputs, next state)`, and keeps each slot's state."""

    def reset(self, slots: Ints) -> None: ...

    def advance(self, slots: Ints, inputs: dict[str, np.ndarray]) -> list[Floats]: ...


class HostStates:
    """Keeps the states in a numpy array."""

    def __init__(self, graph: Path, slot_count: int, runtime: Runtime) -> None:
        self._session = runtime.open(graph)
        self._states = np.zeros((slot_count, self._session.get_inputs()[2].shape[1]), np.float32)

    def reset(self, slots: Ints) -> None:
        self._states[slots] = 0

    def advance(self, slots: Ints, inputs: dict[str, np.ndarray]) -> list[Floats]:
        results: list[Floats]
        *results, self._states[slots] = self._session.run(None, inputs | {"state": self._states[slots]})
        return results


class RecurrentGraph:
    def __init__(self, graph: Path, slot_count: int, runtime: Runtime) -> None:
        self._states: States
        if not runtime.holds_state:
            self._states = HostStates(graph, slot_count, runtime)
        else:  # Imported late because it needs onnx, which only the `cuda` and `train` extras install.
            from riser_models.inference.architectures.device_states import DeviceStates

            self._states = DeviceStates(graph, slot_count, runtime)

    def begin(self, slots: Ints) -> None:
        self._states.reset(slots)

    def run(
        self,
        slots: Ints,
        points: Floats,
        firsts: Ints,
        counts: Ints,
        outputs: Sequence[Floats],
        history: Floats | None = None,
    ) -> None:
        """For each read, run `counts` rows of `points` from row `firsts`, and fill those rows of `outputs`.

        `history` holds the frame before each read's first, for graphs whose convolutions overlap it.
        """
        longest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        looks_back = int(history is not None)
        while len(longest_first):
            steps = np.arange(-looks_back, counts[longest_first[0]])
            size = max(BLOCK_FRAMES // len(steps), 8)
            block, longest_first = longest_first[:size], longest_first[size:]
            rows = firsts[block, None] + steps
            padded = points.take(rows, axis=0, mode="clip")
            if history is not None:
                padded[:, 0] = history[block]
            inputs = {"points": padded, "lengths": counts[block].astype(np.int32)}
            # Results are (frames, reads, values). Pick out the frames that are not padding.
            real = np.flatnonzero(steps[looks_back:, None] < counts[block])
            filled = rows.T[looks_back:].take(real)
            for output, result in zip(outputs, self._states.advance(slots[block], inputs), strict=True):
                output[filled] = result.reshape(-1, result.shape[2]).take(real, axis=0)
