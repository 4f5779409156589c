"""What a user would make of each run's folder afterwards: its reads, aligned to the reference."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import mappy
import pysam

from riser_models.io.outputs import whole_folder
from riser_models.reference.index import open_reference
from riser_models.sequences import decode

TRANSCRIPTS_FILE = "transcripts.fa"


def is_side_files_folder(folder: Path) -> bool:
    """Whether `write_side_files` made it, as opposed to a user who chose the same name."""
    return (folder / TRANSCRIPTS_FILE).is_file()


def write_side_files(folder: Path, run_folders: Sequence[Path], reference: Sequence[Path]) -> None:
    """`transcripts.fa`, and a folder for each run on each position: SIM1-1, SIM1-2, ..."""
    run_counts: Counter[str] = Counter()
    with whole_folder(folder) as staged, tempfile.TemporaryDirectory() as cache:
        lengths = {}
        with (staged / TRANSCRIPTS_FILE).open("w", encoding="utf-8") as fasta:
            for each in open_reference(reference, Path(cache)).transcripts() if reference else ():
                fasta.write(f">{each.id} gene={each.gene} class={each.rna_class}\n{decode(each.bases)}\n")
                lengths[each.id] = len(each.bases)
        aligner = mappy.Aligner(fasta.name, preset="map-ont") if lengths else None
        for run in run_folders:
            (final,) = run.glob("final_summary_*")
            summary = dict(line.split("=", 1) for line in final.read_text("utf-8").splitlines())
            run_counts[summary["position"]] += 1
            copy = staged / f"{summary['position']}-{run_counts[summary['position']]}"
            copy.mkdir()
            shutil.copy(run / summary["sequencing_summary_file"], copy / "sequencing_summary.txt")
            shutil.copy(next(run.glob("other_reports/pore_scan_data_*")), copy / "pore_scan_data.csv")
            if aligner:
                header = pysam.AlignmentHeader.from_references(list(lengths), list(lengths.values()))
                with pysam.AlignmentFile(str(copy / "aligned.bam"), "wb", header=header) as bam:
                    for path in sorted(run.rglob("*.fastq.gz")):
                        for read_id, sequence, _ in mappy.fastx_read(str(path)):
                            bam.write(_alignment(read_id, sequence.replace("U", "T"), aligner, header))


def _alignment(
    read_id: str, sequence: str, aligner: mappy.Aligner, header: pysam.AlignmentHeader
) -> pysam.AlignedSegment:
    record = pysam.AlignedSegment(header)
    record.query_name, record.query_sequence = read_id, sequence
    if hit := next((hit for hit in aligner.map(sequence) if hit.strand > 0), None):
        record.reference_name, record.reference_start, record.mapping_quality = hit.ctg, hit.r_st, hit.mapq
        cigar = [(hit.q_st, pysam.CSOFT_CLIP), *hit.cigar, (len(sequence) - hit.q_en, pysam.CSOFT_CLIP)]
        record.cigartuples = [(operation, length) for length, operation in cigar if length]
    else:
        record.is_unmapped = True
    return record
