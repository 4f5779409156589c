"""Calls the barcodes of recorded reads. `riser demux`, calibration and measurement all go through here."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.bundle import Bundle
from riser_models.inference.architectures.deeplexicon import open_for_whole_reads
from riser_models.inference.barcodes import (
    DEFAULT_PRESET,
    UNCLASSIFIED,
    barcode_names,
    barcode_rule,
)
from riser_models.inference.calling import Call, Caller
from riser_models.playback import LIVE_SAMPLES, feed, suited
from riser_models.signal_files import SignalRead

BATCH_READS = 128


@dataclass(frozen=True)
class BarcodeCalls:
    read_ids: list[str]
    barcodes: Ints  # Indices, or UNCLASSIFIED.
    probabilities: Floats  # (reads, barcodes); zeros where no adapter was found.

    @property
    def confidence(self) -> Floats:
        return np.asarray(self.probabilities.max(axis=1))


class BarcodePlayer:
    """A streaming model gives the live call. DeePlexiCon's network sees each whole read, as in its paper.

    Reads need no more than their first `needed_samples`. Not thread-safe.
    """

    def __init__(self, bundle: Bundle, preset: str = DEFAULT_PRESET, threshold: float | None = None) -> None:
        manifest = bundle.manifest
        self.bundle, self.names = bundle, barcode_names(manifest)
        rule = barcode_rule(manifest, preset, threshold)
        self.needed_samples: int | None
        if manifest.architecture == "deeplexicon":
            model = open_for_whole_reads(bundle, BATCH_READS)
            self.needed_samples, self._chunk_samples = None, sys.maxsize
        else:
            model = bundle.open_model(BATCH_READS)
            self.needed_samples, self._chunk_samples = LIVE_SAMPLES, manifest.sample_rate_hz
        self._caller = Caller(model, len(manifest.leaves), self.needed_samples or sys.maxsize)
        self._caller.set_rule(np.arange(BATCH_READS), rule)

    def play(self, reads: Iterable[SignalRead]) -> BarcodeCalls:
        calls = feed(self._caller, suited(self.bundle, reads), self._chunk_samples, whole_chunks=False)
        leaves = np.array([call.leaf_probabilities for call in calls], np.float32)
        probabilities = np.nan_to_num(
            leaves.reshape(-1, len(self.bundle.manifest.leaves))[:, : len(self.names)]
        )
        called = [call.call == Call.ON_TARGET for call in calls]
        barcodes = np.where(called, probabilities.argmax(axis=1), UNCLASSIFIED)
        return BarcodeCalls([call.read_id for call in calls], barcodes, probabilities)
