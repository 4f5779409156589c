"""What lets a first run on a new kit go on without a restart: evidence, new models, and barcodes' names."""

import pytest

from riser_models.kits import RNA004
from riserctl import Refused

REAL = {"simulated": False, "synthetic": False}


def result(target, passed=True, signal="real"):
    return {
        "target": target,
        "signal": signal,
        "source": "a run",
        "target_reads": 90,
        "other_reads": 0,
        "passed": passed,
    }


def test_evidence_ends_a_dry_run_and_lasts_until_a_failure(lab, riserctl):
    lab.start("real", RNA004, **REAL)
    riserctl("set-target coding --dry-run --channels mod2=0")
    checksums, models = lab.run.plan.groups[1].bundle.manifest.sha256, lab.run.plan.models
    with pytest.raises(Refused, match="no model with these checksums"):
        lab.client.add_evidence({"other.onnx": "0"}, [result("coding")])
    lab.client.add_evidence(checksums, [result("coding", signal="synthetic"), result("mtRNA")])
    riserctl("dry-run off", refused="riser validate")
    assert "coding passed" in lab.client.add_evidence(checksums, [result("coding")]).summary
    riserctl("dry-run off")
    assert lab.run.plan.models == models
    lab.restart()
    lab.start("real", RNA004, **REAL)
    assert lab.targets()[1] == "enrich coding"
    lab.client.add_evidence(checksums, [result("mtRNA", passed=False)])
    riserctl("set-target mtRNA --mode deplete", refused="no evidence")


def test_barcodes_of_a_new_model_answer_to_dorado_and_the_sample_sheet(lab, riserctl):
    lab.restart(model_dirs=())
    lab.start("real", RNA004, barcode_aliases=(("liver", "barcode03"),), **REAL)
    names = ("barcode01", "barcode02", "barcode03", "barcode04")
    changes = {"classes": (*names, "none"), "targets": {name: (name,) for name in names}, "validation": ()}
    model = lab.add_model("ours", "synthetic4-rna004", synthetic=False, **changes)
    riserctl("use-model ours")
    riserctl("set-target --barcodes Liver,barcode03 --dry-run", refused="barcode03 is named twice")
    riserctl("set-target --barcodes Liver,SQK-DRB004-24_barcode01 --dry-run")
    assert lab.targets()[0] == "enrich barcode03+barcode01 (dry run)"
    riserctl("dry-run off", refused="no evidence")
    lab.client.add_evidence(model.manifest.sha256, map(result, names))
    riserctl("dry-run off")


def test_the_shipped_real_barcodes_are_never_guessed_and_need_evidence(lab, riserctl):
    lab.start("real", **REAL)
    riserctl("set-target --barcodes bc_2 --dry-run", refused="--barcode-model deeplexicon3-rna002")
    command = "set-target --barcodes bc_1,bc_2 --barcode-model deeplexicon3-rna002"
    riserctl(command, refused="no evidence from real reads for bc_1, bc_2")
    for option in ("--dry-run", "--accept-unvalidated"):
        answer = riserctl(f"{command} {option}")
        assert "barcode 4 is not covered" in answer and "real reads of one run" in answer
    lab.start("other", RNA004, **REAL)
    riserctl("balance --dry-run", refused="no model of real barcodes for RNA004")
