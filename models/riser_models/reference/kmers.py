"""K-mers as numbers, and seeds: the sample of 15-mers that is used to find similar sequences."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Ints
from riser_models.sequences import UNKNOWN, Codes

Words = NDArray[np.uint64]

SEED_BASES = 15
# A seed's key takes 28 bits, which leaves these of a 64-bit word for its position.
POSITION_BITS = 36
POSITION_MASK = (1 << POSITION_BITS) - 1


def sixteen_mers(bases: Codes) -> NDArray[np.uint32]:
    """The 16-mer at each position, as a 32-bit number. Unknown bases count as A."""
    codes = (bases & 3).astype(np.uint32)
    for length in 1, 2, 4, 8:
        codes = np.bitwise_or(codes[:-length] << 2 * length, codes[length:])
    return codes


def seeds(bases: Codes) -> tuple[Words, Ints]:
    """The keys and starts of a quarter of the 15-mers, chosen by content so that copies share seeds."""
    # An odd factor permutes the 30-bit numbers, so different 15-mers have different keys.
    keys = (sixteen_mers(np.append(bases, np.uint8(0))) >> 2) * np.uint32(0x9E3779B1) & 0x3FFFFFFF
    starts = np.flatnonzero(keys >> 28 == 2)
    unknown = np.flatnonzero(bases >= UNKNOWN)
    starts = starts[unknown.searchsorted(starts) == unknown.searchsorted(starts + SEED_BASES)]
    return (keys[starts] & 0xFFFFFFF).astype(np.uint64), starts


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, joined into one array."""
    numbers: Ints = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    return numbers


def joined_spans(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The union of spans that are sorted by their starts."""
    if not len(starts):
        return starts, stops
    reach = np.maximum.accumulate(stops)
    apart = starts[1:] > reach[:-1]
    return starts[np.append(True, apart)], reach[np.append(apart, True)]


def batches(lengths: Iterable[int], size: int) -> Iterator[slice]:
    """Slices of consecutive items whose lengths add up to about `size`."""
    first = total = count = 0
    for count, length in enumerate(lengths, 1):
        total += length
        if total >= size:
            yield slice(first, count)
            first, total = count, 0
    if first < count:
        yield slice(first, count)
