"""Makes the shipped base networks from the public data, in one go, with a card for each."""

import argparse
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pysam
import torch
from threadpoolctl import threadpool_limits

from riser_models.arrays import Floats, Ints
from riser_models.inference.base_frames import Framing
from riser_models.inference.base_network import SHIPPED_NETWORKS, open_base_network
from riser_models.kits import KITS, RNA002, RNA004, Kit, kit_named
from riser_models.recipes.base_network_card import write_card
from riser_models.recipes.parameters import training_run
from riser_models.recipes.real_reads import called_starts
from riser_models.signal_files import read_signals
from riser_models.synthesis.bases import Bases, kmer_codes, pore_order
from riser_models.synthesis.pore import Pore
from riser_models.training.base_network.examples import AlignedSignal, real_examples, synthetic_examples
from riser_models.training.base_network.export import export
from riser_models.training.base_network.network import Network, Shape
from riser_models.training.base_network.train import train


@dataclass(frozen=True)
class Recipe:
    framing: Framing
    cpu_minutes: float
    real_share: float  # Of the training examples.


SHAPE = Shape(
    width=96,
    dilations=(1, 1, 2, 4, 1, 2, 1),
    centred=(True, True, True, False, True, True, True),
    frames_per_step=2,
    head_width=48,
)
_framing = partial(Framing, window_samples=5, min_samples=6, frames_per_step=SHAPE.frames_per_step)
RECIPES = {
    RNA002: Recipe(
        _framing(max_samples=48, min_step_score=1.6, typical_level_pa=86.0), cpu_minutes=10, real_share=0.55
    ),
    RNA004: Recipe(
        _framing(max_samples=40, min_step_score=2.0, typical_level_pa=77.0), cpu_minutes=9, real_share=0
    ),
}
EXAMPLE_SAMPLES = 7600  # Enough to fill the frames of one training example.
RANGE_EXAMPLES = 64  # These set the ranges of the exported network's 8-bit values.
# Runs without a reference, whose own basecalls stand in for it.
BASECALLED_RUNS = ("rice_ivt_rna002", "rice_promethion_rna002", "synthetic_ivt_rna002")
MIN_QUALITY, MIN_BASES = 8.0, 150
# Guppy starts calling at the tail or, by mistake, early in the adapter. So the signal before its first
# TAIL_CALLS bases is never transcript. Its bases are trusted after the first DOUBTFUL_CALLS or, if it started
# within MIN_ADAPTER_SAMPLES of the read's start, after the first MAX_ADAPTER_CALLS.
TAIL_CALLS, DOUBTFUL_CALLS, MIN_ADAPTER_SAMPLES, MAX_ADAPTER_CALLS = 4, 12, 2500, 80
REPEAT_K = 12  # Reads that share k-mers of this length are taken to share sequence.
ALIGNED_WEIGHT = 2  # A reference is worth more than a basecall, of which a tenth is wrong.


def make_base_network(kit: Kit, data: Path, cpu_minutes: float, folder: Path) -> None:
    recipe, rng = RECIPES[kit], np.random.default_rng(0)
    torch.manual_seed(0)
    synthetic = examples = synthetic_examples(kit, Pore.of(kit), EXAMPLE_SAMPLES, rng)
    typical = list(itertools.islice(synthetic, RANGE_EXAMPLES))
    if recipe.real_share:
        aligned = aligned_reads(data)
        reads = [*aligned, *(read for run in BASECALLED_RUNS for read in basecalled_reads(data, run))]
        weights = novelty_weights(reads)
        weights[: len(aligned)] *= ALIGNED_WEIGHT
        real = real_examples(reads, weights, EXAMPLE_SAMPLES, rng)
        examples = _mixed(synthetic, real, recipe.real_share, rng)

    network = Network(SHAPE)

    def save(done: float, nats_per_frame: float) -> None:
        export(network, recipe.framing, kit, typical, folder)
        print(
            f"{kit.name}: {done:.0%} trained, {nats_per_frame:.3f} nats a frame, saved in {folder}",
            flush=True,
        )

    train(network, recipe.framing, examples, 60 * cpu_minutes, save)
    print(write_card(open_base_network(kit, 1, folder), kit, data, cpu_minutes, folder))


def _mixed(
    synthetic: Iterator[AlignedSignal],
    real: Iterator[AlignedSignal],
    real_share: float,
    rng: np.random.Generator,
) -> Iterator[AlignedSignal]:
    while True:
        yield next(real if rng.random() < real_share else synthetic)


def aligned_reads(data: Path) -> list[AlignedSignal]:
    """The training part of the HeLa reads, with the reference in place of their basecalls."""
    return [
        AlignedSignal(read.signal_pa, read.bases, read.rough_starts, 0)
        for read in training_run(data, RNA002).reads
    ]


def basecalled_reads(data: Path, run: str) -> list[AlignedSignal]:
    stem = data / "reads" / run
    with pysam.AlignmentFile(str(stem.with_suffix(".bam")), check_sq=False) as records:
        calls = {
            record.query_name: (pore_order(record.query_sequence or ""), called_starts(record))
            for record in records.fetch(until_eof=True)
            if record.query_length >= MIN_BASES and float(str(record.get_tag("qs"))) >= MIN_QUALITY
        }
    reads = read_signals([stem.with_suffix(".pod5")])
    return [_past_tail(read.signal_pa, *calls[read.read_id]) for read in reads if read.read_id in calls]


def _past_tail(signal_pa: Floats, bases: Bases, starts: Ints) -> AlignedSignal:
    first = DOUBTFUL_CALLS if starts[0] > MIN_ADAPTER_SAMPLES else MAX_ADAPTER_CALLS
    return AlignedSignal(signal_pa, bases[first:], starts[first:], int(starts[TAIL_CALLS]))


def novelty_weights(reads: Sequence[AlignedSignal]) -> Floats:
    """Each read's length, discounted where other reads share its sequence, so that no gene is memorised."""
    words = [kmer_codes(read.bases, REPEAT_K) for read in reads]
    counts = np.bincount(np.concatenate(words))
    return np.array([np.sum(counts[each] ** -0.75) for each in words], np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data that docs/data.md describes")
    parser.add_argument("--kit", type=kit_named, help="one kit only (default: both)")
    parser.add_argument("--cpu-minutes", type=float, help="the training time for each kit")
    parser.add_argument("--output", type=Path, default=SHIPPED_NETWORKS, help="gets a folder for each kit")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for kit in [arguments.kit] if arguments.kit else KITS:
            cpu_minutes = arguments.cpu_minutes or RECIPES[kit].cpu_minutes
            with tempfile.TemporaryDirectory(prefix="base-network-") as scratch:
                make_base_network(kit, arguments.data, cpu_minutes, Path(scratch))
                shutil.copytree(scratch, arguments.output / kit.name.lower(), dirs_exist_ok=True)


if __name__ == "__main__":
    main()
