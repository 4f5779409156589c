"""Guards against signal unlike the models' training data. A `violation` is empty while all is well."""

from collections import deque
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Floats
from riser_models.inference.manifest import Manifest

WINDOW_READS = 400
# A model knows few lncRNAs, so many of another species' reads pass for them. So they count for neither side.
LOOKALIKE_CLASS = "ncRNA"
MIN_FOREIGN_SHARE = 0.25
MIN_LOG_ODDS = 8.0  # Against there being no foreign reads. It keeps weak evidence from counting.
FITTING_ROUNDS = 100

WINDOW_CHUNKS = 200
# Real libraries of both kits have floors of 58 to 81 pA, and medians of 68 to 99 pA.
HIGHEST_FLOOR_PA, LOWEST_MEDIAN_PA = 88.0, 57.0
MAX_JUMP_PA = 12.0
REMEMBERED_WINDOWS = 9

Shares = NDArray[np.float64]


def class_shares(probabilities: Floats, priors: Floats, foreign: list[int]) -> tuple[Shares, float]:
    """The shares that best explain these reads, and their log odds against there being no foreign ones.

    A read that the model is unsure of supports any composition alike. So, unlike a count of calls, this
    hardly depends on how confident the model is, or on how early a rule decides.
    """
    likelihoods = probabilities.astype(np.float64) / priors + 1e-9
    shares, fit = _fit_shares(likelihoods, priors)
    _, fit_without = _fit_shares(np.delete(likelihoods, foreign, axis=1), np.delete(priors, foreign))
    return shares, fit - fit_without


def _fit_shares(likelihoods: NDArray[np.float64], guess: Floats) -> tuple[Shares, float]:
    """Each class's share, by expectation-maximisation from a first guess, and the log likelihood of that."""
    shares = guess.astype(np.float64)
    for _ in range(FITTING_ROUNDS):
        shares = shares * (likelihoods.T @ (1 / (likelihoods @ shares))) / len(likelihoods)
    return shares, float(np.log(likelihoods @ shares).sum())


class ForeignRna:
    """Finds a violation while RNA that the model does not know, as from another species, predominates."""

    def __init__(self, manifest: Manifest) -> None:
        self.violation = ""
        self.manifest = manifest
        self._foreign = [manifest.classes.index(leaf) for leaf in manifest.spared_classes]
        self._familiar = ~np.isin(manifest.classes, [*manifest.spared_classes, LOOKALIKE_CLASS])
        self._window: list[bytes] = []

    def add(self, leaf_probabilities: bytes) -> None:
        manifest = self.manifest
        if not (self._foreign and manifest.priors) or len(leaf_probabilities) != 4 * len(manifest.classes):
            return
        self._window.append(leaf_probabilities)
        if len(self._window) == WINDOW_READS:
            probabilities = np.frombuffer(b"".join(self._window), "<f4").reshape(WINDOW_READS, -1)
            self._window.clear()
            shares, log_odds = class_shares(probabilities, np.array(manifest.priors), self._foreign)
            share = shares[self._foreign].sum()
            self.violation = ""
            if share > max(MIN_FOREIGN_SHARE, shares[self._familiar].sum()) and log_odds > MIN_LOG_ODDS:
                self.violation = (
                    f"at least {share:.0%} of the reads are unlike any RNA that {manifest.name} knows "
                    f"({manifest.organism}); check the sample's species"
                )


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
