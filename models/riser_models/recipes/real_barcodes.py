"""Makes the shipped model of DeePlexiCon's barcodes 1 to 3, and measures it for its card.

One E. coli run has all three barcodes, and its reads are too few to hold any out. So they are scored by
cross-validation. Barcode 1 is also the stock adapter, so other laboratories' libraries add to it, in training
and in testing.
"""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from riser_models.arrays import Ints
from riser_models.bundle import Bundle
from riser_models.bundle.card import write_card
from riser_models.evaluation.estimates import share
from riser_models.evaluation.recovery import CurvePoint
from riser_models.inference.barcodes import BARCODE_PRESETS, UNCLASSIFIED
from riser_models.kits import RNA002
from riser_models.labelling.holdout import Part, hashed, part_of
from riser_models.labels import read_labels
from riser_models.playback import LIVE_SAMPLES, BarcodePlayer
from riser_models.signal_files import SignalRead, read_signals
from riser_models.training.barcodes.train import fit_barcodes
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, TrainingSet

NAME = "deeplexicon3-rna002"
BARCODES = ("bc_1", "bc_2", "bc_3")
FOLDS = 3
# Kept few beside the reads that splicing makes, or any read that looks unspliced would pass for barcode 1.
STOCK_TRAINING_READS = {"hela_rna002": 200, "rice_ivt_rna002": 100, "synthetic_ivt_rna002": 100}
CAVEATS = (
    "DeePlexiCon's barcode 4 is not covered: its reads may stay unclassified, or be called as another.",
    "Barcodes 2 and 3 were learnt from only 23 and 20 real reads of one run, and tested on no other run.",
)
_TRAINED_ON = (
    "One pooled run of E. coli rRNA transcribed in vitro (bhargava-morampalli/rnamods-nf and drnaseq-nf): "
    "28, 23 and 20 real reads of barcodes 1, 2 and 3. The labels are their author's split of the run, "
    "presumably a demultiplexer's calls, and that the barcodes are DeePlexiCon's is inferred",
    "As barcode 1, which is the stock adapter: 200 real HeLa reads (yulab2021/ac4Cnet), and 100 each of the "
    "rice and ELIGOS libraries (yulab2021/TandemMod)",
)


def rebuild_real_barcodes(data: Path, folder: Path) -> Bundle:
    reads = data / "reads"
    labels = read_labels(reads / "barcoded_ecoli_rna002.labels.tsv", "barcode")
    files = sorted((reads / "barcoded_ecoli_rna002").glob("*.fast5"))
    pooled_files = [path for path in files if path.match("ivt_[123]_*")]
    pooled = sorted(_read(*pooled_files), key=lambda read: (labels[read.read_id], hashed(read.read_id)))
    stock = [
        read
        for run, count in STOCK_TRAINING_READS.items()
        for read in _part(reads / f"{run}.pod5", "train")[:count]
    ]
    labels = dict.fromkeys((read.read_id for read in stock), BARCODES[0]) | labels

    bundle = _trained([*pooled, *stock], labels, folder)
    stock_libraries = {
        "two other E. coli runs with barcode 1": _read(*(path for path in files if path not in pooled_files)),
        "HeLa (others of that run were trained on)": _part(reads / "hela_rna002.pod5", "test"),
        "rice on a PromethION": _read(reads / "rice_promethion_rna002.pod5"),
        "human ACTB on RNA001": _read(reads / "actb_rna001.pod5"),
    }
    custom = _calls(bundle, _read(reads / "two_barcodes_rna002.pod5"))
    findings = (
        *_cross_validated(pooled, stock, labels),
        *(_stock_finding(name, _calls(bundle, library)) for name, library in stock_libraries.items()),
        f"Real, never trained on: of {len(custom)} reads of two barcodes that the model does not know "
        f"(LuChenLab/DEMINERS), {np.sum(custom == UNCLASSIFIED)} stay unclassified.",
        "The cross-validation counts every disagreement with a label as wrong. Some labels seem wrong "
        "themselves: about one read in ten aligns better with the reads of another barcode than with "
        "its own.",
        "The figures are for the default preset, unless they name another. They are not wholly blind: "
        "the training settings were chosen with these reads in view.",
    )
    bundle = bundle.updated(findings=findings, caveats=CAVEATS)
    write_card(bundle)
    return bundle


def _read(*files: Path) -> list[SignalRead]:
    return list(read_signals(files, LIVE_SAMPLES))


def _part(file: Path, part: Part) -> list[SignalRead]:
    return [read for read in _read(file) if part_of(read.read_id) == part]


def _trained(reads: Sequence[SignalRead], labels: Mapping[str, str], folder: Path) -> Bundle:
    data = TrainingSet(RNA002, BARCODES, {"train": reads, "calibration": [], "test": []}, labels, _TRAINED_ON)
    return fit_barcodes(data, TrainingRequest(NAME), TrainingSchedule(1, checks=1), folder)


def _calls(bundle: Bundle, reads: Sequence[SignalRead], preset: str = "accuracy") -> Ints:
    return BarcodePlayer(bundle, preset).play(reads).barcodes


def _cross_validated(
    pooled: Sequence[SignalRead], stock: Sequence[SignalRead], labels: Mapping[str, str]
) -> list[str]:
    """Each of the pooled run's reads is called by a model that was trained without it."""
    calls = {preset: np.empty(len(pooled), np.int64) for preset in BARCODE_PRESETS}
    for fold in range(FOLDS):
        others = [read for number, read in enumerate(pooled) if number % FOLDS != fold]
        with tempfile.TemporaryDirectory() as folder:
            bundle = _trained([*others, *stock], labels, Path(folder))
            for preset, found in calls.items():
                found[fold::FOLDS] = _calls(bundle, pooled[fold::FOLDS], preset)
    truth = np.array([BARCODES.index(labels[read.read_id]) for read in pooled])
    findings = []
    for preset, found in calls.items():
        called, right = found != UNCLASSIFIED, found == truth
        point = CurvePoint(
            0, share(int(called.sum()), len(truth)), share(int(right.sum()), int(called.sum()))
        )
        tallies = "; ".join(
            f"{name} {right[own].sum()}, {(called & ~right)[own].sum()}, {(~called)[own].sum()}"
            for name, own in zip(BARCODES, truth == np.arange(len(BARCODES))[:, None], strict=True)
        )
        findings.append(
            f"Real, preset {preset}: {point}, by {FOLDS}-fold cross-validation on the pooled run's "
            f"{len(truth)} reads (right, wrong, unclassified: {tallies}). The shipped weights trained on all "
            "of these reads, so this scores models made in the same way without the reads scored."
        )
    return findings


def _stock_finding(library: str, calls: Ints) -> str:
    return (
        f"Real, never trained on: of {len(calls):,} reads of {library}, {np.mean(calls == 0):.1%} are called "
        f"bc_1 and {np.mean(calls > 0):.1%} another barcode."
    )


if __name__ == "__main__":  # Takes the data folder, and prints the figures without keeping the model.
    with tempfile.TemporaryDirectory() as scratch:
        print(*rebuild_real_barcodes(Path(sys.argv[1]), Path(scratch)).manifest.findings, sep="\n")
