"""Cuts streaming signal into the base network's frames, and describes each frame in a few bytes.

A frame ends where the current steps, so frames vary in length and seldom mix two bases. Steps are found with
integer sums, so the frames do not depend on where the signal's chunks were cut.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Floats, Ints

UNITS_PER_PA = 8  # Samples are held as whole numbers of this fraction of a picoamp.
MIN_PA, MAX_PA = 20, 190  # Spikes are clipped to this range.
NOISE_FLOOR_PA = 1.0
LEVEL_BINS = 15  # A level is shared between its two nearest bins, which spares the network a layer.
FEATURE_COUNT = LEVEL_BINS + 9
# A read's gain is its mean level over the kit's typical one. The estimate starts at 1, with the weight of
# GAIN_PRIOR_STEPS steps in the current, and forgets old signal with the time constant GAIN_MEMORY_SAMPLES.
GAIN_PRIOR_STEPS = 6.0
GAIN_MEMORY_SAMPLES = 12_000.0
SETTLED_GAIN_STEPS = 60.0  # The network is told how much weight the estimate has, up to this much.
# The adapter's current is lower than the transcript's, and would leave the gain too low for seconds. So the
# estimate starts afresh at what looks like a tail: a stretch without steps, well above the level so far.
TAIL_MIN_SAMPLES, TAIL_MIN_RISE = 200, 1.15
_GAIN_SUM, _GAIN_WEIGHT, _LAST_LEVEL_PA, _SAMPLES_SINCE_STEP = range(4)  # Columns of `_running`.

Features = NDArray[np.uint8]


class Framing(NamedTuple):
    """How one kit's signal is cut into frames."""

    window_samples: int  # A step is measured between two windows of this length.
    min_samples: int
    max_samples: int
    min_step_score: float  # The square of a step's size over the noise.
    typical_level_pa: float  # A read whose mean level is this has a gain of 1.
    frames_per_step: int  # The network takes this many frames at a time, so they are released together.


class BaseFramer:
    """Frames many reads at once, each in a slot: an index into the arrays of state.

    For each slot it keeps the samples of unfinished frames, and a running estimate of the read's gain.
    """

    def __init__(self, framing: Framing, slot_count: int) -> None:
        self._framing = framing
        longest_frame = framing.max_samples + framing.min_samples
        longest_wait = framing.frames_per_step * longest_frame + 2 * framing.window_samples
        self._waiting = np.zeros((slot_count, longest_wait), np.int16)
        self._waiting_counts = np.zeros(slot_count, np.int64)
        self._calibrations = np.zeros((slot_count, 2), np.float32)
        self._running = np.zeros((slot_count, 4))

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        self._calibrations[slots, 0], self._calibrations[slots, 1] = offset, scale
        self._waiting_counts[slots] = 0
        self._running[slots] = 0

    def step(self, slots: Ints, chunks: Sequence[Adc]) -> tuple[Features, Ints, Ints]:
        """The new frames' features and lengths in samples, read after read, and each read's frame count."""
        if len(chunks) != len(slots):  # Compiled code does not check its indices.
            raise ValueError(f"{len(chunks)} chunks for {len(slots)} slots")
        return _frame_chunks(
            np.concatenate([np.empty(0, np.int16), *chunks], dtype=np.int16),
            np.fromiter(map(len, chunks), np.int64, len(chunks)),
            np.array(slots, np.int64),
            self._framing,
            self._calibrations,
            self._waiting,
            self._waiting_counts,
            self._running,
        )


def frames_of(signal_pa: Floats, framing: Framing) -> tuple[Features, Ints]:
    """The features of one read's frames, and the sample at which each frame ends."""
    framer, slot = BaseFramer(framing, 1), np.zeros(1, np.int64)
    framer.begin(slot, np.zeros(1, np.float32), np.full(1, 1 / UNITS_PER_PA, np.float32))
    adc = np.rint(signal_pa.clip(MIN_PA, MAX_PA) * UNITS_PER_PA).astype(np.int16)
    features, lengths, _ = framer.step(slot, [adc])
    # The first window of samples is in no frame: it serves only to measure the first steps.
    return features, framing.window_samples + lengths.cumsum()


