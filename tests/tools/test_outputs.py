"""No command replaces a file of another kind than it writes."""

import errno
import gzip
import os
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from riser_models.errors import InputError
from riser_models.io.outputs import whole_file
from riser_models.signal_files import write_pod5
from riser_tools.cli import main
from tests.level_model import level_bundle, level_read

TABLE = b"read_id\tcall\na\ton_target\n"
PRECIOUS = {
    "fast5": b"\x89HDF\r\n\x1a\n\0\0",
    "slow5": b"#slow5_version\t0.2.0\n",
    "bam": gzip.compress(b"BAM\1", mtime=0),
    "sam": b"@HD\tVN:1.6\n",
    "fastq": b"@a\nACGU\n+\nIIII\n",
    "fasta": b"\n>a\nACGU\n",
    "gtf": b"chr1\thavana\texon\t1\t9\n",
    "summary": b"filename\tread_id\n",
    "journal": b"SQLite format 3\0",
    "unknown": b"\x08\x07\x12\0",
}


def replace(path, old, new):
    path.write_bytes(old)
    with whole_file(path) as staged:
        staged.write_bytes(new)


@pytest.mark.parametrize("kind", PRECIOUS)
def test_a_file_of_another_kind_stays_whatever_its_name(tmp_path, kind):
    with pytest.raises(InputError, match="will not be replaced with a table of reads"):
        replace(tmp_path / "calls.tsv", PRECIOUS[kind], TABLE)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [PRECIOUS[kind]]


@pytest.mark.parametrize("old", [b"", b"fast5\tReadID\tBarcode\n", b"read_id\tbarcode\n", b"placeholder\n"])
def test_an_earlier_output_or_a_placeholder_is_replaced(tmp_path, old):
    replace(tmp_path / "calls.tsv", old, TABLE)
    assert (tmp_path / "calls.tsv").read_bytes() == TABLE


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_pod5(folder / "reads.pod5", [level_read(0)])
    (folder / "labels.csv").write_text(f"read_id,class\n{level_read(0).read_id},mRNA\n")
    level_bundle(folder / "levels")
    return folder


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        ("classify --target mtRNA -o a.pod5 {reads}", "a.pod5"),
        ("demux --model synthetic4-rna002 -o a.pod5 {reads}", "a.pod5"),
        ("label --barcode-tags -o a.pod5 b.bam", "a.pod5"),
        ("evaluate --labels {inputs}/labels.csv --json a.pod5 {reads}", "a.pod5"),
        ("evaluate {reads} --labels {inputs}/labels.csv --json new.json --plot a.svg", "a.svg"),
        ("plot {reads} -o a.png", "a.png"),
        ("report state -o a.html", "a.html"),
        ("report state -o a.html", "a.json"),
        ("reproduce --data . -o a.md", "a.md"),
        ("reproduce --data . -o a.md", "a.png"),
        ("forecast {reads} --target mtRNA -o a.pod5", "a.pod5"),
        ("split {reads} --calls {inputs}/labels.csv -o a.pod5", "a.pod5"),
        ("synth -n 1 --kit RNA002 -o a.pod5", "a.pod5"),
        ("train --fasta v=v.fa --kit RNA002 -o a.pod5", "a.pod5"),
    ],
)
def test_no_command_replaces_raw_signal(inputs, tmp_path, monkeypatch, capsys, words, victim):
    monkeypatch.chdir(tmp_path)
    signal = (inputs / "reads.pod5").read_bytes()
    Path(victim).write_bytes(signal)
    assert main(words.format(inputs=inputs, reads=inputs / "reads.pod5").split()) == 1
    assert capsys.readouterr().err.startswith(f"riser: {victim} ")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {victim: signal}


@pytest.mark.parametrize("name", ["a.png", "a.svg", "a.pdf"])
def test_a_picture_replaces_an_earlier_one(inputs, tmp_path, name):
    words = f"plot {inputs}/reads.pod5 --model {inputs}/levels -o {tmp_path / name}".split()
    Figure((1, 1)).savefig(tmp_path / name)
    earlier = (tmp_path / name).read_bytes()
    assert main(words) == 0
    assert (tmp_path / name).read_bytes() != earlier


def test_a_table_may_go_into_a_pipe(inputs):
    reading, writing = os.pipe()
    assert main(f"classify {inputs}/reads.pod5 --target mtRNA -o /dev/fd/{writing}".split()) == 0
    os.close(writing)
    with os.fdopen(reading) as pipe:
        assert [line.split("\t")[0] for line in pipe] == ["read_id", level_read(0).read_id]


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*labels\.tsv"), whole_file(tmp_path / "labels.tsv"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())
