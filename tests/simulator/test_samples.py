import uuid
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from riser_models.errors import InputError
from riser_models.kits import RNA002, RNA004
from riser_models.labels import read_labels
from riser_models.reference.catalogue import SEQUENCE_CLASSES
from riser_models.reference.index import open_reference
from riser_models.signal_files import SignalRead, read_signals, write_pod5
from riser_sim.samples import prepare_sample
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from riser_tools.cli import main


def recording(path, kit=RNA004, count=12, scale=0.17):
    random = np.random.default_rng(0)
    adc = random.integers(300, 900, (count, 9000), np.int16)
    reads = [
        SignalRead(str(uuid.uuid4()), 1, 0, kit, kit.sample_rate_hz, number - 5, scale, adc[number])
        for number in range(count)
    ]
    write_pod5(path, reads)
    return {read.read_id: read for read in read_signals([path])}


def draw(count, **settings):
    return list(
        islice(prepare_sample(SimulatorSettings(**settings), np.random.default_rng(0)).molecules, count)
    )


def replay_errors(run, sources):
    """For each streamed read, the client's largest error in pA."""
    errors = {}
    for read in run.position.reads():
        if read.chunks_sent:
            signal = run.picoamps(read.read_id)
            errors[read.source_read_id] = abs(
                signal - sources[read.source_read_id].signal_pa[: len(signal)]
            ).max()
    return errors


def test_replay_is_exact_at_the_first_files_scale_and_rounded_at_another(bench, tmp_path):
    first, second = recording(tmp_path / "a.pod5"), recording(tmp_path / "b.pod5", scale=0.2)
    run = bench(None, replay=[tmp_path / "a.pod5", tmp_path / "b.pod5"]).open().run(10)
    assert run.api.protocol.get_current_protocol_run().user_info.kit_info.sequencing_kit == "SQK-RNA004"
    errors = replay_errors(run, first | second)
    assert {errors[read_id] for read_id in first} == {0}
    assert 0 < max(errors[read_id] for read_id in second) <= 0.17 / 2 + 1e-4


@pytest.mark.parametrize(
    "name", ["reads/actb_rna001.pod5", "formats/promethion_rna002.blow5", "formats/single_read_rna001.fast5"]
)
def test_real_reads_arrive_exactly(bench, data_dir, name):
    sources = {read.read_id: read for read in read_signals([data_dir / name])}
    run = bench(None, channels=8, replay=[data_dir / name]).open().run(60)
    assert set(replay_errors(run, sources).values()) == {0}
    assert run.api.device.get_sample_rate().sample_rate == next(iter(sources.values())).sample_rate_hz


def test_an_input_larger_than_the_pool_is_replayed_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr("riser_sim.samples.REPLAY_POOL_BYTES", 50_000)
    sources = recording(tmp_path / "a.pod5")
    counts = Counter(molecule.source_read_id for molecule in draw(120, replay=[tmp_path / "a.pod5"]))
    assert counts.keys() == sources.keys()
    assert max(counts.values()) - min(counts.values()) <= 3


def test_labels_fill_the_truth_and_can_choose_the_reads(tmp_path):
    first, second, third, *_ = recording(tmp_path / "a.pod5")
    labels = tmp_path / "labels.csv"
    labels.write_text(f"Read ID,Class,Barcode\n{first},mRNA,bc_1\n{second.upper()},,bc_2\n{third},,\n")
    settings = {"replay": [tmp_path / "a.pod5"], "labels": labels}
    truth = {
        (each.source_read_id, each.label, each.barcode) for each in draw(12, only_listed=True, **settings)
    }
    assert truth == {(first, "mRNA", "bc_1"), (second, "", "bc_2"), (third, "", "")}
    assert len({molecule.source_read_id for molecule in draw(12, **settings)}) == 12


def test_bad_replays_are_refused(tmp_path):
    files = [tmp_path / "a.pod5", tmp_path / "b.pod5"]
    recording(files[0])
    recording(files[1], RNA002)
    labels = tmp_path / "labels.tsv"
    labels.write_text("read_id\tclass\nanother-run\tmRNA\n")
    for cause, settings in {
        "one flow cell runs one kit": {"replay": files},
        "is RNA004, not RNA002": {"replay": files[:1], "kit": "RNA002"},
        "names none of the reads": {"replay": files[:1], "labels": labels},
        "no calibrated read that": {"replay": files[:1], "labels": labels, "only_listed": True},
        "needs a labels file": {"replay": files[:1], "only_listed": True},
        "do not go with a replay": {"replay": files[:1], "barcodes": [1, 1]},
        "name the files to replay": {"labels": labels},
    }.items():
        with pytest.raises(InputError, match=cause):
            draw(1, **settings)


def test_synthetic_reads_follow_the_composition_and_barcodes():
    molecules = draw(512, composition={"mRNA": 3, "mt_rRNA": 1}, barcodes=[80, 20])
    assert len(set(molecules)) == 512
    assert {molecule.label for molecule in molecules} == {"mRNA", "mt_rRNA"}
    assert np.mean([molecule.label == "mRNA" for molecule in molecules]) == pytest.approx(0.75, abs=0.08)
    assert np.mean([molecule.barcode == "bc_1" for molecule in molecules]) == pytest.approx(0.8, abs=0.08)


def test_a_promethion_reuses_synthetic_signal():
    assert set(Counter(draw(6 * 64, channels=3000)).values()) == {6}


def test_made_up_genes_can_be_targets_and_do_not_resemble_each_other(tmp_path):
    with Simulator(SimulatorSettings(speed=0, channels=1), tmp_path) as sim:
        reference = open_reference([Path(sim.environment["RISER_REFERENCE"])], tmp_path / "cache")
    assert all(each.gene.startswith("SIM-") for each in reference.transcripts())
    for target in (*map(reference.select_class, SEQUENCE_CLASSES), reference.select(["sim-mrna1"])):
        assert len(target) and not reference.similar_genes(target)


def test_reads_follow_a_users_reference_and_abundances(tmp_path, capsys):
    random = np.random.default_rng(0)
    genes = {name: "".join(random.choice(list("ACGT"), 300)) for name in ("ONE", "TWO", "UNEXPRESSED")}
    fasta, table = tmp_path / "genes.fa", tmp_path / "counts.csv"
    fasta.write_text("".join(f">{name}\n{bases}\n" for name, bases in genes.items()))
    table.write_text("Gene;Reads\none;60\nTWO;20\nABSENT;20\n")
    molecules = draw(192, reference=[fasta], abundances=table)
    assert all(each.basecall.sequence in genes[each.gene] for each in molecules)
    shares = {gene: count / 192 for gene, count in Counter(each.gene for each in molecules).items()}
    assert shares == pytest.approx({"ONE": 0.75, "TWO": 0.25}, abs=0.1)

    synth = ["synth", "-n", "30", "--kit", "RNA004", "--reference", str(fasta), "--abundances", str(table)]
    assert main([*synth, "-o", str(tmp_path / "a")]) == 0
    assert "such as ABSENT, which make up 20.0%" in capsys.readouterr().err
    assert set(read_labels(tmp_path / "a" / "labels.tsv", "gene").values()) == {"ONE", "TWO"}
    table.write_text("ONE\t1\nABSENT\t9\n")
    assert main([*synth, "-o", str(tmp_path / "b")]) == 1
