"""The client's methods that change nothing: status, statistics, streams, exports and data frames."""

import io
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from riser_protos.v1 import control_pb2, doctor_pb2
from riser_protos.v1 import monitor_pb2 as api
from riser_protos.v1.doctor_pb2_grpc import DoctorStub
from riserctl.connection import Connection, Subscription
from riserctl.errors import Refused, RunEnded, Unreachable, WaitTimedOut
from riserctl.exporting import ExportFormat, export_file, format_for

if TYPE_CHECKING:
    import polars as pl

Key = Literal["group", "class", "barcode", "gene", "revision", "time"]
HEARTBEAT_SECONDS = 5  # The longest that the daemon lets a stream stay quiet.
RESTART_SECONDS = 120  # How long `wait_until` waits for a daemon that has gone away.


class Selection(TypedDict, total=False):
    """Which reads to count, and how to break them down. A time is a datetime, or seconds since 1970."""

    group: str | Sequence[str]
    rna_class: str | Sequence[str]
    barcode: str | Sequence[str]
    revision: int | Sequence[int]
    since: datetime | float | None
    until: datetime | float | None
    last_seconds: float | None
    by: Key | Sequence[Key]
    step_seconds: int
    with_channels: bool


class Monitoring(Connection):
    def status(self) -> control_pb2.Status:
        return self._call(self._control.GetStatus, control_pb2.GetStatusRequest(position=self.position))

    def diagnose(self) -> doctor_pb2.Diagnosis:
        """What `riserctl doctor` shows."""
        return self._call(
            DoctorStub(self._channel).Diagnose, doctor_pb2.DiagnoseRequest(position=self.position)
        )

    def stats(self, **selection: Unpack[Selection]) -> api.Stats:
        """What became of the reads of the current or latest run."""
        return self._call(self._monitor.GetStats, _stats_request(self.position, **selection))

    def stats_by_position(self, **selection: Unpack[Selection]) -> list[api.Stats]:
        """The statistics of this client's position or, if it names none, of every position."""
        try:
            return [self.stats(**selection)]
        except Refused:
            if len(names := [position.name for position in self.status().positions]) < 2:
                raise
        return [self._call(self._monitor.GetStats, _stats_request(name, **selection)) for name in names]

    def stats_frame(self, **selection: Unpack[Selection]) -> "pl.DataFrame":
        """The statistics as a data frame: a row for each group, or for each combination of `by`."""
        from riserctl.frames import group_frame, row_frame

        stats = self.stats(**selection)
        by = _as_list(selection.get("by", ()))
        return row_frame(stats, by) if by else group_frame(stats)

    def wait_until(
        self,
        condition: Callable[[api.Stats], object],
        timeout_seconds: float | None = None,
        poll_seconds: float = 0.5,
        **selection: Unpack[Selection],
    ) -> api.Stats:
        """Wait for statistics that meet a condition, and return them. It survives a restart of the daemon.

        Raises WaitTimedOut, or RunEnded, so that what was meant for this sample is never done to the next.
        """
        give_up_at = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)
        request, run_id, daemon_back_by = _stats_request(self.position, **selection), "", 0.0
        while True:
            try:
                stats = self._call(self._monitor.GetStats, request)
            except Unreachable:
                if time.monotonic() > min(daemon_back_by, give_up_at):
                    raise
            else:
                run_id = run_id or stats.run_id
                if stats.run_id == run_id:
                    daemon_back_by = time.monotonic() + RESTART_SECONDS
                if stats.run_id:
                    ended = stats.run_id != run_id or stats.state == "idle"
                else:  # A daemon that has just restarted reports no run until it has found it again.
                    ended = time.monotonic() > daemon_back_by
                if ended:
                    raise RunEnded(f"run {run_id} has ended")
                if stats.run_id and condition(stats):
                    return stats
            if time.monotonic() >= give_up_at:
                raise WaitTimedOut(f"the condition was not met in {timeout_seconds:g} s")
            time.sleep(max(0, min(poll_seconds, give_up_at - time.monotonic())))

    def stream_stats(
        self, interval_seconds: float = 1, seconds: float | None = None, **selection: Unpack[Selection]
    ) -> Subscription[api.Stats]:
        """Statistics at intervals, for some `seconds` or until closed."""
        stats = _stats_request(self.position, **selection)
        request = api.StreamStatsRequest(stats=stats, interval_seconds=interval_seconds)
        call = self._monitor.StreamStats(request, timeout=seconds)
        return self._subscribe(call, min(3600, interval_seconds))

    def stream_decisions(self, seconds: float | None = None) -> Subscription[api.Decisions]:
        """Each read from now on, in batches. A batch's `missed` counts those skipped for a slow reader."""
        request = api.StreamDecisionsRequest(position=self.position)
        call = self._monitor.StreamDecisions(request, timeout=seconds)
        return self._subscribe(call, HEARTBEAT_SECONDS, lambda batch: batch.decisions or batch.missed)

    def stream_events(self, seconds: float | None = None, recent: bool = False) -> Subscription[api.Events]:
        """Events and alarms in batches, from now on, or from the `recent` ones that the daemon holds."""
        request = api.StreamEventsRequest(position=self.position, recent=recent)
        call = self._monitor.StreamEvents(request, timeout=seconds)
        return self._subscribe(call, HEARTBEAT_SECONDS, lambda batch: batch.events or batch.missed)

    def events(self) -> api.Events:
        """The recent events that the daemon holds."""
        call = self._monitor.StreamEvents(api.StreamEventsRequest(position=self.position, recent=True))
        with Subscription[api.Events](call, self._explain, self.timeout_seconds) as stream:
            return next(stream)

    def runs(self) -> api.RecordedRuns:
        """The runs that have a journal, oldest first."""
        return self._call(self._monitor.ListRuns, api.ListRunsRequest(position=self.position))

    def export(
        self,
        path: str | os.PathLike[str],
        format: ExportFormat | None = None,
        run: str = "",
        since: datetime | float | None = None,
    ) -> None:
        """Save the reads of the latest run, or of another. The file appears whole or not at all.

        By default its ending gives the format.
        """
        format = format or format_for(path)
        with export_file(path, format) as file:
            file.writelines(self.export_pieces(format, run, since))

    def reads(self, run: str = "", since: datetime | float | None = None) -> "pl.DataFrame":
        """The reads of the latest run, or of another, as a data frame with the columns of an export."""
        import polars as pl

        return pl.read_parquet(io.BytesIO(b"".join(self.export_pieces("parquet", run, since))))

    def export_pieces(
        self, format: ExportFormat = "csv", run: str = "", since: datetime | float | None = None
    ) -> Iterator[bytes]:
        """The bytes of an export, as they come."""
        request = api.ExportRequest(position=self.position, run_id=run, format=format, since=_seconds(since))
        # Pieces can be far apart while the export passes over reads that it leaves out.
        with self._subscribe(self._monitor.Export(request), 20 * self.timeout_seconds) as pieces:
            yield from (piece.data for piece in pieces)

    def _subscribe(
        self, call: Any, gap_seconds: float, has_content: Callable[[Any], object] = bool
    ) -> Subscription[Any]:
        """`gap_seconds` is the longest that a healthy daemon leaves between two messages."""
        return Subscription(call, self._explain, self.timeout_seconds + gap_seconds, has_content)


def _stats_request(position: str, **selection: Unpack[Selection]) -> api.GetStatsRequest:
    if unknown := selection.keys() - Selection.__annotations__.keys():
        raise TypeError(
            f"unknown keyword {min(unknown)!r}; choose from {', '.join(Selection.__annotations__)}"
        )
    numbers = [selection.get("step_seconds", 0), *_as_list(selection.get("revision", ()))]
    if not all(0 <= number < 2**32 for number in numbers):
        raise Refused("a revision or a step is negative, or far too large")
    return api.GetStatsRequest(
        position=position,
        groups=_as_list(selection.get("group", ())),
        classes=_as_list(selection.get("rna_class", ())),
        barcodes=_as_list(selection.get("barcode", ())),
        revisions=_as_list(selection.get("revision", ())),
        since=_seconds(selection.get("since")),
        until=_seconds(selection.get("until")),
        last_seconds=selection.get("last_seconds"),
        by=_as_list(selection.get("by", ())),
        step_seconds=selection.get("step_seconds", 0),
        with_channels=selection.get("with_channels", False),
    )


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int) else list(values)


def _seconds(moment: datetime | float | None) -> float | None:
    return moment.timestamp() if isinstance(moment, datetime) else moment
