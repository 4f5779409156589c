import csv
import io
import signal
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from riserctl import Refused
from riserctl.cli import main
from riserctl.exporting import export_file
from riserd.journal import export
from tests.monitor.made_up import MadeUpRun

FORMULA = '=HYPERLINK("x"),é'


@pytest.fixture
def run(tmp_path):
    run = MadeUpRun(tmp_path).split(1, **{FORMULA: "enrich coding", "rest": "control"})
    outcomes = (("mRNA", ""), ("rRNA", "success"), ("rRNA", "read_finished"), ("rRNA", "unknown"))
    rows = [run.read(1, leaf, answer, decided_at=1_800_000_000.5) for leaf, answer in outcomes]
    run.rows = run.add([*rows, run.read(2, "", reason="gap", call="undecided")])
    yield run
    run.close()


def exported(run, format_name, since=0):
    output = io.BytesIO()
    export.export(run.journal.path, format_name, since, output)
    return output.getvalue()


def test_each_format_holds_the_rows_across_pages(run, monkeypatch):
    monkeypatch.setattr(export, "PAGE_ROWS", 2)
    ids = [row.read_id for row in run.rows]
    table = pl.read_parquet(exported(run, "parquet"))
    assert table["read_id"].to_list() == ids
    assert table["group_name"][0] == FORMULA
    assert table["p_rRNA"].to_list() == [0.25, 0.5, 0.5, 0.5, None]
    assert table["answer"].to_list() == [None, "success", "read_finished", "unknown", None]

    lines = list(csv.DictReader(io.StringIO(exported(run, "csv").decode())))
    assert (list(lines[0]), [line["read_id"] for line in lines]) == (table.columns, ids)
    assert (lines[0]["group_name"], lines[0]["decided_at"]) == (f"'{FORMULA}", "2027-01-15T08:00:00.500Z")

    header, first, *others = exported(run, "riser").decode().splitlines()
    assert header == "batch_start,read_id,channel,sig_length,models,prob_targets,threshold,mode,decision"
    assert first == f"1800000000.5,{ids[0]},1,9000,coding,0.75,0.99,enrich,accept"
    assert [line.split(",")[-1] for line in others] == ["reject", "reject", "reject", "no_decision"]
    assert exported(run, "readfish").decode() == f"{ids[1]}\n{ids[3]}\n"

    assert pl.read_parquet(exported(run, "parquet", since=9e9)).schema == table.schema
    assert exported(run, "readfish", since=9e9) == b""


def test_a_run_without_reads_still_has_its_columns(tmp_path):
    run = MadeUpRun(tmp_path)
    run.close()
    assert exported(run, "csv").startswith(b"read_id,channel,")
    assert exported(run, "riser").count(b"\n") == 1


def test_earlier_runs_can_be_exported_and_a_failure_leaves_the_old_file(served, tmp_path):
    client, folder = served.client, tmp_path / "out"
    folder.mkdir()
    with pytest.raises(Refused, match="no run has been recorded"):
        client.export(folder / "a.csv")
    for run_id, count in (("z-first", export.PAGE_ROWS + 1), ("a-second", 2)):
        run = served.start_run(run_id).split(1, A="control")
        run.add([run.read()] * count)
    first, second = client.runs().runs
    assert (first.run_id, first.reads, second.reads) == ("z-first", export.PAGE_ROWS + 1, 2)
    assert len(client.reads()) == 2
    client.export(folder / "a.csv", run="z")
    whole = (folder / "a.csv").read_bytes()
    assert whole.count(b"\n") == 1 + first.reads

    with closing(sqlite3.connect(first.journal)) as journal, journal:
        journal.execute("UPDATE coded_reads SET leaf = 999 WHERE rowid = ?", (first.reads,))
    for arguments, cause in (({"run": "z"}, "export failed"), ({"run": "q"}, "'q' matches no run")):
        with pytest.raises(Refused, match=cause):
            client.export(folder / "a.csv", **arguments)
    assert [(path.name, path.read_bytes()) for path in folder.iterdir()] == [("a.csv", whole)]


@pytest.mark.parametrize("format", ["readfish", "CSV"])
def test_an_export_replaces_a_list_of_read_ids_but_not_one_of_genes(tmp_path, format):
    listed = tmp_path / "list.txt"
    listed.write_text("0a1b2c3d-0000-4000-8000-123456789abc\n")
    with export_file(listed, "readfish") as file:
        file.write(b"HBB\nMT-CO1\n")
    with pytest.raises(Refused, match=f"is not a {format} export"), export_file(listed, format):
        pass
    assert listed.read_text() == "HBB\nMT-CO1\n"


def test_a_journal_can_be_exported_with_no_daemon(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def riserctl(journal, output):
        return main(["export", "--journal", str(journal), "-o", str(output), "--address", "/nonexistent"])

    assert riserctl(run.journal.path, tmp_path / "ids.txt") == 0
    assert (tmp_path / "ids.txt").read_bytes() == exported(run, "readfish")
    assert riserctl(tmp_path / "ids.txt", tmp_path / "b.csv") == 1
    assert riserctl(run.journal.path, tmp_path / "b.xlsx") == 1
    assert riserctl(run.journal.path, tmp_path / "none/b.csv") == 1
    _, not_a_journal, ending, folder = capsys.readouterr().err.splitlines()
    assert (
        "cannot read the journal" in not_a_journal and "name a format" in ending and "cannot write" in folder
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ids.txt", "runs"]
