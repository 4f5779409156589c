"""The options that name a target by class, gene or sequence, for the commands that work on recorded reads."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from riser_models.bundle import Bundle
from riser_models.errors import InputError, first_few
from riser_models.inference.targets import Target
from riser_models.io.folders import BED, FASTA, find_files
from riser_models.io.progress import busy
from riser_models.io.tables import find_tables
from riser_models.io.text_files import open_text
from riser_models.reference import target_files
from riser_models.reference.catalogue import Reference
from riser_models.reference.index import open_reference, reference_files
from riser_models.reference.sheets import MAX_TEXT_CHARACTERS
from riser_models.reference.targets import TargetParts, split_names
from riser_models.sequences import SequenceSet
from riser_tools.commands.options import Several


def add_reference(parser: ArgumentParser, purpose: str) -> None:
    help = f"{purpose}: transcript FASTA files, or a genome with its GTF or GFF3"
    parser.add_argument("--reference", action=Several, type=Path, default=[], metavar="FILE", help=help)


def add_target(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", action=Several, default=[], metavar="NAME", help="classes, or genes of the reference")
    add("--genes", type=Path, metavar="FILE", help="a list of genes of the reference")
    add("--bed", type=Path, metavar="FILE", help="regions, whose genes are the target; needs a GTF or GFF3")
    add(
        "--fasta", action=Several, type=Path, default=[], metavar="FILE", help="sequences; needs no reference"
    )
    add_reference(parser, "where genes are looked up")


def reference_of(arguments: Namespace) -> Reference | None:
    if not arguments.reference:
        return None
    with busy("Opening the reference, which is indexed the first time"):
        return open_reference(arguments.reference)


class NamedTarget:
    """What the options of `add_target` name. The files are read at once, so that mistakes show early."""

    def __init__(self, arguments: Namespace) -> None:
        if not (arguments.target or arguments.genes or arguments.bed or arguments.fasta):
            raise InputError("name a target with --target, --genes, --bed or --fasta")
        self._names = arguments.target
        self._reference_files = reference_files(arguments.reference)
        self._reference = reference = reference_of(arguments)
        self._from_files = SequenceSet()
        self._parts: dict[str, TargetParts] = {}
        for path in find_files(arguments.fasta, FASTA, "FASTA", any_name=True):
            self._from_files |= target_files.parse_fasta_target(read_target_file(path), str(path))
        if not reference:
            if arguments.genes or arguments.bed:
                raise InputError("--genes and --bed need --reference, in which to look the genes up")
            return
        self._from_files = reference.mask_repeats(self._from_files)
        for path in find_tables([arguments.genes] if arguments.genes else []):
            self._from_files |= reference.select(
                target_files.parse_gene_list(read_target_file(path), str(path), reference.knows)
            )
        for path in find_files([arguments.bed] if arguments.bed else [], BED, "BED", any_name=True):
            self._from_files |= reference.select(
                reference.genes_in(target_files.parse_bed(read_target_file(path), str(path)))
            )

    @property
    def fingerprint(self) -> object:
        """Changes if one of the files does, so that interrupted work is not resumed with another target."""
        return self._from_files.digest, [path.stat().st_mtime_ns for path in self._reference_files]

    def parts(self, bundle: Bundle) -> TargetParts:
        """The target, divided into the classes that this model calls and the sequences that are matched."""
        if (name := bundle.manifest.name) not in self._parts:
            parts = split_names(bundle.manifest, self._names, self._reference)
            self._parts[name] = replace(parts, sequences=parts.sequences | self._from_files)
        return self._parts[name]

    def resolve(self, bundle: Bundle, preset: str, threshold: float | None, spare_other: bool) -> Target:
        parts, index = self.parts(bundle), None
        if parts.sequences:
            from riser_models.inference.matching.index import TargetIndex  # This loads numba.

            index = TargetIndex(parts.sequences, parts.others)
            if (genes := index.unmatchable_genes) and not parts.others:
                print(f"Too short or too repetitive to be matched: {first_few(genes)}.", file=sys.stderr)
        return bundle.target(parts.classes, preset, threshold, spare_other, index)


def read_target_file(path: Path) -> str:
    with open_text(path) as file:
        return file.read(MAX_TEXT_CHARACTERS + 1)  # One over, so that the parser refuses a longer file.
