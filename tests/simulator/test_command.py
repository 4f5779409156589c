import csv
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from riser_tools.cli import main

COLUMNS = (
    "read_id source_read_id class barcode channel start_sample samples_sequenced samples_total end_reason"
)


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_a_seed_repeats_a_run_with_its_events(tmp_path):
    flags = "--channels 16 --seconds 40 --speed 1000 --seed 3 --at 20:pore-scan"
    flags += " --barcodes 1,1 --composition rRNA=1"
    runs = []
    for name in "ab":
        assert main(["simulate", "--dir", str(tmp_path / name), *flags.split()]) == 0
        runs.append(
            [[row[column] for column in COLUMNS.split()] for row in rows_of(tmp_path / name / "reads.tsv")]
        )
    assert runs[0] == runs[1]
    assert {(row[2], row[3]) for row in runs[0]} == {("rRNA", "bc_1"), ("rRNA", "bc_2")}
    assert {row[8] for row in runs[0]} == {"signal_positive", "mux_change"}
    assert 30 * 3012 < max(int(row[5]) + int(row[6]) for row in runs[0]) <= 40 * 3012


def test_several_files_follow_one_replay_flag(tmp_path, data_dir):
    files = [str(path) for path in sorted((data_dir / "formats").iterdir())]
    flags = ["--channels", "16", "--seconds", "60", "--speed", "1000"]
    assert main(["simulate", "--dir", str(tmp_path), "--replay", *files, *flags]) == 0
    assert len({row["source_read_id"] for row in rows_of(tmp_path / "reads.tsv")}) == 9


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(tmp_path, stop):
    command = [Path(sys.executable).with_name("riser"), "simulate", "--dir", tmp_path, "--channels", "8"]
    with subprocess.Popen([*command, "--speed", "50"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "Sequencing synthetic RNA002" in process.stdout.readline()
            while not rows_of(tmp_path / "reads.tsv"):
                time.sleep(0.02)
            process.send_signal(stop)
            output, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    assert output.startswith(f"{len(rows_of(tmp_path / 'reads.tsv'))} reads")
    assert rows_of(tmp_path / "unfinished_reads.tsv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--channels 3001", "--channels"),
        ("--wait-seconds nan", "--wait-seconds"),
        ("--kit LSK114", "unknown kit"),
        ("--barcodes 70,x", "--barcodes"),
        ("--barcodes 0,0", "not all zero"),
        ("--barcodes 1,1 --aliases a,A", "an alias of its own"),
        ("--barcodes 1 --aliases ../a", "--aliases"),
        ("--abundances counts.tsv", "needs the --reference"),
        ("--composition mRNA", "--composition"),
        ("--composition tRNA=1", "unknown class"),
        ("--at soon:pause", "time in seconds"),
        ("--at 3:explode", "pore-scan"),
        ("--at 3:dropped-chunk-share=2", "less than or equal to 1"),
        ("--replay absent.pod5", "does not exist"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, flags, cause):
    assert main(["simulate", "--dir", str(tmp_path), "--seconds", "0.1", *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "env").exists()
