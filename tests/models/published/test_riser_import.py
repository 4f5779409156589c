import os
import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional

from riser_models.bundle import load_bundle
from riser_models.inference.calling import Call
from riser_models.kits import RNA002
from riser_models.playback import Player
from riser_models.published.example import OFFSET, SCALE, example_read
from riser_models.signal_files import SignalRead
from riser_tools.cli import main
from tests.models.published import plain_readings

WIDTHS = (1, 20, 30, 45, 67, 100, 150, 225, 337, 505, 757, 1135, 1702)
CHUNK = 3012


def random_state(seed, lean=0.0):
    generator = torch.Generator().manual_seed(seed)
    state = {}
    for layer, (before, after) in enumerate(pairwise(WIDTHS)):
        state[f"layers.{layer}.0.weight"] = (
            (torch.rand(after, before, 3, generator=generator) - 0.5) * 2.6 / before**0.5
        )
        state[f"layers.{layer}.0.bias"] = torch.randn(after, generator=generator) / 10
    state["classifier.2.weight"] = torch.randn(2, WIDTHS[-1], generator=generator) / 200
    state["classifier.2.bias"] = torch.tensor([0.0, lean])
    return state


def plain_probability(state, window):
    features = torch.tensor(window)[None, None]
    for layer in range(12):
        weight, bias = state[f"layers.{layer}.0.weight"], state[f"layers.{layer}.0.bias"]
        features = functional.max_pool1d(functional.conv1d(features, weight, bias, padding="same").relu(), 2)
    logits = functional.linear(features.mean(2), state["classifier.2.weight"], state["classifier.2.bias"])
    return logits.softmax(1)[0, 1].item()


def import_riser(*arguments):
    return main(["import", "riser", *map(str, arguments)])


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """An unsure mRNA network, in torch's older file format, and an mtRNA one that always says no."""
    folder = tmp_path_factory.mktemp("riser")
    states = [random_state(1), random_state(2, lean=-8.0)]
    files = [folder / f"{name}_model_R9.4.1.pth" for name in ("mRNA", "mtRNA")]
    torch.save(states[0], files[0], _use_new_zipfile_serialization=False)
    torch.save(states[1], files[1])
    assert import_riser(*files, "-o", folder / "bundle") == 0
    return states, files, load_bundle(folder / "bundle")


def test_every_look_equals_a_plain_pytorch_reading(released):
    states, _, bundle = released
    signals = [example_read(seed=1), example_read(seed=2)[700:], example_read(19_000, seed=3)[9000:]]
    model, slots = bundle.open_model(8), np.array([5, 0, 3])
    model.begin(slots, np.full(3, OFFSET), np.full(3, SCALE))
    answers = []
    for seen in range(CHUNK, 9 * CHUNK, CHUNK):
        going = [(slot, adc) for slot, adc in zip(slots, signals, strict=True) if not model.exhausted[slot]]
        windows = {slot: plain_readings.riser_window(adc[:seen].tolist()) for slot, adc in going}
        evidence = model.step(np.array(list(windows), int), [adc[seen - CHUNK : seen] for _, adc in going])
        assert evidence.slots.tolist() == [slot for slot, window in windows.items() if window]
        for slot, probabilities in zip(evidence.slots, evidence.probabilities, strict=True):
            expected = [plain_probability(state, windows[slot]) for state in states]
            np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-4)
            answers.append(expected[0])
    assert np.ptp(answers) > 0.01
    assert model.exhausted[slots].all()
    assert model.tail_end[slots].tolist() == [9000, 8000, -1]


def test_off_target_needs_every_network_to_agree(released):
    states, _, bundle = released
    reads = [SignalRead(str(n), 1, 0, RNA002, CHUNK, OFFSET, SCALE, example_read(seed=n)) for n in range(9)]
    player = Player(bundle)
    alone = player.play(reads, bundle.target(["mtRNA"]).rule)
    assert {(read.call, read.decided_at_sample) for read in alone} == {(Call.OFF_TARGET, 5 * CHUNK)}
    both = bundle.target(["mtRNA", "mRNA"])
    assert (both.rule.on_threshold, both.rule.off_threshold, both.unvalidated) == (0.9, 0.9, ())
    together = player.play(reads, both.rule)
    assert {read.call for read in together} == {Call.UNDECIDED}
    last_window = plain_readings.riser_window(reads[8].adc.tolist())
    assert together[8].probability == pytest.approx(plain_probability(states[0], last_window), abs=1e-4)


def test_an_rna004_file_has_no_evidence(released, tmp_path, capsys):
    os.link(released[1][1], copy := tmp_path / "globin_model_RNA004_RP4.pth")
    assert import_riser(copy, "-o", tmp_path / "bundle") == 0
    assert "no evidence from real RNA004 reads for globin" in capsys.readouterr().out
    bundle = load_bundle(tmp_path / "bundle")
    assert bundle.target(["globin"]).unvalidated == ("globin",)
    assert bundle.manifest.settings["max_samples"] == 8615


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_code_in_a_file_is_never_run(tmp_path, capsys, save):
    save({"layers.0.0.weight": Trap(str(tmp_path / "ran"))}, file := tmp_path / "mRNA_model_RNA002.pth")
    assert import_riser(file, "-o", tmp_path / "bundle") == 1
    assert "never run" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("names", "options", "content", "message"),
    [
        (["mRNA_model_RNA002.pth"], [], b"", "truncated"),
        (["mRNA_model_RNA002.pth"], [], b"<!DOCTYPE html>", "web page"),
        (["mRNA_model_RNA002.pth"], [], [1, 2], "holds a list"),
        (["mRNA_model_RNA002.pth"], [], {"layers.0.0.weight": torch.ones(3)}, "of shape (20, 1, 3)"),
        (["mRNA_model_RNA002.pth"], [], {"layers.0.0.weight": torch.ones(20, 1, 3) / 0}, "not numbers"),
        (["mine.pth"], [], b"", "give --kit"),
        (["mine.pth"], ["--kit", "rna002"], b"", "give --target"),
        (["mine.pth"], ["--kit", "LSK114"], b"", "unknown kit"),
        (["mine.pth"], ["--kit", "rna002", "--target", "none"], b"", "cannot name a class"),
        (["mine.pth"], ["--kit", "rna002", "--target", "a", "--target", "b"], b"", "one --target for each"),
        (["mRNA_model_RNA002.pth", "mtRNA_model_RNA004.pth"], [], b"", "different kits"),
        (["mRNA_model_RNA002.pth", "MRNA_model_RNA002 (1).pth"], [], b"", "two files are for"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, capsys, names, options, content, message):
    files = [tmp_path / name for name in names]
    for file in files:
        file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    assert import_riser(*files, *options, "-o", tmp_path / "bundle") == 1
    assert message in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == set(files)
