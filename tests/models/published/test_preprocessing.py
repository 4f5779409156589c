import numpy as np
import pytest

from riser_models.kits import RNA002, RNA004
from riser_models.labelling.holdout import part_of
from riser_models.published import example
from riser_models.published.agreement import agreement_with_b_roll
from riser_models.published.deeplexicon.preprocessing import (
    b_conv,
    b_roll,
    causal_roll,
    find_adapter,
    gasf_cosines,
    gasf_image,
)
from riser_models.published.riser.preprocessing import Windowing, find_tail, scale_window
from tests.models.published import plain_readings


def assert_as_plain_readings(signals):
    tails = [find_tail(adc) for adc in signals]
    assert tails == [plain_readings.tail(adc.tolist()) for adc in signals]
    assert any(tails)
    adapters = [b_roll(adc) for adc in signals]
    assert adapters == [plain_readings.b_roll(adc.tolist()) for adc in signals]
    assert any(adapters)
    for adc in signals:
        if len(window := adc[:9001]) > 2:
            np.testing.assert_array_equal(
                scale_window(window), np.float32(plain_readings.scaled(window.tolist()))
            )


def test_awkward_reads_give_exactly_what_plain_loops_give(awkward_signals):
    assert_as_plain_readings(awkward_signals)


def test_real_reads_give_exactly_what_plain_loops_give(hela_reads):
    assert_as_plain_readings([read.adc for read in hela_reads[:30]])


def test_outliers_at_the_ends_and_in_runs():
    rng = np.random.default_rng(0)
    for _ in range(300):
        window = rng.permutation(np.arange(490, 490 + rng.integers(14, 20), dtype=np.int16))
        window[rng.choice([0, 1, 2, 5, -3, -2, -1], 4)] = rng.choice([-32768, 400, 600, 32767], 4)
        np.testing.assert_array_equal(
            scale_window(window), np.float32(plain_readings.scaled(window.tolist()))
        )


def test_the_released_window_lengths():
    rna002, rna004 = Windowing.as_released(RNA002), Windowing.as_released(RNA004)
    assert (rna002.max_samples, rna004.max_samples) == (12048, 8615)
    assert rna002.span(6480 + 12048, None) is None
    assert rna002.span(6480 + 12049, None) == slice(6480, 6480 + 12048)
    assert rna002.span(9001 + 4095, (7000, 9000)) is None
    assert rna002.span(9001 + 4096, (7000, 9000)) == slice(9001, 9001 + 4096)


@pytest.mark.parametrize("samples", [0, 1, 700, 1500, 2001, 4500, 30_000])
@pytest.mark.parametrize("level", [0, 500])
def test_flat_or_short_signal_yields_nothing(samples, level):
    adc = np.full(samples, level, np.int16)
    assert find_tail(adc) is None
    assert gasf_cosines(adc, 224) is None
    assert [find_adapter(name, adc, 5.0) for name in ("b_roll", "b_conv", "causal")] == [None] * 3
    assert not samples or scale_window(adc) is None


@pytest.mark.parametrize("segmenter", ["b_roll", "b_conv", "causal"])
def test_each_segmenter_finds_a_known_adapter(segmenter):
    adapter = find_adapter(segmenter, example.example_read(), example.OFFSET)
    assert adapter.start == pytest.approx(example.LEADER_SAMPLES, abs=600)
    assert adapter.stop == pytest.approx(example.ADAPTER_END, abs=600)


def test_b_conv_changes_sign_where_the_literal_convolution_and_filter_do():
    adc = example.example_read(2000)
    scaled = (adc - np.median(adc)) / plain_readings.mad(adc.tolist())
    convolved = np.convolve(scaled, np.repeat([1.0, -1.0], len(adc)), "valid")

    def slope(at):
        return np.polyfit(np.arange(-500, 501), convolved[at - 500 : at + 501], 2)[1]

    adapter = b_conv(adc)
    assert slope(adapter.start - 1) <= 0 < slope(adapter.start)
    assert slope(adapter.stop - 1) > 0 >= slope(adapter.stop)


def test_the_causal_segmenter_needs_nothing_past_its_answer(awkward_signals):
    answers = [(adc, found) for adc in awkward_signals if (found := causal_roll(adc, 5.0))]
    assert len(answers) > 10
    for adc, (adapter, known_at) in answers:
        assert causal_roll(adc[:known_at], 5.0, known_at - 1) == (adapter, known_at)
        assert causal_roll(adc[: known_at - 1], 5.0) is None


def test_the_image_is_the_cosine_of_summed_angles():
    adapter = example.example_read()[:4480]
    means = adapter.reshape(224, 20).mean(axis=1)
    angles = np.arccos(np.interp(means, [means.min(), means.max()], [-1, 1]))
    expected = (np.cos(angles[:, None] + angles) + 1) / 2
    np.testing.assert_allclose(gasf_image(gasf_cosines(adapter, 224)), expected, atol=1e-6)


def test_the_causal_segmenter_agrees_with_b_roll_on_real_reads(hela_reads):
    agreement = agreement_with_b_roll("causal", [r for r in hela_reads if part_of(r.read_id) == "test"])
    assert agreement.found > 0.9
    assert agreement.median_overlap > 0.93
