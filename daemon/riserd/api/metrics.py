"""Prometheus metrics, made from the status and the journals' totals when they are asked for."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from riser_models.errors import InputError
from riserd.api.shared import DaemonView
from riserd.run import Run

# Each metric's name after `riserd_`, with its labels and its help. Counters start afresh with each run.
METRICS: dict[str, tuple[tuple[str, ...], str]] = {
    "build_info": (("version",), "Always 1."),
    "healthy": ((), "1 while there is no alarm."),
    "minknow_connected": ((), "1 while MinKNOW's manager answers."),
    "disk_free_bytes": ((), "Free space on the state folder's disk."),
    "alarm": (("position", "kind"), "1 for each active alarm. The daemon's own have no position."),
    "position_state": (("position", "state"), "1 for the state that the position is in."),
    "policy_revision": (("position",), "The revision in force."),
    "reads_total": (("position", "group", "action", "reason", "answer"), "Reads of the run, by outcome."),
    "chunks_shed_total": (("position",), "Chunks dropped under overload."),
    "journal_rows_lost_total": (("position",), "Reads whose rows could not be written."),
    "last_chunk_timestamp_seconds": (("position",), "When the loop last took a chunk."),
    "last_ejection_timestamp_seconds": (("position",), "When MinKNOW last confirmed an ejection."),
    "lag_seconds": (("position",), "How far the newest chunk was behind the acquisition."),
    "latency_seconds": (("position", "percentile"), "From a chunk's arrival to its action's departure."),
}
PERCENTILES = (50, 99)
Sample = tuple[str, tuple[str, ...], float | None]


class Metrics(Collector):
    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"riserd_{name}", meaning, labels=labels
            )
            for name, (labels, meaning) in METRICS.items()
        }
        for name, labels, value in self._samples():
            if value is not None:
                families[name].add_metric(labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[Sample]:
        status = self._daemon.status()
        yield "build_info", (status.version,), 1
        yield "healthy", (), status.healthy
        yield "minknow_connected", (), status.minknow_connected
        yield "disk_free_bytes", (), self._daemon.free_disk_bytes
        yield from (("alarm", ("", alarm.kind), 1) for alarm in status.alarms)
        for position in status.positions:
            yield "position_state", (position.name, position.state), 1
            yield from (("alarm", (position.name, alarm.kind), 1) for alarm in position.alarms)
            if run := self._daemon.positions[position.name].run:
                yield from _run_samples(position.name, run)


def _run_samples(position: str, run: Run) -> Iterator[Sample]:
    outcomes: Counter[tuple[str, ...]] = Counter()
    for kind, reads in run.journal.totals().items():
        outcomes[position, kind.group_name, kind.action, kind.reason, kind.answer] += reads
    yield from (("reads_total", labels, reads) for labels, reads in outcomes.items())
    gauges, labels = run.gauges, (position,)
    yield "policy_revision", labels, run.revision.number
    yield "chunks_shed_total", labels, gauges.chunks_shed
    yield "journal_rows_lost_total", labels, run.journal.rows_lost
    yield "last_chunk_timestamp_seconds", labels, gauges.last_chunk_at
    yield "last_ejection_timestamp_seconds", labels, gauges.last_ejection_at
    yield "lag_seconds", labels, gauges.lag_seconds
    for percentile, latency_ms in zip(PERCENTILES, gauges.latencies_ms(PERCENTILES), strict=False):
        yield "latency_seconds", (position, str(percentile)), latency_ms / 1000


@contextmanager
def serve_metrics(daemon: DaemonView, port: int) -> Iterator[None]:
    """On loopback only, because this server has no authentication."""
    registry = CollectorRegistry()
    registry.register(Metrics(daemon))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on port {port}: {error.strerror}") from error
    with server:
        try:
            yield
        finally:
            server.shutdown()
