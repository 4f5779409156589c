"""The real basecalls of replayed reads, from BAM, FASTQ and FAST5 files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pysam

from riser_models.errors import InputError
from riser_models.io.alignment_files import primary_records
from riser_models.io.folders import FASTQ, find_files
from riser_models.signal_files import split_inputs
from riser_sim.molecules import Basecall

_SUFFIXES = (".bam", *FASTQ)


def basecalls_of_replay(signal_inputs: Sequence[Path], named: Sequence[Path]) -> dict[str, Basecall]:
    """By read id: those of the files named, or else those inside the signal files or beside them."""
    if named:
        paths = find_files(named, _SUFFIXES, "FASTQ or BAM")
    else:
        signal_files = {part.path: None for part in split_inputs(signal_inputs)}
        beside = (path.with_suffix(suffix) for suffix in reversed(_SUFFIXES) for path in signal_files)
        paths = [path for path in signal_files if path.suffix.lower() == ".fast5"]
        paths += filter(Path.is_file, beside)
    readers = {".bam": _from_bam, ".fast5": _from_fast5}
    return dict(pair for path in paths for pair in readers.get(path.suffix.lower(), _from_fastq)(path))


def _from_bam(path: Path) -> Iterator[tuple[str, Basecall]]:
    for record in primary_records([path], aligned=False):
        tags: dict[str, Any] = dict(record.get_tags())
        sequence, scores = record.get_forward_sequence(), record.get_forward_qualities()
        # Of a read that the basecaller split, the first piece is the molecule at the start of the signal.
        # Dorado's tags: sp is a piece's start, pi its parent read, ts the samples trimmed, mv the move table.
        if sequence and not tags.get("sp"):
            moves = np.asarray(tags.get("mv", [0]))
            yield (
                str(tags.get("pi", record.query_name)),
                _basecall(
                    sequence,
                    pysam.qualities_to_qualitystring(scores or []) or "",
                    tags.get("ts", 0) + int(moves[0]) * np.flatnonzero(moves[1:]),
                ),
            )


def _from_fastq(path: Path) -> Iterator[tuple[str, Basecall]]:
    try:
        with pysam.FastxFile(str(path)) as file:
            for record in file:
                yield str(record.name), _basecall(record.sequence or "", record.quality or "")
    except ValueError as error:
        raise InputError(f"{path} is truncated, damaged or not FASTQ: {error}") from error


def _from_fast5(path: Path) -> Iterator[tuple[str, Basecall]]:
    with h5py.File(path, "r", locking=False) as file:
        for read in [file] if "Analyses" in file else file.values():
            called = "Analyses/Basecall_1D_000/BaseCalled_template"
            if fastq := read.get(f"{called}/Fastq"):
                header, sequence, _, quality, *_ = fastq[()].decode().split("\n")
                try:
                    stride = read["Analyses/Basecall_1D_000/Summary/basecall_1d_template"].attrs[
                        "block_stride"
                    ]
                    first = read["Analyses/Segmentation_000/Summary/segmentation"].attrs[
                        "first_sample_template"
                    ]
                    base_samples = int(first) + int(stride) * np.flatnonzero(read[f"{called}/Move"])
                except KeyError:
                    base_samples = None
                yield header.split()[0][1:], _basecall(sequence, quality, base_samples)


def _basecall(sequence: str, quality: str, base_samples: np.ndarray | None = None) -> Basecall:
    """A move table is used only if it has a move for each base, which trimming may have undone."""
    usable = base_samples is not None and len(base_samples) == len(sequence)
    return Basecall(
        sequence.replace("U", "T"), quality, np.asarray(base_samples, np.int32) if usable else None
    )
