"""`riser demux`: the barcode of each read of some files."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_tools.offline import options

FORMATS = ("riser", "deeplexicon")


def command(
    inputs: options.Inputs,
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="A barcode model, from 'riser train' or 'riser import'.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.tsv", help="The table to write.")],
    preset: Annotated[
        str, typer.Option(help="'accuracy' makes fewer wrong calls; 'recovery' calls more reads.")
    ] = "accuracy",
    threshold: options.Threshold = None,
    table_format: Annotated[
        str, typer.Option("--format", help="'riser', or 'deeplexicon' for that tool's columns.")
    ] = "riser",
    kit: options.KitName = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="The number of cores to use, if not all.")
    ] = None,
) -> None:
    """Call the barcode of each read of signal files.

    If interrupted, run it again to resume.
    """
    options.use_one_thread()
    from riser_models.bundle import load_bundle
    from riser_models.inference.barcodes import barcode_rule
    from riser_tools.offline.demultiplexing import Demultiplexing
    from riser_tools.offline.units import plan_units

    if table_format.lower() not in FORMATS:
        raise InputError(f"unknown format {table_format!r}; choose from {', '.join(FORMATS)}")
    bundle = load_bundle(model)
    barcode_rule(bundle.manifest, preset, threshold)  # Refuse before opening what may be thousands of files.
    units = plan_units(inputs, kit)
    options.require_not_input(output, (part.path for unit in units for part in unit.parts))
    job = Demultiplexing(bundle, preset, threshold, table_format.lower() == "deeplexicon")
    counts = job.write(units, output, threads or _usable_cores())
    shares = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    print(f"{counts.total():,} reads: {shares}", file=sys.stderr)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
