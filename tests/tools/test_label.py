from collections import Counter
from pathlib import Path

import pysam
import pytest

from riser_models.labels import read_labels
from riser_tools.cli import main

# Name, biotype, chromosome, strand, exons. Each has one transcript, numbered by its place here.
GENES = [
    ("ACTB", "protein_coding", "1", "+", [(1001, 1200), (9001, 9300)]),
    ("ACTB-AS", "lncRNA", "1", "-", [(1001, 1400)]),
    ("SNORD1", "snoRNA", "1", "+", [(5001, 5100)]),
    ("ACTBP2", "processed_pseudogene", "1", "+", [(20001, 20500)]),
    ("HBB", "protein_coding", "1", "-", [(30001, 30500)]),
    ("MT-RNR2", "Mt_rRNA", "MT", "+", [(1671, 3229)]),
    ("MT-CO1", "protein_coding", "MT", "+", [(5904, 7445)]),
    ("HOST", "lncRNA", "1", "+", [(9001, 9300)]),
]
CLASSES = ["mRNA", "ncRNA", "ncRNA", None, "globin", "mt_rRNA", "mt_mRNA", "ncRNA"]


def gtf(gencode):
    kind, version = ("type", ".4") if gencode else ("biotype", "")
    return "##provider: test\n" + "".join(
        f"{'chr' + place[:1] if gencode else place}\thavana\t{feature}\t{start}\t{end}\t.\t{strand}\t.\t"
        f'gene_id "ENSG{n}"; transcript_id "ENST{n}{version}"; gene_name "{name}"; gene_{kind} "{biotype}";\n'
        for n, (name, biotype, place, strand, exons) in enumerate(GENES)
        for start, end in exons
        for feature in ("exon", "CDS")
    )


def fasta(header):
    return "".join(
        f">{header.format(n=n, name=name, biotype=biotype, place=place)}\nACGT\n"
        for n, (name, biotype, place, _, _) in enumerate(GENES)
    )


GENCODE_HEADER = "ENST{n}.4|ENSG{n}.1|-|-|{name}-201|{name}|4|{biotype}|"
ENSEMBL_HEADER = "ENST{n}.4 cdna chromosome:GRCh38:{place}:1:4:1 gene_biotype:{biotype} gene_symbol:{name}"


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def label(annotation, alignments, *flags):
    """Alignments are (name, flag, reference, position, CIGAR, tags...). Gives the labels, if any."""
    Path("annotation").write_text(annotation)
    references = sorted({alignment[2] for alignment in alignments} - {"*"})
    with pysam.AlignmentFile(
        "a.bam", "wb", reference_names=references, reference_lengths=[10**6] * len(references)
    ) as file:
        for name, flag, reference, position, cigar, *tags in alignments:
            fields = [name, flag, reference, position, 60, cigar, "*", 0, 0, "*", "*", *tags]
            file.write(pysam.AlignedSegment.fromstring("\t".join(map(str, fields)), file.header))
    failed = main(["label", "a.bam", "--annotation", "annotation", "-o", "labels.tsv", *flags])
    return None if failed else read_labels(Path("labels.tsv"))


@pytest.mark.parametrize("annotation", [gtf(True), gtf(False), fasta(GENCODE_HEADER), fasta(ENSEMBL_HEADER)])
@pytest.mark.parametrize("reference", ["ENST{n}.4", GENCODE_HEADER])
def test_transcriptome_alignments(annotation, reference):
    names = [reference.format(n=n, name=gene[0], biotype=gene[1]) for n, gene in enumerate(GENES)]
    alignments = [(f"r{n}", 0, name, 1, "100M") for n, name in enumerate(names)]
    alignments += [(f"flag{flag}", flag, names[0], 1, "100M") for flag in (4, 16, 256, 2048)]
    alignments += [("r0", 2048, names[1], 1, "100M"), ("clipped", 0, names[0], 1, "100M101S")]
    assert label(annotation, alignments, "--no-balance") == {
        f"r{n}": class_name for n, class_name in enumerate(CLASSES) if class_name
    }


