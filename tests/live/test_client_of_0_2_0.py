"""The client of release 0.2.0, taken from this repository's history, against today's daemon."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

RELEASE = "97ac150"
# Runs each argument as a riserctl command, and prints their exit statuses and outputs as JSON.
DRIVER = """
import contextlib, io, json, sys
import riser_protos, riserctl.cli

assert "released" in riserctl.__file__ and "released" in riser_protos.__file__
results = {}
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        results[command] = riserctl.cli.main(command.split()), output.getvalue()
print(json.dumps(results))
"""


@pytest.fixture
def released(tmp_path):
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASE, "client", "protos"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone that has commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


def test_it_steers_and_reads_a_run(released, live):
    bench = live(speed=0, barcodes=(1, 1, 1, 1), send_seconds=0.5)

    def riserctl(*commands):
        variables = bench.environment | {"PYTHONPATH": f"{released}/client:{released}/protos"}
        driver = [sys.executable, "-c", DRIVER, *commands]
        done = subprocess.run(driver, env=variables, cwd=released, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        statuses, outputs = zip(*json.loads(done.stdout).values(), strict=True)
        assert set(statuses) == {0}, done.stderr
        return outputs

    riserctl("split mod2 deplete:mtRNA+rRNA none")
    bench.wait_for(lambda _: bench.simulator.position.streams)
    bench.advance(40)
    bench.wait_for(lambda _: any(group.HasField("enrichment") for group in bench.client.stats().groups))
    status, stats, policy, *_ = riserctl(
        "status --json",
        "stats --by class",
        "show",
        "export -o reads.csv",
        *("doctor", "history", "models", "events", "runs", "schedule"),
    )
    assert json.loads(status)["revision"] == 1
    assert "deplete mtRNA+rRNA" in stats
    assert "0.00x" not in stats  # The shares that are no longer estimated must not read as zero.
    assert ",eject," in (released / "reads.csv").read_text()

    (released / "policy.toml").write_text(policy)
    riserctl(
        "set-target coding --channels mod2=1 --group second --dry-run --duration 1h",
        "pause second",
        "resume second",
        "dry-run off second",
        "use-model human-rna002 second",
        "balance --channels mod2=1",
        "carry-over",
        "rollback 2",
    )
    assert bench.client.status().positions[0].groups[1].target == "enrich coding (dry run)"
    riserctl("apply policy.toml")
    targets = [group.target for group in bench.client.status().positions[0].groups]
    assert targets[:2] == ["deplete mtRNA+rRNA", "control"]
