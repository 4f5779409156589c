"""The guards' criteria: on made-up runs of 72 hours, and on real reads."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.playback import LIVE_SAMPLES
from riser_models.signal_files import read_signals
from riserd.guards.effects import EjectingAll, PoreLoss, keeps_a_minority
from riserd.guards.signal import WINDOW_CHUNKS, SignalLevel
from riserd.policy.groups import resolve_group
from riserd.policy.rules import Rule

RUN_SECONDS = 72 * 3600


@pytest.fixture(scope="module")
def bundle():
    return load_bundle("human-rna002")


def group(bundle, mode, *classes):
    return resolve_group(Rule(classes=classes, mode=mode), bundle, real_device=False)


def test_only_a_rule_that_should_keep_most_reads_can_eject_too_many(bundle):
    told_to = [
        ("enrich", "globin"),
        ("enrich", "ncRNA"),
        ("enrich", "noncoding"),
        ("deplete", "mRNA", "mtRNA"),
    ]
    assert all(keeps_a_minority(group(bundle, *rule)) for rule in told_to)
    not_told_to = [("enrich", "coding"), ("deplete", "mtRNA"), ("deplete", "globin")]
    assert not any(keeps_a_minority(group(bundle, *rule)) for rule in not_told_to)


@pytest.mark.parametrize(("share", "violation_at_minutes"), [(0.85, None), (0.995, 3)])
def test_ejecting_nearly_everything_takes_minutes_and_never_chance(bundle, share, violation_at_minutes):
    guard = EjectingAll(group(bundle, "deplete", "globin"), 0)
    rows = [
        SimpleNamespace(probability=0.0, call="off_target", action="keep"),
        SimpleNamespace(probability=1.0, call="on_target", action="eject"),
    ]
    times = np.arange(1, 2 * RUN_SECONDS) / 2  # So few reads that chance has its best chance.
    first = None
    for now, ejected in zip(times.tolist(), np.random.default_rng(1).random(len(times)) < share, strict=True):
        guard.add(rows[int(ejected)], now)
        if guard.violation:
            first = now / 60
            break
    assert first == violation_at_minutes


@pytest.mark.parametrize("channels", [126, 3000])
def test_pore_loss_objects_to_a_clear_excess_and_never_to_ageing(channels):
    random, control = np.random.default_rng(channels), np.arange(channels) % 3 == 0

    def hours_to_violation(half_life_hours_if_ejecting):
        lifetimes = random.exponential(3600 / np.log(2), channels)
        lost_at = lifetimes * np.where(control, 20, half_life_hours_if_ejecting)
        pores = PoreLoss(channels)
        for now in range(0, RUN_SECONDS, 90):  # Half of the live channels begin a read in each step.
            pores.last_read_at[(lost_at > now) & (random.random(channels) < 0.5)] = now
            if pores.violation(~control, control, 0, now):
                return now / 3600
        return None

    assert [hours_to_violation(20) for _ in range(3)] == [None] * 3
    assert hours_to_violation(1) < 5


def test_the_level_may_drift_and_pores_may_block_but_it_may_not_jump():
    random, guard = np.random.default_rng(1), SignalLevel()

    def violation(level_pa, blocked_share=0.0):
        levels_pa = random.normal(level_pa, 9, WINDOW_CHUNKS)
        guard.add(np.where(random.random(WINDOW_CHUNKS) < blocked_share, 20, levels_pa))
        return guard.violation

    assert not any(violation(level_pa) for level_pa in np.linspace(85, 68, 500))
    assert not violation(68, blocked_share=0.25)
    assert "jumped by +2" in violation(92)


def real_reads(data_dir, name, count):
    return list(itertools.islice(read_signals([data_dir / name], LIVE_SAMPLES), count))


def level_violations(reads, shift_pa=0):
    guard, found = SignalLevel(), set()
    for read in itertools.islice(itertools.cycle(reads), max(len(reads), WINDOW_CHUNKS)):
        chunks = np.array_split(read.adc[: 4 * round(read.sample_rate_hz)], 4)
        guard.add([(np.median(chunk) + read.offset) * read.scale + shift_pa for chunk in chunks])
        found.add(guard.violation)
    return " ".join(found).strip()


def test_every_real_library_has_a_level_of_rna_and_a_shifted_one_has_not(data_dir):
    libraries = [*(data_dir / "reads").glob("*.pod5"), data_dir / "formats/promethion_rna002.blow5"]
    assert len(libraries) > 5
    for library in libraries:
        assert not level_violations(real_reads(data_dir, library, 200)), library
    hela = real_reads(data_dir, "reads/hela_rna002.pod5", 2000)
    assert not level_violations(hela)
    assert "too low" in level_violations(hela[:200], -25)
    assert "too high" in level_violations(hela[:200], +30)