@pytest.mark.parametrize("gencode", [True, False])
def test_genome_alignments_go_by_strand_and_exons(gencode):
    alignments = [
        ("spliced", 0, "chr1", 1001, "100M2I98M2D7800N300M"),
        ("opposite", 16, "chr1", 1001, "300M"),
        ("in_intron", 0, "chr1", 5001, "100M"),
        ("minus", 16, "chr1", 30001, "400M"),
        ("mito", 0, "chrM", 6000, "900M"),
        ("antisense", 0, "chr1", 30001, "400M"),
        ("pseudogene", 0, "chr1", 20001, "400M"),
        ("mostly_intron", 0, "chr1", 1101, "900M"),
        ("two_classes", 0, "chr1", 9001, "300M"),
    ]
    expected = {
        "spliced": "mRNA",
        "opposite": "ncRNA",
        "in_intron": "ncRNA",
        "minus": "globin",
        "mito": "mt_mRNA",
    }
    assert label(gtf(gencode), alignments, "--no-balance") == expected


def test_an_isoform_that_codes_for_nothing_takes_its_genes_class():
    annotation = (
        ">ENST1.1|G1|-|-|A-1|A|4|retained_intron|\nACGT\n>ENST2.1|G1|-|-|A-2|A|4|UTR5:1-2|CDS:3-4|\nACGT\n"
    )
    assert label(annotation, [("r", 0, "ENST1.1", 1, "4M")], "--no-balance") == {"r": "mRNA"}


def test_a_split_read_is_labelled_under_its_parent_by_its_first_piece():
    alignments = [
        ("a2", 0, "ENST0", 1, "90M", "pi:Z:a", "sp:i:30000"),
        ("a1", 0, "ENST5", 1, "90M", "pi:Z:a", "sp:i:0"),
        ("b2", 0, "ENST0", 1, "90M", "pi:Z:b", "sp:i:30000"),
        ("c1", 0, "ENST0", 1, "90M", "pi:Z:c"),
        ("c2", 0, "ENST5", 1, "90M", "pi:Z:c"),
        ("d1", 0, "ENST0", 1, "90M", "pi:Z:d"),
    ]
    assert label(gtf(False), alignments, "--no-balance") == {"a": "mt_rRNA"}


def test_balancing_undersamples_the_larger_side_by_seed():
    alignments = [(f"r{n}", 0, "ENST1" if n < 5 else "ENST0", 1, "90M") for n in range(50)]
    labels = label(gtf(False), alignments)
    assert Counter(labels.values()) == {"mRNA": 5, "ncRNA": 5}
    assert Counter(read_labels(Path("labels.tsv"), "coding").values()) == {"coding": 5, "noncoding": 5}
    assert labels == label(gtf(False), alignments[::-1]) != label(gtf(False), alignments, "--seed", "1")


@pytest.mark.parametrize(
    ("annotation", "reference", "message"),
    [
        (gtf(False), "ENST0", "no read is noncoding"),
        (gtf(False), "scaffold_1", "1 on a reference that the annotation lacks"),
        (">chr1\nACGT\n", "chr1", "gives no biotypes"),
        ("1\tx\texon\t1\t9\t.\t+\t.\texon_number 1;\n", "1", "line 1: not GTF"),
    ],
)
def test_refusals(capsys, annotation, reference, message):
    assert label(annotation, [("r", 0, reference, 1, "90M")]) is None
    assert message in capsys.readouterr().err
    assert not Path("labels.tsv").exists()


def test_real_alignments(data_dir, capsys):
    bam, reference = data_dir / "reads" / "hela_rna002.bam", str(data_dir / "references" / "human.fa.gz")
    assert main(["label", str(bam), "--fasta", reference, "--no-balance", "-o", "labels.tsv"]) == 0
    ours, theirs = read_labels(Path("labels.tsv")), read_labels(bam.with_suffix(".labels.tsv"))
    assert sum(ours.get(read_id) == class_name for read_id, class_name in theirs.items()) > 0.97 * len(theirs)

    Path("cut.bam").write_bytes(bam.read_bytes()[:1_000_000])
    Path("a.gtf").write_text(gtf(True))
    for path, message in ("cut.bam", "truncated"), (bam.with_name("rice_ivt_rna002.bam"), "is not aligned"):
        assert main(["label", str(path), "--gtf", "a.gtf", "-o", "none.tsv"]) == 1
        assert message in capsys.readouterr().err
