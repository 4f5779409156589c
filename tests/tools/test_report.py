import base64
import csv
import itertools
import json
import math
import re
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from riser_tools.cli import main
from riser_tools.reporting import fabrication, scan
from riser_tools.reporting.build import build_report
from riser_tools.reporting.sources import Sources
from riser_tools.reporting.statistics import rank_sum
from tests.tools.made_runs import MadeRun, group

TREATED, CONTROL = range(1, 9), range(9, 25)


def report(tmp_path, *options, state="state"):
    return main(["report", str(tmp_path / state), "-o", str(tmp_path / "out.html"), *map(str, options)])


def saved(tmp_path):
    return json.loads((tmp_path / "out.json").read_text())


def built(tmp_path, **options):
    return build_report(Sources([tmp_path / "state"], **options))


def with_bam(tmp_path, *runs):
    options = [run.write_bam(tmp_path) for run in runs]
    return {"bams": [option[1] for option in options], "annotation": options[0][3]}


def figure(result, name="wanted", source="alignment", among="accepted", unit="reads"):
    rows = result.tables["enrichment"].filter(source=source, among=among, unit=unit, **{"class": name})
    [row] = rows.to_dicts()
    return row


def split_run(tmp_path, name="coding", **where):
    """Control: 2 mRNA and 2 mt_rRNA reads in each live channel. Treated: 3 and 3, of which 2 are ejected."""
    run = MadeRun(tmp_path / "state", **where)
    run.policy(0, group(name, TREATED, "enrich mRNA"), group("rest", CONTROL))
    run.event(0.1, "control_taken")
    for channel in CONTROL[:-4]:  # Four are dead.
        for second, leaf in zip((10, 20, 30, 45), ("mRNA", "mt_rRNA") * 2, strict=True):
            run.read(second, channel, leaf, barcode="bc_1")
    for channel in TREATED:
        for second in (10, 20, 30):
            run.read(second, channel, "mRNA", 500 + channel, barcode="bc_1")
        run.read(35, channel, "mt_rRNA", barcode="bc_2")
        for second in (40, 45):
            run.read(second, channel, "mt_rRNA", 100, ejected=True, barcode="bc_2")
    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def pictures(self):
        images = (address for address in self.addresses if address.startswith("data:image/svg"))
        return [ElementTree.fromstring(base64.b64decode(address.partition(",")[2])) for address in images]


def test_figures_are_those_worked_out_by_hand(tmp_path):
    run = split_run(tmp_path).save()
    result = built(tmp_path, **with_bam(tmp_path, run))
    wanted = figure(result)
    assert (wanted["share"], wanted["control_share"]) == pytest.approx((0.75, 0.5))
    assert (wanted["enrichment"], wanted["gain"]) == pytest.approx((1.5, 1.5))
    assert wanted["yield"] == pytest.approx(3 / (36 / 3600))
    assert figure(result, "unwanted")["enrichment"] == pytest.approx(0.5)
    assert figure(result, among="all")["enrichment"] == pytest.approx(1)
    assert figure(result, unit="bases")["gain"] == pytest.approx(3 * 504.5 / 1000)
    assert figure(result, among="all", unit="bases")["share"] == pytest.approx(1513.5 / 2213.5)
    assert figure(result, "any", "journal", "all")["gain"] == pytest.approx(1.5)

    sizes = result.tables["conditions"].select("channels", "live_channels", "reads", "ejected").rows()
    assert sizes == [(8, 8, 48, 16), (16, 12, 48, 0)]
    treated = {"condition": "coding: enrich mRNA"}
    assert result.tables["barcodes"].filter(**treated)["share_of_kept"].to_list() == [0.75, 0.25]
    assert set(result.tables["decision_quantiles"]["median_seconds"]) == {3}
    assert result.tables["active_channels"]["share"].to_list() == [1, 0.75]
    depths = result.tables["coverage_along"].filter(gene="G_mt_rRNA", **treated)
    for distance, depth in depths.select("bases_from_3_prime_end", "depth").rows():
        assert depth == (24 if distance < 100 else 8 if distance < 500 else 0)
    covered = result.tables["read_coverage"].filter(**treated, **{"class": "mt_rRNA"})
    assert covered["median"].item() == pytest.approx(0.1)
    ours, control = result.tables["length_tests"].to_dicts()[0], result.tables["read_lengths"]
    assert (ours["superiority"], ours["unwanted_median_bases"]) == (1, 100)
    assert ours["p_value"] < 1e-8
    assert set(control.filter(condition="control")["median"]) == {500}