@numba.njit(cache=True)
def _frame_chunks(
    adc: Adc,
    chunk_lengths: Ints,
    slots: Ints,
    framing: Framing,
    calibrations: Floats,
    waiting: Adc,
    waiting_counts: Ints,
    running: np.ndarray,
) -> tuple[Features, Ints, Ints]:
    most_frames = (len(adc) + len(slots) * waiting.shape[1]) // framing.min_samples
    features = np.empty((most_frames, FEATURE_COUNT), np.uint8)
    lengths, counts = np.empty(most_frames, np.int64), np.zeros(len(slots), np.int64)
    room = waiting.shape[1] + (chunk_lengths.max() if len(slots) else 0) + 1
    samples, scores = np.empty(room, np.int16), np.empty(room, np.float32)
    sums, squares = np.zeros(room), np.zeros(room)  # Whole numbers, which float64 holds exactly.
    ends = np.empty(framing.frames_per_step, np.int64)
    used = made = 0
    for read, slot in enumerate(slots):
        old, new = waiting_counts[slot], chunk_lengths[read]
        total = old + new
        samples[:old] = waiting[slot, :old]
        _calibrate(adc[used : used + new], calibrations[slot], samples[old:total])
        used += new
        _score_steps(samples[:total], framing.window_samples, sums, squares, scores)
        start = framing.window_samples
        while _find_boundaries(scores, start, total - framing.window_samples, framing, ends):
            for end in ends:
                _describe(samples[start:end], framing.typical_level_pa, running[slot], features[made])
                lengths[made] = end - start
                made += 1
                start = int(end)
            counts[read] += len(ends)
        kept = samples[start - framing.window_samples : total]
        waiting[slot, : len(kept)] = kept
        waiting_counts[slot] = len(kept)
    return features[:made], lengths[:made], counts


@numba.njit(cache=True)
def _calibrate(adc: Adc, calibration: Floats, samples: Adc) -> None:
    offset, scale = calibration[0], calibration[1] * np.float32(UNITS_PER_PA)
    low, high = np.float32(MIN_PA * UNITS_PER_PA), np.float32(MAX_PA * UNITS_PER_PA)
    for index in range(len(adc)):
        value = (np.float32(adc[index]) + offset) * scale
        samples[index] = np.int16(min(max(value, low), high) + np.float32(0.5))


@numba.njit(cache=True, error_model="numpy")
def _score_steps(samples: Adc, window: int, sums: np.ndarray, squares: np.ndarray, scores: Floats) -> None:
    """Fill in the running sums, and each position's squared step in level over the variance around it."""
    total = total_square = 0
    for index in range(len(samples)):
        value = int(samples[index])
        total += value
        total_square += value * value
        sums[index + 1], squares[index + 1] = total, total_square
    floor = 2 * (window * NOISE_FLOOR_PA * UNITS_PER_PA) ** 2
    # Slices in place of index arithmetic let the compiler vectorise the loop.
    middles, ends, end_squares, centred = (
        sums[window:],
        sums[2 * window :],
        squares[2 * window :],
        scores[window:],
    )
    for index in range(len(samples) - 2 * window + 1):
        before, after = middles[index] - sums[index], ends[index] - middles[index]
        variance = window * (end_squares[index] - squares[index]) - before * before - after * after
        centred[index] = np.float32(2 * (after - before) ** 2) / np.float32(variance + floor)


@numba.njit(cache=True)
def _find_boundaries(scores: Floats, start: int, last_scored: int, framing: Framing, ends: Ints) -> bool:
    """Fill `ends` with the ends of the next frames. False if that needs more signal."""
    for index in range(len(ends)):
        ends[index] = _next_boundary(scores, ends[index - 1] if index else start, last_scored, framing)
        if not ends[index]:
            return False
    return True


@numba.njit(cache=True)
def _next_boundary(scores: Floats, start: int, last_scored: int, framing: Framing) -> int:
    """Where the frame that begins at `start` ends, or 0 if that is not known yet.

    It ends at the first step that is large enough and has no larger one within a shortest frame after it.
    """
    best, best_score = 0, np.float32(framing.min_step_score)
    for position in range(start + framing.min_samples, last_scored + 1):
        if scores[position] > best_score and position <= start + framing.max_samples:
            best, best_score = position, scores[position]
        elif best and position >= best + framing.min_samples - 1:
            return best
        elif not best and position >= start + framing.max_samples:
            return position
    return 0


