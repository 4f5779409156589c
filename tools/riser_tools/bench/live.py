"""A real daemon that calls class and barcode on a simulator's RNA004 flow cells, in real time."""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from riser_models.evaluation.estimates import Z
from riser_models.kits import RNA004
from riser_tools.bench.harness import BARCODES, Row, Workbench
from riser_tools.bench.stress import backlog_row, control_rows, cpu_seconds, overload_row, peak_megabytes
from riser_tools.practice import PATIENT, Practice, practice
from riserctl import Client
from riserd.journal.schema import journal_paths, read_journal

FLONGLE, MINION, PROMETHION, GRIDION_POSITIONS = 126, 512, 3000, 5
WARM_UP_SECONDS, MEASURED_SECONDS, FLONGLE_SECONDS = 8, 10, 120
DECIDED_WITHIN_SECONDS = RNA004.max_age_seconds + 2


@dataclass(frozen=True)
class Load:
    cores: float
    peak_megabytes: float
    p99_ms: float
    chunks_shed: int
    reads_a_second: float
    simulator_cores: float
    slipped_seconds: float

    def __str__(self) -> str:
        return f"{self.cores:.2f} core, {self.peak_megabytes:.0f} MB, {self.reads_a_second:,.0f} reads/s"

    @property
    def outcome(self) -> str:
        return f"p99 {self.p99_ms:.0f} ms, {self.chunks_shed:,} chunks shed"


def rows(bench: Workbench) -> Iterator[Row]:
    with _flow_cells(channels=bench.size(MINION, 12)) as live:
        minion = _measure(bench, live)
    met = minion.cores <= 0.2 and minion.p99_ms < 25
    what = f"riserd, {live.simulator.settings.channels} channels, 1.0 s chunks (synthetic)"
    yield Row(what, str(minion), "real time", minion.outcome, "0.2 core, p99 under 25 ms", met)
    for chunk_seconds in (0.4, 1.0):
        yield from _promethion_rows(bench, chunk_seconds, minion)

    with _flow_cells(channels=bench.size(MINION, 12), positions=GRIDION_POSITIONS) as live:
        five = _measure(bench, live)
        ratio = five.cores / minion.cores
        yield Row(
            f"riserd, {GRIDION_POSITIONS} positions of {live.simulator.settings.channels} (synthetic)",
            str(five),
            f"{minion.cores:.2f} core for one",
            f"{ratio:.1f}x the CPU, {five.outcome}",
            "linear: 5.5x at most",
            ratio <= 1.1 * GRIDION_POSITIONS and not five.chunks_shed,
        )
        yield backlog_row(live, five.cores)


def _promethion_rows(bench: Workbench, chunk_seconds: float, minion: Load) -> Iterator[Row]:
    channels = bench.size(PROMETHION, 48)
    with _flow_cells(channels=channels, chunk_seconds=chunk_seconds) as live:
        first_sample = live.simulator.position.present_sample
        load = _measure(bench, live)
        yield Row(
            f"riserd, {channels:,} channels, {chunk_seconds} s chunks (synthetic)",
            str(load),
            f"{minion.cores:.2f} core for {MINION} at 1.0 s",
            load.outcome,
            "1 core, 1 GB, p99 under 100 ms, none shed",
            load.cores <= 1 and load.peak_megabytes <= 1000 and load.p99_ms < 100 and not load.chunks_shed,
        )
        yield Row(
            "riser simulate, serving that daemon",
            f"{load.simulator_cores:.2f} core",
            "real time",
            f"the clock slipped by {load.slipped_seconds:.1f} s",
            "0.5 core, no slip",
            load.simulator_cores <= 0.5 and not load.slipped_seconds,
        )
        share, reads = _share_ejected(live, first_sample)
        if chunk_seconds < 1:
            yield from control_rows(live, bench.size(8, 0.2))
        else:
            yield overload_row(live, load.cores, bench.size(7, 1))

    with _flow_cells(
        channels=bench.size(FLONGLE, 12), chunk_seconds=chunk_seconds, speed=0, daemon_settings=PATIENT
    ) as live:
        live.advance(bench.size(FLONGLE_SECONDS, 20))
        few_share, few_reads = _share_ejected(live, 0)
    signals = reads / math.ceil(channels / MINION)  # A larger flow cell uses each synthetic signal again.
    margin = Z * math.sqrt(
        share * (1 - share) / max(signals, 1) + few_share * (1 - few_share) / max(few_reads, 1)
    )
    yield Row(
        f"Share ejected, {channels:,} channels, {chunk_seconds} s chunks (synthetic)",
        f"{share:.1%} of {reads:,} reads",
        f"{few_share:.1%} of {few_reads:,} on {FLONGLE} channels, in lock step",
        f"{100 * (share - few_share):+.1f} points (95%: ±{100 * margin:.1f})",
        "the same",
        share > 0 and abs(share - few_share) <= margin,
    )


@contextmanager
def _flow_cells(**settings: Any) -> Iterator[Practice]:
    """Every barcode is wanted, so that no call on class is cut short."""
    with practice(kit=RNA004.name, barcodes=[1] * len(BARCODES), seed=1, **settings) as live:
        positions = live.simulator.positions
        live.wait_for(lambda _: all(position.streams for position in positions.values()))
        for name in positions:
            with closing(Client(live.client.address, position=name)) as client:
                client.set_target(
                    "coding", barcodes=BARCODES, barcode_model="synthetic4-rna004", accept_unvalidated=True
                )
        yield live


def _measure(bench: Workbench, live: Practice) -> Load:
    def stats() -> list[Any]:
        each = []
        for name in live.simulator.positions:
            with closing(Client(live.client.address, position=name)) as client:
                each.append(client.stats())
        return each

    def counters() -> tuple[float, ...]:
        reads = sum(one.total.reads for one in stats())
        return time.monotonic(), cpu_seconds(live), time.process_time(), reads

    time.sleep(bench.size(WARM_UP_SECONDS, 1))
    before = counters()
    time.sleep(bench.size(MEASURED_SECONDS, 2))
    seconds, daemon, simulator, reads = (end - start for start, end in zip(before, counters(), strict=True))
    final = stats()
    return Load(
        daemon / seconds,
        peak_megabytes(live),
        max(one.latency_p99_ms for one in final),
        sum(one.chunks_shed for one in final),
        reads / seconds,
        simulator / seconds,
        live.simulator.clock.slipped_seconds,
    )


def _share_ejected(live: Practice, first_sample: int) -> tuple[float, int]:
    """Among the reads that began early enough to be decided by now, since the quick ones are no fair draw."""
    last_sample = live.simulator.position.present_sample - DECIDED_WITHIN_SECONDS * RNA004.sample_rate_hz
    with closing(read_journal(journal_paths(live.state_dir)[0])) as journal:
        share, reads = journal.execute(
            "SELECT avg(answer = 'success'), count(*) FROM reads WHERE start_sample > ? AND start_sample < ?",
            (first_sample, last_sample),
        ).fetchone()
    return share or 0.0, reads
