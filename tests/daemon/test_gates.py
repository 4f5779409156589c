"""When the gates open and close: on made-up runs, and on real reads of several species."""

import itertools

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.inference import organism
from riser_models.inference.targets import CONTROL_RULE
from riser_models.playback import LIVE_SAMPLES, feed
from riser_models.signal_files import read_signals
from riser_tools.forecasting.sources import synthetic_reads
from riserd.guards.gates import OrganismGate, PanelGate, ShareTest

FOREIGN = (
    "barcoded_ecoli_rna002",
    "rice_ivt_rna002.pod5",
    "rice_promethion_rna002.pod5",
    "synthetic_ivt_rna002.pod5",
)


def passing(test, share, reads):
    hits = np.random.default_rng(1).random(reads) < share
    return [test.add(hit) or test.passes for hit in hits.tolist()]


@pytest.mark.parametrize("channels", [126, 3000])
def test_chance_and_the_first_hits_of_every_channel_do_not_pass_for_the_organism(channels):
    test = ShareTest(organism.FOREIGN_SHARE, organism.OWN_SHARE, channels)
    assert not any(passing(test, 1, round(0.016 * channels)) + passing(test, 0.016, 100_000))
    assert test.is_losing


@pytest.mark.parametrize(("share", "reads_to_pass", "reads_to_fail"), [(0.22, 200, 200), (0.07, 900, 500)])
def test_markers_pass_soon_and_for_as_long_as_they_last(share, reads_to_pass, reads_to_fail):
    test = ShareTest(organism.FOREIGN_SHARE, organism.OWN_SHARE, 512)
    assert all(passing(test, share, 50_000)[reads_to_pass:])
    assert not any(passing(test, 0.005, 5000)[reads_to_fail:])


def test_a_panel_opens_once_it_is_measured_and_closes_on_late_matches_or_a_collapse():
    random, gate, clock = np.random.default_rng(1), PanelGate(512, 0), itertools.count()

    def states(seconds, match_share, late_share):
        """One for each second, of 50 reads. All are followed longer."""
        found = []
        for now in itertools.islice(clock, seconds):
            for matched in (random.random(50) < match_share).tolist():
                gate.add_read(matched)
                if matched:
                    gate.add_followed_match(random.random() < late_share, now)
            state = gate.state(now)
            found.append((state.waiting if state.overdue else "waiting") if state.waiting else "open")
        return found

    assert "under 0.25% of reads match" in (foreign := states(200, 0.001, 0.6))[-1]
    assert "open" not in foreign + states(100, 0.1, 0.25)  # The second is like a related species.
    assert set(states(300, 0.25, 0.03)[20:]) == {"open"}
    state = gate.state(next(clock))
    assert state.late_matches / state.followed_matches == pytest.approx(0.03, abs=0.015)
    assert all("come late" in one for one in states(20, 0.25, 0.4)[4:])
    assert states(30, 0.25, 0.03)[-1] == "open"
    assert all("collapsed" in one for one in states(100, 0.02, 0.03)[5:])


def marker_counts_by_rule(bundle, reads):
    """A read's last probabilities depend on the rule that finishes it. Other presets use the control's."""
    rules = [bundle.target([name]).rule for name in ("noncoding", "coding", "mRNA", "mtRNA")]
    caller = bundle.open_caller(len(reads), round(bundle.kit.max_age_seconds * bundle.kit.sample_rate_hz))
    caller.set_rule(np.arange(len(reads)), CONTROL_RULE, rules)
    feed(caller, reads, bundle.kit.sample_rate_hz, whole_chunks=True)
    for rule in (CONTROL_RULE, *rules):
        probabilities = caller.verdicts(rule).class_probabilities
        yield organism.marker_counts(bundle.manifest, probabilities[~np.isnan(probabilities[:, 0])])


def states_of_a_run(bundle, marker_counts, reads):
    """After every 50 reads, which 512 channels give in about a second and a half."""
    gate = OrganismGate.of_model(bundle.manifest, 512)
    drawn = np.random.default_rng(1).choice(marker_counts, (reads // 50, 50))
    return [gate.add(some.tolist()) or gate.state(0) for some in drawn]


@pytest.mark.parametrize("name", ["hela_rna002.pod5", *FOREIGN])
def test_only_hela_shows_a_human_sample_under_any_rule(data_dir, name):
    bundle = load_bundle("human-rna002")
    reads = list(itertools.islice(read_signals([data_dir / "reads" / name], LIVE_SAMPLES), 250))
    for counts in marker_counts_by_rule(bundle, reads):
        states = states_of_a_run(bundle, counts, 5000)
        if name in FOREIGN:
            assert all(state.waiting for state in states) and states[-1].overdue
        else:
            assert not any(state.waiting for state in states[8:])


def test_synthetic_blood_shows_a_human_sample_and_a_sample_without_markers_says_what_it_lacks():
    bundle, labels = load_bundle("human-rna002"), {}
    reads = list(synthetic_reads(bundle.kit, {"mRNA": 5, "globin": 4, "mt_rRNA": 1}, 100, 1, labels))
    for counts in marker_counts_by_rule(bundle, reads):
        assert not states_of_a_run(bundle, counts, 600)[-1].waiting
    counts = next(marker_counts_by_rule(bundle, [read for read in reads if labels[read.read_id] == "mRNA"]))
    assert (
        "too few are of human mitochondrial RNA or globin" in states_of_a_run(bundle, counts, 600)[-1].waiting
    )
