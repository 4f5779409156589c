"""Make a model from another tool's published weights. TensorFlow is not needed.

'riser' takes RISER's networks, one for each class, named like mRNA_model_R9.4.1.pth.
'deeplexicon' takes DeePlexiCon's barcode network for RNA001 and RNA002, such as resnet20-final.h5.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.errors import InputError
from riser_models.inference.targets import has_real_evidence
from riser_models.io.progress import busy
from riser_tools.commands import options


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("tool", choices=("riser", "deeplexicon"), help="the tool that the weights come from")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="the weights")
    options.add_output(parser, "BUNDLE", "the model's folder, which must be new")
    parser.add_argument("--kit", help="for riser: RNA002 or RNA004, if the files' names do not say")
    parser.add_argument(
        "--target",
        action="append",
        default=[],
        metavar="NAME",
        help="for riser: a file's class, if its name does not say; give one for each file, in order",
    )


def run(arguments: Namespace) -> None:
    from riser_models.published.deeplexicon.importer import import_deeplexicon

    with busy("Importing"):
        if arguments.tool == "riser":
            from riser_models.published.riser.importer import import_riser

            bundle = import_riser(arguments.files, arguments.output, arguments.kit, arguments.target)
        elif len(arguments.files) > 1 or arguments.kit or arguments.target:
            raise InputError("'riser import deeplexicon' takes one file, and no --kit or --target")
        else:
            bundle = import_deeplexicon(arguments.files[0], arguments.output)
    manifest = bundle.manifest
    print(f"Wrote {bundle.folder}: {', '.join(manifest.classes)} on {manifest.kit}.")
    for source in manifest.trained_on:
        print(f"  {source}")
    if unvalidated := [name for name in manifest.classes if not has_real_evidence(manifest, name)]:
        print(
            f"There is no evidence from real {manifest.kit} reads for {', '.join(unvalidated)}. "
            "Run `riser evaluate` on a pilot run before ejecting with it."
        )
