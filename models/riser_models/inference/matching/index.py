"""A target's sequences laid out for the search, with a table of where each k-mer occurs."""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.errors import InputError
from riser_models.inference.matching.repeats import mark_repeats
from riser_models.sequences import UNKNOWN, Codes, SequenceSet

# Each position of the target is one byte: its base and the two before it in the low bits, and these flags.
CONTEXT_BITS = 63
IN_REPEAT = 64
IS_LAST = 128  # The next base is unknown, or belongs to another sequence.

# Seeds are long enough for a random one to occur rarely, within these lengths. The longest has a 64 MB table.
MIN_SEED_BASES, MAX_SEED_BASES = 9, 12
RANDOM_HITS_PER_SEED = 0.25
# A larger target has only every second or third position indexed, and so on, which bounds time and memory.
MAX_INDEXED_POSITIONS = 12_000_000
MIN_UNIQUE_BASES = 60  # A typical read needs about this many to match.


class TargetTables(NamedTuple):
    """The arrays that the search reads. A seed's hits are `hits[first_hits[seed] : first_hits[seed + 1]]`."""

    positions: NDArray[np.uint8]
    first_hits: NDArray[np.uint32]
    hits: NDArray[np.uint32]  # The position of the seed's last base.


class TargetIndex:
    """A target's sequences joined end to end in pore order, 3' to 5'. Immutable, and compared by digest.

    Normally a read is off target if it matches nothing. If `others` are given, it is off target only if it
    matches one of those.
    """

    def __init__(self, sequences: SequenceSet, others: SequenceSet | None = None) -> None:
        self.digest = sequences.digest + (f"+{others.digest}" if others else "")
        self.genes = sequences.genes
        self.has_others = bool(others)
        # A gene on both sides would be called on or off target by chance, so it counts as the target's.
        own_genes = set(self.genes)
        joined = [*sequences, *(each for each in others or () if each.gene not in own_genes)]
        if not joined:
            raise InputError("the target has no sequence")
        self._genes = [(each.gene, number < len(sequences)) for number, each in enumerate(joined)]
        self._sequence_ends: Ints = np.cumsum([len(each.bases) + 1 for each in joined])
        self.total_bases = int(self._sequence_ends[-1]) - len(joined)
        separator = np.array([UNKNOWN], np.uint8)
        bases = np.concatenate([part for each in joined for part in (each.bases[::-1], separator)])
        repeats = np.concatenate([part for each in joined for part in (each.repeats[::-1], [False])])
        mark_repeats(bases, repeats)

        unique_bases = dict.fromkeys(self.genes, 0)
        for each, end in zip(sequences, self._sequence_ends.tolist(), strict=False):
            own = slice(end - len(each.bases) - 1, end)
            unique_bases[each.gene] += int(np.count_nonzero(~repeats[own] & (bases[own] != UNKNOWN)))
        self.unmatchable_genes = tuple(gene for gene in self.genes if unique_bases[gene] < MIN_UNIQUE_BASES)
        if len(self.unmatchable_genes) == len(self.genes) and not others:
            raise InputError(
                f"no read can match {', '.join(self.genes[:5])}: a sequence needs at least "
                f"{MIN_UNIQUE_BASES} bases outside repeats and stretches of low complexity"
            )

        seed_bases = math.ceil(math.log(len(bases) / RANDOM_HITS_PER_SEED, 4))
        seed_bases = min(max(seed_bases, MIN_SEED_BASES), MAX_SEED_BASES)
        stride = math.ceil(len(bases) / MAX_INDEXED_POSITIONS)
        self.tables = TargetTables(
            _encode_positions(bases, repeats), *_index_seeds(bases, seed_bases, stride)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TargetIndex) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def gene_at(self, position: int) -> tuple[str, bool]:
        """The gene's name, and whether it is one of the target's rather than of the others."""
        return self._genes[self._sequence_ends.searchsorted(position, "right")]


@numba.njit(cache=True, nogil=True)
def _encode_positions(bases: Codes, repeats: Bools) -> NDArray[np.uint8]:
    """One byte longer than `bases`, since the search reads the position after each one that it visits."""
    positions = np.zeros(len(bases) + 1, np.uint8)
    context = 0
    for position in range(len(bases) - 1):
        context = (context << 2 | bases[position] & 3) & CONTEXT_BITS
        positions[position] = (
            context | IN_REPEAT * repeats[position] | IS_LAST * (bases[position + 1] == UNKNOWN)
        )
    return positions


@numba.njit(cache=True, nogil=True)
def _index_seeds(bases: Codes, seed_bases: int, stride: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """A counting sort of every `stride`-th position by the seed that ends there."""
    seeds, ends = np.empty(len(bases) // stride + 1, np.uint32), np.empty(len(bases) // stride + 1, np.uint32)
    count = seed = known = 0
    for position, base in enumerate(bases):
        known = 0 if base == UNKNOWN else known + 1
        seed = (seed << 2 | base & 3) & (4**seed_bases - 1)
        if known >= seed_bases and position % stride == 0:
            seeds[count], ends[count] = seed, position
            count += 1
    first_hits = np.zeros(4**seed_bases + 1, np.uint32)
    for index in range(count):
        first_hits[seeds[index]] += 1
    for seed in range(4**seed_bases):
        first_hits[seed + 1] += first_hits[seed]
    hits = np.empty(count, np.uint32)
    for index in range(count):
        first_hits[seeds[index]] -= 1
        hits[first_hits[seeds[index]]] = ends[index]
    return first_hits, hits
