"""The shipped model of DeePlexiCon's barcodes, on real reads that it never trained on."""

import numpy as np
import pytest

from riser_models.bundle import default_bundle, load_bundle
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.playback import LIVE_SAMPLES, BarcodePlayer
from riser_models.signal_files import read_signals
from riser_tools.cli import main

MODEL = "deeplexicon3-rna002"


def unseen_calls(path):
    bundle, reads = load_bundle(MODEL), list(read_signals([path], LIVE_SAMPLES))
    assert bundle.records_seen_reads
    seen = bundle.has_seen(read.read_id for read in reads)
    return BarcodePlayer(bundle).play(reads).barcodes[~seen]


@pytest.mark.parametrize("library", ["hela_rna002", "rice_promethion_rna002"])
def test_a_stock_library_is_barcode_1(data_dir, library):
    calls = unseen_calls(data_dir / "reads" / f"{library}.pod5")
    assert len(calls) > 400
    assert np.mean(calls == 0) >= 0.9 and np.mean(calls > 0) <= 0.01


def test_custom_barcodes_stay_unclassified(data_dir):
    calls = unseen_calls(data_dir / "reads" / "two_barcodes_rna002.pod5")
    assert len(calls) == 58 and np.mean(calls == UNCLASSIFIED) > 0.95


def test_demux_names_the_barcodes_and_the_limits_of_the_model(data_dir, tmp_path, capsys):
    """These reads were trained on, so this checks only that each barcode has its name."""
    for number in (1, 2, 3):
        reads = data_dir / "reads" / "barcoded_ecoli_rna002" / f"ivt_{number}_23s-0.fast5"
        table = tmp_path / f"{number}.tsv"
        assert main(["demux", str(reads), "--model", MODEL, "--threads", "1", "-o", str(table)]) == 0
        calls = [line.split("\t")[1] for line in table.read_text().splitlines()[1:]]
        assert calls.count(f"bc_{number}") > len(calls) / 2
        messages = capsys.readouterr().err
        assert "barcode 4 is not covered" in messages and "real reads of one run" in messages


@pytest.mark.parametrize("name", [MODEL, "synthetic4-rna002", "synthetic4-rna004"])
def test_shipped_barcode_models_have_the_adapter_detector_of_their_class_model(name):
    bundle = load_bundle(name)
    assert bundle.manifest.sha256["finder.onnx"] == default_bundle(bundle.kit).manifest.sha256["finder.onnx"]
