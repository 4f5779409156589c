import shutil

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_models.evaluation import evaluate, read_tail_ends, record
from riser_models.evaluation.estimates import auroc, median, roc_curve, share
from riser_models.inference.manifest import Validation
from tests.level_model import level_bundle, level_read


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return level_bundle(tmp_path_factory.mktemp("bundles") / "levels")


def labelled(*groups):
    """Each group is a count, a label, and the arguments of its reads."""
    kinds = [(label, arguments) for count, label, *arguments in groups for _ in range(count)]
    reads = [level_read(number, *arguments) for number, (_, arguments) in enumerate(kinds)]
    return reads, {read.read_id: label for read, (label, _) in zip(reads, kinds, strict=True) if label}


def test_figures_worked_out_by_hand(bundle):
    reads, labels = labelled(
        (6, "mt_rRNA", "mt_rRNA"),
        (1, "MTRNA", "mt_rRNA", 5000),  # Right, but too short to be called live.
        (2, "mt_rRNA", "mRNA"),
        (1, "mt_rRNA", "mt_rRNA", 900),  # No evidence.
        (19, "coding", "globin"),
        (1, "mRNA", "mt_rRNA"),
        (3, "mt_other", "mt_rRNA"),
        (2, "", "mRNA"),
    )
    evaluation = evaluate(bundle, reads, labels, ["mtrna"])
    assert (evaluation.signal, evaluation.reads, evaluation.unlabelled_reads) == ("synthetic", 35, 2)
    result = evaluation.of("mtRNA")
    assert (result.target_reads, result.other_reads, result.reads_without_evidence) == (10, 20, 1)
    assert result.left_out == {"mt_other": 3}
    values = {name: estimate.value for name, estimate in result.figures.items() if name != "auroc"}
    assert values == pytest.approx(
        {
            "accuracy": 26 / 30,
            "balanced_accuracy": (0.7 + 0.95) / 2,
            "precision": 7 / 8,
            "tpr": 0.7,
            "fpr": 0.05,
            "target_called_on": 0.6,
            "target_called_off": 0.2,
            "other_called_on": 0.05,
            "other_called_off": 0.95,
            "call_precision": 6 / 7,
            "target_call_seconds": 2.0,
            "other_call_seconds": 1.0,
        }
    )
    assert result.called_by_seconds == [(2.0, 0.6)]


def test_a_label_that_straddles_a_target_is_left_out_of_that_target_only(bundle):
    evaluation = evaluate(
        bundle, *labelled((2, "coding", "mRNA"), (3, "globin", "globin"), (4, "mtRNA", "mt_rRNA"))
    )
    sizes = {result.target: (result.target_reads, result.other_reads) for result in evaluation.targets}
    assert sizes == {"coding": (5, 4), "globin": (3, 4), "mtRNA": (4, 5)}


def test_labels_that_cannot_be_scored(bundle):
    reads, labels = labelled((1, "mRNA"), (1, "mt_rRNA"))
    with pytest.raises(InputError, match="match none of the 2 reads"):
        evaluate(bundle, reads, {"a": "mRNA", "b": "mt_rRNA"})
    with pytest.raises(InputError, match=r"labels \(cat\) do not give"):
        evaluate(bundle, reads, dict.fromkeys(labels, "cat"))
    with pytest.raises(InputError, match="2 times"):
        evaluate(bundle, reads * 2, labels)


def test_tail_agreement_counts_a_missed_tail_as_wrong(bundle, tmp_path):
    reads = [level_read(0), level_read(1), level_read(2, samples=800), level_read(3), level_read(4)]
    rows = zip(reads, ["1300.0\tPASS", "1301\tPASS", "700\tPASS", "1000\tSUFFCLIP", "-1\tPASS"], strict=True)
    table = tmp_path / "polya.tsv"
    table.write_text(
        "readname\ttranscript_start\tqc_tag\n" + "".join(f"{r.read_id}\t{row}\n" for r, row in rows)
    )
    tails = evaluate(bundle, reads, {}, tail_ends=read_tail_ends(table)).tails
    assert (tails.reads, tails.not_found, tails.within_tolerance.value) == (3, 1, 1 / 3)


def test_real_tail_tables(data_dir):
    dorado = read_tail_ends(data_dir / "reads" / "tails_rna004.dorado.tsv")
    nanopolish = read_tail_ends(data_dir / "reads" / "tails_rna002.nanopolish.tsv")
    assert dorado["1f6fcd5f-47f1-4361-bcaf-31b0531ab4cd"] == 4006
    assert nanopolish["002c1032-528c-4d79-98fc-857f0f0bd566"] == 7172


def test_auroc_is_the_share_of_pairs_in_order_and_the_area_under_the_curve():
    rng = np.random.default_rng(0)
    targets, others = rng.integers(2, 9, 40), rng.integers(0, 6, 70)
    expected = (np.sign(targets[:, None] - others).mean() + 1) / 2
    assert auroc(targets, others).value == pytest.approx(expected)
    false, true = zip(*roc_curve(targets, others), strict=True)
    assert np.trapezoid(true, false) == pytest.approx(expected)


def test_intervals_cover_the_truth_and_never_collapse():
    rng = np.random.default_rng(0)
    trials = [
        (0.1, lambda: share(rng.binomial(60, 0.1), 60)),
        (0.0, lambda: median(rng.normal(size=41))),
        (0.9214, lambda: auroc(rng.normal(2, 1, 30), rng.normal(0, 1, 90))),
    ]
    for truth, estimate in trials:
        estimates = [estimate() for _ in range(400)]
        assert 0.92 < np.mean([found.low <= truth <= found.high for found in estimates]) < 0.995
    assert share(0, 10).high == pytest.approx(0.2775, abs=1e-4)
    assert auroc([1] * 5, [0] * 5).low < 0.8


def test_a_tail_passes_however_the_word_is_typed(tmp_path):
    path = tmp_path / "tails.tsv"
    path.write_text("readname\ttranscript_start\tqc_tag\na\t7\tpass\nb\t8\tPASS.\nc\t9\tSUFFCLIP\n")
    assert read_tail_ends(path) == {"a": 7, "b": 8}


def test_recorded_evidence_reaches_the_card(tmp_path):
    copy = load_bundle(shutil.copytree(load_bundle("human-rna004").folder, tmp_path / "copy"))
    record(
        copy, [Validation(target="rRNA", signal="real", source="a pilot", target_reads=60, other_reads=70)]
    )
    assert "Real signal: a pilot" in (copy.folder / "CARD.md").read_text()
