"""Looks up which gene each transcript, and each stretch of a genome, belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.fasta import read_fasta
from riser_models.io.folders import FASTA, GENE_MODELS, find_files, has_suffix
from riser_models.labelling.exons import ExonIndex, Span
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
from riser_models.labelling.genes import Gene, plain_chromosome

Strand = tuple[str, str]  # A chromosome, and + or -.


@dataclass(frozen=True)
class Annotation:
    path: Path
    transcripts: Mapping[str, Gene]
    strands: Mapping[Strand, ExonIndex]

    def transcript(self, reference: str) -> Gene | None:
        return self.transcripts.get(plain_id(reference))

    def exons(self, reference: str, strand: str) -> ExonIndex | None:
        return self.strands.get((plain_chromosome(reference), strand))


def read_annotation(path: Path) -> Annotation:
    """A GTF, a GFF3 or a transcript FASTA, or a folder of them."""
    files = find_files([path], GENE_MODELS + FASTA, "GTF, GFF3 or FASTA", any_name=True)
    # FASTA that lies beside gene models is likely to be the genome, which describes no transcript.
    files = [file for file in files if has_suffix(file, GENE_MODELS)] or files
    transcripts: dict[str, Gene] = {}
    exons: dict[Strand, dict[Gene, set[Span]]] = defaultdict(lambda: defaultdict(set))
    for isoform in (one for file in files for one in _isoforms(file)):
        if isoform.rna_class or isoform.gene_biotype:
            gene = Gene(isoform.symbol, isoform.rna_class)
            transcripts |= {plain_id(name): gene for name in (isoform.id, *isoform.aliases)}
            if isoform.exons:
                exons[plain_chromosome(isoform.chromosome), isoform.strand][gene].update(isoform.exons)
    if not transcripts:
        raise InputError(
            f"{path} gives no biotypes: it must be a GTF, GFF3 or transcript FASTA of GENCODE, Ensembl or "
            "RefSeq, or a FASTA with class=NAME in its headers"
        )
    return Annotation(
        path, transcripts, {strand: ExonIndex(genes.items()) for strand, genes in exons.items()}
    )


def _isoforms(path: Path) -> Iterable[Isoform]:
    if not is_fasta(path):
        return read_gene_models(path)
    isoforms: list[Isoform] = []
    for record in read_fasta(path):
        isoforms += genes_of_mtdna(record) if is_mtdna(record) else [read_header(record)]
    assign_classes(isoforms)
    return isoforms
