"""`riser plot`: one read's signal, segments and probabilities."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from riser_models.errors import InputError
from riser_models.io.progress import progress_bar
from riser_tools.offline import options

if TYPE_CHECKING:
    from riser_models.signal_files import SignalRead
    from riser_tools.offline.units import Unit


def command(
    inputs: options.Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write: .png, .svg or .pdf.")],
    read_id: Annotated[str | None, typer.Option(help="The read to draw. By default, the first.")] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Also draw this target, and the live call.")
    ] = None,
    model: options.ModelName = None,
    preset: options.Preset = "careful",
    threshold: options.Threshold = None,
    chunk_seconds: options.ChunkSeconds = 1.0,
    seconds: Annotated[
        float, typer.Option(min=0.1, max=600, help="How many seconds of the read to draw.")
    ] = 15.0,
    kit: options.KitName = None,
) -> None:
    """Draw a read's signal with its segments, and its probabilities over time."""
    from dataclasses import replace

    from riser_models.bundle import default_bundle, load_bundle
    from riser_models.labels import as_in_signal_files
    from riser_tools.offline import pictures
    from riser_tools.offline.units import plan_units

    pictures.require_picture_name(output)
    read = _find(plan_units(inputs, kit), as_in_signal_files(read_id) if read_id else None)
    if read is None:
        raise InputError(f"no read {read_id} in {', '.join(map(str, inputs))}")
    assert read.kit is not None
    bundle = load_bundle(model) if model else default_bundle(read.kit)
    chosen = bundle.target(target, preset, threshold) if target else None
    start = replace(read, adc=read.adc[: round(seconds * read.sample_rate_hz)])
    pictures.save(pictures.draw_read(start, bundle, chosen, chunk_seconds), output)
    print(f"Drew read {read.read_id} in {output}", file=sys.stderr)


def _find(units: "Sequence[Unit]", read_id: str | None) -> "SignalRead | None":
    with progress_bar("Searching", sum(unit.read_count for unit in units)) as advance:
        for unit in units:
            # Only the unit that holds the read is worth decoding whole.
            if not read_id or any(read.read_id == read_id for read in unit.reads(max_samples=1)):
                return next(read for read in unit.reads() if read_id in (None, read.read_id))
            advance(unit.read_count)
    return None
