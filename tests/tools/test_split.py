import csv
import gzip
import os
import random
import re
import uuid
from array import array
from functools import partial

import pod5
import pysam
import pytest

from riser_models.signal_files import split_inputs, write_pod5
from riser_tools.batch.resuming import PartialOutput
from riser_tools.cli import main
from riser_tools.splitting import bam, call_tables, fastq, pod5_repacking
from riser_tools.splitting.split import split_reads
from tests.level_model import level_read

IDS = [level_read(number).read_id for number in range(40)]
BARCODES = dict(zip(IDS[:36], ["bc_1", "bc_2", "unclassified"] * 12, strict=True))


@pytest.fixture(autouse=True)
def small_blocks_in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fastq, "BLOCK_BYTES", 700)
    monkeypatch.setattr(call_tables, "SECTION_CHARACTERS", 200)
    monkeypatch.setattr(bam, "BLOCK_BYTES", 700)
    (tmp_path / "calls.tsv").write_text(
        "read_id\tbarcode\tconfidence\n" + "".join(f"{key}\t{name}\t1\n" for key, name in BARCODES.items())
    )


def split(*arguments, calls="calls.tsv"):
    return main(["split", *arguments, "--calls", *calls.split(), "-o", "out"])


def basecalls():
    """Name, parent and sequence. Every fifth read was split in two by the basecaller."""
    rng = random.Random(0)
    for number, read_id in enumerate(IDS):
        children = [(str(uuid.UUID(int=rng.getrandbits(128))), read_id) for _ in range(2)]
        for name, parent in [(read_id, None)] if number % 5 else children:
            yield name, parent, "".join(rng.choices("ACGU", k=rng.choice([0, 30, 900])))


def expected(record_of, suffix):
    files = {}
    for name, parent, sequence in basecalls():
        file = BARCODES.get(parent or name, "unlisted") + suffix
        files.setdefault(file, []).append(record_of(name, parent, sequence))
    return files


def fastq_record(name, parent, sequence):
    tag = f"\tpi:Z:{parent}" if len(sequence) > 30 else f" ch=1 parent_read_id={parent}"
    return f"@{name}{tag if parent else ''}\n{sequence}\n+\n{'@' * len(sequence)}\n"


def write_fastq(path):
    text = "".join(fastq_record(*call) for call in basecalls()).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def write_bam(path, calls, group="a", reference="chr1"):
    header = {"HD": {"VN": "1.6"}, "SQ": [{"SN": reference, "LN": 9000}], "RG": [{"ID": group}]}
    with pysam.AlignmentFile(path, "wb", header=header) as file:
        for name, parent, sequence in calls:
            record = pysam.AlignedSegment(file.header)
            record.query_name, record.query_sequence = name, sequence.replace("U", "T")
            record.reference_id, record.reference_start, record.cigarstring = 0, 5, f"{len(sequence) or 1}M"
            decoy = array("B", b"piZ" + IDS[1].encode() + b"\0")
            record.set_tags(
                [("ML", decoy), ("qs", 1.5), ("ns", 70_000), ("RG", group), ("pi", parent)][
                    : 5 if parent else 4
                ]
            )
            file.write(record)


def sam_lines(path):
    with pysam.AlignmentFile(path) as file:
        return [record.to_string() for record in file]


def outputs(folder, read):
    return {
        str(path.relative_to(folder)): read(path) for path in folder.rglob("*.*") if path.name != "counts.tsv"
    }


@pytest.mark.parametrize(("suffix", "threads"), [(".fastq", "1"), (".fastq.gz", "2")])
def test_fastq_records_land_whole_in_one_output_each(tmp_path, suffix, threads):
    write_fastq(tmp_path / f"reads{suffix}")
    assert split(f"reads{suffix}", "--threads", threads) == 0
    unpack = gzip.decompress if suffix.endswith("gz") else bytes
    files = expected(fastq_record, suffix)
    written = outputs(tmp_path / "out", lambda path: unpack(path.read_bytes()).decode())
    assert written == {name: "".join(records) for name, records in files.items()}
    with (tmp_path / "out" / "counts.tsv").open() as file:
        counts = {row["file"]: int(row["records"]) for row in csv.DictReader(file, delimiter="\t")}
    assert counts == {name: len(records) for name, records in files.items()}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("blank_lines", [-1, 0, 1, 6])
