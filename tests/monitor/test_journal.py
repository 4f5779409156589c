"""Journals of the first release, and journals that meet a lock, a crash or damage."""

import io
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import polars as pl
import pytest

from riser_models.errors import InputError
from riser_tools.reporting.build import build_report
from riser_tools.reporting.sources import Sources
from riserd import database
from riserd.decisions import Verdict
from riserd.events import EventLog
from riserd.journal import reader, writer
from riserd.journal.export import export
from riserd.journal.frames import VERDICT_TYPES, read_verdicts
from riserd.journal.intents import IntentLog
from riserd.journal.schema import journal_paths
from riserd.journal.tables import Tables
from tests.live.checks import journal_rows
from tests.monitor.made_up import MadeUpRun, state_of_first_release


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.02)


def exported(state_dir, format_name="csv"):
    output = io.BytesIO()
    export(*journal_paths(state_dir), format_name, 0, output)
    return output.getvalue()


def verdicts(state_dir):
    return pl.concat(read_verdicts(reader.read_run(*journal_paths(state_dir)), list(VERDICT_TYPES), 2))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def alarms(events):
    return {alarm.kind: alarm.message for alarm in events.alarms()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("migrated", [False, True])
def test_a_journal_of_format_1_gives_the_exports_and_report_that_it_gave(tmp_path, migrated):
    state = state_of_first_release(tmp_path, "finished")
    reads = journal_rows(state)
    if migrated:
        Tables(*journal_paths(state)).close()
        assert journal_rows(state) == [row | {"gene": None} for row in reads]
    before = contents(state)
    assert verdicts(state).is_empty()
    assert exported(state).splitlines() == [
        line + (b"," if number else b",gene")
        for number, line in enumerate((state / "export.csv").read_bytes().splitlines())
    ]
    ours, theirs = pl.read_csv(exported(state, "riser")), pl.read_csv(state / "export.riser")
    assert ours.drop("batch_start").equals(theirs.drop("batch_start"))
    assert (ours["batch_start"] - theirs["batch_start"]).abs().max() < 2e-6
    tables = build_report(Sources([state])).tables
    reported = json.loads((state / "report.json").read_text())["tables"]
    for name in ("revisions", "groups", "events", "outcomes", "outcomes_over_time", "channels"):
        assert sorted(tables[name].to_dicts(), key=str) == sorted(reported[name], key=str), name
    groups = reader.read_run(*journal_paths(state)).revisions[5].groups
    assert {(group.role, group.mode, group.dry_run) for group in groups} == {
        ("target", "deplete", False),
        ("target", "enrich", True),
        ("reject_all", "", False),
    }
    assert contents(state) == before


def test_a_migrated_journal_has_the_tables_and_columns_of_a_new_one(tmp_path):
    query = (
        "SELECT m.name, c.cid, c.name, c.pk FROM sqlite_schema m, pragma_table_info(m.name) c "
        "UNION SELECT key, value, user_version, 0 FROM run, pragma_user_version WHERE value = ''"
    )

    def layout(path):
        with closing(Tables(path)) as tables:
            return set(map(tuple, tables.database.execute(query)))

    (old,) = journal_paths(state_of_first_release(tmp_path, "finished"))
    assert layout(old) == layout(tmp_path / "new.sqlite") >= {("reference", "", 2, 0)}


def test_a_migration_that_fails_changes_nothing(tmp_path):
    (path,) = journal_paths(state_of_first_release(tmp_path, "finished"))
    with closing(sqlite3.connect(path)) as journal:
        journal.execute("CREATE TABLE gene_tallies (in_the_way)")
    before = path.read_bytes()
    with pytest.raises(InputError, match="gene_tallies"):
        Tables(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "dropped"), [("finished", ""), ("killed", ""), ("killed", "*-shm")])
