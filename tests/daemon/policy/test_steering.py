"""Groups, pauses, history and models, as a user steers them."""

import json
import shutil
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from riserctl import Client, Conflict, Refused
from riserd.policy.selectors import FlowCell, select_channels, split_selectors

CODING, NONCODING, CONTROL, PAUSED = "enrich coding", "enrich noncoding", "control", "enrich coding (paused)"


def test_a_split_names_its_groups_and_replaces_what_was_there(lab, riserctl):
    riserctl("set-target noncoding --channels 1-5 --group coding")
    reply = json.loads(riserctl("split mod3 coding none noncoding --json"))
    assert [group["name"] for group in reply["groups"]] == ["coding", "control", "noncoding"]
    assert lab.targets() == [CONTROL, NONCODING, CODING] * 4
    riserctl("split x left=deplete:mtRNA+rRNA none none --shares 2,1,1")
    assert lab.targets() == (["deplete mtRNA+rRNA"] * 2 + [CONTROL] * 2) * 3
    riserctl("set-target coding --channels x=0-50%:y=67-100%")
    assert [channel for channel, target in enumerate(lab.targets(), 1) if target == CODING] == [9, 10]


def test_a_group_that_is_given_a_new_target_keeps_just_its_channels(lab, riserctl):
    riserctl("set-target noncoding --channels 1-6 --group first")
    riserctl("set-target none --channels 4-12")
    riserctl("set-target coding --group FIRST")
    assert lab.targets() == [CODING] * 3 + [CONTROL] * 9


@pytest.mark.parametrize("count", [126, 512, 3000])
def test_a_random_split_gives_each_channel_one_group_of_the_size_asked(count):
    random = np.random.default_rng(count)
    for seed in range(20):
        shares = random.uniform(1, 9, random.integers(2, 8))
        selectors = split_selectors("random", shares.tolist(), seed)
        masks = np.array([select_channels(selector, FlowCell(count)) for selector in selectors])
        assert (masks.sum(axis=0) == 1).all()
        assert np.abs(masks.sum(axis=1) - count * shares / shares.sum()).max() <= 1.05


def test_a_seed_means_the_same_channels_in_every_release():
    def chosen(selector):
        return (np.flatnonzero(select_channels(selector, FlowCell(20))) + 1).tolist()

    assert chosen("random=25%@7") == [3, 4, 8, 10, 17] != chosen("random=25%")


def test_a_share_that_waits_for_a_run_uncovers_no_older_rule(lab, riserctl):
    lab.end()
    riserctl("set-target coding")
    riserctl("set-target none --channels 1-3")
    riserctl("set-target noncoding --channels x=50-100%")
    lab.start("b")
    assert lab.targets()[:6] == [CONTROL, CONTROL, NONCODING, NONCODING, CODING, CODING]
    lab.start("c", layout=())
    riserctl("set-target coding --channels x=0-50%", refused="no layout")


REFUSALS = [
    ("split mod3 coding none", "makes 3 groups"),
    ("split random coding none --shares 1,nan", "above 0"),
    ("split mod2 a=coding a=none", "two groups are named"),
    ("split mod2 coding codng", "unknown class"),
    ("split mod2 coding deplet:mtRNA", "mode 'deplet'"),
    ("set-target globin mtRNA", "say --mode deplete to eject globin+mtRNA"),
    ("set-target RRNA --group kept", "say --mode deplete"),
    ("split mod2 mtRNA none", "write deplete:mtRNA or enrich:mtRNA"),
    ("set-target --for bc_1=globin", "write deplete:globin"),
    ("set-target", "at least one class"),
    ("set-target coding --group kep", "there is no group 'kep'"),
    ("set-target coding --channels random=30", "cannot read"),
    ("set-target coding --channels x=60-40%", "must rise"),
    ("set-target coding --duration 24", "write it like 24h"),
    ("set-target coding --duration 0s", "duration"),
    ("set-target coding --at 2001-01-01T00:00", "already past"),
    ("set-target coding --at-reads 0", "greater than 0"),
    ("set-target coding --at-reads -1", "range"),
    ("set-target codng --after 1h", "unknown class"),
    ("set-target coding --channels 13 --after 1h", "no channel 13"),
    ("set-target coding --if-revision 0", "at revision 1, not 0"),
    ("set-target none --barcodes bc_1", "barcodes alone"),
    ("set-target --barcodes bc_5", "unknown barcode"),
    ("set-target --barcodes bc_1 --threshold 0.99", "is for classes"),
    ("set-target --barcodes=", "unknown barcode"),
    ("set-target --for bc_1=coding --for BC_1=none", "named twice"),
    ("set-target --for bc_1=coding --mode deplete", "nothing to deplete"),
    ("set-target --barcodes bc_1 --barcode-model human-rna002", "not barcodes"),
    ("set-target coding --model synthetic4-rna002", "not RNA classes"),
    ("balance bc_1=2 bc_2", "every barcode"),
    ("balance bc_1=2 bc_2=0", "greater than 0"),
    ("balance bc_1 bc_2 --barcodes bc_1", "not among the wanted"),
    ("balance --quota 1e3", "cannot read"),
    ("pause kep", "there is no group"),
    ("resume", "nothing is paused"),
    ("rollback 7", "no revision 7"),
    ("use-model ../models", "unknown model"),
    ("use-model human-rna004", "is for RNA004"),
    ("use-model synthetic4-rna002 kept", "every channel"),
    ("reject-all", "--yes"),
    ("reject-all --yes --duration 61m", "at most 1h"),
    ("apply /nowhere.toml", "cannot read"),
    ("history --limit 1001", "at most 1000"),
]