def test_fastq_is_cut_between_records_wherever_a_block_ends(tmp_path, monkeypatch, line_end, blank_lines):
    records = [
        f"@{IDS[3 * size]}\n{'A' * size}\n+\n{'@' * size}\n".replace("\n", line_end) for size in range(3)
    ]
    whole = "".join(records)
    (tmp_path / "reads.fq").write_bytes((whole[:-1] + "\n" * (1 + blank_lines)).encode())
    for block_bytes in range(38, 60):
        monkeypatch.setattr(fastq, "BLOCK_BYTES", block_bytes)
        split_reads([tmp_path / "reads.fq"], [tmp_path / "calls.tsv"], tmp_path / str(block_bytes))
        assert (tmp_path / str(block_bytes) / "bc_1.fastq").read_bytes() == whole.encode()


@pytest.mark.parametrize("bad", ["@short\nACGU\n+\n@@@\n", "@cut\nACGU\n", "stray\n"])
def test_a_bad_fastq_record_is_skipped_and_named_by_its_line(tmp_path, capsys, bad):
    good = [fastq_record(*call) for call in basecalls()]
    (tmp_path / "reads.fq").write_text("".join([*good[:20], bad, *good[20:]]))
    assert split("reads.fq", "--threads", "2") == 4
    assert "Skipped 1 read:\n  reads.fq, line 81" in capsys.readouterr().err
    files = {name: "".join(records) for name, records in expected(fastq_record, ".fastq").items()}
    assert outputs(tmp_path / "out", lambda path: path.read_text()) == files


@pytest.mark.parametrize("note", ["plain", f'"{"-" * 99}\n{IDS[39]};bc_9;\n{"-" * 99}"'])
def test_a_table_read_in_sections_gives_the_same_files(tmp_path, note):
    write_fastq(tmp_path / "reads.fq")
    rows = "".join(f"{key};{name};{note}\r\n" for key, name in BARCODES.items())
    (tmp_path / "calls.tsv").write_text(f"\ufeffMy run\r\n\r\nRead ID;Barcode;Note\r\n{rows}")
    assert split("reads.fq", "--threads", "2") == 0
    files = {name: "".join(records) for name, records in expected(fastq_record, ".fastq").items()}
    assert outputs(tmp_path / "out", lambda path: path.read_text()) == files


def test_a_table_may_come_through_a_pipe(tmp_path):
    write_fastq(tmp_path / "reads.fq")
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write((tmp_path / "calls.tsv").read_bytes())
    with os.fdopen(reading, "rb"):
        assert split("reads.fq", "--by", "barcode", "--threads", "2", calls=f"/dev/fd/{reading}") == 0
    assert outputs(tmp_path / "out", str).keys() == expected(fastq_record, ".fastq").keys()


def test_a_fault_deep_in_a_table_is_named_by_its_own_line(tmp_path, capsys):
    write_fastq(tmp_path / "reads.fq")
    with (tmp_path / "calls.tsv").open("a") as table:
        table.write("x\t../up\n")
    assert_refused(tmp_path, capsys, "calls.tsv, line 38", "reads.fq", "--threads", "2")


def test_a_bam_record_that_will_not_compress_spans_blocks(tmp_path):
    with pysam.AlignmentFile("reads.bam", "wb", header={"HD": {"VN": "1.6"}}) as file:
        record = pysam.AlignedSegment(file.header)
        record.query_name, record.flag = IDS[0], 4
        record.set_tag("ML", array("B", random.Random(0).randbytes(300_000)))
        file.write(record)
    assert split("reads.bam") == 0
    with pysam.AlignmentFile("out/bc_1.bam", check_sq=False) as file:
        assert [one.to_string() for one in file] == [record.to_string() + "\tRG:Z:bc_1\tBC:Z:bc_1"]


def test_bam_files_are_joined_follow_the_parent_and_name_their_sample(tmp_path):
    calls = list(basecalls())
    (tmp_path / "in").mkdir()
    write_bam(tmp_path / "in" / "a.bam", calls[:20])
    write_bam(tmp_path / "in" / "b.bam", calls[20:], group="b")
    (tmp_path / "sheet.csv").write_text("barcode,alias\nbarcode01,liver\n")
    assert split("in", "--threads", "2", "--samples", "sheet.csv") == 0
    line_of = {line.split()[0]: line for name in "ab" for line in sam_lines(f"in/{name}.bam")}
    files = expected(lambda name, *_: line_of[name], ".bam")
    for barcode, sample in ("bc_1", "liver"), ("bc_2", "bc_2"):
        lines = files.pop(f"{barcode}.bam")
        files[f"{sample}.bam"] = [
            re.sub("(RG:Z:.)", rf"\1_{sample}", one) + f"\tBC:Z:{barcode}" for one in lines
        ]
    assert outputs(tmp_path / "out", sam_lines) == files
    with pysam.AlignmentFile("out/liver.bam") as file:
        groups = [line for line in str(file.header).splitlines() if line.startswith("@RG")]
    assert groups == [f"@RG\tID:{name}_liver\tSM:bc_1\tal:liver" for name in "ab"]


