"""Reads which gene each transcript, and each stretch of a genome, belongs to."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.inference.manifest import OTHER
from riser_models.io.fasta import FastaRecord, read_fasta
from riser_models.io.text_files import open_text
from riser_models.labelling.exons import ExonIndex, Span
from riser_models.labelling.genes import (
    CODING_LEAVES,
    HUMAN_MTDNA_GENES,
    HUMAN_MTDNA_LENGTH,
    Gene,
    gene_of_biotype,
    plain_chromosome,
)

MAX_EXON_BASES = 10_000_000
_GTF_ATTRIBUTE = re.compile(r'(\w+) "([^"]*)"')
_GTF_TRANSCRIPT = re.compile(r'\btranscript_id "([^"]*)"')
_HEADER_FIELD = re.compile(r"(?<!\S)(\w+)[=:](\S+)")

Strand = tuple[str, str]  # A chromosome, and + or -.
Exons = dict[Strand, dict[Gene, set[Span]]]


@dataclass(frozen=True)
class Annotation:
    path: Path
    transcripts: Mapping[str, Gene]
    strands: Mapping[Strand, ExonIndex]

    def transcript(self, reference: str) -> Gene | None:
        return self.transcripts.get(_transcript_key(reference))

    def exons(self, reference: str, strand: str) -> ExonIndex | None:
        return self.strands.get((plain_chromosome(reference), strand))


def read_annotation(path: Path) -> Annotation:
    """A GTF or a FASTA, going by its first line that is no comment."""
    with open_text(path) as text:
        first = next((line for line in map(str.strip, text) if line and line[0] not in "#;"), "")
    exons: Exons = defaultdict(lambda: defaultdict(set))
    transcripts = _read_headers(path, exons) if first.startswith(">") else _read_gtf(path, exons)
    if not transcripts and not exons:
        raise InputError(
            f"{path} gives no biotypes: it must be a GENCODE or Ensembl GTF or transcript FASTA, "
            "or a FASTA with class=NAME in its headers"
        )
    return Annotation(
        path, transcripts, {strand: ExonIndex(genes.items()) for strand, genes in exons.items()}
    )


def _transcript_key(name: str) -> str:
    """GENCODE's FASTA names go on after a bar; Ensembl's GTF leaves out the version that its FASTA has."""
    return re.sub(r"^(ENS\w+|[NX][MR]_\d+)(\.\w+)?(\|.*)?$", r"\1", name)


def _read_gtf(path: Path, exons: Exons) -> dict[str, Gene]:
    genes: dict[str, Gene | None] = {}
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            fields = line.split("\t", 8)
            if line.startswith("#") or not line.strip() or (len(fields) == 9 and fields[2] != "exon"):
                continue
            transcript = _GTF_TRANSCRIPT.search(fields[-1])
            if len(fields) < 9 or not transcript or not (fields[3].isdecimal() and fields[4].isdecimal()):
                raise InputError(f"{path}, line {number}: not GTF, with nine columns and a transcript_id")
            start, end = int(fields[3]) - 1, int(fields[4])
            if not 0 < end - start <= MAX_EXON_BASES:
                raise InputError(f"{path}, line {number}: an exon cannot run from {start + 1} to {end}")
            if transcript[1] not in genes:
                genes[transcript[1]] = _gene_of_tags(dict(_GTF_ATTRIBUTE.findall(fields[8])), fields[0])
            if gene := genes[transcript[1]]:
                exons[plain_chromosome(fields[0]), fields[6]][gene].add((start, end))
    return {_transcript_key(name): gene for name, gene in genes.items() if gene}


def _gene_of_tags(tags: Mapping[str, str], chromosome: str) -> Gene | None:
    """The gene's biotype decides: an isoform that codes for nothing still has the sequence of its mRNA."""
    biotypes = ("gene_type", "gene_biotype", "transcript_type", "transcript_biotype")
    biotype = next(filter(None, map(tags.get, biotypes)), None)
    name = next(filter(None, map(tags.get, ("gene_name", "gene_symbol", "gene_id", "gene"))), "")
    return gene_of_biotype(name, biotype, chromosome) if biotype else None


def _read_headers(path: Path, exons: Exons) -> dict[str, Gene]:
    transcripts: dict[str, Gene] = {}
    isoforms: dict[str, dict[str, Gene]] = defaultdict(dict)
    for record in read_fasta(path):
        key, tags = _transcript_key(record.name), dict(_HEADER_FIELD.findall(record.description))
        bars = record.name.split("|")
        if tags.get("class") == "mtDNA":
            _add_mtdna(record, exons)
        elif "class" in tags:
            transcripts[key] = Gene(
                tags.get("gene", key), OTHER if tags["class"] == "control" else tags["class"]
            )
        elif len(bars) >= 8:
            isoforms[bars[1]][key] = gene_of_biotype(bars[5], _gencode_biotype(bars[7]))
        # Ensembl gives the place as chromosome:GRCh38:MT:3307:4262:1.
        elif gene := _gene_of_tags(tags, [*tags.get("chromosome", "").split(":"), ""][1]):
            transcripts[key] = gene
    # GENCODE's headers give only the transcript's biotype, so the gene's is inferred from its isoforms.
    for members in isoforms.values():
        telling = (gene for gene in members.values() if gene.leaf in CODING_LEAVES)
        pseudogene = (gene for gene in members.values() if not gene.leaf)
        gene = next(telling, None) or next(pseudogene, None)
        transcripts |= dict.fromkeys(members, gene) if gene else members
    return transcripts


def _gencode_biotype(eighth_field: str) -> str:
    """It is the biotype in `transcripts.fa`, a region in `pc_transcripts.fa`, and empty for lncRNA."""
    return "protein_coding" if eighth_field.startswith(("UTR5:", "CDS:")) else eighth_field or "lncRNA"


def _add_mtdna(record: FastaRecord, exons: Exons) -> None:
    """A header cannot say where the genes lie. For any mtDNA but the human one, that takes a GTF."""
    if len(record.sequence) == HUMAN_MTDNA_LENGTH:
        for gene, first, last, strand in HUMAN_MTDNA_GENES:
            exons[plain_chromosome(record.name), strand][gene].add((first - 1, last))
