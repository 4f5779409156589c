import sys

import pytest

from riser_tools.bench import cores, live
from riser_tools.bench.harness import Row, cost_of
from riser_tools.cli import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")


def test_a_command_is_charged_with_its_own_memory_and_not_its_parents():
    ballast = b"x" * (200 << 20)
    idle, hungry = (cost_of("python", "-c", f"b'x' * ({size} << 20)") for size in (0, 100))
    assert idle.peak_megabytes < 100 < hungry.peak_megabytes < len(ballast) >> 20


def test_a_failed_command_is_reported_with_its_message():
    with pytest.raises(ChildProcessError, match="the cause"):
        cost_of("python", "-c", "raise SystemExit('the' + ' cause')")


def test_the_table_outlives_a_failed_section_and_marks_a_miss(monkeypatch, capsys):
    def failing(bench):
        yield Row("first", "1", "2", "2x", "2x", True)
        raise RuntimeError("no room")

    monkeypatch.setattr(cores, "rows", failing)
    monkeypatch.setattr(live, "rows", lambda bench: [Row("second", "1", "2", "2x", "3x", False)])
    assert main(["bench", "cores", "live"]) == 1
    table, complaints = capsys.readouterr()
    assert table.splitlines()[2:] == [
        "| first | 1 | 2 | 2x | 2x |",
        "| The rest of `cores` |  |  | **failed** |  |",
        "| second | 1 | 2 | 2x | 3x, **missed** |",
    ]
    assert "no room" in complaints


def test_a_quick_run_prints_figures_without_judging_them(capsys, monkeypatch):
    monkeypatch.setattr(live, "DEVICES", [live.DEVICES[0]._replace(positions=2)])
    assert main(["bench", "--quick", "live"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert len(rows) == 1
    assert all(" ms, " in row and row.endswith("| not judged |") for row in rows)
