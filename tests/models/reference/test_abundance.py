import gzip

import pytest

from riser_models.errors import InputError
from riser_models.reference.abundance import Abundance, most_abundant, read_abundances


def fastq(reads):
    return "".join(f"@{name} ch=1\n{text}\n+\n{'@' * len(text)}\n" for name, text in reads.items())


def test_reads_count_once_for_their_gene(reference_of, dna, tmp_path):
    a, b = dna(900), dna(900)
    reference = reference_of({"a1 gene=A": a, "a2 gene=A": a[200:], "Z gene_biotype:pseudogene": a, "B": b})
    reverse = b[::-1].translate(str.maketrans("ACGT", "TGCA"))
    reads = {f"a{n}": a[50 * n :].replace("T", "U") for n in range(6)} | {"x": dna(500), "antisense": reverse}
    (run := tmp_path / "run" / "pass").mkdir(parents=True)
    (run / "1.fastq.gz").write_bytes(gzip.compress(fastq(reads).encode()))
    records = [("a0", 4, "*", a), ("b0", 4, "*", b), ("b1", 16, "1", reverse), ("b2", 256, "1", b)]
    (run / "2.sam").write_text(
        "@SQ\tSN:1\tLN:9999\n"
        + "".join(
            f"{name}\t{flag}\t{on}\t1\t0\t900M\t*\t0\t0\t{text}\t*\n" for name, flag, on, text in records
        )
    )
    assert most_abundant([run.parent], reference, 5) == [Abundance("A", 6, 0.6), Abundance("B", 2, 0.2)]
    assert len(most_abundant([run], reference, 1)) == 1
    for text, message in (
        (fastq(reads)[:-99], "truncated"),
        ("", "no basecalled"),
        (fastq({"x": dna(99)}), "none of 1"),
    ):
        (tmp_path / "a.fq").write_text(text)
        with pytest.raises(InputError, match=message):
            most_abundant([tmp_path / "a.fq"], reference, 5)


def test_the_sample_is_fair_to_a_sorted_file(reference_of, dna, tmp_path):
    a, b = dna(200), dna(200)
    (tmp_path / "a.fq").write_text(fastq({n: a if n < 500 else b for n in range(2000)}))
    first, second = most_abundant([tmp_path / "a.fq"], reference_of({"A": a, "B": b}), 2, sample_size=300)
    assert (first.gene, first.reads + second.reads) == ("B", 300)
    assert first.share == pytest.approx(0.75, abs=0.08)


def table(tmp_path, text, column=None):
    (tmp_path / "table").write_text(text)
    return read_abundances(tmp_path / "table", column)


@pytest.mark.parametrize(
    "text",
    [
        "gene\treads\tshare\nACTB\t1200\t0.9\nHBB\t2.5\t0.1",
        "ACTB 1000\nHBB 2.5\nACTB 200\nXIST 0\n__no_feature 99",
        "Counts of run 3;\n;\nGene Symbol;HeLa\nACTB;1.200\nHBB;2,5\nXIST;NA",
        'rank,gene,count\n1,ACTB,"1,200"\n2,HBB,2.5',
        "Name\tLength\tTPM\tNumReads\nACTB\t9\t1.2e3\t7\nHBB\t9\t2.5\t7",
        ",sample\nACTB,1200\nHBB,2.5\nTotal,1202.5",
    ],
)
def test_abundance_tables(text, tmp_path):
    assert table(tmp_path, text) == {"ACTB": 1200, "HBB": 2.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene,a,b\nACTB,1,2", "several columns of numbers.*a, b"),
        ("gene\tcount\nACTB\t1,200\nHBB\t5", "line 2: 1,200 may mean 1200 or 1.2"),
        ("gene,count\nACTB,-1\nHBB,5", "line 2: -1 is not a number"),
        ("ACTB,-1\nHBB,5", "line 1: -1 is not a number"),
        ("gene,count\n1-Mar,5", "is a date"),
        ("gene,count\nACTB,0", "above zero"),
        ("ACTB\nHBB", "a column of counts"),
    ],
)
def test_abundance_refusals(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def test_a_column_can_be_chosen(tmp_path):
    assert table(tmp_path, "gene,a,b\nACTB,1,2", "B") == {"ACTB": 2}