def columns_of(path):
    with pod5.Reader(path) as file:
        return [name for name in file.read_table.schema.names if name != "signal"]


def pod5_reads(path, columns=None):
    with pod5.Reader(path) as file:
        fields = file.read_table.read_all().select(columns or columns_of(path)).to_pylist()
        return [
            repr((row, read.run_info, read.signal.tobytes()))
            for row, read in zip(fields, file.reads(), strict=True)
        ]


def test_pod5_keeps_the_first_read_of_an_id_that_comes_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(pod5_repacking, "split_inputs", partial(split_inputs, part_reads=7))
    write_pod5(
        tmp_path / "reads.pod5", [level_read(number % 40, samples=99 + number) for number in range(41)]
    )
    assert split("reads.pod5", "--threads", "2") == 0
    written = outputs(tmp_path / "out", pod5_reads)
    assert {name: len(reads) for name, reads in written.items()} == {
        "bc_1.pod5": 12, "bc_2.pod5": 12, "unclassified.pod5": 12, "unlisted.pod5": 4,
    }  # fmt: skip
    assert sorted(read for reads in written.values() for read in reads) == sorted(
        pod5_reads("reads.pod5")[:40]
    )


def test_real_pod5_keeps_every_field(tmp_path, data_dir):
    source = data_dir / "reads" / "tails_rna004.pod5"
    with pod5.Reader(source) as file:
        rows = [f"{read_id},{number % 2}\n" for number, read_id in enumerate(file.read_ids)]
    (tmp_path / "calls.tsv").write_text("read_id,barcode\n" + "".join(rows))
    assert split(str(source)) == 0
    written = [read for name in "01" for read in pod5_reads(f"out/bc_{name}.pod5", columns_of(source))]
    assert sorted(written) == sorted(pod5_reads(source))


def test_columns_of_several_tables_nest_under_sample_names(tmp_path, capsys):
    write_fastq(tmp_path / "reads.fq")
    (tmp_path / "warp.csv").write_text(
        f"#read_id,predicted_barcode\n{IDS[1]},1\n{IDS[2].upper()},2\n{IDS[3]},-1\n"
    )
    (tmp_path / "riser.csv").write_text(
        f"read_id,decision\n{IDS[1]},try_again\n{IDS[1]},reject\n{IDS[2]},accept\n{IDS[3]},Accept\n{IDS[4]},accept\n"
    )
    (tmp_path / "sheet.csv").write_text("sample_id;Barcode;Alias\nrun;barcode01;liver 1\nrun;BC07;heart\n")
    flags = ["--by", "barcode", "action", "--samples", "sheet.csv"]
    assert split("reads.fq", *flags, calls="warp.csv riser.csv") == 0
    assert outputs(tmp_path / "out", lambda path: path.read_text()[1:37]) == {
        "liver 1/reject.fastq": IDS[1],
        "bc_2/accept.fastq": IDS[2],
        "unclassified/accept.fastq": IDS[3],
        "unlisted/accept.fastq": IDS[4],
        "unlisted/unlisted.fastq": next(basecalls())[0],
    }
    assert "No read was called as heart" in capsys.readouterr().err


def test_seqtaggers_doubtful_calls_are_unclassified(tmp_path):
    write_fastq(tmp_path / "reads.fq")
    (tmp_path / "calls.tsv").write_text(f"read_id\tbarcode\tbaseQ\n{IDS[1]}\t3\t80\n{IDS[2]}\t3\t12\n")
    assert split("reads.fq") == 0
    firsts = outputs(tmp_path / "out", lambda path: path.read_text()[1:37])
    assert (firsts["bc_3.fastq"], firsts["unclassified.fastq"]) == (IDS[1], IDS[2])


def assert_refused(tmp_path, capsys, cause, *arguments):
    before = set(tmp_path.rglob("*"))
    assert split(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("bc_1,../escape", "cannot name a file"),
        ("bc_1,..", "cannot name a file"),
        ("bc_1,a\\b", "cannot name a file"),
        (f"bc_1,{'x' * 300}", "cannot name a file"),
        ("bc_1,Liver\nbc_2,liver", "both be written"),
        ("bc_1,caf\u00e9\nbc_2,cafe\u0301", "both be written"),
        ("bc_1,bc_2", "both be written"),
        ("bc_1,Unclassified", "both be written"),
        ("bc_1,unlisted", "kept for"),
        ("bc_1,a\n1,b", "both 'a' and 'b'"),
        ("bc_9,a", "none of the barcodes"),
    ],
)
def test_a_sample_name_cannot_escape_or_collide(tmp_path, capsys, rows, cause):
    write_fastq(tmp_path / "reads.fq")
    (tmp_path / "sheet.csv").write_text(f"barcode,sample\n{rows}\n")
    assert_refused(tmp_path, capsys, cause, "reads.fq", "--samples", "sheet.csv")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (f"read_id,class\n{IDS[1]},../up", "cannot name a file"),
        (f"read_id,class\n{IDS[1]},mRNA\n{IDS[1]},rRNA", f"read {IDS[1]} has more than one class"),
        (f"read_id,class,action\n{IDS[1]},mRNA,keep", "--by"),
        ("read_id,class\nanother-run,mRNA", "none of the 48 records"),
    ],
)
def test_bad_tables_are_refused(tmp_path, capsys, table, cause):
    write_fastq(tmp_path / "reads.fq")
    (tmp_path / "calls.tsv").write_text(table)
    assert_refused(tmp_path, capsys, cause, "reads.fq")


