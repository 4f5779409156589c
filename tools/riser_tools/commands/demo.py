"""Watch the real daemon enrich a simulated flow cell, in about a minute. The signal is synthetic.

As in the RISER paper, a third of the channels enrich coding RNA, a third non-coding RNA, and a third are
controls. One target changes on the way.
"""

import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.live import Live
from rich.table import Table

from riser_models.bundle import default_bundle
from riser_models.io.outputs import require_free
from riser_protos.v1 import monitor_pb2 as api
from riser_sim.records import ReadRecord
from riser_tools.commands.options import add_number, bounded
from riser_tools.practice import Practice, practice
from riserctl.views import change_lines

# Richer in non-coding RNA than a cell line is, so that a minute is enough to count it.
COMPOSITION = {"mRNA": 0.55, "mt_mRNA": 0.1, "mt_rRNA": 0.2, "rRNA": 0.1, "ncRNA": 0.05}
SPLIT = ("coding", "none", "noncoding")
CONTROL_THIRD = SPLIT.index("none")
CHANGE_AFTER_SHARE = 0.55
REFRESH_SECONDS = 0.5


def configure(parser: ArgumentParser) -> None:
    add_number(parser, "--seconds", bounded(float, 1, 3600), 50, "how long to sequence")
    add_number(parser, "--channels", bounded(int, 3, 3000), 512, "the channels of the flow cell")
    parser.add_argument("--kit", default="RNA002", help="RNA002 (the default) or RNA004")
    parser.add_argument("--dir", type=Path, help="keep the journal, the log and the simulator's record here")


def run(arguments: Namespace) -> None:
    seconds, channels, kit, directory = arguments.seconds, arguments.channels, arguments.kit, arguments.dir
    if directory:
        require_free(directory)
    console = Console(highlight=False, markup=False)
    console.print(
        f"A simulated flow cell of {channels} channels, and the real riserd. The signal is synthetic."
    )
    with practice(directory, channels=channels, kit=kit, composition=COMPOSITION, seed=1) as live:
        live.wait_for_state("sequencing")
        for third, target in enumerate(SPLIT):
            _set_target(live, console, target, third)
        split_at = live.simulator.position.present_sample
        _watch(live, console, seconds * CHANGE_AFTER_SHARE)
        changed_at = live.simulator.position.present_sample
        _set_target(live, console, "mtRNA", third=0, mode="deplete")
        _watch(live, console, seconds * (1 - CHANGE_AFTER_SHARE))
        live.stop_daemon()
        live.simulator.position.stop_run()
        reads = live.simulator.position.reads(unfinished=True)
        classes_of = default_bundle(live.simulator.kit).manifest.targets

    table = _table(
        "By the simulator's own record (synthetic signal)",
        ("channels", "target"),
        ("RNA", "share of kept reads", "on control channels", "change"),
    )
    for third, mode, target, period in (
        (0, "enrich", "coding", range(split_at, changed_at)),
        (2, "enrich", "noncoding", range(split_at, 2**62)),
        (0, "deplete", "mtRNA", range(changed_at, 2**62)),
    ):
        kept = [read for read in reads if read.start_sample in period and not read.ejected]
        share, control = (_share(kept, part, classes_of[target]) for part in (third, CONTROL_THIRD))
        change = f"{share / control:.2f}x" if control else "too few reads"
        table.add_row(f"mod3={third}", f"{mode} {target}", target, f"{share:.0%}", f"{control:.0%}", change)
    console.print("", table)
    console.print("These are shares of reads. The yield of wanted RNA rises less, as RNA reads are short.")


def _set_target(
    live: Practice, console: Console, target: str, third: int, mode: Literal["enrich", "deplete"] = "enrich"
) -> None:
    option = " --mode deplete" if mode == "deplete" else ""
    console.print(f"\n$ riserctl set-target {target}{option} --channels mod3={third}", style="bold")
    reply = live.client.set_target(target, channels=f"mod3={third}", mode=mode)
    console.print("\n".join(change_lines(reply)))


def _watch(live: Practice, console: Console, seconds: float) -> None:
    end = time.monotonic() + seconds
    console.print()
    with Live(console=console, auto_refresh=False) as display:
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(REFRESH_SECONDS, left))
            display.update(_live_table(live.client.stats(), left), refresh=True)
    console.print()


def _live_table(stats: api.Stats, seconds_left: float) -> Table:
    title = f"{int(seconds_left)} s to go; median time from chunk to action {stats.latency_p50_ms:.0f} ms"
    table = _table(title, ("channels", "target"), ("reads", "on target", "off target", "ejected"))
    for entry in stats.groups:
        if entry.group.channel_count:
            counts = entry.counts
            figures = counts.reads, counts.calls["on_target"], counts.calls["off_target"], counts.ejected
            table.add_row(entry.group.name, entry.group.target, *(f"{figure:,}" for figure in figures))
    return table


def _table(title: str, labels: Sequence[str], figures: Sequence[str]) -> Table:
    table = Table(*labels, title=title)
    for figure in figures:
        table.add_column(figure, justify="right")
    return table


def _share(reads: Sequence[ReadRecord], third: int, classes: Sequence[str]) -> float:
    """The share of these classes among the reads of one third of the channels."""
    labels = Counter(read.label for read in reads if read.channel % 3 == third)
    return sum(labels[name] for name in classes) / max(labels.total(), 1)
