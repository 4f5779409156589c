"""Calls reads on or off target, chunk by chunk. Live and offline calls all go through `Caller`.

The model gives class probabilities for each frame, a short stretch of a read's signal. Each read in progress
occupies a slot, which is its index in the state arrays.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Floats, Ints
from riser_models.inference.step import NOT_FOUND, Evidence, Model

if TYPE_CHECKING:  # Matching loads numba, which targets of classes alone can do without.
    from riser_models.inference.matching.index import TargetIndex
    from riser_models.inference.matching.matcher import Matcher, TargetSearch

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
    """The thresholds at which one frame's class probabilities decide a read, and any sequences to match.

    A rule with neither target classes nor sequences makes no call. It only finishes a read, once any class
    reaches `on_threshold`.
    """

    target: tuple[int, ...]  # Indices into the model's classes, like `spared`.
    on_threshold: float
    off_threshold: float
    spared: tuple[int, ...] = ()  # Classes of unfamiliar RNA, which should not be called off target.
    prior: float = 0.5  # The target's probability before any signal is seen.
    # True if the classes share one softmax, so that their probabilities add. If False, the largest counts.
    classes_exclusive: bool = True
    # If True, the spared classes count as part of the target when deciding on an off-target call.
    conservative: bool = False
    sequences: "TargetIndex | None" = None  # A read that matches these is on target too.
    # Go on searching past the usual point of giving up, to measure how many matches that misses. The call is
    # not affected.
    follow_longer: bool = False

    def as_stored(self) -> dict[str, object]:
        """The fields as the journal stores them. Two of its keys differ from the fields' names."""
        keys = {"classes_exclusive": "leaves_exclusive", "conservative": "wary"}
        fields = vars(self) | {"sequences": self.sequences and self.sequences.digest}
        if not self.sequences:
            del fields["sequences"], fields["follow_longer"]
        return {keys.get(name, name): value for name, value in fields.items()}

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


