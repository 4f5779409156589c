"""The training loss: how much likelier the network finds a read's own sequence than a random one.

In each frame the network emits one base or stays, with odds that depend on the last bases emitted. The loss
sums over every path that keeps within a band around the known alignment.
"""

import numba
import numpy as np

from riser_models.arrays import Floats, Ints

# In place of a frame's position: no base may be emitted, or nothing is known.
NO_BASES, UNKNOWN = -1, -2


@numba.njit(cache=True, fastmath=True)
def log_ratio_and_gradient(
    logits: Floats, contexts: Ints, bases: Ints, positions: Ints, margin: int, gradient: Floats
) -> float:
    """One read's log likelihood ratio in nats. The gradient of its negative is added to `gradient`.

    `logits` is (frames, contexts, 4); staying has the logit 0. `contexts[j]` comes before `bases[j]`.
    `positions` gives the number of bases emitted by the end of each frame, which a path may miss by `margin`.
    The frames with a position are consecutive, and the position rises by at most 1 in each.
    """
    total = 0.0
    odds = np.empty(4, np.float32)
    for frame in np.flatnonzero(positions == NO_BASES):
        # A search may be in any context during the tail, so each frame trains another one.
        context = (frame * 27 + bases[frame % len(bases)] + contexts[-1]) % logits.shape[1]
        stay = _softmax(logits[frame, context], odds)
        gradient[frame, context] += odds
        total += np.log(stay)
    frames = np.flatnonzero(positions >= 0)
    if len(frames):
        known = slice(frames[0], frames[-1] + 1)
        total += _banded_sum(logits[known], contexts, bases, positions[known], margin, gradient[known])
    return total


@numba.njit(cache=True, fastmath=True)
def _softmax(logits: Floats, emit: Floats) -> float:
    """Write the four bases' probabilities, and return that of staying."""
    total = np.float32(1)
    for base in range(4):
        emit[base] = np.exp(min(max(logits[base], np.float32(-25)), np.float32(25)))
        total += emit[base]
    for base in range(4):
        emit[base] /= total
    return float(1 / total)


@numba.njit(cache=True, fastmath=True)
def _banded_sum(
    logits: Floats, contexts: Ints, bases: Ints, positions: Ints, margin: int, gradient: Floats
) -> float:
    """The forward-backward algorithm. A path's state is the number of bases that it has emitted."""
    frames, width = len(positions), 2 * margin + 1
    # Row t describes the paths before frame t, and its cell c the state first[t] + c.
    first = np.empty(frames + 1, np.int64)
    first[0], first[1:] = positions[0] - margin, positions - margin
    forward = np.zeros((frames + 1, width))
    forward[0] = 1 / width
    emit, stay = np.zeros((frames, width, 4), np.float32), np.zeros((frames, width))
    scales = np.empty(frames)
    for frame in range(frames):
        shift = first[frame + 1] - first[frame]
        for cell in range(width):
            state = first[frame] + cell
            if 0 <= state < len(bases):
                stay[frame, cell] = _softmax(logits[frame, contexts[state]], emit[frame, cell])
                if cell >= shift:
                    forward[frame + 1, cell - shift] += forward[frame, cell] * stay[frame, cell]
                if cell + 1 - shift < width:
                    step = 4 * emit[frame, cell, bases[state]]
                    forward[frame + 1, cell + 1 - shift] += forward[frame, cell] * step
        scales[frame] = forward[frame + 1].sum()
        forward[frame + 1] /= scales[frame]

    later, backward = np.ones(width), np.zeros(width)
    for frame in range(frames - 1, -1, -1):
        shift = first[frame + 1] - first[frame]
        for cell in range(width):
            state, backward[cell] = first[frame] + cell, 0
            if 0 <= state < len(bases):
                by_stay = stay[frame, cell] * later[cell - shift] if cell >= shift else 0.0
                step = 4 * emit[frame, cell, bases[state]]
                by_step = step * later[cell + 1 - shift] if cell + 1 - shift < width else 0.0
                backward[cell] = (by_stay + by_step) / scales[frame]
                occupancy = forward[frame, cell] * backward[cell]
                if occupancy > 1e-9:  # Smaller values would become denormal numbers, which are slow.
                    for base in range(4):
                        gradient[frame, contexts[state], base] += occupancy * emit[frame, cell, base]
                    gradient[frame, contexts[state], bases[state]] -= (
                        forward[frame, cell] * by_step / scales[frame]
                    )
        later, backward = backward, later
    return float(np.log(scales).sum())
