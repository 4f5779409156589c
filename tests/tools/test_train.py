"""`riser synth`, `riser train` and `riser models`, as a user chains them."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from riser_models.errors import InputError
from riser_models.kits import RNA002
from riser_models.signal_files import read_signals, write_pod5
from riser_tools.cli import main


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr("riser_models.training.classes.train.CPU_BATCH_READS", 24)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synth") / "run"
    assert main(["synth", "-n", "400", "--kit", "rna002", "--barcodes", "2", "-o", str(folder)]) == 0
    return folder


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def two_classes(run, path, rename=lambda row: "mito" if row["class"].startswith("mt_") else "nuclear"):
    lines = [f"{row['read_id']};{rename(row)}" for row in rows(run / "labels.tsv")]
    path.write_text("\r\n".join(["Read_ID;Class", *lines]), "utf-8-sig")
    return path


def test_synthetic_reads_are_marked_and_labelled(run):
    reads, labels = list(read_signals([run / "reads.pod5"])), rows(run / "labels.tsv")
    assert [read.read_id for read in reads] == [row["read_id"] for row in labels]
    assert all(read.synthetic and read.kit == RNA002 for read in reads)
    assert {row["barcode"] for row in labels} == {"bc_1", "bc_2"}


def test_a_model_is_learnt_from_labelled_reads(run, tmp_path, capsys):
    labels, model = two_classes(run, tmp_path / "labels.csv"), tmp_path / "model"
    assert (
        main(["train", "--reads", str(run), "--labels", str(labels), "--steps", "80", "-o", str(model)]) == 0
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.csv", "model"]

    calls = tmp_path / "calls.tsv"
    assert main(["synth", "-n", "100", "--kit", "RNA002", "--seed", "1", "-o", str(tmp_path / "new")]) == 0
    arguments = ["--model", str(model), "--target", "MITO", "--full-window", "-o", str(calls)]
    assert main(["classify", str(tmp_path / "new"), *arguments]) == 0
    pairs = zip(rows(calls), rows(tmp_path / "new/labels.tsv"), strict=True)
    assert np.mean([(float(a["probability"]) > 0.5) == b["class"].startswith("mt_") for a, b in pairs]) > 0.85

    capsys.readouterr()
    assert main(["models", str(model)]) == 0
    assert "No evidence from real reads: mito, nuclear" in capsys.readouterr().out


def test_kit_overrides_the_tag_of_an_early_rna004_run(run, tmp_path, monkeypatch, capsys):
    def train(data, *_):
        raise InputError(f"training on {data.kit.name}")

    monkeypatch.setattr("riser_models.training.classes.train.train_classes", train)
    write_pod5(tmp_path / "early.pod5", (replace(read, sample_rate_hz=4000) for read in read_signals([run])))
    labels = two_classes(run, tmp_path / "labels.csv")
    command = f"train --reads {tmp_path}/early.pod5 --labels {labels} -o {tmp_path}/model".split()
    assert main(command) == 1 and "--kit RNA004" in capsys.readouterr().err
    assert main([*command, "--kit", "RNA004"]) == 1 and "training on RNA004" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fasta v={tmp}/short.fa --kit RNA002", "no read can match"),
        ("--fasta v={tmp}/short.fa --kit RNA002 --arch cnn", "riser synth"),
        ("--fasta {tmp}/short.fa --kit RNA002", "NAME=FILE"),
        ("--fasta other={tmp}/short.fa --kit RNA002", "meaning of its own"),
        ("--fasta v={tmp}/short.fa", "needs --kit"),
        ("--fasta v={tmp}/short.fa --kit LSK114", "unknown kit"),
        ("--reads {run}", "with --labels"),
        ("--reads {run} --labels {tmp}/strangers.csv", "match none of the reads"),
        ("--reads {run} --labels {run}/labels.tsv", "globin has"),
        ("--reads {run} --labels {tmp}/labels.csv --kit RNA004", "one kit"),
        ("--reads {run} --labels {tmp}/labels.csv --start-from human-rna004", "is for RNA004"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing(run, tmp_path, capsys, arguments, cause):
    (tmp_path / "short.fa").write_text(">v\nACGT" + "A" * 200)
    (tmp_path / "strangers.csv").write_text("read_id,class\nx,a\ny,b\n")
    two_classes(run, tmp_path / "labels.csv")
    before = set(tmp_path.iterdir())
    assert (
        main(["train", *arguments.format(tmp=tmp_path, run=run).split(), "-o", str(tmp_path / "model")]) == 1
    )
    assert cause in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == before
