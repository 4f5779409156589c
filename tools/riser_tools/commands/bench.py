"""Measure speed and memory, to size a machine. It needs Linux, and two cores with nothing else to do."""

import importlib
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.errors import InputError
from riser_tools.bench.harness import Workbench, compile_packages
from riser_tools.commands import options

# The simulator runs in this process, so `live` comes before anything fills it with reads or with torch.
USUAL_SECTIONS = ("live", "cores", "classifying")
SECTIONS = (*USUAL_SECTIONS, "balancing")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all but the last)"
    )
    options.add_data(parser)
    parser.add_argument("--quick", action="store_true", help="only check that it runs, on tiny inputs")


def run(arguments: Namespace) -> None:
    if unknown := set(arguments.sections) - set(SECTIONS):
        raise InputError(f"unknown section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if sys.platform != "linux":
        raise InputError("the benchmarks measure processes through /proc, so they need Linux")
    compile_packages()
    _print_row("What", "Figure", "Baseline", "Result", "Goal")
    _print_row(*["---"] * 5)
    failed = []
    with tempfile.TemporaryDirectory(prefix="riser-") as scratch:
        bench = Workbench(Path(scratch), arguments.data, arguments.quick)
        for section in arguments.sections or USUAL_SECTIONS:
            try:
                for row in importlib.import_module(f"riser_tools.bench.{section}").rows(bench):
                    goal = "not judged" if arguments.quick else row.goal + ", **missed**" * (not row.met)
                    _print_row(row.what, row.figure, row.baseline, row.result, goal)
            except Exception as error:  # An idle machine is hard to come by, so the rest still runs.
                failed.append(section)
                _print_row(f"The rest of `{section}`", "", "", "**failed**", "")
                print(f"{section} failed: {type(error).__name__}: {error}", file=sys.stderr)
    if failed:
        raise ChildProcessError(f"the table is incomplete, because of {', '.join(failed)}")


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
