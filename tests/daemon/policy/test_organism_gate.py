"""Which of a run's rows count as evidence of its organism."""

from types import SimpleNamespace

import numpy as np
import pytest

from riserd.guards.gate_keeper import GateKeeper


@pytest.fixture
def is_open_after(lab):
    """Takes pairs of a class and a reason, and gives the gate 300 of each in turn."""
    gates = GateKeeper(lab.run, checks_organism=True)

    def row(class_name, reason):
        group = lab.run.plan.groups[1]
        probabilities = (np.array(group.bundle.manifest.classes) == class_name).astype("<f4").tobytes()
        fields = {"group_name": group.name, "model": group.model_name, "barcode": "", "verdicts": ()}
        return SimpleNamespace(reason=reason, probability=1, leaf_probabilities=probabilities, **fields)

    def feed(*reads):
        gates.check(lab.run.plan, [row(*read) for read in reads] * 300, now=0)
        return bool(lab.run.open_gates)

    return feed


def test_markers_that_could_not_be_ejected_still_count(riserctl, is_open_after):
    riserctl("set-target mtRNA --mode deplete")
    for reason in ("waiting", "unwanted", "late", "withdrawn", "no_record"):
        assert is_open_after(("mt_rRNA", reason), ("mRNA", "wanted"))
    assert not is_open_after(("mRNA", "wanted"))


def test_a_low_threshold_follows_reads_further_only_until_the_gate_opens(lab, riserctl, is_open_after):
    riserctl("set-target mtRNA --mode deplete --threshold 0.6")
    assert lab.run.plan.marker_slots(lab.run.open_gates).all()
    assert is_open_after(("mt_rRNA", "waiting"), ("mRNA", "wanted"))
    assert not lab.run.plan.marker_slots(lab.run.open_gates).any()
    assert is_open_after(("mRNA", "wanted"))  # Its markers are now ejected before they are sure.
