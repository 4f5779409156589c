"""The shipped barcode models in a real daemon, checked against the simulator's own record."""

from collections import Counter
from pathlib import Path

import pytest

from riserctl import Refused
from tests.live.checks import assert_sound, journal_rows


def test_unwanted_barcodes_go_at_the_tail_while_models_are_swapped(live):
    bench = live(speed=0, barcodes=(1, 1, 1, 1), chunk_seconds=0.5, send_seconds=0.25)
    client = bench.client
    client.set_target(barcodes=["bc_1", "bc_3"], channels="x=0-50%", group="left")
    client.set_target("none", channels="x=75-100%", group="right")
    client.set_target("mtRNA", mode="enrich", group="right", dry_run=True, at_reads=100)
    bench.wait_for(lambda _: bench.simulator.position.streams)
    for _ in range(4):
        bench.advance(10)
        client.use_model("human-rna002", "right")
    bench.wait_for(lambda status: status.positions[0].groups[-1].target == "enrich mtRNA (dry run)")
    assert client.stats().chunks_shed == 0
    assert "llvmlite" not in Path(f"/proc/{bench.daemon.pid}/maps").read_text()  # Only sequences need numba.
    bench.stop_daemon()
    assert_sound(bench)

    rows = {row["read_id"]: row for row in journal_rows(bench.state_dir)}
    reads = [read for read in bench.simulator.position.reads() if read.read_id in rows]
    place = bench.simulator.position.flow_cell.column_and_row  # In 13 columns.
    left = [read for read in reads if place(read.channel)[0] < 6 and read.start_sample > 3012]
    ejected, seen = (
        Counter(read.barcode for read in left if read.ejected),
        Counter(read.barcode for read in left),
    )
    assert ejected["bc_2"] + ejected["bc_4"] >= 0.8 * (seen["bc_2"] + seen["bc_4"]) > 30
    assert ejected["bc_1"] + ejected["bc_3"] <= 3
    assert {rows[read.read_id]["group_name"] for read in reads if read.ejected} == {"left"}
    assert all(rows[read.read_id]["call"] == "undecided" for read in reads if read.ejected)
    controls = [
        read for read in reads if rows[read.read_id]["group_name"] == "rest" and read.start_sample > 3012
    ]
    assert sum(rows[read.read_id]["barcode"] == read.barcode for read in controls) >= 0.8 * len(controls) > 10


def test_real_barcodes_are_selected_on_a_real_device_only_with_consent(live, data_dir):
    """The model trained on most of these reads, so this checks the live path and not its accuracy."""
    reads = data_dir / "reads" / "barcoded_ecoli_rna002"
    labels = reads.with_suffix(".labels.tsv")
    bench = live(speed=0, send_seconds=0.5, report_simulated=False, replay=[reads], labels=labels)
    target = {"barcodes": ["bc_2", "bc_3"], "barcode_model": "deeplexicon3-rna002"}
    with pytest.raises(Refused, match="no evidence from real reads for bc_2, bc_3"):
        bench.client.set_target(**target)
    answer = bench.client.set_target(**target, accept_unvalidated=True)
    assert any("barcode 4 is not covered" in warning for warning in answer.warnings)
    bench.wait_for(lambda _: bench.simulator.position.streams)
    bench.advance(30)
    bench.stop_daemon()
    assert_sound(bench)
    ejected = Counter(read.barcode for read in bench.simulator.position.reads() if read.ejected)
    assert ejected["bc_1"] > 30 and ejected["bc_1"] > 0.85 * ejected.total()
