import csv
import gzip
from collections import Counter
from pathlib import Path

import numpy as np
import pysam
import pytest

from riser_models.io.fasta import read_fasta
from riser_models.labelling.alignments import label_reads
from riser_models.labelling.annotations import read_annotation
from riser_models.signal_files import read_signals
from riser_sim.settings import SimulatorSettings
from riser_sim.simulator import Simulator

STILL = {"channels": 16, "speed": 0, "seed": 1, "send_seconds": 1}


def rows_of(folder, pattern, separator="\t"):
    (path,) = folder.rglob(pattern)
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))


def fastq_reads(folder):
    """Each read's sequence, its header's fields and its file."""
    reads = {}
    for path in folder.rglob("*.fastq.gz"):
        lines = gzip.decompress(path.read_bytes()).decode().splitlines()
        for header, sequence in zip(lines[::4], lines[1::4], strict=True):
            read_id, *fields = header[1:].split()
            reads[read_id] = sequence.replace("U", "T"), dict(field.split("=") for field in fields), path
    return reads


def test_every_file_tells_what_was_sequenced(bench, tmp_path):
    outputs = {"bam": True, "pod5": True, "side_files": True, "file_seconds": 20}
    client = bench(None, barcodes=[1, 1], aliases=["liver", "kidney"], **outputs).open().run(9)
    client.act("unblock", list(client.chunks))
    folder = Path(client.api.protocol.get_current_protocol_run().output_path)
    client.run(30).simulator.__exit__(None)
    reads = {read.read_id: read for read in client.position.reads(unfinished=True)}
    genes = {each.name: each.sequence for each in read_fasta(client.simulator.reference[0])}

    summary = {row["read_id"]: row for row in rows_of(folder, "sequencing_summary_*.txt")}
    assert summary.keys() == {key for key, read in reads.items() if read.samples_sequenced >= 2 * 3012}
    assert any(read.ejected for key, read in reads.items() if key not in summary)
    signals = {read.read_id: len(read.adc) for read in read_signals([folder / "pod5"])}
    assert signals == {key: reads[key].samples_sequenced for key in summary}
    assert all(row["end_reason"] == reads[key].end_reason for key, row in summary.items())

    called, speeds = fastq_reads(folder), []
    assert called.keys() == {key for key, row in summary.items() if int(row["sequence_length_template"])}
    aliases = {row["barcode"]: row["alias"] for row in rows_of(folder, "sample_sheet_*", ",")}
    assert aliases == {"barcode01": "liver", "barcode02": "kidney"}
    for read_id, (sequence, fields, path) in called.items():
        read = reads[read_id]
        assert sequence in genes[read.gene][-len(sequence) - 50 :]
        assert fields["barcode"] == read.barcode.replace("bc_", "barcode0")
        assert fields["barcode_alias"] == path.parent.name == aliases[fields["barcode"]]
        assert ("_pass_" in path.name) == (summary[read_id]["passes_filtering"] == "TRUE")
        speeds += [len(sequence) * 3012 / (read.samples_sequenced - read.tail_end)] * read.ejected
    assert np.median(speeds) == pytest.approx(70, rel=0.35)

    in_bam = {}
    for path in folder.rglob("*.bam"):
        with pysam.AlignmentFile(path, check_sq=False) as bam:
            (group,) = bam.header.to_dict()["RG"]
            for record in bam:
                assert record.get_tag("RG") == group["ID"] and not record.has_tag("BC")
                in_bam[record.query_name] = record.query_sequence, group["al"]
    assert in_bam == {key: (sequence, path.parent.name) for key, (sequence, _, path) in called.items()}

    side = tmp_path / "side_files"
    aligned, _ = label_reads([side / "SIM1-1" / "aligned.bam"], read_annotation(side / "transcripts.fa"))
    long = [key for key, (sequence, *_) in called.items() if len(sequence) > 200]
    assert len(long) > 30 and all(aligned[key].name == reads[key].gene for key in long)


def test_files_are_unfinished_until_their_time_and_the_summary_waits_for_the_catch_up(tmp_path):
    settings = SimulatorSettings(**STILL, kit="RNA004", bam=True, file_seconds=20, catch_up_seconds=5)
    with Simulator(settings, tmp_path) as sim:
        folder = sim.position.run_folder.path
        sim.advance(19)
        (fastq,), (bam,) = folder.glob("fastq_pass/*_0.fastq.gz"), folder.glob("bam_pass/*_0.bam")
        with pytest.raises(EOFError):
            gzip.decompress(fastq.read_bytes())
        with pytest.raises((OSError, ValueError)):
            pysam.AlignmentFile(bam, check_sq=False)
        sim.advance(1)
        early = fastq_reads(folder)
        assert early.keys() == {
            read.read_id for read in sim.position.reads() if read.samples_sequenced >= 6800
        }
        sim.position.stop_run()
        assert not list(folder.glob("*summary*.txt"))
        sim.advance(5)
        assert len(list(folder.glob("*summary*.txt"))) == 2
        assert fastq_reads(folder).keys() > early.keys()


def test_pore_scans_count_working_and_spare_pores(tmp_path, molecules):
    with Simulator(SimulatorSettings(**STILL, spare_pores=1, live_share=0.5), tmp_path, molecules) as sim:
        for _ in range(2):
            sim.position.lose_pores(range(1, 17))
            sim.position.scan_pores(1)
            sim.advance(20)
    scans = rows_of(tmp_path, "pore_scan_data_*.csv", ",")
    assert len(scans) == 3 * 16 * 2
    good = Counter(row["scan_number"] for row in scans if row["mux_scan_assessment"] == "single_pore")
    assert good == {"1": 16, "2": 8}
    summary = rows_of(tmp_path, "sequencing_summary_*")
    assert {row["mux"] for row in summary} == {"2"}
    assert "passes_filtering" not in summary[0]  # These molecules have no basecalls.


@pytest.mark.parametrize("name", ["tails_rna004.pod5", "barcoded_ecoli_rna002/ivt_1_16s-0.fast5"])
def test_a_replay_writes_the_real_basecalls_cut_where_a_read_was(tmp_path, data_dir, name):
    path = data_dir / "reads" / name
    with Simulator(SimulatorSettings(**STILL, replay=[path]), tmp_path) as sim:
        sim.advance(90)
    assert "RISER_REFERENCE" not in sim.environment
    called, reads = fastq_reads(tmp_path), sim.position.reads(unfinished=True)
    finished = sim.position.reads()
    whole = {read.source_read_id: called[read.read_id][0] for read in finished if read.read_id in called}
    assert len(whole) >= 0.9 * len({read.source_read_id for read in finished})
    if path.suffix == ".pod5":
        with pysam.AlignmentFile(path.with_suffix(".bam"), check_sq=False) as bam:
            real = {record.query_name: record.get_forward_sequence() for record in bam.fetch(until_eof=True)}
        assert whole.items() <= real.items()
    cut = [
        (called[read.read_id][0], whole[read.source_read_id])
        for read in reads
        if read.samples_sequenced < 0.8 * read.samples_total
        if read.read_id in called and read.source_read_id in whole
    ]
    assert cut and all(full.endswith(part) and len(part) < len(full) for part, full in cut)