def test_roles_and_modes_come_from_the_record_and_not_from_labels(tmp_path):
    run = MadeRun(tmp_path / "state")
    run.policy(
        0, group("a", TREATED, "deplete mRNA") | {"target": "less"}, group("b", CONTROL) | {"target": "as is"}
    )
    for channel, leaf in itertools.product(range(1, 25), ("mRNA", "mt_rRNA")):
        run.read(10, channel, leaf, ejected=channel in TREATED and leaf == "mRNA")
    row = figure(built(tmp_path, **with_bam(tmp_path, run.save())))
    assert (row["condition"], row["control"], row["enrichment"]) == ("a: less", "control", 2)


def test_reads_of_a_policy_that_is_not_on_record_are_never_counted_as_control(tmp_path):
    run = split_run(tmp_path)
    # The first has a revision number that was used twice, and the second one that was never recorded.
    run.read(50, CONTROL[0], "mRNA", ejected=True, group_name="new", target="deplete mRNA")
    run.read(50, CONTROL[0], "mRNA", ejected=True, revision=7)
    run.save()
    result = built(tmp_path)
    assert result.tables["conditions"].select("condition", "reads", "ejected").rows()[1:] == [
        ("control", 48, 0),
        ("no policy on record", 2, 2),
    ]
    assert any("2 reads of X1 were decided under a policy" in note for note in result.notes)
    assert figure(result, "any", "journal")["gain"] == pytest.approx(1)


def test_slices_and_split_files_change_nothing(tmp_path, monkeypatch):
    files = with_bam(tmp_path, split_run(tmp_path).save())
    whole = built(tmp_path, **files)
    monkeypatch.setattr(scan, "SLICE_ROWS", 7)
    sliced = built(tmp_path, **files | {"bams": files["bams"] * 2})
    for name in whole.tables:
        assert sliced.tables[name].equals(whole.tables[name]), name


def test_control_is_weighted_to_the_hours_of_the_condition(tmp_path):
    """The flow cell slows down, and has more control channels early on. The target does nothing."""
    run = MadeRun(tmp_path / "state")
    for start, treated, reads in ((0, (), 9), (100, range(1, 7), 6), (200, range(1, 19), 2)):
        rest = [channel for channel in range(1, 25) if channel not in treated]
        run.policy(start, group("rest", rest), group("late", treated, "enrich mRNA"))
        for channel, second in itertools.product(
            range(1, 25), np.linspace(10, 60, reads, dtype=int).tolist()
        ):
            run.read(start + second, channel, "mRNA")
    run.save()
    assert figure(built(tmp_path), "any", "journal")["gain"] == pytest.approx(1)


def test_intervals_follow_the_spread_between_channels(tmp_path):
    random = np.random.default_rng(1)
    run = MadeRun(tmp_path / "state", channels=120)
    run.policy(0, group("odd", range(1, 121, 2), "enrich mRNA"), group("rest", range(2, 121, 2)))
    counts = random.integers(1, 40, 120)
    for channel, count in enumerate(counts.tolist(), 1):
        for number in range(count):
            run.read(10 + number, channel, "mRNA")
    run.save()
    row = figure(built(tmp_path), "any", "journal")
    error = math.sqrt(sum(side.var() / 60 / side.mean() ** 2 for side in (counts[::2], counts[1::2])))
    assert math.log(row["gain_high"] / row["gain_low"]) == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_one_flow_cell_for_each_condition(tmp_path):
    """The control ran for longer, and slowed down; only its first hour may count."""
    treated, control = MadeRun(tmp_path / "state"), MadeRun(tmp_path / "state", "X2", "run-2")
    treated.policy(0, group("all", range(1, 25), "deplete mRNA"))
    control.policy(0, group("rest", range(1, 25)))
    for channel, second in itertools.product(range(1, 25), (10, 20)):
        treated.read(second, channel, "mt_rRNA")
        if channel <= 6:
            control.read(second, channel, "mt_rRNA" if second == 10 else "mRNA")
            control.read(4000 + second, channel, "mRNA")
    files = with_bam(tmp_path, treated.save(), control.save())

    alone = built(tmp_path, **files)
    assert "enrichment" not in alone.tables
    assert any("--control" in note for note in alone.notes)
    row = figure(built(tmp_path, control="x2", **files))
    assert (row["control"], row["enrichment"], row["gain"]) == ("X2, control", 2, 2)


