import math
import random
from collections import Counter

import pytest

from riserctl import Refused
from riserd.api.monitor import stats as stats_module
from riserd.events import EventLog
from riserd.journal.intents import IntentLog
from riserd.journal.writer import repair_journals
from tests.live.checks import journal_rows
from tests.monitor.made_up import LEAVES, TARGETS, MadeUpRun

START, DAYS = 1_800_000_000, 3 * 86400
ANSWERS = ("", "", "success", "read_finished", "too_long", "unknown")
COLUMNS = {"group": "group_name", "class": "leaf", "barcode": "barcode", "revision": "revision"}


def test_any_selection_equals_a_plain_count_of_the_rows_even_after_a_restart(served):
    dice, run, rows = random.Random(1), served.start_run(), []
    for revision, target in enumerate(("enrich coding", "deplete rRNA", "enrich coding"), 1):
        run.split(revision, A=target, B="control")
        rows += run.add(
            [
                run.read(
                    dice.randint(1, 90),
                    dice.choice((*LEAVES, "")),
                    dice.choice(ANSWERS),
                    barcode=dice.choice(("bc_1", "bc_2", "")),
                    decided_at=START + DAYS * dice.random() ** 4,
                )
                for _ in range(1500)
            ]
        )
    for trial in range(80):
        if trial == 40:
            served.start_run()
        since, until = sorted(START + DAYS * dice.random() ** 4 for _ in range(2))
        window = range(5 * math.floor(since / 5), 5 * math.ceil(until / 5))
        options = {
            "group": ("a", lambda row: row.group_name == "A"),
            "rna_class": ("CODING", lambda row: row.leaf in TARGETS["coding"]),
            "barcode": (["BC_2"], lambda row: row.barcode == "bc_2"),
            "revision": ([1, 3], lambda row: row.revision != 2),
            "since": (since, lambda row, window=window: row.decided_at >= window.start),
            "until": (until, lambda row, window=window: row.decided_at < window.stop),
        }
        chosen = dice.sample(list(options), dice.randint(0, 3))
        wanted = [row for row in rows if all(options[name][1](row) for name in chosen)]
        key = dice.choice([*COLUMNS, "time"])
        stats = served.client.stats(by=key, **{name: options[name][0] for name in chosen})

        answers, total = Counter(row.answer for row in wanted), stats.total
        assert (total.reads, total.kept, total.ejected) == (len(wanted), answers[""], answers["success"])
        assert total.eject_failed == answers["read_finished"] + answers["too_long"]
        assert total.eject_unanswered == answers["unknown"]
        assert dict(total.reasons) == Counter(row.reason for row in wanted)
        ejected = [row for row in wanted if row.answer == "success"]
        assert dict(total.ejected_barcodes) == Counter(row.barcode for row in ejected if row.barcode)
        by_group = {(one.group.name, one.group.target): one.counts.reads for one in stats.groups}
        assert Counter(by_group) == Counter((row.group_name, row.target) for row in wanted)
        found = Counter()
        for row in stats.rows:
            found[getattr(row, "leaf" if key == "class" else key)] += row.counts.reads
        if key == "time":
            assert found == Counter(
                row.decided_at // stats.step_seconds * stats.step_seconds for row in wanted
            )
        else:
            assert found == Counter(getattr(row, COLUMNS[key]) for row in wanted)
    assert sum(row["reads"] for row in journal_rows(served.settings.state_dir, "counts")) == len(rows)


def test_a_selection_that_could_only_mislead_is_refused(served):
    run = served.start_run().split(1, A="control")
    run.add([run.read(decided_at=START), run.read(decided_at=START + DAYS)])
    for selection, cause in (
        ({"group": "Z"}, "unknown group 'Z'; choose from A"),
        ({"rna_class": "codin"}, "unknown class"),
        ({"barcode": "bc_1"}, "unknown barcode"),
        ({"by": "colour"}, "unknown breakdown"),
        ({"since": 9, "until": 1}, "ends before"),
        ({"since": math.nan}, "seconds since 1970"),
        ({"since": 1, "last_seconds": 1}, "not both"),
        ({"by": "time", "step_seconds": 7}, "multiple of 5"),
        ({"by": "time", "step_seconds": 5}, "longer step"),
        ({"by": "gene", "last_seconds": 60}, "not by time"),
        ({"revision": -1}, "revision"),
        ({"revision": 2**40}, "revision"),
    ):
        with pytest.raises(Refused, match=cause):
            served.client.stats(**selection)
    with pytest.raises(TypeError, match="groups"):
        served.client.stats(groups="A")


