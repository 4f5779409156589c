import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from riser_models import bundle as bundles
from riser_models.kits import RNA004
from riser_models.signal_files import read_signals, write_pod5
from riser_tools.batch.resuming import resumable
from riser_tools.cli import main
from riser_tools.commands.classify import Classification
from tests.level_model import LEVELS_PA, level_bundle, level_read

ROOT = Path(__file__).parents[2]
# Runs `riser` with the level model. A file named by HOLD keeps it in the last unit for as long as it exists.
RISER = """
import os, sys, time, tests.level_model
from riser_tools.cli import main
from riser_tools.batch import tables
from riser_tools.batch.units import Unit
tables.CHECKPOINT_SECONDS = 0
reads = Unit.reads
def held(unit, max_samples):
    while unit.read_count < 1000 and os.path.exists(os.environ["HOLD"]):
        next(reads(unit, max_samples))
        time.sleep(0.02)
    return reads(unit, max_samples)
Unit.reads = held
sys.exit(main())
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return level_bundle(tmp_path_factory.mktemp("bundles") / "levels").folder


@pytest.fixture(scope="module")
def many_reads(tmp_path_factory):
    path = tmp_path_factory.mktemp("reads") / "many.pod5"
    write_pod5(path, (level_read(number, list(LEVELS_PA)[number % 3]) for number in range(2100)))
    return path


def classify(*arguments):
    return main(["classify", *map(str, arguments)])


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def units_done(output):
    checkpoint = output.with_name(f".{output.name}.resume") / "work/checkpoint.json"
    return json.loads(checkpoint.read_text())[1] if checkpoint.exists() else 0


def test_the_table(tmp_path, model):
    reads = [
        level_read(0, "mt_rRNA"),
        level_read(1, "mRNA"),
        level_read(2, "other"),
        level_read(3, samples=99),
    ]
    write_pod5(tmp_path / "a.pod5", reads)
    output = tmp_path / "calls.tsv"
    assert classify(tmp_path, "--target", "mtrna", "globin", "--model", model, "-o", output) == 0
    header, *lines = [line.split("\t") for line in output.read_text().splitlines()]
    assert header == [
        "read_id",
        "channel",
        "call",
        "probability",
        "decided_at_sample",
        "tail_start",
        "tail_end",
        "gene",
    ]
    assert [line[0] for line in lines] == [read.read_id for read in reads]
    assert [line[1:3] + line[4:7] for line in lines] == [
        ["1", "on_target", "6024", "500", "1000"],
        ["2", "off_target", "6024", "500", "1000"],
        ["3", "undecided", "", "500", "1000"],
        ["4", "undecided", "", "", ""],
    ]
    assert 0.99 <= float(lines[0][3]) < 0.995
    assert lines[3][3] == ""
    assert {line[7] for line in lines} == {""}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.pod5", "calls.tsv"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--eject-other"], ("off_target", "3012")),
        (["--eject-other", "--preset", "balanced", "--chunk-seconds", "0.1"], ("off_target", "1806")),
        (["--eject-other", "--threshold", "0.9999"], ("off_target", "6024")),
        (["--eject-other", "--full-window"], ("off_target", "7000")),
    ],
)
def test_options_reach_the_rule(tmp_path, model, flags, expected):
    write_pod5(tmp_path / "a.pod5", [level_read(0, "other")])
    assert (
        classify(tmp_path / "a.pod5", "--target", "mtRNA", "--model", model, "-o", tmp_path / "o", *flags)
        == 0
    )
    [row] = rows_of(tmp_path / "o")
    assert (row["call"], row["decided_at_sample"]) == expected


def test_each_kit_gets_its_own_model(tmp_path, monkeypatch):
    level_bundle(tmp_path / "shipped" / "human-rna002")
    level_bundle(tmp_path / "shipped" / "human-rna004", RNA004)
    monkeypatch.setattr(bundles, "SHIPPED_BUNDLES", tmp_path / "shipped")
    unnamed = replace(level_read(3, kit=RNA004), kit=None)
    write_pod5(tmp_path / "a.pod5", [level_read(0), level_read(1, kit=RNA004), level_read(2), unnamed])
    assert classify(tmp_path / "a.pod5", "--target", "coding", "--kit", "RNA004", "-o", tmp_path / "o") == 0
    assert [row["decided_at_sample"] for row in rows_of(tmp_path / "o")] == ["6024", "4000", "6024", "4000"]


@pytest.mark.parametrize(
    ("last_read", "flags", "message"),
    [
        (level_read(0, kit=RNA004), [], "is for RNA002, but"),
        (replace(level_read(0), kit=None), [], "names no direct RNA kit"),
        (level_read(0), ["--target", "cats"], "unknown class 'cats'"),
        (level_read(0), ["--chunk-seconds", "0"], "chunks must last"),
        (level_read(0), ["-o", "a.pod5"], "holds POD5 signal"),
    ],
)
def test_a_refusal_leaves_the_earlier_output_and_nothing_else(
    tmp_path, model, monkeypatch, capsys, last_read, flags, message
):
    monkeypatch.chdir(tmp_path)
    write_pod5(Path("a.pod5"), [level_read(1, samples=9), last_read])
    Path("out").write_text("read_id\tearlier")
    assert classify("a.pod5", "--target", "coding", "--model", model, "-o", "out", *flags) == 1
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.pod5", "out"]
    assert Path("out").read_text() == "read_id\tearlier"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_an_interrupted_run_and_the_next_one_resumes(tmp_path, model, many_reads, stop):
    arguments = [many_reads, "--target", "mtRNA", "--model", model]
    hold, output = tmp_path / "hold", tmp_path / "calls.tsv"
    command = [sys.executable, "-c", RISER, "classify", *arguments, "--threads", "2", "-o", output]
    launch = {"cwd": ROOT, "env": os.environ | {"HOLD": str(hold)}, "stderr": subprocess.PIPE, "text": True}
    hold.touch()
    with subprocess.Popen(command, **launch) as process:
        try:
            while process.poll() is None and units_done(output) < 2:
                time.sleep(0.02)
            process.send_signal(stop)
            assert "Traceback" not in process.stderr.read()  # Returns once every worker has let go of it.
        finally:
            hold.unlink()
    assert process.returncode != 0
    assert not output.exists()

    assert "2,000 of 2,100 reads are done" in subprocess.run(command, check=True, **launch).stderr
    assert classify(*arguments, "-o", tmp_path / "one-thread.tsv") == 0
    assert output.read_text() == (tmp_path / "one-thread.tsv").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["calls.tsv", "one-thread.tsv"]


def test_real_files_of_every_format_and_both_kits_with_the_shipped_models(tmp_path, data_dir):
    inputs = [
        data_dir / "formats",
        *(data_dir / "reads" / name for name in ("tails_rna004.pod5", "tails_rna002.fast5")),
    ]
    assert classify(*inputs, "--target", "mtRNA", "-o", tmp_path / "o") == 0
    rows = rows_of(tmp_path / "o")
    assert [row["read_id"] for row in rows] == [read.read_id for read in read_signals(inputs)]
    assert sum(bool(row["probability"]) for row in rows) > 0.5 * len(rows)


@pytest.fixture
def interrupted(tmp_path, model, many_reads, monkeypatch):
    """The arguments, up to the target's name, of a run for mtRNA that was stopped in its third unit."""
    work = Classification.__call__

    def interrupt(job, unit):
        if unit.read_count < 1000:
            raise KeyboardInterrupt
        return work(job, unit)

    shutil.copy(many_reads, tmp_path / "a.pod5")
    arguments = [tmp_path, "--model", model, "-o", tmp_path / "o", "--target"]
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "__call__", interrupt)
        assert classify(*arguments, "mtRNA") != 0
    assert units_done(tmp_path / "o") == 2
    return arguments


