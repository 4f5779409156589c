"""What a forecast needs of each distinct read: its length, its worth, and when each rule ejects it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Bools, Ints
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.evaluation.truth import is_in_target
from riser_models.inference.barcodes import refuse_synthetic_model
from riser_models.kits import Kit
from riser_models.playback import MAX_CHUNK_SECONDS, MIN_CHUNK_SECONDS
from riser_models.signal_files import SignalRead
from riser_tools.forecasting.hearing import BATCH_READS, Hearing
from riserd.policy.groups import Group, resolve_group
from riserd.policy.rules import Rule

KEPT = -1


class Choice(NamedTuple):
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
    """Arrays by read. A read that is neither wanted nor unwanted still takes up a pore."""

    kit: Kit
    sample_rate_hz: float
    synthetic: bool
    labelled: bool  # Otherwise the model's last word on each read stands in for the truth.
    samples: Ints
    tail_end: Ints
    wanted: Bools
    unwanted: Bools
    decided_at: dict[Choice, Ints]  # The end of the chunk that gets a read ejected, or KEPT.
    warnings: tuple[str, ...] = ()

    def ejections(self, choice: Choice, window: Window | None = None) -> Ints:
        """With a window, the same reads are ejected, but at the first chunk that completes it."""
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
    """The rules differ only in their thresholds. The model hears each read once for each chunk length."""
    if not all(MIN_CHUNK_SECONDS <= seconds <= MAX_CHUNK_SECONDS for seconds in chunk_seconds):
        raise InputError(f"chunks must last {MIN_CHUNK_SECONDS:g} to {MAX_CHUNK_SECONDS:g} s")
    groups = [resolve_group(rule, bundle, real_device=False) for rule in dict.fromkeys(rules)]
    if not (target := groups[0].target):
        raise InputError("control channels eject nothing, so there is nothing to forecast; name a class")
    unread = iter(reads)
    batch = list(itertools.islice(unread, BATCH_READS))
    rate_hz, synthetic = batch[0].sample_rate_hz, False
    hearing = Hearing(bundle, rate_hz)
    judges = [hearing.judge(group.call_rule) for group in groups]
    last_word = hearing.judge(target.rule, stop_early=False)
    side_of = cache(lambda label: _side_of_label(label, groups[0]))
    samples, tail_end, sides = [], [], []
    decided_at = defaultdict(list)
    while batch:
        for read in batch:
            bundle.require_chemistry(read.kit, read.sample_rate_hz, f"read {read.read_id}")
            refuse_synthetic_model(bundle.manifest, read.synthetic, f"read {read.read_id}")
            synthetic |= read.synthetic
        slots = np.arange(len(batch))
        for number, seconds in enumerate(sorted(set(chunk_seconds))):
            needs_last_word = labels is None and number == 0
            hearing.play(batch, round(seconds * rate_hz), judges + [last_word] * needs_last_word)
            for group, judge in zip(groups, judges, strict=True):
                ejected = judge.call[slots] == group.unwanted_call
                decided_at[Choice(group.rule, seconds)].append(
                    np.where(ejected, judge.samples_seen[slots], KEPT)
                )
        tail_end.append(hearing.model.tail_end[slots])
        samples += [len(read.adc) for read in batch]
        if labels is None:
            sides += last_word.probability[slots].tolist()
        else:
            sides += [side_of(labels.get(read.read_id, "")) for read in batch]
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
    """1 inside the target and 0 outside it. NaN where the model does not know the label, or it straddles."""
    assert group.target is not None
    sides = [is_in_target(label, name, group.bundle.manifest) for name in group.target.names]
    return 1.0 if any(sides) else np.nan if None in sides else 0.0
