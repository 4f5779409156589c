"""Watch the real daemon steer a simulated blood sample, in about a minute. The signal is synthetic.

Half of the channels eject globin and mitochondrial RNA, and half are controls. In mid-run, one abundant gene
is added to the target.
"""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.table import Table

from riser_models.errors import InputError
from riser_models.io.outputs import require_free
from riser_protos.v1 import monitor_pb2 as api
from riser_protos.v1.control_pb2 import ChangeResponse
from riser_sim.records import ReadRecord
from riser_tools.commands.options import add_number, bounded
from riser_tools.practice import Practice, practice
from riserctl import Client, RiserError
from riserctl.views import change_lines

COMPOSITION = {"mRNA": 0.5, "globin": 0.3, "mt_mRNA": 0.1, "mt_rRNA": 0.1}
CLASSES, GENE = ("globin", "mtRNA"), "SIM-MRNA1"
CHANNELS = "mod2=0"
UNWANTED = {"globin": "globin", "mt_mRNA": "mitochondrial RNA", "mt_rRNA": "mitochondrial RNA"}
WANTED = "all other genes"
REFRESH_SECONDS = 0.5
DECIDED_WITHIN_SECONDS = 6  # Nearly all reads are. Younger ones may still be ejected by the next target.


def configure(parser: ArgumentParser) -> None:
    add_number(parser, "--seconds", bounded(float, 1, 3600), 45, "how long to sequence")
    add_number(parser, "--channels", bounded(int, 3, 3000), 512, "the channels of the flow cell")
    parser.add_argument("--kit", default="RNA004", help="RNA004 (the default) or RNA002")
    parser.add_argument("--dir", type=Path, help="keep the journal, the log and the simulator's record here")


def run(arguments: Namespace) -> None:
    seconds, channels, kit, directory = arguments.seconds, arguments.channels, arguments.kit, arguments.dir
    if directory:
        require_free(directory)
    console = Console(highlight=False, markup=False)
    console.print(
        f"Starting the real riserd on a simulated flow cell of {channels} channels. The signal is synthetic, "
        "and the genes are made up. As in blood, half of the sample is globin and mitochondrial RNA."
    )
    with practice(
        directory, gene_targets=True, channels=channels, kit=kit, composition=COMPOSITION, seed=1
    ) as live:
        live.wait_for_state("sequencing")
        console.print("\n1. Eject those two from the even channels. The odd ones eject nothing, as controls.")
        first_step = _deplete(live, console, CLASSES, seconds / 2)
        console.print(f"\n2. The gene {GENE} is abundant too. Add it by name, while the run goes on.")
        second_step = _deplete(live, console, (*CLASSES, GENE), seconds / 2)
        live.stop_daemon()
        position = live.simulator.position
        position.stop_run()
        reads = [read for read in position.reads(unfinished=True) if read.channel % 2 == 0]

    title = "Reads ejected from the even channels, by the simulator's own record (synthetic signal)"
    table = _table(title, ["RNA"], [f"1. without {GENE}", "2. with it"])
    for kind in (*dict.fromkeys(UNWANTED.values()), GENE, WANTED):
        alike = [read for read in reads if _kind_of(read) == kind]
        table.add_row(kind, *(_ejected(alike, step) for step in (first_step, second_step)))
    console.print("", table)
    console.print("An ejected read frees its pore for the next one. 'riser forecast' says what that gains.")
    if directory:
        console.print(f"For a page on this run: riser report {live.state_dir} -o report.html", soft_wrap=True)


def _deplete(live: Practice, console: Console, names: Sequence[str], seconds: float) -> range:
    """Returns the start samples of the reads that were decided under this target."""
    position = live.simulator.position
    console.print(
        f"$ riserctl set-target {' '.join(names)} --mode deplete --channels {CHANNELS}", style="bold"
    )
    with console.status("The very first target by sequence waits for its search to be compiled"):
        reply = _set_target(live.client, names)
    console.print("\n".join(change_lines(reply)), "")
    first_sample, end = position.present_sample, time.monotonic() + seconds
    before = {entry.group.target: entry.counts for entry in live.client.stats().groups}
    with Live(console=console, auto_refresh=False) as display:
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(REFRESH_SECONDS, left))
            display.update(_live_table(live.client.stats(), before, left), refresh=True)
    console.print()
    return range(first_sample, position.present_sample - DECIDED_WITHIN_SECONDS * position.sample_rate_hz)


def _set_target(client: Client, names: Sequence[str]) -> ChangeResponse:
    """On a slow machine, the first compilation can outlast the daemon's own wait for it."""
    while True:
        try:
            return client.set_target(*names, channels=CHANNELS, mode="deplete")
        except RiserError as error:
            if "try again" not in str(error):
                raise InputError(f"riserd did not take the target: {error}") from error


def _live_table(stats: api.Stats, before: Mapping[str, api.Counts], seconds_left: float) -> Table:
    """The counts since the step began. `before` has those of each target at that time."""
    title = f"{int(seconds_left)} s to go; riserd answers in {stats.latency_p50_ms:.0f} ms"
    table = _table(title, ("channels", "target"), ("reads", "ejected"))
    for entry in stats.groups:
        if entry.group.channel_count:
            now, then = entry.counts, before.get(entry.group.target, api.Counts())
            counts = now.reads - then.reads, now.ejected - then.ejected
            table.add_row(entry.group.name, entry.group.target, *(f"{count:,}" for count in counts))
    return table


def _table(title: str, labels: Sequence[str], figures: Sequence[str]) -> Table:
    table = Table(*labels, title=title)
    for figure in figures:
        table.add_column(figure, justify="right")
    return table


def _kind_of(read: ReadRecord) -> str:
    return GENE if read.gene == GENE else UNWANTED.get(read.label, WANTED)


def _ejected(reads: Sequence[ReadRecord], start_samples: range) -> str:
    ejected = [read.ejected for read in reads if read.start_sample in start_samples]
    return f"{sum(ejected) / len(ejected):.0%} of {len(ejected):,}" if ejected else "no reads"
