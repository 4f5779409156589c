"""Targets by sequence in a real daemon: on real HeLa reads, and on a position that is not simulated."""

import csv
from collections import Counter
from random import Random

import pytest

from riser_models.io.fasta import read_fasta
from riser_tools.cli import main as riser
from tests.live.checks import advance_until, assert_sound, ejection_requests, journal_rows

DECIDED = ("wanted", "unwanted", "waiting")


def table(path):
    with path.open() as file:
        return {row["read_id"]: row for row in csv.DictReader(file, delimiter="\t")}


def test_hela_genes_are_depleted_and_enriched_with_the_calls_of_riser_classify(live, data_dir, tmp_path):
    reads, labels = data_dir / "reads/hela_rna002.pod5", table(data_dir / "reads/hela_rna002.labels.tsv")
    genes = dict(Counter(row["gene"] for row in labels.values() if row["class"] == "mRNA").most_common(100))
    with (fasta := tmp_path / "genes.fa").open("w") as file:
        for record in read_fasta(data_dir / "references/human.fa.gz"):
            if (gene := record.description.partition("gene=")[2].split()[0]) in genes:
                file.write(f">{gene}\n{record.sequence}\n")
    bench = live(channels=192, speed=0, replay=[reads], chunk_jitter_samples=0, send_seconds=1)
    bench.client.set_target(fasta=fasta, mode="deplete", channels="mod3=0", group="depleted")
    bench.client.set_target(fasta=fasta, mode="enrich", channels="mod3=1,mod3=2", group="panel")
    advance_until(bench, lambda position: position.groups[1].followed_matches > 10)
    assert {request.channel % 3 for request in ejection_requests(bench)} == {0}
    advance_until(bench, lambda position: not position.groups[1].waiting)
    bench.advance(26)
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


def test_blood_is_depleted_on_a_real_rna004_position_and_a_panel_ejects_only_while_it_matches(live, tmp_path):
    """The run names the old kit, as some RNA004 runs do, so the daemon's setting must correct it."""
    blood = {"composition": {"globin": 6, "mRNA": 3, "mt_rRNA": 1}, "signal_uses": 8, "gene_targets": True}
    device = {"kit": "RNA004", "reported_kit": "sqk-rna002", "report_simulated": False}
    bench = live({"kit": "RNA004", "guards": "organism"}, speed=0, send_seconds=0.5, **device, **blood)
    bench.client.set_target("globin", "mtRNA", mode="deplete", channels="mod2=0")
    status = bench.client.status()
    assert (status.reference.state, status.positions[0].run.kit) == ("ready", "RNA004")
    (absent := tmp_path / "absent.fa").write_text(f">absent\n{''.join(Random(1).choices('ACGT', k=2000))}\n")
    bench.client.set_target(fasta=absent, mode="enrich", channels="mod2=1")
    bench.wait_for(lambda _: bench.simulator.position.streams)
    bench.advance(20)
    matched = {row.gene for row in bench.client.stats(by=["gene"]).rows if row.counts.ejected}
    reads = bench.simulator.position.reads()
    assert {read.label for read in reads if read.ejected} == {"globin", "mt_rRNA"}
    assert "SIM-GLOBIN1" in matched
    assert {request.channel % 2 for request in ejection_requests(bench)} == {0}
    assert bench.client.stats().total.reasons["waiting"]
    assert "the run names RNA002, but the setting kit says RNA004" in bench.log_path.read_text()

    bench.client.set_target("SIM-GLOBIN1", "SIM-MRNA1", mode="enrich")
    advance_until(bench, lambda position: not position.groups[0].waiting)
    bench.simulator.position.behave(calibration_shift_pa=150)  # Nothing matches any more.
    advance_until(bench, lambda position: "panel" in [alarm.kind for alarm in position.alarms])
    asked = len(ejection_requests(bench))
    bench.advance(6)
    assert len(ejection_requests(bench)) == asked


@pytest.mark.parametrize(("known_genes", "ejects"), [(20, True), (1, False)])
def test_ncrna_with_a_reference_ejects_only_if_most_of_the_sample_is_in_it(
    live, tmp_path, known_genes, ejects
):
    """With one gene in twenty, the sample is like another species that shares a few sequences."""
    records = [
        f">t{number} gene=G{number} class={name}\n{''.join(Random(number).choices('ACGT', k=900))}\n"
        for number, name in enumerate(["ncRNA"] + ["mRNA"] * 20)
    ]
    (sample := tmp_path / "sample.fa").write_text("".join(records))
    (known := tmp_path / "known.fa").write_text("".join(records[: known_genes + 1]))
    bench = live(
        {"reference": known}, reference=[sample], speed=0, send_seconds=1, signal_uses=8, channels=200
    )
    assert bench.client.set_target("ncRNA").groups[0].waiting
    advance_until(bench, lambda position: position.alarms or not position.groups[0].waiting)
    bench.advance(4)
    assert bool(ejection_requests(bench)) == ejects
    if not ejects:
        assert bench.client.stats().total.would_eject
        assert "too few are of the reference's genes" in bench.client.status().positions[0].alarms[0].message
        bench.client.resume()
        advance_until(bench, lambda _: ejection_requests(bench))
