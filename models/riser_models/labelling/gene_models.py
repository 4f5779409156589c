"""Reads the transcripts that a GTF, a GFF3 or FASTA headers describe, and gives each its class."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from riser_models.errors import InputError
from riser_models.inference.manifest import OTHER
from riser_models.io.fasta import FastaRecord
from riser_models.io.text_files import open_text
from riser_models.labelling.exons import Span, merged_spans
from riser_models.labelling.genes import (
    CODING_CLASSES,
    HUMAN_MTDNA_GENES,
    HUMAN_MTDNA_LENGTH,
    MTDNA,
    NONCODING_CLASSES,
    class_of_biotype,
    class_of_symbol,
    is_coding,
    is_pseudogene,
    plain_chromosome,
)

MAX_EXON_BASES = 10_000_000
MAX_MTDNA_TRANSCRIPTS = 1000
MIN_MTDNA_BASES = 10_000  # A shorter record named M is a viral gene.
MAX_GFF3_DEPTH = 5

_ACCESSION = re.compile(r"(ENS[A-Z]*\d+|[NX][MR]_\d+)(\.\w+)?(\|.*)?", re.IGNORECASE)
_GENBANK_ACCESSION = re.compile(r"^([A-Z]{1,2}_?\d{5,9})\.\d+$")
_GFF3_START = re.compile(r"\s*[\w-]+=")
_GTF_ATTRIBUTE = re.compile(r'(\w+) +("[^"]*"|[^;\s]+)')
# These begin with plain text, and look behind for the word's start, since that searches many times faster.
_GTF_GENE = re.compile(r'gene_id(?<!\wgene_id) +"?([^";\n]*)')
_GTF_TRANSCRIPT = re.compile(r'transcript_id(?<!\wtranscript_id) +"?([^";\n]*)')
_GFF3_PARENT = re.compile(r"Parent=(?<!\wParent=)([^;\n]*)")
# MANE gives both ids of each transcript.
_CROSS_REFERENCES = re.compile(r"Ensembl:([\w.]+)"), re.compile(r"RefSeq:([\w.]+)")
# The kinds of line that make up a transcript. All but exons count only where it has none, as in much mtDNA.
_PARTS = frozenset({"exon", "CDS", "start_codon", "stop_codon", "UTR", "five_prime_UTR", "three_prime_UTR"})
_HEADER_FIELD = re.compile(r"(?<![^\s\[])(\w+[=:])([^\s\]]+)")
_REFSEQ_SYMBOL = re.compile(r".* \((\S+)\),|(\S+) \[organism=")
_RRNA_SIZE = r"(5|5\.8|16|18|23|25|26|28|35|45|47)S"
_RRNA_NAME = re.compile(rf"{_RRNA_SIZE}([_-](\d|rr).*)?", re.IGNORECASE)
_RRNA_DESCRIPTION = re.compile(rf"(\b{_RRNA_SIZE}|,) (pre-)?(ribosomal RNA|rRNA)( gene)?(,|$)")
_CLASS_SPELLINGS = {name.casefold(): name for name in CODING_CLASSES | NONCODING_CLASSES} | {"control": OTHER}
# RefSeq's GFF3 names mtDNA. Its GTF shows it only by a genetic code that nothing else uses.
_MTDNA_SIGNS = {
    "region": re.compile("genome=mitochondrion"),
    "CDS": re.compile(r'transl_table[ ="]+(2|3|5|9|13|14|16|21|22|23|24|33)\b'),
}
# The mtDNA of plants uses the standard code, but only mtDNA has genes of both these kinds.
_MTDNA_MARKERS = ({"COX1", "CO1", "COI"}, {"CYTB", "COB", "CYB"})


@dataclass(slots=True)
class Isoform:
    id: str
    symbol: str  # The gene's id where it has no symbol, or else the transcript's.
    gene_id: str = ""
    gene_biotype: str = ""
    biotype: str = ""  # The transcript's own.
    chromosome: str = ""
    strand: str = "+"
    exons: Sequence[Span] = ()  # Ascending. Empty where only a FASTA header is known.
    aliases: Sequence[str] = ()
    gene_aliases: Sequence[str] = ()
    rna_class: str = ""
    in_mtdna: bool = False

    @property
    def gene_key(self) -> str:
        return plain_id(self.gene_id) or self.symbol


def plain_id(name: str) -> str:
    """An Ensembl or RefSeq accession loses its version, and what GENCODE's FASTA adds after a bar."""
    accession = _ACCESSION.fullmatch(name)
    return accession[1] if accession else name


