"""The parameters that turn bases into current for one kit, fitted to real reads.

An event is a stretch of steady current, one for each base. Its dwell is its duration.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from riser_models.arrays import Floats
from riser_models.kits import Kit
from riser_models.synthesis.bases import Bases, kmer_codes

PARAMETERS = Path(__file__).parent / "parameters"
K = 5
# An event depends on several 5-mers. These are their centres, in bases from the one in the pore. The
# farthest ones are in the motor protein, and affect the dwell.
OFFSETS = (-4, -2, 0, 2, 4, 8, 11, 14)
BASES_BEFORE = K // 2 - min(OFFSETS)
BASES_AFTER = K // 2 + max(OFFSETS)
LEVEL_PA, LOG_NOISE_PA, LOG_DWELL_SAMPLES = range(3)
NOISE_SPANS_SAMPLES = (1, 3, 12, 48)


def context_codes(bases: Bases) -> list[np.ndarray]:
    """For each offset, the 5-mer there, for each base that has its whole context."""
    codes = kmer_codes(bases, K)
    count = bases.shape[-1] - BASES_BEFORE - BASES_AFTER
    return [codes[..., offset - OFFSETS[0] :][..., :count] for offset in OFFSETS]


@dataclass(frozen=True)
class TranscriptModel:
    """The signal of the transcript. An event's three values are its level, log noise and log dwell."""

    kmer_effects: Floats  # (offsets, 5-mers, 3): summed over the offsets, they give an event's values.
    event_spread: Floats  # (3, quantiles): how far real events lie from those values.
    log_dwell_spread: Floats  # (quantiles,): how much slower or faster than usual each read is.
    noise_weights: Floats  # Of white noise averaged over each of NOISE_SPANS_SAMPLES.


@dataclass(frozen=True)
class Pore:
    """One kit's parameters. Each spread is a table of evenly spaced quantiles, so real outliers are kept."""

    transcript: TranscriptModel
    adapter: Floats  # (states, 3): the level, log noise and log dwell of each of the adapter's events.
    adapter_spread: Floats  # (3, quantiles): how far real events lie from those values.
    tail: Floats  # Level and log noise.
    tail_samples: Floats  # (quantiles,): the tail's duration.
    read_spread: Floats  # (4, quantiles): gain, shift in pA, log noise, and log dwell before the transcript.
    noise_weights: Floats  # Of the adapter and the tail.

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            transcript = {field.name: stored[f"transcript.{field.name}"] for field in fields(TranscriptModel)}
            return cls(TranscriptModel(**transcript), *(stored[field.name] for field in fields(cls)[1:]))

    @classmethod
    def of(cls, kit: Kit) -> Self:
        return cls.load(pore_file(kit))

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        arrays |= {f"transcript.{name}": value for name, value in vars(self.transcript).items()}
        np.savez_compressed(
            path,
            allow_pickle=False,
            **{name: np.asarray(value, np.float32) for name, value in arrays.items()},
        )


def pore_file(kit: Kit) -> Path:
    return PARAMETERS / f"pore-{kit.name.lower()}.npz"


def expected_events(kmer_effects: Floats, bases: Bases) -> Floats:
    """Level, log noise and log dwell (the last axis) of each base that has its whole context."""
    effects = (
        table.take(codes, axis=0) for table, codes in zip(kmer_effects, context_codes(bases), strict=True)
    )
    total: Floats = next(effects)
    for effect in effects:
        total += effect
    return total
