"""Markov chains fitted to the human transcriptome, which stand in for it where no reference is at hand.

Each class has two: a long-context chain for the stretches that its reads show most often, and a
short-context chain for everything else.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.synthesis.bases import Bases, kmer_codes
from riser_models.synthesis.pore import PARAMETERS
from riser_models.synthesis.transcriptome import Molecules

BACKGROUND_FILE = PARAMETERS / "background-human.npz"
LONG_ORDER, SHORT_ORDER = 11, 5
MOST_CONTEXTS = 40_000
_NO_CONTEXT = -1  # The long chain has left the contexts that it knows, and restarts at a random one.
# Shares of reads in a typical cell line, with enough of the rare classes to be seen.
CELL_LINE = {
    "mRNA": 0.66,
    "globin": 0.01,
    "mt_mRNA": 0.08,
    "ncRNA": 0.03,
    "rRNA": 0.03,
    "mt_rRNA": 0.18,
    "other": 0.01,
}


@dataclass(frozen=True)
class Chains:
    """The two Markov chains of one RNA class. Odds are those of the next base."""

    contexts: Ints  # The long chain's contexts as k-mer codes, sorted.
    long_odds: np.ndarray  # (contexts, 4)
    short_odds: Floats  # (4 ** SHORT_ORDER, 4)
    familiar_share: float  # Of the bases in real reads, those that the long contexts cover.

    @classmethod
    def fit(cls, molecules: Molecules) -> Self:
        within = np.arange(molecules.bases.shape[1]) < molecules.lengths[:, None]
        words = kmer_codes(np.pad(molecules.bases, ((0, 0), (LONG_ORDER, 0))), LONG_ORDER + 1)[within]
        counts = np.bincount(words, minlength=4 ** (LONG_ORDER + 1)).reshape(-1, 4)
        totals = counts.sum(axis=1)
        contexts = np.flatnonzero(
            totals > max(np.sort(totals)[-MOST_CONTEXTS], len(molecules.lengths) / 1000)
        )
        short = counts.reshape(-1, 4**SHORT_ORDER, 4).sum(axis=0) + 1
        return cls(
            contexts,
            np.round(255 * counts[contexts] / totals[contexts, None]).astype(np.uint8),
            (short / short.sum(axis=1, keepdims=True)).astype(np.float16),
            totals[contexts].sum() / totals.sum(),
        )

    def generate(self, rng: np.random.Generator, count: int, length: int) -> Bases:
        """Sequences as they follow a poly(A) tail."""
        # A state is a long context, by its row, or after those a short context.
        bounds = np.concatenate([self.long_odds, self.short_odds], dtype=np.float32).cumsum(axis=1)
        below_c, below_g, below_t = np.ascontiguousarray((bounds[:, :3] / bounds[:, 3:]).T)
        long_count = len(self.contexts)
        extended = (self.contexts[:, None] * 4 + np.arange(4)).ravel() % 4**LONG_ORDER
        rows = np.searchsorted(self.contexts, extended) % long_count
        next_long = np.where(self.contexts[rows] == extended, rows, _NO_CONTEXT)
        next_states = np.concatenate(
            [next_long, long_count + np.arange(4 ** (SHORT_ORDER + 1)) % 4**SHORT_ORDER]
        )

        after_tail = 0 if self.contexts[0] == 0 else _NO_CONTEXT
        states = np.where(rng.random(count) < self.familiar_share, after_tail, long_count)
        fresh_states, draws = (
            rng.integers(long_count, size=(length, count)),
            rng.random((length, count), np.float32),
        )
        bases = np.empty((length, count), np.uint8)
        for column, fresh, draw in zip(bases, fresh_states, draws, strict=True):
            states = np.where(states == _NO_CONTEXT, fresh, states)
            column[:] = sum((bound[states] < draw).view(np.uint8) for bound in (below_c, below_g, below_t))
            states = next_states[4 * states + column]
        return np.ascontiguousarray(bases.T)


def save_background(chains: Mapping[str, Chains], path: Path) -> None:
    arrays = {
        f"{class_name}.{name}": value
        for class_name, chain in chains.items()
        for name, value in vars(chain).items()
    }
    np.savez_compressed(path, **arrays)


def load_background() -> dict[str, Chains]:
    with np.load(BACKGROUND_FILE) as stored:
        return {
            class_name: Chains(
                **{field.name: stored[f"{class_name}.{field.name}"] for field in fields(Chains)}
            )
            for class_name in CELL_LINE
        }


def foreign_sequences(rng: np.random.Generator, count: int, length: int) -> Bases:
    """Sequences of made-up species, each with its own base content and its own 3-mer frequencies."""
    gc_share = rng.uniform(0.3, 0.62, (count, 1, 1))
    odds = np.where([False, True, True, False], gc_share, 1 - gc_share) * rng.lognormal(
        0, 0.2, (count, 16, 4)
    )
    odds *= np.tile(1 + np.eye(4) * rng.uniform(0, 0.4, (count, 1, 1)), (1, 4, 1))  # Genomes favour runs.
    bounds = odds.cumsum(axis=2) / odds.sum(axis=2, keepdims=True)
    bases = np.zeros((length + 2, count), np.uint8)
    for position in range(2, length + 2):
        context = bases[position - 2] * 4 + bases[position - 1]
        bases[position] = (bounds[np.arange(count), context, :3] < rng.random((count, 1))).sum(axis=1)
    return np.ascontiguousarray(bases[2:].T)
