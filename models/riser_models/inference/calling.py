"""From chunks to calls. The daemon, `riser classify`, calibration and evaluation all go through here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Floats, Ints
from riser_models.inference.step import Evidence, Model

# A read is not called off target while the spared leaves hold more than this.
SPARED_LIMIT = 0.25


class Call(IntEnum):
    UNDECIDED = 0
    ON_TARGET = 1
    OFF_TARGET = 2

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class CallRule:
    """A question to ask of each frame; the first frame that is sure enough answers it.

    A rule with no target leaves never calls. It ends a read once any one leaf reaches `on_threshold`.
    """

    target: tuple[int, ...]
    on_threshold: float
    off_threshold: float
    spared: tuple[int, ...] = ()
    prior: float = 0.5
    leaves_exclusive: bool = True
    # In calling a read off target, belief in a spared leaf counts as belief in the target.
    wary: bool = False

    def probability(self, leaves: Floats) -> Floats:
        """The target's probability in each frame, as if it and the rest had been equally likely."""
        if not self.target:
            return np.asarray(leaves.max(axis=-1))
        if not self.leaves_exclusive:
            return np.asarray(leaves[..., self.target].max(axis=-1))
        outside = [leaf for leaf in range(leaves.shape[-1]) if leaf not in self.target]
        weighted = _total(leaves, self.target) * (1 - self.prior)
        return np.asarray(weighted / (weighted + _total(leaves, outside) * self.prior))

    def judge(self, leaves: Floats) -> tuple[Floats, Bools, Bools]:
        """For each frame: the probability, and whether it is sure of on target and of off target."""
        probability = self.probability(leaves)
        on = probability >= self.on_threshold
        if not self.target:
            return probability, on, np.zeros_like(on)
        return probability, on, self.off_belief(leaves, probability) >= self.off_threshold

    def off_belief(self, leaves: Floats, probability: Floats) -> Floats:
        if self.wary:
            probability = replace(self, target=self.target + self.spared).probability(leaves)
        return np.asarray((1 - probability) * (_total(leaves, self.spared) <= SPARED_LIMIT))


def _total(leaves: Floats, chosen: Iterable[int]) -> Floats:
    """Column by column, since numpy is slow to sum along a short axis."""
    return sum((leaves[..., leaf] for leaf in sorted(chosen)), np.zeros(leaves.shape[:-1], leaves.dtype))


class ModelError(Exception):
    """The model gave something that is not a probability."""


class Caller:
    """Follows one read in each slot until it is called, grows too old, or the model has no more to say.

    Results lie in arrays indexed by slot, and stay there until the slot's next `begin`.
    """

    def __init__(self, model: Model, leaf_count: int, max_samples: int, stop_early: bool = True) -> None:
        slot_count = len(model.exhausted)
        self.model = model
        self.max_samples = max_samples
        self.stop_early = stop_early
        self.call: NDArray[np.int8] = np.zeros(slot_count, np.int8)
        self.probability = np.full(slot_count, np.nan, np.float32)  # NaN until there is evidence.
        self.leaf_probabilities = np.full((slot_count, leaf_count), np.nan, np.float32)
        self.samples_seen = np.zeros(slot_count, np.int64)
        self.too_old = np.zeros(slot_count, np.bool_)
        self._rules: list[CallRule] = []
        self._rule_of_slot = np.zeros(slot_count, np.int64)

    def set_rule(self, slots: Ints, rule: CallRule) -> None:
        """Judge these slots' frames by `rule` from now on. Every slot needs a rule before its first read."""
        if rule in self._rules:
            self._rule_of_slot[slots] = self._rules.index(rule)
            return
        self._rule_of_slot[slots] = len(self._rules)
        rules = [*self._rules, rule]
        used, renumbered = np.unique(self._rule_of_slot, return_inverse=True)
        self._rules, self._rule_of_slot = [rules[index] for index in used], renumbered

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        self.model.begin(slots, offset, scale)
        self.call[slots] = Call.UNDECIDED
        self.probability[slots] = self.leaf_probabilities[slots] = np.nan
        self.samples_seen[slots] = 0
        self.too_old[slots] = False

    def advance(self, slots: Ints, chunks: Sequence[Adc]) -> Ints:
        """Take each read's next chunk, and return the slots that are finished and must get no more."""
        self.samples_seen[slots] += np.fromiter(map(len, chunks), np.int64, len(chunks))
        self.too_old[slots] = too_old = self.samples_seen[slots] > self.max_samples
        in_time = np.flatnonzero(~too_old)
        finished = self.too_old.copy()
        if len(in_time):
            evidence = self.model.step(slots[in_time], [chunks[row] for row in in_time.tolist()])
            finished[self._weigh(evidence)] = True
        return slots[finished[slots] | self.model.exhausted[slots]]

    def judge_again(self, slots: Ints) -> Ints:
        """After `set_rule` in mid-read: judge each read's latest frame. Returns the slots that are sure."""
        slots = slots[~np.isnan(self.probability[slots])]
        return self._weigh(Evidence(slots, self.samples_seen[slots], self.leaf_probabilities[slots]))

    def _weigh(self, evidence: Evidence) -> Ints:
        """Record each read's first sure frame, or else its last one. Returns the slots that are sure."""
        leaves, slots = evidence.probabilities, evidence.slots
        if not len(slots):
            return slots
        if not np.isfinite(leaves).all():
            raise ModelError("the model returned values that are not numbers")
        probability = np.empty(len(slots), np.float32)
        call = np.zeros(len(slots), np.int8)
        sure = np.empty(len(slots), np.bool_)
        rule_of_frame = self._rule_of_slot[slots]
        for index, rule in enumerate(self._rules):
            frames = np.flatnonzero(rule_of_frame == index)
            probability[frames], on, off = rule.judge(leaves.take(frames, axis=0))
            sure[frames] = (on | off) & self.stop_early
            if rule.target:
                call[frames] = on * Call.ON_TARGET + off * Call.OFF_TARGET

        firsts = np.flatnonzero(np.diff(slots, prepend=-1))
        lasts = np.append(firsts[1:], len(slots)) - 1
        first_sure = np.minimum.reduceat(np.where(sure, np.arange(len(slots)), len(slots)), firsts)
        chosen = np.minimum(first_sure, lasts)
        reads = slots[chosen]
        self.call[reads] = call[chosen]
        self.probability[reads] = probability[chosen]
        self.leaf_probabilities[reads] = leaves[chosen]
        return np.asarray(reads[sure[chosen]])
