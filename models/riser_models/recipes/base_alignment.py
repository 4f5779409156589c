"""Aligns a transcript's signal to its bases with a hidden Markov model.

The path is drawn from the posterior. The single likeliest path would give bases of like level the least time
that it can, and so overstate how much dwell times vary.
"""

import numba
import numpy as np

from riser_models.arrays import Floats, Ints

STEP_SAMPLES = 2
BEAM_BASES = 160
NEGLIGIBLE = 1e-40
OUTLIER_COST = 6.0  # The most that one sample's distance from a level can cost, in nats.
INDEPENDENT_SHARE = 0.5  # Noise is correlated, so each sample counts as this share of an observation.


@numba.njit(cache=True, fastmath=True)
def sample_path(
    signal_pa: Floats,
    level_pa: Floats,
    noise_pa: Floats,
    mean_dwell_samples: float,
    start_bases: int,
    rng: np.random.Generator,
) -> Ints:
    """The base of each sample. The path starts among the first `start_bases` bases, and may end anywhere.

    Each base has two states in a row, which makes very short dwells rare.
    """
    steps, advance = len(signal_pa) // STEP_SAMPLES, 2 * STEP_SAMPLES / mean_dwell_samples
    log_noise, sharpness = np.log(noise_pa), 0.5 / noise_pa**2
    history, lows = np.zeros((steps, 2 * BEAM_BASES + 2)), np.zeros(steps, np.int64)
    forward = np.zeros(2 * len(level_pa))
    low, high = 0, min(start_bases, len(level_pa))
    forward[: 2 * high] = 1
    for step in range(steps):
        high = min(high + 1, len(level_pa), low + BEAM_BASES)
        for base in range(high - 1, low - 1, -1):
            cost = 0.0
            for sample in range(step * STEP_SAMPLES, (step + 1) * STEP_SAMPLES):
                misfit = (signal_pa[sample] - level_pa[base]) ** 2 * sharpness[base]
                cost += log_noise[base] + min(misfit, OUTLIER_COST)
            likelihood = np.exp(-INDEPENDENT_SHARE * cost)
            for state in (2 * base + 1, 2 * base):
                arriving = forward[state - 1] * advance if state else 0.0
                forward[state] = (forward[state] * (1 - advance) + arriving) * likelihood
        beam = forward[2 * low : 2 * high]
        beam /= beam.sum()
        history[step, : len(beam)], lows[step] = beam, low
        while (
            _mass(forward, low) < (_mass(forward, high - 1) if high - low == BEAM_BASES else 0) + NEGLIGIBLE
        ):
            forward[2 * low : 2 * low + 2] = 0
            low += 1
        while _mass(forward, high - 1) < NEGLIGIBLE:
            forward[2 * high - 2 : 2 * high] = 0
            high -= 1

    path = np.empty(steps, np.int64)
    state = 2 * lows[-1] + int(history[-1].argmax())
    for step in range(steps - 1, 0, -1):
        path[step] = state // 2
        cell = state - 2 * lows[step - 1]
        stayed = history[step - 1, cell] * (1 - advance)
        arrived = history[step - 1, cell - 1] * advance if cell else 0.0
        if rng.random() * (stayed + arrived) >= stayed:
            state -= 1
    path[0] = state // 2
    return np.repeat(path, STEP_SAMPLES)


@numba.njit(cache=True)
def _mass(forward: np.ndarray, base: int) -> float:
    return float(forward[2 * base] + forward[2 * base + 1])
