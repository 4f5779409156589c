"""Runs a base network, which turns raw signal into probabilities of bases for matching against sequences.

For each frame of signal and each context (the last three bases), it gives the probability of each next base
and of no new base. A network is stored as a folder with an ONNX graph, a manifest, and a test read with its
expected output (the known answer). Its arithmetic is in integers, so a read's probabilities do not depend on
where its chunks are cut, nor on the reads that it is batched with.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from riser_models.arrays import Adc, Floats, Ints
from riser_models.errors import InputError
from riser_models.inference.base_frames import FEATURE_COUNT, BaseFramer, Framing
from riser_models.inference.runtime import Runtime
from riser_models.kits import Kit

SHIPPED_NETWORKS = Path(__file__).parents[1] / "base_networks"
MANIFEST_FILE, GRAPH_FILE, KNOWN_ANSWER_FILE = "manifest.json", "network.onnx", "known_answer.npz"
# A context is the last bases emitted, in pore order, with the newest in the lowest two bits.
CONTEXT_BASES = 3
CONTEXTS = 4**CONTEXT_BASES
STAY = 4  # The outcome after A, C, G and T: no base is emitted in this frame.
MAX_MEAN_ERROR = 0.002  # Of the known answer's probabilities. Processors may round a few bytes differently.


class BaseNetworkManifest(BaseModel, frozen=True, extra="forbid"):
    format_version: Literal[1] = 1
    kit: str
    framing: Framing
    frame_samples: float  # The mean length of a frame of transcript.
    delay_frames: int  # A base is emitted about this many frames after its signal.
    history_steps: int  # How far back any one layer looks.
    logit_step: float  # A logit is `logit_step * (byte - logit_zero)`. Staying has the logit 0.
    logit_zero: int
    sha256: dict[str, str]


def shipped_folder(kit: Kit) -> Path:
    return SHIPPED_NETWORKS / kit.name.lower()


def checksums(folder: Path) -> dict[str, str]:
    return {
        name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
        for name in (GRAPH_FILE, KNOWN_ANSWER_FILE)
    }


class BaseNetwork:
    """Follows up to `slot_count` reads at once, each in its own slot."""

    def __init__(self, manifest: BaseNetworkManifest, graph: Path, slot_count: int) -> None:
        self.manifest = manifest
        self.frame_samples = manifest.frame_samples
        self._framer = BaseFramer(manifest.framing, slot_count)
        self._session = Runtime().open(graph)
        state_bytes = next(given.shape[1] for given in self._session.get_inputs() if given.name == "state")
        self._states = np.zeros((slot_count, state_bytes), np.uint8)
        self._odds = np.exp(manifest.logit_step * (np.arange(256) - manifest.logit_zero)).astype(np.float32)

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        """Start a new read in each slot. Its current in pA is `(adc + offset) * scale`."""
        self._framer.begin(slots, offset, scale)
        self._states[slots] = 0

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> tuple[Floats, Ints]:
        """Take each read's next chunk, of any length. No slot may be named twice.

        Returns the (frames, CONTEXTS, 5) probabilities of the new frames, read after read, and each read's
        number of new frames.
        """
        features, _, counts = self._framer.step(slots, chunks)
        probabilities = np.empty((len(features), CONTEXTS, STAY + 1), np.float32)
        if len(features):
            frames_per_step = self.manifest.framing.frames_per_step
            taps, kept = _history_rows(counts // frames_per_step, self.manifest.history_steps)
            inputs = {
                "features": features.reshape(-1, frames_per_step * FEATURE_COUNT),
                "state": self._states[slots],
                "taps": taps,
                "kept": kept,
            }
            logits, self._states[slots] = self._session.run(["logits", "next_state"], inputs)
            _softmax(logits.reshape(-1), self._odds, probabilities.reshape(-1))
        return probabilities, counts

    def probabilities_of(self, adc: Adc, offset: float, scale: float) -> Floats:
        """The frames of one whole read. This uses slot 0."""
        slot = np.zeros(1, np.int64)
        self.begin(slot, np.array([offset], np.float32), np.array([scale], np.float32))
        return self.step(slot, [adc])[0]


def open_base_network(kit: Kit, slot_count: int, folder: Path | None = None) -> BaseNetwork:
    """Open the kit's shipped network, or the one in `folder`, and check its checksums and its known answer.

    The check also compiles everything that `step` needs, so that no later call waits for the compiler.
    """
    folder = folder or shipped_folder(kit)
    try:
        manifest = BaseNetworkManifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
        if damaged := [
            name for name, found in checksums(folder).items() if manifest.sha256.get(name) != found
        ]:
            raise ValueError(f"{damaged[0]} does not match its checksum")
    except (OSError, ValueError) as error:
        raise InputError(f"base network {folder} is damaged: {error}") from error
    if manifest.kit != kit.name:
        raise InputError(f"base network {folder} is for {manifest.kit}, not {kit.name}")
    network = BaseNetwork(manifest, folder / GRAPH_FILE, slot_count)
    with np.load(folder / KNOWN_ANSWER_FILE) as known:
        found, expected = network.probabilities_of(known["adc"], *known["calibration"]), known["answer"]
    if found.shape != expected.shape or not np.abs(found - expected).mean() <= MAX_MEAN_ERROR:
        raise InputError(f"base network {folder} fails its known-answer check")
    return network


@numba.njit(cache=True)
def _history_rows(step_counts: Ints, history: int) -> tuple[Ints, Ints]:
    """Row numbers in a layer's input table, which has all reads' carried rows and then all their new rows.

    Returns each new step's rows, from `history` steps back to itself, and the rows that each read carries on.
    """
    reads = len(step_counts)
    taps, kept = np.empty((step_counts.sum(), history + 1), np.int64), np.empty((reads, history), np.int64)
    first = 0
    for read, count in enumerate(step_counts):
        carried_end, new_start = (read + 1) * history, reads * history + first
        for step in range(count):
            for tap in range(history + 1):
                place = step + tap - history
                taps[first + step, tap] = place + (carried_end if place < 0 else new_start)
        for row in range(history):
            place = count + row - history
            kept[read, row] = place + (carried_end if place < 0 else new_start)
        first += count
    return taps, kept


@numba.njit(cache=True, error_model="numpy")
def _softmax(logits: NDArray[np.uint8], odds: Floats, probabilities: Floats) -> None:
    """From four logits to five probabilities, for each context. ONNX Runtime is slow on rows this short."""
    for row in range(len(logits) // 4):
        a, c = odds[logits[4 * row]], odds[logits[4 * row + 1]]
        g, t = odds[logits[4 * row + 2]], odds[logits[4 * row + 3]]
        stay = np.float32(1) / (np.float32(1) + a + c + g + t)
        probabilities[5 * row], probabilities[5 * row + 1] = a * stay, c * stay
        probabilities[5 * row + 2], probabilities[5 * row + 3] = g * stay, t * stay
        probabilities[5 * row + STAY] = stay
