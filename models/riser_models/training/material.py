"""What a user's model is made from: sequences, or labelled reads."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from riser_models.errors import InputError
from riser_models.io.fasta import read_fasta
from riser_models.kits import Kit
from riser_models.labels import read_labels
from riser_models.manifest import OTHER, Manifest
from riser_models.playback import LIVE_SAMPLES
from riser_models.signal_files import SignalRead, read_signals
from riser_models.splits import Part, hashed
from riser_models.synthesis.background import CELL_LINE, foreign_sequences, load_background
from riser_models.synthesis.bases import Bases, kmer_codes, pore_order
from riser_models.synthesis.recording import TrialReads
from riser_models.synthesis.transcriptome import MIN_READ_BASES, Transcript, Transcriptome, transcript_of

MAX_CLASSES = 128
MAX_TARGET_BASES = 5_000_000
MAX_BACKGROUND_BASES = 1_000_000_000
MIN_READS_PER_CLASS = 20
MAX_READS = 40_000
MAX_TEST_READS = 2000
TARGETS_SHARE = 0.5
TARGET_INSIDE_SHARE = 0.75  # Of a target's reads, those that start anywhere along it.
BACKGROUND_TRANSCRIPTS, BACKGROUND_BASES = 6000, 1500
OVERLAP_K = 15
MAX_OVERLAP = 0.1  # A background sequence that shares more of its 15-mers with a target is that target.
STRANGE_END_SHARE, STRANGE_ENDS, STRANGE_END_MEAN_BASES = 0.15, 4000, 40


@dataclass(frozen=True)
class LabelledReads:
    reads: Iterable[SignalRead]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Material:
    kit: Kit
    leaves: tuple[str, ...]
    priors: tuple[float, ...]
    parts: Mapping[Part, LabelledReads]
    description: tuple[str, ...]
    transcriptome: Transcriptome | None = None  # Where there is one, synthetic reads never run out.

    def manifest(self, name: str, architecture: str, **fields: Any) -> Manifest:
        """Of a model trained on this."""
        return Manifest(
            name=name,
            kit=self.kit.name,
            sample_rate_hz=self.kit.sample_rate_hz,
            architecture=architecture,
            leaves=self.leaves,
            trained_on=self.description,
            **fields,
        )

    def fingerprint(self) -> bytes:
        """Changes with the sequences, or with the reads and their labels."""
        if self.transcriptome:
            return hashlib.sha256(self.transcriptome.bases.data).digest()
        train = self.parts["train"]
        return hashlib.sha256(
            repr([(read.read_id, train.labels[read.read_id]) for read in train.reads]).encode()
        ).digest()


def from_sequences(
    targets: Sequence[tuple[str, Path]], background: Path | None, kit: Kit, seed: int, trial_reads: int
) -> Material:
    """Files given under one name add up. Every record of a target is taken to be equally abundant."""
    spelling = {name.casefold(): name for name, _ in reversed(targets)}
    names = list(dict.fromkeys(spelling[name.casefold()] for name, _ in targets))
    _require_usable_names(names, reserved=("none", OTHER))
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

    leaves = (*names, OTHER)
    priors = (*[TARGETS_SHARE / len(names)] * len(names), 1 - TARGETS_SHARE)
    transcripts += _with_strange_ends(transcripts, rng)
    transcriptome = Transcriptome.of([*transcripts, *others]).with_shares(priors)
    test_reads = min(trial_reads // 2, MAX_TEST_READS)
    counts: dict[Part, int] = {"train": 2 * trial_reads, "calibration": trial_reads, "test": test_reads}
    trials = {
        part: TrialReads(kit, transcriptome, leaves, count, (seed, index))
        for index, (part, count) in enumerate(counts.items())
    }
    description = (
        *(f"Synthetic reads of {path.name} as {name}" for name, path in targets),
        f"Synthetic reads of {background.name if background else 'the built-in background'} as {OTHER}",
    )
    parts = {part: LabelledReads(trial, trial.labels) for part, trial in trials.items()}
    return Material(kit, leaves, priors, parts, description, transcriptome)


def from_reads(inputs: Sequence[Path], table: Path, column: str, kit: Kit | None) -> Material:
    return from_labels(read_signals(inputs, LIVE_SAMPLES), read_labels(table, column), table, kit)


def from_labels(
    signals: Iterable[SignalRead], labels: Mapping[str, str], table: Path, kit: Kit | None
) -> Material:
    """Each class's first reads, up to an equal share of MAX_READS: 80% train, 10% calibrate, 10% test."""
    leaves = tuple(sorted(set(labels.values()), key=_numbers_in_order))
    _require_usable_names(leaves, reserved=("none",))
    if len(leaves) < 2:
        raise InputError(f"{table} has only the class {leaves[0]}; at least two are needed")
    reads: dict[str, SignalRead] = {}
    found: Counter[str] = Counter()
    for read in signals:
        label = labels.get(read.read_id)
        if label and found[label] < MAX_READS // len(leaves) and read.read_id not in reads:
            kit = kit or read.kit
            reads[read.read_id] = _of_kit(read, kit)
            found[label] += 1
    if not reads or kit is None:
        raise InputError(f"the labels in {table} match none of the reads; are they of another run?")
    if scarce := [f"{leaf} has {found[leaf]}" for leaf in leaves if found[leaf] < MIN_READS_PER_CLASS]:
        raise InputError(
            f"each class needs at least {MIN_READS_PER_CLASS} reads in the input, but {', '.join(scarce)}; "
            "empty such labels, learn a coarser column (--label-column coding), "
            "or name the barcodes used with --barcodes"
        )

    split: dict[Part, list[SignalRead]] = {"train": [], "calibration": [], "test": []}
    for leaf in leaves:  # Class by class, so that the smallest is in every part.
        members = sorted((key for key in reads if labels[key] == leaf), key=hashed)
        tenth = len(members) // 10
        for part, keys in zip(
            split, (members[: -2 * tenth], members[-2 * tenth : -tenth], members[-tenth:]), strict=True
        ):
            split[part] += [reads[key] for key in keys]
    signal = "synthetic" if any(read.synthetic for read in reads.values()) else "real"
    counted = ", ".join(f"{found[leaf]:,} {leaf}" for leaf in leaves)
    description = f"Four fifths of these {signal} reads, labelled by {table.name}: {counted}"
    parts = {part: LabelledReads(members, labels) for part, members in split.items()}
    return Material(kit, leaves, (1 / len(leaves),) * len(leaves), parts, (description,))


