import pytest

from riser_models.errors import InputError
from riser_models.reference import sheets
from riser_models.reference.target_files import Region, parse_bed, parse_fasta_target, parse_gene_list
from riser_models.sequences import decode

KNOWN = {"ACTB", "GAPDH", "HBB", "SET", "ENSG1", "ENSG2", "OCT1", "SEPT2"}


def genes(text):
    return parse_gene_list(text, "genes.csv", lambda name: name.upper() in KNOWN)


@pytest.mark.parametrize(
    "text",
    [
        "ACTB\nGAPDH\nHBB",
        "\ufeffACTB \r\n\r\n\xa0GAPDH\r\n# SET\r\nHBB\r\nACTB\r\n",
        "ACTB\rGAPDH\rHBB",
        "ACTB GAPDH HBB",
        "ACTB, GAPDH,\nHBB\n",
        "ACTB GAPDH\nHBB",
        "'ACTB', 'GAPDH', 'HBB'",
        "Gene\nACTB\nGAPDH\nHBB",
        "Gene symbol\nACTB\nGAPDH\nHBB",
        "My panel, March 2024\n\nACTB\nGAPDH\nHBB",
        "Genes like SET and others\nACTB\nGAPDH\nHBB",
        "ACTB 120\nGAPDH 3\nHBB 1",
        "gene,reads\nACTB,120\nGAPDH,3\nHBB,1\nTotal,124",
        "gene count\nACTB 120\nGAPDH 3\nHBB 1",
        "ACTB,actin beta,high\nGAPDH,,low\nHBB,haemoglobin,low",
        "1\tACTB\t0.5\n2\tGAPDH\t1\n3\tHBB\t2",
        '"","x"\n"1","ACTB"\n"2","GAPDH"\n"3","HBB"',
        'sep=;\nTargets;;\n;;\nNote;Gene Name;TPM\n"a; b";ACTB;1,5\nSET;GAPDH;2,5\n;;\n;HBB;3',
        "#gene\treads\tshare\nACTB\t9\t0.5\nGAPDH\t3\t0.2\n#gene\treads\tshare\nHBB\t1\t0.1",
        "gene_id,symbol\nENSG1,ACTB\nENSG2,GAPDH\nHBB,NA",
        "Gene,Control\nACTB,SET\nGAPDH,SET\nHBB,SET",
    ],
)
def test_gene_lists_as_people_save_them(text):
    assert genes(text) == ["ACTB", "GAPDH", "HBB"]


@pytest.mark.parametrize(
    "text",
    [
        "TYPO\nACTB",
        "gene\nTYPO",
        "gene,count\nTYPO,1",
        "ACTB,GAPDH,TYPO\nHBB,SET",
        "ACTB,TYPO\nHBB",
        "ACTB TYPO",
        "TYPO ACTB",
        "TYPO,1\nACTB,2",
        "symbol,gene_id\nTYPO,ENSG1\nACTB,ENSG2",
    ],
)
def test_a_mistyped_name_is_never_dropped(text):
    assert "TYPO" in genes(text)


@pytest.mark.parametrize(
    "date", ["1-Mar", "02-Sep", "Sep-02", "1. Mär", "2-Sep-2024", "2024-03-01", "3/1/24"]
)
def test_a_symbol_that_became_a_date(date):
    with pytest.raises(InputError, match=f"genes.csv, line 4: {date} is a date"):
        genes(f"gene\nOCT1\nSEPT2\n{date}")


def test_other_refusals(monkeypatch):
    monkeypatch.setattr(sheets, "MAX_TEXT_CHARACTERS", 100)
    for text, message in [
        ("", "names no gene"),
        ("gene\n", "names no gene"),
        (">ACTB\nACGT", "is FASTA"),
        ("A\0C\0T\0B\0", "not UTF-8"),
        ("ACTB\n" * 21, "limit is 100 characters"),
    ]:
        with pytest.raises(InputError, match=message):
            genes(text)


def test_a_fasta_target(dna):
    one, two = dna(900), dna(80)
    text = f"\ufeff>t1 gene=A\r\n{one}{'A' * 30}\r\n>t2 gene=A\n{one[:600]}\n>\n{two.replace('T', 'u')}\n"
    assert [
        (each.gene, decode(each.bases), each.ends.tolist()) for each in parse_fasta_target(text, "a.fa")
    ] == [
        ("A", one, [600, 900]),
        ("record 3", two, [80]),
    ]
    for text, message in (
        ("ACGT", "a.fa is not FASTA"),
        (">p\nMEEPQ", "no nucleotide"),
        (">a\n" + "A" * 30, "only poly"),
    ):
        with pytest.raises(InputError, match=message):
            parse_fasta_target(text, "a.fa")


@pytest.mark.parametrize(
    "text",
    [
        "chr1\t10\t2000\ta\t0\t-\nchr2\t5\t9",
        'browser position chr1:1-9\ntrack name="a, b"\n#chrom\nchr1 10  2000 a 0 -\nchr2\t5 9\t\n',
        "\ufeffMy regions 2024;;\r\nchrom;start;end;strand\r\nchr1;10;2000;-\r\n;;\r\nchr2;5;9;.",
        "chr1\t10\t2 000\t-\nchr2\t5\t9",
        'chr1,10,"2,000",actin beta,0,-\nchr2,5,9,-,0,.',
        "chr1\t10\t2000\ta\t0\t-\t10\t2000\t0,0,0\t1\t1990,\t0,\nchr2\t5\t9",
    ],
)
def test_bed_as_people_save_it(text):
    assert parse_bed(text, "a.bed") == [Region("chr1", 10, 2000, "-"), Region("chr2", 5, 9)]


def test_bed_blocks_leave_out_introns():
    regions = parse_bed("1\t100\t900\ta\t0\t+\t100\t900\t0\t2\t50,100\t0,700", "a.bed")
    assert regions == [Region("1", 100, 150, "+"), Region("1", 800, 900, "+")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chr1:5-9\nchr1\t5\t9", "line 1: not BED"),
        ("chr1\t1.2E+08\t130000000", "line 1: not BED"),
        ("chr1\t5\t9\nchr1\tx\t9", "line 2: not BED"),
        ("chr1\t#REF!\t9\nchr1\t5\t9", "line 1: not BED"),
        ("IV\tNaN\t9\ta\nIV\t5\t9\tb", "line 1: not BED"),
        ("chr1\t9\t5", "before its start"),
        ("ACTB\nHBB", "has no region"),
    ],
)
def test_bed_refusals(text, message):
    with pytest.raises(InputError, match=message):
        parse_bed(text, "a.bed")


def test_bed_as_r_and_pandas_write_it():
    regions = parse_bed("```\nchr1\t1e+05\t250000.0\nTotal\t1e+05\t250000.0\n```\n", "r.bed")
    assert [(region.start, region.end) for region in regions] == [(100_000, 250_000)]
