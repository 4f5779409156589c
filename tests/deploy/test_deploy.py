import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from riser_models.errors import InputError
from riser_protos.locations import SYSTEM_SOCKET
from riserd.api.metrics import METRICS
from riserd.settings import Settings, load_settings

ROOT = Path(__file__).parents[2]
CONFIGURATION = ROOT / "deploy/riserd.toml"


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch):
    for name in Settings.model_fields:
        monkeypatch.delenv(f"RISER_{name.upper()}", raising=False)


def needs(program, package):
    return pytest.mark.skipif(
        not shutil.which(program), reason=f"needs {program}, from the package {package}"
    )


def install(root, flag="--files-only"):
    subprocess.run([ROOT / "deploy/install.sh", flag], env=os.environ | {"DESTDIR": str(root)}, check=True)


def test_installing_again_keeps_the_labs_configuration(tmp_path):
    install(tmp_path)
    configuration = tmp_path / "etc/riserd/riserd.toml"
    assert str(load_settings(configuration).socket_path) == SYSTEM_SOCKET
    configuration.write_text("threads = 2\n")
    install(tmp_path)
    assert configuration.read_text() == "threads = 2\n"
    assert (tmp_path / "usr/local/bin/riserctl").readlink() == Path("/opt/riserd/bin/riserctl")


def test_the_installed_manual_has_no_dead_link(tmp_path):
    install(tmp_path)
    manual = tmp_path / "usr/local/share/doc/riserd"
    links = [
        page.parent / target
        for page in manual.rglob("*.md")
        for target in re.findall(r"]\((?!https?:)([^)#]+)", page.read_text())
    ]
    named = (ROOT / "deploy/riserd.service").read_text() + (ROOT / "docs/install.md").read_text()
    links += [tmp_path / path for path in re.findall(r"usr/local/share/doc/[\w/]+\.\w+", named)]
    assert len(links) > 50
    assert [link for link in links if not link.exists()] == []


def test_uninstalling_leaves_only_the_settings_and_the_records(tmp_path):
    install(tmp_path)
    for folder in ("opt/riserd", "var/cache/riserd", "var/lib/riserd"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").touch()
    install(tmp_path, "--uninstall")
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if not path.is_dir()}
    assert left == {"etc/riserd/riserd.toml", "var/lib/riserd/file"}


@pytest.mark.parametrize("version", [(3, 10, 12, "final", 0), (3, 11, 0, "candidate", 1)])
def test_an_old_python_is_refused_with_advice_before_anything_changes(tmp_path, version):
    python = tmp_path / "python3"
    python.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = {version}\nexec(sys.stdin.read())")
    python.chmod(0o755)
    variables = os.environ | {"DESTDIR": str(tmp_path / "root"), "PYTHON": str(python)}
    refusal = subprocess.run([ROOT / "deploy/install.sh"], env=variables, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert f"{python} is version" in refusal.stderr
    assert "apt install python3.12-venv" in refusal.stderr
    assert not (tmp_path / "root").exists()


def test_a_missing_compiler_is_named_before_anything_changes(tmp_path):
    variables = os.environ | {"DESTDIR": str(tmp_path), "PYTHON": sys.executable, "CC": "no-such-compiler"}
    refusal = subprocess.run([ROOT / "deploy/install.sh"], env=variables, capture_output=True, text=True)
    assert refusal.returncode == 1
    assert "apt install gcc zlib1g-dev python3." in refusal.stderr
    assert not any(tmp_path.iterdir())


def test_make_names_a_missing_compiler_and_leaves_no_environment(tmp_path):
    for name in ("deploy", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).symlink_to(ROOT / name)
    make = ["make", "-f", ROOT / "Makefile", "demo", f"PYTHON={sys.executable}", "CC=no-such-compiler"]
    refusal = subprocess.run(make, cwd=tmp_path, capture_output=True, text=True)
    assert "apt install gcc zlib1g-dev python3." in refusal.stderr
    assert not (tmp_path / ".venv").exists()


@needs("systemd-analyze", "systemd")
def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    install(tmp_path)
    unit = tmp_path / "etc/systemd/system/riserd.service"
    unit.write_text(unit.read_text().replace("/opt/riserd/bin/riserd", shutil.which("true")))
    verdict = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert verdict.returncode == 0
    assert "riserd.service" not in verdict.stdout + verdict.stderr  # An unknown key is only a warning.
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=30", unit], check=True)


def test_the_stacks_of_a_daemon_that_the_watchdog_aborts_reach_its_log(tmp_path):
    # With the GIL held until the abort, no other thread can pass the stacks on.
    script = "from riserd.log import *\nwith logging_to_stderr('text'): os.abort()"
    variables = os.environ | {"PYTHONFAULTHANDLER": "1"}
    aborted = subprocess.run([sys.executable, "-c", script], env=variables, cwd=tmp_path, capture_output=True)
    assert b"most recent call first" in aborted.stderr


@needs("promtool", "prometheus")
def test_each_alert_fires_when_it_should():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


def test_alerts_use_only_metrics_that_exist():
    assert set(re.findall(r"riserd_(\w+)", (ROOT / "deploy/alerts.yml").read_text())) <= set(METRICS)


def test_the_configuration_and_the_docs_show_every_setting_with_its_true_default():
    uncommented = re.sub(r"^#(?=\w)", "", CONFIGURATION.read_text(), flags=re.MULTILINE)
    shown = tomllib.loads(uncommented)
    assert set(shown) == set(Settings.model_fields)
    examples = {"state_dir", "socket", *re.findall(r"^(\w+) = .*# example$", uncommented, re.MULTILINE)}
    assert {name for name, value in Settings(**shown) if value != getattr(Settings(), name)} == examples
    manual = (ROOT / "docs/daemon.md").read_text()
    assert [name for name in shown if f"`{name}`" not in manual] == []


def test_troubleshooting_covers_every_alarm():
    source = "".join(path.read_text() for path in (ROOT / "daemon").rglob("*.py"))
    kinds = re.findall(r'\.alarm\(\s*"(\w+)"', source) + re.findall(r'\.alarm_if\([^"]*?, "(\w+)"', source)
    manual = (ROOT / "docs/troubleshooting.md").read_text()
    assert len(kinds) > 15
    assert {kind for kind in kinds if f"`{kind}`" not in manual} == set()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('tcp_address = "127.0.0.1:7464"', "needs tls_certificate and tls_key"),
        ('tcp_address = "127.0.0.1:7464"\ntls_certificate = "c"\ntls_key = "k"', "needs token_file"),
        ('tcp_address = "7464"', "must be HOST:PORT"),
        ('guards = ["pores"]', "'pore_loss'"),
        ('state_dir = ""', "give a path"),
        ("thread = 2", "unknown setting 'thread'"),
        ("threads: 2", "is not TOML"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, cause):
    (tmp_path / "riserd.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_settings(tmp_path / "riserd.toml")


def test_settings_that_name_the_guards_of_0_2_0_keep_a_guard_on_the_species(tmp_path):
    (tmp_path / "riserd.toml").write_text('guards = ["foreign_rna", "pore_loss"]')
    assert load_settings(tmp_path / "riserd.toml").guards == ("organism", "pore_loss")
