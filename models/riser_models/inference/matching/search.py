"""Scores reads against a target, frame by frame, from the base network's probabilities.

A read's score is the natural logarithm of a likelihood ratio: that it follows the target from some position,
against that it is random sequence. On random sequence the ratio has a mean of 1 for each base read, whatever
the network's quality, so a network that does not suit the signal finds no match.

Following every position of the target would be slow, so each read has two short lists instead:

- Seeds: the likeliest values of the read's last k bases, with their probabilities.
- Candidates: the positions of the target where the read may be now, with their likelihood ratios. A position
  becomes a candidate when a seed occurs there, and is dropped when its ratio becomes negligible.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Floats, Ints
from riser_models.inference.base_network import CONTEXTS, STAY
from riser_models.inference.matching.index import CONTEXT_BITS, IN_REPEAT, IS_LAST, TargetTables

# Scores, in nats. A true match gains about 0.7 for each base.
MATCH_SCORE = 26.0
# A read that has scored this much resembles the target, and is never reported as a mismatch.
SIMILAR_SCORE = 13.0
# A repeat takes a score no higher, so it makes a read similar but cannot make it match.
REPEAT_SCORE_LIMIT = 14.0
# A read without a match is given up after this many bases, unless its score is still above `RISING_SCORE`.
USUAL_BASES = 220
RISING_SCORE = 5.0
# No read is followed for longer. It is also how far reads are followed to measure what giving up loses.
MAX_BASES = 500

MIN_SEED_PROBABILITY = 0.005
MAX_SEEDS = math.ceil(1 / MIN_SEED_PROBABILITY)
MAX_CANDIDATES = 512
MAX_HITS_OF_SEED = 32  # A seed with more is of a repeat, and following all of them would be slow.
NEGLIGIBLE_SHARE = 1e-7  # Of the best candidate's likelihood ratio.
_HASH_BITS = 12

Keys = NDArray[np.uint32]
# numba checks a signed index for being negative, which would slow the inner loops.
u32 = np.uint32
f32 = np.float32


class Outcome(IntEnum):
    SEARCHING = 0
    MATCH = 1
    MISMATCH = 2
    SIMILAR = 3  # Too like the target for a mismatch, but no match: a repeat, or a related gene.


# One record for each read.
PROGRESS = np.dtype(
    [
        ("outcome", np.int8),
        ("usual_outcome", np.int8),  # What the outcome was, or would have been, without following longer.
        ("seed_count", np.uint32),
        ("candidate_count", np.uint32),
        ("best_position", np.uint32),
        ("best_ratio", np.float32),  # That of the best candidate in the last frame.
        ("peak_score", np.float32),
        ("bases_read", np.float32),  # The number that the network is expected to have emitted.
    ],
    align=True,
)


class SearchState(NamedTuple):
    """Each array has a row for each slot."""

    progress: NDArray[np.void]
    seeds: Keys
    seed_probabilities: Floats
    candidates: Keys
    candidate_ratios: Floats


def new_search_state(slot_count: int) -> SearchState:
    seeds, candidates = (slot_count, MAX_SEEDS), (slot_count, MAX_CANDIDATES)
    lists = np.zeros(seeds, u32), np.zeros(seeds, f32), np.zeros(candidates, u32), np.zeros(candidates, f32)
    return SearchState(np.zeros(slot_count, PROGRESS), *lists)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def search(
    target: TargetTables,
    state: SearchState,
    slots: Ints,
    frames: Floats,
    firsts: Ints,
    counts: Ints,
    follow_longer: bool,
) -> None:
    """Advance each slot's read by `frames[first : first + count]`, stopping at the frame that settles it."""
    seed_mask = u32(len(target.first_hits) - 2)
    # A seed's probability becomes a likelihood ratio against random bases, shared by all starting positions.
    ratio_per_probability = f32((len(target.first_hits) - 1) / max(len(target.hits), 1))
    room = 2 * MAX_CANDIDATES + (5 * MAX_SEEDS + 1) * MAX_HITS_OF_SEED
    new_seeds, new_probabilities = np.empty(5 * MAX_SEEDS + 1, u32), np.empty(5 * MAX_SEEDS + 1, f32)
    new_candidates, new_ratios = np.empty(room, u32), np.empty(room, f32)
    table = np.zeros(1 << _HASH_BITS, np.uint16)

    for row, slot in enumerate(slots):
        read = state.progress[slot]
        seeds, probabilities = state.seeds[slot], state.seed_probabilities[slot]
        candidates, ratios = state.candidates[slot], state.candidate_ratios[slot]
        for frame in frames[firsts[row] : firsts[row] + counts[row]]:
            if read.outcome != Outcome.SEARCHING:
                break
            if not read.seed_count:
                seeds[:CONTEXTS], probabilities[:CONTEXTS] = np.arange(CONTEXTS), 1 / CONTEXTS
                read.seed_count = CONTEXTS
            stayed, seed_count, emitted = _extend_seeds(
                frame, seeds[: read.seed_count], probabilities, seed_mask, new_seeds, new_probabilities
            )
            read.bases_read += emitted

            floor = max(MIN_SEED_PROBABILITY * ratio_per_probability, NEGLIGIBLE_SHARE * read.best_ratio)
            count = _extend_candidates(
                frame,
                target,
                candidates[: read.candidate_count],
                ratios,
                f32(floor),
                new_candidates,
                new_ratios,
            )
            for index in range(stayed, seed_count):
                first, stop = (
                    target.first_hits[new_seeds[index]],
                    target.first_hits[new_seeds[index] + u32(1)],
                )
                if stop - first <= MAX_HITS_OF_SEED:
                    for hit in range(first, stop):
                        new_candidates[count] = target.hits[hit]
                        new_ratios[count] = new_probabilities[index] * ratio_per_probability
                        count += u32(1)

            read.seed_count = _merge(new_seeds, new_probabilities, seed_count, table)
            scale = f32(1) / new_probabilities[: read.seed_count].sum()
            for index in range(read.seed_count):
                seeds[index], probabilities[index] = new_seeds[index], new_probabilities[index] * scale
            count = _merge(new_candidates, new_ratios, count, table)
            _judge(
                read, _keep_best(read, new_candidates, new_ratios, count, candidates, ratios), follow_longer
            )


