"""Files as MinKNOW, Dorado and other tools leave them, through the commands that meet them."""

import errno
import gzip
import json
import random
import resource
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pysam
import pytest

from riser_models.errors import InputError
from riser_models.io.basecalls import read_basecalls
from riser_models.io.repeats import SeenKeys
from riser_models.io.skipping import skipping
from riser_models.kits import RNA002, RNA004
from riser_models.labelling.barcodes import read_barcode_labels
from riser_models.labels import read_labels
from riser_models.signal_files import read_signals, write_pod5
from riser_tools.batch.resuming import PartialOutput
from riser_tools.cli import main
from riser_tools.commands.classify import Classification
from tests.level_model import level_bundle, level_read
from tests.models.test_signal_files import facts, noisy_reads, write_fast5, write_slow5

A, B, C, B1, B2 = (level_read(number).read_id for number in range(5))
# B was split in two. Its second piece is listed first, and is of another barcode.
SUMMARY = f"""parent_read_id\tread_id\tstart_time\tpoly_tail_end\tbarcode_arrangement
{A}\t{A}\t10.0\t1000\tbarcode01
{B}\t{B2}\t26.0\t9000\tbarcode03
{B}\t{B1}\t20.0\t1000\tbarcode02
"""


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return level_bundle(tmp_path_factory.mktemp("bundles") / "levels").folder


def riser(command):
    return main(command.split())


