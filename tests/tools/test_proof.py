"""`riser report` with a run folder, on runs whose figures can be worked out by hand."""

import gzip
import itertools
import json
import re

import numpy as np
import polars as pl
import pysam
import pytest

from riser_tools.cli import main
from riser_tools.reporting import run_folder
from riser_tools.reporting.build import build_report
from riser_tools.reporting.comparison import compare, gene_table
from riser_tools.reporting.runs import choose_runs, divide
from riser_tools.reporting.sources import Sources
from riserd.decisions import Verdict
from tests.live.checks import journal_rows
from tests.monitor.made_up import state_of_first_release
from tests.tools.made_runs import SEQUENCES, MadeRun, group, only_charts, write_reference
from tests.tools.test_report import Page

TREATED, CONTROL = range(1, 9), range(9, 25)
GLOBIN = {"classes": ["globin"], "targets": {"globin": ["globin"]}, "preset": "careful"}
GLOBIN["call_rule"] = {"target": [2], "on_threshold": 0.9, "off_threshold": 0.9}


def verdict(goes, name="blood", reason="unwanted"):
    return {
        "verdicts": (Verdict(name, "undecided", *(("eject", reason) if goes else ("keep", "wanted")), 900),)
    }


def blood_run(tmp_path, **changes):
    """A dry run of 12 s, then a depletion that ejects 3 of 4 HBB reads, and by mistake 3 of 4 TP53 reads.

    A control channel gives 4 ACTB, 4 TP53, 4 HBB and 1 virus; a treated one has time for 8 ACTB.
    """
    run = MadeRun(tmp_path / "state")
    blood, rest = group("blood", TREATED, "deplete globin") | GLOBIN | changes, group("rest", CONTROL)
    run.policy(0, blood | {"target": "deplete globin (dry run)", "dry_run": True}, rest)
    for channel in range(1, 25):
        run.read(10, channel, "HBB", **({"action": "would_eject"} if channel in TREATED else verdict(True)))
    run.policy(12, blood, rest)
    for channel, turn in itertools.product(range(1, 25), range(4)):
        second, treated = 20 + 20 * turn, channel in TREATED
        for gene in ("ACTB", "TP53", "HBB", *["ACTB"] * treated, *["virus"] * (not turn)):
            goes = gene in ("TP53", "HBB") and turn > 0
            ejected = goes and treated
            run.read(
                second, channel, gene, 50 if ejected else 400, ejected, **({} if treated else verdict(goes))
            )
    return run


def proof(tmp_path, run, without=()):
    folder, reference = run.save().write_run_folder(tmp_path / "run"), write_reference(tmp_path, without)
    options = ("--run-folder", folder, "--reference", reference, "-o", tmp_path / "out.html")
    assert main(["report", *map(str, (tmp_path / "state", *options))]) == 0
    saved = json.loads((tmp_path / "out.json").read_text())
    assert saved["riser_report"] == 2
    return saved["tables"], " ".join(Page(tmp_path / "out.html").text.split())


def built(tmp_path, run, files=1, **options):
    folder, reference = run.save().write_run_folder(tmp_path / "run", files), write_reference(tmp_path)
    return build_report(
        Sources([tmp_path / "state"], run_folders=[folder], references=[reference], **options)
    )


def accuracy(result):
    columns = "wanted_reads", "wanted_lost", "unwanted_reads", "unwanted_ejected"
    return result.tables["accuracy"][columns].row(0)


