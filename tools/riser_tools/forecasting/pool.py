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
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.evaluation.scoring import is_in_target
from riser_models.kits import Kit
from riser_models.playback import BATCH_READS, feed, require_chunk_length, suited
from riser_models.signal_files import SignalRead
from riserd.policy.groups import Group, resolve_group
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
class Pool:
    """Arrays with an entry for each read. One that is neither wanted nor unwanted still takes up a pore."""

    kit: Kit
    sample_rate_hz: float
    synthetic: bool
    labelled: bool  # Otherwise the model's final probability for each read stands in for the truth.
    samples: Ints  # The whole length.
    tail_end: Ints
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
) -> Pool:
    """Run the model over the reads, once for each chunk length. The rules differ only in thresholds."""
    for seconds in chunk_seconds:
        require_chunk_length(seconds)
    groups = [resolve_group(rule, bundle, real_device=False) for rule in dict.fromkeys(rules)]
    if not (target := groups[0].target):
        raise InputError("control channels eject nothing, so there is nothing to forecast; name a class")
    unread = suited(bundle, reads)
    batch = list(itertools.islice(unread, BATCH_READS))
    rate_hz, synthetic = batch[0].sample_rate_hz, False
    # A chunk that ends right at the age limit reaches the daemon too late.
    max_samples = round(bundle.kit.max_age_seconds * rate_hz) - 1
    caller = bundle.open_caller(BATCH_READS, max_samples)
    if target.rule.sequences:
        bundle.enable_matching(caller)
    # Without labels, a read's side is the model's last word on it, from a rule that is never sure.
    last_word = replace(target.rule, on_threshold=math.inf, off_threshold=math.inf, follow_longer=True)
    call_rules = [group.call_rule for group in groups]
    side_of = cache(lambda label: _side_of_label(label, groups[0]))
    samples, tail_end, sides = [], [], []
    decided_at = defaultdict(list)
    while batch:
        slots = np.arange(len(batch))  # A batch fits the caller, so each read keeps the slot of its index.
        for number, seconds in enumerate(sorted(set(chunk_seconds))):
            finds_sides = labels is None and number == 0
            caller.set_rule(np.arange(BATCH_READS), last_word if finds_sides else target.rule, call_rules)
            feed(caller, batch, round(seconds * rate_hz), whole_chunks=True)
            if finds_sides:
                sides += caller.probability[slots].tolist()
            for group in groups:
                verdicts = caller.verdicts(group.call_rule)
                ejections = np.where(verdicts.call == group.unwanted_call, verdicts.decided_at_sample, KEPT)
                decided_at[Choice(group.rule, seconds)].append(ejections[slots])
        if labels is not None:
            sides += [side_of(labels.get(read.read_id, "")) for read in batch]
        tail_end.append(caller.model.tail_end[slots])
        samples += [len(read.adc) for read in batch]
        synthetic |= any(read.synthetic for read in batch)
        batch = list(itertools.islice(unread, BATCH_READS))

    inside, outside = np.array(sides) >= 0.5, np.array(sides) < 0.5
    wanted, unwanted = (inside, outside) if groups[0].rule.mode == "enrich" else (outside, inside)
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
        tuple(groups[0].warnings()[:1] if target.unvalidated else ()),
    )


def _side_of_label(label: str, group: Group) -> float:
    """1 inside the target and 0 outside it. NaN if the label is unknown, or covers classes on both sides."""
    assert group.target is not None
    sides = [is_in_target(label, name, group.bundle.manifest) for name in group.target.names]
    return 1.0 if any(sides) else np.nan if None in sides else 0.0