def test_a_journal_is_read_whole_without_write_permission(tmp_path, name, dropped):
    as_a_mere_user = ["unshare", "--user"] if os.geteuid() == 0 else []
    if subprocess.run([*as_a_mere_user, "true"]).returncode:
        pytest.skip("root may write anywhere, and cannot give that up without user namespaces")
    state, repaired = (state_of_first_release(tmp_path / copy, name) for copy in ("one", "two"))
    (path,) = journal_paths(state)
    for side_file in path.parent.glob(dropped) if dropped else ():
        side_file.unlink()
    before = contents(state)
    for one in (*path.parent.iterdir(), path.parent):
        one.chmod(0o555)
    command = [*as_a_mere_user, sys.executable, "-m", "riserd.journal.export", path, "csv", "0"]
    result = subprocess.run(command, capture_output=True)
    path.parent.chmod(0o755)
    writer.repair_journals(repaired, EventLog())
    assert (result.stderr, result.stdout) == (b"", exported(repaired))
    assert contents(state) == before


def test_exports_and_reports_after_a_crash_hold_the_ejections_of_the_intents_file(tmp_path):
    state = state_of_first_release(tmp_path, "killed")
    asked = [json.loads(line)["read_id"] for line in next(state.rglob("intents-*")).read_text().splitlines()]
    rows = journal_rows(state)
    unjournalled = len(set(asked) - {row["read_id"] for row in rows})
    assert unjournalled
    assert sorted(exported(state, "readfish").decode().split()) == sorted(asked)
    totals = build_report(Sources([state])).tables["conditions"].sum()
    assert totals.select("reads", "not_confirmed").row(0) == (len(rows) + unjournalled, unjournalled)
    assert reader.newest_revision(state) == 2
    ((position, _), last), *_ = reader.last_revisions(state).items()
    assert (position, last.revision, last.summary) == ("SIM1", 2, "enrich coding (dry run) on mod3=1")


@pytest.mark.parametrize(
    "garble",
    [
        lambda line: line[:40],
        lambda line: b"\xff" + line,
        lambda line: b"7",
        lambda line: line.replace(b'"channel":1', b'"channel":"x"'),
        lambda line: line.replace(b'"unknown"', b'"unknoxn"'),
        lambda line: line.replace(b'"samples"', b'"sumples"'),
    ],
)
def test_a_garbled_intent_costs_only_its_own_row_and_is_named(tmp_path, garble):
    run = MadeUpRun(tmp_path).split(1, A="enrich coding")
    run.close()
    rows = [run.read(answer="unknown") for _ in range(3)]
    IntentLog(run.journal.path.parent).append(rows, 0)
    (path,) = tmp_path.rglob("intents-*")
    first, second, rest = path.read_bytes().split(b"\n", 2)
    path.write_bytes(damaged := b"\n".join((first, garble(second), rest)))
    assert any(f"line 2 of {path}" in note for note in build_report(Sources([tmp_path])).notes)

    resumed = MadeUpRun(tmp_path)
    resumed.close()
    kept = path.with_suffix(".damaged")
    assert f"line 2 of {kept}" in alarms(resumed.events)["intents_damaged"]
    assert kept.read_bytes() == damaged
    assert [row["read_id"] for row in journal_rows(tmp_path)] == [rows[0].read_id, rows[2].read_id]
    assert "intents_damaged" in [row["kind"] for row in journal_rows(tmp_path, "events")]