@numba.njit(inline="always")
def _extend_seeds(
    frame: Floats, seeds: Keys, probabilities: Floats, mask: u32, new_seeds: Keys, new_probabilities: Floats
) -> tuple[u32, u32, f32]:
    """Lists the likely seeds after this frame: first those that stayed, then those with a new base.

    Returns how many stayed, how many there are in all, and the probability that a base was emitted.
    Each entry is written first and counted only if it is likely, which spares the processor a branch.
    """
    count, emitted = u32(0), f32(0)
    for index, seed in enumerate(seeds):
        probability = probabilities[index] * frame[seed & u32(CONTEXT_BITS), STAY]
        new_seeds[count], new_probabilities[count] = seed, probability
        count = u32(count + u32(probability > f32(MIN_SEED_PROBABILITY)))
        emitted += probabilities[index] - probability
    stayed = count
    for index, seed in enumerate(seeds):
        for base in range(4):
            probability = probabilities[index] * frame[seed & u32(CONTEXT_BITS), base]
            new_seeds[count], new_probabilities[count] = (seed << u32(2) | u32(base)) & mask, probability
            count = u32(count + u32(probability > f32(MIN_SEED_PROBABILITY)))
    return stayed, count, emitted


@numba.njit(inline="always")
def _extend_candidates(
    frame: Floats,
    target: TargetTables,
    candidates: Keys,
    ratios: Floats,
    floor: f32,
    new_candidates: Keys,
    new_ratios: Floats,
) -> u32:
    """Each candidate stays, or moves on by the target's next base. Lists and counts those above `floor`."""
    count = u32(0)
    for index, position in enumerate(candidates):
        code, following = target.positions[position], u32(position + u32(1))
        ratio, context = ratios[index], u32(code & CONTEXT_BITS)
        if code & IN_REPEAT:
            ratio = min(ratio, f32(math.exp(REPEAT_SCORE_LIMIT)))
        staying = ratio * frame[context, STAY]
        new_candidates[count], new_ratios[count] = position, staying
        count = u32(count + u32(staying > floor))
        # Random sequence has this base one time in four.
        moving = ratio * f32(4) * frame[context, u32(target.positions[following] & 3)]
        new_candidates[count], new_ratios[count] = following, moving
        count = u32(count + u32((moving > floor) & (code < IS_LAST)))
    return count


@numba.njit(inline="always")
def _merge(keys: Keys, weights: Floats, count: u32, table: NDArray[np.uint16]) -> u32:
    """Adds up the weights of equal keys, in place, and returns the new count.

    `table` says where the last key with each hash was put. It is never cleared, since each entry is checked
    before use. Equal keys that a collision leaves apart cost a little time, and change no sum.
    """
    merged = u32(0)
    for index in range(count):
        key, weight = keys[index], weights[index]
        hashed = u32(key * u32(2654435761)) >> u32(32 - _HASH_BITS)
        keys[merged], weights[merged] = key, 0
        place = min(u32(table[hashed]), merged)
        place = place if keys[place] == key else merged
        weights[place] += weight
        table[hashed] = place
        merged = u32(merged + u32(place == merged))
    return merged


@numba.njit(inline="always")
def _keep_best(
    read: np.record, new_candidates: Keys, new_ratios: Floats, count: u32, candidates: Keys, ratios: Floats
) -> float:
    """Stores as many of the best candidates as a read has room for, and returns its score."""
    floor = f32(0)
    while count >= MAX_CANDIDATES and np.count_nonzero(new_ratios[:count] > floor) >= MAX_CANDIDATES:
        floor = f32(2) * floor if floor else new_ratios[:count].min()
    kept, total, best = u32(0), f32(0), f32(0)
    for index in range(count):
        ratio = new_ratios[index]
        candidates[kept], ratios[kept] = new_candidates[index], ratio
        kept = u32(kept + u32(ratio > floor))
        total += ratio
        if ratio > best:
            best, read.best_position = ratio, new_candidates[index]
    read.candidate_count, read.best_ratio = kept, best
    return math.log(total) if total else -math.inf


@numba.njit(inline="always")
def _judge(read: np.record, score: float, follow_longer: bool) -> None:
    read.peak_score = max(read.peak_score, score)
    unmatched = Outcome.SIMILAR if read.peak_score >= SIMILAR_SCORE else Outcome.MISMATCH
    if score >= MATCH_SCORE:
        read.outcome = Outcome.MATCH
    elif read.bases_read >= MAX_BASES:
        read.outcome = unmatched
    if read.usual_outcome == Outcome.SEARCHING:
        read.usual_outcome = read.outcome
        if read.outcome == Outcome.SEARCHING and read.bases_read >= USUAL_BASES and score < RISING_SCORE:
            read.usual_outcome = unmatched
        if not follow_longer:
            read.outcome = read.usual_outcome
