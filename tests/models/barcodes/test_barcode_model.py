"""The shipped synthetic barcode models, through the ordinary caller."""

import functools
import shutil
from dataclasses import replace

import numpy as np
import pytest

from riser_models.bundle import default_bundle, export_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.evaluation.recovery import RecoveryCurve
from riser_models.inference.architectures.events import TailDetector
from riser_models.inference.barcodes import (
    UNCLASSIFIED,
    barcode_calls,
    barcode_indices,
    barcode_names,
    barcode_rule,
    share_adapter_detector,
)
from riser_models.kits import KITS, RNA002
from riser_models.playback import BarcodePlayer, Player
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded

each_kit = pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)


def shipped(kit=RNA002):
    return load_bundle(f"synthetic4-{kit.name}")


@functools.cache
def pool(kit, shares=(1, 1, 1, 1), count=200):
    """Reads, their barcodes' indices and their tails' starts."""
    made, rng = SyntheticLibrary(kit, 77, {"mt_rRNA": 1}, shares).draw(count), np.random.default_rng(0)
    reads = [recorded(read.signal_pa[: read.tail_start + 5000], kit, rng) for read in made]
    truth = np.array([int(read.barcode.removeprefix("bc_")) - 1 for read in made])
    return reads, truth, np.array([read.tail_start for read in made])


def barcode_caller(bundle, slot_count):
    caller = bundle.open_caller(slot_count, 10**6)
    caller.set_rule(np.arange(slot_count), barcode_rule(bundle.manifest))
    return caller


def play(callers, reads, chunk_size, rng, skipped=()):
    """Feed the callers in order, in shuffled slots. The first is not shown the reads in `skipped`."""
    slots = np.arange(len(reads))
    offset, scale = np.array([(read.offset, read.scale) for read in reads], np.float32).T
    listening = np.ones((len(callers), len(reads)), bool)
    listening[0, list(skipped)] = False
    for caller, wanted in zip(callers, listening, strict=True):
        caller.begin(slots[wanted], offset[wanted], scale[wanted])
    sent, lengths = np.zeros(len(reads), int), np.array([len(read.adc) for read in reads])
    while (listening[-1] & (sent < lengths)).any():
        ends, order = sent + chunk_size(len(reads)), rng.permutation(slots)
        for caller, wanted in zip(callers, listening, strict=True):
            if len(fed := order[(wanted & (sent < lengths))[order]]):
                wanted[caller.advance(fed, [reads[slot].adc[sent[slot] : ends[slot]] for slot in fed])] = (
                    False
                )
        sent = ends
    return *barcode_calls(callers[-1], slots), callers[-1].model.tail_start.copy()


def assert_same(result, expected):
    np.testing.assert_array_equal(result[0], expected[0])
    np.testing.assert_allclose(result[1], expected[1], atol=1e-4)
    np.testing.assert_array_equal(result[2], expected[2])


@each_kit
def test_calls_are_right_and_come_within_a_chunk_of_the_tail(kit):
    reads, truth, tails = pool(kit)
    caller = barcode_caller(shipped(kit), len(reads))
    barcodes, confidence, _ = play([caller], reads, lambda _: 256, np.random.default_rng(0))
    called = barcodes != UNCLASSIFIED
    assert called.mean() > 0.9
    assert (barcodes == truth)[called].mean() > 0.98
    assert confidence[called].min() >= barcode_rule(shipped(kit).manifest).on_threshold
    assert np.quantile((caller.samples_seen - tails)[called], 0.95) < kit.sample_rate_hz


@each_kit
def test_most_barcodes_never_trained_on_are_unclassified(kit):
    reads, _, _ = pool(kit, (0,) * 4 + (1,) * 40)
    least = 0.85 if kit == RNA002 else 0.6
    assert np.mean(BarcodePlayer(shipped(kit)).play(reads).barcodes == UNCLASSIFIED) > least


@each_kit
@pytest.mark.parametrize("longest_chunk", [150, 1500, 9000])
def test_calls_depend_neither_on_chunks_nor_on_a_slots_past(kit, longest_chunk):
    reads, rng = pool(kit)[0][:48], np.random.default_rng(longest_chunk)
    caller = barcode_caller(shipped(kit), len(reads))
    whole = play([caller], reads, lambda _: 10**5, rng)
    play([caller], [replace(read, adc=read.adc[:3001]) for read in reads[::-1]], lambda _: 1000, rng)
    assert_same(play([caller], reads, lambda count: rng.integers(longest_chunk, size=count), rng), whole)


