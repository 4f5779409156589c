"""What `riser validate` takes as evidence, on runs whose figures can be worked out by hand."""

import itertools
import struct

import pytest

from riser_tools.cli import main
from riserd.policy.catalogue import Evidence, weights_digest
from tests.tools.made_runs import LEAVES, MadeRun, group, write_reference
from tests.tools.test_proof import CONTROL, GLOBIN, TREATED, pool


def dry_run(tmp_path, mistaken_turns=0, turns=8, simulated=False, **changes):
    run = MadeRun(tmp_path / "state")
    run.notes.append(("run", {"key": "synthetic", "value": simulated}))
    settings = {"dry_run": True, "unvalidated": ["globin"], "model_sha256": {"reader.onnx": "1"}} | changes
    run.policy(0, group("blood", TREATED, "deplete globin") | GLOBIN | settings, group("rest", CONTROL))
    for channel, turn, gene in itertools.product(TREATED, range(turns), ("HBB", "ACTB")):
        on = gene == "HBB" or turn < mistaken_turns
        calls = {"call": "on_target" if on else "off_target", "action": "would_eject" if on else "keep"}
        probabilities = struct.pack(f"<{len(LEAVES)}f", 1 - on, 0, on)
        run.read(10 + turn, channel, gene, 200, leaf_probabilities=probabilities, **calls)
    return run


def failing_after_a_pass(tmp_path):
    entry = {"target": "globin", "signal": "real", "source": "a run", "target_reads": 64, "other_reads": 64}
    path = tmp_path / "state/evidence" / f"{weights_digest({'reader.onnx': '1'})}.json"
    path.parent.mkdir(parents=True)
    path.write_text(Evidence(validation=[entry]).model_dump_json())
    return dry_run(tmp_path, 1, unvalidated=[])


@pytest.mark.parametrize(
    ("make", "without", "status", "said", "recorded"),
    [
        (dry_run, (), 0, "globin in made: passed, on 64 reads of it and 64 others", [("globin", True)]),
        (lambda path: dry_run(path, 1), (), 3, "12.5% of other reads were called on", [("globin", False)]),
        (lambda path: dry_run(path, 1, unvalidated=[]), (), 3, "If it has earlier evidence", []),
        (failing_after_a_pass, (), 3, "FAILED", [("globin", False)]),
        (lambda path: dry_run(path, turns=6), (), 3, "too few reads: 48 of it and 48 others", []),
        (dry_run, ["HBB"], 3, "no evidence: reference1.fa has no adult globin", []),
        (lambda path: dry_run(path, preset=None), (), 3, "evidence is for the default preset", []),
        (lambda path: dry_run(path, simulated=True), (), 0, "no evidence for a real flow cell", []),
        (lambda path: dry_run(path, sequence_classes=["globin"]), (), 0, "riserctl dry-run off", []),
        (lambda path: dry_run(path, dry_run=False), (), 1, "has had no dry run", []),
        (
            lambda path: pool(path, dry_run=True),
            (),
            3,
            "bc_3 in pool: no evidence: too few",
            [("bc_1", True), ("bc_2", True)],
        ),
        (
            lambda path: pool(path, 5, True),
            (),
            3,
            "100.0% of target reads were called off",
            [("bc_1", False), ("bc_2", False)],
        ),
    ],
)
def test_what_a_dry_run_is_evidence_for(tmp_path, capsys, monkeypatch, make, without, status, said, recorded):
    sent = []  # test_first_run.py gives evidence to a real daemon.
    monkeypatch.setattr("riserctl.Client.add_evidence", lambda _, digests, entries: sent.extend(entries))
    folder, reference = (
        make(tmp_path).save().write_run_folder(tmp_path / "run"),
        write_reference(tmp_path, without),
    )
    options = ("--run-folder", folder, "--reference", reference, "--address", tmp_path / "socket")
    assert main(["validate", *map(str, (tmp_path / "state", *options))]) == status
    assert said in "".join(capsys.readouterr())
    assert [(entry["target"], entry["passed"]) for entry in sent] == recorded
