"""Arguments that several commands share. Nothing here loads numpy, so `use_one_thread` can come first."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError

Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="POD5, FAST5, SLOW5 or BLOW5 files, or folders of them."),
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="NAME|PATH",
        help="A model's name or folder. By default, the one shipped for the kit.",
    ),
]
KitName = Annotated[str | None, typer.Option("--kit", help="RNA002 or RNA004, for files that name no kit.")]
ChunkSeconds = Annotated[float, typer.Option(help="The length of the chunks that MinKNOW would send.")]
Preset = Annotated[
    str, typer.Option(help="'careful' protects wanted reads; 'balanced' weighs both errors alike.")
]
Threshold = Annotated[
    float | None, typer.Option(help="The probability at which to call a read, instead of a preset.")
]
Threads = Annotated[int, typer.Option(min=1, help="The number of cores to use.")]


def use_one_thread() -> None:
    """Stop numpy's BLAS from starting a spinning thread on each core. Work is spread by process instead."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def require_not_input(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input; name another file to write")