class Verdicts:
    """What one rule makes of the read in each slot. The arrays are indexed by slot.

    A read's class is decided by its first frame to reach a threshold. If the rule has both classes and
    sequences, the read is on target if either says so, and off target if both do.
    """

    def __init__(self, rule: CallRule, slot_count: int, class_count: int, matcher: "Matcher | None") -> None:
        self.rule = rule
        self.applies = np.zeros(slot_count, np.bool_)  # Whether the rule is set for the slot.
        self.finished = np.zeros(slot_count, np.bool_)
        self.call: NDArray[np.int8] = np.zeros(slot_count, np.int8)
        self.probability = np.full(slot_count, np.nan, np.float32)  # NaN until there is evidence.
        self.class_probabilities = np.full((slot_count, class_count), np.nan, np.float32)
        # The end of the chunk after which the call could no longer change, or NOT_FOUND.
        self.decided_at_sample = np.full(slot_count, NOT_FOUND, np.int64)
        self.gene = np.full(slot_count, "", object)  # Empty unless the read has matched.
        # The read was called off target, but matched when it was searched for longer.
        self.late_match = np.zeros(slot_count, np.bool_)
        self.class_decided = np.zeros(slot_count, np.bool_)
        self._class_call, self._class_probability = self.call.copy(), self.probability.copy()
        self.search: TargetSearch | None = None
        if rule.sequences:
            assert matcher, "a rule with sequences needs Bundle.enable_matching"
            self.search = matcher.new_search(rule.sequences, rule.follow_longer)

    def begin(self, slots: Ints) -> None:
        self.finished[slots] = self.class_decided[slots] = self.late_match[slots] = False
        self.decided_at_sample[slots] = NOT_FOUND
        self.call[slots] = self._class_call[slots] = Call.UNDECIDED
        self.probability[slots] = self._class_probability[slots] = self.class_probabilities[slots] = np.nan
        if self.search:
            self.search.begin(slots)
            self.gene[slots] = ""

    def judge_classes(self, evidence: Evidence, stop_early: bool) -> None:
        """Record each read's first frame to reach a threshold, or else its last one."""
        frames = np.flatnonzero((self.applies & ~self.class_decided & ~self.finished)[evidence.slots])
        if not len(frames):
            return
        slots, probabilities = evidence.slots[frames], evidence.probabilities.take(frames, axis=0)
        probability, on, off = self.rule.judge(probabilities)
        sure = (on | off) & stop_early
        firsts = np.flatnonzero(np.diff(slots, prepend=-1))  # Each read's first row.
        lasts = np.append(firsts[1:], len(slots)) - 1
        first_sure = np.minimum.reduceat(np.where(sure, np.arange(len(slots)), len(slots)), firsts)
        chosen = np.minimum(first_sure, lasts)
        reads = slots[chosen]
        if self.rule.target:
            self._class_call[reads] = on[chosen] * Call.ON_TARGET + off[chosen] * Call.OFF_TARGET
        self._class_probability[reads] = probability[chosen]
        self.class_probabilities[reads] = probabilities[chosen]
        self.class_decided[reads] = sure[chosen]

    def conclude(self, slots: Ints, model: Model, samples_seen: Ints, stop_early: bool) -> None:
        """Update the calls of these reads by combining their class calls with their sequence matches."""
        slots = slots[self.applies[slots] & ~self.finished[slots]]
        call, probability = self._class_call[slots], self._class_probability[slots]
        decided = finished = self.class_decided[slots] | model.exhausted[slots]
        if search := self.search:
            settled, on, off, match_probability = search.results(slots, at_usual_point=stop_early)
            has_no_transcript = model.exhausted[slots] & (model.transcript_start[slots] == NOT_FOUND)
            if self.rule.target:
                on, off = on | (call == Call.ON_TARGET), off & (call == Call.OFF_TARGET)
                decided = (decided & (settled | has_no_transcript)) | (on & stop_early)
                probability = np.fmax(probability, match_probability)
            else:
                decided, probability = settled | has_no_transcript, match_probability
            finished = decided & (on | has_no_transcript | ~search.is_searching(slots))
            call = on * Call.ON_TARGET + off * Call.OFF_TARGET
            self.gene[slots], self.late_match[slots] = search.gene[slots], off & search.is_late_match(slots)
        self.call[slots], self.probability[slots], self.finished[slots] = call, probability, finished
        newly_decided = slots[decided & (self.decided_at_sample[slots] == NOT_FOUND)]
        self.decided_at_sample[newly_decided] = samples_seen[newly_decided]


