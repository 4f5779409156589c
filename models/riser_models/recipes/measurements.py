"""Measures a shipped class model for its card, on reads that played no part in making it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle
from riser_models.evaluation import evaluate, read_tail_ends, validations
from riser_models.evaluation.tails import TOLERANCE_SAMPLES
from riser_models.inference.calling import Call
from riser_models.inference.manifest import OTHER, Validation
from riser_models.inference.targets import CONTROL_RULE
from riser_models.kits import RNA002
from riser_models.labelling.holdout import part_of
from riser_models.labels import read_labels
from riser_models.playback import Player
from riser_models.signal_files import SignalRead, read_signals
from riser_models.synthesis.recording import TrialReads

SHORT_CHUNK_SECONDS = 0.4


def measure(
    bundle: Bundle, data: Path, synthetic: TrialReads, lncrna: TrialReads
) -> tuple[list[Validation], list[str]]:
    """Validation entries and further findings. `lncrna` has reads of genes left out of training."""
    reads = data / "reads"
    source = "fresh reads of varied quality, with lncRNA genes and HEK293T mRNA 3' ends left out of training"
    entries = validations(evaluate(bundle, list(synthetic), synthetic.labels), source)
    lost = _call_shares(bundle, list(lncrna), "noncoding")[Call.OFF_TARGET]
    findings = [
        f"Synthetic: enriching noncoding ejects {lost:.1%} of {len(lncrna.labels):,} reads "
        "of lncRNA genes never trained on."
    ]
    if bundle.kit == RNA002:
        hela, labels = _test_part(reads / "hela_rna002.pod5"), read_labels(reads / "hela_rna002.labels.tsv")
        entries = [*validations(evaluate(bundle, hela, labels), "HeLa, test part"), *entries]
        quick = evaluate(bundle, hela, labels, ["mtRNA"], chunk_seconds=SHORT_CHUNK_SECONDS).of("mtRNA")
        findings += [
            f"Real: with {SHORT_CHUNK_SECONDS} s chunks, the median HeLa mtRNA read is called "
            f"{quick.figures['target_call_seconds'].value:.1f} s after its start.",
            _balanced(bundle, hela, labels),
            _tails(
                bundle,
                list(read_signals([reads / "tails_rna002.fast5"])),
                reads / "tails_rna002.nanopolish.tsv",
            ),
            _other_rna(bundle, list(read_signals([reads / "rice_ivt_rna002.pod5"])), "rice"),
            _other_rna(bundle, list(read_signals([reads / "actb_rna001.pod5"])), "human ACTB (RNA001)"),
        ]
    else:  # The synthesiser was fitted to the training part of these.
        unseen = [
            read for read in read_signals([reads / "tails_rna004.pod5"]) if part_of(read.read_id) != "train"
        ]
        findings += [
            _tails(bundle, unseen, reads / "tails_rna004.dorado.tsv"),
            _other_rna(bundle, unseen, "beta-galactosidase"),
            _other_rna(bundle, list(read_signals([reads / "trna_rna004.pod5"])), "E. coli tRNA (no tail)"),
        ]
    return entries, findings


def _test_part(path: Path) -> list[SignalRead]:
    return [read for read in read_signals([path]) if part_of(read.read_id) == "test"]


def _call_shares(bundle: Bundle, reads: Sequence[SignalRead], target: str) -> dict[Call, float]:
    counts = Counter(read.call for read in Player(bundle).play(reads, bundle.target([target]).rule))
    return {call: counts[call] / len(reads) for call in Call}


def _balanced(bundle: Bundle, reads: Sequence[SignalRead], labels: Mapping[str, str]) -> str:
    figures = evaluate(bundle, reads, labels, ["noncoding"], preset="balanced").of("noncoding").figures
    return (
        "Real: with the preset balanced, enriching noncoding ejects "
        f"{figures['other_called_off'].value:.1%} of the coding HeLa reads "
        f"and {figures['target_called_off'].value:.1%} of the non-coding ones."
    )


def _tails(bundle: Bundle, reads: Sequence[SignalRead], table: Path) -> str:
    tails = evaluate(bundle, reads, {}, tail_ends=read_tail_ends(table)).tails
    assert tails and tails.within_tolerance
    tool = table.suffixes[0][1:]
    return (
        f"Real: the tail ends within {TOLERANCE_SAMPLES} samples of {tool}'s "
        f"in {tails.within_tolerance.value:.0%} of {tails.reads} reads."
    )


def _other_rna(bundle: Bundle, reads: Sequence[SignalRead], name: str) -> str:
    """How the model calls a library that has no mtRNA or globin, such as one of another species."""
    mtrna, globin, coding, noncoding = (
        _call_shares(bundle, reads, t) for t in ("mtRNA", "globin", "coding", "noncoding")
    )
    final_probabilities = [
        call.class_probabilities for call in Player(bundle, full_window=True).play(reads, CONTROL_RULE)
    ]
    other = np.mean(np.argmax(final_probabilities, axis=1) == bundle.manifest.classes.index(OTHER))
    return (
        f"Real: of {len(reads)} {name} reads, {mtrna[Call.ON_TARGET]:.1%} are called mtRNA and "
        f"{globin[Call.ON_TARGET]:.1%} globin; {coding[Call.UNDECIDED]:.0%} stay undecided for coding and "
        f"{noncoding[Call.UNDECIDED]:.0%} for noncoding; {OTHER} is the likeliest class for {other:.0%}."
    )
