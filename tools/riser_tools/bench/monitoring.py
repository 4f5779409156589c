"""Statistics after a long run, and the start of `riserctl`."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.kits import RNA004
from riser_protos.v1.monitor_pb2 import GetStatsRequest
from riser_tools.bench.harness import Row, Workbench, cost_of
from riser_tools.practice import practice
from riser_tools.reporting.fabrication import RUN_ID, fabricate_journal
from riserd.api.monitor.stats import get_stats
from riserd.events import Events
from riserd.run import Run
from riserd.run_info import RunFacts

READS, HOURS = 20_000_000, 72
EARLY_SHARE = 1 / 36
FACTS = RunFacts("SIM1", RUN_ID, RNA004, 3000, simulated=True)
ROUNDS = 41


def rows(bench: Workbench) -> Iterator[Row]:
    reads = bench.size(READS, 36_000)
    early_reads = round(reads * EARLY_SHARE)
    early = _stats_ms(bench.scratch / "early", early_reads, HOURS * EARLY_SHARE)
    for what, late_ms in _stats_ms(bench.scratch / "late", reads, HOURS).items():
        ratio = late_ms / early[what]
        baseline = f"{early[what]:.1f} ms after {early_reads:,}"
        what = f"stats of {what}, with the tallies of {reads:,} reads"
        yield Row(what, f"{late_ms:.1f} ms", baseline, f"{ratio:.1f}x", "no slower", ratio < 1.25)
    yield _start_up(bench.size(11, 1))


def _stats_ms(state_dir: Path, reads: int, hours: float) -> dict[str, float]:
    fabricate_journal(state_dir, reads, FACTS.channel_count, hours, with_rows=False)
    requests = {"the whole run": GetStatsRequest(), "the last hour": GetStatsRequest(last_seconds=3600)}
    with closing(Run(FACTS, state_dir, Events())) as run:
        run.revision = replace(run.revision, number=max(run.journal.groups))
        return {what: 1000 * _median_seconds(get_stats, run, one) for what, one in requests.items()}


def _median_seconds(work: Callable[..., object], *arguments: object) -> float:
    seconds = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        work(*arguments)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _start_up(rounds: int) -> Row:
    with practice(speed=0) as bench:
        commands = ("riserctl", "status", "--address", bench.client.address), ("python", "-c", "import grpc")
        seconds = [[cost_of(*command).wall_seconds for command in commands] for _ in range(rounds)]
    ours, baseline = np.median(seconds, axis=0)
    figures = f"{1000 * ours:.0f} ms", f"{1000 * baseline:.0f} ms to import grpc", f"{ours / baseline:.1f}x"
    return Row("riserctl status, whole process", *figures, "2x at most", ours <= 2 * baseline)
