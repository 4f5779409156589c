"""`riser demo`: the real daemon enriches a simulated flow cell."""

from pathlib import Path
from typing import Annotated

import typer

from riser_models.io.outputs import require_free


def command(
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="How long to sequence.")] = 50,
    channels: Annotated[int, typer.Option(min=3, max=3000, help="Channels of the flow cell.")] = 512,
    kit: Annotated[str, typer.Option(help="RNA002 or RNA004.")] = "RNA002",
    directory: Annotated[
        Path | None, typer.Option("--dir", help="Keep the journal, the log and the simulator's record here.")
    ] = None,
) -> None:
    """Watch the real daemon enrich a simulated flow cell, in about a minute. The signal is synthetic."""
    from riser_tools.demonstration import demonstrate

    if directory:
        require_free(directory)
    demonstrate(seconds, channels, kit, directory)