@pytest.mark.parametrize("skipped", [(), range(0, 64, 3)])
def test_sharing_the_detector_saves_work_and_changes_no_call(tmp_path, monkeypatch, skipped):
    classes, reads, rng = default_bundle(RNA002), pool(RNA002)[0][:64], np.random.default_rng(1)
    shutil.copytree(shipped().folder, tmp_path, dirs_exist_ok=True)
    shutil.copy(classes.folder / "finder.onnx", tmp_path)
    bundle = exported_again(tmp_path)
    detect, scanned = TailDetector.detect, set()
    monkeypatch.setattr(
        TailDetector, "detect", lambda self, slots, *rest: scanned.update(slots) or detect(self, slots, *rest)
    )
    alone = play([barcode_caller(bundle, 64)], reads, lambda _: 3012, rng)

    class_caller, follower = classes.open_caller(64, 10**6), barcode_caller(bundle, 64)
    class_caller.set_rule(np.arange(64), classes.target(["coding"]).rule)
    share_adapter_detector(class_caller, follower)
    scanned.clear()
    for left_out in (skipped, (), skipped):  # The leader's slots are fresh at first, and later stale.
        paired = play([class_caller, follower], reads, lambda n: rng.integers(4000, size=n), rng, left_out)
        assert_same(paired, alone)
    assert set(skipped) <= scanned and len(scanned) < 64


def exported_again(folder):
    read = max(pool(RNA002)[0][:8], key=lambda read: BarcodePlayer(shipped()).play([read]).confidence[0])
    return export_bundle(folder, shipped().manifest, read.adc, read.offset, read.scale)


def test_a_class_model_with_another_detector_is_not_followed():
    leader = default_bundle(RNA002).open_model(4)
    leader.detector_digest = "another"
    assert not shipped().open_model(4).follow(leader)


def test_signal_with_no_adapter_is_unclassified():
    reads, _, tails = pool(RNA002)
    rng = np.random.default_rng(0)
    signals = [np.full(size, level, np.int16) for size in (0, 1, 20_000) for level in (-32768, 0, 600, 32767)]
    signals += [np.repeat(np.int16(levels), 3000) for levels in ((450, 650), (650, 450, 650), (1400, 650))]
    signals += [rng.normal(550, spread, 20_000).astype(np.int16) for spread in (5, 50, 500)]
    player = BarcodePlayer(shipped())
    assert set(player.play(replace(reads[0], adc=adc) for adc in signals).barcodes) == {UNCLASSIFIED}
    trimmed = (replace(read, adc=read.adc[tail + 200 :]) for read, tail in zip(reads, tails, strict=True))
    assert np.mean(player.play(trimmed).barcodes == UNCLASSIFIED) > 0.97


def test_a_synthetic_model_is_refused_on_each_real_read():
    bundle, reads = shipped(), pool(RNA002)[0]
    mixed = [reads[0], replace(reads[1], synthetic=False)]
    with pytest.raises(InputError, match=f"synthetic barcodes.*{reads[1].read_id}"):
        BarcodePlayer(bundle).play(mixed)
    with pytest.raises(InputError, match="synthetic barcodes"):
        Player(bundle).play(mixed, barcode_rule(bundle.manifest))


def test_names_and_presets():
    manifest = shipped().manifest
    assert barcode_names(manifest) == ("bc_1", "bc_2", "bc_3", "bc_4")
    assert barcode_indices(manifest, ["BC_3", " bc_1"]) == (2, 0)
    assert barcode_rule(manifest, "accuracy").on_threshold > barcode_rule(manifest, "Recovery").on_threshold
    for mistake, message in [
        (lambda: barcode_indices(manifest, ["none"]), "unknown barcode"),
        (lambda: barcode_rule(manifest, "careful"), "accuracy, recovery"),
        (lambda: barcode_rule(manifest, threshold=float("nan")), "threshold"),
        (lambda: barcode_rule(default_bundle(RNA002).manifest), "not barcodes"),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()


@pytest.mark.parametrize("wrong_labels", [0, 0.05])
def test_presets_meet_their_aims_even_if_the_teacher_errs(wrong_labels):
    rng = np.random.default_rng(0)
    confidence = 1 - 0.5 * rng.random(40_000) ** 8
    right = rng.random(len(confidence)) < confidence
    labelled_right = right ^ (rng.random(len(right)) < wrong_labels)
    likeliest = np.zeros(len(right), int)
    presets = RecoveryCurve(1 - labelled_right, likeliest, confidence * (1 - wrong_labels)).presets()
    truth = RecoveryCurve(1 - right, likeliest, confidence * (1 - wrong_labels))
    accuracy, recovery = (truth.at(presets[name]) for name in ("accuracy", "recovery"))
    assert accuracy.accuracy.value > 0.993 and recovery.accuracy.value > 0.973
    assert 0.55 < accuracy.recovery.value < recovery.recovery.value
