"""Measures a base network on reads that it never trained on, and writes its card."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from riser_models.arrays import Floats
from riser_models.inference.base_frames import UNITS_PER_PA
from riser_models.inference.base_network import CONTEXT_BASES, STAY, BaseNetwork
from riser_models.kits import RNA002, RNA004, Kit
from riser_models.recipes.parameters import training_run
from riser_models.synthesis.bases import Bases, kmer_codes
from riser_models.synthesis.events import events_of
from riser_models.synthesis.library import signals_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Molecules

SCORED_SECONDS = 2
SKIPPED_BASES, TARGET_BASES = 30, 400
SYNTHETIC_READS = 100
_TRAINED_ON = {
    RNA002: "Synthetic signal of random sequences, and real reads: the `train` part of the HeLa reads of "
    "yulab2021/ac4Cnet with their reference sequence; and, with Guppy's calls as their sequence, the rice "
    "reads of yulab2021/TandemMod and yulab2021/ac4Cnet and the ELIGOS reads of yulab2021/TandemMod. The "
    "synthesiser started from the 5-mer table of hasindu2008/f5c and was fitted to the same HeLa reads.",
    RNA004: "Synthetic signal of random sequences, and no real read. The synthesiser's levels were fitted to "
    "ONT's 9-mer table (nanoporetech/kmer_models). Its noise and dwell were fitted, with no parameter for "
    "any one k-mer, to the `train` part of the beta-galactosidase reads of LRB-IIMCB/ninetails, and its "
    "noise also borrows from the RNA002 synthesiser's.",
}
_REAL_READS = {RNA002: "HeLa", RNA004: "beta-galactosidase"}
_LIMITS = {
    RNA002: "The real reads come from the same run as some training reads, and share genes with them.",
    RNA004: "The real reads are few, from the run that the synthesiser was fitted to. "
    "No real human RNA004 signal has been tried.",
}


def log_ratio(probabilities: Floats, target: Bases) -> float:
    """How much likelier, in nats, the frames are under `target`, from any start, than under random bases."""
    contexts, bases = kmer_codes(target, CONTEXT_BASES), target[CONTEXT_BASES:]
    forward, total = np.full(len(contexts), 1 / len(contexts)), 0.0
    for frame in probabilities:
        stepped = 4 * forward[:-1] * frame[contexts[:-1], bases]
        forward *= frame[contexts, STAY]
        forward[1:] += stepped
        total += np.log(forward.sum())
        forward /= forward.sum()
    return float(total)


def synthetic_pieces(kit: Kit, count: int) -> Iterator[tuple[Floats, Bases]]:
    """The signal after the tail, and the bases, of random molecules as the simulator would make them."""
    rng = np.random.default_rng(1)
    bases = rng.integers(4, size=(count, TARGET_BASES), dtype=np.uint8)
    events = events_of(Pore.of(kit), Molecules.of(bases), rng)
    for signal, tail_end, sequence in zip(signals_of(events, rng), events.tail_end, bases, strict=True):
        yield signal[tail_end:], sequence


def write_card(network: BaseNetwork, kit: Kit, data: Path, cpu_minutes: float, folder: Path) -> str:
    real = (
        (read.signal_pa[read.rough_starts[SKIPPED_BASES] : read.rough_starts[-1]], read.bases[:TARGET_BASES])
        for read in training_run(data, kit, "calibration").reads
    )
    rows = [
        _row(f"Real: the `calibration` part of the {_REAL_READS[kit]} reads", real, network, kit),
        _row("Synthetic: random sequences", synthetic_pieces(kit, SYNTHETIC_READS), network, kit),
    ]
    paragraphs = [
        f"# Base network for {kit.name}",
        "It gives the probability of each next base, so that reads can be scored against any sequence. "
        f"`python -m riser_models.recipes.base_networks` made it in {cpu_minutes:g} minutes on one core.",
        "## Trained on",
        _TRAINED_ON[kit],
        "## Scores",
        "The log likelihood ratio against random sequence, in nats for each second, over "
        f"{SCORED_SECONDS} s of transcript. The network never trained on these reads, though its settings "
        "were chosen with them in view.",
        "| Reads | Number | Own sequence: median | 10th percentile | Own sequence reversed: highest |\n"
        "|---|---|---|---|---|\n" + "\n".join(rows),
        _LIMITS[kit],
    ]
    card = "\n\n".join(paragraphs) + "\n"
    (folder / "CARD.md").write_text(card, "utf-8")
    return card


def _row(name: str, pieces: Iterator[tuple[Floats, Bases]], network: BaseNetwork, kit: Kit) -> str:
    samples, scores = SCORED_SECONDS * kit.sample_rate_hz, []
    for signal_pa, bases in pieces:
        if len(signal_pa) >= samples:
            adc = np.rint(signal_pa[:samples] * UNITS_PER_PA).astype(np.int16)
            frames = network.probabilities_of(adc, 0, 1 / UNITS_PER_PA)
            scores.append([log_ratio(frames, target) / SCORED_SECONDS for target in (bases, bases[::-1])])
    right, wrong = np.transpose(scores)
    figures = (len(right), np.median(right), np.quantile(right, 0.1), wrong.max())
    return f"| {name} | " + " | ".join(str(round(figure)) for figure in figures) + " |"
