"""Make a shipped model again, from the public data or from synthetic reads.

Without --start-from, rebuilding a class model also refits the synthesiser's files in place.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.bundle import load_bundle
from riser_models.errors import InputError
from riser_models.io.outputs import whole_folder
from riser_models.io.progress import busy
from riser_tools.commands import options


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="one of the models that 'riser models' shows")
    options.add_output(parser, "BUNDLE", "the model's folder, which must be new")
    options.add_data(parser)
    parser.add_argument(
        "--start-from",
        metavar="NAME|PATH",
        help="keep this class model's adapter detector, and start from its layers",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default="build/training",
        metavar="DIR",
        help="checkpoints (default: %(default)s)",
    )


def run(arguments: Namespace) -> None:
    from riser_models.recipes import real_barcodes, shipped, synthetic_barcodes

    name = arguments.name.lower()
    names = (*shipped.NAMES, real_barcodes.NAME, *synthetic_barcodes.KIT_OF_NAME)
    if name not in names:
        raise InputError(f"no recipe is named {arguments.name!r}; choose from {', '.join(names)}")
    if arguments.start_from and name not in shipped.NAMES:
        raise InputError("--start-from is for class models")
    if arguments.data is None and name not in synthetic_barcodes.KIT_OF_NAME:
        raise InputError("this needs real reads: set RISER_DATA or --data, as docs/data.md describes")
    start_from = load_bundle(arguments.start_from) if arguments.start_from else None
    with whole_folder(arguments.output) as folder, busy("Rebuilding"):
        if name in shipped.NAMES:
            shipped.rebuild(name, arguments.data, arguments.work, folder, start_from)
        elif name == real_barcodes.NAME:
            real_barcodes.rebuild_real_barcodes(arguments.data, folder)
        else:
            synthetic_barcodes.rebuild_synthetic_barcodes(name, folder)
    print(f"Wrote {arguments.output}. 'riser models {arguments.output}' shows its card.")
