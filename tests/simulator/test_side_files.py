import csv
from collections import Counter

import pysam

from riser_models.io.fasta import read_fasta
from riser_models.labelling.alignments import label_reads
from riser_models.labelling.annotations import read_annotation
from riser_models.signal_files import write_pod5
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator
from tests.level_model import level_read

STILL = {"channels": 16, "speed": 0, "seed": 1, "send_seconds": 1, "side_files": True}


def rows_of(path, separator="\t"):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))


def labels_of(folder, run):
    genes, _ = label_reads([folder / run / "aligned.bam"], read_annotation(folder / "transcripts.fa"))
    return {read_id: gene.leaf for read_id, gene in genes.items()}


def test_side_files_tell_what_was_sequenced(bench, tmp_path):
    client = bench(None, side_files=True, composition={"mRNA": 1, "mt_rRNA": 1}).open().run(9)
    client.act("unblock", list(client.chunks))
    client.run(30).simulator.__exit__(None)
    folder = tmp_path / "side_files"
    reads = {read.read_id: read for read in client.position.reads(unfinished=True)}

    summary = {row["read_id"]: row for row in rows_of(folder / "SIM1-1" / "sequencing_summary.txt")}
    assert summary.keys() == {key for key, read in reads.items() if read.samples_sequenced >= 2 * 3012}
    assert any(read.ejected for key, read in reads.items() if key not in summary)
    for read_id, row in summary.items():
        read = reads[read_id]
        assert (int(row["channel"]), row["end_reason"]) == (read.channel, read.end_reason)
        assert round(float(row["duration"]) * 3012) == read.samples_sequenced
        assert (
            int(row["sequence_length_template"])
            == max(read.samples_sequenced - read.tail_end, 0) * 70 // 3012
        )

    labels = labels_of(folder, "SIM1-1")
    assert labels == {
        key: reads[key].label for key, row in summary.items() if int(row["sequence_length_template"]) >= 40
    }
    sequences = {record.name: record.sequence for record in read_fasta(folder / "transcripts.fa")}
    coverage = {"signal_positive": [], "data_service_unblock_mux_change": [], "unknown": []}
    with pysam.AlignmentFile(folder / "SIM1-1" / "aligned.bam") as bam:
        for record in (record for record in bam if not record.is_unmapped):
            transcript = sequences[record.reference_name]
            assert record.query_sequence == transcript[record.reference_start :]
            assert record.query_length == int(summary[record.query_name]["sequence_length_template"])
            coverage[reads[record.query_name].end_reason].append(record.query_length / len(transcript))
    whole, ejected, _ = (sum(shares) / len(shares) for shares in coverage.values())
    assert ejected < whole / 2


def test_pore_scans_count_working_and_spare_pores(tmp_path, molecules):
    with Simulator(SimulatorSettings(**STILL, spare_pores=1, live_share=0.5), tmp_path, molecules) as sim:
        for _ in range(2):
            sim.position.lose_pores(range(1, 17))
            sim.position.scan_pores(1)
            sim.advance(20)
    folder = tmp_path / "side_files" / "SIM1-1"
    scans = rows_of(folder / "pore_scan_data.csv", ",")
    assert len(scans) == 3 * 16 * 2
    good = Counter(row["scan_number"] for row in scans if row["mux_scan_assessment"] == "single_pore")
    assert good == {"1": 16, "2": 8}
    assert {row["mux"] for row in rows_of(folder / "sequencing_summary.txt")} == {"2"}


def test_each_flow_cell_of_a_replay_gets_its_own_files_and_only_labelled_reads_align(tmp_path):
    reads = [level_read(number, samples=20_000) for number in range(3)]
    write_pod5(tmp_path / "reads.pod5", reads)
    (tmp_path / "labels.tsv").write_text(
        f"read_id\tclass\n{reads[0].read_id}\tmRNA\n{reads[1].read_id}\trRNA\n"
    )
    replay = {"replay": [tmp_path / "reads.pod5"], "labels": tmp_path / "labels.tsv"}
    with Simulator(SimulatorSettings(**STILL, **replay, positions=2), tmp_path) as sim:
        sim.advance(20)
    for name, position in sim.positions.items():
        labels = labels_of(tmp_path / "side_files", f"{name}-1")
        truth = {read.read_id: read.label for read in position.reads(unfinished=True)}
        assert labels.items() <= truth.items()
        assert {read.read_id for read in position.reads() if read.label} <= labels.keys()

    with Simulator(SimulatorSettings(speed=0, **replay), tmp_path):
        assert not (tmp_path / "side_files").exists()
