"""From an earlier run's basecalls to a gene list, and from sequences to a model, as a user chains them."""

import gzip
import subprocess
import sys

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.inference.calling import Call
from riser_models.labels import read_labels
from riser_models.playback import Player
from riser_models.reference.abundance import read_abundances
from riser_models.signal_files import read_signals
from riser_tools.cli import main

GENES = {
    name: "".join(np.random.default_rng(seed).choice(list("ACGT"), 900)) for seed, name in enumerate("ABC")
}


def riser(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genes")
    (folder / "genes.fa").write_text("".join(f">GENE{name}\n{bases}\n" for name, bases in GENES.items()))
    assert (
        riser("synth", "-n", 90, "--kit", "RNA004", "--reference", folder / "genes.fa", "-o", folder / "run")
        == 0
    )
    return folder


def test_the_list_of_abundant_genes_serves_as_a_target_and_as_abundances(folder, tmp_path, capsys):
    fastq, table, reference = tmp_path / "a.fastq", tmp_path / "top.tsv", ("--reference", folder / "genes.fa")
    reads = (f"@{number}\n{GENES[name][-400:]}\n+\n{'5' * 400}\n" for number, name in enumerate("BBBBBCCCA"))
    fastq.write_text("".join(reads))
    assert riser("genes", fastq, "-n", 2, *reference, "-o", table) == 0
    assert "88.9% of 9 sampled reads" in capsys.readouterr().out
    assert read_abundances(table) == {"GENEB": 5, "GENEC": 3}
    assert riser("classify", folder / "run", "--genes", table, *reference, "-o", tmp_path / "calls.tsv") == 0
    assert set(read_labels(tmp_path / "calls.tsv", "gene").values()) == {"GENEB", "GENEC"}
    assert riser("genes", fastq, *reference, "-o", fastq) == 1
    assert riser("genes", fastq, "-o", table) == 1


def test_folders_stand_for_their_gene_lists_and_sequences(folder, tmp_path):
    (tmp_path / "a.fa").write_text(f">GENEA\n{GENES['A']}\n")
    (tmp_path / "b.txt").write_text("GENEB\n")
    (tmp_path / "c.csv").write_text("gene,note\nGENEC,wanted\n")
    target = "--fasta", tmp_path, "--genes", tmp_path, "--reference", folder / "genes.fa"
    assert riser("classify", folder / "run", *target, "-o", tmp_path / "calls") == 0
    assert set(read_labels(tmp_path / "calls", "gene").values()) == {"GENEA", "GENEB", "GENEC"}


def test_sequences_become_a_model_without_torch_and_shared_ones_decide_nothing(folder, tmp_path):
    (tmp_path / "a.fa.gz").write_bytes(
        gzip.compress(f">a\r\n{GENES['A'].replace('T', 'U').lower()}\r\n".encode())
    )
    (tmp_path / "b.fa").write_text(f">b\n{GENES['B']}\n")
    program = "import sys; sys.modules['torch'] = None; from riser_tools.cli import main; sys.exit(main())"
    words = [
        "train",
        "--fasta",
        "virus=a.fa.gz",
        "Virus=b.fa",
        "twin=b.fa",
        "--kit",
        "RNA004",
        "--max-minutes",
        "1",
    ]
    words += ["--background", folder / "genes.fa", "--trial-reads", "200", "-o", "model"]
    done = subprocess.run(
        [sys.executable, "-c", program, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Reads of GENEB will be taken for twin too" in done.stderr

    bundle, reads = load_bundle(tmp_path / "model"), list(read_signals([folder / "run"]))
    assert bundle.target(["virus"]).unvalidated == ("virus",), "synthetic reads are no evidence"
    genes, rule = read_labels(folder / "run" / "labels.tsv", "gene"), bundle.target(["VIRUS"]).rule
    called, by_chunk = {gene: [] for gene in genes.values()}, Player(bundle, 0.4).play(reads, rule)
    for each in by_chunk:
        called[genes[each.read_id]].append(each.call)
    assert called["GENEA"].count(Call.ON_TARGET) > 0.7 * len(called["GENEA"])
    assert called["GENEB"].count(Call.UNDECIDED) > 0.85 * len(called["GENEB"])
    assert called["GENEC"].count(Call.OFF_TARGET) > 0.6 * len(called["GENEC"])
    assert Call.ON_TARGET not in called["GENEC"]
    whole = Player(bundle, 3, full_window=True).play(reads, rule)
    assert all(one.call in (Call.UNDECIDED, other.call) for one, other in zip(by_chunk, whole, strict=True))

    (tmp_path / "model" / "sequences.npz").write_bytes(b"")
    assert riser("models", tmp_path / "model") == 1
