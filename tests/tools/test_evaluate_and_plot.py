import json
from pathlib import Path

import pytest

from riser_models import bundle as bundles
from riser_models.bundle import load_bundle
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.labelling.holdout import part_of
from riser_models.signal_files import write_pod5
from riser_tools.cli import main
from tests.level_model import level_bundle, level_read


@pytest.fixture(autouse=True)
def model_in_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    level_bundle(Path("levels"))


def pilot(each=50, miscalled=0, synthetic=False):
    """Writes reads of two classes. The first few mRNAs sound like mt_rRNA."""
    labels = ["mRNA"] * each + ["mt_rRNA"] * each
    reads = [
        level_read(number, "mt_rRNA" if number < miscalled else label, synthetic=synthetic)
        for number, label in enumerate(labels)
    ]
    write_pod5(Path("pilot.pod5"), reads)
    rows = (f"{read.read_id},{label}\n" for read, label in zip(reads, labels, strict=True))
    Path("labels.csv").write_text("read_id,class\n" + "".join(rows))
    return reads


def evaluate(*arguments):
    return main(["evaluate", "pilot.pod5", "--labels", "labels.csv", *arguments])


def validated(folder="levels"):
    return not load_bundle(folder).target(["mtRNA"]).unvalidated


def test_models_side_by_side_as_table_json_and_picture(capsys):
    reads = pilot(miscalled=50)
    outputs = "--json", "e.json", "--plot", "e.svg"
    assert evaluate("--model", "levels", "levels", "--part", "test", "--target", "mtRNA", *outputs) == 0
    table = capsys.readouterr().out
    assert "real signal" in table
    assert next(line for line in table.splitlines() if "FPR" in line).count("100.0%") == 2
    first, second = json.loads(Path("e.json").read_text())["models"]
    assert (first["model"], second["model"]) == ("levels #1", "levels #2")
    assert first["reads"] == sum(part_of(read.read_id) == "test" for read in reads)
    assert first["targets"][0]["figures"]["auroc"]["value"] == 0.5
    assert "levels #2: AUROC 0.500" in Path("e.svg").read_text()


def test_relabelling():
    pilot(each=2)
    assert evaluate("--model", "levels", "--relabel", "mrna=globin", "--json", "e.json") == 0
    targets = json.loads(Path("e.json").read_text())["models"][0]["targets"]
    assert {target["target"]: target["target_reads"] for target in targets}["globin"] == 2


def test_a_good_pilot_validates_a_target_and_a_bad_one_withdraws_that(capsys):
    pilot(miscalled=2)
    assert not validated()
    assert evaluate("--model", "levels", "--record") == 0
    assert validated()
    pilot(miscalled=3)
    assert evaluate("--model", "levels", "--record") == 3
    assert "mtRNA: FAILED: 6.0% of other reads were called on" in capsys.readouterr().out
    assert not validated()
    entries = [entry for entry in load_bundle("levels").manifest.validation if entry.target == "mtRNA"]
    assert [entry.passed for entry in entries] == [True, False]


def test_synthetic_reads_are_recorded_as_such_and_validate_nothing():
    pilot(synthetic=True)
    assert evaluate("--model", "levels", "--record") == 0
    assert {entry.signal for entry in load_bundle("levels").manifest.validation} == {"synthetic"}
    assert not validated()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "fewer than 50"),
        (["--preset", "balanced"], "default preset"),
        (["--part", "train"], "no evidence"),
    ],
)
def test_what_is_not_evidence(capsys, flags, message):
    pilot(each=49)
    assert evaluate("--model", "levels", "--record", *flags) == 1
    assert message in capsys.readouterr().err
    assert not load_bundle("levels").manifest.validation


def test_a_shipped_bundle_takes_evidence_only_in_a_copy(monkeypatch, capsys):
    level_bundle(Path("shipped/human-rna002"))
    monkeypatch.setattr(bundles, "SHIPPED_BUNDLES", Path("shipped"))
    pilot()
    assert evaluate("--record") == 1
    assert "--record-into" in capsys.readouterr().err
    assert evaluate("--record-into", "mine") == 0
    assert validated("mine")
    assert not validated("human-rna002")


def test_plot_shows_segments_classes_and_the_live_call(capsys):
    read = pilot(each=2)[-1]
    plot = ["plot", "pilot.pod5", "--model", "levels", "--target", "mtRNA"]
    assert main([*plot, "--read-id", read.read_id, "-o", "read.svg"]) == 0
    for text in read.read_id, "poly(A) tail", "globin", "on_target at 2.0 s":
        assert text in Path("read.svg").read_text()
    assert main([*plot, "--read-id", "nobody", "-o", "none.png"]) == 1
    assert main([*plot, "-o", "none.tsv"]) == 1
    assert "no read nobody" in capsys.readouterr().err
    assert not list(Path().glob("none*"))


def test_reads_that_the_model_trained_on_are_no_evidence(capsys):
    reads = pilot(each=55)
    record_seen_reads(Path("levels"), [read.read_id for read in reads[:10]])
    bundles.save_bundle(load_bundle("levels"))
    assert evaluate("--model", "levels", "--record") == 1
    assert "fewer than 50 reads" in capsys.readouterr().err and not validated()
    pilot(each=60)
    assert evaluate("--model", "levels", "--record") == 0
    assert "10 labelled reads shaped levels" in capsys.readouterr().err
    assert {(one.target_reads + one.other_reads) for one in load_bundle("levels").manifest.validation} == {
        110
    }
