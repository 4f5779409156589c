"""Targets by sequence in a real daemon: on real HeLa reads, and on a position that is not simulated."""

import csv
from collections import Counter
from random import Random

from riser_models.io.fasta import read_fasta
from riser_tools.cli import main as riser
from tests.live.checks import assert_sound, ejection_requests, journal_rows

DECIDED = ("wanted", "unwanted", "waiting")


def table(path):
    with path.open() as file:
        return {row["read_id"]: row for row in csv.DictReader(file, delimiter="\t")}


def advance_until(bench, condition):
    for _ in range(60):
        if condition(bench.client.status().positions[0]):
            return
        bench.advance(2)
    raise AssertionError(bench.client.status())


def test_hela_genes_are_depleted_and_enriched_with_the_calls_of_riser_classify(live, data_dir, tmp_path):
    reads, labels = data_dir / "reads/hela_rna002.pod5", table(data_dir / "reads/hela_rna002.labels.tsv")
    genes = dict(Counter(row["gene"] for row in labels.values() if row["class"] == "mRNA").most_common(100))
    with (fasta := tmp_path / "genes.fa").open("w") as file:
        for record in read_fasta(data_dir / "references/human.fa.gz"):
            if (gene := record.description.partition("gene=")[2].split()[0]) in genes:
                file.write(f">{gene}\n{record.sequence}\n")
    bench = live(channels=192, speed=0, replay=[reads], chunk_jitter_samples=0, send_seconds=0.5)
    bench.client.set_target(fasta=fasta, mode="deplete", channels="mod3=0", group="depleted")
    bench.client.set_target(fasta=fasta, mode="enrich", channels="mod3=1,mod3=2", group="panel")
    bench.wait_for(lambda _: bench.simulator.position.streams)
    advance_until(bench, lambda position: position.groups[1].followed_matches > 10)
    assert {request.channel % 3 for request in ejection_requests(bench)} == {0}
    advance_until(bench, lambda position: not position.groups[1].waiting)
    bench.advance(16)
    bench.stop_daemon()
    assert_sound(bench)

    calls = tmp_path / "calls.tsv"
    assert riser(["classify", str(reads), "--fasta", str(fasta), "--threads", "1", "-o", str(calls)]) == 0
    offline, truth = table(calls), {read.read_id: read for read in bench.simulator.position.reads()}
    rows = [
        row for row in journal_rows(bench.state_dir) if row["read_id"] in truth and row["reason"] in DECIDED
    ]
    ejected = Counter()
    for row in rows:
        source = truth[row["read_id"]].source_read_id
        assert row["call"] == offline[source]["call"]
        if row["call"] == "on_target":
            assert (row["gene"], row["samples"]) == (
                offline[source]["gene"],
                int(offline[source]["decided_at_sample"]),
            )
        if labels[source]["class"] and row["reason"] != "waiting":
            ejected[row["group_name"], labels[source]["gene"] in genes, row["action"] == "eject"] += 1
    assert ejected["depleted", True, True] > max(30, 9 * ejected["depleted", True, False])
    assert ejected["depleted", False, True] < 0.02 * ejected["depleted", False, False]
    assert ejected["panel", True, True] < 0.05 * ejected["panel", True, False]
    assert ejected["panel", False, True] > max(100, 9 * ejected["panel", False, False])


def test_blood_is_depleted_on_a_real_rna004_position_and_a_foreign_panel_never_starts(live, tmp_path):
    blood = {"composition": {"globin": 6, "mRNA": 3, "mt_rRNA": 1}, "signal_uses": 8}
    bench = live(kit="RNA004", speed=0, send_seconds=0.5, report_simulated=False, gene_targets=True, **blood)
    bench.client.set_target("globin", "mtRNA", mode="deplete", channels="mod2=0")
    assert bench.client.status().reference.state == "ready"
    (absent := tmp_path / "absent.fa").write_text(f">absent\n{''.join(Random(1).choices('ACGT', k=2000))}\n")
    bench.client.set_target(fasta=absent, mode="enrich", channels="mod2=1")
    bench.wait_for(lambda _: bench.simulator.position.streams)
    bench.advance(30)
    bench.stop_daemon()
    reads = bench.simulator.position.reads()
    assert {read.label for read in reads if read.ejected} == {"globin", "mt_rRNA"}
    assert {request.channel % 2 for request in ejection_requests(bench)} == {0}
    assert "waiting" in {row["reason"] for row in journal_rows(bench.state_dir)}
