import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from riser_models.bundle import KNOWN_ANSWER_FILE, default_bundle, load_bundle, save_bundle, shipped_names
from riser_models.bundle.calibration import calibrate
from riser_models.bundle.card import card
from riser_models.bundle.notes import loss_notes
from riser_models.bundle.seen_reads import record_seen_reads
from riser_models.errors import InputError
from riser_models.inference.calling import Call
from riser_models.inference.manifest import PRESETS
from riser_models.kits import RNA002, RNA004, identify_kit
from riser_models.playback import Player
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recorded


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(default_bundle(RNA002).folder, tmp_path / "copy")


@pytest.mark.parametrize(
    ("description", "kit"),
    [
        ("sqk-rna001", RNA002),
        ("sequencing/sequencing_MIN004RA_RNA:FLO-MIN004RA:SQK-RNA004:130", RNA004),
        ("SQK-DRB004-24", RNA004),
        ("FLO-MIN106", None),  # Also a DNA flow cell.
        ("SQK-LSK114", None),
    ],
)
def test_kits_are_told_from_their_codes(description, kit):
    assert identify_kit("", description) == kit


@pytest.mark.parametrize("name", ["manifest.json", "calibration.json", "reader.onnx", KNOWN_ANSWER_FILE])
def test_a_truncated_file_is_noticed(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    with pytest.raises(InputError, match="is damaged"):
        load_bundle(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format 99; upgrade"):
        load_bundle(copy)


def test_a_model_that_computes_something_else_is_refused(copy):
    bundle = load_bundle(copy)
    shutil.copy(default_bundle(RNA004).folder / "reader.onnx", copy)
    with pytest.raises(InputError, match="known-answer"):
        save_bundle(bundle).open_model(1)


def test_other_chemistry_is_refused():
    bundle = default_bundle(RNA002)
    bundle.require_chemistry(RNA002, 3000, "a PromethION run")
    for kit, rate_hz, cause in [
        (RNA004, 4000, "is RNA004"),
        (None, 3012, "known"),
        (RNA002, 4000, "4000 Hz"),
    ]:
        with pytest.raises(InputError, match=cause):
            bundle.require_chemistry(kit, rate_hz, "the run")


def test_every_union_of_targets_states_its_loss_class_by_class():
    bundle = default_bundle(RNA002)
    for size, preset in itertools.product(range(1, 7), PRESETS):
        for names in itertools.combinations(bundle.manifest.targets, size):
            target = bundle.target([name.upper() for name in names], preset)
            assert tuple(loss.class_name for loss in target.loss_if_enriched) == target.classes
            assert {loss.class_name for loss in target.loss_if_depleted} == {*bundle.manifest.classes} - {
                *target.classes
            }


def test_unfamiliar_rna_is_spared_unless_the_user_says_otherwise():
    bundle = default_bundle(RNA002)
    foreign = np.float32([[leaf == "other" for leaf in bundle.manifest.classes]])
    assert not bundle.target(["coding"]).rule.judge(foreign)[2].any()
    assert bundle.target(["coding"], spare_other=False).rule.judge(foreign)[2].all()


def test_calibration_predicts_what_the_live_rule_does(copy):
    made, rng = (
        SyntheticLibrary(RNA002, 3, {"mRNA": 2, "mt_rRNA": 1, "ncRNA": 1}).draw(200),
        np.random.default_rng(0),
    )
    reads = [recorded(read.signal_pa[: len(read.signal_pa) // 3012 * 3012], RNA002, rng) for read in made]
    classes = np.array([read.class_name for read in made])
    bundle = load_bundle(copy)
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"validation": ()}))
    bundle = calibrate(
        bundle, reads, {read.read_id: str(leaf) for read, leaf in zip(reads, classes, strict=True)}
    )
    lost = []
    for choice in ({"preset": "careful"}, {"preset": "balanced"}, {"threshold": 0.7}):
        target = bundle.target(["coding"], **choice)
        calls = np.array([read.call for read in Player(bundle).play(reads, target.rule)])
        for losses, call in (
            (target.loss_if_enriched, Call.OFF_TARGET),
            (target.loss_if_depleted, Call.ON_TARGET),
        ):
            for loss in losses:
                assert loss.share == pytest.approx(
                    np.mean(calls[classes == loss.class_name] == call), abs=1e-3
                )
        lost.append(sum(loss.share for loss in (*target.loss_if_enriched, *target.loss_if_depleted)))
    assert lost[0] < lost[1]


def test_two_targets_that_lose_different_shares_of_one_class_say_why():
    bundle = load_bundle(RELEASED / "classes")
    (wide,) = bundle.calibration.targets
    careful = wide.presets["careful"]
    narrow = wide.model_copy(update={"classes": ("mt_mRNA",), "presets": {"careful": careful.model_copy()}})
    lossy = careful.model_copy(update={"called_off": careful.called_off | {"mt_mRNA": 0.04}})
    targets = narrow, wide.model_copy(update={"presets": {"careful": lossy}})
    bundle = replace(bundle, calibration=bundle.calibration.model_copy(update={"targets": targets}))
    (note,) = loss_notes(bundle, bundle.target(["mtRNA"]))
    assert note.startswith("enriching mt_mRNA instead would lose 0.2% of mt_mRNA, not 4.0%: each target")
    (note,) = loss_notes(bundle, bundle.target(["mt_mRNA"]))
    assert note.startswith("enriching mtRNA instead would lose 4.0% of mt_mRNA, not 0.2%")
    assert not loss_notes(bundle, bundle.target(["mtRNA"], threshold=0.9))


def test_a_bundle_knows_the_reads_that_it_and_its_parent_saw(tmp_path):
    parent, child = (shutil.copytree(RELEASED / "classes", tmp_path / name) for name in ("parent", "child"))
    assert not load_bundle(parent).records_seen_reads
    assert not load_bundle(parent).has_seen(["a"]).any()
    record_seen_reads(parent, ["a"])
    record_seen_reads(child, ["b", "c"], parent)
    bundle = save_bundle(load_bundle(child))
    assert bundle.records_seen_reads
    assert bundle.has_seen("abcd").tolist() == [True, True, True, False]


RELEASED = Path(__file__).with_name("bundles_0_2_0")  # Small bundles, each written by riserd 0.2.0.


@pytest.mark.parametrize("name", ["classes", "fasta", "barcodes", "riser", "deeplexicon"])
def test_a_bundle_of_0_2_0_gives_its_known_answer_and_is_saved_unchanged(name, tmp_path):
    bundle = load_bundle(shutil.copytree(RELEASED / name, tmp_path / name))
    bundle.open_model(2)
    save_bundle(bundle)
    for file in ("manifest.json", "calibration.json"):
        assert (bundle.folder / file).read_bytes() == (RELEASED / name / file).read_bytes()


def test_a_class_bundle_of_0_2_0_gives_the_rule_that_it_gave_then():
    target = load_bundle(RELEASED / "classes").target(["mtRNA"])
    assert (target.classes, target.unvalidated) == (("mt_mRNA", "mt_rRNA"), ())
    assert target.operating_point.called_off["mt_mRNA"] == 0.0025
    assert target.rule.as_stored() == {
        "target": (2, 5),
        "on_threshold": 0.9985,
        "off_threshold": 0.9959,
        "spared": (6,),
        "prior": pytest.approx(0.216066),
        "leaves_exclusive": True,
        "wary": False,
    }


@pytest.mark.parametrize("name", shipped_names())
def test_shipped_cards_are_up_to_date(name):
    bundle = load_bundle(name)
    assert (bundle.folder / "CARD.md").read_text("utf-8") == card(bundle)
