import itertools

import numpy as np
import pytest

from riser_models.published.example import example_read
from riser_models.signal_files import read_signals


@pytest.fixture(scope="session")
def awkward_signals():
    """Reads with spikes, runs of open pore, missing starts and early ends."""
    rng = np.random.default_rng(5)
    signals = []
    for seed in range(30):
        adc = example_read(seed=seed)[rng.choice([0, 0, 333, 1700, 9000]) :]
        for start in rng.integers(0, len(adc), 25):
            adc[start : start + rng.choice([1, 1, 2, 40])] = rng.choice([-900, 20, 1600, 32767])
        signals.append(adc[: rng.choice([len(adc), len(adc), rng.integers(len(adc))])])
    return signals


@pytest.fixture(scope="session")
def hela_reads(data_dir):
    return list(itertools.islice(read_signals([data_dir / "reads" / "hela_rna002.pod5"]), 300))
