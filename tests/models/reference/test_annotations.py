import random

import pytest

from riser_models.errors import InputError
from riser_models.io.fasta import FastaRecord
from riser_models.labelling.alignments import label_reads
from riser_models.labelling.annotations import read_annotation
from riser_models.labelling.gene_models import assign_classes, read_gene_models, read_header
from riser_models.reference.index import open_reference
from riser_models.reference.target_files import parse_bed
from riser_models.sequences import decode

# Symbol, class, whether in mtDNA, Ensembl's biotype, and RefSeq's for the gene and for its transcript.
GENES = [
    ("ACTB", "mRNA", False, "protein_coding", "protein_coding", "mRNA"),
    ("HBB", "globin", False, "protein_coding", "protein_coding", "mRNA"),
    ("IGKC", "mRNA", False, "IG_C_gene", "C_region", "C_gene_segment"),
    ("MALAT1", "ncRNA", False, "lncRNA", "lncRNA", "lnc_RNA"),
    ("RMRP", "ncRNA", False, "ribozyme", "RNase_MRP_RNA", "RNase_MRP_RNA"),
    ("RNA5S1", "rRNA", False, "rRNA", "rRNA", "rRNA"),
    ("HBBP1", "", False, "transcribed_unprocessed_pseudogene", "transcribed_pseudogene", "transcript"),
    ("ODD", "", False, "a_new_biotype", "other", "transcript"),
    ("RNR2", "mt_rRNA", True, "Mt_rRNA", "rRNA", "rRNA"),
    ("COX1", "mt_mRNA", True, "protein_coding", "protein_coding", "mRNA"),
    ("TRNF", "mt_other", True, "Mt_tRNA", "tRNA", "tRNA"),
]
GENCODE_GTF = (
    'gene_id "ENSG{n}.2"; transcript_id "ENST{n}.1"; gene_type "{ensembl}"; gene_name "{symbol}"; level 2;'
)
ENSEMBL_GTF = 'gene_id "ENSG{n}"; transcript_id "ENST{n}"; gene_name "{symbol}"; gene_biotype "{ensembl}";'
GENCODE_GFF3 = "gene_id=ENSG{n}.2;gene_type={ensembl};gene_name={symbol}"
REFSEQ_GTF = (
    'gene_id "{symbol}"; transcript_id "NM_{n}.1"; db_xref "Ensembl:ENST{n}.1"; gene "{symbol}"; '
    'transcript_biotype "{kind}";'
)
REFSEQ_GENE = 'gene_id "{symbol}"; transcript_id ""; gene "{symbol}"; gene_biotype "{refseq}"; '
# A nuclear chromosome and mtDNA; then the kind and attributes of a gene, a transcript and an exon.
DIALECTS = {
    "GENCODE GTF": ("chr7", "chrM", ("transcript", GENCODE_GTF), ("exon", GENCODE_GTF)),
    "Ensembl GTF": ("7", "MT", ("exon", ENSEMBL_GTF)),
    "RefSeq GTF": ("NC_000007.14", "NC_012920.1", ("gene", REFSEQ_GENE), ("exon", REFSEQ_GTF)),
    "MANE GTF": ("chr7", "chrM", ("gene", REFSEQ_GENE), ("transcript", REFSEQ_GTF), ("exon", REFSEQ_GTF)),
    "GENCODE GFF3": (
        "chr7",
        "chrM",
        ("gene", "ID=ENSG{n}.2;" + GENCODE_GFF3),
        ("transcript", "ID=ENST{n}.1;Parent=ENSG{n}.2;transcript_id=ENST{n}.1;" + GENCODE_GFF3),
        ("exon", "ID=exon:ENST{n}.1:1;Parent=ENST{n}.1"),
    ),
    "Ensembl GFF3": (
        "7",
        "MT",
        ("gene", "ID=gene:ENSG{n};Name={symbol};biotype={ensembl};gene_id=ENSG{n}"),
        ("{kind}", "ID=transcript:ENST{n};Parent=gene:ENSG{n};Name={symbol}-201;biotype=retained_intron"),
        ("exon", "Parent=transcript:ENST{n};rank=1"),
    ),
    "RefSeq GFF3": (
        "NC_000007.14",
        "NC_012920.1",
        ("gene", "ID=gene-{symbol};Name={symbol};gene={symbol};gene_biotype={refseq}"),
        ("{kind}", "ID=rna-NM_{n}.1;Parent=gene-{symbol};Dbxref=GeneID:1,Ensembl:ENST{n}.1;gene={symbol}"),
        ("exon", "ID=exon-NM_{n}.1-1;Parent=rna-NM_{n}.1"),
    ),
}