def test_rows_that_a_locked_journal_refuses_at_the_end_of_a_run_arrive_later(tmp_path):
    run = MadeUpRun(tmp_path).split(1, A="enrich coding")
    run.events.emit("control_taken", "")
    rows = run.add([run.read()])
    ejection = run.read(answer="unknown")
    assert run.journal.record_intents([ejection])
    with locked(run.journal.path):
        rows += [run.read(), ejection._replace(answer="success")]
        run.journal.add(rows[1:])
        assert run.journal.decided.end == 3  # The guards do not wait for the database.
        run.events.emit("control_lost", "in good order")
        run.close()
        assert str(run.journal.path) in alarms(run.events)["journal_incomplete"]
        assert pl.read_csv(exported(tmp_path))["answer"].drop_nulls().to_list() == ["success"]
        assert len(pl.read_csv(exported(tmp_path))) == 3  # So they would outlive the daemon.
    wait_until(lambda: "journal_incomplete" not in alarms(run.events))
    assert {(row["read_id"], row["answer"]) for row in journal_rows(tmp_path)} == {
        (row.read_id, row.answer) for row in rows
    }
    ends = [row["message"] for row in journal_rows(tmp_path, "events") if row["kind"] == "control_lost"]
    assert (ends, run.journal.rows_lost, list(tmp_path.rglob("intents-*"))) == (["in good order"], 0, [])


def test_a_long_outage_costs_read_lengths_and_not_policies_or_events(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_QUEUED_NOTES", 50)
    run = MadeUpRun(tmp_path).split(1, A="enrich coding")
    with locked(run.journal.path):
        run.split(2, A="deplete coding")
        run.events.emit("control_lost", "during the outage")
        for _ in range(100):
            run.journal.add_length(run.read(), 1000)
        wait_until(lambda: "journal" in alarms(run.events))
    run.close()
    record = reader.read_run(run.journal.path)
    assert record.revisions.keys() == {1, 2}
    assert "during the outage" in [event["message"] for event in record.events]
    assert 0 < len(journal_rows(tmp_path, "read_lengths")) < 100


def test_rows_with_nowhere_to_go_are_counted_as_lost(tmp_path):
    run = MadeUpRun(tmp_path / "state").split(1, A="control")
    (tmp_path / "state").rename(tmp_path / "moved")
    run.journal.add([run.read(), run.read()])
    run.close()
    assert run.journal.rows_lost == 2
    assert "2 reads are only in memory" in alarms(run.events)["journal_incomplete"]


def test_genes_and_the_places_of_a_run_are_recorded(tmp_path):
    run = MadeUpRun(tmp_path).split(1, A="deplete coding")
    for folder in ("", "/data/run", "/elsewhere"):
        run.journal.note("run", {"key": "output_folder", "value": folder})
    genes = ["ACTB", None, "ACTB", "HBB"]
    for gene in genes:
        run.journal.add([run.read(gene=gene)])
    run.close()
    assert [row["gene"] for row in journal_rows(tmp_path)] == genes
    assert pl.read_parquet(exported(tmp_path, "parquet"))["gene"].to_list() == genes
    assert {row["gene"]: row["reads"] for row in journal_rows(tmp_path, "gene_tallies")} == {
        "ACTB": 2,
        "HBB": 1,
    }
    assert reader.read_run(run.journal.path).info["output_folder"] == "/data/run"


def test_verdicts_stay_with_their_reads_through_intents_and_restarts(tmp_path):
    kept = Verdict("A", "on_target", "keep", "wanted", 4000, "ACTB", False)
    lost = Verdict("A", "off_target", "eject", "unwanted", 5000, "HBB", True)
    unsure = Verdict("B", "undecided", "keep", "unsure", 9000)
    run = MadeUpRun(tmp_path).split(1, A="enrich coding", C="control")
    rows = [run.read(2, verdicts=some) for some in ((kept, unsure), (), (lost,), (kept,))]
    run.add(rows[:2])
    run.close()
    IntentLog(run.journal.path.parent).append(rows[2:3], 2)
    resumed = MadeUpRun(tmp_path)
    resumed.journal.add(rows[3:])
    resumed.close()
    expected = [(row.read_id, *verdict) for row in rows for verdict in row.verdicts]
    columns = ("read_id", *Verdict._fields)
    assert verdicts(tmp_path).select(columns).rows() == expected
    assert [tuple(map(row.get, columns)) for row in journal_rows(tmp_path, "verdicts")] == expected
    assert resumed.journal.followed_matches() == {(1, "A", False): 2, (1, "A", True): 1}
