"""Reads nucleotide FASTA."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.folders import FASTA, find_files
from riser_models.io.text_files import open_text

_AMBIGUOUS = "RYSWKMBDHVX"
# Alignment gaps, and the spaces and position numbers of sequence pasted from GenBank, are dropped.
_TO_ACGTN = str.maketrans("U" + _AMBIGUOUS, "T" + "N" * len(_AMBIGUOUS), "-.0123456789 \t\n\xa0")
_NOT_A_BASE = re.compile("[^ACGTN]")


@dataclass(frozen=True)
class FastaRecord:
    name: str
    description: str  # The rest of the header line.
    sequence: str  # Upper-case A, C, G, T and N.


def read_fasta(path: Path) -> Iterator[FastaRecord]:
    """The records of a file, or of all under a folder."""
    for file in find_files([path], FASTA, "FASTA") if path.is_dir() else [path]:
        with open_text(file) as text:
            yield from parse_fasta(text, str(file))


def parse_fasta(text: Iterable[str], source: str) -> Iterator[FastaRecord]:
    """The records that have a base other than N. Text with none is an error."""
    usable = False
    for line_number, header, lines in _entries(text, source):
        name, description = [*header.split(maxsplit=1), "", ""][:2]
        sequence = "".join(lines).upper().translate(_TO_ACGTN)
        if stray := _NOT_A_BASE.search(sequence):
            raise InputError(
                f"{source}: record {name!r} (line {line_number}) has {stray[0]!r}, which is no nucleotide"
            )
        if sequence.strip("N"):
            usable = True
            yield FastaRecord(name, description, sequence)
    if not usable:
        raise InputError(f"{source} has no usable sequence: no record has an A, C, G, T or U")


def _entries(text: Iterable[str], source: str) -> Iterator[tuple[int, str, list[str]]]:
    entry: tuple[int, str, list[str]] | None = None
    for number, line in enumerate(map(str.strip, text), 1):
        if line.startswith(">"):
            if entry:
                yield entry
            entry = number, line[1:], []
        elif line and not line.startswith((";", "#")):
            if entry is None:
                raise InputError(f"{source} is not FASTA: line {number} comes before any '>' header")
            entry[2].append(line)
    if entry:
        yield entry
