"""Training on few reads: spliced adapters keep their barcode, and doubtful labels are left out."""

from dataclasses import replace

import numpy as np

from riser_models.training.barcodes import splicing
from riser_models.training.barcodes.adapters import Adapter
from riser_models.training.barcodes.label_check import without_doubtful
from riser_models.training.barcodes.splicing import with_spliced

STEPS, TAIL_POINTS = 70, 40


def levels_of(barcode):
    """Levels in pA that differ from their neighbours by at least 6."""
    return 70 + np.random.default_rng(barcode).uniform(3, 14, STEPS) * (-1) ** np.arange(STEPS)


def adapter(barcode, roughness_pa, rng, steps=STEPS):
    """Its roughness marks which read each point came from."""
    level = np.repeat(levels_of(barcode)[-steps:], rng.integers(6, 14, steps))
    whole = np.append(level, [105] * TAIL_POINTS)
    points = np.array([whole, np.full(len(whole), roughness_pa)], np.float16)
    return Adapter(points, len(level), len(whole), len(level) + 16, 0, barcode)


def test_made_adapters_join_reads_of_one_barcode_in_step(monkeypatch):
    for name in ("LEVEL_SCATTER_PA", "GAIN_SCATTER", "MERGED_SHARE"):
        monkeypatch.setattr(splicing, name, 0)
    rng = np.random.default_rng(0)
    real = [adapter(number % 2, number + 1, rng) for number in range(8)]
    everything = with_spliced(real, 60, rng)
    assert everything[:8] == real
    assert np.bincount([each.barcode for each in everything]).tolist() == [60, 60]
    donor_counts = []
    for made in everything[8:]:
        level, marks = made.points[:, : made.tail_start].astype(float)
        donors = {real[int(mark) - 1].barcode for mark in set(marks)}
        assert donors == {made.barcode}
        donor_counts.append(len(set(marks)))
        steps = level[np.abs(np.diff(level, prepend=0)) > 2]
        np.testing.assert_allclose(steps[-40:], levels_of(made.barcode)[-40:], atol=1)
        assert made.candidate == made.tail_start + 16 and made.points[0, made.tail_start] > 88
    assert np.mean(np.array(donor_counts) == 2) > 0.5
    assert len({made.tail_start for made in everything}) > 60


def test_a_barcode_with_enough_reads_gets_no_more_and_short_adapters_are_usable():
    rng = np.random.default_rng(1)
    real = [adapter(0, 1, rng) for _ in range(60)] + [adapter(1, 1, rng, steps) for steps in (1, 3, 20, 70)]
    made = with_spliced(real, 60, rng)[len(real) :]
    assert [each.barcode for each in made] == [1] * 56
    assert all(np.isfinite(each.points).all() and each.tail_start > 0 for each in made)


def test_a_made_adapter_takes_its_tail_from_any_barcode():
    rng = np.random.default_rng(2)
    real = [adapter(number % 2, 1 + 9 * (number % 2), rng) for number in range(8)]
    made = with_spliced(real, 100, rng)[len(real) :]
    for barcode in (0, 1):
        assert 0.3 < np.mean([each.points[1, -1] > 4 for each in made if each.barcode == barcode]) < 0.7


def test_wrong_labels_are_left_out_of_a_small_training_set():
    rng = np.random.default_rng(3)
    right = [adapter(number % 3, 1, rng) for number in range(45)]
    wrong = [replace(adapter(barcode, 1, rng), barcode=2) for barcode in (0, 1)]
    assert without_doubtful(wrong + right, rng) == right
