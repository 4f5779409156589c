"""A target's sequences, as a value that can be stored and compared."""

import functools
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riser_models.arrays import Bools, Ints
from riser_models.errors import InputError

Codes = NDArray[np.uint8]  # 5' to 3'. A, C, G and T are 0 to 3.
UNKNOWN = 4
MIN_TAIL_BASES = 8
MAX_TAIL_BASES = 1000

_CODES = dict(zip(b"ACGTUacgtu", (0, 1, 2, 3, 3) * 2, strict=True))
_CODE_OF_LETTER = bytes(_CODES.get(letter, UNKNOWN) for letter in range(256))
_LETTER_OF_CODE = bytes.maketrans(bytes(range(5)), b"ACGTN")
_MAGIC = b"riser-sequences"
_VERSION = 1
_REPEAT_BIT = 8


def encode(sequence: str) -> Codes:
    return np.frombuffer(sequence.encode().translate(_CODE_OF_LETTER), np.uint8)


def decode(bases: Codes) -> str:
    return bases.tobytes().translate(_LETTER_OF_CODE).decode()


def reverse_complement(bases: Codes) -> Codes:
    return np.array([3, 2, 1, 0, UNKNOWN], np.uint8)[bases[::-1]]


def without_tail(bases: Codes) -> Codes:
    """Drop a poly(A) tail, which would match every read. A tail may hold a few other bases."""
    scores = np.where(bases[: -MAX_TAIL_BASES - 1 : -1] == 0, 1, -5).cumsum()
    return bases[: -1 - scores.argmax()] if scores.max(initial=0) >= MIN_TAIL_BASES else bases


@dataclass(frozen=True, eq=False, init=False)
class NamedSequence:
    """A transcript of a gene, or a piece of one that is left after merging the gene's isoforms."""

    gene: str
    bases: Codes
    ends: Ints  # The offset just past each 3' end, ascending. An isoform may end inside a longer one.
    repeats: Bools  # For each base, whether it lies in a stretch that many other genes share.

    def __init__(
        self, gene: str, bases: Codes, ends: ArrayLike | None = None, repeats: Bools | None = None
    ) -> None:
        """By default it is a whole transcript without repeats. It keeps read-only copies of the arrays."""
        arrays: dict[str, NDArray[np.generic]] = {
            "bases": bases if bases.flags.owndata and not bases.flags.writeable else bases.copy(),
            "ends": np.unique(np.array([len(bases)] if ends is None else ends, np.int64)),
            "repeats": repeats.copy()
            if repeats is not None and repeats.any()
            else np.broadcast_to(False, len(bases)),
        }
        for array in arrays.values():
            array.flags.writeable = False
        vars(self).update(arrays, gene=gene)


class SequenceSet:
    """An immutable set of sequences. Their order, and any duplicates, do not affect its digest."""

    def __init__(self, sequences: Iterable[NamedSequence] = ()) -> None:
        distinct: dict[tuple[str, bytes], NamedSequence] = {}
        for new in sequences:
            key = new.gene, hashlib.sha256(new.bases.data).digest()
            if old := distinct.get(key):
                new = NamedSequence(new.gene, new.bases, [*old.ends, *new.ends], old.repeats | new.repeats)
            distinct[key] = new
        self._sequences = tuple(distinct[key] for key in sorted(distinct))

    def __iter__(self) -> Iterator[NamedSequence]:
        return iter(self._sequences)

    def __len__(self) -> int:
        return len(self._sequences)

    def __or__(self, other: "SequenceSet") -> "SequenceSet":
        return SequenceSet([*self, *other]) if self and other else self or other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SequenceSet) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<SequenceSet of {len(self.genes):,} genes, {self.total_bases:,} bases>"

    @functools.cached_property
    def genes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(sequence.gene for sequence in self))

    @functools.cached_property
    def total_bases(self) -> int:
        return sum(len(sequence.bases) for sequence in self)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._plain_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        """The magic, a version byte, and a zlib stream that takes a little over two bits for each base."""
        packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # Searching DNA for matches gains nothing.
        return _MAGIC + bytes([_VERSION]) + packer.compress(self._plain_bytes()) + packer.flush()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "SequenceSet":
        if not stored.startswith(_MAGIC + bytes([_VERSION])):
            raise InputError("the stored sequences are damaged, or were written by a later release")
        try:
            table, _, body = zlib.decompress(stored[len(_MAGIC) + 1 :]).partition(b"\n")
        except zlib.error as error:
            raise InputError(f"the stored sequences are damaged: {error}") from error
        sequences, start = [], 0
        for gene, length, ends in json.loads(table):
            codes = np.frombuffer(body, np.uint8, length, start)
            sequences.append(NamedSequence(gene, codes % _REPEAT_BIT, ends, codes >= _REPEAT_BIT))
            start += length
        return cls(sequences)

    def _plain_bytes(self) -> bytes:
        """A line of JSON with each sequence's gene, length and ends; then a byte for each base."""
        table = json.dumps([(each.gene, len(each.bases), each.ends.tolist()) for each in self])
        bodies = ((each.bases | each.repeats * np.uint8(_REPEAT_BIT)).tobytes() for each in self)
        return b"".join([table.encode(), b"\n", *bodies])
