"""What MinKNOW and an aligner would leave after a run, made from the simulator's records.

Lengths, classes, times and pores are the run's own. Sequences are made up, and are not those of the signal.
"""

import csv
import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import pysam

from riser_models.io.outputs import whole_folder
from riser_models.io.tables import table_text
from riser_models.kits import Kit
from riser_sim.molecules import BLOCKED_PORE, OPEN_PORE, bases_in, transcript_start
from riser_sim.records import PoreScan, ReadRecord, Records

# MinKNOW writes only reads that last long enough to be classed as strands, so an early ejection leaves none.
# These are the shortest reads in real files.
SHORTEST_WRITTEN_SECONDS = {"RNA002": 2.0, "RNA004": 1.7}
SHORTEST_TRANSCRIPT_BASES = 500
MIN_ALIGNED_BASES = 40  # An aligner finds no place for less.
BATCH_READS = 4096
SUMMARY_COLUMNS = (
    *("parent_read_id", "read_id", "run_id", "channel", "mux", "start_time", "duration", "passes_filtering"),
    *("template_start", "template_duration", "sequence_length_template", "end_reason"),
)
SCAN_COLUMNS = (
    "channel",
    "well",
    "flow_cell_id",
    "mux_scan_assessment",
    "scan_number",
    "seconds_since_start_of_run",
)


class _Basecall(NamedTuple):
    read: ReadRecord
    trimmed_samples: int
    bases: int
    transcript_bases: int  # Of the shortest made-up transcript that holds the whole molecule.

    @property
    def transcript(self) -> str:
        return f"{quote(self.read.label, safe='')}_{self.transcript_bases}"


def write_side_files(folder: Path, records: Records, kit: Kit) -> None:
    """`transcripts.fa`, and a folder for each run on each position: SIM1-1, SIM1-2, ..."""
    runs: dict[tuple[str, str], list[PoreScan]] = defaultdict(list)
    for scan in records.pore_scans:
        runs[scan.position, scan.protocol_run_id].append(scan)
    transcripts = {
        call.transcript: call.transcript_bases for call in _basecalls(records, kit) if call.read.label
    }
    transcripts = dict(sorted(transcripts.items()))
    run_counts: Counter[str] = Counter()
    with whole_folder(folder) as staged:
        with (staged / "transcripts.fa").open("w") as fasta:
            for name, length in transcripts.items():
                fasta.write(
                    f">{name} gene={name} class={name.rpartition('_')[0]}\n{_sequence(name, length)}\n"
                )
        for (position, _), scans in runs.items():
            run_counts[position] += 1
            run_folder = staged / f"{quote(position, safe='')}-{run_counts[position]}"
            run_folder.mkdir()
            _write_scans(run_folder / "pore_scan_data.csv", scans)
            _write_reads(run_folder, _basecalls(records, kit), scans, transcripts)


def _basecalls(records: Records, kit: Kit) -> Iterator[_Basecall]:
    shortest_samples = SHORTEST_WRITTEN_SECONDS[kit.name] * kit.sample_rate_hz
    reads = (
        read
        for read in itertools.chain(records.reads, records.unfinished_reads)
        if read.label not in (OPEN_PORE, BLOCKED_PORE) and read.samples_sequenced >= shortest_samples
    )
    while batch := list(itertools.islice(reads, BATCH_READS)):
        sequenced, total, tail_end = np.array(
            [(read.samples_sequenced, read.samples_total, read.tail_end) for read in batch]
        ).T
        doublings = np.ceil(
            np.log2(np.maximum(bases_in(total, tail_end, kit) / SHORTEST_TRANSCRIPT_BASES, 1))
        )
        yield from map(
            _Basecall,
            batch,
            np.minimum(transcript_start(tail_end, kit), sequenced).tolist(),
            bases_in(sequenced, tail_end, kit).tolist(),
            (SHORTEST_TRANSCRIPT_BASES << doublings.astype(np.int64)).tolist(),
        )


@cache
def _sequence(name: str, length: int) -> str:
    return "".join(np.random.default_rng(zlib.crc32(name.encode())).choice(list("ACGT"), length))


def _write_scans(path: Path, scans: Sequence[PoreScan]) -> None:
    """The wells before the one in use are spent; those after it are the spares."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(SCAN_COLUMNS)
        for number, scan in enumerate(scans, 1):
            for channel, (in_use, live) in enumerate(zip(scan.well_in_use, scan.live, strict=True), 1):
                for well in range(1, scan.wells + 1):
                    state = "single_pore" if well > in_use or (well == in_use and live) else "zero"
                    writer.writerow((channel, well, scan.flow_cell_id, state, number, round(scan.seconds)))


def _write_reads(
    folder: Path, calls: Iterator[_Basecall], scans: Sequence[PoreScan], transcripts: dict[str, int]
) -> None:
    scans_of = {key: list(alike) for key, alike in itertools.groupby(scans, lambda scan: scan.acquisition_id)}
    header = {
        "HD": {"VN": "1.6", "SO": "unknown"},
        "SQ": [{"SN": name, "LN": length} for name, length in transcripts.items()],
        "RG": [
            {"ID": key, "PU": scans[0].flow_cell_id, "PL": "ONT", "DS": f"runid={key}"} for key in scans_of
        ],
        "CO": ["Simulated: the sequences are made up."],
    }
    with (
        (folder / "sequencing_summary.txt").open("w") as summary,
        pysam.AlignmentFile(str(folder / "aligned.bam"), "wb", header=header) as bam,
    ):
        summary.write(table_text([SUMMARY_COLUMNS]))
        for call in calls:
            if earlier := scans_of.get(call.read.acquisition_id):
                scan = next(scan for scan in reversed(earlier) if scan.sample <= call.read.start_sample)
                summary.write(table_text([_summary_row(call, scan)]))
                if call.bases:
                    bam.write(_alignment(call, scan, bam.header))


def _summary_row(call: _Basecall, scan: PoreScan) -> tuple[object, ...]:
    read = call.read
    start, duration, trimmed = (
        samples / scan.sample_rate_hz
        for samples in (read.start_sample, read.samples_sequenced, call.trimmed_samples)
    )
    return (
        *(read.read_id, read.read_id, read.acquisition_id, read.channel, scan.well_in_use[read.channel - 1]),
        *(f"{start:.6f}", f"{duration:.6f}", "TRUE" if call.bases else "FALSE"),
        *(f"{start + trimmed:.6f}", f"{duration - trimmed:.6f}", call.bases, read.end_reason),
    )


def _alignment(call: _Basecall, scan: PoreScan, header: pysam.AlignmentHeader) -> pysam.AlignedSegment:
    """RNA enters 3' end first, so a read that was cut short covers that end alone."""
    read, record = call.read, pysam.AlignedSegment(header)
    record.query_name = read.read_id
    record.query_sequence = _sequence(call.transcript, call.transcript_bases)[-call.bases :]
    if read.label and call.bases >= MIN_ALIGNED_BASES:
        record.reference_name = call.transcript
        record.reference_start = call.transcript_bases - call.bases
        record.cigartuples = [(pysam.CMATCH, call.bases)]
        record.mapping_quality = 60
    else:
        record.is_unmapped = True
    record.set_tags(
        [
            ("du", read.samples_sequenced / scan.sample_rate_hz),
            ("ns", read.samples_sequenced),
            ("ts", call.trimmed_samples),
            ("mx", int(scan.well_in_use[read.channel - 1])),
            ("ch", read.channel),
            ("RG", read.acquisition_id),
        ]
    )
    return record
