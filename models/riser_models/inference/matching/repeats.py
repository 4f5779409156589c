"""Finds the stretches of a target that unrelated RNA also contains: low complexity and common repeats."""

import functools
from pathlib import Path

import numba
import numpy as np

from riser_models.arrays import Bools
from riser_models.sequences import UNKNOWN, Codes

# The k-mers that many human transcripts share, most of them from Alu. `recipes.sequence_targets` counts them.
COMMON_KMERS_FILE = Path(__file__).with_name("common_kmers.npy")
KMER_BASES = 12
# A window is a repeat if this many of its k-mers are common.
WINDOW_BASES = 40
MIN_COMMON_KMERS = 14
# It has low complexity if this many pairs of its triplets are equal. Random sequence has 12 on average.
MIN_EQUAL_TRIPLET_PAIRS = 70
# Old copies of a repeat keep few of its k-mers, so the mask reaches this far beyond each window.
MARGIN_BASES = 20


def mark_repeats(bases: Codes, mask: Bools) -> None:
    """Set `mask` at each base that lies in a repeat. The bases are in pore order, 3' to 5'."""
    _mark_repeats(bases, _is_common(), mask)


@functools.cache
def _is_common() -> Bools:
    table = np.zeros(4**KMER_BASES, np.bool_)
    table[np.load(COMMON_KMERS_FILE)] = True
    return table


@numba.njit(cache=True, nogil=True)
def _mark_repeats(bases: Codes, is_common: Bools, mask: Bools) -> None:
    """Slides a window along the bases. An unknown base, which also separates sequences, empties it."""
    kmers = np.zeros(WINDOW_BASES, np.int64)  # A ring buffer of the k-mers that end in the window.
    triplet_counts = np.zeros(64, np.int64)
    kmer = known = common = pairs = masked_to = margin_end = 0
    for position, base in enumerate(bases):
        if base == UNKNOWN:
            known = common = pairs = 0
            triplet_counts[:] = 0
            masked_to, margin_end = position, 0
            continue
        if known >= WINDOW_BASES:
            leaving = kmers[known % WINDOW_BASES]
            common -= is_common[leaving]
            triplet_counts[leaving & 63] -= 1
            pairs -= triplet_counts[leaving & 63]
        kmer = (kmer << 2 | base) & (4**KMER_BASES - 1)
        kmers[known % WINDOW_BASES] = kmer
        known += 1
        common += is_common[kmer]
        pairs += triplet_counts[kmer & 63]
        triplet_counts[kmer & 63] += 1
        if common >= MIN_COMMON_KMERS or pairs >= MIN_EQUAL_TRIPLET_PAIRS:
            mask[max(position - WINDOW_BASES - MARGIN_BASES, masked_to) : position + 1] = True
            masked_to, margin_end = position + 1, position + 1 + MARGIN_BASES
        elif position < margin_end:
            mask[position] = True
