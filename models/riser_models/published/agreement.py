"""Measures how closely the other adapter segmenters match DeePlexiCon's default one, B_roll.

Run it on signal files: `python -m riser_models.published.agreement INPUT...`
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riser_models.labelling.holdout import part_of
from riser_models.published.deeplexicon.preprocessing import Segmenter, b_roll, find_adapter
from riser_models.signal_files import SignalRead, read_signals


@dataclass(frozen=True)
class Agreement:
    """Over the reads where B_roll finds an adapter. Overlap is intersection over union, or 0 if missed."""

    reads: int
    found: float
    median_overlap: float
    overlap_at_least_80_percent: float
    median_end_error_samples: float


def agreement_with_b_roll(segmenter: Segmenter, reads: Iterable[SignalRead]) -> Agreement:
    overlaps, end_errors = [], []
    for read in reads:
        if (original := b_roll(read.adc)) is None:
            continue
        overlaps.append(0.0)
        if other := find_adapter(segmenter, read.adc, read.offset):
            starts, stops = (original.start, other.start), (original.stop, other.stop)
            overlaps[-1] = max(min(stops) - max(starts), 0) / (max(stops) - min(starts))
            end_errors.append(max(stops) - min(stops))
    return Agreement(
        len(overlaps),
        len(end_errors) / len(overlaps),
        float(np.median(overlaps)),
        float(np.mean(np.array(overlaps) >= 0.8)),
        float(np.median(end_errors)),
    )


if __name__ == "__main__":
    held_out = [read for read in read_signals([*map(Path, sys.argv[1:])]) if part_of(read.read_id) == "test"]
    print("causal", agreement_with_b_roll("causal", held_out))
    print("b_conv", agreement_with_b_roll("b_conv", held_out))
