"""How many bases a stretch of signal holds. Nothing is basecalled, so the kit's nominal speed stands in."""

import numpy as np
from numpy.typing import ArrayLike

from riser_models.arrays import Ints
from riser_models.inference.step import NOT_FOUND
from riser_models.kits import Kit

# The medians of synthetic reads, which are fitted to real ones.
TYPICAL_TAIL_END_SECONDS = {"RNA002": 2.1, "RNA004": 1.1}


def transcript_start(tail_end: ArrayLike, kit: Kit) -> Ints:
    """The sample at which the transcript begins: the tail's end, or a typical one where that is unknown."""
    typical = round(TYPICAL_TAIL_END_SECONDS[kit.name] * kit.sample_rate_hz)
    return np.where(np.equal(tail_end, NOT_FOUND), typical, tail_end)


def bases_in(samples: ArrayLike, tail_end: ArrayLike, kit: Kit) -> Ints:
    """The transcript's bases in the first `samples` of each read. Adapter and tail hold none."""
    transcribed = np.maximum(np.subtract(samples, transcript_start(tail_end, kit)), 0)
    return np.asarray(transcribed * kit.bases_per_second // kit.sample_rate_hz, np.int64)
