"""One soak test: a simulated run in equal slices. The target changes, and the daemon is measured, in each."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from prometheus_client import ProcessCollector

from riser_tools.practice import NO_DEADLINES, Practice, practice
from riser_tools.soak.audit import disagreements, journalled_reads

SLICES = 24
SLICES_BETWEEN_CUTS = 6  # The stream is cut this often, so that the daemon must reconnect.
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
    """Sequence for `seconds`: in real time on `real_time_channels`, or else in lock step, with FAST_CLOCK."""
    simulator_settings: dict[str, Any] = (
        {"channels": real_time_channels} if real_time_channels else FAST_CLOCK | {"signal_uses": 20}
    )
    daemon_settings = {} if real_time_channels else NO_DEADLINES
    with practice(
        daemon_settings=daemon_settings, seed=1, fastq=False, gene_targets=True, **simulator_settings
    ) as live:
        position = live.simulator.position
        live.wait_for(lambda _: position.streams)
        readings, alarms = [], set()
        for number, (target, options) in zip(range(SLICES), itertools.cycle(TARGETS)):
            live.client.set_target(target, channels="mod3=0,mod3=1", **options)
            if number and number % SLICES_BETWEEN_CUTS == 0:
                position.cut_streams()
                live.wait_for(lambda _: position.streams)
            live.advance(seconds / SLICES)
            readings.append(_measure(live))
            show(readings[-1])
            alarms |= {alarm.kind for alarm in live.client.status().positions[0].alarms}
        position.stop_run()
        live.wait_for_state("idle")
        live.stop_daemon()
        reads = position.reads(unfinished=True)
        errors = disagreements(journalled_reads(live.state_dir), reads, position.actions())
        errors["ejected on control channels"] = sum(read.ejected and read.channel % 3 == 2 for read in reads)
        failures = [f"{count} reads {how}" for how, count in (+errors).items()] + growth(readings)
        failures += [f"the alarm {kind} was raised" for kind in sorted(alarms)]
        if "Traceback" in live.log_path.read_text():
            failures.append("the daemon's log has a traceback")
    ejected = sum(read.ejected for read in reads)
    failures += [] if ejected else ["nothing was ejected"]
    return Outcome(sum(read.chunks_sent > 0 for read in reads), ejected, failures)


def growth(readings: Sequence[Reading]) -> list[str]:
    """What grew too much from the run's second quarter to its last. Caches still fill in the first."""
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


def _measure(live: Practice) -> Reading:
    assert live.daemon
    pid, stats = live.daemon.pid, live.client.stats()
    families = ProcessCollector(pid=lambda: pid, registry=None).collect()
    process = {sample.name: sample.value for family in families for sample in family.samples}
    return Reading(
        live.simulator.elapsed_seconds / 3600,
        stats.total.reads,
        process["process_resident_memory_bytes"] / 1e6,
        process["process_open_fds"],
        process["process_cpu_seconds_total"],
        stats.latency_p50_ms,
        stats.latency_p99_ms,
    )