def write(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def fastq(*headers):
    return "".join(f"@{header}\nACGU\n+\n5555\n" for header in headers)


def alignments(name, records, header="@SQ\tSN:chr1\tLN:400\n", **options):
    """Records are a name, a position on chr1 or 0, and tags."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    mode = {".bam": "wb", ".sam": "w", ".cram": "wc"}[Path(name).suffix]
    header = pysam.AlignmentHeader.from_text(f"@HD\tVN:1.6\n{header}")
    with pysam.AlignmentFile(name, mode, header=header, **options) as file:
        for read_id, position, *tags in records:
            place = f"0\tchr1\t{position}\t60\t4M" if position else "4\t*\t0\t0\t*"
            line = "\t".join([read_id, place, "*\t0\t0\tACGT\t5555", *tags])
            file.write(pysam.AlignedSegment.fromstring(line, header))
    return Path(name)


def split_ids(folder="out"):
    """The read ids in each output."""
    return {
        str(path.relative_to(folder)): [
            read.read_id for read in (read_signals if path.suffix == ".pod5" else read_basecalls)([path])
        ]
        for path in Path(folder).rglob("*.*")
        if path.name != "counts.tsv"
    }


def first_column(name):
    return [line.split("\t")[0] for line in Path(name).read_text().splitlines()[1:]]


def test_a_summary_gives_a_split_read_the_barcode_and_tail_of_its_first_piece(model):
    write_pod5(Path("reads.pod5"), map(level_read, range(2)))
    summary = write("run/sequencing_summary.txt", SUMMARY)
    write("run/final_summary.txt", "instrument=MN1\n")
    assert riser("split reads.pod5 --calls run -o out") == 0
    assert split_ids() == {"barcode01.pod5": [A], "barcode02.pod5": [B]}
    assert (
        read_barcode_labels(summary)
        == read_labels(Path("run"), "barcode_arrangement")
        == {A: "barcode01", B: "barcode02"}
    )
    assert riser(f"evaluate reads.pod5 --tails run --model {model} --json scores.json") == 0
    tails = json.loads(Path("scores.json").read_text())["models"][0]["tails"]
    assert (tails["reads"], tails["within_tolerance"]["value"]) == (2, 1)


def test_pieces_without_a_parent_tag_follow_it_once_a_summary_is_given(capsys):
    write("dorado.fastq", fastq(A, B1, B2))
    write("demux.tsv", f"read_id\tbarcode\n{A}\tbc_1\n{B}\tbc_2\n")
    write("summary.txt", SUMMARY)
    assert riser("split dorado.fastq --calls demux.tsv -o first") == 0
    assert "add its sequencing summary" in capsys.readouterr().err
    assert riser("split dorado.fastq --calls demux.tsv summary.txt -o out") == 0
    assert split_ids() == {"bc_1.fastq": [A], "bc_2.fastq": [B1, B2]}


def test_minknow_gives_barcodes_by_read_group_folder_or_field_and_orders_pieces_by_time():
    def piece(read_id, parent, second):
        return read_id, 1, "RG:Z:g", f"pi:Z:{parent}", f"st:Z:2026-01-01T10:00:{second:02}.5+00:00"

    groups = "@SQ\tSN:chr1\tLN:400\n@RG\tID:g\t{}\n"
    alignments(
        "run/bam_pass/liver/0.bam",
        [piece(B2, B, 9), (A, 1, "RG:Z:g")],
        groups.format("SM:barcode01\tal:liver"),
    )
    alignments(
        "run/bam_pass/barcode02/0.bam", [piece(B1, B, 1), piece("lone", C, 1)], groups.format("SM:my_run")
    )
    alignments("run/bam_pass/unclassified/0.bam", [("d", 1, "RG:Z:g")], groups.format("al:unclassified"))
    expected = {A: "barcode01", B: "barcode02"}
    assert read_barcode_labels(Path("run")) == expected
    fields = f"{A} parent_read_id={A} barcode=barcode01", f"{B} ch=1", f"{C} barcode=unclassified"
    write("fastq_pass/barcode02/0.fastq.gz", fastq(*fields))
    assert riser("label fastq_pass --barcode-tags -o labels.tsv") == 0
    assert read_labels(Path("labels.tsv"), "barcode") == expected
    with pytest.raises(InputError, match="look like chromosomes"):
        read_barcode_labels(Path("run/bam_pass/unclassified"))


def test_labels_need_no_cram_reference_and_go_past_bad_files(capsys):
    attributes = 'gene_id "G"; transcript_id "T"; gene_biotype "protein_coding";'
    write("genes/genes.gtf", f"chr1\tx\texon\t1\t400\t.\t+\t.\t{attributes}\n")
    write("ref.fa", ">chr1\n" + "ACGT" * 100)
    alignments("run/a.cram", [(A, 1)], reference_filename="ref.fa")
    Path("ref.fa").unlink()
    whole = alignments("run/deep/b.bam", [(A, 1), (B, 5), (B2, 9, f"pi:Z:{C}")]).read_bytes()
    write("run/c.bam", whole[:-28])
    assert riser("label run --annotation genes --no-balance -o labels.tsv") == 4
    assert first_column("labels.tsv") == [A, B]
    messages = capsys.readouterr().err
    assert all(part in messages for part in ("1 repeated read", "Skipped 1 file:\n  run/c.bam", "1 split"))
    write("calls.tsv", f"read_id,class\n{A},mRNA\n")
    assert riser("split run/a.cram --calls calls.tsv -o out") == 1
    assert "its reference has moved" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.bam", "a.sam", "a.cram"])
def test_any_alignment_format_is_split_by_a_folder_of_predictions(name):
    alignments(f"bam_pass/{name}", [(A, 0), (B, 0, "BC:Z:old"), (C, 0)], header="")
    write("predictions/0.csv.gz", f"#read_id,predicted_barcode\n{A},1\n")
    write("predictions/1.csv.gz", f"#read_id,predicted_barcode\n{B},2\n{C},-1\n")
    write("predictions/2.csv.gz", "#read_id,predicted_barcode\n")
    assert riser("split bam_pass --calls predictions -o out") == 0
    assert split_ids() == {"bc_1.bam": [A], "bc_2.bam": [B], "unclassified.bam": [C]}
    assert (
        read_barcode_labels(Path("out")) == read_barcode_labels(Path("predictions")) == {A: "bc_1", B: "bc_2"}
    )


def test_unaligned_files_are_split_together_with_aligned_ones():
    alignments("run/bam_fail/a.bam", [(A, 0)], header="")
    write("run/bam_pass/b.sam.gz", alignments("b.sam", [(B, 5)]).read_bytes())
    write("calls.csv", f"read_id,class\n{A},mRNA\n{B},mRNA\n")
    assert riser("split run --calls calls.csv -o out") == 0
    with pysam.AlignmentFile("out/mRNA.bam") as file:
        assert [(record.query_name, record.reference_name) for record in file] == [(A, None), (B, "chr1")]


@pytest.mark.parametrize(
    "command", ["split a.sam --calls calls.csv", "label a.sam --barcode-references calls.csv"]
)
def test_aligned_sam_without_its_header_is_named_as_such(capsys, command):
    write("a.sam", alignments("whole.sam", [(A, 5)]).read_text().splitlines()[-1] + "\n")
    write("calls.csv", f"read_id,reference,barcode\n{A},chr1,1\n")
    assert riser(f"{command} -o out") == 1
    assert "samtools view -h" in capsys.readouterr().err


@pytest.mark.parametrize("undecided", ["try_again", "no_decision", "proceed"])
def test_fastq_from_an_editor_is_split_by_each_reads_final_decision(undecided):
    write("reads.fastq", "\ufeff" + fastq(A, B))
    write("decisions.csv", f"read_id,decision\n{A},{undecided}\n{A},unblock\n{B},{undecided}\n")
    assert riser("split reads.fastq --calls decisions.csv -o out") == 0
    assert split_ids() == {"unblock.fastq": [A], "unlisted.fastq": [B]}


@pytest.mark.parametrize("none", ["-", ".", "*", "None", "NA", "unknown", "no_barcode", "\N{EN DASH}"])
@pytest.mark.parametrize("column", ["barcode", "class"])
def test_a_placeholder_is_unclassified(none, column):
    write("r.fastq", fastq(A, B))
    table = write("calls.tsv", f"read_id\t{column}\n{A}\tx\n{B}\t{none}\n")
    assert riser("split r.fastq --calls calls.tsv -o out") == 0
    assert split_ids() == {"x.fastq": [A], "unclassified.fastq": [B]}
    assert read_labels(table, column) == {A: "x"}


@pytest.mark.parametrize(
    ("sheet", "result"),
    [
        ("barcode02,b", ["poolA_barcode01", "poolB_barcode01", "b"]),
        ("poolB_barcode01,b\npoolA_barcode02,c", ["poolA_barcode01", "b", "poolB_barcode02"]),
        ("-1,rest\n2,b", ["poolA_barcode01", "poolB_barcode01", "b"]),
        ("barcode01,a", "may mean poolA_barcode01 or poolB_barcode01"),
        ("bc_2,a\nbarcode02,b", "both bc_2 and barcode02 may mean"),
    ],
)
def test_two_pools_never_share_an_output_or_a_sheets_row(capsys, sheet, result):
    write("r.fastq", fastq(A, B, C))
    write("calls.csv", f"read_id,barcode\n{A},poolA_barcode01\n{B},poolB_barcode01\n{C},poolB_barcode02\n")
    write("sheet.csv", f"barcode,alias\n{sheet}\n")
    if riser("split r.fastq --calls calls.csv --samples sheet.csv -o out"):
        assert result in capsys.readouterr().err
    else:
        assert split_ids() == {f"{name}.fastq": [one] for name, one in zip(result, (A, B, C), strict=True)}


def test_a_table_without_the_column_is_named(capsys):
    write("r.fastq", fastq(A, B))
    write("part1.csv", f"read_id,barcode\n{A},bc_1\n")
    write("part2.csv", f"read_id,bc\n{B},bc_1\n")
    assert riser("split r.fastq --calls part1.csv part2.csv --by barcode -o out") == 1
    assert "part2.csv has no column barcode" in capsys.readouterr().err


@pytest.mark.parametrize(
    "fates",
    [
        f"read_id,action,answer\n{A},would_eject,\n{B},eject,success\n{C},eject,read_finished\n",
        f"read_id,decision\n{A},accept\n{B},try_again\n{B},reject\n",
        f"read_id\tmux\tend_reason\tbarcode_arrangement\n{A}\t1\tunblock_mux_change\t-\n"
        f"{B}\t1\tdata_service_unblock_mux_change\t-\n",
    ],
    ids=["export", "RISER", "summary without basecalling"],
)
def test_ejected_reads_are_set_apart_and_counted(capsys, fates):
    write("r.fastq", fastq(A, f"{B1} parent_read_id={B}", C))
    write("demux.tsv", f"read_id,barcode\n{A},1\n{B},1\n{C},1\n")
    write("fates.txt", fates)
    assert riser("split r.fastq --calls demux.tsv fates.txt --by barcode -o out") == 0
    assert split_ids() == {"bc_1.fastq": [A, C], "ejected/bc_1.fastq": [B1]}
    assert "(33%) are of ejected reads" in capsys.readouterr().err
    assert "bc_1\tejected/bc_1.fastq\t1\tyes" in Path("out/counts.tsv").read_text()
    assert riser("split r.fastq --calls demux.tsv fates.txt --by barcode --mix-ejected -o mixed") == 0
    assert split_ids("mixed") == {"bc_1.fastq": [A, B1, C]}


def test_a_full_disk_is_one_line_and_the_work_is_kept(monkeypatch, capsys):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write("r.fastq", fastq(A))
    write("calls.csv", f"read_id,barcode\n{A},1\n")
    monkeypatch.setattr(PartialOutput, "add", fail)
    assert riser("split r.fastq --calls calls.csv -o out") == 1
    assert "out: No space left on device; free some space" in capsys.readouterr().err
    assert Path(".out.resume").exists()


def test_pod5_that_will_not_fit_is_refused_before_its_library_can_hang(capsys):
    signals = np.random.default_rng(0).integers(0, 2000, (8, 100_000), np.int16)
    reads = [replace(level_read(number), adc=adc) for number, adc in enumerate(signals)]
    write_pod5(Path("a.pod5"), reads)
    write("calls.csv", "read_id,class\n" + "".join(f"{read.read_id},mRNA\n" for read in reads))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("a.pod5").stat().st_size // 2, limits[1]))
    try:
        assert riser("split a.pod5 --calls calls.csv -o out") == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "free some space" in capsys.readouterr().err
    assert riser("split a.pod5 --calls calls.csv -o out") == 0
    assert split_ids() == {"mRNA.pod5": [read.read_id for read in reads]}


@pytest.mark.parametrize("threads", [1, 2])
def test_bad_reads_and_files_are_skipped_and_repeats_count_once(model, capsys, monkeypatch, threads):
    monkeypatch.setattr("riser_tools.batch.units.PART_READS", 2)
    reads = [level_read(number, synthetic=False) for number in range(4)]
    write_pod5(Path("run/pod5/a.pod5"), reads[:2])
    write_pod5(Path("run/pod5_recovered/a.pod5"), reads[:1])
    write("run/pod5_skip/empty.pod5", b"")
    write_fast5("run/z.fast5", reads[1:])
    with h5py.File("run/z.fast5", "a") as file:
        del file[f"read_{C}/Raw/Signal"]
    write("labels.tsv", f"read_id,class\n{A},mRNA\n{B},mt_rRNA\n")
    for command in "classify run -o calls.tsv", "evaluate run --labels labels.tsv":
        assert riser(f"{command} --model {model} --threads {threads} --target mtRNA") == 4
        messages = capsys.readouterr().err
        assert "2 repeated reads" in messages
        assert "Skipped 1 file:\n  run/pod5_skip/empty.pod5" in messages
        assert f"Skipped 1 read:\n  run/z.fast5, read {C}" in messages
    assert first_column("calls.tsv") == [A, B, B1]
    with pytest.raises(InputError, match=r"empty\.pod5"):  # A program that did not ask for skipping.
        list(read_signals([Path("run")]))


def test_a_refusal_keeps_finished_work_and_what_it_skipped(model, capsys, monkeypatch):
    monkeypatch.setattr("riser_tools.batch.units.PART_READS", 2)
    write_fast5("a.fast5", map(level_read, range(2)))
    with h5py.File("a.fast5", "a") as file:
        del file[f"read_{A}/channel_id"]
    write_pod5(Path("b.pod5"), [replace(level_read(2), kit=None)])
    assert riser(f"classify . --model {model} -o calls.tsv --target mtRNA") == 1
    Path("b.pod5").unlink()
    capsys.readouterr()
    monkeypatch.delattr(Classification, "__call__")
    assert riser(f"classify . --model {model} -o calls.tsv --target mtRNA") == 4
    assert f"read {A}" in capsys.readouterr().err
    assert first_column("calls.tsv") == [B]


def test_early_rna004_is_called_when_the_user_says_so(tmp_path, capsys):
    bundle = level_bundle(tmp_path / "rna004", RNA004).folder
    write_pod5(Path("early.pod5"), [replace(level_read(0, kit=RNA004), kit=RNA002)])
    assert riser(f"classify early.pod5 --model {bundle} -o calls.tsv --target mtRNA") == 1
    assert "give --kit RNA004" in capsys.readouterr().err
    assert riser(f"classify early.pod5 --model {bundle} -o calls.tsv --kit RNA004 --target mtRNA") == 0
    assert first_column("calls.tsv") == [A]


def test_kit_on_a_dna_file_warns(model, capsys):
    write_fast5("dna.fast5", [level_read(0)])
    with h5py.File("dna.fast5", "a") as file:
        file[f"read_{A}/context_tags"].attrs.update(sequencing_kit="sqk-lsk109", flowcell_type="flo-min004ra")
    assert riser(f"classify dna.fast5 --model {model} -o calls.tsv --kit RNA002 --target mtRNA") == 0
    assert "Warning: reads of sqk-lsk109, which is not direct RNA" in capsys.readouterr().err


def test_slow5_from_an_editor_and_blow5_with_zstd_are_sound():
    reads = noisy_reads([50, 60], synthetic=False)
    write_slow5("a.slow5", reads)
    edited = b"\xef\xbb\xbf" + Path("a.slow5").read_bytes().replace(b"\n", b"\r\n").rstrip()
    assert facts(read_signals([write("edited.slow5", edited)])) == facts(reads)

    write_slow5("a.blow5", reads)
    content = Path("a.blow5").read_bytes()
    at = 68 + int.from_bytes(content[64:68], "little")
    repacked = content[:9] + b"\2" + content[10:at]
    for _ in reads:
        start, at = at + 8, at + 8 + int.from_bytes(content[at : at + 8], "little")
        record = pa.compress(gzip.zlib.decompress(content[start:at]), "zstd", asbytes=True)
        repacked += len(record).to_bytes(8, "little") + record
    assert facts(read_signals([write("zstd.blow5", repacked + content[at:])])) == facts(reads)


def test_a_crash_of_the_library_costs_one_file_and_leaves_nothing(tmp_path, monkeypatch):
    Path("scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    reads = noisy_reads([50] * 4, synthetic=False)
    write_slow5("a.slow5", reads[:1])
    write("a.slow5", Path("a.slow5").read_text().replace("#num_read_groups\t1", "#num_read_groups"))
    write_slow5("b.slow5", reads[1:])
    write("b.slow5", Path("b.slow5").read_text().replace(f"{C}\t0", f"{C}\tx"))
    with skipping() as notes:
        assert [read.read_id for read in read_signals([Path()])] == [B, B1]
    assert [(message[:7], kind) for message, kind in notes.skipped.items()] == [
        ("a.slow5", "file"),
        ("b.slow5", "read"),
    ]
    assert not list(Path("scratch").iterdir())


def test_seen_keys_agree_with_a_set():
    rng, seen, known = random.Random(0), SeenKeys(), set()
    for _ in range(200):
        keys = [rng.randrange(3000) for _ in range(rng.randrange(40))]
        expected = [key not in known and not known.add(key) for key in keys]
        assert seen.add(np.array(keys, np.uint64)).tolist() == expected
