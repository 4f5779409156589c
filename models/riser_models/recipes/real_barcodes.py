"""Asks, on real reads, whether the barcode model tells barcodes apart or merely libraries.

One library has two custom barcodes; three others have the stock adapter. In each of three folds, a model
learns "custom" from "stock" without a third of the custom reads and one whole stock library, and is scored
on those. Masking only the scored reads would upset any model, so a second one also trains on masked reads.
"""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import typer

from riser_models.barcode_playback import BarcodeCalls, BarcodePlayer
from riser_models.bundle import default_bundle
from riser_models.evaluation.estimates import Estimate, auroc, mean_of_two, share
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.inference.frames import FRAME_SAMPLES
from riser_models.inference.targets import CONTROL_RULE
from riser_models.kits import RNA002
from riser_models.playback import LIVE_SAMPLES, Player
from riser_models.signal_files import SignalRead, read_signals
from riser_models.splits import hashed
from riser_models.training.barcodes.train import train_barcodes
from riser_models.training.custom import Request
from riser_models.training.loop import Plan
from riser_models.training.material import from_labels

CUSTOM_FILE = "two_barcodes_rna002.pod5"
STOCK_FILES = ("hela_rna002.pod5", "rice_ivt_rna002.pod5", "actb_rna001.pod5")
READS_PER_LIBRARY = 200
STEPS = 500  # Each custom read is then seen about 700 times.
CUSTOM, STOCK = 0, 1
NAMES = ("custom", "stock")
# The barcode takes about 0.6 s, but some reads are slow.
STRETCH_SAMPLES = RNA002.sample_rate_hz
# What each model trains on, and what it is then scored on.
TRIALS = {"whole": ("whole", "barcode only", "barcode masked"), "barcode masked": ("barcode masked",)}

Versions = dict[str, SignalRead]


@dataclass(frozen=True)
class Outcome:
    """For each scored read: whether it is custom, its call, and how far it leans to custom."""

    custom: np.ndarray
    calls: np.ndarray
    leaning: np.ndarray

    @classmethod
    def of(cls, calls: BarcodeCalls, custom_count: int) -> Self:
        shares = calls.probabilities.astype(np.float64) + 1e-30
        leaning = np.log(shares[:, CUSTOM] / shares[:, STOCK])
        return cls(np.arange(len(leaning)) < custom_count, calls.barcodes, leaning)

    @classmethod
    def pooled(cls, outcomes: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(outcome).values() for outcome in outcomes), strict=True)))

    def cells(self) -> list[str]:
        """Made to choose, a model gets half of the reads right in which it finds no adapter."""
        sides = self.leaning[self.custom], -self.leaning[~self.custom]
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
    """Masking cuts a stretch out, since the network passes over a flat one as a single step."""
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
    material = from_labels([*custom, *stock], labels, Path("library"), RNA002)
    with tempfile.TemporaryDirectory() as folder:
        return BarcodePlayer(
            train_barcodes(material, Request("fold", steps=STEPS), Plan(1, seed=seed, checks=1), Path(folder))
        )


def main(
    data: Annotated[Path, typer.Argument(envvar="RISER_DATA", help="The folder of public data.")],
    seed: int = 0,
) -> None:
    """Cross-validate custom barcodes against the stock adapter, with and without the barcode's stretch."""
    custom = _versions(data / "reads" / CUSTOM_FILE)
    libraries = {name: _versions(data / "reads" / name) for name in STOCK_FILES}
    outcomes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for fold, left_out in enumerate(STOCK_FILES):
        scored = custom[fold :: len(STOCK_FILES)]
        known_custom = [read for number, read in enumerate(custom) if number % len(STOCK_FILES) != fold]
        known_stock = [read for name in STOCK_FILES if name != left_out for read in libraries[name]]
        for taught, examined in TRIALS.items():
            player = _trained(
                [read[taught] for read in known_custom], [read[taught] for read in known_stock], seed
            )
            for version in examined:
                calls = player.play(read[version] for read in (*scored, *libraries[left_out]))
                outcomes[taught, version].append(Outcome.of(calls, len(scored)))

    tally = "right, wrong, unclassified"
    header = "Trained on", "Scored on", "Stock left out", "Balanced accuracy", "AUROC"
    print(*header, f"Custom: {tally}", f"Stock: {tally}", sep=" | ")
    for trial, folds in outcomes.items():
        for name, outcome in zip((*STOCK_FILES, "all folds"), (*folds, Outcome.pooled(folds)), strict=True):
            print(*trial, name, *outcome.cells(), sep=" | ")


if __name__ == "__main__":
    typer.run(main)