class Caller:
    """Follows the read in each slot until it is called, passes `max_samples`, or exhausts the model.

    Results are in arrays indexed by slot, and stay there until the slot's next `begin`. Without `stop_early`,
    a class does not finish a read, so the results are those of its last frame. Rules with sequences need a
    `matcher`, which `Bundle.enable_matching` provides.
    """

    def __init__(self, model: Model, class_count: int, max_samples: int, stop_early: bool = True) -> None:
        slot_count = len(model.exhausted)
        self.model = model
        self.matcher: Matcher | None = None
        self.max_samples = max_samples
        self.stop_early = stop_early
        self.call: NDArray[np.int8] = np.zeros(slot_count, np.int8)
        self.probability = np.full(slot_count, np.nan, np.float32)  # NaN until there is evidence.
        self.class_probabilities = np.full((slot_count, class_count), np.nan, np.float32)
        self.samples_seen = np.zeros(slot_count, np.int64)
        self.too_old = np.zeros(slot_count, np.bool_)
        self._gene = np.full(slot_count, "", object)
        self._verdicts: dict[CallRule, Verdicts] = {}
        self._is_main_rule: dict[CallRule, Bools] = {}

    def set_rule(self, slots: Ints, rule: CallRule, also: Sequence[CallRule] = ()) -> None:
        """Judge these slots by `rule` from now on. Every slot needs a rule before its first read.

        The rules in `also` judge them too, from the same run of the networks, and a read is finished only
        when every rule has finished with it. Their results are in `verdicts`.
        """
        rules = (rule, *also)
        for new in rules:
            if new not in self._verdicts:
                self._verdicts[new] = Verdicts(new, *self.class_probabilities.shape, self.matcher)
                self._is_main_rule[new] = np.zeros(len(self.call), np.bool_)
        for each, verdicts in list(self._verdicts.items()):
            if each in rules:
                verdicts.begin(slots[~verdicts.applies[slots]])
            verdicts.applies[slots], self._is_main_rule[each][slots] = each in rules, each == rule
            if each not in rules and not verdicts.applies.any():
                del self._verdicts[each], self._is_main_rule[each]

    def verdicts(self, rule: CallRule) -> Verdicts:
        return self._verdicts[rule]

    def genes(self, slots: Ints) -> list[str]:
        """The gene that each read has matched under its main rule, or an empty string."""
        return list(self._gene[slots])

    def begin(self, slots: Ints, offset: Floats, scale: Floats) -> None:
        self.model.begin(slots, offset, scale)
        if self.matcher:
            self.matcher.begin(slots, offset, scale)
        for verdicts in self._verdicts.values():
            verdicts.begin(slots)
        self.call[slots], self._gene[slots] = Call.UNDECIDED, ""
        self.probability[slots] = self.class_probabilities[slots] = np.nan
        self.samples_seen[slots] = 0
        self.too_old[slots] = False

    def advance(self, slots: Ints, chunks: Sequence[Adc]) -> Ints:
        """Take each read's next chunk, and return the slots that are finished and must get no more."""
        self.samples_seen[slots] += np.fromiter(map(len, chunks), np.int64, len(chunks))
        self.too_old[slots] = too_old = self.samples_seen[slots] > self.max_samples
        active = [
            (verdicts, verdicts.applies[slots] & ~verdicts.finished[slots] & ~too_old)
            for verdicts in self._verdicts.values()
        ]
        # A read whose class is decided needs the model only until its transcript starts.
        needs_model = self.model.transcript_start[slots] == NOT_FOUND
        for verdicts, reads in active:
            needs_model |= reads & ~verdicts.class_decided[slots]
        if len(rows := np.flatnonzero(needs_model & ~too_old & ~self.model.exhausted[slots])):
            self._judge_classes(self.model.step(slots[rows], [chunks[row] for row in rows.tolist()]))
        if self.matcher and (searches := [(each.search, reads) for each, reads in active if each.search]):
            starts = self.model.transcript_start[slots]
            transcript_samples = np.where(starts == NOT_FOUND, 0, self.samples_seen[slots] - starts)
            self.matcher.advance(slots, chunks, transcript_samples, searches)
        finished = too_old.copy()
        finished[~too_old] = self._conclude(slots[~too_old])
        return np.asarray(slots[finished])

    def judge_again(self, slots: Ints) -> Ints:
        """Apply a new rule to each read's latest frame. Returns the slots that this finishes."""
        slots = slots[~np.isnan(self.class_probabilities[slots, 0])]
        self._judge_classes(Evidence(slots, self.samples_seen[slots], self.class_probabilities[slots]))
        return np.asarray(slots[self._conclude(slots)])

    def _judge_classes(self, evidence: Evidence) -> None:
        if not np.isfinite(evidence.probabilities).all():
            raise ModelError("the model returned values that are not numbers")
        for verdicts in self._verdicts.values():
            verdicts.judge_classes(evidence, self.stop_early)

    def _conclude(self, slots: Ints) -> Bools:
        """Copy out each read's results under its main rule, and say whether every rule has finished."""
        finished = np.ones(len(slots), np.bool_)
        for rule, verdicts in self._verdicts.items():
            verdicts.conclude(slots, self.model, self.samples_seen, self.stop_early)
            finished &= verdicts.finished[slots] | ~verdicts.applies[slots]
            own = slots[self._is_main_rule[rule][slots]]
            self.call[own], self.probability[own] = verdicts.call[own], verdicts.probability[own]
            self.class_probabilities[own] = verdicts.class_probabilities[own]
            if verdicts.search:
                self._gene[own] = verdicts.gene[own]
        return finished
