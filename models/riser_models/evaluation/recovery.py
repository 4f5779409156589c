"""The trade-off between a barcode model's accuracy and recovery, and the preset thresholds chosen from it.

Accuracy is the share of calls that are right. Recovery is the share of reads that get a call.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.evaluation.estimates import Estimate, share
from riser_models.io.tables import table_text
from riser_models.playback import BarcodeCalls

THRESHOLDS = (
    *(0.501, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.92, 0.94),
    *(0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999),
)
# The share of wrong calls that each preset allows. It comes on top of the error among the most confident half
# of the calls, which is assumed to be due to wrong labels.
ALLOWED_ERROR = {"accuracy": 0.004, "recovery": 0.02}
# A low threshold also lets in barcodes that the model does not know, which labelled reads cannot show. So the
# `accuracy` preset is raised towards MIN_ACCURACY_THRESHOLD, for as long as that gives up no more than the
# share MAX_READS_GIVEN_UP of the calls.
MIN_ACCURACY_THRESHOLD, MAX_READS_GIVEN_UP = 0.9, 0.02


@dataclass(frozen=True)
class CurvePoint:
    threshold: float
    recovery: Estimate | None
    accuracy: Estimate | None

    def __str__(self) -> str:
        if not (self.accuracy and self.recovery):
            return "no read is called"
        interval = f"95% interval {self.accuracy.low:.1%} to {self.accuracy.high:.1%}"
        return f"{self.accuracy.value:.2%} right ({interval}) on {self.recovery.value:.1%} of reads"


@dataclass(frozen=True)
class RecoveryCurve:
    """For each read: its true barcode, the model's likeliest barcode, and that one's probability."""

    truth: Ints
    likeliest: Ints
    confidence: Floats

    @classmethod
    def of(cls, calls: BarcodeCalls, truth: Mapping[str, int]) -> Self:
        known = np.array([truth[read_id] for read_id in calls.read_ids])
        return cls(known, calls.probabilities.argmax(axis=1), calls.confidence)

    def at(self, threshold: float, barcode: int | None = None) -> CurvePoint:
        """The figures for all reads or, if given, for one barcode.

        A barcode's accuracy is among the reads called as it, and its recovery among the reads that have it.
        """
        called = self.confidence >= threshold
        own = called if barcode is None else called[self.truth == barcode]
        named = called if barcode is None else called & (self.likeliest == barcode)
        right = named & (self.likeliest == self.truth)
        return CurvePoint(
            threshold, share(int(own.sum()), len(own)), share(int(right.sum()), int(named.sum()))
        )

    def presets(self) -> dict[str, float]:
        """For each preset, the lowest threshold at which the error is within what it allows."""
        candidates = self.confidence[self.confidence >= THRESHOLDS[0]]
        affordable, middle = np.quantile(candidates, (MAX_READS_GIVEN_UP, 0.5)) if len(candidates) else (1, 1)
        affordable = max((threshold for threshold in THRESHOLDS if threshold <= affordable), default=0)
        lowest = {"accuracy": min(MIN_ACCURACY_THRESHOLD, affordable), "recovery": 0}
        return {
            preset: next(
                (
                    threshold
                    for threshold in THRESHOLDS
                    if threshold >= lowest[preset] and self._error(threshold) <= self._error(middle) + allowed
                ),
                THRESHOLDS[-1],
            )
            for preset, allowed in ALLOWED_ERROR.items()
        }

    def table(self) -> str:
        points = map(self.at, THRESHOLDS)
        rows = [
            (point.threshold, *(each and round(each.value, 5) for each in (point.recovery, point.accuracy)))
            for point in points
        ]
        return table_text([("threshold", "recovery", "accuracy"), *rows])

    def draw(self, presets: Mapping[str, float], title: str, path: Path) -> None:
        from matplotlib.figure import Figure

        def percentages(threshold: float) -> tuple[float, float, float, float]:
            point = self.at(threshold)
            if not (point.recovery and point.accuracy):
                return np.nan, np.nan, np.nan, np.nan
            accuracy = point.accuracy
            return 100 * point.recovery.value, 100 * accuracy.value, 100 * accuracy.low, 100 * accuracy.high

        figure = Figure((6, 4), layout="constrained")
        axes = figure.subplots()
        recovery, accuracy, low, high = np.array(list(map(percentages, THRESHOLDS))).T
        axes.fill_between(recovery, low, high, alpha=0.15, label="95% interval")
        axes.plot(recovery, accuracy)
        for preset, threshold in presets.items():
            axes.plot(*percentages(threshold)[:2], "o", label=f"{preset} (threshold {threshold:g})")
        axes.set(xlabel="Recovery: reads called (%)", ylabel="Accuracy: calls right (%)")
        axes.set_title(title, parse_math=False)
        axes.legend()
        figure.savefig(path, dpi=100)

    def _error(self, threshold: float) -> float:
        accuracy = self.at(threshold).accuracy
        return 1 - accuracy.value if accuracy else 0
