"""Makes a bundle of DeePlexiCon's released Keras file, or of one that its training command wrote."""

from pathlib import Path

from riser_models.bundle import Bundle, load_bundle
from riser_models.inference.manifest import Manifest, Validation
from riser_models.io.outputs import whole_folder
from riser_models.kits import RNA002
from riser_models.published.deeplexicon.keras import read_keras_network
from riser_models.published.deeplexicon.networks import ImageNetwork, bundle_image_network

RELEASED_STEM = "resnet20-final"
RELEASED_BARCODES = 4
# DeePlexiCon's threshold is 0.5. A bundle's must be above that, so that two barcodes cannot both reach it.
PUBLISHED_THRESHOLD = 0.500001
CAREFUL_THRESHOLD = 0.99
PAPER = "Molecular barcoding of native RNAs using nanopore sequencing and deep learning"


def import_deeplexicon(file: Path, output: Path) -> Bundle:
    return import_network(read_keras_network(file), file.name, output)


def import_network(network: ImageNetwork, file_name: str, output: Path) -> Bundle:
    """Only a file with the released one's name and four barcodes is credited with the paper's results."""
    classes = tuple(f"bc_{number}" for number in range(1, network.class_count + 1))
    released = file_name.lower().startswith(RELEASED_STEM) and len(classes) == RELEASED_BARCODES
    manifest = Manifest(
        name=output.resolve().name,
        task="barcode",
        kit=RNA002.name,
        sample_rate_hz=RNA002.sample_rate_hz,
        organism="any",
        architecture="deeplexicon",
        classes=classes,
        targets={name: (name,) for name in classes},
        default_thresholds={"careful": CAREFUL_THRESHOLD, "balanced": PUBLISHED_THRESHOLD},
        trained_on=(
            f"{file_name}: "
            + ("real RNA001 and RNA002 reads, by DeePlexiCon's authors" if released else "unknown reads"),
        ),
        validation=tuple(_published_evidence(name) for name in classes if released),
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
