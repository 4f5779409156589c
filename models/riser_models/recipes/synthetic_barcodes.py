"""Trains a barcode model on synthetic reads and measures it on fresh ones. The shipped ones are made so."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from riser_models.barcode_playback import BarcodePlayer
from riser_models.bundle import Bundle, save_bundle
from riser_models.bundle.card import write_card
from riser_models.evaluation.recovery import Curve
from riser_models.inference.barcodes import BARCODE_PRESETS, MAX_BARCODES
from riser_models.io.outputs import whole_folder
from riser_models.kits import Kit, kit_named
from riser_models.playback import LIVE_SAMPLES
from riser_models.signal_files import SignalRead
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_models.training.barcodes.train import train_barcodes
from riser_models.training.custom import Request
from riser_models.training.loop import Plan
from riser_models.training.material import from_labels
from riser_models.training.published.options import PublishedOptions

UNSEEN_BARCODES = 48


def barcoded_reads(
    kit: Kit, shares: Sequence[float], count: int, seed: int, labels: dict[str, str]
) -> Iterator[SignalRead]:
    """Enters each read's barcode in `labels` as it goes."""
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
    curve = Curve.of(calls, {read_id: player.names.index(name) for read_id, name in labels.items()})
    thresholds = {name: bundle.manifest.default_thresholds[key] for name, key in BARCODE_PRESETS.items()}
    for preset, threshold in thresholds.items():
        yield f"Preset {preset} on {count:,} further synthetic reads: {curve.at(threshold)}"
    if unseen:
        strangers = player.play(barcoded_reads(bundle.kit, [0] * known + [1] * unseen, count // 2, 3, {}))
        for preset, threshold in thresholds.items():
            yield (
                f"Preset {preset} on {count // 2:,} synthetic reads of {unseen} barcodes never trained on: "
                f"{np.mean(strangers.confidence < threshold):.1%} unclassified"
            )


def main(
    output: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The folder to make.")],
    kit: str = "RNA002",
    barcodes: int = 4,
    reads: Annotated[int, typer.Option(help="Split as 'riser train' splits them.")] = 8000,
    fresh_reads: int = 4000,
    arch: str = "streaming",
    image_size: int = 224,
    steps: int | None = None,
    max_minutes: float = 7.5,
) -> None:
    """Train on synthetic barcodes, and print the model's figures."""
    chemistry = kit_named(kit)
    labels: dict[str, str] = {}
    signals = list(barcoded_reads(chemistry, [1] * barcodes, reads, 1, labels))
    material = from_labels(signals, labels, Path("the synthesiser"), chemistry)
    request = Request(
        output.resolve().name, arch, steps=steps, published=PublishedOptions(image_size=image_size)
    )
    with whole_folder(output) as folder:
        wall, cpu = time.monotonic(), time.process_time()
        bundle = train_barcodes(material, request, Plan(1, 60 * max_minutes, checks=15, patience=6), folder)
        print(f"Trained in {time.monotonic() - wall:.0f} s, with {time.process_time() - cpu:.0f} s of CPU.")
        findings = (*bundle.manifest.findings, *fresh_findings(bundle, fresh_reads))
        bundle = save_bundle(
            replace(bundle, manifest=bundle.manifest.model_copy(update={"findings": findings}))
        )
        write_card(bundle)
    print(*findings, sep="\n")


if __name__ == "__main__":
    typer.run(main)
