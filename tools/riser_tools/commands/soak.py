"""Run the daemon on the simulator for hours, and fail if memory or latency grows or the journal is wrong."""

import sys
from argparse import ArgumentParser, Namespace

from riser_models.errors import InputError
from riser_tools.commands.options import add_number, bounded
from riser_tools.soak.trial import Reading, soak

HEADER = "  hours      reads  memory MB  files   CPU s  p50 ms  p99 ms"


def configure(parser: ArgumentParser) -> None:
    add_number(parser, "--hours", bounded(float, 0), 72, "simulated hours, as fast as possible; 0 to skip")
    add_number(parser, "--minutes", bounded(float, 0), 20, "minutes in real time; 0 to skip")
    add_number(parser, "--channels", bounded(int, 3, 3000), 512, "the channels of the real-time part")


def run(arguments: Namespace) -> int:
    hours, minutes, channels = arguments.hours, arguments.minutes, arguments.channels
    if sys.platform != "linux":
        raise InputError("the soak reads the daemon's memory from /proc, so it needs Linux")
    if not hours and not minutes:
        raise InputError("--hours and --minutes are both 0, which leaves nothing to do")
    failed = False
    for title, seconds, real_time_channels in (
        (f"{hours:g} simulated hours on the fast clock", hours * 3600, None),
        (f"{minutes:g} real minutes on {channels} channels", minutes * 60, channels),
    ):
        if seconds:
            print(f"{title}, synthetic reads\n{HEADER}", flush=True)
            outcome = soak(seconds, real_time_channels, _print_reading)
            verdict = "; ".join(outcome.failures) or "memory and latency are flat, and the journal agrees"
            word = "FAILED" if outcome.failures else "Passed"
            print(f"{word}: {outcome.streamed:,} reads streamed, {outcome.ejected:,} ejected; {verdict}\n")
            failed |= bool(outcome.failures)
    return int(failed)


def _print_reading(reading: Reading) -> None:
    print("{:7.2f} {:10,} {:10.1f} {:6.0f} {:7.1f} {:7.1f} {:7.1f}".format(*reading), flush=True)
