"""Sequences as arrays of 0-3, in the order in which they pass the pore: 3' to 5'."""

import numpy as np
from numpy.typing import NDArray

from riser_models.sequences import UNKNOWN, encode

Bases = NDArray[np.uint8]
ADENINE = 0


def pore_order(sequence: str) -> Bases:
    """Encode a sequence that is written 5' to 3'. Letters other than A, C, G, T and U are left out."""
    codes = encode(sequence)[::-1]
    return np.asarray(codes[codes != UNKNOWN])


def kmer_codes(bases: Bases, k: int) -> NDArray[np.int32]:
    """Each k-mer along the last axis as a base-4 number, first base highest, for k up to 15."""
    count = max(bases.shape[-1] - k + 1, 0)
    codes = np.zeros((*bases.shape[:-1], count), np.int32)
    for position in range(k):
        codes <<= 2
        codes |= bases[..., position : position + count]
    return codes
