"""The commands that show what the daemon is doing and has done. None of them changes anything."""

import json
import signal
import sys
import time
from argparse import ArgumentTypeError, Namespace
from contextlib import nullcontext
from datetime import datetime
from typing import Any, get_args

from riser_protos.durations import parse_duration
from riser_protos.v1 import control_pb2, monitor_pb2
from riser_protos.v1.doctor_pb2 import Check, Diagnosis
from riserctl import views
from riserctl.client import Client
from riserctl.commands.declaring import (
    View,
    at_most_one_of,
    command,
    flag,
    option,
    print_reply,
    split_at_commas,
)
from riserctl.connection import Subscription
from riserctl.errors import Refused, Unreachable
from riserctl.exporting import ExportFormat, export_file, format_for, journal_pieces
from riserctl.monitoring import Selection
from riserctl.stats_view import stats_lines
from riserctl.text import as_dict

MIN_INTERVAL_SECONDS = 0.1
LIST: dict[str, Any] = {"action": "extend", "type": split_at_commas, "default": []}
REPEATED: dict[str, Any] = {"action": "append", "default": []}


def _duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def _timestamp(text: str) -> float:
    """The time is local unless it names a zone."""
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"{text[:40]!r} is not a time such as 2026-03-01T14:30") from None


@command(views.status_lines)
def status(client: Client, args: Namespace) -> control_pb2.Status:
    """Show what the daemon is doing, and any alarms."""
    return client.status()


@command(views.diagnosis_lines)
def doctor(client: Client, args: Namespace) -> Diagnosis:
    """Check the daemon, its link to MinKNOW, the kit, the reference and the disk, and say what to fix."""
    try:
        return client.diagnose()
    except Unreachable as error:
        finding, _, fix = str(error).partition("; ")
        fix = fix or "see what it is doing with journalctl -u riserd"
        return Diagnosis(checks=[Check(name="socket", outcome="failed", finding=finding, fix=fix)])


@command(
    None,
    option("--by KEYS", "break down by group, class, barcode, gene, revision or time, or by several", **LIST),
    option("--class NAMES", "only reads whose likeliest class is one of these", dest="rna_class", **LIST),
    option("--barcode NAMES", "only these barcodes", **LIST),
    option("--group NAME", "only this group; may be repeated", **REPEATED),
    option("--revision N", "only this revision of the policy; may be repeated", type=int, **REPEATED),
    option("--last DURATION", "only the last 30s, 10m, 2h or the like", type=_duration),
    option("--since TIME", "from a local time, such as 2026-03-01T14:30", type=_timestamp),
    option("--until TIME", "up to a local time", type=_timestamp),
    option("--step DURATION", "the time that each row covers, with --by time", type=_duration, default=0),
    option("--every DURATION", "print again at this interval, until Ctrl-C", type=_duration),
)
def stats(client: Client, args: Namespace) -> None:
    """Show what became of each position's reads, and the gain against control channels."""
    selection = Selection(
        by=args.by,
        group=args.group,
        rna_class=args.rna_class,
        barcode=args.barcode,
        revision=args.revision,
        last_seconds=args.last,
        since=args.since,
        until=args.until,
        step_seconds=round(args.step),
    )
    _print_stats(client, selection, args.json, args.every)


@command(
    None,
    option("--every DURATION", "the time between updates (default: 1s)", type=_duration, default=1),
    flag("--once", "print one screen and stop, as in a pipe"),
)
def watch(client: Client, args: Namespace) -> None:
    """Watch each position live, with a map of its flow cell. Ctrl-C ends it."""
    if args.json:
        _print_stats(client, Selection(with_channels=True), True, None if args.once else args.every)
    else:
        from riserctl import dashboard  # It needs rich, which is slow to import.

        dashboard.watch(client, max(MIN_INTERVAL_SECONDS, args.every), args.once)


def _print_stats(client: Client, selection: Selection, as_json: bool, interval_seconds: float | None) -> None:
    """In JSON, several positions come as {"positions": [...]}, and repeated updates take one line each."""
    while True:
        positions = client.stats_by_position(**selection)
        if as_json:
            plain = (
                as_dict(positions[0]) if len(positions) == 1 else {"positions": list(map(as_dict, positions))}
            )
            print(json.dumps(plain, indent=2 if interval_seconds is None else None), flush=True)
        else:
            text = "\n\n".join("\n".join(stats_lines(one)) for one in positions)
            print(text, end="\n" if interval_seconds is None else "\n\n", flush=True)
        if interval_seconds is None:
            return
        time.sleep(max(MIN_INTERVAL_SECONDS, interval_seconds))


@command(None, flag("-f --follow", "go on with new ones, until Ctrl-C"))
def events(client: Client, args: Namespace) -> None:
    """Show recent events and alarms."""
    if args.follow:
        _print_stream(client.stream_events(recent=True), views.event_lines, args.json)
    else:
        print_reply(client.events(), views.event_lines, args.json)


@command(None, option("--duration", "stop after 30s, 10m or the like", type=_duration))
def decisions(client: Client, args: Namespace) -> None:
    """Print each read as it is decided, until Ctrl-C."""
    stream = client.stream_decisions(args.duration)
    if not args.json:
        print(views.DECISION_HEADER)
    _print_stream(stream, views.decision_lines, args.json)


def _print_stream(stream: Subscription[Any], view: View, as_json: bool) -> None:
    with stream:
        for batch in stream:
            if batch.missed:
                print(f"riserctl: missed {batch.missed:,}, as the output is read too slowly", file=sys.stderr)
            print_reply(batch, view, as_json, indent=None)


@command(views.run_lines)
def runs(client: Client, args: Namespace) -> monitor_pb2.RecordedRuns:
    """List the runs that can be exported."""
    return client.runs()


@command(
    None,
    option("-o --output FILE", "the file to write, or - for standard output", required=True),
    option(
        "--format",
        "by default from the file's ending: .csv, .parquet, or .txt for readfish",
        choices=get_args(ExportFormat),
    ),
    option("--since TIME", "only reads from this local time on", type=_timestamp),
    at_most_one_of(
        option("--run ID", "a run's id or its beginning (default: the latest)", default=""),
        option("--journal FILE", "read this journal.sqlite, with no daemon"),
    ),
)
def export(client: Client, args: Namespace) -> None:
    """Save a run's reads as CSV, Parquet, RISER's CSV or readfish's list of ejected reads."""
    to_file = args.output != "-"
    if args.json and not to_file:
        raise Refused("--json describes the file written, so name one with -o")
    format = args.format or (format_for(args.output) if to_file else "csv")
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Treat these like Ctrl-C, which removes the partial file.
        signal.signal(stop, signal.default_int_handler)
    with export_file(args.output, format) if to_file else nullcontext(sys.stdout.buffer) as file:
        if args.journal is not None:
            pieces = journal_pieces(args.journal, format, args.since)
        else:
            pieces = client.export_pieces(format, args.run, args.since)
        size_bytes = 0
        for piece in pieces:
            size_bytes += file.write(piece)
            if to_file and sys.stderr.isatty():
                print(f"{size_bytes / 1e6:,.0f} MB", end="\r", file=sys.stderr)
        file.flush()
    if args.json:
        print(json.dumps({"path": args.output, "format": format}))
    elif to_file:
        print(f"Wrote {args.output} ({format})", file=sys.stderr)
