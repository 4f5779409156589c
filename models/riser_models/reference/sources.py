"""Reads the transcripts of a reference's files, splicing them from the genome where need be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from riser_models.errors import InputError
from riser_models.io.fasta import FastaRecord, read_fasta
from riser_models.labelling.gene_models import (
    Isoform,
    assign_classes,
    genes_of_mtdna,
    is_fasta,
    is_mtdna,
    plain_id,
    read_gene_models,
    read_header,
)
from riser_models.labelling.genes import plain_chromosome
from riser_models.sequences import Codes, encode, reverse_complement, without_tail

MAX_TRANSCRIPT_BASES = 1_000_000
# An animal's mtDNA is transcribed whole, from both strands. The larger ones of fungi and plants are not.
MAX_WHOLE_MTDNA_BASES = 20_000
WHOLE_MTDNA = "chrM"


@dataclass(frozen=True, slots=True)
class Stored:
    """A transcript, and where its bases were written."""

    isoform: Isoform
    start: int
    stop: int


def write_transcripts(sources: Sequence[Path], file: BinaryIO) -> list[Stored]:
    """Append the bases of each transcript to `file`, without its poly(A) tail, and return their places."""
    fastas = [path for path in sources if is_fasta(path)]
    annotations = [path for path in sources if path not in fastas]
    models = [isoform for path in annotations for isoform in _gene_models(path)]
    if not fastas:
        raise InputError(f"{annotations[0]} holds no sequences; give the genome's FASTA file with it")
    reader = _Reader(models)
    stored: list[Stored] = []
    for path in fastas:
        of_file = []
        for isoform, whole in reader.transcripts(path):
            if len(bases := without_tail(whole)):
                of_file.append(Stored(isoform, file.tell(), file.tell() + len(bases)))
                file.write(bases.tobytes())
        # The other records of a genome are scaffolds without genes, unless their header says otherwise.
        is_genome = path in reader.genomes
        stored += [each for each in of_file if not is_genome or _is_transcript(each.isoform)]
    if models and not reader.uses_annotation:
        raise InputError(
            f"{annotations[0]} does not fit {fastas[0]}: no record there has the name of one of its "
            f"chromosomes, such as {models[0].chromosome}, or transcripts, such as {models[0].id}"
        )
    if not stored:
        raise InputError(f"{fastas[0]} has no sequence but poly(A)")
    assign_classes(each.isoform for each in stored)
    return stored


def is_whole_mtdna(isoform: Isoform) -> bool:
    return isoform.gene_biotype == "mtDNA"


def _is_transcript(isoform: Isoform) -> bool:
    return bool(isoform.exons or isoform.rna_class or isoform.biotype or isoform.gene_biotype)


def _gene_models(path: Path) -> list[Isoform]:
    if isoforms := read_gene_models(path):
        return isoforms
    raise InputError(f"{path} has no transcripts: it must be FASTA, or a GTF or GFF3 with exons")


class _Reader:
    """Pairs FASTA records with the gene models, each of which is used once."""

    def __init__(self, models: Sequence[Isoform]) -> None:
        self.genomes: set[Path] = set()
        self.uses_annotation = False
        self._by_id = {plain_id(model.id): model for model in reversed(models)}
        self._by_chromosome: dict[str, list[Isoform]] = defaultdict(list)
        for model in models:
            self._by_chromosome[model.chromosome].append(model)
        self._spellings = {plain_chromosome(name): name for name in self._by_chromosome}

    def transcripts(self, path: Path) -> Iterator[tuple[Isoform, Codes]]:
        too_long = None
        for record in read_fasta(path):
            models = self._by_chromosome.pop(record.name, None) or self._by_chromosome.pop(
                self._spellings.get(plain_chromosome(record.name), ""), []
            )
            # A chrM among transcripts does not make their file a genome.
            mtdna = is_mtdna(record) or any(model.in_mtdna for model in models)
            if models and not mtdna:
                self.genomes.add(path)
            self.uses_annotation |= bool(models)
            if mtdna and (not models or len(record.sequence) <= MAX_WHOLE_MTDNA_BASES):
                yield from mtdna_strands(record)
            if models or mtdna:
                for model in models or genes_of_mtdna(record):
                    yield model, _spliced(path, record, model)
            elif len(record.sequence) > MAX_TRANSCRIPT_BASES:
                too_long = too_long or record.name
                if not self._by_id:
                    break
            else:
                header = read_header(record)
                annotated = self._by_id.get(plain_id(header.id))
                self.uses_annotation |= bool(annotated)
                yield annotated or header, encode(record.sequence)
        if too_long and path not in self.genomes:
            advice = "the annotation has no gene on it" if self._by_id else "give its GTF or GFF3 file too"
            raise InputError(
                f"{path} looks like a genome, since {too_long} has over {MAX_TRANSCRIPT_BASES:,} bases; "
                + advice
            )


def mtdna_strands(record: FastaRecord) -> Iterator[tuple[Isoform, Codes]]:
    bases = encode(record.sequence)
    for strand, codes in ("+", bases), ("-", reverse_complement(bases)):
        yield Isoform(f"{WHOLE_MTDNA}({strand})", WHOLE_MTDNA, "", "mtDNA", gene_aliases=[record.name]), codes


def _spliced(path: Path, record: FastaRecord, model: Isoform) -> Codes:
    length, (last_start, last_end) = len(record.sequence), model.exons[-1]
    # On a circular chromosome, a gene may run on past the end, into the start.
    if last_start >= length or last_end > 2 * length:
        raise InputError(
            f"{path} and its annotation are of different assemblies: {model.id} reaches base "
            f"{last_end:,} of {record.name}, which has {length:,}"
        )
    exons = "".join(record.sequence[start:end] for start, end in model.exons)
    bases = encode(exons + record.sequence[: max(last_end - length, 0)])
    return reverse_complement(bases) if model.strand == "-" else bases
