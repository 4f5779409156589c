"""Estimates a group's enrichment against the control channels, from the model's own calls.

The model stops sooner on a read under a target than on a control read, so their classes cannot be compared.
But all channels sample one library. So the control channels give the library's composition, and the group
gives only its numbers of reads and of ejections. docs/monitoring.md has the formulas.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from riser_models.evaluation.estimates import Estimate, Z, share
from riser_protos.v1 import monitor_pb2 as api
from riserd.api.monitor.cells import Cells
from riserd.decisions import Answer
from riserd.journal.schema import GroupRole, RecordedGroup

BASIS = "model calls"
MIN_READS = 20

GroupKey = tuple[str, str]  # Name and target.


@dataclass
class _GroupCounts:
    """The reads of one group under one revision."""

    reads: int = 0
    leaves: Counter[str] = field(default_factory=Counter)
    ejected: int = 0  # Among the reads that have a class.


@dataclass
class _Comparison:
    """Sums over the revisions in which a group had control channels beside it."""

    reads: int = 0
    judged: int = 0
    ejected: int = 0
    control_reads: int = 0
    control_judged: int = 0
    control_on_target: int = 0
    expected_reads: float = 0  # If each of its channels gave as many reads as a control channel.
    latest: tuple[RecordedGroup, ...] = ()  # The group, then its controls.


def enrichments(
    cells: Cells, groups: Mapping[int, Sequence[RecordedGroup]], reads_of_slot: Sequence[int]
) -> dict[GroupKey, api.Enrichment]:
    keys, part_of_cell = cells.partition(("revision", "group_name"))
    seen: dict[object, _GroupCounts] = defaultdict(_GroupCounts)
    for part, leaf, reads in cells.sums("leaf", part_of_cell):
        seen[keys[part]].reads += reads
        seen[keys[part]].leaves[leaf] = reads if leaf else 0
    for part, leaf, reads in cells.sums("leaf", part_of_cell, cells.columns["answer"].among(Answer.SUCCESS)):
        seen[keys[part]].ejected += reads if leaf else 0

    comparisons: dict[GroupKey, _Comparison] = defaultdict(_Comparison)
    for revision, members in groups.items():
        all_controls = [(one, seen[revision, one.name]) for one in members if one.role == GroupRole.CONTROL]
        for group in members:
            controls = [(one, counts) for one, counts in all_controls if one.model == group.model]
            if group.target_leaves and controls and not group.selects_barcodes:
                _add(comparisons[group.name, group.target], group, seen[revision, group.name], controls)
    return {
        key: _estimate(one, reads_of_slot)
        for key, one in comparisons.items()
        if min(one.judged, one.control_judged) >= MIN_READS
        and 0 < one.control_on_target < one.control_judged
        and one.ejected < one.judged
    }


def _add(
    sums: _Comparison,
    group: RecordedGroup,
    own: _GroupCounts,
    controls: Sequence[tuple[RecordedGroup, _GroupCounts]],
) -> None:
    control_reads = sum(counts.reads for _, counts in controls)
    sums.reads += own.reads
    sums.judged += own.leaves.total()
    sums.ejected += own.ejected
    sums.control_reads += control_reads
    sums.control_judged += sum(counts.leaves.total() for _, counts in controls)
    sums.control_on_target += sum(
        counts.leaves[leaf] for _, counts in controls for leaf in group.target_leaves
    )
    sums.expected_reads += control_reads * len(group.slots) / sum(len(one.slots) for one, _ in controls)
    sums.latest = (group, *(one for one, _ in controls))


def _estimate(sums: _Comparison, reads_of_slot: Sequence[int]) -> api.Enrichment:
    depletes = sums.latest[0].mode == "deplete"

    def wanted_kept(target: float, ejected: float) -> float:
        """The share of wanted reads kept, assuming that ejections hit unwanted reads while any remain."""
        return min(1, (1 - ejected) / (1 - target if depletes else target))

    def share_ratio(target: float, ejected: float) -> float:
        target_kept = max(0, target - ejected) if depletes else min(target, 1 - ejected)
        return target_kept / (1 - ejected) / target

    target, ejected = share(sums.control_on_target, sums.control_judged), share(sums.ejected, sums.judged)
    assert target and ejected
    ratio = _combine(share_ratio, target, ejected)
    yield_ratio = None
    if rate_ratio := _read_rate_ratio(sums, reads_of_slot):
        yield_ratio = _combine(lambda rate, *shares: rate * wanted_kept(*shares), rate_ratio, target, ejected)
    return api.Enrichment(
        basis=BASIS,
        control_share=target.value,
        kept_share=target.value * ratio.value,
        share_ratio=ratio,
        yield_ratio=yield_ratio,
        control_reads=sums.control_reads,
    )


def _read_rate_ratio(sums: _Comparison, reads_of_slot: Sequence[int]) -> Estimate | None:
    """Reads per channel, relative to control. The interval includes the variation between channels."""
    group, *controls = sums.latest
    by_channel = [reads_of_slot[slot] for one in controls for slot in one.slots.tolist()]
    if sums.control_reads < len(by_channel):
        return None
    mean = sum(by_channel) / len(by_channel)
    beyond_chance = max(0, float(np.var(by_channel)) - mean) / mean**2 if mean else 0
    between_channels = beyond_chance * (1 / len(group.slots) + 1 / len(by_channel))
    # Control reads are decided later, so each channel may gain or lose one at the ends of the period.
    at_the_edges = (len(by_channel) / sums.control_reads / Z) ** 2
    variance = 1 / sums.reads + 1 / sums.control_reads + between_channels + at_the_edges
    factor = math.exp(Z * math.sqrt(variance))
    ratio = sums.reads / sums.expected_reads
    return Estimate(ratio, ratio / factor, ratio * factor)


def _combine(function: Callable[..., float], *inputs: Estimate) -> api.Estimate:
    """Move each independent input to its limits in turn, and add the effects in quadrature."""
    values = [value for value, _, _ in inputs]
    centre = function(*values)
    effects = [
        [0, *(function(*values[:index], limit, *values[index + 1 :]) - centre for limit in limits)]
        for index, (_, *limits) in enumerate(inputs)
    ]
    below, above = math.hypot(*map(min, effects)), math.hypot(*map(max, effects))
    return api.Estimate(value=centre, low=max(0, centre - below), high=centre + above)
