"""Trains a model on synthetic barcodes and measures it on fresh reads. It made the shipped `synthetic4-*`."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle
from riser_models.bundle.card import write_card
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.barcodes import BARCODE_PRESETS, MAX_BARCODES
from riser_models.io.outputs import whole_folder
from riser_models.kits import Kit, kit_named
from riser_models.playback import LIVE_SAMPLES, BarcodePlayer
from riser_models.published.training import PublishedTrainer
from riser_models.signal_files import SignalRead
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_models.training.barcodes.train import train_barcodes
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, from_labels

UNSEEN_BARCODES = 48


def barcoded_reads(
    kit: Kit, shares: Sequence[float], count: int, seed: int, labels: dict[str, str]
) -> Iterator[SignalRead]:
    """Synthetic reads with barcodes in these proportions. Each one's barcode is added to `labels`."""
    library, rng = SyntheticLibrary(kit, seed, barcodes=shares), np.random.default_rng(seed)
    for read, made in recordings(library, count, rng, LIVE_SAMPLES):
        labels[read.read_id] = made.barcode
        yield read


def fresh_findings(bundle: Bundle, count: int) -> Iterator[str]:
    """How each preset does on new reads of the model's barcodes, and on barcodes that it has never seen."""
    player = BarcodePlayer(bundle)
    known = len(player.names)
    unseen = min(UNSEEN_BARCODES, MAX_BARCODES - known)
    labels: dict[str, str] = {}
    calls = player.play(barcoded_reads(bundle.kit, [1] * known, count, 2, labels))
    curve = RecoveryCurve.of(calls, {read_id: player.names.index(name) for read_id, name in labels.items()})
    thresholds = {name: bundle.manifest.default_thresholds[key] for name, key in BARCODE_PRESETS.items()}
    for preset, threshold in thresholds.items():
        yield f"Preset {preset} on {count:,} further synthetic reads: {curve.at(threshold)}"
    if unseen:
        unknown = player.play(barcoded_reads(bundle.kit, [0] * known + [1] * unseen, count // 2, 3, {}))
        for preset, threshold in thresholds.items():
            yield (
                f"Preset {preset} on {count // 2:,} synthetic reads of {unseen} barcodes never trained on: "
                f"{np.mean(unknown.confidence < threshold):.1%} unclassified"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, metavar="BUNDLE", help="The folder to make.")
    parser.add_argument("--kit", type=kit_named, default="RNA002")
    parser.add_argument("--barcodes", type=int, default=4)
    parser.add_argument("--reads", type=int, default=8000, help="Split as 'riser train' splits them.")
    parser.add_argument("--fresh-reads", type=int, default=4000)
    parser.add_argument("--arch", default="streaming")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--max-minutes", type=float, default=7.5)
    options = parser.parse_args()

    labels: dict[str, str] = {}
    signals = list(barcoded_reads(options.kit, [1] * options.barcodes, options.reads, 1, labels))
    data = from_labels(signals, labels, Path("the synthesiser"), options.kit)
    trainer = None if options.arch == "streaming" else PublishedTrainer(image_size=options.image_size)
    request = TrainingRequest(
        options.output.resolve().name, options.arch, steps=options.steps, trainer=trainer
    )
    schedule = TrainingSchedule(1, 60 * options.max_minutes, checks=15, patience=6)
    with whole_folder(options.output) as folder:
        wall, cpu = time.monotonic(), time.process_time()
        bundle = train_barcodes(data, request, schedule, folder)
        print(f"Trained in {time.monotonic() - wall:.0f} s, with {time.process_time() - cpu:.0f} s of CPU.")
        findings = (*bundle.manifest.findings, *fresh_findings(bundle, options.fresh_reads))
        write_card(bundle.updated(findings=findings))
    print(*findings, sep="\n")


if __name__ == "__main__":
    main()