def is_fasta(path: Path) -> bool:
    with open_text(path) as text:
        return next((line for line in map(str.strip, text) if line and line[0] not in "#;"), "")[:1] == ">"


def assign_classes(isoforms: Iterable[Isoform]) -> None:
    """Set each isoform's `rna_class` from its gene's biotype.

    The isoform's own does not count, since a non-coding isoform still shares sequence with its gene's mRNA.
    Where only transcripts have biotypes, the gene's is inferred from them.
    """
    genes: dict[str, list[Isoform]] = defaultdict(list)
    for isoform in isoforms:
        genes[isoform.gene_key].append(isoform)
    for members in genes.values():
        own = list(dict.fromkeys(isoform.biotype for isoform in members))
        tests = is_coding, is_pseudogene, class_of_biotype, bool
        inferred = next((biotype for test in tests for biotype in own if test(biotype)), "")
        for each in members:
            each.gene_biotype = each.gene_biotype or inferred
            each.in_mtdna = each.in_mtdna or plain_chromosome(each.chromosome) == MTDNA
            each.rna_class = each.rna_class or (
                class_of_biotype(each.gene_biotype, each.symbol, each.in_mtdna)
                if each.gene_biotype
                else class_of_symbol(each.symbol)
            )


def is_mtdna(record: FastaRecord) -> bool:
    is_named_so = plain_chromosome(record.name) == MTDNA and len(record.sequence) >= MIN_MTDNA_BASES
    return is_named_so or "class=mtdna" in record.description.casefold()


def genes_of_mtdna(record: FastaRecord) -> list[Isoform]:
    """The genes of a record of human mtDNA, recognised by its length. Other species need a GTF."""
    return [
        Isoform(
            gene.name,
            gene.name,
            chromosome=record.name,
            strand=strand,
            exons=[(first - 1, last)],
            rna_class=gene.class_name,
        )
        for gene, first, last, strand in HUMAN_MTDNA_GENES
        if len(record.sequence) == HUMAN_MTDNA_LENGTH
    ]


def read_header(record: FastaRecord) -> Isoform:
    """Parse a FASTA header of GENCODE, Ensembl, RefSeq or MANE, `>id gene=SYMBOL class=CLASS`, or an id."""
    name, description = record.name, record.description
    bars = name.split("|")
    if len(bars) >= 8:
        # The eighth field is the biotype in `transcripts.fa`, a region in `pc_transcripts.fa`, and empty
        # in `lncRNA_transcripts.fa`.
        biotype = "protein_coding" if bars[7].startswith(("UTR5:", "CDS:")) else bars[7] or "lncRNA"
        return Isoform(bars[0], bars[5], bars[1], biotype=biotype, aliases=[bars[4]])
    tags = dict(_HEADER_FIELD.findall(description))
    refseq = _REFSEQ_SYMBOL.match(description) if name.startswith(("NM_", "NR_", "XM_", "XR_")) else None
    gene_id = _first(tags, "gene:", "gene_id=", "locus_tag=")
    symbol = _first(tags, "gene_symbol:", "gene_name=", "gene=") or (refseq and (refseq[1] or refseq[2]))
    # Ensembl gives the place as chromosome:GRCh38:MT:3307:4262:1, and NCBI as lcl|NC_012920.1_rrna_1.
    place = _first(tags, "chromosome:", "primary_assembly:").split(":")
    given_class = tags.get("class=", "")
    return Isoform(
        tags.get("transcript_id=", name),
        symbol or gene_id or name,
        gene_id,
        _first(tags, "gene_biotype:", "gene_biotype=", "gene_type="),
        _first(tags, "transcript_biotype:", "transcript_biotype=", "transcript_type=")
        or _biotype_in_words(name, description, tags),
        place[1] if len(place) > 1 else re.sub(r"^lcl\|(.*\.\d+)_.*|.*", r"\1", name),
        aliases=[name, *_GENBANK_ACCESSION.findall(name)],
        rna_class=_CLASS_SPELLINGS.get(given_class.casefold(), given_class),
    )


