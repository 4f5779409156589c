"""The RISER paper's split flow cell, on a simulator, with one change of target on the way."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.live import Live
from rich.table import Table

from riser_models.bundle import default_bundle
from riser_protos.v1 import monitor_pb2 as api
from riser_sim.records import ReadRecord
from riser_tools.practice import Practice, practice
from riserctl.commands import set_target

# Richer in non-coding RNA than a cell line is, so that a minute is enough to count it.
COMPOSITION = {"mRNA": 0.55, "mt_mRNA": 0.1, "mt_rRNA": 0.2, "rRNA": 0.1, "ncRNA": 0.05}
SPLIT = ("coding", "none", "noncoding")
CONTROL_THIRD = SPLIT.index("none")
CHANGE_AFTER_SHARE = 0.55
REFRESH_SECONDS = 0.5


def demonstrate(seconds: float, channels: int, kit: str, directory: Path | None) -> None:
    console = Console(highlight=False, markup=False)
    console.print(
        f"A simulated flow cell of {channels} channels, and the real riserd. The signal is synthetic."
    )
    with practice(directory, channels=channels, kit=kit, composition=COMPOSITION, seed=1) as bench:
        bench.wait_for_state("sequencing")
        for third, target in enumerate(SPLIT):
            _set_target(bench, console, target, third)
        split_at = bench.simulator.position.present_sample
        _watch(bench, console, seconds * CHANGE_AFTER_SHARE)
        changed_at = bench.simulator.position.present_sample
        _set_target(bench, console, "mtRNA", third=0, mode="deplete")
        _watch(bench, console, seconds * (1 - CHANGE_AFTER_SHARE))
        bench.stop_daemon()
        bench.simulator.position.stop_run()
        reads = bench.simulator.position.reads(unfinished=True)
        leaves = default_bundle(bench.simulator.kit).manifest.targets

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
        share, control = (_share(kept, part, leaves[target]) for part in (third, CONTROL_THIRD))
        change = f"{share / control:.2f}x" if control else "too few reads"
        table.add_row(f"mod3={third}", f"{mode} {target}", target, f"{share:.0%}", f"{control:.0%}", change)
    console.print("", table)
    console.print("These are shares of reads. The yield of wanted RNA rises less, as RNA reads are short.")


def _set_target(
    bench: Practice, console: Console, target: str, third: int, mode: Literal["enrich", "deplete"] = "enrich"
) -> None:
    option = " --mode deplete" if mode == "deplete" else ""
    console.print(f"\n$ riserctl set-target {target}{option} --channels mod3={third}", style="bold")
    console.print(set_target.render(bench.client.set_target(target, channels=f"mod3={third}", mode=mode)))


def _watch(bench: Practice, console: Console, seconds: float) -> None:
    end = time.monotonic() + seconds
    console.print()
    with Live(console=console, auto_refresh=False) as live:
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(REFRESH_SECONDS, left))
            live.update(_live_table(bench.client.stats(), left), refresh=True)
    console.print()


def _live_table(stats: api.Stats, seconds_left: float) -> Table:
    title = f"Revision {stats.revision}; {stats.latency_p50_ms:.0f} ms to act; {int(seconds_left)} s to go"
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


def _share(reads: Sequence[ReadRecord], third: int, leaves: Sequence[str]) -> float:
    labels = Counter(read.label for read in reads if read.channel % 3 == third)
    return sum(labels[leaf] for leaf in leaves) / max(labels.total(), 1)
