"""The papers' way of working, one read at a time through PyTorch, as a baseline."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from riser_models.arrays import Floats
from riser_models.importers.riser import THRESHOLD
from riser_models.kits import RNA002
from riser_models.published.adapter import b_roll
from riser_models.published.gasf import gasf_cosines, gasf_image
from riser_models.published.riser_signal import Windowing, scale_window
from riser_models.signal_files import SignalRead
from riser_models.training.published.image_networks import TorchImageNetwork
from riser_models.training.published.riser_networks import Cnn, seeded_cnn


def saved_random_cnn(path: Path) -> Cnn:
    """Saved as RISER saves its weights."""
    network = seeded_cnn()
    torch.save(network.state_dict(), path)
    return network


def riser_loop(network: Cnn, read: SignalRead) -> float | None:
    """Look with each chunk of a second until sure or out of window. Returns the last probability."""
    windowing, chunk = Windowing.as_released(RNA002), round(read.sample_rate_hz)
    probability, tail = None, None
    for seen in range(chunk, min(len(read.adc), round(RNA002.max_age_seconds * chunk)) + 1, chunk):
        tail = tail or windowing.tail(read.adc[:seen])
        span = windowing.span(seen, tail)
        if span is None or (window := scale_window(read.adc[span])) is None:
            continue
        probability = float(network(torch.from_numpy(window)[None]).softmax(1)[0, 1])
        if max(probability, 1 - probability) >= THRESHOLD or len(window) == windowing.max_samples:
            break
    return probability


def deeplexicon_loop(network: TorchImageNetwork, read: SignalRead, image_size: int) -> Floats | None:
    adapter = b_roll(read.adc)
    cosines = gasf_cosines(read.adc[adapter], image_size) if adapter else None
    if cosines is None:
        return None
    return np.asarray(network(torch.from_numpy(gasf_image(cosines))[None]).softmax(1)[0])


@contextmanager
def inference_on_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)