def test_a_blood_depletion(tmp_path, monkeypatch):
    only_charts(monkeypatch, "enrichment", "genes", "boxes", "coverage_along")
    tables, text = proof(tmp_path, blood_run(tmp_path, unvalidated=["globin"]))
    live, dry = tables["accuracy"]
    expected = {"group": "blood", "wanted_reads": 128, "wanted_lost": 3 / 8, "unknown_reads": 16}
    assert live.items() >= (expected | {"unwanted_reads": 64, "unwanted_ejected": 0.75}).items()
    assert live["wanted_lost_low"] < 3 / 8 < live["wanted_lost_high"] < 0.5
    assert (dry["dry_run"], dry["unwanted_reads"], dry["unwanted_ejected"]) == (True, 24, 1)
    gains = {
        row["class"]: row["gain"]
        for row in tables["enrichment"]
        if (row["condition"], row["unit"], row["among"]) == (live["condition"], "bases", "accepted")
    }
    assert (gains["wanted"], gains["globin"]) == pytest.approx((9 / 8, 1 / 4))
    genes = {row["gene"]: row for row in tables["genes"] if row["condition"] == live["condition"]}
    assert {name: (row["wanted"], row["gain"], row["fell"]) for name, row in genes.items()} == {
        "ACTB": (True, 2, False),
        "TP53": (True, 0.25, True),
        "HBB": (False, 0.25, True),
    }
    assert genes["TP53"]["share_ejected"] == 0.75

    assert "1 wanted gene fell against control: TP53" in text
    assert text.index("Wanted reads lost") < text.index("that would be ejected")  # The dry run comes second.
    assert "Wanted share of the reads 90.0% of reads not ejected 66.7% on control" in text
    assert "Unvalidated model: it had no evidence from real reads for globin" in text
    genes_chart, enrichment_chart, *_ = (
        list(one.itertext()) for one in Page(tmp_path / "out.html").pictures()
    )
    assert "TP53" in genes_chart and "globin" in enrichment_chart
    assert not any("dry run" in label for label in genes_chart + enrichment_chart)
    control = tables["conditions"][-1]
    assert re.search(r"· (.{6,10}) of sequencing", text)[1] == "1 min 02 s" and control["seconds"] == 62
    # As in `riserctl stats`, a read that a dry run would have ejected is kept.
    assert [row["reads"] - row["kept"] - row["ejected"] for row in tables["conditions"]] == [0, 0, 0]


def test_without_basecalls_nothing_is_said_of_wanted_reads(tmp_path):
    """The model stops sooner under a target, or is another model, so its classes cannot be compared."""
    run = MadeRun(tmp_path / "state")
    run.policy(0, group("a", TREATED, "enrich mRNA"), group("rest", CONTROL) | {"model": "another"})
    for channel, second in itertools.product(range(1, 25), (10, 20, 30)):
        run.read(second, channel, "mRNA" if channel in CONTROL or second == 10 else "mt_rRNA")
    run.save()
    table = build_report(Sources([tmp_path / "state"])).tables["enrichment"]
    assert table["class", "gain"].rows() == [("any", pytest.approx(1))] * 2


def test_a_class_that_the_reference_lacks_is_named(tmp_path, monkeypatch):
    only_charts(monkeypatch)
    tables, text = proof(tmp_path, blood_run(tmp_path), without=["HBB"])
    assert "reference1.fa has no adult globin" in text and "takes the run's basecalls" not in text
    assert (tables["accuracy"][0]["unwanted_reads"], tables["accuracy"][0]["unwanted_ejected"]) == (0, None)


def test_the_recorded_folder_and_reference_are_used_and_unfinished_files_passed_over(tmp_path):
    run, folder = blood_run(tmp_path), tmp_path / "run"
    recorded = {"output_folder": str(folder), "reference": json.dumps([str(write_reference(tmp_path))])}
    run.notes += [("run", {"key": key, "value": value}) for key, value in recorded.items()]
    run.save()

    def notes():
        return " ".join(build_report(Sources([tmp_path / "state"])).notes)

    assert "cannot be read here; give --run-folder" in notes()
    (folder / "fastq_fail").mkdir(parents=True)
    (folder / "fastq_fail" / "FC_fail_run-1_0.fastq.gz").write_bytes(
        gzip.compress(b"@run-1-9\nACGU\n+\n5555\n")[:20]
    )
    assert "holds no finished FASTQ or BAM" in notes()
    run.write_run_folder(folder)
    (folder / "fastq_pass" / "FC_pass_run-1_1.fastq.gz.tmp").write_text("@")
    (folder / "pore_scan_data_run-1.csv").write_text(
        "channel,mux_scan_assessment,seconds_since_start_of_run\n1,si"
    )
    result = build_report(Sources([tmp_path / "state"]))
    assert accuracy(result) == (128, 3 / 8, 64, 0.75)
    assert sum("Passed over" in note for note in result.notes) == 2


