"""Imported bundles against loops that take one read at a time through PyTorch.

Both sides share the preprocessing and have the same random weights, so the ratio is that of the networks.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.importers import baselines
from riser_models.importers.deeplexicon import RELEASED_BARCODES, import_network
from riser_models.importers.riser import import_riser
from riser_models.inference.architectures.deeplexicon import open_for_whole_reads
from riser_models.kits import RNA002
from riser_models.playback import Player
from riser_models.published.layers import CHANNELS, WIDTH, Convolution, ImageNetwork, Normalisation
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of
from riser_models.training.published.image_networks import POOL, TorchImageNetwork, resnet_v2
from riser_tools.bench.timing import Costs, best_seconds

IMAGE_SIZE = 224
ROUNDS = 3


def random_resnet(axis: int = CHANNELS, image_size: int = IMAGE_SIZE) -> ImageNetwork:
    """ResNet-20. With `WIDTH`, it is normalised and pooled as DeePlexiCon's training code does."""
    network = resnet_v2(20, RELEASED_BARCODES, image_size)
    if axis == CHANNELS:
        return network
    sizes, layers = [image_size], []
    for layer in network.layers:
        sizes.append(sizes[layer.source] // (layer.stride if isinstance(layer, Convolution) else 1))
        if isinstance(layer, Normalisation):
            ones, zeros = np.ones(sizes[-1], np.float32), np.zeros(sizes[-1], np.float32)
            layer = Normalisation(layer.source, WIDTH, ones, zeros, zeros, ones, layer.epsilon)
        layers.append(layer)
    weight = network.head.weight.reshape(RELEASED_BARCODES, -1, sizes[-1] // POOL, sizes[-1])
    return ImageNetwork(image_size, tuple(layers), replace(network.head, pool=(POOL, POOL, 1), weight=weight))


def compare_riser(reads: Sequence[SignalRead]) -> Costs:
    """On RNA002 reads, with one class and chunks of a second. 64 reads take about ten seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        weights = Path(scratch, "random.pth")
        network = baselines.saved_random_cnn(weights)
        bundle = import_riser([weights], Path(scratch, "bundle"), RNA002.name, ["target"])
        player, rule = Player(bundle), bundle.target(["target"]).rule
    return _compare(lambda read: baselines.riser_loop(network, read), lambda: player.play(reads, rule), reads)


def compare_deeplexicon(reads: Sequence[SignalRead], network: ImageNetwork) -> Costs:
    """On whole RNA002 reads, with B_roll. 16 reads take about six seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        model = open_for_whole_reads(import_network(network, "random", Path(scratch, "bundle")), len(reads))
    slots, plain, size = np.arange(len(reads)), TorchImageNetwork(network).eval(), network.image_size
    offset, scale = calibrations_of(reads)

    def through_bundle() -> None:
        model.begin(slots, offset, scale)
        model.step(slots, [read.adc for read in reads])

    return _compare(lambda read: baselines.deeplexicon_loop(plain, read, size), through_bundle, reads)


def _compare(
    loop: Callable[[SignalRead], object], through_bundle: Callable[[], object], reads: Sequence[SignalRead]
) -> Costs:
    with baselines.inference_on_one_thread():
        baseline, measured = best_seconds(lambda: list(map(loop, reads)), through_bundle, rounds=ROUNDS)
    return Costs(baseline / len(reads), measured / len(reads))
