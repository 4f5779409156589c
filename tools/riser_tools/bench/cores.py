"""`riser classify`, `demux` and `split`: two cores against one, memory at two sizes, and resuming."""

import gzip
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pysam

from riser_tools.bench.harness import BARCODES, Cost, Row, Workbench, cost_of, numbered_id

READS, LARGE_FILES = 10_000, 10
READ_BASES = 1000
SPEED_GOAL, MEMORY_GOAL = 1.8, 1.2
INTERRUPT_AFTER_SHARE = 0.6


def rows(bench: Workbench) -> Iterator[Row]:
    reads = bench.size(READS, 100)

    def classify(files: int) -> list[object]:
        return ["classify", _copies(bench.pod5(reads), files), "--target", "coding"]

    def demux(files: int) -> list[object]:
        return ["demux", _copies(bench.pod5(reads, synthetic=True), files), "--model", "synthetic4-rna002"]

    def split(files: int) -> list[object]:
        fastq, calls = _basecalled(bench.scratch, files * reads)
        return ["split", fastq, "--calls", calls]

    def split_bam(files: int) -> list[object]:
        fastq, calls = _basecalled(bench.scratch, files * reads)
        bam = str(fastq.with_suffix(".bam"))
        pysam.samtools.fqimport("-0", str(fastq), "-O", "bam,level=1", "-o", bam, catch_stdout=False)
        return ["split", bam, "--calls", calls]

    yield from _rows(bench, f"classify ({bench.signal})", classify, reads)
    yield from _rows(bench, "demux (synthetic)", demux, reads)
    yield from _rows(bench, "split of gzipped FASTQ (synthetic)", split, reads)
    yield from _rows(bench, "split of BAM (synthetic)", split_bam, reads)


def _rows(
    bench: Workbench, what: str, arguments_for: Callable[[int], Sequence[object]], reads: int
) -> Iterator[Row]:
    """Speed is taken at the larger size, since the smaller is over in a moment."""
    folder = bench.scratch / what
    arguments = {files: arguments_for(files) for files in (1, LARGE_FILES)}

    def run(files: int, threads: int, output: str, stop_after: float = 0) -> Cost:
        options = "--threads", threads, "-o", folder / output
        return cost_of("riser", *arguments[files], *options, interrupt_after_seconds=stop_after)

    on_two = {files: run(files, 2, f"two-{files}") for files in arguments}
    one, two = run(LARGE_FILES, 1, "one"), on_two[LARGE_FILES]
    speed = one.wall_seconds / two.wall_seconds
    figures = f"{two.wall_seconds:.1f} s", f"{one.wall_seconds:.1f} s on one", f"{speed:.2f}x"
    yield Row(
        f"{what}, {LARGE_FILES * reads:,} reads on 2 cores", *figures, f"{SPEED_GOAL}x", speed >= SPEED_GOAL
    )

    small, large = on_two[1].peak_megabytes, on_two[LARGE_FILES].peak_megabytes
    yield Row(
        f"{what}, {LARGE_FILES * reads:,} reads, largest process",
        f"{large:.0f} MB",
        f"{small:.0f} MB for {reads:,}",
        f"{large / small:.2f}x",
        f"flat: {MEMORY_GOAL}x at most",
        large <= MEMORY_GOAL * small,
    )

    if run(LARGE_FILES, 2, "resumed", INTERRUPT_AFTER_SHARE * two.wall_seconds).succeeded:
        return  # It was over before it could be interrupted.
    rest = run(LARGE_FILES, 2, "resumed")
    same = _contents(folder / "resumed") == _contents(folder / "one")
    yield Row(
        f"{what}, run again after a stop at {INTERRUPT_AFTER_SHARE:.0%} of its time",
        f"{rest.cpu_seconds:.1f} s of CPU",
        f"{two.cpu_seconds:.1f} s from the start",
        f"{'the same' if same else 'different'} output",
        "resumes",
        same and rest.cpu_seconds < 0.9 * two.cpu_seconds,
    )
    shutil.rmtree(folder)


def _contents(path: Path) -> object:
    return {one.name: one.read_bytes() for one in path.iterdir()} if path.is_dir() else path.read_bytes()


def _copies(path: Path, count: int) -> Path:
    """A folder of files, as MinKNOW writes. They are links, since 100,000 reads take over 4 GB."""
    folder = path.with_name(f"{path.stem}-x{count}")
    if not folder.exists():
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.pod5").hardlink_to(path)
    return folder


def _basecalled(folder: Path, reads: int) -> tuple[Path, Path]:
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
