"""The methods of the Monitor service."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from riser_protos.v1 import monitor_pb2 as api
from riser_protos.v1 import monitor_pb2_grpc
from riserd.api.monitor import exports, streams
from riserd.api.monitor.stats import get_stats
from riserd.api.shared import DaemonView, refusals
from riserd.events import EventLog
from riserd.run import Run

# Each stream occupies a thread. The server has more threads than this, so other calls still get one.
MAX_STREAMS = 32
MAX_EXPORTS = 2


class MonitorService(monitor_pb2_grpc.MonitorServicer):
    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._streams = threading.Semaphore(MAX_STREAMS)
        self._exports = threading.Semaphore(MAX_EXPORTS)

    def GetStats(self, request: api.GetStatsRequest, context: grpc.ServicerContext) -> api.Stats:
        with refusals(context):
            return self._stats(request)

    def StreamStats(
        self, request: api.StreamStatsRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Stats]:
        interval_seconds = request.interval_seconds if request.HasField("interval_seconds") else 1
        with self._stream(context) as ended:
            yield from streams.stream_stats(lambda: self._stats(request.stats), interval_seconds, ended)

    def StreamDecisions(
        self, request: api.StreamDecisionsRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Decisions]:
        with self._stream(context) as ended:
            yield from streams.stream_decisions(lambda: self._run_on(request.position), ended)

    def StreamEvents(
        self, request: api.StreamEventsRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Events]:
        def sources() -> dict[str, EventLog]:
            wanted = request.position and self._daemon.position_meant(request.position)
            positions = self._daemon.positions.items()
            return {"": self._daemon.events} | {
                name: one.events for name, one in positions if wanted in ("", name)
            }

        with self._stream(context) as ended:
            yield from streams.stream_events(sources, request.recent, ended)

    def ListRuns(self, request: api.ListRunsRequest, context: grpc.ServicerContext) -> api.RecordedRuns:
        with refusals(context):
            return api.RecordedRuns(
                runs=exports.describe_runs(self._daemon.settings.state_dir, request.position)
            )

    def Export(self, request: api.ExportRequest, context: grpc.ServicerContext) -> Iterator[api.ExportPiece]:
        with self._stream(context), _take_slot(self._exports, f"{MAX_EXPORTS} exports", context):
            yield from exports.export(self._daemon.settings.state_dir, request, context.add_callback)

    def _stats(self, request: api.GetStatsRequest) -> api.Stats:
        name = self._daemon.position_meant(request.position)
        position = self._daemon.positions.get(name)
        stats = get_stats(position.run if position else None, request)
        stats.position, stats.state = name, position.state if position else ""
        return stats

    def _run_on(self, name: str) -> Run | None:
        position = self._daemon.positions.get(self._daemon.position_meant(name))
        return position.run if position else None

    @contextmanager
    def _stream(self, context: grpc.ServicerContext) -> Iterator[threading.Event]:
        """Gives an event that is set when the call has ended."""
        with _take_slot(self._streams, f"{MAX_STREAMS} streams", context), refusals(context):
            ended = threading.Event()
            context.add_callback(ended.set)
            if not context.is_active():
                ended.set()
            yield ended


@contextmanager
def _take_slot(slots: threading.Semaphore, limit: str, context: grpc.ServicerContext) -> Iterator[None]:
    if not slots.acquire(blocking=False):
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{limit} are open already; close one, or wait")
    try:
        yield
    finally:
        slots.release()
