"""Show what became of the run's reads, and the enrichment against control channels."""

from argparse import ArgumentParser, Namespace

from riser_protos.v1 import monitor_pb2 as api
from riserctl import stats_view
from riserctl.client import Client
from riserctl.following import follow, show
from riserctl.monitoring import Selection
from riserctl.text import table
from riserctl.times import duration_seconds, moment


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for option, metavar, meaning in (
        (
            "by",
            "KEYS",
            "break down by group, class, barcode, revision or time, or several with commas between",
        ),
        ("class", "NAMES", "only reads whose likeliest class is one of these"),
        ("barcode", "NAMES", "only these barcodes"),
    ):
        add(f"--{option}", action="extend", type=_names, default=[], metavar=metavar, help=meaning)
    add("--group", action="append", default=[], metavar="NAME", help="only this group; may be repeated")
    add(
        "--revision",
        action="append",
        type=int,
        default=[],
        metavar="N",
        help="only this revision of the policy; may be repeated",
    )
    add("--last", type=duration_seconds, metavar="DURATION", help="only the last 30s, 10m, 2h or the like")
    add("--since", type=moment, metavar="TIME", help="from a local time, such as 2026-03-01T14:30")
    add("--until", type=moment, metavar="TIME", help="up to a local time")
    add("--step", type=duration_seconds, metavar="DURATION", help="the width of a row with --by time")
    add("--every", type=duration_seconds, metavar="DURATION", help="print again and again, until Ctrl-C")


def run(client: Client, arguments: Namespace) -> None:
    selection = Selection(
        by=arguments.by,
        group=arguments.group,
        rna_class=getattr(arguments, "class"),
        barcode=arguments.barcode,
        revision=arguments.revision,
        last_seconds=arguments.last,
        since=arguments.since,
        until=arguments.until,
        step_seconds=round(arguments.step or 0),
    )
    if arguments.every is None:
        show(client.stats(**selection), render, arguments.json)
    else:
        follow(
            client.stream_stats(arguments.every, **selection), lambda one: f"{render(one)}\n", arguments.json
        )


def render(stats: api.Stats) -> str:
    blocks = [[stats_view.heading(stats)]]
    for title, header, rows in stats_view.tables(stats):
        blocks.append([*filter(None, [title]), *table(header, rows)])
    blocks.append(stats_view.remarks(stats))
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