def line(chromosome, kind, first, last, strand, attributes):
    return f"{chromosome}\t.\t{kind}\t{first}\t{last}\t.\t{strand}\t.\t{attributes}\n"


def annotation(dialect):
    """Gene n has the exons 1-100 and 201-300 of its own thousand bases, on the minus strand if n is odd."""
    nuclear, mtdna, *features = DIALECTS[dialect]
    lines = [
        line(
            mtdna if in_mtdna else nuclear, feature, 1000 * n + first, 1000 * n + last, "+-"[n % 2], text
        ).format(n=n, symbol=symbol, ensembl=ensembl, refseq=refseq, kind=kind)
        for n, (symbol, _, in_mtdna, ensembl, refseq, kind) in enumerate(GENES)
        for feature, text in features
        for first, last in ([(1, 100), (201, 300)] if feature == "exon" else [(1, 300)])
    ]
    random.Random(0).shuffle(lines)
    return "##a comment\n" + "".join(lines)


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def models_of(tmp_path, *lines):
    (tmp_path / "models").write_text("".join(line(*fields) for fields in lines))
    return read_gene_models(tmp_path / "models")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_classes_and_sequences(dialect, reference_of, dna, tmp_path):
    sequence = dna(12_000)
    genome = {"scaffold_9": dna(500), "chr7 a description": sequence.lower(), "MT": sequence}
    reference = reference_of(annotation(dialect), genome)
    labels = read_annotation(tmp_path / "source0")
    for n, (symbol, rna_class, in_mtdna, *_) in enumerate(GENES):
        [transcript] = reference.transcripts(f"enst{n}.9")
        spliced = sequence[1000 * n :][:100] + sequence[1000 * n + 200 :][:100]
        assert decode(transcript.bases) == (reverse_complement(spliced) if n % 2 else spliced)
        assert (transcript.gene, transcript.rna_class) == (symbol, rna_class)
        assert labels.transcript(f"ENST{n}.1").class_name == rna_class
        [gene] = labels.exons("chrM" if in_mtdna else "chr7", "+-"[n % 2]).overlaps(
            [(1000 * n, 1000 * n + 9)]
        )
        assert (gene.name, gene.class_name) == (symbol, rna_class)
    assert not reference.knows("scaffold_9")
    assert reference.genes_in(parse_bed("7 99 100\nchr7 1100 1200\nchrM 9000 9001", "a.bed")) == [
        "ACTB",
        "COX1",
    ]
    assert [decode(each.bases) for each in reference.select(["chrM"])].count(sequence) == 1


def test_regions_go_by_strand_and_need_an_annotation(reference_of, dna):
    reference = reference_of(annotation("Ensembl GTF"), {"7": dna(9000)})
    assert reference.genes_in(parse_bed("chr7\t0\t2500\t.\t0\t-", "a.bed")) == ["HBB"]
    assert reference.genes_in(parse_bed("chr7\t0\t2500\t.\t0\t.", "a.bed")) == ["ACTB", "HBB", "IGKC"]
    for bed, message in ("chr7 100 200", "no region overlaps"), ("chr8 1 9", "no gene on chr8; it has 7"):
        with pytest.raises(InputError, match=message):
            reference.genes_in(parse_bed(bed, "a.bed"))
    with pytest.raises(InputError, match="needs a reference with a GTF"):
        reference_of({"a": dna(99)}).genes_in(parse_bed("chr7 1 9", "a.bed"))