def _biotype_in_words(name: str, description: str, tags: dict[str, str]) -> str:
    if name.startswith(("NM_", "XM_")):
        return "mRNA"
    if "pseudogene" in description or "pseudo=" in tags:
        return "pseudogene"
    if _RRNA_NAME.fullmatch(name) or _RRNA_DESCRIPTION.search(description):
        return "Mt_rRNA" if "mitochondri" in description else "rRNA"
    if name.startswith(("NR_", "XR_")) and description.endswith("RNA"):
        return "ncRNA"
    return tags.get("gbkey=", "")


class _Line(NamedTuple):
    number: int
    chromosome: str
    kind: str
    span: Span
    strand: str
    attributes: str


@dataclass(slots=True)
class _Feature:
    """A gene or a transcript, with the few attributes that matter."""

    kind: str
    place: tuple[str, str]  # The chromosome and the strand.
    span: Span
    parent: str
    gene_id: str
    transcript_id: str
    symbol: str
    name: str
    gene_biotype: str
    biotype: str
    aliases: list[str]


@dataclass(slots=True)
class _Parts:
    exons: list[Span] = field(default_factory=list)
    others: list[Span] = field(default_factory=list)
    has_cds: bool = False

    def add(self, line: _Line) -> None:
        if line.kind == "exon":
            self.exons.append(line.span)
        elif not self.exons:
            self.others.append(line.span)
        self.has_cds |= line.kind == "CDS"


_Key = tuple[str, str]  # A chromosome and an id, since X and Y may share ids.


def read_gene_models(path: Path) -> list[Isoform]:
    """The transcripts of a GTF or GFF3 file, with their classes. Its lines may come in any order."""
    features: dict[_Key, _Feature] = {}
    parts: dict[_Key, _Parts] = defaultdict(_Parts)
    mtdna: set[str] = set()
    for line in _lines(path):
        if _GFF3_START.match(line.attributes):
            owners = _owners_in_gff3(line, features)
        else:
            owners = [_owner_in_gtf(line, features, path)]
        if line.kind in _PARTS:
            for owner in owners:
                parts[line.chromosome, owner].add(line)
        if line.kind in _MTDNA_SIGNS and _MTDNA_SIGNS[line.kind].search(line.attributes):
            mtdna.add(line.chromosome)
    isoforms = [
        _isoform(key, features, parts.get(key) or _Parts([each.span]))
        for key, each in features.items()
        # Direct RNA reads have a strand, so a transcript without one is of no use.
        if each.place[1] in ("+", "-")
        and (key in parts or each.kind.endswith(("RNA", "transcript")))
        and each.kind != "protein"  # TAIR makes it a second parent of each CDS.
    ]
    mtdna |= _mtdna_by_genes(isoforms)
    for isoform in isoforms:
        isoform.in_mtdna = isoform.chromosome in mtdna
    assign_classes(isoforms)
    return isoforms


def _lines(path: Path) -> Iterator[_Line]:
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            if line.startswith(("#", "track ", "browser ")) or line.isspace():
                if line.startswith("##FASTA"):
                    return
                continue
            try:
                chromosome, _, kind, first, last, _, strand, _, attributes = line.split("\t", 8)
                start, end = int(first) - 1, int(last)
            except ValueError:
                raise InputError(
                    f"{path}, line {number}: not GTF or GFF3, with nine columns, nor FASTA"
                ) from None
            if kind in _PARTS and not 0 <= start < end <= start + MAX_EXON_BASES:
                raise InputError(f"{path}, line {number}: an exon cannot run from {first} to {last}")
            yield _Line(number, chromosome, kind, (start, end), strand, attributes)


