"""What a restart finds: a damaged store, a missing journal, new weights, or the files of release 0.2.0."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from riser_models.bundle import load_bundle
from riser_models.kits import RNA002
from riserd.events import EventLog
from riserd.policy.files import read_policy
from riserd.run import Run
from riserd.run_info import RunInfo

RELEASED = Path(__file__).with_name("written_by_0.2.0")
CODING, PAUSED = "enrich coding", "enrich coding (paused)"


@pytest.mark.parametrize("damage", ["deleted", "emptied", "outdated", "journal deleted"])
def test_a_run_is_held_if_store_and_journal_disagree(lab, riserctl, damage):
    path = lab.policies.store.path
    riserctl("set-target noncoding")
    lab.restart()
    outdated = path.read_bytes()
    lab.start()
    riserctl("set-target coding")
    lab.close()
    if damage.endswith("deleted"):
        path.unlink() if damage == "deleted" else shutil.rmtree(lab.folder / "runs")
    else:
        path.write_bytes(outdated if damage == "outdated" else b"")
    lab.restart()
    assert "ejects nothing until riserctl resume" in lab.alarms()["policy_store"]
    lab.restart()
    lab.start()
    assert (lab.targets()[0], lab.run.revision.number) == (PAUSED, 3)
    assert "guard policy_store" in lab.alarms()["guard"]
    riserctl("resume")
    assert (lab.targets()[0], lab.alarms()) == (CODING, {})


def test_the_numbers_of_a_lost_store_are_not_used_again(lab, riserctl):
    riserctl("set-target coding")
    lab.start("b")
    lab.policies.store.path.unlink()
    lab.policies.poll()
    assert "has been removed" in lab.alarms()["policy_store"]
    lab.restart()
    lab.start("b")
    assert "has lost the revisions" in lab.alarms()["policy_store"]
    assert lab.client.set_target("coding").revision == 2


@pytest.mark.parametrize("like", ["human-rna002", "synthetic4-rna002"])
def test_new_files_of_a_model_get_a_new_revision(lab, riserctl, like):
    lab.add_model("mine", like)
    riserctl("use-model mine")
    lab.restart()
    lab.start()
    assert lab.run.revision.number == 1
    calibration = load_bundle(like).calibration
    changed = lab.add_model(
        "mine", like, calibration.model_copy(update={"signal": calibration.signal | {"x": "real"}})
    )
    lab.restart()
    lab.start()
    assert "the files of mine have changed since revision 1" in riserctl("history")
    (group,) = lab.run.journal.revisions[2].groups
    assert changed.manifest.sha256 in (group.model_sha256, group.barcode_model_sha256)


def test_a_store_of_0_2_0_opens_whole(lab, riserctl):
    lab.close()
    shutil.rmtree(lab.folder / "runs")
    path = shutil.copy(RELEASED / "policies.sqlite", lab.folder)
    with closing(sqlite3.connect(path)) as store:
        written = dict(store.execute("SELECT number, policy FROM revisions"))
    Run(RunInfo("P", "b", RNA002, 12, simulated=True), lab.folder, EventLog()).close()  # It has a journal.
    lab.restart()
    lab.start("b")
    assert (lab.run.revision.number, list(lab.alarms())) == (len(written), ["guard"])
    assert len(lab.client.history().entries) == len(written) == 9
    for number, policy in written.items():
        assert lab.policies.store.numbered("P", number).policy.model_dump(mode="json") == json.loads(policy)
    targets = [
        "deplete mtRNA+rRNA (dry run)",
        "bc_1: enrich coding; bc_2: keep",
        PAUSED,
        "balance",
        "enrich mtRNA (paused)",
    ]
    assert lab.targets()[:5] == targets
    lab.start("c")  # The policy was set to carry over.
    assert lab.targets()[:5] == targets


def test_a_policy_file_of_0_2_0_applies_and_is_shown_alike(lab, riserctl):
    riserctl(f"apply {RELEASED / 'policy.toml'}")
    written, shown = (RELEASED / "policy.toml").read_text(), riserctl("show")
    assert read_policy(written) == lab.run.revision.policy
    assert shown[shown.index("format") :].strip() == written[written.index("format") :].strip()


@pytest.mark.parametrize(
    ("name", "target", "label"),
    [
        ("classes", "mtRNA --mode deplete --threshold 0.9 --model", "deplete mtRNA"),
        ("fasta", "virus --mode deplete --threshold 0.9 --model", "deplete virus"),
        ("riser", "mRNA --model", "enrich mRNA"),
        ("barcodes", "--barcodes bc_1 --barcode-model", "enrich bc_1"),
        ("deeplexicon", "--barcodes bc_1 --barcode-model", "enrich bc_1"),
    ],
)
def test_a_bundle_of_0_2_0_can_be_given_a_target(lab, riserctl, name, target, label):
    shutil.copytree(Path(__file__).parents[2] / "models/bundles_0_2_0" / name, lab.models / name)
    riserctl(f"set-target {target} {name} --dry-run")
    assert lab.targets()[0] == f"{label} (dry run)"