def test_an_annotation_also_describes_a_transcript_fasta_and_other_files_add_to_a_genome(reference_of, dna):
    reference = reference_of(annotation("GENCODE GTF"), {"ENST1.1": dna(200), "spike": dna(200)})
    assert [(each.gene, each.rna_class) for each in reference.transcripts()] == [
        ("HBB", "globin"),
        ("spike", ""),
    ]
    assert reference.genes_in(parse_bed("7 0 2000", "a.bed")) == ["HBB"]
    assert reference_of(annotation("GENCODE GTF"), {"7": dna(9000)}, {"spike": dna(200)}).knows("spike")


def test_files_that_do_not_fit_together(reference_of, dna):
    gtf = annotation("Ensembl GTF")
    for sources, message in [
        ([gtf], "holds no sequences"),
        ([gtf, {"I": dna(9000)}], "does not fit"),
        ([gtf, {"7": dna(3000)}], "different assemblies"),
        ([{"7": "ACGT" * 250_001}], "looks like a genome.*GTF"),
        (["gene\tcount\n"], "line 1: not GTF or GFF3"),
        ([""], "has no transcripts"),
    ]:
        with pytest.raises(InputError, match=message):
            reference_of(*sources)


def test_mtdna_of_any_species_and_genes_without_exons(tmp_path):
    def gene(chromosome, name):
        yield chromosome, "gene", 1, 90, "+", f"ID=gene-{name};Name={name};gene_biotype=protein_coding"
        yield chromosome, "CDS", 1, 90, "+", f"ID=cds-{name};Parent=gene-{name}"

    models = models_of(
        tmp_path,
        ("NC_1.1", "region", 1, 999, "+", "ID=NC_1.1:1..999;genome=mitochondrion"),
        ("NC_1.1", "rRNA", 100, 200, "+", "ID=rna-rns"),
        *gene("NC_2.1", "COX1"),
        *gene("NC_2.1", "CYTB"),
        *gene("NC_3.1", "Cox1"),
        *gene("mitochondrion_genome", "ND1"),
        ("NC_4.1", "CDS", 1, 90, "+", 'gene_id "ND2"; transcript_id "t2"; transl_table "2";'),
        ("NC_5.1", "CDS", 1, 90, "+", 'gene_id "lacZ"; transcript_id "t3"; transl_table "11";'),
        *gene("NC_6.1", "mt-Nd3"),
        *gene("NC_7.1", "MT-2A"),
    )
    assert [(model.symbol, model.rna_class, model.exons) for model in models] == [
        ("rns", "mt_rRNA", [(99, 200)]),
        ("COX1", "mt_mRNA", [(0, 90)]),
        ("CYTB", "mt_mRNA", [(0, 90)]),
        ("Cox1", "mRNA", [(0, 90)]),
        ("ND1", "mt_mRNA", [(0, 90)]),
        ("ND2", "mt_mRNA", [(0, 90)]),
        ("lacZ", "mRNA", [(0, 90)]),
        ("mt-Nd3", "mt_mRNA", [(0, 90)]),
        ("MT-2A", "mRNA", [(0, 90)]),
    ]


def test_without_biotypes_only_a_cds_gives_a_class(tmp_path):
    models = models_of(
        tmp_path,
        ("1", "exon", 1, 90, "+", 'gene_id "a"; transcript_id "a.1";'),
        ("1", "exon", 1, 99, "+", 'gene_id "a"; transcript_id "a.2";'),
        ("1", "CDS", 10, 60, "+", 'gene_id "a"; transcript_id "a.2";'),
        ("1", "exon", 1, 90, "-", "gene_id b; transcript_id b.1;"),
    )
    assert {model.id: model.rna_class for model in models} == {"a.1": "mRNA", "a.2": "mRNA", "b.1": ""}


