import numpy as np
import pytest

from riser_models.errors import InputError
from riser_models.kits import KITS, RNA002
from riser_models.recipes.kmer_effects import adjusted_effects
from riser_models.recipes.pore_fit import KnownRead, fit_pore
from riser_models.recipes.transcript_fit import fit_transcript
from riser_models.synthesis.bases import kmer_codes, pore_order
from riser_models.synthesis.events import BARCODE_STATES, barcode_order, events_of
from riser_models.synthesis.library import SyntheticLibrary, signals_of
from riser_models.synthesis.pore import LEVEL_PA, LOG_DWELL_SAMPLES, OFFSETS, Pore
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of


def random_bases(seed, count):
    return np.random.default_rng(seed).integers(4, size=count, dtype=np.uint8)


def test_sequence_is_read_from_its_three_prime_end():
    assert pore_order("ACNGU").tolist() == [3, 2, 1, 0]
    assert kmer_codes(pore_order("ACGT"), 2).tolist() == [14, 9, 4]


@pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)
def test_reads_have_the_kits_pace_and_a_tail_above_the_adapter(kit):
    reads = SyntheticLibrary(kit, seed=1, composition={"MRNA": 1}).draw(200)
    adapter_seconds = np.median([read.tail_start for read in reads]) / kit.sample_rate_hz
    assert adapter_seconds == pytest.approx({"RNA002": 1.9, "RNA004": 0.68}[kit.name], rel=0.15)
    steps_pa = [
        np.median(read.signal_pa[read.tail_start : read.tail_end])
        - np.median(read.signal_pa[: read.tail_start])
        for read in reads
        if read.tail_end > read.tail_start + 200
    ]
    assert 22 < np.median(steps_pa) < 36
    assert {read.class_name for read in reads} == {"mRNA"}


def test_the_seed_decides_the_reads():
    first, again, other = (
        SyntheticLibrary(RNA002, seed, {"globin": 1}).draw(1)[0].signal_pa[:2000] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_barcodes_differ_only_in_the_last_stretch_of_the_adapter():
    pore = Pore.of(RNA002)
    orders = np.array([barcode_order(pore, barcode) for barcode in range(96)])
    assert len(np.unique(orders, axis=0)) == 96
    assert (np.delete(orders, BARCODE_STATES, axis=1) == np.delete(orders[0], BARCODE_STATES)).all()


@pytest.mark.parametrize("composition", [{"tRNA": 1}, {"mRNA": 0}, {"mRNA": -1, "rRNA": 2}, {"mRNA": np.nan}])
def test_a_bad_composition_is_refused(composition):
    with pytest.raises(InputError, match=r"unknown class|shares must"):
        SyntheticLibrary(RNA002, 0, composition)


def test_molecules_are_stretches_of_their_own_transcript_in_the_given_shares():
    sequences = [random_bases(seed, 100 + 400 * seed) for seed in range(4)]
    transcripts = [transcript_of(bases, index % 2, 1, 0.5, 0.2) for index, bases in enumerate(sequences)]
    molecules = (
        Transcriptome.of(transcripts).with_shares([0.8, 0.2]).draw(np.random.default_rng(0), 2000, 300)
    )
    for bases, length, index in zip(molecules.bases, molecules.lengths, molecules.transcripts, strict=True):
        assert bases[:length].tobytes() in sequences[index].tobytes()
    assert molecules.class_indices.mean() == pytest.approx(0.2, abs=0.03)


def test_fitting_recovers_levels_dwell_and_tails_from_a_wrong_table():
    pore, rng = Pore.of(RNA002), np.random.default_rng(0)
    transcripts = [transcript_of(random_bases(seed, 400), 0, 1, 0) for seed in range(200)]
    molecules = Transcriptome.of(transcripts).draw(rng, 24, 400)
    events = events_of(pore, molecules, rng)
    reads = [
        KnownRead(signal, bases[:length], int(starts[0]) - 300, starts[:length])
        for signal, bases, length, starts in zip(
            signals_of(events, rng),
            molecules.bases,
            molecules.lengths,
            events.end_samples[:, events.first_base - 1 :],
            strict=True,
        )
        if length >= 200
    ]
    truth = pore.transcript
    wrong = truth.kmer_effects * np.array([1, 0, 0], np.float32)
    wrong[OFFSETS.index(0), :, LEVEL_PA] += rng.normal(0, 2.5, 64)[np.arange(1024) // 4 % 64]

    fitted, starts = fit_pore(reads, wrong, fit_transcript(reads, wrong, adjusted_effects, 43), 43)

    def error_pa(effects):
        return (effects - truth.kmer_effects)[OFFSETS.index(0), :, LEVEL_PA].std()

    assert error_pa(fitted.transcript.kmer_effects) < 0.7 * error_pa(wrong)
    dwell_spreads = [model.event_spread[LOG_DWELL_SAMPLES].std() for model in (fitted.transcript, truth)]
    assert dwell_spreads[0] == pytest.approx(dwell_spreads[1], abs=0.12)
    misses = [
        abs(found[1] - read.rough_starts[0]) for found, read in zip(starts, reads, strict=True) if len(found)
    ]
    assert len(misses) > 8 and np.median(misses) < 100
