"""One soak test: a simulated run in equal slices. The target changes, and the daemon is measured, in each."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from prometheus_client import ProcessCollector

from riser_tools.practice import PATIENT, Practice, practice
from riser_tools.soak.audit import disagreements, journalled_reads

SLICES = 24
SLICES_BETWEEN_CUTS = 6
TARGETS: Sequence[tuple[str, dict[str, Any]]] = (
    ("mtRNA", {"mode": "deplete"}),
    ("coding", {"preset": "balanced"}),
    ("noncoding", {}),
    ("SIM-MRNA1", {"mode": "deplete"}),  # A gene of the simulator's made-up reference, matched by sequence.
)
# At speed 0 the simulator waits for the daemon after each send, which takes a few milliseconds however
# little was sent. So sends are far apart, and channels are few.
FAST_CLOCK = {"speed": 0, "channels": 9, "send_seconds": 5, "chunk_seconds": 4, "wait_seconds": 20}
# Resident memory wanders by about 5% either way, as the allocator keeps and returns pages.
MAX_MEMORY_GROWTH, MAX_LATENCY_GROWTH, LATENCY_NOISE_MS = 1.1, 1.5, 1.0


class Reading(NamedTuple):
    hours: float
    reads: int
    memory_mb: float
    open_files: float
    cpu_seconds: float
    latency_p50_ms: float
    latency_p99_ms: float


@dataclass(frozen=True)
class Outcome:
    streamed: int
    ejected: int
    failures: Sequence[str]


def soak(seconds: float, real_time_channels: int | None, show: Callable[[Reading], None]) -> Outcome:
    """On the fast clock, unless `real_time_channels` is given."""
    simulator_settings: dict[str, Any] = (
        {"channels": real_time_channels} if real_time_channels else FAST_CLOCK | {"signal_uses": 20}
    )
    daemon_settings = {} if real_time_channels else PATIENT
    with practice(
        daemon_settings=daemon_settings, seed=1, fastq=False, gene_targets=True, **simulator_settings
    ) as bench:
        position = bench.simulator.position
        bench.wait_for(lambda _: position.streams)
        readings, alarms = [], set()
        for number, (target, options) in zip(range(SLICES), itertools.cycle(TARGETS)):
            bench.client.set_target(target, channels="mod3=0,mod3=1", **options)
            if number and number % SLICES_BETWEEN_CUTS == 0:
                position.cut_streams()
                bench.wait_for(lambda _: position.streams)
            bench.advance(seconds / SLICES)
            readings.append(_measure(bench))
            show(readings[-1])
            alarms |= {alarm.kind for alarm in bench.client.status().positions[0].alarms}
        position.stop_run()
        bench.wait_for_state("idle")
        bench.stop_daemon()
        reads = position.reads(unfinished=True)
        errors = disagreements(journalled_reads(bench.state_dir), reads, position.actions())
        errors["ejected on control channels"] = sum(read.ejected and read.channel % 3 == 2 for read in reads)
        failures = [f"{count} reads {how}" for how, count in (+errors).items()] + growth(readings)
        failures += [f"the alarm {kind} was raised" for kind in sorted(alarms)]
        if "Traceback" in bench.log_path.read_text():
            failures.append("the daemon's log has a traceback")
    ejected = sum(read.ejected for read in reads)
    failures += [] if ejected else ["nothing was ejected"]
    return Outcome(sum(read.chunks_sent > 0 for read in reads), ejected, failures)


def growth(readings: Sequence[Reading]) -> list[str]:
    """Compares the last quarter with the second, since caches are still filling in the first."""
    quarter = len(readings) // 4
    early, late = (
        Reading(*map(median, zip(*part, strict=True)))
        for part in (readings[quarter : 2 * quarter], readings[-quarter:])
    )
    limits = {
        "memory_mb": early.memory_mb * MAX_MEMORY_GROWTH,
        "open_files": early.open_files + 2,
        "latency_p50_ms": early.latency_p50_ms * MAX_LATENCY_GROWTH + LATENCY_NOISE_MS,
    }
    return [
        f"{name} grew from {getattr(early, name):.1f} to {getattr(late, name):.1f}"
        for name, limit in limits.items()
        if getattr(late, name) > limit
    ]


def _measure(bench: Practice) -> Reading:
    assert bench.daemon
    pid, stats = bench.daemon.pid, bench.client.stats()
    families = ProcessCollector(pid=lambda: pid, registry=None).collect()
    process = {sample.name: sample.value for family in families for sample in family.samples}
    return Reading(
        bench.simulator.elapsed_seconds / 3600,
        stats.total.reads,
        process["process_resident_memory_bytes"] / 1e6,
        process["process_open_fds"],
        process["process_cpu_seconds_total"],
        stats.latency_p50_ms,
        stats.latency_p99_ms,
    )
