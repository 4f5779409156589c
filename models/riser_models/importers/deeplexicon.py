"""DeePlexiCon's released Keras file, or one that its own training command wrote."""

from pathlib import Path

from riser_models.bundle import Bundle, load_bundle
from riser_models.importers.keras import read_keras_network
from riser_models.io.outputs import whole_folder
from riser_models.kits import RNA002
from riser_models.manifest import Manifest, Validation
from riser_models.published.layers import ImageNetwork
from riser_models.training.published.bundling import bundle_image_network

RELEASED_STEM = "resnet20-final"
RELEASED_BARCODES = 4
# DeePlexiCon's own threshold is one half. A bundle's must be above that, so that two calls cannot both pass.
OWN_THRESHOLD = 0.500001
CAREFUL_THRESHOLD = 0.99
PAPER = "Molecular barcoding of native RNAs using nanopore sequencing and deep learning"


def import_deeplexicon(file: Path, output: Path) -> Bundle:
    return import_network(read_keras_network(file), file.name, output)


def import_network(network: ImageNetwork, file_name: str, output: Path) -> Bundle:
    leaves = tuple(f"bc_{number}" for number in range(1, len(network.head.bias) + 1))
    released = file_name.lower().startswith(RELEASED_STEM) and len(leaves) == RELEASED_BARCODES
    manifest = Manifest(
        name=output.resolve().name,
        task="barcode",
        kit=RNA002.name,
        sample_rate_hz=RNA002.sample_rate_hz,
        organism="any",
        architecture="deeplexicon",
        leaves=leaves,
        targets={leaf: (leaf,) for leaf in leaves},
        default_thresholds={"careful": CAREFUL_THRESHOLD, "balanced": OWN_THRESHOLD},
        trained_on=(
            f"{file_name}: "
            + ("real RNA001 and RNA002 reads, by DeePlexiCon's authors" if released else "unknown reads"),
        ),
        validation=tuple(_published_evidence(leaf) for leaf in leaves if released),
    )
    with whole_folder(output) as folder:
        bundle_image_network(network, "b_roll", manifest, folder)
    return load_bundle(output)


def _published_evidence(barcode: str) -> Validation:
    return Validation(
        target=barcode,
        signal="real",
        source=f"published for the file of this name, over all barcodes, in '{PAPER}'; not measured here",
        target_reads=0,
        other_reads=0,
        figures={"accuracy": 0.951, "recovery": 0.93},
    )
