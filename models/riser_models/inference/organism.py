"""Tells whether a sample is of a class model's organism, by the share of its reads that are markers.

A marker is a read that is confidently of a class with few, abundant transcripts. The model has memorised
those, so another species' reads rarely pass for them, whereas they often pass for mRNA or lncRNA.
"""

import math

import numpy as np

from riser_models.arrays import Floats
from riser_models.inference.architectures import streaming
from riser_models.inference.manifest import Manifest

# What one read of each class counts for. AT-rich transcripts can pass for mt_mRNA, so it counts for little.
# Cytosolic rRNA does not count, because it is much alike in all eukaryotes.
MARKER_WEIGHTS = {"mt_rRNA": 1.0, "globin": 1.0, "mt_mRNA": 0.2}
MIN_MARKER_PROBABILITY = 0.9
# The test is between these two shares of markers. Real reads of other species gave at most 1.6%; HeLa, 22%.
FOREIGN_SHARE, OWN_SHARE = 0.02, 0.05
DECISIVE_LOG_ODDS = 12.0


def can_tell_organism(manifest: Manifest) -> bool:
    """False for a model without marker classes, and for the published networks, which were not measured."""
    return manifest.architecture == streaming.ARCHITECTURE and bool(
        {"mt_rRNA", "globin"} & set(manifest.classes)
    )


def marker_counts(manifest: Manifest, class_probabilities: Floats) -> Floats:
    """What each read counts for, from 0 to 1. Reads of which the model has seen nothing are left out."""
    seen = (np.abs(class_probabilities - np.array(manifest.priors or 0)) > 1e-3).any(axis=1)
    weights = np.array([MARKER_WEIGHTS.get(name, 0) for name in manifest.classes], np.float32)
    return np.asarray((class_probabilities[seen] > MIN_MARKER_PROBABILITY) @ weights)


def log_odds(hits: float, reads: float, low_share: float, high_share: float) -> float:
    """For the higher of two shares against the lower, given this many hits among this many reads."""
    misses = reads - hits
    return hits * math.log(high_share / low_share) + misses * math.log((1 - high_share) / (1 - low_share))


def shows_organism(manifest: Manifest, class_probabilities: Floats) -> bool | None:
    """Whether these reads, one in each row, are positive evidence. None if the model cannot tell."""
    if not can_tell_organism(manifest):
        return None
    counts = marker_counts(manifest, class_probabilities)
    # One test of a whole file needs less evidence than the daemon's, which is repeated after every read.
    return log_odds(float(counts.sum()), len(counts), FOREIGN_SHARE, OWN_SHARE) >= DECISIVE_LOG_ODDS / 4
