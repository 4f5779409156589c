"""The reads that a forecast draws from: their lengths, which are wanted, and when each is ejected."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Bools, Ints
from riser_models.bundle import Bundle, default_bundle
from riser_models.errors import InputError
from riser_models.evaluation.scoring import is_in_target
from riser_models.inference.calling import Call, CallRule
from riser_models.inference.targets import Target
from riser_models.kits import Kit
from riser_models.playback import BATCH_READS, feed, require_chunk_length, suited
from riser_models.reference.sources import WHOLE_MTDNA
from riser_models.reference.targets import TargetParts
from riser_models.signal_files import SignalRead
from riserd.policy.rules import Rule

KEPT = -1  # In place of the sample at which a read is ejected.


class Choice(NamedTuple):
    """One combination of the settings that a forecast compares."""

    rule: Rule
    chunk_seconds: float

    @property
    def threshold(self) -> str:
        return self.rule.preset if self.rule.threshold is None else f"{self.rule.threshold:g}"


class Window(NamedTuple):
    """The timing of a model that trims a fixed time from each read, and then waits for a whole window."""

    trim_seconds: float = 2.2
    window_seconds: float = 4.0


@dataclass(frozen=True)
class Matching:
    """A target that is matched by sequence, at least in part. It stands in for the classes of each rule."""

    parts: TargetParts
    call_rule: CallRule  # Any rule that has the target's sequences.
    genes: Mapping[str, str] | None = None  # Each read's true gene. None if the target names only classes.


@dataclass(frozen=True)
class Pool:
    """Arrays with an entry for each read. One that is neither wanted nor unwanted still takes up a pore."""

    kit: Kit
    sample_rate_hz: float
    synthetic: bool
    labelled: bool  # Otherwise the model's final probability for each read stands in for the truth.
    samples: Ints  # The whole length.
    tail_end: Ints  # The sample at which the model found the poly(A) tail to end.
    wanted: Bools
    unwanted: Bools
    decided_at: dict[Choice, Ints]  # The end of the chunk that gets a read ejected, or KEPT.
    warnings: tuple[str, ...] = ()

    def ejections(self, choice: Choice, window: Window | None = None) -> Ints:
        """The sample at which each read is ejected, or KEPT.

        With a window, the same reads are ejected, but at the first chunk that completes it.
        """
        decided_at = self.decided_at[choice]
        if window is None:
            return decided_at
        chunk_samples = round(choice.chunk_seconds * self.sample_rate_hz)
        chunks = -(-round(sum(window) * self.sample_rate_hz) // chunk_samples)
        return np.where(decided_at == KEPT, KEPT, chunks * chunk_samples)


def call_pool(
    reads: Iterable[SignalRead],
    bundle: Bundle,
    rules: Sequence[Rule],
    chunk_seconds: Sequence[float],
    labels: Mapping[str, str] | None = None,
    matching: Matching | None = None,
) -> Pool:
    """Run the model over the reads, once for each chunk length. The rules differ only in thresholds."""
    for seconds in chunk_seconds:
        require_chunk_length(seconds)
    targets = {rule: _target_of(rule, bundle, matching) for rule in rules}
    target, enriches = targets[rules[0]], rules[0].mode == "enrich"
    unwanted_call = Call.OFF_TARGET if enriches else Call.ON_TARGET
    unread = suited(bundle, reads)
    batch = list(itertools.islice(unread, BATCH_READS))
    rate_hz, synthetic = batch[0].sample_rate_hz, False
    # A chunk that ends right at the age limit reaches the daemon too late.
    max_samples = round(bundle.kit.max_age_seconds * rate_hz) - 1
    caller = bundle.open_caller(BATCH_READS, max_samples)
    if target.rule.sequences:
        bundle.enable_matching(caller)
    # Without labels, the model's final probability says whether a read is in the target. A rule that never
    # decides keeps the model reading to the age limit.
    never_deciding = replace(target.rule, on_threshold=math.inf, off_threshold=math.inf, follow_longer=True)
    call_rules = [each.rule for each in targets.values()]
    membership_of = _TargetMembership(bundle, target, matching)
    samples, tail_end, in_target = [], [], []
    decided_at = defaultdict(list)
    while batch:
        slots = np.arange(len(batch))  # A batch fits the caller, so each read keeps the slot of its index.
        for number, seconds in enumerate(sorted(set(chunk_seconds))):
            estimates_truth = labels is None and number == 0
            caller.set_rule(
                np.arange(BATCH_READS), never_deciding if estimates_truth else target.rule, call_rules
            )
            feed(caller, batch, round(seconds * rate_hz), whole_chunks=True)
            if estimates_truth:
                # A read that has matched nothing, and has not been ruled out, is at exactly one half.
                in_target += np.where((last := caller.probability[slots]) == 0.5, np.nan, last).tolist()
            for rule, each in targets.items():
                verdicts = caller.verdicts(each.rule)
                ejections = np.where(verdicts.call == unwanted_call, verdicts.decided_at_sample, KEPT)
                decided_at[Choice(rule, seconds)].append(ejections[slots])
        if labels is not None:
            in_target += [membership_of(read.read_id, labels.get(read.read_id, "")) for read in batch]
        tail_end.append(caller.model.tail_end[slots])
        samples += [len(read.adc) for read in batch]
        synthetic |= any(read.synthetic for read in batch)
        batch = list(itertools.islice(unread, BATCH_READS))

    inside, outside = np.array(in_target) >= 0.5, np.array(in_target) < 0.5
    wanted, unwanted = (inside, outside) if enriches else (outside, inside)
    if labels is not None and matching and not inside.any():
        remedy = "list its genes in --abundances" if synthetic else "leave --labels out"
        raise InputError(
            f"none of the {len(in_target):,} reads drawn is labelled with a gene or class of the target; "
            f"name FASTA records as the genes are named, draw more with --reads, or {remedy}"
        )
    unproven = (
        f"model {bundle.manifest.name} has no evidence from real reads for {', '.join(target.unvalidated)}"
    )
    return Pool(
        bundle.kit,
        rate_hz,
        synthetic,
        labels is not None,
        np.maximum(samples, 1),
        np.concatenate(tail_end),
        wanted,
        unwanted,
        {choice: np.concatenate(batches) for choice, batches in decided_at.items()},
        (unproven,) if target.unvalidated else (),
    )


def _target_of(rule: Rule, bundle: Bundle, matching: Matching | None) -> Target:
    if bundle.manifest.task != "class":
        raise InputError(f"model {bundle.manifest.name} tells barcodes apart, not RNA classes")
    if rule.is_control:
        raise InputError("control channels eject nothing, so there is nothing to forecast; name a class")
    spare_other = not (rule.eject_other and rule.mode == "enrich")
    classes = matching.parts.classes if matching else rule.classes
    sequences = matching.call_rule.sequences if matching else None
    return bundle.target(classes, rule.preset, rule.threshold, spare_other, sequences)


class _TargetMembership:
    """Gives a read 1 inside the target and 0 outside it, or NaN if its labels do not say which."""

    def __init__(self, bundle: Bundle, target: Target, matching: Matching | None) -> None:
        parts = matching.parts if matching else TargetParts()
        self._gene_of = matching.genes if matching else None
        self._genes = {gene.casefold() for gene in parts.sequences.genes}
        whole_mtdna = ("mtRNA",) * (WHOLE_MTDNA in parts.sequences.genes)
        names = (*target.names, *parts.matched_classes, *whole_mtdna)
        manifests = bundle.manifest, *([default_bundle(bundle.kit).manifest] if matching else ())
        self._in_classes = cache(lambda label: [is_in_target(label, name, *manifests) for name in names])

    def __call__(self, read_id: str, label: str) -> float:
        in_parts = self._in_classes(label)
        if self._gene_of is not None:
            gene = self._gene_of.get(read_id)
            # Without its gene, a read outside the target's classes may still be of one of the target's genes.
            in_parts = [*in_parts, gene.casefold() in self._genes if gene else None]
        return 1.0 if any(in_parts) else np.nan if None in in_parts else 0.0