def _owners_in_gff3(line: _Line, features: dict[_Key, _Feature]) -> list[str]:
    """The ids of the transcripts that a part belongs to. Any other line is added to `features`."""
    if line.kind in _PARTS and (parents := _GFF3_PARENT.search(line.attributes)):
        return parents[1].strip().split(",")
    pairs = (attribute.strip().partition("=") for attribute in line.attributes.split(";"))
    tags = {key: value for key, _, value in pairs}
    own_id = tags.get("ID", f"line {line.number}")
    features[line.chromosome, own_id] = _feature(line, tags, tags.get("Parent", "").split(",")[0])
    return [own_id]


def _owner_in_gtf(line: _Line, features: dict[_Key, _Feature], path: Path) -> str:
    """The id of the line's gene or transcript, which its first line adds to `features`, even an exon."""
    gene, transcript = _GTF_GENE.search(line.attributes), _GTF_TRANSCRIPT.search(line.attributes)
    if line.kind == "exon" and not transcript:
        raise InputError(f"{path}, line {line.number}: not GTF or GFF3: an exon names no transcript")
    gene_id = gene[1] if gene else ""
    owner = gene_id if line.kind == "gene" else f"{gene_id}\t{transcript[1] if transcript else ''}"
    if (line.chromosome, owner) not in features and (
        line.kind in _PARTS or line.kind in ("gene", "transcript")
    ):
        tags = {key: value.strip('"') for key, value in _GTF_ATTRIBUTE.findall(line.attributes)}
        features[line.chromosome, owner] = _feature(line, tags, gene_id)
    return owner


def _feature(line: _Line, tags: dict[str, str], parent: str) -> _Feature:
    return _Feature(
        sys.intern(line.kind),
        (sys.intern(line.chromosome), line.strand),
        line.span,
        parent,
        _first(tags, "gene_id", "locus_tag"),
        tags.get("transcript_id", ""),
        unquote(_first(tags, "gene_name", "gene_symbol", "gene")),
        unquote(_first(tags, "transcript_name", "Name")),
        _first(tags, "gene_type", "gene_biotype") or ("pseudogene" if tags.get("pseudo") == "true" else ""),
        _first(tags, "transcript_type", "transcript_biotype", "biotype"),
        [accession for pattern in _CROSS_REFERENCES for accession in pattern.findall(line.attributes)],
    )


def _isoform(key: _Key, features: dict[_Key, _Feature], parts: _Parts) -> Isoform:
    chromosome, gene_key = key
    own = gene = features[key]
    for _ in range(MAX_GFF3_DEPTH):
        if (chromosome, gene.parent) in features:
            gene_key, gene = gene.parent, features[chromosome, gene.parent]
    gene_id = gene.gene_id or own.gene_id or _without_kind(gene.parent or gene_key)
    is_gene = gene.kind.endswith("gene")
    # In GFF3 the kind of a line is often the only biotype. Only `gene` and `transcript` say nothing.
    kind = own.kind if class_of_biotype(own.kind) or is_pseudogene(own.kind) else ""
    return Isoform(
        own.transcript_id or _without_kind(key[1].strip()),
        gene.symbol or own.symbol or (gene.name if is_gene else "") or gene_id or own.transcript_id,
        gene_id,
        gene.gene_biotype
        or own.gene_biotype
        or (gene.biotype if is_gene else "")
        or (gene.kind if is_pseudogene(gene.kind) else ""),
        own.biotype or kind or ("protein_coding" if parts.has_cds else ""),
        chromosome,
        own.place[1],
        merged_spans(parts.exons or parts.others),
        [own.name, *own.aliases],
        gene.aliases,
    )


def _without_kind(feature_id: str) -> str:
    """Ensembl's GFF3 writes gene:ENSG..., and RefSeq's gene-ACTB."""
    return re.sub(r"^(gene|transcript|rna)[:-]", "", feature_id)


def _mtdna_by_genes(isoforms: Iterable[Isoform]) -> set[str]:
    symbols: dict[str, list[str]] = defaultdict(list)
    for isoform in isoforms:
        symbols[isoform.chromosome].append(isoform.symbol.upper())
    return {
        chromosome
        for chromosome, names in symbols.items()
        if len(names) <= MAX_MTDNA_TRANSCRIPTS and all(kind.intersection(names) for kind in _MTDNA_MARKERS)
    }


def _first(tags: dict[str, str], *keys: str) -> str:
    return next(filter(None, map(tags.get, keys)), "")