@pytest.mark.parametrize(
    ("header", "symbol", "rna_class"),
    [
        ("ENST1.1|ENSG1.1|-|-|A-201|A|9|lncRNA|", "A", "ncRNA"),
        ("ENST1.1|ENSG1.1|-|-|A-201|A|9|", "A", "ncRNA"),
        ("ENST1.1|ENSG1.1|-|-|A-201|A|9|TEC|", "A", ""),
        ("ENSMUST1.1|ENSMUSG1.1|-|-|mt-Co1-201|mt-Co1|9|CDS:1-9|", "mt-Co1", "mt_mRNA"),
        (
            "ENST1.1 cdna primary_assembly:S:MT:1:9:1 gene:ENSG1.1 gene_biotype:protein_coding",
            "ENSG1.1",
            "mt_mRNA",
        ),
        (
            "Q1_rRNA ncrna chromosome:R64:Mito:1:9:1 gene:Q1 gene_biotype:rRNA gene_symbol:15S",
            "15S",
            "mt_rRNA",
        ),
        ("NM_1.5 Homo sapiens hemoglobin (adult) beta (HBB), transcript variant 2, mRNA", "HBB", "globin"),
        ("NM_1.5 Drosophila melanogaster lethal (2) giant larvae (l(2)gl), mRNA", "l(2)gl", "mRNA"),
        ("NM_1.5 Homo sapiens 18S rRNA methyltransferase (M1), mRNA", "M1", "mRNA"),
        ("NM_1.5 ACTB [organism=Homo sapiens] [GeneID=60]", "ACTB", "mRNA"),
        ("NR_1.1 Homo sapiens hemoglobin subunit beta pseudogene 1 (HBBP1), non-coding RNA", "HBBP1", ""),
        ("NR_1.1 Homo sapiens a transcript 1 (MALAT1), long non-coding RNA", "MALAT1", "ncRNA"),
        ("NR_1.1 Homo sapiens RNA, 45S pre-ribosomal N1 (RNA45SN1), ribosomal RNA", "RNA45SN1", "rRNA"),
        ("lcl|NC_012920.1_rrna_2 [gene=RNR1] [product=s-rRNA] [gbkey=rRNA]", "RNR1", "mt_rRNA"),
        ("NR_1.1", "NR_1.1", ""),
        ("x gene=Y class=NCRNA", "Y", "ncRNA"),
        ("18S_rRNA", "18S_rRNA", "rRNA"),
        ("26S_proteasome", "26S_proteasome", ""),
        ("HBA1", "HBA1", "globin"),
    ],
)
def test_fasta_headers(header, symbol, rna_class):
    name, _, description = header.partition(" ")
    assign_classes([isoform := read_header(FastaRecord(name, description, "ACGT"))])
    assert (isoform.symbol, isoform.rna_class) == (symbol, rna_class)


def test_real_yeast(data_dir, tmp_path):
    sources = [data_dir / "references" / name for name in ("yeast_genome.fa.gz", "yeast.gtf.gz")]
    yeast = open_reference(sources, tmp_path)
    assert {"COX1", "15S_RRNA", "21S_RRNA"} < set(yeast.select_class("mtRNA").genes)
    assert {"RDN18-1", "RDN25-1"} < set(yeast.select_class("rRNA").genes) - {"15S_RRNA"}
    assert "15S_RRNA" not in yeast.select_class("rRNA").genes
    coding = [decode(each.bases) for each in yeast.transcripts() if each.rna_class == "mRNA"]
    assert len(coding) > 6000
    assert sum(each[:3] == "ATG" and each[-3:] in ("TAA", "TAG", "TGA") for each in coding) > 0.99 * len(
        coding
    )
    assert {each.gene for each in yeast.similar_genes(yeast.select(["tdh3"]))} == {"TDH1", "TDH2"}


def test_labels_from_a_refseq_gtf(tmp_path):
    (tmp_path / "refseq.gtf").write_text(annotation("RefSeq GTF"))
    (tmp_path / "a.sam").write_text(
        "@SQ\tSN:NC_000007.14\tLN:99999\n@SQ\tSN:NC_012920.1\tLN:16569\n"
        + "".join(
            f"{symbol}\t{16 * (n % 2)}\t{'NC_012920.1' if in_mtdna else 'NC_000007.14'}\t{1000 * n + 1}"
            "\t60\t90M\t*\t0\t0\t*\t*\n"
            for n, (symbol, _, in_mtdna, *_) in enumerate(GENES)
        )
    )
    genes, _ = label_reads([tmp_path / "a.sam"], read_annotation(tmp_path / "refseq.gtf"))
    assert {read: gene.class_name for read, gene in genes.items()} == {
        gene[0]: gene[1] for gene in GENES if gene[1]
    }