@pytest.mark.parametrize("aligned", [False, True])
def test_bam_gives_what_fastq_gives_and_one_without_its_end_is_passed_over(tmp_path, aligned):
    run, folder = blood_run(tmp_path).save(), tmp_path / "run" / "bam_pass"
    folder.mkdir(parents=True)
    header = {"SQ": [{"SN": "chr1", "LN": 5000}]} if aligned else {"HD": {"VN": "1.6"}}
    with pysam.AlignmentFile(str(folder / "FC_pass_run-1_0.bam"), "wb", header=header) as file:
        for read_id, (gene, bases, _) in run.truth.items():
            record, sequence = pysam.AlignedSegment(file.header), SEQUENCES[gene][-bases:]
            record.query_name, record.query_sequence, record.flag = read_id, sequence, 4
            if aligned:  # To the reverse strand of a genome, which the report has no annotation for.
                record.query_sequence = sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))
                record.flag, record.reference_id, record.reference_start = 16, 0, 0
                record.cigarstring = f"{bases}M"
            file.write(record)
    (folder / "FC_pass_run-1_1.bam").write_bytes((folder / "FC_pass_run-1_0.bam").read_bytes()[:-28])
    result = build_report(
        Sources([tmp_path / "state"], run_folders=[folder], references=[write_reference(tmp_path)])
    )
    assert accuracy(result) == (128, 3 / 8, 64, 0.75)
    assert any("Passed over 1 unfinished" in note and "run-1_1.bam" in note for note in result.notes)


def test_a_short_period_shows_no_gain_that_its_ends_explain(tmp_path):
    """A group decides its reads sooner than control does, and so has one more in each channel."""
    run = MadeRun(tmp_path / "state")
    run.policy(0, group("a", TREATED, "enrich mRNA"), group("rest", CONTROL))
    for channel in range(1, 25):
        for second in (10, 14, 18)[: 3 if channel in TREATED else 2]:
            run.read(second, channel, "mRNA")
    run.save()
    row = build_report(Sources([tmp_path / "state"])).tables["enrichment"].row(0, named=True)
    assert row["gain"] == 1.5 and row["gain_high"] > 2 * row["gain_low"]


def test_a_large_run_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "MAX_BYTES_PER_SAMPLED_READ", 60)
    result = built(tmp_path, blood_run(tmp_path), files=7, sample_reads=100)
    [note] = [note for note in result.notes if "sample of" in note]
    assert 60 < int(re.search(r"sample of (\d+)", note)[1]) < 130 and "of the 7 files" in note
    live = result.tables["accuracy"].row(0, named=True)
    assert live["wanted_reads"] < 64 and live["wanted_lost_low"] < 3 / 8 < live["wanted_lost_high"]
    wanted = result.table("enrichment", condition=live["condition"], unit="bases").row(0, named=True)
    assert wanted["gain_low"] < 9 / 8 < wanted["gain_high"] and wanted["yield"] is None


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({"mode": "enrich", "genes": ["ACTB"]}, (64, 0, 128, 0.75)),
        ({"mode": "deplete", "genes": ["TP53"], "sequence_classes": ["globin"]}, (64, 0, 128, 0.75)),
        ({"mode": "deplete", "genes": ["TP53"]} | GLOBIN, (64, 0, 128, 0.75)),
    ],
)
def test_genes_and_mixes_as_targets(tmp_path, target, expected):
    no_class = {"classes": [], "call_rule": GLOBIN["call_rule"] | {"target": []}}
    assert accuracy(built(tmp_path, blood_run(tmp_path, **no_class | target))) == expected


def test_no_gene_is_said_to_fall_by_chance(tmp_path):
    blood_run(tmp_path).save()
    (live, _, control), members = divide(choose_runs([tmp_path / "state"], (), None)[0][0], 0, False)
    exposure = members.filter(revision=2).with_columns(hour=0, seconds=60.0, reads=250)
    random, fell, covered = np.random.default_rng(0), 0, []
    for _ in range(20):
        busy = random.gamma(10, size=24)
        reads = exposure[random.choice(24, 6000, p=busy / busy.sum())].with_columns(
            gene=pl.Series(random.integers(0, 200, 6000)).cast(pl.String),
            aligned_class=pl.lit("mRNA"),
            fasta_record=pl.lit(None, pl.String),
            ejected=False,
            reads=1,
        )
        genes = gene_table(compare(live, control, exposure), reads)
        fell += genes["fell"].any()
        covered += ((genes["gain_low"] < 1) & (genes["gain_high"] > 1)).to_list()
    assert fell <= 2 and np.mean(covered) > 0.94


