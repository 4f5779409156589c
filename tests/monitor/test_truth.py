"""Live figures, and verdicts on control reads, against what really went through the pores."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from riser_models.bundle import default_bundle
from riser_models.inference.matching.index import TargetIndex
from riser_models.kits import RNA002
from riser_protos.v1.monitor_pb2 import GetStatsRequest
from riserd.api.monitor.stats import get_stats
from riserd.loop import trials
from riserd.policy.groups import Group, resolve_group
from riserd.policy.plan import open_models
from riserd.policy.rules import Rule
from tests.live.checks import journal_rows
from tests.models.test_matching import GENES, TARGET, gene_of, reads_of, sequences
from tests.monitor.played import ADAPTER_SAMPLES, DOUBTFUL, RATE_HZ, Molecule, Played, told_model

BUNDLE = default_bundle(RNA002)
CLASSES = BUNDLE.manifest.classes
BLOOD = {"globin": 0.5, "mt_rRNA": 0.15, "mRNA": 0.32, "ncRNA": 0.03}
DEPLETE = Rule(group="A", channels="mod3=0", classes=("globin", "mtRNA"), mode="deplete")
ENRICH = Rule(group="B", channels="mod3=1", classes=("mtRNA",), mode="enrich")


def groups_of(*rules, bundle=BUNDLE):
    return [resolve_group(rule, bundle, real_device=False) for rule in rules]


def blood(seed, wrong=0.0, doubtful=0.0):
    """Molecules whose signal names a class, which for a weak model is often not theirs."""
    dice = np.random.default_rng(seed)
    signals = {said: np.full(100 * RATE_HZ, said, np.int16) for said in (*range(len(CLASSES)), DOUBTFUL)}
    while True:
        truths, guesses = dice.choice(list(BLOOD), 500, p=list(BLOOD.values())), dice.choice(list(BLOOD), 500)
        for truth, guess, luck, seconds in zip(
            truths, guesses, dice.random(500), dice.gamma(2, 5, 500), strict=True
        ):
            said = DOUBTFUL if luck < doubtful else CLASSES.index(guess if luck > 1 - wrong else truth)
            yield Molecule(signals[said][: ADAPTER_SAMPLES + int(seconds * RATE_HZ)], truth)


@pytest.mark.parametrize("weakness", [{}, {"wrong": 0.4, "doubtful": 0.2}], ids=["good", "weak"])
def test_the_intervals_of_live_figures_hold_the_truth(tmp_path, weakness):
    channels, seeds = 192, range(10, 20) if weakness else range(10)
    ratios, started, covered = defaultdict(list), Counter(), Counter()
    for seed in seeds:
        cell = Played(
            tmp_path / str(seed),
            groups_of(Rule(group="rest"), DEPLETE, ENRICH),
            [told_model(BUNDLE, channels)],
            blood(seed, **weakness),
            chunk_seconds=2,
            seed=seed,
            channels=channels,
            live_share=0.8,
        )
        cell.play(120)
        stats = get_stats(cell.run, GetStatsRequest())
        cell.close()
        started.update("ABC"[channel % 3] for channel, _ in cell.reads.values())
        for entry in stats.groups[1:]:
            ratios[entry.group.name].append(entry.enrichment.yield_ratio)
        kept = [row["read_id"] for row in journal_rows(tmp_path / str(seed)) if row["action"] == "keep"]
        lengths = [len(cell.reads[read_id][1].adc) - ADAPTER_SAMPLES for read_id in kept]
        bases = np.mean(lengths) * stats.total.kept / RATE_HZ * RNA002.bases_per_second
        found = stats.total.kept_bases
        covered["bases"] += found.low <= bases <= found.high < 2.2 * found.low
    for name, found in ratios.items():
        truth = started[name] / started["C"]
        assert truth > 1.15
        covered["reads"] += sum(one.low <= truth <= one.high < 1.8 * one.low for one in found)
        assert np.mean([one.value for one in found]) == pytest.approx(truth, rel=0.04)
    assert covered["reads"] >= 2 * len(seeds) - 3 and covered["bases"] >= len(seeds) - 2


def verdicts_by_group(state_dir):
    found = defaultdict(dict)
    for row in journal_rows(state_dir, "verdicts"):
        found[row["group_name"]][row["read_id"]] = row
    return found


def test_a_control_read_gets_the_verdict_that_each_group_gives_the_same_signal(tmp_path):
    other = replace(BUNDLE, manifest=BUNDLE.manifest.model_copy(update={"name": "other"}))
    groups = groups_of(Rule(group="rest"), DEPLETE) + groups_of(ENRICH, bundle=other)
    models = [told_model(BUNDLE, 12), told_model(other, 12)]
    # Each signal is doubtful for some seconds, and then names a class or not. The last ones end too soon.
    kinds = [(said, wait, 30) for said in (*range(len(CLASSES)), DOUBTFUL) for wait in (0, 3)] + [(0, 4, 3)]
    molecules = [
        Molecule(
            np.repeat(np.int16([DOUBTFUL, said]), [wait * RATE_HZ, 30 * RATE_HZ])[: seconds * RATE_HZ], number
        )
        for number, (said, wait, seconds) in enumerate(kinds)
    ]
    cell = Played(tmp_path, groups, models, cycle(molecules), chunk_seconds=1, channels=12)
    cell.play(400)
    cell.close()
    rows = [row for row in journal_rows(tmp_path) if row["reason"] != "stream_ended"]
    control = [row["read_id"] for row in rows if row["group_name"] == "rest"]
    assert not cell.ejected.intersection(control)
    for name, verdicts in verdicts_by_group(tmp_path).items():
        live = [row for row in rows if row["group_name"] == name]
        done, tried = (
            {
                (
                    cell.reads[row["read_id"]][1].truth,
                    row["call"],
                    row["action"],
                    row["reason"],
                    row["samples"],
                )
                for row in some
            }
            for some in (live, map(verdicts.pop, control))
        )
        assert len(done & tried) >= len(kinds) - 3
        assert len(dict.fromkeys(outcome[0] for outcome in done | tried)) == len(done | tried)
    assert set(verdicts_by_group(tmp_path)) == {"A", "B"}


@pytest.fixture(scope="module")
def panel():
    """Its target, and reads of which a sixth are of a longer isoform than the target has."""
    genes = {name: GENES[name] for name in ("G0", "G1", "G2", "G5", "G6")}
    genes["late"] = np.append(GENES["G3"], GENES["G7"][:260])
    molecules = [Molecule(read.adc, gene_of(read)) for read in reads_of(genes, RNA002, 90)]
    return BUNDLE.target([], sequences=TargetIndex(sequences(TARGET))), molecules


@pytest.mark.parametrize("setting", ["control", "dry run", "waiting", "alone"])
def test_a_panel_names_its_matches_and_shows_its_loss(tmp_path, monkeypatch, panel, setting):
    monkeypatch.setattr(trials, "MAX_LONGER_CHANNELS", 32)
    monkeypatch.setattr(trials, "MAX_COSTLY_TRIAL_CHANNELS", 40)
    monkeypatch.setattr(trials, "OWN_CHANNELS_PER_LONGER", 2)
    target, molecules = panel
    rule = Rule(
        group="P",
        channels="1-16" if setting == "control" else "all",
        classes=tuple(TARGET),
        dry_run=setting == "dry run",
    )
    groups = [*groups_of(Rule(group="rest")), Group(rule, BUNDLE, target)]
    models = open_models(groups, 64, 1, ())
    BUNDLE.enable_matching(models[0].caller)
    cell = Played(tmp_path, groups, models, cycle(molecules), chunk_seconds=1, channels=64)
    cell.run.open_gates = frozenset() if setting == "waiting" else None
    cell.play(30)
    stats = get_stats(cell.run, GetStatsRequest(by=["gene"]))
    cell.close()

    truth = {read_id: molecule.truth for read_id, (_, molecule) in cell.reads.items()}
    rows = {row["read_id"]: row for row in journal_rows(tmp_path)}
    verdicts = verdicts_by_group(tmp_path)["P"].values()
    followed = [row for row in verdicts if row["late_match"] is not None]
    assert len({row["channel"] for row in followed}) == 32
    assert len({row["channel"] for row in verdicts}) == (40 if setting == "control" else 32)
    for row in (*rows.values(), *verdicts):
        assert row["gene"] in (None, truth[row["read_id"]].replace("late", "G3"))
    late = {row["read_id"] for row in followed if row["late_match"]}
    assert {truth[read_id] for read_id in late} == {"late"} and not late & cell.ejected
    of_panel = [
        row for row in followed if truth[row["read_id"]] in ("late", *TARGET) and row["call"] != "undecided"
    ]
    loss = next(entry for entry in stats.groups if entry.group.name == "P").panel_loss
    assert 0 < loss.low <= np.mean([row["action"] == "eject" for row in of_panel]) <= loss.high

    unwanted = {(row["action"], row["reason"]) for row in rows.values() if row["call"] == "off_target"}
    expected = {"dry run": ("would_eject", "unwanted"), "waiting": ("would_eject", "waiting")}.get(setting)
    assert expected in unwanted and not cell.ejected if expected else ("eject", "unwanted") in unwanted
    assert {row.gene for row in stats.rows} >= {"G0", "G1", "G2"}


def test_no_read_of_a_panel_is_lost_when_a_gate_opens_or_closes_in_mid_read(tmp_path, panel):
    target, molecules = panel
    groups = [Group(Rule(group="P", classes=tuple(TARGET)), BUNDLE, target)]
    models = open_models(groups, 32, 1, ())
    BUNDLE.enable_matching(models[0].caller)
    cell = Played(tmp_path, groups, models, cycle(molecules), chunk_seconds=1, channels=32)
    for open_gates in (frozenset(), None) * 2:
        cell.run.open_gates = open_gates
        cell.play(4 if open_gates is not None else 12)
    cell.close()
    ejected = {cell.reads[read_id][1].truth for read_id in cell.ejected}
    assert "G5" in ejected and ejected.isdisjoint(TARGET)
    assert "policy_changed" in {row["reason"] for row in journal_rows(tmp_path)}