def test_a_group_is_compared_only_with_the_control_channels_of_its_own_time_or_says_why_not(served):
    def why_not(**selection):
        return served.client.stats(**selection).groups[0].no_enrichment

    run = served.start_run().split(1, A="control")
    run.add([run.read(1 + number % 90, "rRNA") for number in range(900)])
    run.split(2, A="enrich coding")
    run.add([run.read(1 + number % 90) for number in range(900)])
    assert why_not() == "no control channels"
    run.split(3, A="enrich coding", B="control")
    run.add([run.read(1 + number % 90) for number in range(900) for _ in range(2 - number % 2)])
    run.add([run.read(1 + number % 90, reason="not_sequencing") for number in range(900)])  # A pore scan.
    found = served.client.stats_frame(rna_class="rRNA").row(0, named=True)
    assert (found["yield_ratio"], found["channels"], found["active_channels"]) == (2, 45, 45)
    run.split(4, A="enrich coding", B="control")
    run.add([run.read(1 + number) for number in range(60)])
    assert (why_not(), why_not(revision=4)) == ("", "too few reads")


def test_genes_are_counted_with_the_most_matched_first(served, monkeypatch):
    monkeypatch.setattr(stats_module, "MAX_ROWS", 3)
    run = served.start_run().split(1, A="deplete coding", B="control")
    assert "None of these reads matched" in served.client.stats(by="gene").notes[0]
    genes = {"ACTB": 2, "HBB": 9, "ALB": 1, "EEF1A1": 4, None: 20}
    run.add(
        [run.read(gene=gene, answer="success" * bool(one)) for gene in genes for one in range(genes[gene])]
    )
    stats = served.client.stats(by=["gene", "group"])
    assert [(row.gene, row.counts.reads, row.counts.kept) for row in stats.rows] == [
        (gene, genes[gene], 1) for gene in ("HBB", "EEF1A1", "ACTB")
    ]
    assert "3 largest of 4" in stats.notes[0] and stats.total.reads == 36
    assert served.client.stats_frame(by="gene", group="B").is_empty()


def test_kept_bases_follow_the_selection_and_outlast_a_restart(served):
    run = served.start_run().split(1, A="enrich coding", B="control")
    rows = run.add([run.read(1 + number % 2, answer="success" * (number % 4 == 0)) for number in range(400)])
    for row in rows[:120]:
        if not row.answer:
            run.journal.add_length(row, 1000 * row.channel)
    served.start_run()
    frame = served.client.stats_frame(by="group")
    assert frame["kept_bases"].to_list() == pytest.approx([100_000, 400_000])


def test_the_gap_after_a_crash_starts_at_the_last_row_and_says_what_is_missing(tmp_path):
    run = MadeUpRun(tmp_path).split(1, A="enrich coding")
    run.journal.note("events", {"at": START, "kind": "control_taken"})
    run.add([run.read(decided_at=START + 1)])
    run.close()
    IntentLog(run.journal.path.parent).append([run.read(answer="unknown", decided_at=START + 2)], 1)

    repair_journals(tmp_path, EventLog())
    gap = journal_rows(tmp_path, "events")[-1]
    assert (gap["kind"], gap["at"]) == ("control_lost", START + 1)
    assert "1 ejections were recovered" in gap["message"] and "have no row" in gap["message"]
    assert sum(row["reads"] for row in journal_rows(tmp_path, "counts")) == 2


def test_groups_have_their_role_and_mode_also_once_they_are_past(served):
    run = served.start_run().split(1, A="deplete rRNA", B="control")
    run.add([run.read()])
    run.split(2, A="enrich coding")
    groups = [entry.group for entry in served.client.stats().groups]
    assert [(one.role, one.mode, one.channel_count) for one in groups] == [
        ("target", "enrich", 90),
        ("target", "deplete", 0),
    ]
