"""`riser classify`: the call that the live daemon would make, for each read of some files."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from riser_tools.offline import options


def command(
    inputs: options.Inputs,
    target: Annotated[list[str], typer.Option(metavar="NAME...", help="The classes that are on target.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.tsv", help="The table to write.")],
    model: options.ModelName = None,
    preset: options.Preset = "careful",
    threshold: options.Threshold = None,
    eject_other: Annotated[
        bool, typer.Option("--eject-other", help="Let RNA unlike any known class be called off target.")
    ] = False,
    chunk_seconds: options.ChunkSeconds = 1.0,
    full_window: Annotated[
        bool, typer.Option("--full-window", help="Never stop early: report the model's last word.")
    ] = False,
    kit: options.KitName = None,
    threads: options.Threads = 1,
) -> None:
    """Call each read of signal files as the live daemon would. If interrupted, run it again to resume."""
    options.use_one_thread()
    from riser_models.bundle import load_bundle
    from riser_tools.offline.classification import Classification
    from riser_tools.offline.units import plan_units

    bundle = load_bundle(model) if model else None
    units = plan_units(inputs, kit)
    options.require_not_input(output, (part.path for unit in units for part in unit.parts))
    job = Classification(bundle, target, preset, threshold, not eject_other, chunk_seconds, full_window)
    counts = job.write(units, output, threads)
    shares = ", ".join(f"{count:,} {call}" for call, count in counts.items())
    print(f"{counts.total():,} reads: {shares}", file=sys.stderr)
