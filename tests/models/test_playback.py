from dataclasses import replace

import numpy as np
import pytest

from riser_models.errors import InputError
from riser_models.inference.calling import Call
from riser_models.kits import RNA004
from riser_models.playback import BATCH_READS, LIVE_SAMPLES, Player
from tests.level_model import LEVELS_PA, level_bundle, level_read


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return level_bundle(tmp_path_factory.mktemp("bundles") / "levels")


def play(bundle, reads, **pacing):
    calls = Player(bundle, **pacing).play(reads, bundle.target(["mtRNA"]).rule)
    return [(read.call, read.decided_at_sample) for read in calls]


def test_a_call_comes_at_the_end_of_the_deciding_chunk(bundle):
    # The odds reach 99 to 1 against three other leaves in frame 23, which ends at sample 3,300.
    reads = [level_read(0, "mt_rRNA")]
    assert play(bundle, reads) == [(Call.ON_TARGET, 6024)]
    assert play(bundle, reads, chunk_seconds=0.4) == [(Call.ON_TARGET, 3615)]


def test_live_hears_only_whole_chunks_within_the_age_limit(bundle):
    short, late = level_read(0, "mt_rRNA", 6023), level_read(1, "mt_rRNA", 60_000, silent_samples=43_500)
    just_in_time = level_read(2, "mt_rRNA", 60_000, silent_samples=42_500)
    reads = [short, late, just_in_time]
    assert play(bundle, reads) == [(Call.UNDECIDED, None), (Call.UNDECIDED, None), (Call.ON_TARGET, 45_180)]
    assert play(bundle, [replace(read, adc=read.adc[:LIVE_SAMPLES]) for read in reads]) == play(bundle, reads)
    assert play(bundle, reads, full_window=True) == [(Call.ON_TARGET, len(read.adc)) for read in reads]


def test_reads_without_signal_or_calibration_stay_undecided(bundle):
    reads = [level_read(0, samples=0), replace(level_read(1), scale=np.nan), replace(level_read(2), scale=0)]
    for read in Player(bundle).play(reads, bundle.target(["mtRNA"]).rule):
        assert (read.call, read.probability, read.tail_end) == (Call.UNDECIDED, None, None)


@pytest.mark.parametrize("full_window", [False, True])
def test_a_read_gets_the_same_answer_alone_as_in_a_crowd(bundle, full_window):
    rng = np.random.default_rng(1)
    reads = [
        level_read(number, rng.choice(list(LEVELS_PA)), *rng.integers(0, [20_000, 8000]))
        for number in range(3 * BATCH_READS)
    ]
    player, rule = Player(bundle, 0.7, full_window), bundle.target(["coding"]).rule
    crowd, alone = player.play(iter(reads), rule), [player.play([read], rule)[0] for read in reads]
    for field in "read_id", "call", "probability", "decided_at_sample", "tail_end":
        assert [getattr(read, field) for read in crowd] == [getattr(read, field) for read in alone]
    assert {read.call for read in crowd} == set(Call)


def test_another_chemistry_is_refused_wherever_it_comes(bundle):
    with pytest.raises(InputError, match=r"is for RNA002, but read .* is RNA004"):
        play(bundle, [level_read(0), level_read(1, kit=RNA004)])
    with pytest.raises(InputError, match="sampled at 5000 Hz"):
        play(bundle, [replace(level_read(0), sample_rate_hz=5000)])
