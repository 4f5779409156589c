"""Finds what a target shares with the genes of a reference: repeats, and close relatives.

A seed is a sampled 15-mer (see `kmers`), and a hit is a place in the reference that has a seed of the target.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from riser_models.arrays import Bools, Ints
from riser_models.reference.isoforms import READ_START_BASES
from riser_models.reference.kmers import (
    POSITION_BITS,
    POSITION_MASK,
    SEED_BASES,
    batches,
    joined_spans,
    ranges,
    seeds,
)
from riser_models.reference.store import Store
from riser_models.sequences import UNKNOWN, Codes, NamedSequence

# A read can match a target with which it shares a window of this length and this many equal bases (88%).
WINDOW_BASES = 64
MIN_EQUAL_BASES = 56
# Of real reads, about this share start at an annotated 3' end. The rest are taken to start anywhere.
AT_END_SHARE = 0.5
# A repeat is at least REPEAT_SEEDS of the seeds that many genes share, within REPEAT_SPAN_BASES.
REPEAT_SEEDS = 3
REPEAT_SPAN_BASES = 120
# Old copies of a repeat have few of its seeds, so the mask reaches further and closes short gaps.
REPEAT_EDGE_BASES = 25
REPEAT_GAP_BASES = 60
# A seed with more hits is of a repeat or of low complexity, and following it would cost much.
MAX_HITS_OF_SEED = 500

# These bound the memory in use at any time.
BATCH_BASES = 1_000_000
BATCH_HITS = 400_000
STEP_HITS = 20_000
STEP_BYTES = 16_000_000

_FLANK = WINDOW_BASES - 8  # The windows that are tried start from here before a seed, in steps of 8.
_GAP = np.full(2 * WINDOW_BASES, UNKNOWN + 1, np.uint8)  # It equals nothing in a reference.


def with_repeats(store: Store, sequences: Sequence[NamedSequence]) -> Iterator[NamedSequence]:
    """The same sequences, with the stretches marked that many genes of the reference share."""
    for batch in batches((len(each.bases) + len(_GAP) for each in sequences), BATCH_BASES):
        bases, offsets = _concatenated([each.bases for each in sequences[batch]])
        keys, starts = seeds(bases)
        shared = starts[store.repeats.searchsorted(keys) < store.repeats.searchsorted(keys, "right")]
        # Overlapping seeds count once: a single short motif is no repeat.
        begins, stops = joined_spans(shared, shared + SEED_BASES)
        weights = np.append(0, (-((begins - stops) // SEED_BASES)).cumsum())
        enough = weights.searchsorted(weights[:-1] + REPEAT_SEEDS) - 1
        first = np.flatnonzero(enough < len(begins))
        first = first[begins[enough[first]] - begins[first] <= REPEAT_SPAN_BASES]
        begins, stops = joined_spans(
            begins[first] - REPEAT_EDGE_BASES, stops[enough[first]] + REPEAT_EDGE_BASES + REPEAT_GAP_BASES
        )
        mask = np.zeros(len(bases), np.bool_)
        mask[ranges(begins, stops - REPEAT_GAP_BASES - begins)] = True
        for each, offset in zip(sequences[batch], offsets.tolist(), strict=True):
            yield NamedSequence(each.gene, each.bases, each.ends, mask[offset : offset + len(each.bases)])


def matching_shares(
    store: Store, sequences: Sequence[NamedSequence], ignored: Bools
) -> Iterator[tuple[int, int, float]]:
    """For each gene that resembles `sequences`, an estimate of the share of its reads that would match them.

    Yields the gene's number, the index of the sequence most like it, and that share. `ignored` has a flag for
    each gene.
    """
    found = [np.empty((2, 0), np.int64)]
    for batch in batches((len(each.bases) + len(_GAP) for each in sequences), BATCH_BASES):
        usable = [
            np.where(each.repeats | (each.bases == UNKNOWN), _GAP[0], each.bases) for each in sequences[batch]
        ]
        bases, offsets = _concatenated(usable)
        for in_target, in_store in _hits(store, bases):
            wanted = ~ignored[store.piece_genes[_piece_at(store, in_store)]]
            for seed, window in _similar_windows(store, bases, in_target[wanted], in_store[wanted]):
                found.append(np.array([window, batch.start + offsets.searchsorted(seed, "right") - 1]))
    windows, sources = np.concatenate(found, axis=1)
    if not len(windows):
        return
    pieces = _piece_at(store, windows)
    genes = store.piece_genes[pieces]
    # The read starts from which a window is reached within READ_START_BASES, limited to the window's piece.
    order = windows.argsort()
    limits = store.piece_stops[pieces[order]] + 1
    firsts, stops = joined_spans(
        np.minimum(windows[order] + WINDOW_BASES, limits - 1),
        np.minimum(windows[order] + READ_START_BASES + 1, limits),
    )
    matching_genes = store.piece_genes[_piece_at(store, firsts - 1)]

    def share_of(matching: Ints, whole: Ints) -> list[float]:
        totals = np.bincount(store.piece_genes, whole)
        return list(np.bincount(matching_genes, matching, len(totals)) / np.maximum(totals, 1))

    ends_before = store.ends.searchsorted
    at_ends = share_of(
        ends_before(stops) - ends_before(firsts),
        ends_before(store.piece_stops + 1) - ends_before(store.piece_starts + 1),
    )
    anywhere = share_of(stops - firsts, store.piece_stops - store.piece_starts - WINDOW_BASES + 1)
    pairs, counts = np.unique(genes * len(sequences) + sources, return_counts=True)
    closest = dict(divmod(pair, len(sequences)) for pair in pairs[counts.argsort(kind="stable")].tolist())
    for gene, source in closest.items():
        yield gene, source, float(AT_END_SHARE * at_ends[gene] + (1 - AT_END_SHARE) * min(anywhere[gene], 1))


def _concatenated(sequences: Sequence[Codes]) -> tuple[Codes, Ints]:
    lengths = np.array([len(each) for each in sequences], np.int64)
    bases = np.concatenate([_GAP, *(part for each in sequences for part in (each, _GAP))])
    return bases, (lengths + len(_GAP)).cumsum() - lengths


def _piece_at(store: Store, places: Ints) -> Ints:
    return store.piece_starts.searchsorted(places, "right") - 1


def _hits(store: Store, bases: Codes) -> Iterator[tuple[Ints, Ints]]:
    """The places of equal seeds in these bases and in the store, ascending in the store within each batch."""
    keys, starts = seeds(bases)
    order = keys.argsort()
    lowest, starts = keys[order] << POSITION_BITS, starts[order]
    in_target: list[Ints] = []
    in_store: list[Ints] = []
    # Each step searches one part of the file. Keys are spread evenly, so the parts are of like size.
    for step in np.array_split(np.arange(len(keys)), store.seeds.nbytes // STEP_BYTES + 1):
        if not len(step):
            continue
        bounds = store.seeds.searchsorted([lowest[step[0]], lowest[step[-1]] + POSITION_MASK])
        part = store.seeds[bounds[0] : bounds[1]]
        firsts = part.searchsorted(lowest[step])
        counts = part.searchsorted(lowest[step] + POSITION_MASK) - firsts
        counts[counts > MAX_HITS_OF_SEED] = 0
        for batch in batches(counts.tolist(), BATCH_HITS):
            in_target.append(np.repeat(starts[step][batch], counts[batch]))
            words = part[ranges(firsts[batch], counts[batch])]
            in_store.append((words & POSITION_MASK).astype(np.int64))
            if sum(map(len, in_store)) >= BATCH_HITS:
                yield _drained(in_target, in_store)
        store.release_pages()
    if in_store:
        yield _drained(in_target, in_store)


def _drained(in_target: list[Ints], in_store: list[Ints]) -> tuple[Ints, Ints]:
    """Empty the two lists, and return their hits sorted by place in the store."""
    ours, theirs = np.concatenate(in_target), np.concatenate(in_store)
    in_target.clear()
    in_store.clear()
    order = theirs.argsort()
    return ours[order], theirs[order]


def _similar_windows(
    store: Store, bases: Codes, in_target: Ints, in_store: Ints
) -> Iterator[tuple[Ints, Ints]]:
    """The hits that lie in a window of similar bases, without gaps, and the starts of those windows."""
    ours, theirs = (sliding_window_view(each, 2 * WINDOW_BASES) for each in (bases, store.bases))
    cuts = {*range(0, len(in_store), STEP_HITS)}
    cuts |= {*in_store.searchsorted(np.arange(0, len(store.bases), STEP_BYTES)).tolist()}
    for step in np.split(np.arange(len(in_store)), sorted(cuts)):
        equal = ours[in_target[step] - _FLANK] == theirs[in_store[step] - _FLANK]
        store.release_pages()
        in_eights = np.bitwise_count(np.packbits(equal, axis=1))
        passes = sliding_window_view(in_eights, WINDOW_BASES // 8, axis=1).sum(2, np.uint8) >= MIN_EQUAL_BASES
        good = passes.any(axis=1)
        seed = in_store[step][good]
        window = seed - _FLANK + 8 * passes[good].argmax(axis=1)
        window = np.maximum(window, store.piece_starts[_piece_at(store, seed)])
        _, distinct = np.unique(window // 32, return_index=True)  # Closer windows add little but memory.
        yield in_target[step][good][distinct], window[distinct]
