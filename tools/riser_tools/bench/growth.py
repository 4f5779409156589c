"""`label`, `export`, `report`, `forecast` and `train`, each at its usual size and at ten times it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import pysam

from riser_tools.bench.harness import Row, Workbench, cost_of, numbered_id, tenfold_row
from riser_tools.reporting.fabrication import fabricate_journal

TRANSCRIPTS, TRANSCRIPT_BASES = 2000, 1000
# A MinION run, the reads that a forecast draws by default, and a small labelled set.
RUN_READS, FORECAST_READS, TRAINING_READS = 1_000_000, 2000, 1000


def rows(bench: Workbench) -> Iterator[Row]:
    @cache
    def journal(reads: int) -> Path:
        return fabricate_journal(bench.scratch / f"state-{reads}", reads)

    def export(format_name: str) -> Callable[[int], Sequence[object]]:
        return lambda reads: ["riserctl", "export", "--journal", journal(reads), "--format", format_name]

    def report(reads: int) -> Sequence[object]:
        return ["riser", "report", journal(reads).parent]

    def label(reads: int) -> Sequence[object]:
        bam, fasta = _aligned(bench.scratch, reads)
        return ["riser", "label", bam, "--annotation", fasta]

    def forecast(reads: int) -> Sequence[object]:
        sample = "--composition", "mRNA=80,mt_rRNA=20", "--reads", reads, "--hours", bench.size(24, 1)
        return ["riser", "forecast", *sample, "--target", "coding"]

    def train(reads: int) -> Sequence[object]:
        material = "--reads", bench.pod5(reads, synthetic=True), "--labels", _labelled(bench, reads)
        return ["riser", "train", *material, *bench.size([], ["--steps", "2"])]

    run_reads = bench.size(RUN_READS, 200)
    for what, arguments, size, suffix in (
        ("label, {:,} made-up alignments", label, run_reads, ".tsv"),
        ("export as CSV, {:,} made-up reads", export("csv"), run_reads, ".csv"),
        ("export as Parquet, {:,} made-up reads", export("parquet"), run_reads, ".parquet"),
        ("report, {:,} made-up reads", report, run_reads, ".html"),
        ("forecast, {:,} synthetic reads", forecast, bench.size(FORECAST_READS, 50), ""),
        ("train, {:,} synthetic reads", train, bench.size(TRAINING_READS, 100), ""),
    ):
        with tempfile.TemporaryDirectory(dir=bench.scratch) as outputs:
            usual, large = (
                cost_of(*arguments(count), "-o", Path(outputs, f"{count}{suffix}"))  # type: ignore[arg-type]
                for count in (size, 10 * size)
            )
        yield tenfold_row(what.format(10 * size), usual, large)


def _aligned(folder: Path, reads: int) -> tuple[Path, Path]:
    bam, fasta = folder / f"{reads}.bam", folder / "transcripts.fa"
    names, bases = [f"t{number}" for number in range(TRANSCRIPTS)], "ACGT" * (TRANSCRIPT_BASES // 4)
    classes = ("mRNA", "ncRNA") * (TRANSCRIPTS // 2)
    fasta.write_text(
        "".join(
            f">{name} gene={name} class={leaf}\n{bases}\n" for name, leaf in zip(names, classes, strict=True)
        )
    )
    header = pysam.AlignmentHeader.from_references(names, [len(bases)] * len(names))
    record = pysam.AlignedSegment.fromstring(f"r\t0\tt0\t1\t60\t{len(bases)}M\t*\t0\t0\t{bases}\t*", header)
    with pysam.AlignmentFile(str(bam), "wb", header=header) as file:
        for number in range(reads):
            record.query_name, record.reference_id = numbered_id(number), number % TRANSCRIPTS
            file.write(record)
    return bam, fasta


def _labelled(bench: Workbench, reads: int) -> Path:
    """Two classes of equal size. What they mean does not change what training costs."""
    path = bench.scratch / f"labels-{reads}.tsv"
    lines = (f"{numbered_id(number)}\t{'ab'[number % 2]}\n" for number in range(reads))
    path.write_text("read_id\tclass\n" + "".join(lines))
    return path