def pool(tmp_path, mistaken_turns=1, dry_run=False, ejects_bc_3=True):
    """bc_1 is four times as common as bc_2, and balancing ejects three quarters of it."""
    run = MadeRun(tmp_path / "state")
    barcodes = {
        "barcodes": ["bc_1", "bc_2", "bc_3"],
        "barcode_model": "pool",
        "barcode_model_sha256": {"a": "1"},
    }
    keep = {"eject": False, "mode": "enrich", "leaves": [], "genes": []}
    by_barcode = {"bc_1": keep, "bc_2": keep, "bc_3": keep | {"eject": ejects_bc_3}}
    chosen = {"role": "target", "target": "balance", "selects_barcodes": True, "by_barcode": by_barcode}
    chosen |= {"dry_run": dry_run, "unvalidated": ["bc_1", "bc_2", "bc_3"]}
    run.policy(0, group("pool", TREATED) | barcodes | chosen, group("rest", CONTROL) | barcodes)
    for channel, turn, (place, number) in itertools.product(
        range(1, 25), range(4), enumerate((1, 1, 1, 1, 2))
    ):
        called = 3 if place == 4 and channel == CONTROL[0] and turn < mistaken_turns else number
        called = 1 if number == 2 and mistaken_turns > 4 else called
        judged = verdict(place < 3 or called == 3, "pool", "surplus" if place < 3 else "unwanted_barcode")
        fate = judged if channel in CONTROL else {"ejected": place < 3 and not dry_run}
        run.read(10 + turn, channel, "ACTB", 200, dorado=f"barcode0{number}", barcode=f"bc_{called}", **fate)
    return run


def test_a_balanced_pool(tmp_path, monkeypatch):
    only_charts(monkeypatch)
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "sample_sheet_run-1.csv").write_text(
        "kit,barcode,alias\nK,barcode01,liver\nK,barcode02,lung\n"
    )
    tables, text = proof(tmp_path, pool(tmp_path))
    assert [
        (row["source"], row["imbalance_before"], row["imbalance_after"]) for row in tables["balance"]
    ] == [(source, pytest.approx(4), pytest.approx(1)) for source in ("barcode_model", "dorado")]
    assert "Commonest barcode over rarest 1.00× 4.00× without" in text and "bc_2 (lung)" in text  # noqa: RUF001
    agreement = [(row["alias"], row["reads"], row["called_other"]) for row in tables["barcode_agreement"]]
    assert agreement == [("liver", 256, 0), ("lung", 64, 1 / 64)]
    assert tables["accuracy"][0]["wanted_lost"] == 1 / 320  # The surplus is no error.


def test_balancing_alone_has_no_wanted_reads_and_shows_its_cost(tmp_path, monkeypatch):
    only_charts(monkeypatch)
    tables, text = proof(tmp_path, pool(tmp_path, ejects_bc_3=False))
    assert "accuracy" not in tables and "Wanted" not in text
    assert "Reads ejected 60.0%" in text and "Bases of all barcodes, against control 0.40" in text


def test_a_journal_of_format_1_proves_its_dry_run_and_says_why_not_its_live_target(tmp_path, monkeypatch):
    only_charts(monkeypatch)
    state_of_first_release(tmp_path, "finished").rename(tmp_path / "state")
    rows, run = journal_rows(tmp_path / "state"), MadeRun(tmp_path / "unused")
    run.truth = {
        row["read_id"]: ("ACTB" if row["action"] == "keep" else "MT-RNR2", 400, False) for row in rows
    }
    run.dorado = dict.fromkeys(run.truth, "")
    tables, text = proof(tmp_path, run)
    live, dry = (
        next(row for row in tables["accuracy"] if row["group"] == name) for name in ("mod3=0", "mod3=1")
    )
    assert (live["wanted_reads"], live["wanted_lost"]) == (0, None) and "judged under this target" in text
    assert dry["unwanted_reads"] and (dry["wanted_lost"], dry["unwanted_ejected"]) == (0, 1)
