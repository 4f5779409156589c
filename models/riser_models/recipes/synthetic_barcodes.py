"""Trains models of synthetic barcodes, the shipped ones among them, and measures them on fresh reads."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle
from riser_models.bundle.card import write_card
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.barcodes import BARCODE_PRESETS, MAX_BARCODES
from riser_models.io.outputs import whole_folder
from riser_models.kits import KITS, Kit, kit_named
from riser_models.playback import LIVE_SAMPLES, BarcodePlayer
from riser_models.published.training import PublishedTrainer
from riser_models.signal_files import SignalRead
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_models.training.barcodes.train import train_barcodes, train_streaming
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, from_labels

KIT_OF_NAME = {f"synthetic4-{kit.name.lower()}": kit for kit in KITS}
BARCODES, UNKNOWN_BARCODES = 4, 48
READS, FRESH_READS = 24_000, 4000
STEPS = 10_000
UNKNOWN_WEIGHT = 0.1  # A rehearsal seldom has barcodes that the model does not know.


def rebuild_synthetic_barcodes(name: str, folder: Path) -> Bundle:
    trainer = partial(train_streaming, unknown_weight=UNKNOWN_WEIGHT)
    request = TrainingRequest(name, steps=STEPS, trainer=trainer)
    bundle = _trained(KIT_OF_NAME[name], BARCODES, READS, request, TrainingSchedule(1, checks=1), folder)
    return _measured(bundle, FRESH_READS)


def _trained(
    kit: Kit, barcodes: int, count: int, request: TrainingRequest, schedule: TrainingSchedule, folder: Path
) -> Bundle:
    labels: dict[str, str] = {}
    reads = list(_barcoded_reads(kit, [1] * barcodes, count, labels, seed=1))
    return train_barcodes(from_labels(reads, labels, Path("the synthesiser"), kit), request, schedule, folder)


def _barcoded_reads(
    kit: Kit, shares: Sequence[float], count: int, labels: dict[str, str], seed: int
) -> Iterator[SignalRead]:
    """Synthetic reads with barcodes in these proportions. Each one's barcode is added to `labels`."""
    library, rng = SyntheticLibrary(kit, seed, barcodes=shares), np.random.default_rng(seed)
    for read, made in recordings(library, count, rng, LIVE_SAMPLES):
        labels[read.read_id] = made.barcode
        yield read


def _measured(bundle: Bundle, count: int) -> Bundle:
    """Add to the card how each preset does on new reads, and on barcodes that the model has never seen."""
    player, labels = BarcodePlayer(bundle), dict[str, str]()
    known = len(player.names)
    calls = player.play(_barcoded_reads(bundle.kit, [1] * known, count, labels, seed=2))
    curve = RecoveryCurve.of(calls, {read_id: player.names.index(name) for read_id, name in labels.items()})
    thresholds = {name: bundle.manifest.default_thresholds[key] for name, key in BARCODE_PRESETS.items()}
    findings = [
        f"Preset {preset} on {count:,} further synthetic reads: {curve.at(threshold)}"
        for preset, threshold in thresholds.items()
    ]
    if unknown := min(UNKNOWN_BARCODES, MAX_BARCODES - known):
        calls = player.play(_barcoded_reads(bundle.kit, [0] * known + [1] * unknown, count // 2, {}, seed=3))
        findings += [
            f"Preset {preset} on {count // 2:,} synthetic reads of {unknown} barcodes never trained on: "
            f"{np.mean(calls.confidence < threshold):.1%} unclassified"
            for preset, threshold in thresholds.items()
        ]
    bundle = bundle.updated(findings=(*bundle.manifest.findings, *findings))
    write_card(bundle)
    return bundle


def main() -> None:
    """Try `riser train`'s settings on any number of synthetic barcodes."""
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("output", type=Path, metavar="BUNDLE", help="The folder to make.")
    parser.add_argument("--kit", type=kit_named, default="RNA002")
    parser.add_argument("--barcodes", type=int, default=BARCODES)
    parser.add_argument("--reads", type=int, default=8000)
    parser.add_argument("--fresh-reads", type=int, default=FRESH_READS)
    parser.add_argument("--arch", default="streaming")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--max-minutes", type=float, default=7.5)
    options = parser.parse_args()
    name = options.output.resolve().name
    trainer = None if options.arch == "streaming" else PublishedTrainer(image_size=options.image_size)
    request = TrainingRequest(name, options.arch, steps=options.steps, trainer=trainer)
    schedule = TrainingSchedule(1, 60 * options.max_minutes, checks=15, patience=6)
    with whole_folder(options.output) as folder:
        bundle = _trained(options.kit, options.barcodes, options.reads, request, schedule, folder)
        print(*_measured(bundle, options.fresh_reads).manifest.findings, sep="\n")


if __name__ == "__main__":
    main()