def _numbers_in_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name), name


def _of_kit(read: SignalRead, kit: Kit | None) -> SignalRead:
    if kit is None:
        raise InputError(f"read {read.read_id} is not from a known direct RNA kit; give --kit")
    if read.kit not in (None, kit):
        raise InputError(f"a model serves one kit, here {kit.name}, but read {read.read_id} is of another")
    if not kit.runs_at(read.sample_rate_hz):
        raise InputError(
            f"{kit.name} runs at {kit.sample_rate_hz} Hz, "
            f"but read {read.read_id} has {read.sample_rate_hz:g} Hz"
        )
    return replace(read, kit=kit, adc=read.adc.copy())


def _require_usable_names(names: Sequence[str], reserved: Sequence[str]) -> None:
    if len(names) > MAX_CLASSES:
        raise InputError(f"a model takes at most {MAX_CLASSES} classes, not {len(names):,}")
    for name in names:
        if name.casefold() in reserved:
            raise InputError(f"the class name {name!r} has a meaning of its own; choose another")
        if not re.fullmatch(r"\w[\w .+/-]{0,63}", name):
            raise InputError(f"the class name {name!r} must be up to 64 letters, digits, spaces or '_.+/-'")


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
        made.append(transcript_of(bases, target.leaf, abundance, inside_share=0))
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