@pytest.mark.parametrize(("control_files_left", "gains"), [(2, [1]), (1, [])])
def test_a_flow_cell_whose_basecalling_lags_shows_no_false_gain(tmp_path, control_files_left, gains):
    treated, control = MadeRun(tmp_path / "state"), MadeRun(tmp_path / "state", "X2", "run-2")
    treated.policy(0, group("all", range(1, 25), "deplete mRNA"))
    control.policy(0, group("rest", range(1, 25)))
    for run, channel, second in itertools.product((treated, control), range(1, 25), range(10, 18)):
        run.read(second, channel, "ACTB")
    folders = [run.save().write_run_folder(tmp_path / run.run_id, files=2) for run in (treated, control)]
    for path in sorted(folders[1].rglob("*.gz"))[control_files_left:]:
        path.unlink()

    report = built(tmp_path, control="X2", run_folders=folders)
    rows = report.table("enrichment", source="alignment", among="accepted", unit="bases")
    assert rows["gain"].to_list() == gains
    assert any("is not compared" in note for note in report.notes) == (not gains)


def test_time_out_of_control(tmp_path):
    run = MadeRun(tmp_path / "state")
    kinds = ("control_taken", "not_sequencing", "control_lost", "control_taken", "control_lost")
    for second, kind in zip((1, 10, 15, 45, 70), kinds, strict=True):
        run.event(second, kind)
    run.save()
    assert built(tmp_path).tables["interruptions"].select(
        "kind", "from_seconds", "lasted_seconds"
    ).rows() == [
        ("starting", 0, 1),
        ("not sequencing", 10, 5),
        ("out of control", 15, 30),
        ("out of control", 70, None),
    ]


def test_a_name_stays_text_and_the_page_stands_alone(tmp_path):
    name = "=1+1<script>x</script> $\\x$ 群"
    run = split_run(tmp_path, name)
    run.read(50, 1, "mRNA", revision=7)  # The page must also cope with a read of no known policy.
    run.save()
    assert report(tmp_path) == 0
    page = Page(tmp_path / "out.html")
    assert "script" not in page.tags and name in page.text
    assert "the model's own calls" in page.text and "from alignment" not in page.text
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert any(name in "".join(picture.itertext()) for picture in page.pictures())
    for table, rows in saved(tmp_path)["tables"].items():
        with (tmp_path / "out.tables" / f"{table}.tsv").open() as file:
            cells = list(csv.DictReader(file, delimiter="\t"))
        for written, row in zip(cells, rows, strict=True):
            assert not any(cell.startswith("=") for cell in written.values())
            plain = {key: "" if value is None else str(value) for key, value in row.items()}
            assert {key: cell.removeprefix("'") for key, cell in written.items()} == plain


@pytest.mark.parametrize("groups", [None, [group("rest", range(1, 25))]])
def test_an_empty_run_gives_a_page(tmp_path, groups):
    run = MadeRun(tmp_path / "state")
    if groups:
        run.policy(0, *groups)
    run.save()
    assert report(tmp_path) == 0
    text = Page(tmp_path / "out.html").text
    assert "holds no reads" in text and not re.search(r"\b(nan|None)\b", text)


def test_the_latest_run_with_reads_is_the_default(tmp_path):
    split_run(tmp_path, run_id="older").save()
    split_run(tmp_path, run_id="newer").save()
    MadeRun(tmp_path / "state", run_id="check").save()
    assert [run.run_id for run in built(tmp_path).runs] == ["newer"]
    assert [run.name for run in built(tmp_path, runs=["OLD", "newer"]).runs] == ["X1 older", "X1 newer"]


def test_summary_and_pore_scans_as_a_spreadsheet_saves_them(tmp_path):
    run = split_run(tmp_path).save()
    summary, scans = tmp_path / "summary.csv", tmp_path / "scans.csv"
    lines = [
        f"{read_id};{bases};{'data_service_unblock_mux_change' if ejected else 'signal_positive'}"
        for read_id, (_, bases, ejected) in run.truth.items()
    ]
    summary.write_text("\r\n".join(["My run", "", "Read ID;sequence_length_template;End Reason", *lines]))
    wells = [
        f"{channel},{'zero' if seconds and channel <= 2 else 'single_pore'},{seconds}"
        for seconds, channel, _ in itertools.product((0, 5400), range(1, 25), range(4))
    ]
    scans.write_text("\n".join(["channel,mux_scan_assessment,seconds_since_start_of_run", *wells]))
    result = built(tmp_path, summaries=[summary], pore_scans=[scans])
    assert figure(result, "any", "summary", unit="bases")["gain"] == pytest.approx(2013.5 / 2000)
    assert result.tables["ejections_checked"].row(0)[2:] == (48, 16, 0, 0)
    assert result.tables["available_pores"]["share_of_first_scan"].to_list() == [1, 0.75, 1, 1]