@numba.njit(cache=True, error_model="numpy")
def _describe(samples: Adc, typical_level_pa: float, running: np.ndarray, features: Features) -> None:
    """Write one frame's features, with levels divided by the gain, and update the gain."""
    length, half = len(samples), len(samples) // 2
    total = total_square = total_jump = first_half = 0
    lowest = highest = previous = int(samples[0])
    for index in range(length):
        value = int(samples[index])
        total += value
        total_square += value * value
        total_jump += abs(value - previous)
        first_half += value * (index < half)
        lowest, highest, previous = min(lowest, value), max(highest, value), value
    level_pa = total / (length * UNITS_PER_PA)
    noise_pa = np.sqrt(total_square * length - total * total) / (length * UNITS_PER_PA)
    jump_pa = total_jump / ((length - 1) * UNITS_PER_PA)
    slope_pa = level_pa - first_half / (half * UNITS_PER_PA)
    skew_pa = (lowest + highest) / (2 * UNITS_PER_PA) - level_pa
    step_pa = level_pa - running[_LAST_LEVEL_PA] if running[_LAST_LEVEL_PA] else 0.0

    # Only clear steps count towards the gain, so that a tail or a stall does not pull it to its own level.
    weight = min(max((abs(step_pa) - 3) / 8, 0.0), 1.0)
    kept = 1 - length / GAIN_MEMORY_SAMPLES
    running[_SAMPLES_SINCE_STEP] = 0 if weight == 1 else running[_SAMPLES_SINCE_STEP] + length
    is_high = level_pa * running[_GAIN_WEIGHT] > TAIL_MIN_RISE * typical_level_pa * running[_GAIN_SUM]
    if is_high and running[_SAMPLES_SINCE_STEP] > TAIL_MIN_SAMPLES:
        kept = 0.0
    running[_GAIN_SUM] = running[_GAIN_SUM] * kept + weight * (level_pa - step_pa / 2) / typical_level_pa
    running[_GAIN_WEIGHT] = running[_GAIN_WEIGHT] * kept + weight
    running[_LAST_LEVEL_PA] = level_pa
    evidence = running[_GAIN_WEIGHT] + GAIN_PRIOR_STEPS
    gain = (running[_GAIN_SUM] + GAIN_PRIOR_STEPS) / evidence

    level = (level_pa / gain - typical_level_pa + 38) / 84  # From 0 to 1 over the range of RNA's levels.
    features[:LEVEL_BINS] = 0
    place = min(max(level, 0.0), 0.999) * (LEVEL_BINS - 1)
    features[int(place) + 1] = _byte(place - int(place))
    features[int(place)] = 255 - features[int(place) + 1]
    features[LEVEL_BINS] = _byte(level)
    features[LEVEL_BINS + 1] = _signed_byte(step_pa / gain, 5)
    features[LEVEL_BINS + 2] = _signed_byte(slope_pa, 3)
    features[LEVEL_BINS + 3] = _signed_byte(skew_pa, 3)
    features[LEVEL_BINS + 4] = _byte(noise_pa / (noise_pa + 4 * gain))
    features[LEVEL_BINS + 5] = _byte(jump_pa / (jump_pa + 4 * gain))
    features[LEVEL_BINS + 6] = _byte(1.3 * length / (length + 16) - 0.1)
    features[LEVEL_BINS + 7] = _byte(0.5 + 1.2 * (gain - 1))
    features[LEVEL_BINS + 8] = _byte(np.sqrt(evidence / SETTLED_GAIN_STEPS))


@numba.njit(cache=True)
def _signed_byte(value: float, typical: float) -> int:
    """Any value as a byte, with the finest steps between `-typical` and `typical`."""
    return _byte(0.5 + 0.5 * value / (abs(value) + typical))


@numba.njit(cache=True)
def _byte(share: float) -> int:
    return int(min(max(share, 0.0), 1.0) * 255 + 0.5)
