"""Evens out the kept reads of a group's barcodes. Its counts are the journal's, so a restart loses none."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_models.inference.barcodes import UNCLASSIFIED
from riserd.decisions import Action, Answer, Decision
from riserd.events import EventLog
from riserd.journal.schema import Kind
from riserd.loop.tracker import Tracker
from riserd.policy.groups import Group
from riserd.policy.plan import Plan
from riserd.run import Run

# A barcode may lead by this share plus this many reads, or the two scarcest would be ejected in turn.
SLACK, SLACK_READS = 0.02, 3
MEMORY_READS_PER_BARCODE = 500  # How many recent reads show whether a barcode is present.
# Wrong calls give even an absent barcode some reads. To count as present it needs more than these:
MIN_RECENT_READS = 10
MIN_PART_OF_EVEN_SHARE = 0.06  # Times the mean of all barcodes' recent reads.


class BarcodeCounts:
    """One group's reads, by called barcode."""

    def __init__(self, group: Group, totals: Mapping[Kind, int], events: EventLog) -> None:
        assert group.rule.balance is not None
        self.group = group
        self._balance = balance = group.rule.balance
        self._index = {name: index for index, name in enumerate(group.barcodes)}
        self._shares = np.array([balance.shares.get(name, 0.0) for name in group.barcodes])
        self._quotas = np.array([balance.quotas.get(name, np.inf) for name in group.barcodes])
        self._memory_reads = MEMORY_READS_PER_BARCODE * len(group.barcodes)
        self.kept = np.zeros(len(group.barcodes))
        # How many more reads each barcode could have, as of the latest call.
        self.room = np.full(len(group.barcodes), np.inf)
        self._recent = np.zeros(len(group.barcodes))
        self._calls, self._report_at_calls = 0, self._memory_reads
        self._reported = np.zeros(len(group.barcodes), np.bool_)
        self._events = events
        for kind, reads in totals.items():
            if kind.group_name == group.name and kind.barcode in self._index:
                self.count(kind.barcode, kind.action, kind.answer, reads)
                self._recent[self._index[kind.barcode]] += reads
                self._calls += reads
        self._recent *= min(1, self._memory_reads / max(1, self._calls))

    def count(self, barcode: str, action: str, answer: str, reads: int) -> None:
        """A failed ejection leaves a whole read. A dry run counts as if it had ejected, while it lasts."""
        pretended = action == Action.WOULD_EJECT and (self.group.rule.dry_run or bool(self.group.held))
        if barcode in self._index and not pretended and answer not in (Answer.SUCCESS, Answer.UNKNOWN):
            self.kept[self._index[barcode]] += reads

    def surplus(self, barcodes: Ints, in_pores: Ints) -> Bools:
        """Which of these newly called reads are too many.

        Both arrays hold barcode indices. `in_pores` is for reads that are to be kept, but have no row yet.
        """
        self._calls += len(barcodes)
        self._recent *= np.exp(-len(barcodes) / self._memory_reads)
        self._recent += np.bincount(barcodes, minlength=len(self.kept))
        kept = self.kept + np.bincount(in_pores, minlength=len(self.kept))
        self.room = room = np.minimum(self._quotas, self._fair_counts(kept)) - kept
        order = np.argsort(barcodes, kind="stable")
        ahead_in_batch = np.empty_like(order)
        ahead_in_batch[order] = np.arange(len(order)) - np.searchsorted(barcodes[order], barcodes[order])
        return np.asarray(ahead_in_batch >= room[barcodes])

    def _fair_counts(self, kept: NDArray[np.float64]) -> NDArray[np.float64]:
        """How many reads each barcode may have, going by the present barcode that is furthest behind."""
        unfilled = (self._shares > 0) & (kept < self._quotas)
        if self._calls < self._balance.warm_up_reads or not unfilled.any():
            return np.full(len(kept), np.inf)
        least = max(
            MIN_RECENT_READS,
            MIN_PART_OF_EVEN_SHARE * self._recent.mean(),
            self._recent.max() / self._balance.absent_fold,
        )
        present = unfilled & (self._recent >= least)
        self._report_absent(unfilled & ~present)
        level = (kept[present] / self._shares[present]).min(initial=np.inf)
        limits = np.full(len(kept), np.inf)
        limits[present] = level * self._shares[present] * (1 + SLACK) + SLACK_READS
        return limits

    def _report_absent(self, absent: Bools) -> None:
        """Checks only now and then, since a barcode near the limit keeps crossing it."""
        if self._calls < self._report_at_calls:
            return
        self._report_at_calls = self._calls + self._memory_reads
        if names := [
            name for name, index in self._index.items() if absent[index] and not self._reported[index]
        ]:
            self._reported |= absent
            message = (
                f"balancing {self.group.name} without {', '.join(names)}: too rare to tell from wrong calls"
            )
            self._events.emit("barcode_absent", message, "warning")


class Balancer:
    """The barcode counts of each group that balances. Only the loop's thread uses it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._counts: dict[str, tuple[BarcodeCounts, Bools]] = {}

    def use_plan(self, plan: Plan) -> None:
        earlier, self._counts = self._counts, {}
        totals: Mapping[Kind, int] = {}
        for index, group in enumerate(plan.groups):
            if group.rule.balance:
                if group.name in earlier and earlier[group.name][0].group == group:
                    counts = earlier[group.name][0]
                else:
                    counts = BarcodeCounts(
                        group, totals := totals or self._run.journal.totals(), self._run.events
                    )
                self._counts[group.name] = counts, plan.group_of_slot == index

    def count(self, decisions: Sequence[Decision]) -> None:
        if self._counts:
            outcomes = Counter((row.group_name, row.barcode, row.action, row.answer) for row in decisions)
            for (group, barcode, action, answer), reads in outcomes.items():
                if group in self._counts:
                    self._counts[group][0].count(barcode, action, answer, reads)

    def has_enough(self, group: str, barcode: int) -> bool:
        """Whether the group would now eject a read of this barcode for balance."""
        return group in self._counts and barcode != UNCLASSIFIED and self._counts[group][0].room[barcode] <= 0

    def surplus(self, slots: Ints, reads: Tracker) -> Bools:
        """Which of these reads to eject for balance. Each is judged once, when its barcode is called."""
        found = np.zeros(len(slots), np.bool_)
        for counts, members in self._counts.values():
            new = members[slots] & ~reads.admitted[slots] & (reads.barcode[slots] != UNCLASSIFIED)
            if new.any():
                in_pores = reads.barcode[members & reads.open & reads.admitted]
                found[new] = counts.surplus(reads.barcode[slots[new]], in_pores)
                reads.admitted[slots[new & ~found]] = True
        return found
