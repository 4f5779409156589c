"""Merges the isoforms of a gene into pieces, so that the sequence that they share is searched only once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Ints
from riser_models.reference.kmers import joined_spans, sixteen_mers
from riser_models.sequences import Codes

READ_START_BASES = 300  # How much of a read is compared with a target. Reads run from 3' to 5'.
LEAD_IN_BASES = 30  # Kept 3' of a new 32-mer, for reads that start just before it.
SHARED_BASES = 32  # Isoforms share a stretch if they have the same k-mer of this length.
# With more isoforms than this, or more bases than _POSITION_BITS can count, merging would be slow, so the
# isoforms stay whole. No real gene comes near.
MAX_ISOFORMS = 2000
_POSITION_BITS = 23


class Piece(NamedTuple):
    """A stretch of one isoform, which is given by its index."""

    isoform: int
    start: int
    stop: int
    ends: list[int]  # The 3' ends within it, counted from its start.


def merge_isoforms(isoforms: Sequence[Codes]) -> list[Piece]:
    """The longest isoform whole, and of each other one the stretches that are in no longer isoform.

    Each stretch is extended towards 5' by the bases that a read meets next. The last `READ_START_BASES` of
    every isoform lie unbroken in some piece, and end at one of its `ends`.
    """
    if len(isoforms) > MAX_ISOFORMS or sum(map(len, isoforms)) >> _POSITION_BITS:
        return [Piece(number, 0, len(bases), [len(bases)]) for number, bases in enumerate(isoforms)]
    order = sorted(range(len(isoforms)), key=lambda number: -len(isoforms[number]))
    longest = len(isoforms[order[0]])
    pieces = [Piece(order[0], 0, longest, [longest])]
    if len(isoforms) == 1:
        return pieces
    offsets = np.cumsum([0, *(len(isoforms[number]) for number in order)]).tolist()
    earliest = _earliest_copies(np.concatenate([isoforms[number] for number in order]))
    kept = [isoforms[order[0]].tobytes()]
    for number, offset in zip(order[1:], offsets[1:], strict=False):
        bases = isoforms[number]
        length = len(bases)
        new = np.flatnonzero(earliest[offset : offset + max(length - SHARED_BASES + 1, 0)] >= offset)
        starts, stops = joined_spans(
            np.maximum(new - READ_START_BASES, 0), np.minimum(new + SHARED_BASES + LEAD_IN_BASES, length)
        )
        last = bases[-READ_START_BASES:].tobytes()
        holder = next((at for at, text in enumerate(kept) if last in text), None)
        if holder is None:
            starts, stops = np.append(starts, length - len(last)), np.append(stops, length)
            by_start = starts.argsort()
            starts, stops = joined_spans(starts[by_start], stops[by_start])
        else:
            pieces[holder].ends.append(kept[holder].rfind(last) + len(last))
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            pieces.append(Piece(number, start, stop, [stop - start] if stop == length else []))
            kept.append(bases[start:stop].tobytes())
    return pieces


def _earliest_copies(bases: Codes) -> Ints:
    """For each 32-mer, the start of its first occurrence."""
    halves = sixteen_mers(bases).astype(np.uint64)
    hashes = (halves[:-16] << 32 | halves[16:]) * np.uint64(0x9E3779B97F4A7C15)
    # Sorting words that carry their position is several times faster than a stable argsort.
    words = np.sort(hashes >> _POSITION_BITS << _POSITION_BITS | np.arange(len(hashes), dtype=np.uint64))
    starts = (words & (1 << _POSITION_BITS) - 1).astype(np.int64)
    keys = words >> _POSITION_BITS
    is_first = np.ones(len(keys), np.bool_)
    is_first[1:] = keys[1:] != keys[:-1]
    earliest = np.empty_like(starts)
    earliest[starts] = starts[is_first][is_first.cumsum() - 1]
    return earliest
