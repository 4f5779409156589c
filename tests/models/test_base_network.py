import itertools
import shutil

import numpy as np
import pytest
import torch

from riser_models.errors import InputError
from riser_models.inference.base_frames import LEVEL_BINS, frames_of
from riser_models.inference.base_network import (
    CONTEXTS,
    GRAPH_FILE,
    MANIFEST_FILE,
    STAY,
    open_base_network,
    shipped_folder,
)
from riser_models.kits import KITS, RNA002, RNA004
from riser_models.recipes.base_network_card import log_ratio, synthetic_pieces
from riser_models.recipes.base_networks import RECIPES
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.pore import Pore
from riser_models.training.base_network.examples import synthetic_examples
from riser_models.training.base_network.export import export
from riser_models.training.base_network.loss import NO_BASES, UNKNOWN, log_ratio_and_gradient
from riser_models.training.base_network.network import Network, Shape
from riser_models.training.base_network.train import BATCH_READS, batch_of, train

each_kit = pytest.mark.parametrize("kit", KITS, ids=lambda kit: kit.name)
SCALE = 0.125


def adc_of(signal_pa):
    return np.rint(signal_pa / SCALE).astype(np.int16)


@each_kit
@pytest.mark.parametrize("seed", range(3))
def test_frames_do_not_depend_on_chunk_cuts_batch_mates_or_a_slots_earlier_read(kit, seed):
    rng, network = np.random.default_rng(seed), open_base_network(kit, 8)
    reads = [adc_of(read.signal_pa[:12_000]) for read in SyntheticLibrary(kit, seed, {"mRNA": 1}).draw(4)]
    reads += [rng.integers(-32768, 32767, 3000, dtype=np.int16), np.full(3000, 700, np.int16)]
    offsets, scales = rng.normal(0, 9, 6).astype(np.float32), rng.uniform(0.11, 0.14, 6).astype(np.float32)
    whole = [network.probabilities_of(*read) for read in zip(reads, offsets, scales, strict=True)]

    slots = rng.permutation(6)
    network.begin(slots, offsets, scales)
    found = [[] for _ in reads]
    while any(map(len, reads)):
        batch = rng.permutation(6)[: rng.integers(7)]
        sizes = rng.choice([0, 1, 2, 7, 40, 333, 1600], len(batch))
        frames, counts = network.step(slots[batch], [reads[i][:n] for i, n in zip(batch, sizes, strict=True)])
        for index, size, end, count in zip(batch, sizes, counts.cumsum(), counts, strict=True):
            reads[index] = reads[index][size:]
            found[index].append(frames[end - count : end])
    for pieces, expected in zip(found, whole, strict=True):
        assert len(expected) > 40 and expected.shape[1:] == (CONTEXTS, 5)
        assert np.array_equal(np.concatenate(pieces), expected)
        assert np.allclose(expected.sum(axis=2), 1)


@each_kit
@pytest.mark.parametrize("gain", [0.9, 1, 1.2])
def test_a_second_of_synthetic_signal_matches_its_own_sequence_and_no_other(kit, gain):
    network, right, wrong = open_base_network(kit, 1), [], []
    for signal_pa, bases in synthetic_pieces(kit, 12):
        frames = network.probabilities_of(adc_of(signal_pa[: kit.sample_rate_hz]), 0, gain * SCALE)
        right.append(log_ratio(frames, bases))
        wrong.append(log_ratio(frames, bases[::-1]))
    assert np.median(right) > 20 and max(wrong) < 6


@each_kit
def test_a_tail_gives_almost_no_bases(kit):
    network, bases_per_second = open_base_network(kit, 1), []
    for read in SyntheticLibrary(kit, 0, {"mRNA": 1}).draw(30):
        if len(tail := read.signal_pa[read.tail_start : read.tail_end]) > 1000:
            frames = network.probabilities_of(adc_of(tail), 0, SCALE)
            bases_per_second.append(
                (1 - frames[..., STAY]).mean(axis=1).sum() * kit.sample_rate_hz / len(tail)
            )
    assert np.median(bases_per_second) < 0.05 * kit.bases_per_second