@pytest.mark.parametrize(("written", "resumes", "rows"), [("b.pod5", True, 2101), ("a.pod5", False, 1)])
def test_work_is_resumed_after_a_file_is_added_but_not_after_one_changes(
    tmp_path, interrupted, capsys, written, resumes, rows
):
    write_pod5(tmp_path / written, [level_read(9999)])
    assert classify(*interrupted, "mtRNA") == 0
    messages = capsys.readouterr().err
    assert ("Resuming: 2,000" in messages, len(rows_of(tmp_path / "o"))) == (resumes, rows)
    assert messages.splitlines()[-1].startswith(f"{rows:,} reads: ")


def test_a_second_command_cannot_write_the_same_table(tmp_path, model, many_reads, capsys):
    with resumable(tmp_path / "o", str, checkpoint_seconds=1):
        assert classify(many_reads, "--target", "mtRNA", "--model", model, "-o", tmp_path / "o") == 1
    assert "another riser command is writing" in capsys.readouterr().err


def test_work_done_for_another_target_is_not_resumed(tmp_path, interrupted):
    assert classify(*interrupted, "coding") == 0
    assert [row["call"] for row in rows_of(tmp_path / "o")] == ["on_target", "on_target", "off_target"] * 700


def test_another_species_is_said_to_be_foreign_and_hela_is_not(data_dir, tmp_path, capsys):
    for name, foreign in ("barcoded_ecoli_rna002", True), ("hela_rna002.pod5", False):
        assert classify(data_dir / "reads" / name, "--target", "noncoding", "-o", tmp_path / "calls.tsv") == 0
        assert ("the daemon would eject no read by class" in capsys.readouterr().err) == foreign
