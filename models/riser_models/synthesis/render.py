"""Turns events into samples. It uses only what numpy and torch share, so training can run it on a GPU."""

from typing import Any

import numpy as np

from riser_models.synthesis.pore import NOISE_SPANS_SAMPLES

WARM_UP_SAMPLES = NOISE_SPANS_SAMPLES[-1]
PREVIOUS_SAMPLE_SHARE = 0.3  # The amplifier's bandwidth rounds each step off.


def noise_filters() -> np.ndarray:
    """The taps of each moving average that `render` mixes, one row for each."""
    spans = np.array(NOISE_SPANS_SAMPLES)[:, None]
    return np.asarray((np.arange(WARM_UP_SAMPLES) < spans) / spans)


def render(level_pa: Any, noise_pa: Any, in_transcript: Any, noise_weights: Any, white_noise: Any) -> Any:
    """Current in pA. The first three arguments are (reads, samples); `white_noise` is WARM_UP_SAMPLES longer.

    The noise is a mix of moving averages of white noise, with the weights of `Events.noise_weights`.
    """
    summed, samples = white_noise.cumsum(1), level_pa.shape[1]
    noise = 0
    for index, span in enumerate(NOISE_SPANS_SAMPLES):
        window = summed[:, WARM_UP_SAMPLES:] - summed[:, WARM_UP_SAMPLES - span :][:, :samples]
        before, during = (noise_weights[:, part, index, None] / span for part in range(2))
        noise = noise + window * (before + in_transcript * (during - before))
    signal = noise * noise_pa + level_pa
    signal[:, 1:] += PREVIOUS_SAMPLE_SHARE * (level_pa[:, :-1] - level_pa[:, 1:])
    return signal
