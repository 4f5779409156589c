"""Watch the run live, with a map of the flow cell. Ctrl-C ends it."""

from argparse import ArgumentParser, Namespace

from riserctl.client import Client
from riserctl.following import follow, show
from riserctl.times import duration_seconds

SHORTEST_INTERVAL_SECONDS = 0.1


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--every",
        type=duration_seconds,
        default=1,
        metavar="DURATION",
        help="the time between updates (default: 1s)",
    )
    parser.add_argument("--once", action="store_true", help="print one screen and stop, as in a pipe")


def run(client: Client, arguments: Namespace) -> None:
    interval_seconds = max(SHORTEST_INTERVAL_SECONDS, arguments.every)
    if not arguments.json:
        from riserctl.dashboard import watch

        watch(client, interval_seconds, arguments.once)
    elif arguments.once:
        show(client.stats(with_channels=True), str, as_json=True)
    else:
        follow(client.stream_stats(interval_seconds, with_channels=True), str, as_json=True)
