"""The commands of docs/first-run.md, against a real daemon and a simulator that poses as a real flow cell."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_sim import samples
from riser_tools.cli import main as riser
from riser_tools.practice import NO_DEADLINES, practice
from riserctl import Refused
from riserctl.cli import main as riserctl
from tests.tools.made_runs import only_charts

PAGE = (Path(__file__).parents[2] / "docs" / "first-run.md").read_text()
SAMPLE = {"kit": "RNA004", "composition": {"mRNA": 2, "globin": 1, "mt_rRNA": 2}, "barcodes": (1, 1)}
FLOW_CELL = {"channels": 126, "wait_seconds": 0.2, "speed": 0, "seed": 1, "send_seconds": 1, "signal_uses": 3}
FILES = {"pod5": True, "file_seconds": 3600, "aliases": ("liver", "lung")}
DORADO_NAMES = ("barcode01", "barcode02")


def name_the_classes(data, *_):
    raise InputError(f"classes: {', '.join(data.classes)}")


def test_a_first_run(tmp_path, monkeypatch, capsys):
    synthesise = samples._synthetic_sample
    monkeypatch.setattr(
        samples, "_synthetic_sample", lambda *given: replace(synthesise(*given), synthetic=False)
    )
    only_charts(monkeypatch)
    monkeypatch.chdir(tmp_path)
    settings = SAMPLE | FLOW_CELL | FILES | {"report_simulated": False}
    with practice(tmp_path, daemon_settings=NO_DEADLINES, gene_targets=True, **settings) as bench:
        position, client = bench.simulator.position, bench.client
        monkeypatch.setenv("RISER_SOCKET", bench.environment["RISER_SOCKET"])

        def run(line):
            line = line.replace("/var/lib/riserd", str(bench.state_dir))
            program, *words = shlex.split(line.replace("RUN_DIR", str(position.run_folder.path)))
            return {"riser": riser, "riserctl": riserctl}[program](words)

        def sequence(seconds):
            bench.advance(seconds)
            position.run_folder.close_files()

        set_target, validate, go_live, report = re.findall(r"```sh\n(.*)\n```", PAGE)
        assert run(set_target) == 0
        # The page's target is matched by sequence. This one is the class model's, and so needs evidence.
        client.set_target("mt_rRNA", mode="deplete", channels="random=0-70%", dry_run=True)
        # The journal is written in the background, so the dry run takes a moment to show there.
        bench.wait_for(lambda _: run(validate) == 1 and "no evidence yet" in capsys.readouterr().err, 10)
        sequence(20)
        with pytest.raises(Refused, match="riser validate"):
            client.dry_run(False)
        assert run(validate) == 0, capsys.readouterr()
        assert client.stats().total.ejected == 0 and run(go_live) == 0
        sequence(15)
        stats = client.stats(with_channels=True)
        channels = {
            n for n, at in enumerate(stats.channels.groups, 1) if "mt_rRNA" in stats.groups[at].group.target
        }

        train, use_model, balance = re.findall(r"^    (riser.*)", PAGE, re.MULTILINE)
        assert run(f"{train} --steps 1") == 0 and run(use_model) == 0, capsys.readouterr()
        assert load_bundle(bench.state_dir / "models" / "pool").manifest.classes[:2] == DORADO_NAMES
        assert run(balance) == 0, capsys.readouterr()  # It names the barcodes by their aliases.
        # test_train.py trains classes, so here it is enough that the run's reads get theirs.
        monkeypatch.setattr("riser_models.training.classes.train.train_classes", name_the_classes)
        reference = bench.environment["RISER_REFERENCE"]
        assert run(f"riser train --run-folder RUN_DIR --reference {reference} -o classes") == 1
        assert "classes: globin, mRNA, mt_rRNA" in capsys.readouterr().err

        position.stop_run()
        bench.wait_for_state("idle")
        total, truth = client.stats().total, position.reads(unfinished=True)
        assert run(report) == 0

    tables = json.loads(Path("run.json").read_text())["tables"]
    for column in ("reads", "kept", "ejected"):
        assert sum(row[column] for row in tables["conditions"]) == getattr(total, column)
    assert tables["available_pores"] and not any(
        row["only_in_journal"] for row in tables["ejections_checked"]
    )
    # What control reads predict is what the simulator saw happen on the live channels.
    live = next(row for row in tables["accuracy"] if "mt_rRNA" in row["condition"] and not row["dry_run"])
    since = min(read.start_sample for read in truth if read.ejected)
    fates = [
        (read.label == "mt_rRNA", read.ejected)
        for read in truth
        if read.channel in channels and read.start_sample > since
    ]
    unwanted = [ejected for is_target, ejected in fates if is_target]
    assert live["unwanted_ejected_low"] < sum(unwanted) / len(unwanted) < live["unwanted_ejected_high"]
