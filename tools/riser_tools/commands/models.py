"""Show models' cards: data and credits, measured figures, and the targets never tested on real reads."""

import json
from argparse import ArgumentParser, Namespace

from riser_models.bundle import load_bundle, shipped_names
from riser_models.bundle.card import card


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="*", metavar="NAME|PATH", help="default: the shipped models")
    parser.add_argument("--json", action="store_true", help="print the manifests as a JSON list")


def run(arguments: Namespace) -> None:
    bundles = [load_bundle(name) for name in arguments.models or shipped_names()]
    for bundle in bundles:
        bundle.open_model(1)  # Refuses a bundle whose networks are damaged.
    if arguments.json:
        print(json.dumps([bundle.manifest.model_dump(mode="json") for bundle in bundles], indent=2))
    else:
        print("\n".join(map(card, bundles)), end="")