def test_a_refusal_names_its_cause_and_changes_nothing(lab, riserctl):
    riserctl("set-target noncoding --channels 1-6 --group kept")
    plan = lab.run.plan
    for command, cause in REFUSALS:
        riserctl(command, refused=cause)
        assert (lab.run.plan, lab.policies.newest_number) == (plan, 1), command


def test_a_misspelt_option_is_not_ignored(lab):
    with pytest.raises(TypeError, match="dryrun"):
        lab.client.set_target("coding", dryrun=True)
    with pytest.raises(Refused, match="barcodes is empty"):
        lab.client.set_target("coding", barcodes=[], mode="deplete")


def test_no_edit_and_no_restart_gets_round_a_pause(lab, riserctl, tmp_path):
    riserctl("split mod2 a=coding b=coding")
    (tmp_path / "p.toml").write_text(riserctl("show"))
    riserctl("pause a --reason 'looks odd'")
    assert "until riserctl resume" in riserctl("set-target coding --channels 1-2 --group c")
    assert lab.targets()[:4] == [PAUSED, PAUSED, CODING, PAUSED]
    riserctl("resume c")
    for edit in ("rollback", f"apply {tmp_path}/p.toml", "use-model human-rna002"):
        riserctl(edit)
        lab.restart()
        lab.start()
        assert lab.targets() == [CODING, PAUSED] * 6
    riserctl("pause")
    riserctl("resume a", refused="without naming a group")
    riserctl("set-target coding")
    assert lab.targets() == [PAUSED] * 12
    riserctl("resume")
    assert lab.targets() == [CODING] * 12


def test_a_guard_is_overridden_knowingly_and_only_for_the_rule_that_it_judged(lab, riserctl):
    riserctl("set-target coding")
    assert lab.policies.hold(lab.run, "all", "pore_loss", "pores are dying")
    riserctl("pause")
    lab.restart()
    lab.start()
    assert "resume again" in riserctl("resume")
    assert "pores are dying" in lab.alarms()["guard"]
    assert "overriding the guard pore_loss on all" in riserctl("resume") + riserctl("history")
    assert not lab.policies.hold(lab.run, "all", "pore_loss", "again")
    assert (lab.targets()[0], lab.alarms()) == (CODING, {})

    riserctl("set-target coding --preset balanced")
    assert lab.policies.hold(lab.run, "all", "pore_loss", "again")
    riserctl("set-target coding --preset careful")
    assert lab.targets()[0] == PAUSED
    riserctl("resume")
    assert lab.policies.hold(lab.run, "all", "pore_loss", "under the new rule")


def test_a_pause_outlasts_a_policy_that_had_to_be_withdrawn(lab, riserctl):
    lab.add_model("mine", "human-rna002")
    riserctl("set-target coding --model mine")
    riserctl("pause all")
    shutil.rmtree(lab.models)
    lab.restart()
    lab.start()
    assert "unknown model 'mine'" in riserctl("history")
    lab.add_model("mine", "human-rna002")
    riserctl("rollback")
    assert lab.targets() == [PAUSED] * 12


def test_changes_reach_a_run_that_is_disconnected(lab, riserctl, tmp_path):
    riserctl("split mod2 a=coding b=coding")
    lab.policies.disconnected("P")
    riserctl("pause a")
    riserctl("dry-run on b")
    assert lab.targets()[:2] == ["enrich coding (dry run)", PAUSED]
    (tmp_path / "p.toml").write_text('format=1\n[[group]]\nchannels="1"\nclasses="coding"\nmode="enrich"')
    riserctl(f"apply {tmp_path}/p.toml")
    lab.start()
    assert lab.targets() == [CODING] + [CONTROL] * 11


