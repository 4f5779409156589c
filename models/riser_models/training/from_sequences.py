"""A training set of synthetic reads, made from the sequences of a target and of a background."""

import hashlib
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.inference.manifest import OTHER
from riser_models.io.fasta import read_fasta
from riser_models.kits import Kit
from riser_models.labelling.holdout import Part
from riser_models.synthesis.background import CELL_LINE, foreign_sequences, load_background
from riser_models.synthesis.bases import Bases, kmer_codes, pore_order
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import MIN_READ_BASES, Transcript, Transcriptome, transcript_of
from riser_models.training.training_set import TrainingSet, require_usable_names

SEQUENCE_STEPS = 8000
MAX_TARGET_BASES = 5_000_000
MAX_BACKGROUND_BASES = 1_000_000_000
MAX_TEST_READS = 2000
TARGETS_SHARE = 0.5
TARGET_INSIDE_SHARE = 0.75  # Of a target's reads, those that start anywhere along it.
BACKGROUND_TRANSCRIPTS, BACKGROUND_BASES = 6000, 1500
OVERLAP_K = 15
MAX_OVERLAP = 0.1  # A background sequence that shares more of its 15-mers with a target is that target.
STRANGE_END_SHARE, STRANGE_ENDS, STRANGE_END_MEAN_BASES = 0.15, 4000, 40


@dataclass(frozen=True)
class SequenceSet(TrainingSet):
    transcriptome: Transcriptome  # The streaming model draws fresh reads from this for every batch.
    class_shares: tuple[float, ...]

    @property
    def priors(self) -> tuple[float, ...]:
        return self.class_shares

    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.transcriptome.bases.data).digest()


def from_sequences(
    targets: Sequence[tuple[str, Path]], background: Path | None, kit: Kit, seed: int, trial_reads: int
) -> SequenceSet:
    """Files given under one name add up. Every record of a target is taken to be equally abundant."""
    spelling = {name.casefold(): name for name, _ in reversed(targets)}
    names = list(dict.fromkeys(spelling[name.casefold()] for name, _ in targets))
    require_usable_names(names, reserved=("none", OTHER))
    transcripts = [
        transcript_of(bases, names.index(spelling[name.casefold()]), 1, inside_share=TARGET_INSIDE_SHARE)
        for name, path in targets
        for bases in _sequences(path, MAX_TARGET_BASES)
    ]
    rng = np.random.default_rng(seed)
    others = _user_background(background, len(names)) if background else _built_in_background(rng, len(names))
    taken = np.unique(np.concatenate([kmer_codes(target.bases, OVERLAP_K) for target in transcripts]))
    others = [other for other in others if _overlap(other.bases, taken) <= MAX_OVERLAP]
    if not others:
        raise InputError(f"every sequence of {background} is also in a target, which leaves no background")

    classes = (*names, OTHER)
    priors = (*[TARGETS_SHARE / len(names)] * len(names), 1 - TARGETS_SHARE)
    transcripts += _with_strange_ends(transcripts, rng)
    transcriptome = Transcriptome.of([*transcripts, *others]).with_shares(priors)
    test_reads = min(trial_reads // 2, MAX_TEST_READS)
    counts: dict[Part, int] = {"train": 2 * trial_reads, "calibration": trial_reads, "test": test_reads}
    trials = {
        part: TrialReads(kit, transcriptome, classes, count, (seed, index))
        for index, (part, count) in enumerate(counts.items())
    }
    description = (
        *(f"Synthetic reads of {path.name} as {name}" for name, path in targets),
        f"Synthetic reads of {background.name if background else 'the built-in background'} as {OTHER}",
    )
    labels = ChainMap(*(trial.labels for trial in trials.values()))
    return SequenceSet(kit, classes, trials, labels, description, transcriptome, priors)


def _sequences(path: Path, most_bases: int) -> list[Bases]:
    sequences, total = [], 0
    for record in read_fasta(path):
        bases = pore_order(record.sequence.rstrip("AN"))
        if len(bases) >= MIN_READ_BASES:
            sequences.append(bases)
        if (total := total + len(bases)) > most_bases:
            raise InputError(f"{path} has more than {most_bases:,} bases, which is the limit")
    if not sequences:
        raise InputError(
            f"{path} has no usable sequence: none has {MIN_READ_BASES} bases before its poly(A) tail"
        )
    return sequences


def _with_strange_ends(targets: Sequence[Transcript], rng: np.random.Generator) -> list[Transcript]:
    """Real molecules often run on past the sequence given, and must not be ejected for their first bases."""
    abundance = STRANGE_END_SHARE / (1 - STRANGE_END_SHARE) * len(targets) / STRANGE_ENDS
    made = []
    for end in foreign_sequences(rng, STRANGE_ENDS, 5 * STRANGE_END_MEAN_BASES):
        target = targets[int(rng.integers(len(targets)))]
        first = rng.integers(max(len(target.bases) - MIN_READ_BASES, 1)) * (
            rng.random() < TARGET_INSIDE_SHARE
        )
        strange = end[: round(rng.exponential(STRANGE_END_MEAN_BASES))]
        bases = np.concatenate([strange, target.bases[first : first + BACKGROUND_BASES]])
        made.append(transcript_of(bases, target.class_index, abundance, inside_share=0))
    return made


def _user_background(path: Path, leaf: int) -> list[Transcript]:
    sequences = _sequences(path, MAX_BACKGROUND_BASES)
    return [transcript_of(bases, leaf, np.sqrt(len(bases)), inside_share=0.6) for bases in sequences]


def _built_in_background(rng: np.random.Generator, leaf: int) -> list[Transcript]:
    """Mostly a human cell line, with made-up species so that the unfamiliar is not taken for a target."""
    chains = load_background()
    groups = [
        chains[name].generate(rng, round(0.7 * share * BACKGROUND_TRANSCRIPTS), BACKGROUND_BASES)
        for name, share in CELL_LINE.items()
    ]
    groups.append(foreign_sequences(rng, round(0.3 * BACKGROUND_TRANSCRIPTS), BACKGROUND_BASES))
    return [transcript_of(bases, leaf, 1, inside_share=0.7) for group in groups for bases in group]


def _overlap(bases: Bases, sorted_codes: np.ndarray) -> float:
    codes = kmer_codes(bases, OVERLAP_K)
    return float(np.mean(sorted_codes.take(np.searchsorted(sorted_codes, codes), mode="clip") == codes))
