"""What live tests ask of a `Practice`."""

from collections import Counter
from contextlib import closing

from riserd.journal.schema import journal_paths, read_journal


def journal_rows(state_dir, table="reads"):
    rows = []
    for path in journal_paths(state_dir):
        with closing(read_journal(path)) as journal:
            rows += map(dict, journal.execute(f"SELECT * FROM {table}"))
    return rows


def ejection_requests(bench):
    return [action for action in bench.simulator.records.actions if action.action == "unblock"]


def wait_for_more(bench, count="ejected", how_many=5):
    bench.wait_for_state("sequencing")
    goal = getattr(bench.client.stats().total, count) + how_many
    bench.wait_for(lambda _: getattr(bench.client.stats().total, count) >= goal)


def advance_until(bench, condition, step_seconds=2):
    """For a simulator at speed 0. `condition` is given the status of the first position."""
    bench.wait_for(lambda _: bench.simulator.position.streams)
    for _ in range(100):
        if condition(bench.client.status().positions[0]):
            return
        bench.advance(step_seconds)
    raise AssertionError(bench.client.status())


def assert_sound(bench):
    """After the daemon has stopped: nothing was asked twice, and everything asked is in the journal, once."""
    rows = journal_rows(bench.state_dir)
    asked = Counter(action.read_id for action in ejection_requests(bench))
    assert set(asked.values()) == {1}
    assert set(Counter(row["read_id"] for row in rows).values()) == {1}
    assert set(asked) <= {row["read_id"] for row in rows if row["action"] == "eject"}
    assert sum(row["reads"] for row in journal_rows(bench.state_dir, "counts")) == len(rows)
    assert "Traceback" not in bench.log_path.read_text()
