"""Finds the gene of a basecalled read, with minimap2."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import mappy

from riser_models.reference.catalogue import Transcript
from riser_models.sequences import decode

# Only this much of a read's 3' end is aligned. It is the end that passes the pore first.
ALIGNED_BASES = 1000
# An alignment must match this many bases, or half of a shorter read.
MIN_MATCHES = 100
# A pseudogene must fit a read clearly better than its parent gene, which is expressed far more.
PSEUDOGENE_SCORE_FACTOR = 0.97
# minimap2 keeps one minimiser in each window. A large reference gets longer windows, so that the index stays
# near 1 GB.
MIN_WINDOW, BASES_PER_WINDOW_STEP = 10, 12_000_000
BATCH_READS = 200

Item = TypeVar("Item")
Result = TypeVar("Result")


class Hit(NamedTuple):
    number: int  # The index in `GeneAligner.transcripts`.
    read_start: int  # Where the alignment starts in the sequence that was given.
    start: int  # On the transcript, like `end`.
    end: int
    identity: float


class GeneAligner:
    """A minimap2 index of transcripts. Threads may share it."""

    def __init__(self, transcripts: Iterable[Transcript]) -> None:
        self.transcripts = list(transcripts)
        window = max(MIN_WINDOW, sum(len(each.bases) for each in self.transcripts) // BASES_PER_WINDOW_STEP)
        with tempfile.NamedTemporaryFile("w", suffix=".fa") as file:
            file.writelines(f">{n}\n{decode(each.bases)}\n" for n, each in enumerate(self.transcripts))
            file.flush()
            self._index = mappy.Aligner(file.name, preset="map-ont", w=window, best_n=20, n_threads=_cores())

    def best_hit(self, sequence: str) -> Hit | None:
        """The best alignment of a read's 3' end on a transcript's own strand."""
        end = sequence[-ALIGNED_BASES:]
        hits = [
            hit
            for hit in (self._index.map(end) if self.transcripts else ())
            if hit.strand > 0 and hit.mlen >= min(MIN_MATCHES, len(end) / 2)
        ]
        if not hits:
            return None
        best = max(hits, key=self._rank)
        return Hit(
            int(best.ctg), len(sequence) - len(end) + best.q_st, best.r_st, best.r_en, best.mlen / best.blen
        )

    def _rank(self, hit: mappy.Alignment) -> tuple[float, str]:
        transcript = self.transcripts[int(hit.ctg)]
        factor = PSEUDOGENE_SCORE_FACTOR if transcript.is_pseudogene else 1
        return (hit.mlen - hit.NM) * factor, transcript.gene


def on_all_cores(align: Callable[[Item], Result], reads: Iterable[Item]) -> Iterator[Result]:
    """`map`, in order, for a function that spends its time in minimap2, which releases the GIL."""

    def align_batch(batch: list[Item]) -> list[Result]:
        return list(map(align, batch))

    remaining = iter(reads)
    with ThreadPoolExecutor(_cores()) as pool:
        pending = []
        while batch := list(itertools.islice(remaining, BATCH_READS)):
            pending.append(pool.submit(align_batch, batch))
            if len(pending) > 8 * _cores():  # Reading runs ahead of aligning, but not without limit.
                yield from pending.pop(0).result()
        for future in pending:
            yield from future.result()


def _cores() -> int:
    return len(os.sched_getaffinity(0))
