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
    """One graph with each slot's state.

    Each step of the graph takes `step_frames` frames. Its input also has the `history_frames` frames that
    come before the first step.
    """

    def __init__(
        self, graph: Path, slot_count: int, runtime: Runtime, step_frames: int = 1, history_frames: int = 0
    ) -> None:
        self._step_frames, self._history_frames = step_frames, history_frames
        self._states: States
        if not runtime.holds_state:
            self._states = HostStates(graph, slot_count, runtime)
        else:  # Imported late because it needs onnx, which only the `cuda` and `train` extras install.
            from riser_models.inference.architectures.device_states import DeviceStates

            self._states = DeviceStates(graph, slot_count, runtime)

    def begin(self, slots: Ints) -> None:
        self._states.reset(slots)

    def run(self, slots: Ints, points: Floats, firsts: Ints, counts: Ints, outputs: Sequence[Floats]) -> None:
        """Run each read for `counts` steps, starting at its row `firsts` of `points`.

        Each array of `outputs` is filled with a row for each step, one read after another.
        """
        longest_first = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        output_firsts = counts.cumsum() - counts
        while len(longest_first):
            steps = np.arange(counts[longest_first[0]])[:, None]
            frames = np.arange(-self._history_frames, len(steps) * self._step_frames)
            size = max(BLOCK_FRAMES // len(frames), 8)
            block, longest_first = longest_first[:size], longest_first[size:]
            padded = points.take(firsts[block, None] + frames, axis=0, mode="clip")
            inputs = {"points": padded, "lengths": counts[block].astype(np.int32)}
            # Results are (steps, reads, values). Pick out the steps that are not padding.
            real = np.flatnonzero(steps < counts[block])
            filled = (output_firsts[block] + steps).take(real)
            for output, result in zip(outputs, self._states.advance(slots[block], inputs), strict=True):
                output[filled] = result.reshape(-1, result.shape[2]).take(real, axis=0)
