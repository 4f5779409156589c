"""`riser rebuild`: make a shipped model again from the public data."""

from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_models.io.outputs import whole_folder
from riser_models.io.progress import busy


def command(
    name: Annotated[str, typer.Argument(help="human-rna002, human-rna004 or no-mt-rna002.")],
    data: Annotated[Path, typer.Option(envvar="RISER_DATA", help="The folder of public data.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BUNDLE", help="The folder to make.")],
    work: Annotated[Path, typer.Option(help="Where training keeps its checkpoints.")] = Path(
        "build/training"
    ),
) -> None:
    """For developers: rebuild a shipped model, and refit the synthesiser in place."""
    from riser_models.recipes.shipped import rebuild
    from riser_models.recipes.stages import RECIPES

    stage = RECIPES.get(name)
    if stage is None:
        raise InputError(f"no recipe is named {name!r}; choose from {', '.join(RECIPES)}")
    with whole_folder(output) as folder, busy("Rebuilding"):
        rebuild(stage, data, work, folder)
    print(f"Wrote {output}. 'riser models {output}' shows its card.")
