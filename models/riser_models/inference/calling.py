"""Calls reads on or off target, chunk by chunk. Live and offline calls all go through `Caller`.

The model gives class probabilities for each frame, a short stretch of a read's signal. Each read in progress
occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Floats, Ints
from riser_models.inference.step import Evidence, Model

# A read is not called off target while the spared classes' total probability is above this.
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
    """The thresholds at which one frame's class probabilities decide a read.

    A rule with an empty target makes no call. It only finishes a read, once any class reaches `on_threshold`.
    """

    target: tuple[int, ...]  # Class indices, as in `spared`.
    on_threshold: float
    off_threshold: float
    spared: tuple[int, ...] = ()  # Classes of unfamiliar RNA, which should not be called off target.
    prior: float = 0.5  # The target's probability before any signal is seen.
    # True for one softmax, whose probabilities add. If False, the largest counts.
    classes_exclusive: bool = True
    # If True, the spared classes count as part of the target when deciding on an off-target call.
    conservative: bool = False

    def as_stored(self) -> dict[str, object]:
        """The fields under the keys that the journal stores them by."""
        keys = {"classes_exclusive": "leaves_exclusive", "conservative": "wary"}
        return {keys.get(name, name): value for name, value in asdict(self).items()}

    def probability(self, probabilities: Floats) -> Floats:
        """The target's probability in each frame, corrected for its prior so that 0.5 means no evidence."""
        if not self.target:
            return np.asarray(probabilities.max(axis=-1))
        if not self.classes_exclusive:
            return np.asarray(probabilities[..., self.target].max(axis=-1))
        outside = [index for index in range(probabilities.shape[-1]) if index not in self.target]
        weighted = _total(probabilities, self.target) * (1 - self.prior)
        return np.asarray(weighted / (weighted + _total(probabilities, outside) * self.prior))

    def judge(self, probabilities: Floats) -> tuple[Floats, Bools, Bools]:
        """For each frame: the target's probability, and whether the on and off thresholds are reached."""
        probability = self.probability(probabilities)
        on = probability >= self.on_threshold
        if not self.target:
            return probability, on, np.zeros_like(on)
        return probability, on, self.off_probability(probabilities, probability) >= self.off_threshold

    def off_probability(self, probabilities: Floats, probability: Floats) -> Floats:
        """What is compared with `off_threshold`: zero in frames where a spared class is too likely."""
        if self.conservative:
            probability = replace(self, target=self.target + self.spared).probability(probabilities)
        return np.asarray((1 - probability) * (_total(probabilities, self.spared) <= SPARED_LIMIT))


def _total(probabilities: Floats, chosen: Iterable[int]) -> Floats:
    """Sums the chosen classes column by column, since numpy is slow to sum along a short axis."""
    zeros = np.zeros(probabilities.shape[:-1], probabilities.dtype)
    return sum((probabilities[..., index] for index in sorted(chosen)), zeros)


class ModelError(Exception):
    """The model gave something that is not a probability."""


class Caller:
    """Follows the read in each slot until it is called, passes `max_samples`, or exhausts the model.

    Results are in arrays indexed by slot, and stay there until the slot's next `begin`. Without `stop_early`,
    a call does not finish a read, so the results are those of its last frame.
    """

    def __init__(self, model: Model, class_count: int, max_samples: int, stop_early: bool = True) -> None:
        slot_count = len(model.exhausted)
        self.model = model
        self.max_samples = max_samples
        self.stop_early = stop_early
        self.call: NDArray[np.int8] = np.zeros(slot_count, np.int8)
        self.probability = np.full(slot_count, np.nan, np.float32)  # NaN until there is evidence.
        self.class_probabilities = np.full((slot_count, class_count), np.nan, np.float32)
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
        # Forget rules that no slot uses any more.
        used, renumbered = np.unique(self._rule_of_slot, return_inverse=True)
        self._rules, self._rule_of_slot = [rules[index] for index in used], renumbered

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        self.model.begin(slots, offset, scale)
        self.call[slots] = Call.UNDECIDED
        self.probability[slots] = self.class_probabilities[slots] = np.nan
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
            finished[self.record_calls(evidence)] = True
        return slots[finished[slots] | self.model.exhausted[slots]]

    def judge_again(self, slots: Ints) -> Ints:
        """Apply a new rule to each read's latest frame. Returns the slots that this finishes."""
        slots = slots[~np.isnan(self.probability[slots])]
        return self.record_calls(Evidence(slots, self.samples_seen[slots], self.class_probabilities[slots]))

    def record_calls(self, evidence: Evidence) -> Ints:
        """Record each read's first frame to reach a threshold, or else its last one.

        Returns the slots in which a threshold was reached.
        """
        probabilities, slots = evidence.probabilities, evidence.slots
        if not len(slots):
            return slots
        if not np.isfinite(probabilities).all():
            raise ModelError("the model returned values that are not numbers")
        probability = np.empty(len(slots), np.float32)
        call = np.zeros(len(slots), np.int8)
        sure = np.empty(len(slots), np.bool_)
        rule_of_frame = self._rule_of_slot[slots]
        for index, rule in enumerate(self._rules):
            frames = np.flatnonzero(rule_of_frame == index)
            probability[frames], on, off = rule.judge(probabilities.take(frames, axis=0))
            sure[frames] = (on | off) & self.stop_early
            if rule.target:
                call[frames] = on * Call.ON_TARGET + off * Call.OFF_TARGET

        firsts = np.flatnonzero(np.diff(slots, prepend=-1))  # Each read's first row.
        lasts = np.append(firsts[1:], len(slots)) - 1
        first_sure = np.minimum.reduceat(np.where(sure, np.arange(len(slots)), len(slots)), firsts)
        chosen = np.minimum(first_sure, lasts)
        reads = slots[chosen]
        self.call[reads] = call[chosen]
        self.probability[reads] = probability[chosen]
        self.class_probabilities[reads] = probabilities[chosen]
        return np.asarray(reads[sure[chosen]])
