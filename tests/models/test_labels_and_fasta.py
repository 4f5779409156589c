import gzip

import pytest

from riser_models.errors import InputError
from riser_models.io.fasta import FastaRecord, read_fasta
from riser_models.io.tables import table_text
from riser_models.labels import read_labels

ID = "0016f4e6-0d2c-47e9-8008-fc8521e40b26"


def saved(folder, content):
    path = folder / "file"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        f"read_id\tclass\n{ID}\tmRNA\nb\trRNA\nc\t\nd\tNA",
        f"\ufeffRead ID,Class,,\r\n{ID.upper()},mRNA,,\r\n,,,\r\nb,rRNA,,\r\n",
        f'Pilot run, day 2\n\n"note";"class";"read_id"\n"a; b\nc";" mRNA ";{ID}\n;rRNA;b\n',
        f"read_id,class\n{ID},mRNA\nb,rRNA\nTotal,2\n",
        f"read_id   class gene\n{ID}  mRNA ACTB\n# checked\nb rRNA\n",
        f"read_id,class\r{ID},mRNA\rread_id,class\rb,rRNA\r{ID},MRNA\r",
        gzip.compress(f"#read_id\tclass\n{ID}\tmRNA\nb\trRNA\n".encode(), mtime=0),
    ],
)
def test_labels_as_people_save_them(tmp_path, content):
    assert read_labels(saved(tmp_path, content)) == {ID: "mRNA", "b": "rRNA"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("read_id,kind\na,b\n", "no column class; its columns are read_id, kind"),
        ("read_id,class,Class\na,b,c\n", "more than one column"),
        ("read_id,class\na,\n", "no read with anything"),
        ("read_id,class\na,x\na,y\n", "line 3: read a is both x and y"),
        ("read_id,class\na,x,y\n", "line 2: more cells"),
        ('read_id,class\na,"x\nb,y\n', "bad quoting"),
        ("read_id,class\na,x\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(b"read_id,class\na,x\n", mtime=0)[:-9], "truncated"),
    ],
)
def test_bad_labels_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(saved(tmp_path, content))


def test_one_stray_spelling_makes_no_class_of_its_own(tmp_path):
    labels = read_labels(saved(tmp_path, "read_id,class\na,MRNA\nb,mRNA.\nc,mRNA\nd,mRNA\n"))
    assert labels == dict.fromkeys("abcd", "mRNA")


def test_an_accent_is_one_label_however_it_was_encoded(tmp_path):
    labels = read_labels(saved(tmp_path, "read_id,class\na,e\u0301\nb,e\u0301\nc,\xe9\n"))
    assert labels == dict.fromkeys("abc", "\xe9")


def test_written_text_stays_text():
    assert table_text([("=1+1", "a\tb", None, -3)]) == '\'=1+1\t"a\tb"\t\t-3\n'


@pytest.mark.parametrize(
    "content",
    [
        ">a first one\nACGTN\nNT\n>b\nGG",
        "\ufeff\r\n> a first one \r\nacgur\r\n\r\nyu\r\n>empty\r\n>masked\r\nNNN\r\n>b\r\ngg\r\n",
        ";comment\n>a\tfirst one\n  1 ACG-T NNT\n>b\nGG\n",
        gzip.compress(b">a first one\nACGTNNT\n>b\nGG\n", mtime=0),
    ],
)
def test_fasta_as_people_save_it(tmp_path, content):
    expected = [FastaRecord("a", "first one", "ACGTNNT"), FastaRecord("b", "", "GG")]
    assert list(read_fasta(saved(tmp_path, content))) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no usable sequence"),
        (">a\nNNNN\n>b\n", "no usable sequence"),
        ("@a\nACGT\n+\nIIII\n", "not FASTA"),
        (">p\nMVHLTPEEK\n", "'L', which is no nucleotide"),
    ],
)
def test_bad_fasta_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        list(read_fasta(saved(tmp_path, content)))


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#NAME?", "#DIV/0!"])
def test_a_failed_formula_in_the_first_column_is_no_comment(tmp_path, error):
    path = tmp_path / "labels.csv"
    path.write_text(f"gene,read_id,class\n{error},a,mRNA\n#old,b,mRNA\n")
    assert read_labels(path) == {"a": "mRNA"}


def test_the_plainest_spelling_of_a_label_wins_a_tie(tmp_path):
    (tmp_path / "labels.csv").write_text("read_id,class\na,mRNA.\nb,mRNA\n")
    assert read_labels(tmp_path / "labels.csv") == {"a": "mRNA", "b": "mRNA"}
