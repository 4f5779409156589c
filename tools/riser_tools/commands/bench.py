"""`riser bench`: speed and memory, each beside a baseline from the same run."""

import importlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError

# The simulator runs in this process, so `live` comes before anything fills it with reads or with torch.
USUAL = ("live", "monitoring", "classifying", "cores", "networks", "growth")
SECTIONS = (*USUAL, "balancing")


def command(
    sections: Annotated[
        list[str] | None, typer.Argument(help=f"Any of: {', '.join(SECTIONS)}. By default, all but the last.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(envvar="RISER_DATA", help="The folder of public data, for real reads.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only check that it runs, at sizes too small to mean anything.")
    ] = False,
) -> None:
    """Measure speed and memory, in about 15 minutes. It needs Linux, and two cores with nothing to do."""
    from riser_tools.bench.harness import Workbench, compile_packages

    if unknown := set(sections or ()) - set(SECTIONS):
        raise InputError(f"unknown section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if sys.platform != "linux":
        raise InputError("the benchmarks measure processes through /proc, so they need Linux")
    compile_packages()
    _print_row("What", "Figure", "Baseline", "Result", "Goal")
    _print_row(*["---"] * 5)
    failed = []
    with tempfile.TemporaryDirectory(prefix="riser-") as scratch:
        bench = Workbench(Path(scratch), data, quick)
        for section in sections or USUAL:
            started = time.monotonic()
            try:
                for row in importlib.import_module(f"riser_tools.bench.{section}").rows(bench):
                    goal = "not judged" if quick else row.goal + ", **missed**" * (not row.met)
                    _print_row(row.what, row.figure, row.baseline, row.result, goal)
            except Exception as error:  # An idle machine is hard to come by, so the rest still runs.
                failed.append(section)
                _print_row(f"The rest of `{section}`", "", "", "**failed**", "")
                print(f"{section} failed: {type(error).__name__}: {error}", file=sys.stderr)
            print(f"({section} took {time.monotonic() - started:.0f} s)", file=sys.stderr)
    if failed:
        raise ChildProcessError(f"the table is incomplete, because of {', '.join(failed)}")


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
