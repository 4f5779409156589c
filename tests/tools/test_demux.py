"""`riser demux`, and `riser train` on barcodes."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.inference.targets import has_real_evidence
from riser_models.labelling.barcodes import read_barcode_labels
from riser_models.published.deeplexicon.importer import import_network
from riser_models.published.deeplexicon.networks import resnet_v2
from riser_models.signal_files import read_signals, write_pod5
from riser_tools.cli import main

SHIPPED = "synthetic4-rna002"


def riser(*arguments):
    return main(list(map(str, arguments)))


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """1,100 reads make two units of work. `unmarked.pod5` has some of them, passing for real ones."""
    folder = tmp_path_factory.mktemp("barcodes") / "run"
    assert riser("synth", "-n", 1100, "--kit", "RNA002", "--barcodes", 2, "--seed", 11, "-o", folder) == 0
    reads = list(read_signals([folder / "reads.pod5"], 16_000))
    write_pod5(folder / "unmarked.pod5", (replace(read, synthetic=False) for read in reads[:80]))
    assert riser("demux", folder / "reads.pod5", "--model", SHIPPED, "-o", folder / "calls.tsv") == 0
    return folder


def scores(calls, run):
    """Accuracy and recovery."""
    truth, called = read_barcode_labels(run / "labels.tsv"), read_barcode_labels(calls)
    return np.mean([truth[read] == name for read, name in called.items()]), len(called) / len(truth)


def test_one_row_for_each_read_however_many_cores(run, tmp_path):
    table = rows(run / "calls.tsv")
    assert list(table[0]) == ["read_id", "barcode", "confidence"]
    assert [row["read_id"] for row in table] == [row["read_id"] for row in rows(run / "labels.tsv")]
    assert "unclassified" in {row["barcode"] for row in table}
    accuracy, recovery = scores(run / "calls.tsv", run)
    assert accuracy > 0.99 and recovery > 0.88
    assert riser("demux", run / "reads.pod5", "--model", SHIPPED, "--threads", 1, "-o", tmp_path / "1") == 0
    assert rows(tmp_path / "1") == table


def test_deeplexicon_table_and_recovery_preset(run, tmp_path):
    flags = "--format", "deeplexicon", "--preset", "recovery"
    assert riser("demux", run / "reads.pod5", "--model", SHIPPED, *flags, "-o", tmp_path / "out") == 0
    table = rows(tmp_path / "out")
    assert list(table[0]) == ["fast5", "ReadID", "Barcode", "Confidence Interval"] + [
        f"P_bc_{number}" for number in range(1, 5)
    ]
    assert {row["fast5"] for row in table} == {"reads.pod5"}
    assert "unknown" in {row["Barcode"] for row in table}
    for row in table:
        *_, second, best = sorted(map(float, list(row.values())[4:]))
        assert float(row["Confidence Interval"]) == pytest.approx(best - second, abs=1e-4)
    assert scores(tmp_path / "out", run)[1] > scores(run / "calls.tsv", run)[1]


def test_an_imported_model_calls_above_one_half_under_recovery(run, tmp_path):
    import_network(resnet_v2(20, 2, 32), "random.h5", tmp_path / "model")
    flags = "--model", tmp_path / "model", "--preset", "recovery", "-o", tmp_path / "out"
    assert riser("demux", run / "unmarked.pod5", *flags) == 0
    table = rows(tmp_path / "out")
    called = [row["barcode"] != "unclassified" for row in table]
    assert called == [float(row["confidence"]) >= 0.5 for row in table] and sum(called) > 60


@pytest.mark.parametrize(
    ("file", "model", "message"),
    [
        ("unmarked.pod5", SHIPPED, "trained on synthetic barcodes"),
        ("reads.pod5", "synthetic4-rna004", "is for RNA004"),
        ("reads.pod5", "human-rna002", "not barcodes"),
    ],
)
def test_refusals_leave_nothing(run, tmp_path, capsys, file, model, message):
    assert riser("demux", run / file, "--model", model, "-o", tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_one_model_teaches_another_which_is_marked_too(run, tmp_path, monkeypatch):
    monkeypatch.setattr("riser_models.training.barcodes.network.BATCH_WINDOWS", 48)
    monkeypatch.setattr("riser_models.training.barcodes.network.VALIDATION_WINDOWS", 400)
    student = tmp_path / "student"
    flags = "--label-column", "barcode", "--barcodes", "bc_1,bc_2", "--steps", 150, "-o", student
    assert riser("train", "--reads", run / "reads.pod5", "--labels", run / "calls.tsv", *flags) == 0
    manifest = load_bundle(student).manifest
    assert (manifest.task, manifest.classes, manifest.synthetic) == (
        "barcode",
        ("bc_1", "bc_2", "none"),
        True,
    )
    assert not has_real_evidence(manifest, "bc_1")
    assert (student / "accuracy_recovery.png").read_bytes().startswith(b"\x89PNG")
    recoveries = [float(row["recovery"]) for row in rows(student / "accuracy_recovery.tsv")]
    assert recoveries == sorted(recoveries, reverse=True)

    assert (
        riser("demux", run / "reads.pod5", "--model", student, "--preset", "recovery", "-o", student / "t")
        == 0
    )
    accuracy, recovery = scores(student / "t", run)
    assert accuracy > 0.93 and recovery > 0.6
    assert riser("demux", run / "unmarked.pod5", "--model", student, "-o", tmp_path / "refused") == 1


def test_resnet20_learns_barcodes_from_unmarked_reads(run, tmp_path):
    inputs = "--reads", run / "unmarked.pod5", "--labels", run / "labels.tsv", "--task", "barcode"
    assert (
        riser("train", *inputs, "--arch", "resnet20", "--image-size", 32, "--steps", 1, "-o", tmp_path / "m")
        == 0
    )
    manifest = load_bundle(tmp_path / "m").manifest
    assert (manifest.task, manifest.architecture, manifest.synthetic) == ("barcode", "deeplexicon", False)
    assert riser("demux", run / "unmarked.pod5", "--model", tmp_path / "m", "-o", tmp_path / "out") == 0


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ("labels.tsv", ["--task", "barcode", "--arch", "cnn"], "never sees the adapter"),
        ("labels.tsv", ["--task", "both"], "unknown task"),
        ("aligned.bam", [], "--task barcode"),
    ],
)
def test_training_refusals(run, tmp_path, capsys, labels, flags, message):
    assert riser(
        "train", "--reads", run / "unmarked.pod5", "--labels", run / labels, *flags, "-o", tmp_path / "m"
    )
    assert message in capsys.readouterr().err
