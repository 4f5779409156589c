"""The shipped class models, through the step interface."""

import numpy as np
import pytest

from riser_models.bundle import default_bundle
from riser_models.inference.calling import Call
from riser_models.kits import KITS, RNA002
from riser_models.playback import Player
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded


@pytest.fixture(scope="module", params=KITS, ids=lambda kit: kit.name)
def sample(request):
    kit, rng = request.param, np.random.default_rng(0)
    made = SyntheticLibrary(kit, seed=5, composition={"mRNA": 1, "mt_rRNA": 1}).draw(120)
    return default_bundle(kit), made, [recorded(read.signal_pa, kit, rng) for read in made]


def frames_by_read(model, reads, chunk_samples, rng):
    """Feeds a random subset of the reads a chunk of random length, until all are used up."""
    slots = rng.permutation(len(reads))
    model.begin(slots, np.float32([r.offset for r in reads]), np.float32([r.scale for r in reads]))
    fed, frames = np.zeros(len(reads), int), [[] for _ in reads]
    while len(left := np.flatnonzero(fed < [len(read.adc) for read in reads])):
        rows = rng.choice(left, rng.integers(len(left)) + 1, replace=False)
        sizes = rng.choice(chunk_samples, len(rows))
        chunks = [reads[row].adc[fed[row] : fed[row] + size] for row, size in zip(rows, sizes, strict=True)]
        evidence = model.step(slots[rows], chunks)
        fed[rows] += sizes
        for row in rows:
            mine = evidence.slots == slots[row]
            frames[row].append(np.column_stack([evidence.end_samples[mine], evidence.probabilities[mine]]))
    return [np.concatenate(parts) for parts in frames], model.tail_start[slots], model.tail_end[slots]


@pytest.mark.parametrize("seed", range(3))
def test_frames_do_not_depend_on_where_chunks_are_cut_or_on_a_slots_earlier_read(sample, seed):
    bundle, _, reads = sample
    rng, reads = np.random.default_rng(seed), reads[8 * seed : 8 * seed + 8]
    model = bundle.open_model(len(reads))
    whole, *whole_tails = frames_by_read(model, reads, [10**6], rng)
    cut, *cut_tails = frames_by_read(model, reads, [0, 1, 127, 128, 129, 500, 1205, 3012, 9000], rng)
    for expected, found in zip(whole, cut, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_array_equal(cut_tails, whole_tails)


def test_synthetic_reads_get_their_class_and_their_tail(sample):
    bundle, made, reads = sample
    calls = Player(bundle).play(reads, bundle.target(["mtRNA"]).rule)
    right = [Call.ON_TARGET if read.class_name == "mt_rRNA" else Call.OFF_TARGET for read in made]
    assert np.mean([call.call == truth for call, truth in zip(calls, right, strict=True)]) > 0.8
    for edge in ("tail_start", "tail_end"):
        errors = [
            (getattr(call, edge) or 0) - getattr(read, edge) for call, read in zip(calls, made, strict=True)
        ]
        assert np.mean(np.abs(errors) <= 300) > 0.8


@pytest.mark.parametrize("part", ["no adapter", "no tail", "neither"])
def test_a_read_with_a_part_missing_is_called_rightly_or_not_at_all(sample, part):
    bundle, made, _ = sample
    rng = np.random.default_rng(0)
    gaps = {
        "no adapter": (0, "tail_start"),
        "no tail": ("tail_start", "tail_end"),
        "neither": (0, "tail_end"),
    }
    first, last = gaps[part]
    signals = [np.delete(r.signal_pa, slice(first and getattr(r, first), getattr(r, last))) for r in made]
    calls = Player(bundle).play(
        [recorded(s, bundle.kit, rng) for s in signals], bundle.target(["mtRNA"]).rule
    )
    wrong = [Call.OFF_TARGET if read.class_name == "mt_rRNA" else Call.ON_TARGET for read in made]
    assert sum(call.call == bad for call, bad in zip(calls, wrong, strict=True)) <= 4
    assert np.mean([call.call != Call.UNDECIDED for call in calls]) > 0.7


@pytest.mark.parametrize("target", ["coding", "noncoding", "mtRNA", "globin"])
def test_signal_that_is_no_rna_stays_undecided(sample, target):
    bundle, rng = sample[0], np.random.default_rng(0)
    signals = [
        rng.normal(level, noise, 45_000) for level in (0, 40, 70, 100, 130, 220) for noise in (0, 2, 5)
    ]
    reads = [recorded(signal, bundle.kit, rng) for signal in signals]
    assert {call.call for call in Player(bundle).play(reads, bundle.target([target]).rule)} == {
        Call.UNDECIDED
    }


def test_shipped_bundles_are_small_and_say_what_is_unproven():
    for kit in KITS:
        bundle = default_bundle(kit)
        assert sum(path.stat().st_size for path in bundle.folder.iterdir()) < 5_000_000
        assert bundle.target(["globin"]).unvalidated == ("globin",)
        assert bool(bundle.target(["mtRNA"]).unvalidated) == (kit != RNA002)
