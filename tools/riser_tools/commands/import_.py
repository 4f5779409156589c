"""`riser import`: other tools' published weights, as bundles."""

from pathlib import Path
from typing import Annotated

import typer

from riser_models.bundle import Bundle
from riser_models.inference.targets import has_real_evidence
from riser_models.io.progress import busy
from riser_tools.list_options import CommandWithLists

command = typer.Typer(
    help="Turn RISER's or DeePlexiCon's published weights into a bundle.", no_args_is_help=True
)
Output = Annotated[Path, typer.Option("--output", "-o", metavar="BUNDLE", help="The new folder to write.")]


@command.command(cls=CommandWithLists, short_help="RISER's networks, for RNA classes.")
def riser(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE.pth...", help="Weights, named like mRNA_model_RNA002_R9.4.1.pth."),
    ],
    output: Output,
    kit: Annotated[str | None, typer.Option(help="RNA002 or RNA004, if the files' names do not say.")] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A file's class, if its name does not say. Give one for each file, in order."
        ),
    ] = None,
) -> None:
    """Import RISER's networks, one for each class, with RISER's own preprocessing and rule."""
    from riser_models.importers.riser import import_riser

    with busy("Importing"):
        bundle = import_riser(files, output, kit, target or ())
    _describe(bundle)


@command.command(cls=CommandWithLists, short_help="DeePlexiCon's network, for barcodes.")
def deeplexicon(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.h5", help="A whole Keras 2 model, such as resnet20-final.h5.")
    ],
    output: Output,
) -> None:
    """Import DeePlexiCon's barcode network, for RNA001 and RNA002. TensorFlow is not needed."""
    from riser_models.importers.deeplexicon import import_deeplexicon

    with busy("Importing"):
        bundle = import_deeplexicon(file, output)
    _describe(bundle)


def _describe(bundle: Bundle) -> None:
    manifest = bundle.manifest
    print(f"Wrote {bundle.folder}: {', '.join(manifest.leaves)} on {manifest.kit}.")
    for source in manifest.trained_on:
        print(f"  {source}")
    if unproven := [leaf for leaf in manifest.leaves if not has_real_evidence(manifest, leaf)]:
        print(
            f"There is no evidence from real {manifest.kit} reads for {', '.join(unproven)}. "
            "Run `riser evaluate` on a pilot run before ejecting with it."
        )
