"""Finds the reads that occur more than once in an input, using 8 bytes of memory for each read."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools

Keys = NDArray[np.uint64]
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def keys_of_uuids(packed: bytes) -> Keys:
    """A key for each 16-byte UUID. Among 30 million reads, the chance that any two collide is 1 in 40,000."""
    halves = np.frombuffer(packed, ">u8").astype(np.uint64)
    return halves[::2] * _ODD_MULTIPLIER ^ halves[1::2]


def keys_of_ids(read_ids: Iterable[str]) -> Keys:
    return keys_of_uuids(b"".join(map(_packed, read_ids)))


def _packed(read_id: str) -> bytes:
    try:
        if len(packed := bytes.fromhex(read_id.replace("-", ""))) == 16:
            return packed
    except ValueError:
        pass
    return hashlib.blake2b(read_id.encode(), digest_size=16).digest()


class SeenKeys:
    """A set, held as sorted arrays. Each is over twice as long as the next, so there are few to search."""

    def __init__(self) -> None:
        self._sorted: list[Keys] = []

    def add(self, keys: Keys) -> Bools:
        """True for each key that had not come before, here or in an earlier call."""
        fresh, places = np.unique(keys, return_index=True)
        for known in self._sorted:
            unknown = known[known.searchsorted(fresh) % len(known)] != fresh
            fresh, places = fresh[unknown], places[unknown]
        if len(fresh):
            while self._sorted and len(self._sorted[-1]) <= 2 * len(fresh):
                fresh = np.concatenate([self._sorted.pop(), fresh])
                fresh.sort(kind="stable")  # It merges two sorted runs in one pass.
            self._sorted.append(fresh)
        is_new = np.zeros(len(keys), np.bool_)
        is_new[places] = True
        return is_new