def test_bad_input_is_named_and_nothing_is_written(tmp_path, capsys):
    run = split_run(tmp_path).save()
    ours = run.write_bam(tmp_path)
    theirs = split_run(tmp_path / "elsewhere", run_id="other").write_bam(tmp_path)
    scans = tmp_path / "scans.csv"
    scans.write_text("channel,flow_cell_id,mux_scan_assessment,seconds_since_start_of_run\n1,FC-9,zero,0\n")
    summary = tmp_path / "summary.txt"
    summary.write_text("read_id\tsequence_length_template\nrun-1-0\t1.234\n")
    for options, message in (
        (theirs, "other.bam is from another run"),
        ([*ours, *theirs[:2]], "other.bam is from another run"),
        (ours[:2], "--bam and --annotation go together"),
        ([*ours, "--transcript", "ACTB"], "no read is aligned to a transcript or gene 'ACTB'"),
        (["--pore-scan", scans], "another flow cell: FC-9, not FC-X1"),
        (["--summary", summary], "line 2: sequence_length_template is '1.234'"),
        (["--run", "X7"], "'X7' matches no run; try run-1 on X1"),
    ):
        assert report(tmp_path, *options) == 1
        assert message in capsys.readouterr().err
    assert report(tmp_path, state="elsewhere") == 1
    assert not list(tmp_path.glob("out*"))

    (tmp_path / "out.json").write_text("my own notes")
    assert report(tmp_path) == 1
    assert (tmp_path / "out.json").read_text() == "my own notes"
    run.path.write_bytes(b"not a journal" * 100)
    (tmp_path / "out.json").unlink()
    assert report(tmp_path) == 1
    assert "cannot read the journal" in capsys.readouterr().err


def test_rank_sum_agrees_with_a_plain_count_of_ranks():
    random = np.random.default_rng(0)
    for _ in range(20):
        first, second = (random.integers(0, 12, random.integers(3, 30)) for _ in range(2))
        both = np.concatenate([first, second])
        ranks = np.array([(both < value).sum() + ((both == value).sum() + 1) / 2 for value in both])
        m, n = len(first), len(second)
        z = (ranks[:m].sum() - m * (m + n + 1) / 2 - 0.5) / math.sqrt(m * n * ranks.var() / (m + n - 1))
        assert rank_sum(*(np.bincount(side, minlength=12) for side in (first, second))).z == pytest.approx(z)


def test_the_map_follows_the_layout_that_minknow_gave(tmp_path):
    run = split_run(tmp_path)
    layout = [(2.5 * (slot // 4), -10 * (slot % 4)) for slot in range(24)]
    run.notes.append(("run", {"key": "layout", "value": json.dumps(layout)}))
    run.save()
    places = built(tmp_path).tables["channels"].select("column", "row").rows()
    assert places == [(slot // 4, 3 - slot % 4) for slot in range(24)]


def test_no_class_is_called_wanted_where_barcodes_matter(tmp_path):
    run = MadeRun(tmp_path / "state")
    chosen = group("one", TREATED, "enrich mRNA in bc_1") | {"selects_barcodes": True}
    run.policy(0, chosen, group("rest", CONTROL))
    for channel in range(1, 25):
        run.read(10, channel, "mRNA", barcode="bc_1")
        run.read(20, channel, "mRNA", barcode="bc_2", ejected=channel in TREATED)
    run.save()
    result = built(tmp_path)
    assert "wanted" not in result.tables["enrichment"]["class"]
    row = figure(result, "bc_1", source="barcode_model")
    assert (row["enrichment"], row["gain"]) == pytest.approx((2, 1))


def test_a_fabricated_journal_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(fabrication, "BATCH_READS", 400)
    path = fabrication.fabricate_journal(tmp_path / "state", 1500, channels=30, hours=1)
    with closing(sqlite3.connect(path)) as journal:
        assert journal.execute("SELECT count(DISTINCT read_id) FROM reads").fetchone() == (1500,)
        assert journal.execute("SELECT sum(reads) FROM counts").fetchone() == (1500,)
    assert built(tmp_path).tables["conditions"]["reads"].sum() == 1500
