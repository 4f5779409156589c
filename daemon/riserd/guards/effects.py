"""Guards against ejections that do harm. Times are seconds of sequencing, so they stand still in a pause."""

import math

import numpy as np

from riser_models.arrays import Bools
from riser_models.inference.calling import Call
from riserd.decisions import Action, Decision
from riserd.policy.groups import Group

# Reads are counted in slices of at least this time and this many reads. A violation takes `SLICES` in a row.
SLICE_SECONDS, SLICE_READS, SLICES = 60.0, 100, 3
# A slice fails if it ejects these shares both of the reads that got a call and of all that the model saw.
SHARE_OF_CALLED, SHARE_OF_JUDGED = 0.95, 0.75

QUIET_SECONDS = 180.0  # A channel with no new read for this long has lost its pore.
MAX_SURVIVAL_RATIO = 0.75  # A violation needs fewer surviving pores than this, relative to the controls.
# Low enough for testing all through a 72-hour run, since successive tests see nearly the same channels.
MAX_P_VALUE = 1e-7


def keeps_a_minority(group: Group) -> bool:
    """Whether the rule itself asks for most reads to go, as enriching a rare class does."""
    manifest, enriching = group.bundle.manifest, group.rule.mode == "enrich"
    if group.target is None:
        return True
    if not (manifest.priors and manifest.spared_classes):  # Such a model does not say what is common.
        return enriching
    target_share = group.target.rule.prior
    return (target_share if enriching else 1 - target_share) <= 0.5


class EjectingAll:
    """Finds a violation once a group has ejected nearly every read, minute after minute."""

    def __init__(self, group: Group, now: float) -> None:
        self.violation = ""
        self._unwanted = None if keeps_a_minority(group) else group.unwanted_call
        self._slices_in_a_row = 0
        self._begin_slice(now)

    def add(self, row: Decision, now: float) -> None:
        if self._unwanted is None or row.probability is None:
            return
        self._judged += 1
        self._called += row.call != Call.UNDECIDED.label
        self._ejected += row.action == Action.EJECT and row.call == self._unwanted.label
        if now - self._since >= SLICE_SECONDS and self._judged >= SLICE_READS:
            nearly_all = self._ejected >= max(SHARE_OF_CALLED * self._called, SHARE_OF_JUDGED * self._judged)
            self._slices_in_a_row = self._slices_in_a_row + 1 if nearly_all else 0
            self.violation = ""
            if self._slices_in_a_row >= SLICES:
                self.violation = (
                    f"it has ejected {self._ejected / self._called:.0%} of the reads called for {SLICES} "
                    "minutes or more, under a target that should keep many; check the target and the sample"
                )
            self._begin_slice(now)

    def _begin_slice(self, now: float) -> None:
        self._since = now
        self._judged = self._called = self._ejected = 0


class PoreLoss:
    """Compares a group with the controls, by the share of channels that have gone quiet since its rule began.

    Ejecting makes reads shorter and channels busier, so this errs towards finding no violation.
    """

    def __init__(self, channel_count: int) -> None:
        self.last_read_at = np.full(channel_count, -math.inf)

    def violation(self, group: Bools, control: Bools, since: float, now: float) -> str:
        seen, alive = self.last_read_at >= since, self.last_read_at > now - QUIET_SECONDS
        own, others = alive[group & seen], alive[control & seen]
        if not len(own) or not len(others) or own.mean() >= MAX_SURVIVAL_RATIO * others.mean():
            return ""
        if _fisher_p_value(int(own.sum()), len(own), int(others.sum()), len(others)) > MAX_P_VALUE:
            return ""
        return (
            f"it has lost {1 - own.mean():.0%} of its pores, and the control channels "
            f"{1 - others.mean():.0%}; ejections may be blocking them"
        )


def _fisher_p_value(alive: int, channels: int, other_alive: int, other_channels: int) -> float:
    """Fisher's exact test, one-sided."""
    survivors = alive + other_alive
    ways = _log_choices(channels + other_channels, survivors)
    return sum(
        math.exp(_log_choices(channels, few) + _log_choices(other_channels, survivors - few) - ways)
        for few in range(max(0, survivors - other_channels), alive + 1)
    )


def _log_choices(among: int, chosen: int) -> float:
    """The logarithm of the binomial coefficient."""
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