@pytest.mark.parametrize("name", ["reads.bam", "reads.pod5"])
def test_a_lone_truncated_input_leaves_nothing(tmp_path, capsys, name):
    path = tmp_path / name
    write_input(path)
    path.write_bytes(path.read_bytes()[:-15])
    assert_refused(tmp_path, capsys, name, name)


@pytest.mark.parametrize("suffix", [".fq.gz", ".bam", ".pod5"])
@pytest.mark.parametrize("fault", ["empty", "cut", "flipped"])
def test_a_run_folder_is_split_past_a_bad_file_and_a_copy(tmp_path, capsys, suffix, fault):
    (tmp_path / "run").mkdir()
    write_input(good := tmp_path / "run" / f"a{suffix}")
    content = bytearray(good.read_bytes())
    for name in f"b{suffix}", f".c{suffix}", f"d{suffix}.tmp":
        (tmp_path / "run" / name).write_bytes(content if name[0] == "b" else b"unfinished")
    content[-40 if suffix == ".bam" else -6] ^= 0xFF
    (tmp_path / "run" / f"e{suffix}").write_bytes(
        {"empty": b"", "cut": content[:-15], "flipped": content}[fault]
    )
    assert split("run", "--threads", "2") == 4
    messages = capsys.readouterr().err
    assert f"Skipped 1 file:\n  run/e{suffix}" in messages
    assert "repeated" in messages
    assert f"{40 if suffix == '.pod5' else 48} records in out" in messages


def test_inputs_that_do_not_go_together_are_refused(tmp_path, capsys):
    write_bam(tmp_path / "a.bam", basecalls())
    write_bam(tmp_path / "b.bam", basecalls(), reference="chr2")
    write_fastq(tmp_path / "c.fq")
    assert_refused(tmp_path, capsys, "same references", "a.bam", "b.bam")
    assert_refused(tmp_path, capsys, "one format at a time", ".")


def write_input(path):
    if path.suffix == ".bam":
        write_bam(path, basecalls())
    elif path.suffix == ".pod5":
        write_pod5(path, [level_read(number, samples=99) for number in range(40)])
    else:
        write_fastq(path)


def test_a_changed_table_is_read_again_after_an_interruption(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_fastq(tmp_path / "reads.fq")
    with monkeypatch.context() as patch:
        patch.setattr(PartialOutput, "add", interrupt)
        assert split("reads.fq") != 0
    (tmp_path / "calls.tsv").write_text(f"read_id\tbarcode\n{IDS[1]}\tbc_7\n")
    assert split("reads.fq") == 0
    assert set(outputs(tmp_path / "out", str)) == {"bc_7.fastq", "unlisted.fastq"}


@pytest.mark.parametrize("name", ["reads.fq.gz", "reads.bam", "reads.pod5"])
@pytest.mark.parametrize("threads", ["1", "3"])
def test_an_interrupted_split_resumes_to_the_same_result(tmp_path, monkeypatch, capsys, name, threads):
    write_input(tmp_path / name)
    read = pod5_reads if name.endswith("pod5") else lambda path: path.read_bytes()
    assert split(name) == 0
    whole = outputs((tmp_path / "out").rename(tmp_path / "whole"), read)
    add = PartialOutput.add

    def interrupt_third_task(self, *arguments):
        before = self.progress
        add(self, *arguments)
        if before.tasks_done == 2:
            self.progress = before
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(PartialOutput, "add", interrupt_third_task)
        assert split(name, "--threads", threads) != 0
    assert not (tmp_path / "out").exists()
    monkeypatch.delattr(call_tables, "read_calls")  # The table as loaded was kept.
    assert split(name) == 0
    assert "Resuming" in capsys.readouterr().err
    assert outputs(tmp_path / "out", read) == whole
    assert not list(tmp_path.glob(".*"))
