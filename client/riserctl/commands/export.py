"""Save a run's reads as CSV, Parquet, RISER's CSV or readfish's list of ejected reads."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from typing import get_args

from riserctl.client import Client
from riserctl.errors import Refused
from riserctl.exporting import ExportFormat, format_for, journal_pieces, whole_file
from riserctl.times import moment

STANDARD_OUTPUT = "-"


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the file to write, or - for standard output")
    add(
        "--format",
        choices=get_args(ExportFormat),
        type=str.lower,
        help="by default from the file's ending: .csv, .parquet, or .txt for readfish",
    )
    add("--since", type=moment, metavar="TIME", help="only reads from this local time on")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--run", default="", metavar="ID", help="a run's id or its beginning (default: the latest)"
    )
    source.add_argument("--journal", metavar="FILE", help="read this journal.sqlite, with no daemon")


def run(client: Client, arguments: Namespace) -> None:
    to_file = arguments.output != STANDARD_OUTPUT
    if arguments.json and not to_file:
        raise Refused("--json describes the file written, so name one with -o")
    format = arguments.format or (format_for(arguments.output) if to_file else "csv")
    for stop in (signal.SIGTERM, signal.SIGHUP):  # Like Ctrl-C, so that the draft is removed.
        signal.signal(stop, signal.default_int_handler)
    with whole_file(arguments.output) if to_file else nullcontext(sys.stdout.buffer) as file:
        if arguments.journal is not None:
            pieces = journal_pieces(arguments.journal, format, arguments.since)
        else:
            pieces = client.export_pieces(format, arguments.run, arguments.since)
        size = 0
        for piece in pieces:
            size += file.write(piece)
            if to_file and sys.stderr.isatty():
                print(f"{size / 1e6:,.0f} MB", end="\r", file=sys.stderr)
        file.flush()
    if arguments.json:
        print(json.dumps({"path": arguments.output, "format": format}))
    elif to_file:
        print(f"Wrote {arguments.output} ({format})", file=sys.stderr)
