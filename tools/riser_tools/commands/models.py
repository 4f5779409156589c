"""`riser models`: what each model is, what it learnt from, and how far it can be trusted."""

from typing import Annotated

import typer


def command(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME|PATH]...", help="By default, the shipped models.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the manifests as a JSON list.")] = False,
) -> None:
    """Show models' cards: data and credits, measured figures, and the targets with no real evidence."""
    import json

    from riser_models.bundle import load_bundle, shipped_names
    from riser_models.bundle.card import card

    bundles = [load_bundle(name) for name in models or shipped_names()]
    for bundle in bundles:
        bundle.open_model(1)
    if as_json:
        print(json.dumps([bundle.manifest.model_dump(mode="json") for bundle in bundles], indent=2))
    else:
        print("\n".join(map(card, bundles)), end="")
