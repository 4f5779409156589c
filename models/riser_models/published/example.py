"""A crude synthetic read, in which RISER finds the tail and DeePlexiCon the adapter."""

from pathlib import Path

import numpy as np

from riser_models.arrays import Adc
from riser_models.bundle import Bundle, export_bundle
from riser_models.inference.manifest import Manifest, Stored

OFFSET = 5.0
SCALE = 0.14
LEADER_SAMPLES = 1500
ADAPTER_END = 7000
TAIL_END = 9000
DWELL_SAMPLES = 40


def example_read(transcript_samples: int = 16_000, seed: int = 0) -> Adc:
    """A leader, an adapter, a tail and a transcript, with random levels."""
    rng = np.random.default_rng(seed)

    def stretch(samples: int, mean_pa: float, spread_pa: float) -> list[float]:
        levels = rng.normal(mean_pa, spread_pa, samples // DWELL_SAMPLES + 1)
        return list(np.repeat(levels, DWELL_SAMPLES)[:samples] + rng.normal(0, 2, samples))

    current_pa = np.concatenate(
        [
            stretch(LEADER_SAMPLES, 100, 3),
            stretch(ADAPTER_END - LEADER_SAMPLES, 70, 7),
            stretch(TAIL_END - ADAPTER_END, 104, 0),
            stretch(transcript_samples, 96, 12),
        ]
    )
    return np.asarray(np.rint(current_pa / SCALE - OFFSET), np.int16)


def export_with_example(
    folder: Path, manifest: Manifest, architecture: str, settings: Stored, transcript_samples: int
) -> Bundle:
    """Complete a folder that holds a paper's network as a bundle, with `example_read` as its test read."""
    manifest = manifest.model_copy(update={"architecture": architecture, "settings": settings.model_dump()})
    return export_bundle(folder, manifest, example_read(transcript_samples + 1), OFFSET, SCALE)
