"""`riser classify`, `demux` and `split`: time on two cores against one, and peak memory at two sizes."""

import gzip
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from riser_tools.bench.harness import BARCODES, Row, Workbench, cost_of, numbered_id

FILE_READS, FILES = 5000, 10
READ_BASES = 1000
MIN_SPEED_UP, MAX_MEMORY_GROWTH = 1.8, 1.2


def rows(bench: Workbench) -> Iterator[Row]:
    reads = bench.size(FILE_READS, 100)

    def classify(files: int) -> list[object]:
        return ["classify", _run_folder(bench, files, reads), "--target", "coding"]

    def demux(files: int) -> list[object]:
        return ["demux", _run_folder(bench, files, reads, synthetic=True), "--model", "synthetic4-rna002"]

    def split(files: int) -> list[object]:
        fastq, calls = _basecalled(bench.scratch, files * reads)
        return ["split", fastq, "--calls", calls]

    for what, arguments_for, min_speed_up in (
        (f"classify ({bench.signal})", classify, MIN_SPEED_UP),
        ("demux (synthetic)", demux, MIN_SPEED_UP),
        ("split of gzipped FASTQ (synthetic)", split, 0),
    ):
        costs = []
        for files, threads in (1, 2), (FILES, 2), (FILES, 1):
            with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
                options = "--threads", threads, "-o", Path(folder, "output")
                costs.append(cost_of("riser", *arguments_for(files), *options))
        small, two_cores, one_core = costs
        speed_up = one_core.wall_seconds / two_cores.wall_seconds
        growth = two_cores.peak_megabytes / small.peak_megabytes
        yield Row(
            f"{what}, {FILES * reads:,} reads on 2 cores",
            f"{two_cores.wall_seconds:.1f} s, {two_cores.peak_megabytes:.0f} MB",
            f"{one_core.wall_seconds:.1f} s on one core; {small.peak_megabytes:.0f} MB for {reads:,} reads",
            f"{speed_up:.2f}x the speed, {growth:.2f}x the memory",
            f"{min_speed_up}x the speed, " * bool(min_speed_up) + f"at most {MAX_MEMORY_GROWTH}x the memory",
            speed_up >= min_speed_up and growth <= MAX_MEMORY_GROWTH,
        )


def _run_folder(bench: Workbench, files: int, reads: int, synthetic: bool = False) -> Path:
    """A folder of files of `reads` reads each, as MinKNOW writes."""
    folder = bench.scratch / f"run-{files}-{synthetic}"
    if not folder.exists():
        folder.mkdir()
        for number in range(files):
            (folder / f"{number}.pod5").hardlink_to(bench.pod5(reads, synthetic, first_id=number * reads))
    return folder


def _basecalled(folder: Path, reads: int) -> tuple[Path, Path]:
    """A gzipped FASTQ of random reads, and a table of their barcodes."""
    fastq, calls = folder / f"{reads}.fastq.gz", folder / f"{reads}.tsv"
    if fastq.exists():
        return fastq, calls
    random = np.random.default_rng(0)
    letters = np.frombuffer(b"ACGU", np.uint8)
    with gzip.open(fastq, "wb", compresslevel=1) as records, calls.open("w") as table:
        table.write("read_id\tbarcode\n")
        for number in range(reads):
            bases = letters[random.integers(0, 4, READ_BASES)].tobytes()
            qualities = random.integers(35, 70, READ_BASES, np.uint8).tobytes()
            records.write(b"@%b\n%b\n+\n%b\n" % (numbered_id(number).encode(), bases, qualities))
            table.write(f"{numbered_id(number)}\t{BARCODES[number % len(BARCODES)]}\n")
    return fastq, calls
