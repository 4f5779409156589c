import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from riser_protos.v1 import control_pb2 as api
from riser_tools.practice import practice
from riserctl import Client
from riserctl.cli import main


@pytest.fixture(scope="module")
def bench():
    with practice(speed=0) as bench:
        yield bench


@pytest.fixture
def riserctl(bench, capsys):
    def run(command):
        code = main([*command.split(), "--address", bench.client.address])
        return code, *capsys.readouterr()

    return run


def test_a_later_rule_takes_over_its_channels_and_leaves_the_others(riserctl):
    riserctl("set-target CODING")
    code, shown, _ = riserctl("set-target mtrna rRNA --mode deplete --channels mod3=0")
    assert code == 0
    assert "deplete mtRNA+rRNA on mod3=0 (170 channels of SIM1)" in shown
    status = json.loads(riserctl("--json status")[1])
    groups = {group["target"]: group["channel_count"] for group in status["positions"][0]["groups"]}
    assert groups == {"enrich coding": 342, "deplete mtRNA+rRNA": 170}
    assert shown.startswith(f"Revision {status['revision']:d}:")
    assert json.loads(riserctl("stats --json")[1])["total"]["ejected"] == 0
    assert "enrich coding" in riserctl("stats")[1]
    assert "model human-rna002 on " in riserctl("status")[1]


def test_the_answer_gives_the_loss_of_each_wanted_class(riserctl):
    losses = json.loads(riserctl("set-target noncoding --json")[1])["expected_losses"]
    assert {loss["leaf"] for loss in losses} == {"ncRNA", "rRNA", "mt_rRNA"}
    assert "Expect to lose" in riserctl("set-target noncoding")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("codin", "knows coding"),
        ("coding --channels 513", "no channel 513; the channels are 1-512"),
        ("coding --channels mod3=3", "K runs from 0"),
        ("coding --channels=", "channels are empty"),
        ("coding --threshold 0", "above 0.5"),
        ("coding --threshold nan", "above 0.5"),
        ("coding none", "no other class"),
        ("coding --model human-rna004", "is for RNA004"),
        ("coding --model ../x", "unknown model"),
        ("coding --position X9", "choose from SIM1"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(bench, riserctl, arguments, cause):
    before = bench.client.status()
    code, _, complaint = riserctl(f"set-target {arguments}")
    assert (code, complaint.count("\n")) == (1, 1)
    assert cause in complaint
    after = bench.client.status()
    assert (after.revision, after.positions[0].policy) == (before.revision, before.positions[0].policy)


def test_changes_at_once_each_get_a_revision_and_none_is_lost(bench):
    first = bench.client.set_target("none").revision + 1
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda n: bench.client.set_target("coding", channels=str(n)), range(1, 21)))
    assert sorted(reply.revision for reply in replies) == list(range(first, first + 20))
    assert len(bench.client.status().positions[0].groups) == 21


def test_only_owner_and_group_may_use_the_socket(bench):
    assert (bench.simulator.directory / "riserd.sock").stat().st_mode & 0o777 == 0o660


def test_stats_and_watch_show_every_position(bench, riserctl):
    bench.simulator.add_position(channels=4)
    bench.wait_for(lambda status: len([position for position in status.positions if position.groups]) == 2)
    for command in ("stats", "watch --once"):
        shown = riserctl(command)[1]
        assert "SIM1" in shown and "SIM2" in shown
        positions = json.loads(riserctl(f"{command} --json")[1])["positions"]
        assert [stats["channel_count"] for stats in positions] == [512, 4]
    assert "SIM1" not in riserctl("stats --position SIM2")[1]
    assert "choose from" in riserctl("stats --position SIM3")[2]
    shown = riserctl("pause")[1]
    assert "(SIM1)" in shown and "(SIM2)" in shown


@pytest.mark.parametrize(
    ("command", "sent"),
    [
        ("set-target mtRNA rRNA --group a", {"rule": {"group": "a", "classes": ["mtRNA", "rRNA"]}}),
        (
            "set-target coding --no-dry-run --no-eject-other --duration none --mode ENRICH",
            {
                "rule": {"classes": ["coding"], "mode": "enrich", "no_time_limit": True}
                | {"dry_run": False, "eject_other": False}
            },
        ),
        (
            "split mod2 mtRNA deplete:rRNA --eject-other",
            {
                "scheme": "mod2",
                "rules": [
                    {"classes": ["mtRNA"], "eject_other": True},
                    {"classes": ["rRNA"], "mode": "deplete"},
                ],
            },
        ),
        ("dry-run off --accept-unvalidated", {"dry_run": False, "accept_unvalidated": True}),
        ("use-model m --accept-unvalidated", {"model": "m", "accept_unvalidated": True}),
    ],
)
def test_only_what_the_user_stated_is_sent(monkeypatch, tmp_path, command, sent):
    requests = []
    monkeypatch.setattr(
        Client,
        "_call",
        lambda _, method, request, timeout_factor=1: requests.append(request) or api.ChangeResponse(),
    )
    assert main([*command.split(), "--address", str(tmp_path / "s")]) == 0
    assert requests == [type(requests[0])(author=requests[0].author, **sent)]


@pytest.mark.parametrize(
    ("content", "format"), [(b"\x8bPOD\r\n", "csv"), (b">a\nACGT\n", "readfish"), (b"PAR1", "riser")]
)
def test_an_export_replaces_no_file_of_another_kind(riserctl, tmp_path, content, format):
    precious, export = tmp_path / "precious", f"export --position SIM1 --format {format} -o"
    precious.write_bytes(content)
    assert f"is not a {format} export" in riserctl(f"{export} {precious}")[2]
    assert precious.read_bytes() == content


def test_ctrl_c_while_it_is_starting_leaves_no_traceback(tmp_path):
    script = (
        "import os, sys; sys.addaudithook(lambda event, arguments: "
        f"event == 'import' and arguments[0] == 'grpc' and os.kill(os.getpid(), {signal.SIGINT:d}))\n"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from riserctl.cli import main; sys.exit(main(['status', '--address', sys.argv[1]]))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "s"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_without_a_daemon_it_says_so_and_has_imported_nothing_heavy(tmp_path):
    script = (
        "import sys, riserctl.cli; riserctl.cli.main(['status', '--address', sys.argv[1]]);"
        "print({'numpy', 'typer', 'rich', 'pydantic'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "s"], capture_output=True, text=True)
    assert done.stdout == "set()\n"
    assert "no riserd answers" in done.stderr
