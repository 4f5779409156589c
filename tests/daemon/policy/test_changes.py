"""A change does what the user said and no more, and its answer says what it will do."""

import pytest

from riser_models.bundle import load_bundle
from riser_models.inference.manifest import Calibration
from riser_models.kits import RNA004
from riserd.run_info import PositionInfo

CODING, CONTROL = "enrich coding", "control"


def test_options_that_are_not_restated_stay(lab, riserctl):
    riserctl(
        "set-target mtRNA --mode deplete --channels mod2=0 --group a --dry-run --duration 1h --threshold 0.9"
    )
    (before,) = lab.run.revision.policy.rules
    assert "keeps what you did not restate: --mode deplete" in riserctl("set-target mtRNA rRNA --group a")
    assert lab.run.revision.policy.rules == (before.but(classes=("mtRNA", "rRNA")),)
    riserctl("set-target globin --group a --after 10m")
    assert lab.run.revision.policy.steps[0].rules == (before.but(classes=("globin",), channels=""),)
    riserctl("set-target --group a --no-dry-run --duration none --preset balanced")
    (rule,) = lab.run.revision.policy.rules
    assert (lab.targets()[1], rule.ends_at, rule.threshold) == ("deplete mtRNA+rRNA", None, None)


@pytest.mark.parametrize(
    ("first", "second", "target"),
    [
        ("mtRNA --mode deplete --dry-run", "mtRNA globin", "deplete mtRNA+globin (dry run)"),
        ("mtRNA --mode deplete", "coding", CODING),
        ("mtRNA --mode enrich", "mtRNA rRNA", "enrich mtRNA+rRNA"),
        ("coding", "mtRNA", None),
        ("mtRNA --mode deplete", "ncRNA", None),
        ("mtRNA --mode deplete", "coding --group all", None),
        ("mtRNA --mode deplete --barcodes bc_2", "rRNA --group all", "deplete rRNA in bc_2"),
        ("--barcodes bc_2 --mode deplete", "--barcodes bc_2,bc_3", "deplete bc_2+bc_3"),
        ("--barcodes bc_2 --mode deplete", "coding --mode enrich --group all", CODING),
        ("coding --eject-other", "mtRNA --mode deplete", "deplete mtRNA"),
    ],
)
def test_a_mode_is_kept_or_asked_for_but_never_guessed(lab, riserctl, first, second, target):
    riserctl(f"set-target {first}")
    before = lab.targets()[0]
    riserctl(f"set-target {second}", refused=None if target else "--mode")
    assert lab.targets()[0] == (target or before)


@pytest.mark.parametrize("restart", [False, True])
def test_a_disconnected_run_takes_every_change(lab, riserctl, restart):
    riserctl("set-target coding --channels 1-6")
    lab.restart() if restart else lab.policies.disconnected("P")
    assert "P is disconnected" in riserctl("set-target noncoding --channels 7-12")
    riserctl("dry-run on")
    lab.start()
    assert lab.targets() == ["enrich coding (dry run)"] * 6 + ["enrich noncoding (dry run)"] * 6
    assert not lab.alarms()


def test_a_target_that_went_to_a_run_that_had_ended_raises_an_alarm(lab, riserctl):
    lab.policies.disconnected("P")
    riserctl("set-target coding")
    lab.start("b")
    assert lab.targets() == [CONTROL] * 12
    assert "which has ended" in lab.alarms()["policy_unplaced"]


def test_a_barcode_preset_that_is_set_before_a_run_reaches_it(lab, riserctl):
    lab.end()
    riserctl("set-target --barcodes bc_1 --barcode-preset recovery")
    lab.start("b")
    assert lab.run.plan.barcode_preset == "recovery"


def test_the_answer_names_what_will_be_ejected_and_how_much(lab):
    point = load_bundle("human-rna002").target(["globin", "mtRNA"]).operating_point
    (effect,) = lab.client.set_target("globin", "mtRNA", mode="enrich").effects
    assert effect.startswith(f"group all will eject about {point.called_off['mRNA']:.0%} of mRNA, ")
    assert "globin" not in effect
    (effect,) = lab.client.set_target("globin", "mtRNA", mode="deplete", dry_run=True).effects
    assert f"would eject about {point.called_on['globin']:.0%} of globin, " in effect
    assert " of mRNA" not in effect
    assert lab.client.dry_run(False).effects == [effect.replace("would", "will")]
    effects = lab.client.set_target("coding", barcodes=["bc_1", "bc_3"]).effects
    assert "eject from bc_1, bc_3: about" in effects[0]
    assert effects[1].endswith("every read that is called bc_2, bc_4")


def test_a_model_that_hardly_finds_its_target_is_refused(lab, riserctl):
    calibration = load_bundle("human-rna002").calibration.model_dump()
    for target in calibration["targets"]:
        target["presets"]["careful"]["called_on"]["globin"] = 0.002
    lab.add_model("blind", "human-rna002", Calibration(**calibration))
    riserctl("set-target mtRNA globin --mode deplete --model blind", refused="only 0.2% of globin reads")
    riserctl("set-target mtRNA --mode deplete --model blind")


def test_a_barcode_that_failed_validation_is_refused_on_a_real_device(lab, riserctl):
    validation = [
        entry.model_copy(update={"signal": "real", "passed": entry.target != "bc_2"})
        for entry in load_bundle("synthetic4-rna002").manifest.validation
    ]
    lab.add_model("mine", "synthetic4-rna002", synthetic=False, validation=tuple(validation))
    lab.start("real", simulated=False, synthetic=False)
    for command in ("set-target --barcodes bc_2", "set-target --for bc_2=coding", "balance"):
        riserctl(command, refused="no evidence from real reads for bc_2")
    riserctl("balance bc_1 bc_3")
    assert "no evidence from real reads for bc_2" in riserctl("balance --dry-run")


@pytest.mark.parametrize("positions", [[PositionInfo("P", 1, simulated=False)], []])
def test_a_target_that_waits_says_what_each_kit_will_do(lab, positions):
    lab.end()
    lab.policies.set_positions(positions)
    answer = lab.client.set_target("mtRNA", mode="deplete")
    assert [effect.split(" about")[0] for effect in answer.effects] == ["on RNA002, group all will eject"]
    assert "a run on RNA004 will refuse this policy and eject nothing" in answer.warnings[0]
    lab.policies.set_positions([PositionInfo("P", 1, simulated=False)])
    lab.start("b", RNA004, simulated=False)
    assert "no evidence from real reads" in lab.alarms()["policy_refused"]


@pytest.mark.parametrize(("hours", "target"), [(23, CODING), (25, CONTROL)])
def test_a_waiting_policy_lapses_after_a_day(lab, riserctl, later, hours, target):
    lab.end()
    riserctl("set-target coding")
    later(hours)
    assert ("policy_lapsed" in [event.kind for event in lab.events.feed.read(0)[0]]) == (target == CONTROL)
    lab.restart()
    lab.start("b")
    assert lab.targets()[0] == target


def test_a_users_model_replaces_a_shipped_one_of_its_name(lab, riserctl):
    lab.add_model("human-rna002", "human-rna002", organism="mouse")
    riserctl("set-target coding --channels 1 --model human-rna002")
    riserctl("set-target coding --channels 2")
    assert [group.bundle.manifest.organism for group in lab.run.plan.groups[1:]] == ["mouse"] * 2
