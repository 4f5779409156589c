"""Real HeLa reads that the model never trained on, replayed through the daemon."""

import csv

import pytest

from riser_models.labelling.holdout import part_of
from riser_tools.cli import main as riser
from tests.live.checks import assert_sound, journal_rows

JUDGED = ("wanted", "unwanted", "unsure", "too_old", "read_ended")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_mtrna_is_depleted_on_its_channels_with_the_calls_of_riser_classify(live, data_dir, tmp_path):
    reads, labels = data_dir / "reads/hela_rna002.pod5", tmp_path / "held_out.tsv"
    held_out = [
        f"{row['read_id']}\t{row['class']}\n"
        for row in table(data_dir / "reads/hela_rna002.labels.tsv")
        if part_of(row["read_id"]) == "test" and row["class"] not in ("", "mt_other")
    ]
    labels.write_text("read_id\tclass\n" + "".join(held_out))
    replay = {"replay": [reads], "labels": labels, "only_listed": True, "chunk_jitter_samples": 0}
    bench = live(channels=200, speed=0, send_seconds=0.5, **replay)
    bench.client.set_target("mtRNA", mode="deplete", channels="1-180")
    simulator = bench.simulator
    simulator.wait_until(lambda: simulator.position.streams)
    bench.advance(1)
    bench.advance_until_gates_open()
    opened_at = simulator.position.present_sample
    assert simulator.elapsed_seconds < 20
    bench.advance(60)
    bench.stop_daemon()
    assert_sound(bench)

    truth = simulator.position.reads()
    assert not [read for read in truth if read.ejected and read.channel > 180]
    split = [read for read in truth if read.channel <= 180 and read.start_sample > opened_at]
    mtrna = [read.ejected for read in split if read.label.startswith("mt_")]
    others = [read.ejected for read in split if not read.label.startswith("mt_")]
    print(f"ejected {sum(mtrna)} of {len(mtrna)} mtRNA reads and {sum(others)} of {len(others)} others")

    assert riser(["classify", str(reads), "--target", "mtRNA", "-o", str(tmp_path / "calls.tsv")]) == 0
    offline = {row["read_id"]: row for row in table(tmp_path / "calls.tsv")}
    source_of = {read.read_id: read.source_read_id for read in split}
    rows = [r for r in journal_rows(bench.state_dir) if r["read_id"] in source_of and r["reason"] in JUDGED]
    assert len(rows) > 0.9 * len(split) > 400
    for row in rows:
        expected = offline[source_of[row["read_id"]]]
        assert row["call"] == expected["call"]
        if row["call"] != "undecided":
            assert row["samples"] == int(expected["decided_at_sample"])
            assert row["probability"] == pytest.approx(float(expected["probability"]), abs=1e-3)

    assert sum(mtrna) >= 0.8 * len(mtrna)
    assert sum(others) <= 0.015 * len(others)
