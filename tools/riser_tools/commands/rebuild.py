"""Make a shipped model again from the public data. It also refits the synthesiser's files in place."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import whole_folder
from riser_models.io.progress import busy
from riser_tools.commands import options


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="human-rna002, human-rna004 or no-mt-rna002")
    options.add_output(parser, "BUNDLE", "the model's folder, which must be new")
    options.add_data(parser)
    parser.add_argument(
        "--work",
        type=Path,
        default="build/training",
        metavar="DIR",
        help="checkpoints (default: %(default)s)",
    )


def run(arguments: Namespace) -> None:
    from riser_models.recipes.shipped import rebuild
    from riser_models.recipes.stages import RECIPES

    if arguments.name not in RECIPES:
        raise InputError(f"no recipe is named {arguments.name!r}; choose from {', '.join(RECIPES)}")
    if arguments.data is None:
        raise InputError("this needs real reads: set RISER_DATA or --data, as docs/data.md describes")
    with whole_folder(arguments.output) as folder, busy("Rebuilding"):
        rebuild(RECIPES[arguments.name], arguments.data, arguments.work, folder)
    print(f"Wrote {arguments.output}. 'riser models {arguments.output}' shows its card.")
