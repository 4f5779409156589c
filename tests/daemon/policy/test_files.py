"""Policy files: what `show` writes, `apply` reads back exactly."""

import re
from pathlib import Path

import pytest

from riser_models.errors import InputError
from riserd.policy.files import read_policy

GROUP = 'format = 1\n[[group]]\nchannels = "all"\nclasses = ["mtRNA"]\n'
WHOLE = GROUP + 'mode = "deplete"\n'


@pytest.mark.parametrize("running", [True, False])
def test_what_show_prints_restores_the_policy(lab, riserctl, tmp_path, running):
    if not running:
        lab.end()
    for command in (
        "split random coding none deplete:mtRNA --seed 3 --duration 90m --threshold 0.9",
        """set-target --for bc_1=coding --for bc_2=none --channels 1 --group '"ü", [x] # \\' --dry-run""",
        "set-target --barcodes bc_1,bc_2 --mode deplete --channels 2 --barcode-preset recovery",
        "balance --channels 3",
        "balance bc_1=2.5 bc_2=1 --quota 9 --quota bc_3=4 --channels 4 --after 500.5s --duration 1d",
        "set-target none --group 3 --at-reads 5",
        "pause 3",
    ):
        riserctl(command)
    policy = lab.policies.current("P").policy
    (tmp_path / "p.toml").write_text("\ufeff" + riserctl("show"), "utf-8", newline="\r\n")
    riserctl("schedule --clear")
    riserctl("set-target none")
    riserctl(f"apply {tmp_path}/p.toml")
    assert lab.policies.current("P").policy.stated == policy.stated


def test_the_example_in_the_manual_applies(lab, riserctl, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/control.md").read_text()
    (tmp_path / "p.toml").write_text(re.search("```toml\n(.*?)```", manual, re.DOTALL)[1])
    riserctl(f"apply {tmp_path}/p.toml")
    assert len(set(lab.targets())) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "format = 1"),
        ("format = 2\nnew = 1", "upgrade riserd"),
        (GROUP, "group 1: say mode"),
        (WHOLE.replace('channels = "all"', ""), "which channels"),
        (WHOLE.replace('"all"', '""'), "which channels"),
        (WHOLE.replace("[[group]]", "[group]"), "double brackets"),
        (WHOLE + "dryrun = true", "unknown key 'dryrun'"),
        (WHOLE + "duration = 24", "write it like 24h"),
        (WHOLE + "ends_at = 18:00:00", "date and time"),
        (WHOLE + "per_barcode.bc_1.classes = ['coding']", "say mode"),
        (WHOLE + "per_barcode.bc_1.mode = 'deplete'", "name the classes"),
        (WHOLE + "balance.share = 1", "unknown key 'balance.share'"),
        (
            WHOLE + "[[step]]\n[[step.group]]\nname = 'all'\nclasses = 'none'",
            "step 1: a step needs exactly one",
        ),
        ("format = 1\nrejection.ends_at = 1", "unknown key 'rejection'"),
        ("a = " + "[" * 50_000, "nested too deeply"),
        ("a." * 50_000 + "a = 1", "at most 300 dots"),
        (WHOLE + WHOLE.removeprefix("format = 1") * 128, "at most 128"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_file_in_doubt_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_policy(text)


def test_a_hidden_group_and_an_oversized_policy_are_refused(riserctl, tmp_path):
    path = tmp_path / "p.toml"
    path.write_text(WHOLE.replace('"all"', '"1-3"') + WHOLE.removeprefix("format = 1"))
    riserctl(f"apply {path}", refused="leave no channel to 1-3")
    path.write_text(WHOLE + "#" * 300_000)
    riserctl(f"apply {path}", refused="too large")
    long = "".join(f'[[group]]\nclasses="none"\nchannels="{"1," * 7000}{n}"\n' for n in range(2, 13))
    path.write_text(f"format = 1\n{long}")
    riserctl(f"apply {path}", refused="at most 128 KiB")
