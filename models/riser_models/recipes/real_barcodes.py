"""Tests on real reads whether the barcode model learns barcodes, or only differences between libraries.

One library has two custom barcodes, and three others have the stock adapter. In each of three folds, a model
learns "custom" against "stock" without a third of the custom reads and one whole stock library, and is scored
on those. If it relies on the barcode, cutting the barcode out should drop it to chance. That alone might just
confuse it, so a second model is also trained with the barcode cut out.
"""

import argparse
import itertools
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from riser_models.bundle import default_bundle
from riser_models.evaluation.estimates import Estimate, auroc, mean_of_two, share
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.inference.targets import CONTROL_RULE
from riser_models.kits import RNA002
from riser_models.labelling.holdout import hashed
from riser_models.playback import LIVE_SAMPLES, BarcodeCalls, BarcodePlayer, Player
from riser_models.signal_files import SignalRead, read_signals
from riser_models.training.barcodes.train import train_barcodes
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, from_labels

CUSTOM_FILE = "two_barcodes_rna002.pod5"
STOCK_FILES = ("hela_rna002.pod5", "rice_ivt_rna002.pod5", "actb_rna001.pod5")
READS_PER_LIBRARY = 200
STEPS = 500  # Each custom read is then seen about 700 times.
CUSTOM, STOCK = 0, 1
NAMES = ("custom", "stock")
# How much signal before the tail counts as the barcode. It takes about 0.6 s, but some reads are slow.
STRETCH_SAMPLES = RNA002.sample_rate_hz
# For each version of the reads that a model trains on, the versions that it is scored on.
TRIALS = {"whole": ("whole", "barcode only", "barcode masked"), "barcode masked": ("barcode masked",)}

Versions = dict[str, SignalRead]  # One read: whole, with only its barcode, and with its barcode masked.


@dataclass(frozen=True)
class Outcome:
    """For each scored read: whether it is custom, its call, and the log odds of custom against stock."""

    custom: np.ndarray
    calls: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def of(cls, calls: BarcodeCalls, custom_count: int) -> Self:
        shares = calls.probabilities.astype(np.float64) + 1e-30
        log_odds = np.log(shares[:, CUSTOM] / shares[:, STOCK])
        return cls(np.arange(len(log_odds)) < custom_count, calls.barcodes, log_odds)

    @classmethod
    def pooled(cls, outcomes: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(outcome).values() for outcome in outcomes), strict=True)))

    def cells(self) -> list[str]:
        """The table's columns. In balanced accuracy, a read with no adapter found counts as half right."""
        sides = self.log_odds[self.custom], -self.log_odds[~self.custom]
        chosen = (share(int((side > 0).sum() + (side == 0).sum() // 2), len(side)) for side in sides)
        called = self.calls != UNCLASSIFIED
        right = self.calls == np.where(self.custom, CUSTOM, STOCK)
        tallies = (
            f"{right[side].sum()}, {(called & ~right)[side].sum()}, {(~called)[side].sum()}"
            for side in (self.custom, ~self.custom)
        )
        return [_text(mean_of_two(*chosen)), _text(auroc(sides[0], -sides[1])), *tallies]


def _text(estimate: Estimate | None) -> str:
    return estimate.as_number(2) if estimate else ""


def _versions(path: Path) -> list[Versions]:
    """Masking cuts the barcode out. Flattening it would do much the same, since flat signal is one event."""
    reads = list(itertools.islice(read_signals([path], LIVE_SAMPLES), READS_PER_LIBRARY))
    tails = Player(default_bundle(RNA002), full_window=True).play(reads, CONTROL_RULE)
    versions = []
    for read, tail in zip(reads, tails, strict=True):
        tail_start = tail.tail_start or 0
        start = max(tail_start - STRETCH_SAMPLES, 0)
        masked = np.delete(read.adc, slice(start, tail_start + FRAME_SAMPLES))
        cuts = {"whole": read.adc, "barcode only": read.adc[start:], "barcode masked": masked}
        versions.append({name: replace(read, adc=adc) for name, adc in cuts.items()})
    return sorted(versions, key=lambda read: hashed(read["whole"].read_id))


def _trained(custom: Sequence[SignalRead], stock: Sequence[SignalRead], seed: int) -> BarcodePlayer:
    sides = zip(NAMES, (custom, stock), strict=True)
    labels = {read.read_id: name for name, reads in sides for read in reads}
    data = from_labels([*custom, *stock], labels, Path("library"), RNA002)
    with tempfile.TemporaryDirectory() as folder:
        return BarcodePlayer(
            train_barcodes(
                data,
                TrainingRequest("fold", steps=STEPS),
                TrainingSchedule(1, seed=seed, checks=1),
                Path(folder),
            )
        )


def main(data: Path, seed: int) -> None:
    custom = _versions(data / "reads" / CUSTOM_FILE)
    libraries = {name: _versions(data / "reads" / name) for name in STOCK_FILES}
    outcomes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for fold, left_out in enumerate(STOCK_FILES):
        scored = custom[fold :: len(STOCK_FILES)]
        known_custom = [read for number, read in enumerate(custom) if number % len(STOCK_FILES) != fold]
        known_stock = [read for name in STOCK_FILES if name != left_out for read in libraries[name]]
        for trained_on, scored_on in TRIALS.items():
            player = _trained(
                [read[trained_on] for read in known_custom], [read[trained_on] for read in known_stock], seed
            )
            for version in scored_on:
                calls = player.play(read[version] for read in (*scored, *libraries[left_out]))
                outcomes[trained_on, version].append(Outcome.of(calls, len(scored)))

    tally = "right, wrong, unclassified"
    header = "Trained on", "Scored on", "Stock left out", "Balanced accuracy", "AUROC"
    print(*header, f"Custom: {tally}", f"Stock: {tally}", sep=" | ")
    for trial, folds in outcomes.items():
        for name, outcome in zip((*STOCK_FILES, "all folds"), (*folds, Outcome.pooled(folds)), strict=True):
            print(*trial, name, *outcome.cells(), sep=" | ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    data = os.environ.get("RISER_DATA")
    parser.add_argument("data", type=Path, nargs="?" if data else None, default=data, help="The public data.")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
