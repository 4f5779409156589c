"""What can be known live of a group's effect: the reads that it gains, and those that a panel loses.

All channels draw on one library, so a group that starts more reads sequences more of whatever it keeps. How
much of that is really wanted depends on the model's errors, which only basecalls show.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from riser_models.evaluation.estimates import Estimate, share
from riser_protos.v1 import monitor_pb2 as api
from riserd.api.monitor.cells import Cells
from riserd.journal.gain import (
    MIN_CHANNELS,
    UNCOUNTED_REASONS,
    Yield,
    gain,
    per_channel,
    variance_of_the_ends,
)
from riserd.journal.schema import GroupRole, RecordedGroup
from riserd.journal.writer import Journal

BASIS = "read counts"
MIN_READS = 20


@dataclass
class _Comparison:
    """Sums over the revisions in which a group had control channels beside it."""

    reads: int = 0
    control_reads: int = 0
    expected_reads: float = 0  # If each of its channels gave as many reads as a control channel.
    # These two are of the latest such revision.
    slots: list[int] = field(default_factory=list)
    control_slots: list[int] = field(default_factory=list)


def add_effects(
    entries: Sequence[api.GroupStats],
    cells: Cells,
    groups: Mapping[int, Sequence[RecordedGroup]],
    journal: Journal,
    revisions: Collection[int],
) -> None:
    """`cells` must hold the reads of every group, class and barcode. With no `revisions`, all count."""
    cells = cells.where(~cells.columns["reason"].among(*UNCOUNTED_REASONS))
    keys, part_of_cell = cells.partition(("revision", "group_name"))
    reads = Counter(dict(zip(keys, np.bincount(part_of_cell, cells.reads).astype(int).tolist(), strict=True)))
    matches = journal.followed_matches()
    comparisons: dict[tuple[str, str], _Comparison] = defaultdict(_Comparison)
    panels: dict[tuple[str, str], Counter[bool]] = defaultdict(Counter)
    for revision in sorted(groups.keys() & (revisions or groups)):
        controls = [one for one in groups[revision] if one.role == GroupRole.CONTROL]
        control_slots = [slot for one in controls for slot in one.slots.tolist()]
        control_reads = sum(reads[revision, one.name] for one in controls)
        for group in groups[revision]:
            key = group.name, group.target
            panels[key].update({late: matches[revision, group.name, late] for late in (False, True)})
            if controls:
                sums = comparisons[key]
                sums.reads += reads[revision, group.name]
                sums.control_reads += control_reads
                sums.expected_reads += control_reads * len(group.slots) / len(control_slots)
                sums.slots, sums.control_slots = group.slots.tolist(), control_slots

    for entry in entries:
        if entry.group.role == GroupRole.TARGET:
            key = entry.group.name, entry.group.target
            _add_gain(entry, comparisons[key], journal.activity.reads)
            entry.panel_reads = panels[key].total()
            if entry.panel_reads >= MIN_READS and (loss := share(panels[key][True], entry.panel_reads)):
                entry.panel_loss.CopyFrom(_message(loss))


def _add_gain(entry: api.GroupStats, sums: _Comparison, reads_of_slot: Sequence[int]) -> None:
    def side(slots: Sequence[int], reads: int, rate: float) -> Yield:
        """Reads are counted by channel only for the whole run, and a part of it is less certain than that."""
        whole_run = [reads_of_slot[slot] for slot in slots]
        of_a_part = max(0, 1 / reads - 1 / max(1, sum(whole_run)))
        widened = per_channel(whole_run).widened(of_a_part + variance_of_the_ends(len(slots), reads))
        return widened._replace(rate=rate)

    sides = (sums.reads, sums.slots), (sums.control_reads, sums.control_slots)
    if not sums.control_slots:
        entry.no_enrichment = "no control channels"
    elif any(len(slots) < MIN_CHANNELS for _, slots in sides):
        entry.no_enrichment = f"needs {MIN_CHANNELS} channels on each side"
    elif any(reads < max(MIN_READS, len(slots)) for reads, slots in sides):
        entry.no_enrichment = "too few reads"
    else:
        treated = side(sums.slots, sums.reads, sums.reads / sums.expected_reads)
        ratio = gain(treated, side(sums.control_slots, sums.control_reads, 1))
        assert ratio
        found = api.Enrichment(basis=BASIS, yield_ratio=_message(ratio), control_reads=sums.control_reads)
        entry.enrichment.CopyFrom(found)


def _message(estimate: Estimate) -> api.Estimate:
    return api.Estimate(value=estimate.value, low=estimate.low, high=estimate.high)