def test_a_dry_run_is_no_way_round_the_need_for_evidence(lab, riserctl):
    lab.add_model("untried", "human-rna002", validation=())
    lab.start("real", simulated=False)
    riserctl("set-target coding --model untried --dry-run")
    riserctl("dry-run off", refused="no evidence from real reads")
    riserctl(
        "set-target coding --model untried --channels 1 --after 1h", refused="no evidence from real reads"
    )
    riserctl(
        "set-target --for bc_1=coding --model untried --barcode-model synthetic4-rna002", refused="synthetic"
    )
    riserctl("dry-run off --accept-unvalidated")
    assert lab.targets() == [CODING] * 12
    riserctl("set-target coding --preset balanced")
    riserctl("set-target coding globin", refused="no evidence from real reads")


def test_rollback_passes_over_pauses_and_never_leaves_its_run(lab, riserctl):
    for command in ("set-target coding", "set-target noncoding", "pause", "resume", "rollback"):
        riserctl(command)
    assert lab.targets()[0] == CODING
    riserctl("rollback 0")
    assert lab.targets()[0] == CONTROL
    entries = json.loads(riserctl("history --json --before 6 --limit 2"))["entries"]
    assert [entry["summary"] for entry in entries] == ["roll back to revision 1", "resume every group"]
    assert "@" in entries[0]["author"]
    lab.start("b")
    riserctl("rollback", refused="no earlier policy")
    riserctl("rollback 1", refused="another run")


def test_twenty_clients_that_compare_and_set_lose_no_change(lab):
    lab.client.set_target("coding", threshold=0.6)

    def raise_the_threshold(_):
        with Client(lab.client.address) as client:
            while True:
                policy = client.show().policy
                threshold = round(policy.rules[0].threshold + 0.01, 2)
                try:
                    return client.set_target(
                        "coding", threshold=threshold, if_revision=policy.revision
                    ).revision
                except Conflict:
                    continue

    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(raise_the_threshold, range(20))) == list(range(2, 22))
    assert lab.run.plan.groups[1].call_rule.on_threshold == 0.8
    assert len(lab.client.history(100).entries) == 21


def test_a_model_is_swapped_by_group_and_read_from_disk_only_when_asked(lab, riserctl):
    lab.add_model("mine", "human-rna002")
    riserctl("split mod2 a=coding b=coding")
    before = lab.run.plan
    riserctl("use-model mine a")
    assert lab.run.plan.differs_from(before).tolist() == [False, True] * 6
    assert {one.name: list(one.groups) for one in lab.client.models().models}["mine"] == ["a"]

    lab.add_model("mine", "human-rna002", organism="mouse")
    riserctl("set-target noncoding --group b")
    assert lab.run.plan.groups[1].bundle.manifest.organism != "mouse"
    riserctl("use-model mine")
    assert {group.bundle.manifest.organism for group in lab.run.plan.groups} == {"mouse"}

    (lab.models / "mine" / "calibration.json").write_text("{}")
    assert "does not match its checksum" in riserctl("models")
    riserctl("use-model mine", refused="damaged")
    shutil.rmtree(lab.models)
    riserctl("pause")
    riserctl("dry-run on")
    riserctl("set-target none")
    assert lab.targets() == [CONTROL] * 12


def test_models_that_are_swapped_out_are_freed(lab, riserctl):
    lab.add_model("mine", "human-rna002")
    riserctl("set-target coding --barcodes bc_1")
    earlier = [weakref.ref(model.caller.model) for model in lab.run.plan.models]
    riserctl("use-model mine")
    assert [model() for model in earlier] == [None, None]


@pytest.mark.parametrize("info", [{"simulated": False}, {"synthetic": False}])
def test_a_synthetic_barcode_model_never_meets_real_signal(lab, riserctl, info):
    riserctl("balance")
    riserctl("carry-over")
    lab.start("real", **info)
    assert "synthetic" in lab.alarms()["policy_refused"]
    for command in ("balance", "set-target --barcodes bc_1 --after 1h"):
        riserctl(command, refused="say which barcodes are in the sample")
        riserctl(f"{command} --barcode-model synthetic4-rna002", refused="trained on synthetic barcodes")
    riserctl("use-model synthetic4-rna002", refused="trained on synthetic barcodes")
    assert lab.targets() == [CONTROL] * 12


def test_the_barcode_model_is_never_guessed_and_once_chosen_stays(lab, riserctl):
    lab.add_model("first", "synthetic4-rna002")
    assert "called by first" in riserctl("set-target --barcodes bc_1 --channels 1")
    lab.add_model("second", "synthetic4-rna002")
    riserctl("balance --channels 2 --barcode-model second", refused="use-model")
    lab.restart()
    lab.start()
    assert {group.barcode_model_name for group in lab.run.plan.groups} == {"first"}
    lab.start("b")
    riserctl("balance", refused="--barcode-model first or second")


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_and_options(riserctl):
    def completions(*words):
        ask = f"COMP_WORDS=(riserctl {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_riserctl"
        script = f'{riserctl("completion bash")}\n{ask}; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout.split()

    assert completions("rol") == ["rollback"]
    assert completions("balance", "--qu") == ["--quota"]