@each_kit
def test_the_adapter_does_not_bias_the_gain_of_the_transcript_after_it(kit):
    framing, gaps = RECIPES[kit].framing, []
    for read in SyntheticLibrary(kit, 0, {"mRNA": 1}).draw(30):
        signal_pa = read.signal_pa[: read.tail_end + kit.sample_rate_hz // 2]
        levels = [
            frames_of(signal_pa[start:], framing)[0][-30:, LEVEL_BINS].mean() for start in (0, read.tail_end)
        ]
        gaps.append(levels[0] / levels[1] - 1)
    assert abs(np.median(gaps)) < 0.04


def test_a_damaged_or_mismatched_network_is_refused(tmp_path):
    folder = shutil.copytree(shipped_folder(RNA004), tmp_path / "network")
    with pytest.raises(InputError, match="is for RNA004, not RNA002"):
        open_base_network(RNA002, 1, folder)

    manifest = (folder / MANIFEST_FILE).read_text()
    (folder / MANIFEST_FILE).write_text(manifest.replace('"logit_zero": 1', '"logit_zero": '))
    with pytest.raises(InputError, match="fails its known-answer check"):
        open_base_network(RNA004, 1, folder)

    (folder / GRAPH_FILE).write_bytes((folder / GRAPH_FILE).read_bytes()[:-1])
    with pytest.raises(InputError, match=r"network\.onnx does not match its checksum"):
        open_base_network(RNA004, 1, folder)


def sum_over_every_path(logits, contexts, bases, positions, margin):
    probabilities = torch.cat([logits, torch.zeros(*logits.shape[:2], 1)], dim=2).softmax(dim=2)
    frames, total = np.flatnonzero(positions >= 0), 0
    starts = range(positions[frames[0]] - margin, positions[frames[0]] + margin + 1)
    for state, *moves in itertools.product(starts, *[(0, 1)] * len(frames)):
        weight = 1 / len(starts)
        for frame, move in zip(frames, moves, strict=True):
            if state < 0 or abs(state + move - positions[frame]) > margin:
                break
            outcomes = probabilities[frame, contexts[state]]
            weight = weight * (4 * outcomes[bases[state]] if move else outcomes[STAY])
            state += move
        else:
            total = total + weight
    return total.log()


@pytest.mark.parametrize("seed", range(4))
def test_the_loss_and_its_gradient_equal_a_sum_over_every_path(seed):
    rng, margin = np.random.default_rng(seed), 1 + seed % 2
    logits = torch.tensor(rng.normal(0, 2, (8, 4, 4)), dtype=torch.float32, requires_grad=True)
    contexts, bases = rng.integers(4, size=(2, 12))
    positions = np.array([UNKNOWN, *(1 + rng.integers(2, size=6).cumsum()), UNKNOWN])
    expected = sum_over_every_path(logits, contexts, bases, positions, margin)
    (-expected).backward()

    gradient = np.zeros(logits.shape, np.float32)
    found = log_ratio_and_gradient(logits.detach().numpy(), contexts, bases, positions, margin, gradient)
    assert found == pytest.approx(expected.item(), abs=1e-4)
    assert np.allclose(gradient, logits.grad, atol=1e-4)


def test_frames_without_bases_are_trained_to_stay_in_every_context():
    logits, gradient = np.zeros((2, 256, CONTEXTS, 4), np.float32)
    sequence, positions = np.random.default_rng(0).integers(4, size=300), np.full(256, NO_BASES)
    assert log_ratio_and_gradient(logits, sequence, sequence, positions, 1, gradient) == pytest.approx(
        256 * np.log(0.2)
    )
    assert (gradient.sum(axis=0) > 0).mean() > 0.9


def test_training_lowers_the_loss_and_the_export_computes_the_same(tmp_path):
    torch.manual_seed(0)
    framing, network = RECIPES[RNA004].framing, Network(Shape(16, (1, 2), (True, False), 2, 8))
    examples = synthetic_examples(RNA004, Pore.of(RNA004), 4000, np.random.default_rng(0))
    typical = list(itertools.islice(examples, BATCH_READS))
    batch = batch_of(typical, framing, network.shape)

    def nats():
        logits = network(batch.features).detach().contiguous().numpy()
        return sum(
            log_ratio_and_gradient(rows, *target, 4, np.zeros_like(rows))
            for rows, target in zip(logits, batch.targets, strict=True)
        )

    before, reports = nats(), []
    train(network, framing, examples, 1.5, lambda done, _: reports.append(done))
    assert nats() > before + 100 and reports[-1] == 1

    export(network, framing, RNA004, typical, tmp_path)
    found = open_base_network(RNA004, 1, tmp_path).probabilities_of(adc_of(typical[0].signal_pa), 0, SCALE)
    logits = network(batch.features)[0, : len(found)].detach()
    expected = torch.nn.functional.pad(logits, (0, 1)).softmax(dim=2).numpy()
    assert np.abs(found - expected).mean() < 0.2 * np.abs(found[2:] - expected[:-2]).mean()
