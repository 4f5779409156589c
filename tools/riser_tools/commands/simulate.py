"""Serve a simulated flow cell through MinKNOW's API, with synthetic or replayed reads.

It runs until Ctrl-C, or for --seconds. To connect riserd and riserctl, export the variables in DIR/env.
"""

import contextlib
import math
import signal
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from riser_sim.events import parse_timed_event
from riser_sim.settings import Behaviours, OutputSettings, PoreSettings, RunSettings
from riser_sim.simulator import Simulator
from riser_tools.commands import options, simulator_options
from riser_tools.commands.target_options import add_reference


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--dir", type=Path, required=True, help="the folder for env, reads.tsv and the rest")
    parser.add_argument("--readfish", action="store_true", help="add the read classes that readfish needs")
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="SECONDS:EVENT",
        help="cause a fault or event, as in 30:pore-scan or 60:silent=true; may be repeated",
    )
    sample = parser.add_argument_group("sample")
    sample.add_argument(
        "--replay",
        action=options.Several,
        type=Path,
        default=(),
        metavar="FILE",
        help="POD5, FAST5 or (B)SLOW5 files or folders",
    )
    sample.add_argument(
        "--basecalls",
        action=options.Several,
        type=Path,
        default=(),
        metavar="FILE",
        help="the replayed reads' FASTQ or BAM files or folders (default: those beside the signal files)",
    )
    add_reference(parser, "the sample's genes, in place of made-up ones")
    simulator_options.add_sample(sample)
    sample.add_argument("--barcodes", metavar="SHARE,...", help="synthesise barcodes, as in 70,20,7,3")
    sample.add_argument("--aliases", metavar="NAME,...", help="the barcodes' names in the sample sheet")
    for title, settings in (
        ("run", RunSettings),
        ("run folder", OutputSettings),
        ("pores", PoreSettings),
        ("quirks and faults", Behaviours),
    ):
        simulator_options.add_settings(parser.add_argument_group(title), settings.model_fields)


def run(arguments: Namespace) -> None:
    events = [parse_timed_event(text) for text in arguments.at]
    arguments.barcodes = arguments.barcodes.split(",") if arguments.barcodes else ()
    arguments.aliases = [name.strip() for name in arguments.aliases.split(",")] if arguments.aliases else ()
    if arguments.readfish:
        arguments.read_classes = "readfish"
    settings = simulator_options.settings_from(vars(arguments))
    simulator = Simulator(settings, arguments.dir)
    for seconds, event in events:
        simulator.after(seconds, partial(event, simulator))
    with contextlib.ExitStack() as stack:
        # A shell starts its background jobs with SIGINT ignored, but scripts stop the simulator with it.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        stack.enter_context(simulator)
        with contextlib.suppress(KeyboardInterrupt):
            if simulator.warning:
                print(f"Warning: {simulator.warning}.", file=sys.stderr)
            origin = "replayed" if settings.replay else "synthetic"
            print(
                f"Sequencing {origin} {simulator.kit.name} reads on {settings.channels} channels; "
                f"connect with the variables in {arguments.dir / 'env'}",
                flush=True,
            )
            simulator.wait_until(lambda: settings.seconds and simulator.finished, math.inf)
    print(f"{simulator.records.reads.count} reads are in {arguments.dir / 'reads.tsv'}")
    for position in simulator.positions.values():
        if position.run_id:
            print(f"{position.name}'s run folder is {position.run_folder.path}")
    if slipped_seconds := simulator.clock.slipped_seconds:
        print(f"The machine was too busy: the clock slipped by {slipped_seconds:.1f} s", file=sys.stderr)
