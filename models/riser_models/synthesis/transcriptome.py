"""Transcripts in pore order, with the sites at which their reads start, from which molecules are drawn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from riser_models.arrays import Ints
from riser_models.synthesis.bases import ADENINE, Bases, kmer_codes, pore_order

MAX_READ_BASES = 5000
MEDIAN_READ_BASES = 1000  # Before the transcript's own end cuts a read short.
MIN_READ_BASES = 60
# A site: reads start `first` to `first + span` bases from the 3' end, as often as `weight` says.
SITE = np.dtype([("first", np.int64), ("span", np.int64), ("weight", np.float64)])
_POLYA_SIGNALS = {
    int(kmer_codes(pore_order(motif), 6)[0]): strength for motif, strength in (("AATAAA", 1), ("ATTAAA", 0.4))
}


@dataclass(frozen=True)
class Transcript:
    bases: Bases
    class_index: int
    sites: np.ndarray  # Of SITE.


def transcript_of(
    bases: Bases, class_index: int, abundance: float, inside_share: float, signal_share: float = 0
) -> Transcript:
    """A transcript with its start sites, from bases in pore order.

    `inside_share` of its reads start anywhere, `signal_share` after a poly(A) signal, and the rest near the
    3' end.
    """
    bases = bases[np.argmax(bases != ADENINE) :]
    sites = [(0, max(len(bases) - MIN_READ_BASES, 1), inside_share)]
    if signal_share:
        hexamers = kmer_codes(bases[:-MIN_READ_BASES], 6)
        found = [
            (at, weight) for code, weight in _POLYA_SIGNALS.items() for at in np.flatnonzero(hexamers == code)
        ]
        total = sum(weight for _, weight in found)
        sites += [(max(int(at) - 26, 0), 16, signal_share * weight / total) for at, weight in found]
    at_end = 1 - sum(weight for _, _, weight in sites)
    table = np.array([*sites, (0, 5, 0.75 * at_end), (0, min(40, len(bases) // 2 + 1), 0.25 * at_end)], SITE)
    table["weight"] *= abundance
    return Transcript(bases, class_index, table)


@dataclass(frozen=True)
class Molecules:
    bases: Bases  # (molecules, width); ignore what lies past a molecule's length.
    lengths: Ints
    class_indices: Ints
    transcripts: Ints  # The index of each molecule's transcript.
    offsets: Ints  # How many bases of its transcript's 3' end each molecule lacks.

    @classmethod
    def of(cls, bases: Bases) -> Self:
        """Whole molecules of these sequences, one in each row."""
        zeros = np.zeros(len(bases), np.int64)
        return cls(bases, zeros + bases.shape[1], zeros, zeros, zeros)


@dataclass(frozen=True)
class Transcriptome:
    """Transcripts laid end to end, so that a batch of molecules is drawn without a loop."""

    bases: Bases
    ends: Ints  # Where each transcript ends in `bases`.
    class_indices: Ints
    sites: np.ndarray  # `first` counts from the start of `bases`.
    site_transcripts: Ints

    @classmethod
    def of(cls, transcripts: Iterable[Transcript]) -> Self:
        listed = list(transcripts)
        lengths = np.array([len(transcript.bases) for transcript in listed])
        owners = np.repeat(np.arange(len(listed)), [len(transcript.sites) for transcript in listed])
        sites = np.concatenate([transcript.sites for transcript in listed])
        sites["first"] += (lengths.cumsum() - lengths)[owners]
        margin = np.zeros(2 * MAX_READ_BASES, np.uint8)
        bases = np.concatenate([*(transcript.bases for transcript in listed), margin])
        return cls(
            bases,
            lengths.cumsum(),
            np.array([transcript.class_index for transcript in listed]),
            sites,
            owners,
        )

    def with_shares(self, shares: Sequence[float]) -> Self:
        """The same transcripts, reweighted to give each RNA class its share of the reads."""
        class_of_site = self.class_indices[self.site_transcripts]
        totals = np.bincount(class_of_site, self.sites["weight"], len(shares))
        sites = self.sites.copy()
        sites["weight"] *= np.asarray(shares)[class_of_site] / totals[class_of_site]
        return type(self)(self.bases, self.ends, self.class_indices, sites, self.site_transcripts)

    @cached_property
    def firsts(self) -> Ints:
        return np.append(0, self.ends[:-1])

    @cached_property
    def _cumulative_weight(self) -> np.ndarray:
        return np.cumsum(self.sites["weight"])

    def draw(self, rng: np.random.Generator, count: int, width: int) -> Molecules:
        """`count` random molecules of at most `width` bases."""
        chosen = np.searchsorted(self._cumulative_weight, rng.random(count) * self._cumulative_weight[-1])
        starts = self.sites["first"][chosen] + rng.integers(self.sites["span"][chosen])
        transcripts = self.site_transcripts[chosen]
        unbroken = np.maximum(rng.lognormal(np.log(MEDIAN_READ_BASES), 0.7, count), MIN_READ_BASES)
        lengths = np.clip(np.minimum(self.ends[transcripts] - starts, unbroken.astype(np.int64)), 1, width)
        windows = sliding_window_view(self.bases, width)[starts]
        offsets = starts - self.firsts[transcripts]
        return Molecules(windows, lengths, self.class_indices[transcripts], transcripts, offsets)
