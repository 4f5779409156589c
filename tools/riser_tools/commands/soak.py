"""`riser soak`: does the daemon last?"""

import sys
from typing import Annotated

import typer

from riser_models.errors import InputError

HEADER = "  hours      reads  memory MB  files   CPU s  p50 ms  p99 ms"


def command(
    hours: Annotated[float, typer.Option(min=0, help="Simulated hours on the fast clock; 0 to skip.")] = 72,
    minutes: Annotated[float, typer.Option(min=0, help="Minutes in real time; 0 to skip.")] = 20,
    channels: Annotated[int, typer.Option(min=3, max=3000, help="Channels in real time.")] = 512,
) -> None:
    """For developers: run the daemon for long on the simulator.

    It fails if memory or latency grows, or the journal is wrong.
    """
    from riser_tools.soak.trial import Reading, soak

    if sys.platform != "linux":
        raise InputError("the soak reads the daemon's memory from /proc, so it needs Linux")
    if not hours and not minutes:
        raise InputError("--hours and --minutes are both 0, which leaves nothing to do")

    def show(reading: Reading) -> None:
        print("{:7.2f} {:10,} {:10.1f} {:6.0f} {:7.1f} {:7.1f} {:7.1f}".format(*reading), flush=True)

    failed = False
    for title, seconds, real_time_channels in (
        (f"{hours:g} simulated hours on the fast clock", hours * 3600, None),
        (f"{minutes:g} real minutes on {channels} channels", minutes * 60, channels),
    ):
        if seconds:
            print(f"{title}, synthetic reads\n{HEADER}", flush=True)
            outcome = soak(seconds, real_time_channels, show)
            verdict = "; ".join(outcome.failures) or "memory and latency are flat, and the journal agrees"
            word = "FAILED" if outcome.failures else "Passed"
            print(f"{word}: {outcome.streamed:,} reads streamed, {outcome.ejected:,} ejected; {verdict}\n")
            failed |= bool(outcome.failures)
    raise typer.Exit(int(failed))
