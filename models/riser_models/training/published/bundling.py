"""Finishes a folder as a bundle of one of the papers' networks, whether trained here or imported."""

from pathlib import Path

from riser_models.bundle import Bundle, seal_bundle
from riser_models.inference.architectures import deeplexicon, riser
from riser_models.manifest import Manifest, Stored
from riser_models.published import example
from riser_models.published.adapter import Segmenter
from riser_models.published.layers import ImageNetwork
from riser_models.published.riser_signal import Windowing
from riser_models.training.published.image_graph.lowering import export_image_network
from riser_models.training.published.riser_networks import Probabilities


def bundle_window_network(
    network: Probabilities, windowing: Windowing, manifest: Manifest, folder: Path
) -> Bundle:
    network.export(folder / riser.GRAPH_FILE, windowing.max_samples)
    return _seal(folder, manifest, "riser", windowing, windowing.search_samples)


def bundle_image_network(
    network: ImageNetwork, segmenter: Segmenter, manifest: Manifest, folder: Path
) -> Bundle:
    export_image_network(network, folder / deeplexicon.GRAPH_FILE)
    settings = deeplexicon.ImageSettings(image_size=network.image_size, segmenter=segmenter)
    return _seal(folder, manifest, "deeplexicon", settings, transcript_samples=4000)


def _seal(
    folder: Path, manifest: Manifest, architecture: str, settings: Stored, transcript_samples: int
) -> Bundle:
    manifest = manifest.model_copy(update={"architecture": architecture, "settings": settings.model_dump()})
    known_input = example.example_read(transcript_samples + 1)
    return seal_bundle(folder, manifest, known_input, example.OFFSET, example.SCALE)
