"""Makes the shipped models of four synthetic barcodes, and measures them on fresh reads for their cards."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle
from riser_models.bundle.card import write_card
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.barcodes import BARCODE_PRESETS
from riser_models.kits import KITS, Kit
from riser_models.playback import LIVE_SAMPLES, BarcodePlayer
from riser_models.signal_files import SignalRead
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_models.training.barcodes.train import train_barcodes
from riser_models.training.loop import TrainingSchedule
from riser_models.training.training_set import TrainingRequest, from_labels

KIT_OF_NAME = {f"synthetic4-{kit.name.lower()}": kit for kit in KITS}
BARCODES, UNKNOWN_BARCODES = 4, 48
READS, FRESH_READS, UNKNOWN_READS = 24_000, 4000, 2000
STEPS = 10_000


def rebuild_synthetic_barcodes(name: str, folder: Path) -> Bundle:
    kit, labels = KIT_OF_NAME[name], dict[str, str]()
    reads = list(_barcoded_reads(kit, [1] * BARCODES, READS, labels, seed=1))
    data = from_labels(reads, labels, Path("the synthesiser"), kit)
    bundle = train_barcodes(data, TrainingRequest(name, steps=STEPS), TrainingSchedule(1, checks=1), folder)
    bundle = bundle.updated(findings=(*bundle.manifest.findings, *_fresh_findings(bundle)))
    write_card(bundle)
    return bundle


def _barcoded_reads(
    kit: Kit, shares: Sequence[float], count: int, labels: dict[str, str], seed: int
) -> Iterator[SignalRead]:
    """Synthetic reads with barcodes in these proportions. Each one's barcode is added to `labels`."""
    library, rng = SyntheticLibrary(kit, seed, barcodes=shares), np.random.default_rng(seed)
    for read, made in recordings(library, count, rng, LIVE_SAMPLES):
        labels[read.read_id] = made.barcode
        yield read


def _fresh_findings(bundle: Bundle) -> Iterator[str]:
    """How each preset does on new reads of the model's barcodes, and on barcodes that it has never seen."""
    player, labels = BarcodePlayer(bundle), dict[str, str]()
    calls = player.play(_barcoded_reads(bundle.kit, [1] * BARCODES, FRESH_READS, labels, seed=2))
    curve = RecoveryCurve.of(calls, {read_id: player.names.index(name) for read_id, name in labels.items()})
    unknown_shares = [0] * BARCODES + [1] * UNKNOWN_BARCODES
    unknown = player.play(_barcoded_reads(bundle.kit, unknown_shares, UNKNOWN_READS, {}, seed=3))
    for preset, key in BARCODE_PRESETS.items():
        threshold = bundle.manifest.default_thresholds[key]
        yield f"Preset {preset} on {FRESH_READS:,} further synthetic reads: {curve.at(threshold)}"
        yield (
            f"Preset {preset} on {UNKNOWN_READS:,} synthetic reads of {UNKNOWN_BARCODES} barcodes never "
            f"trained on: {np.mean(unknown.confidence < threshold):.1%} unclassified"
        )
