"""Finds the input files in folders, such as a MinKNOW run's."""

import os
from collections.abc import Sequence
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.skipping import skip


def _gzipped_too(*suffixes: str) -> tuple[str, ...]:
    return *suffixes, *(f"{suffix}.gz" for suffix in suffixes)


POD5 = (".pod5",)
ALIGNMENTS = (".bam", ".ubam", ".cram", *_gzipped_too(".sam"))
FASTQ = _gzipped_too(".fastq", ".fq")
FASTA = _gzipped_too(".fasta", ".fa", ".fna")
GENE_MODELS = _gzipped_too(".gtf", ".gff3", ".gff")
BED = _gzipped_too(".bed")
TABLES = _gzipped_too(".tsv", ".csv", ".txt")


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def find_files(
    inputs: Sequence[Path], suffixes: tuple[str, ...], formats: str, any_name: bool = False
) -> list[Path]:
    """The files named, and those under the folders named, each once. `formats` is for messages.

    With `any_name`, a file that is named needs none of the suffixes, and may be a pipe.
    """
    found: dict[Path, Path] = {}
    for path in inputs:
        files = [path]
        if path.is_dir():
            if not (files := files_under(path, suffixes)):
                raise InputError(f"no {formats} files under {path}")
        elif not path.exists():
            raise InputError(f"{path} does not exist")
        elif not (any_name or has_suffix(path, suffixes)):
            raise InputError(f"{path} is not a {formats} file, going by its name")
        for file in files:
            found.setdefault(Path(os.path.realpath(file)), file)
    return list(found.values())


def files_under(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes at any depth, sorted. Links are followed, but each folder only once."""

    def skip_folder(error: OSError) -> None:
        skip(InputError(f"cannot read the folder {error.filename}: {error.strerror}"))

    found: list[Path] = []
    entered = set()
    for parent, folders, names in os.walk(folder, onerror=skip_folder, followlinks=True):
        entered.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not _is_scratch(name) and os.path.realpath(Path(parent, name)) not in entered
        ]
        found += (Path(parent, name) for name in names if not _is_scratch(name))
    return sorted(path for path in found if has_suffix(path, suffixes))


def _is_scratch(name: str) -> bool:
    """True for what is still being written, macOS's `._` companions and Excel's `~$` lock files."""
    return name.startswith((".", "~$")) or ".tmp." in f"{name.lower()}."
