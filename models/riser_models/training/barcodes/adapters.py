"""Finds the adapter in each training read of a barcode model."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.bundle import CPU, Bundle
from riser_models.errors import InputError
from riser_models.inference.adapter_events import POINT_SAMPLES_OF_KIT, measure_points
from riser_models.inference.architectures.events import TailDetector
from riser_models.inference.architectures.streaming import DETECTOR_FILE
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.inference.targets import CONTROL_RULE
from riser_models.playback import BATCH_READS, Player
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of

MIN_ADAPTER_POINTS = 100
LATEST_CANDIDATE_SAMPLES = 2000  # A candidate up to this far after the tail's start is a true one.
KEPT_SAMPLES = 6000  # Signal kept after the tail's start, for windows that end in the transcript.


@dataclass(frozen=True, eq=False)
class Adapter:
    """The start of a read, as points: means of a few samples each. Positions count points."""

    points: np.ndarray  # (2, points): level and roughness in pA.
    tail_start: int
    tail_end: int
    candidate: int  # Where the adapter detector found the adapter's end, or 0 if it did not.
    false_candidate: int  # An earlier place that it took for the end, or 0.
    barcode: int


def find_adapters(reads: Sequence[SignalRead], barcodes: Sequence[int], base: Bundle) -> list[Adapter]:
    """The class model `base` locates the tails. Reads with no adapter before a tail are left out."""
    size = POINT_SAMPLES_OF_KIT[base.kit]
    tails = Player(base, full_window=True).play(reads, CONTROL_RULE)
    adapters = []
    for read, barcode, tail, found in zip(reads, barcodes, tails, _candidates(reads, base), strict=True):
        if (start := tail.tail_start or 0) < MIN_ADAPTER_POINTS * size:
            continue
        adc = read.adc[: min(start + KEPT_SAMPLES, len(read.adc)) // size * size]
        offset, scale = np.array([[read.offset], [read.scale]], np.float32)
        points = np.concatenate(measure_points(adc[None], offset, scale, size), dtype=np.float16)
        timely = [sample for sample in found if start <= sample <= start + LATEST_CANDIDATE_SAMPLES]
        early = [sample for sample in found if sample < start - 2 * FRAME_SAMPLES]
        places = start, tail.tail_end or len(adc), min(timely, default=0), max(early, default=0)
        tail_start, tail_end, candidate, false_candidate = (place // size for place in places)
        adapters.append(Adapter(points, tail_start, tail_end, candidate, false_candidate, barcode))
    if not adapters:
        raise InputError("no read shows an adapter before a poly(A) tail; were the reads trimmed?")
    return adapters


def _candidates(reads: Sequence[SignalRead], base: Bundle) -> list[list[int]]:
    """For each read, the samples at which the adapter detector proposes that the adapter ends."""
    detector = TailDetector(base.folder / DETECTOR_FILE, BATCH_READS, CPU)
    found: list[list[int]] = []
    remaining = iter(reads)
    while batch := list(itertools.islice(remaining, BATCH_READS)):
        slots = np.arange(len(batch))
        offset, scale = calibrations_of(batch)
        detector.begin(slots)
        owners, samples = detector.detect(slots, [read.adc for read in batch], offset, scale)
        found += [samples[owners == slot].tolist() for slot in slots]
    return found
