"""deploy/install.sh and the unit under a real systemd, in a container, with the simulator for MinKNOW."""

import csv
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest

from conformance import container
from conformance.container import wait_until

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build/conformance/service"
WHEELS = BUILD / "wheels"
RELEASE_0_2_0 = "97ac150"
STATE_DIR = "/var/lib/riserd"
MEMBER, OUTSIDER = "ada", "bob"
DEPLETE = "riserctl set-target mtRNA --mode deplete --channels mod2=0"

pytestmark = pytest.mark.timeout(1800)  # The first run installs Debian.


class Workstation:
    def __init__(self, machine):
        self.run, self.attempt = machine.run, machine.attempt
        self.run(f"useradd --system --create-home minknow; useradd -m {MEMBER}; useradd -m {OUTSIDER}")

    def install(self, checkout="current"):
        self.run(f"PIP_NO_INDEX=1 PIP_FIND_LINKS=/mnt/wheels /mnt/{checkout}/deploy/install.sh")
        self.run(f"usermod --append --groups riserd {MEMBER}")

    def start_sequencing(self, sample="--composition mRNA=50,mt_rRNA=50"):
        """Like MinKNOW, the simulator has a user of its own, and keeps its token in /tmp."""
        simulate = f"riser simulate --dir /tmp/minknow --kit RNA004 --channels 32 --wait-seconds 0.5 {sample}"
        self.run(f"""
            systemctl stop minknow || true
            rm -rf /tmp/minknow
            printf '%s\\n' [Service] User=minknow 'ExecStart={simulate}' > /etc/systemd/system/minknow.service
            systemctl daemon-reload
            systemctl start minknow
        """)
        wait_until(lambda: self.attempt("test -f /tmp/minknow/env").returncode == 0)
        self.run("""
            chmod -R g+rX,o= /tmp/minknow
            . /tmp/minknow/env
            sed -i "/^minknow_/d" /etc/riserd/riserd.toml
            echo "minknow_port = $RISER_MINKNOW_PORT" >> /etc/riserd/riserd.toml
            echo "minknow_ca = '$MINKNOW_TRUSTED_CA'" >> /etc/riserd/riserd.toml
            systemctl restart riserd
        """)
        wait_until(lambda: "SIM1 sequencing" in self.unit("StatusText"))

    def unit(self, name):
        return self.run(f"systemctl show riserd --value --property {name}")

    def ask(self, command):
        return json.loads(self.run(f"riserctl --json {command}", MEMBER))

    def log(self):
        return self.run("journalctl --unit riserd --output cat")

    def wait_for_ejections(self):
        def ejected():
            return int(self.ask("stats")["total"].get("ejected", 0))

        wait_until(lambda: "SIM1 sequencing" in self.unit("StatusText"))
        earlier = ejected()
        wait_until(lambda: ejected() >= earlier + 3)

    @contextmanager
    def expecting_a_restart(self):
        earlier = int(self.unit("NRestarts"))
        yield
        wait_until(lambda: int(self.unit("NRestarts")) > earlier and self.unit("ActiveState") == "active")


@pytest.fixture(scope="module")
def debian():
    if sys.version_info[:2] != container.DEBIAN_PYTHON:
        pytest.skip("the container's wheels are built by this Python, so it must be 3.11, as Debian's is")
    try:
        container.require_support()
    except container.Unavailable as reason:
        pytest.skip(str(reason))
    return container.debian_root(BUILD / "debian")


def build_wheels(name, checkout):
    """Adds what a checkout needs to WHEELS, on first use and when its pins change."""
    pins, built_from = checkout / "constraints.txt", WHEELS / f"{name}.txt"
    if not built_from.exists() or built_from.read_text() != pins.read_text():
        build = ["wheel", "--quiet", "--wheel-dir", WHEELS, "--find-links", WHEELS, "--constraint", pins]
        subprocess.run([sys.executable, "-m", "pip", *build, "hatchling", checkout], check=True)
        built_from.write_text(pins.read_text())


@contextmanager
def new_workstation(debian, scratch, **checkouts):
    for name, checkout in checkouts.items():
        build_wheels(name, checkout)
    folders = {f"/mnt/{name}": folder for name, folder in (checkouts | {"wheels": WHEELS}).items()}
    with container.booted(debian, folders, scratch / "boot.log") as machine:
        yield Workstation(machine)


@pytest.fixture(scope="class")
def workstation(debian, tmp_path_factory):
    """A fresh install, during a run with a target."""
    with new_workstation(debian, tmp_path_factory.mktemp("fresh"), current=ROOT) as workstation:
        workstation.install()
        assert (workstation.unit("ActiveState"), workstation.unit("UnitFileState")) == ("active", "enabled")
        workstation.start_sequencing()
        workstation.run(DEPLETE, MEMBER)
        yield workstation


class TestFreshInstall:
    def test_the_daemon_ejects_from_inside_its_sandbox_and_feeds_the_watchdog(self, workstation):
        fed_at = workstation.unit("WatchdogTimestampMonotonic")
        workstation.wait_for_ejections()
        assert int(workstation.unit("WatchdogTimestampMonotonic")) > int(fed_at)
        process = f"/proc/{workstation.unit('MainPID')}"
        assert "Seccomp:\t2" in workstation.run(f"cat {process}/status")
        refused = workstation.attempt(f"touch {process}/root/var/tmp/anything")
        assert "Read-only file system" in refused.stderr
        assert "Traceback" not in workstation.log()

    def test_a_member_checks_exports_and_reports_during_the_run(self, workstation):
        workstation.wait_for_ejections()
        workstation.run("riserctl doctor", MEMBER)
        assert "eject" in workstation.run("riserctl export -o reads.csv; cat reads.csv", MEMBER)
        assert "SIM1" in workstation.run(f"riser report {STATE_DIR} -o run.html; cat run.json", MEMBER)
        workstation.run(f"mkdir {STATE_DIR}/models/ours; rmdir {STATE_DIR}/models/ours", MEMBER)

    @pytest.mark.parametrize("command", ["riserctl pause", f"riser report {STATE_DIR} -o run.html"])
    def test_another_user_is_refused_and_told_why(self, workstation, command):
        refused = workstation.attempt(command, OUTSIDER)
        assert refused.returncode
        assert "permission" in refused.stderr
        assert "Traceback" not in refused.stderr

    def test_after_kill_9_it_restarts_and_the_policy_goes_on(self, workstation):
        with workstation.expecting_a_restart():
            workstation.run("systemctl kill --signal KILL riserd")
        workstation.wait_for_ejections()
        assert "the daemon stopped without warning" in workstation.log()

    def test_the_watchdog_restarts_a_frozen_daemon_and_logs_its_threads(self, workstation):
        with workstation.expecting_a_restart():
            workstation.run("systemctl kill --signal STOP riserd")
        workstation.wait_for_ejections()
        assert "Watchdog timeout" in workstation.log()
        assert "most recent call first" in workstation.log()

    def test_nothing_disturbs_a_run_in_progress(self, workstation):
        for command in ("/mnt/current/deploy/install.sh", "/mnt/current/deploy/install.sh --uninstall"):
            assert "riserd is running" in workstation.attempt(command).stderr
        pruned = workstation.run(f"riser prune {STATE_DIR} --older-than-days 0 --delete", "riserd")
        assert "Deleted 0 of 1 runs" in pruned
        workstation.wait_for_ejections()

    def test_a_sequence_target_is_indexed_compiled_and_matched_inside_the_sandbox(self, workstation):
        run, random = workstation.run, Random(0)
        genes = [
            f">t{n} gene=GENE{n} class=mRNA\n{''.join(random.choices('ACGT', k=900))}\n" for n in range(4)
        ]
        assert run("find /var/cache/riserd/numba -name '*.nbc' -user riserd")  # The installer compiled these.
        run("rm -r /var/cache/riserd/numba")
        run(f"chmod 750 .; echo '{''.join(genes)}' > genes.fa; echo GENE0 GENE1 > unwanted.txt", MEMBER)
        run("echo 'reference = [\"/srv/genes.fa\"]' >> /etc/riserd/riserd.toml")
        run(f"ln -s /home/{MEMBER}/genes.fa /srv; systemctl restart riserd")
        wait_until(lambda: "kind=reference" in workstation.log())
        assert "Permission denied" in workstation.attempt("riserctl status", MEMBER).stdout

        run(f"rm /srv/genes.fa; install -m 644 /home/{MEMBER}/genes.fa /srv")
        workstation.start_sequencing("--reference /srv/genes.fa")
        deplete = "riserctl set-target --genes unwanted.txt --mode deplete --channels mod2=0"
        wait_until(lambda: "try again" not in workstation.attempt(deplete, MEMBER).stderr, 300)
        assert "deplete" in run("riserctl status", MEMBER)
        workstation.wait_for_ejections()
        assert run("find /var/cache/riserd/numba -name '*.nbc'")
        with workstation.expecting_a_restart():
            run("systemctl kill --signal KILL riserd")
        workstation.wait_for_ejections()

        reads = csv.DictReader(run("cat /tmp/minknow/reads.tsv").splitlines(), delimiter="\t")
        ejected = {read["gene"] for read in reads if "unblock" in read["end_reason"]}
        assert ejected and ejected <= {"GENE0", "GENE1"}
        assert "GENE" in run("riserctl export -o matched.csv; cat matched.csv", MEMBER)
        run(f"riser report {STATE_DIR} -o matched.html", MEMBER)


def test_upgrade_from_0_2_0_and_uninstall(debian, tmp_path):
    released = tmp_path / "released"
    archive = subprocess.run(["git", "archive", RELEASE_0_2_0], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE_0_2_0}")
    released.mkdir()
    subprocess.run(["tar", "-xC", released], input=archive.stdout, check=True)
    with new_workstation(debian, tmp_path, current=ROOT, released=released) as workstation:
        run = workstation.run
        workstation.install("released")
        workstation.start_sequencing()
        run(DEPLETE, MEMBER)
        workstation.wait_for_ejections()
        run("systemctl stop minknow riserd")
        (old_run,) = run(f"ls {STATE_DIR}/runs/SIM1").split()
        journal = f"{STATE_DIR}/runs/SIM1/{old_run}/journal.sqlite"
        query = (
            f"sqlite3.connect('file:{journal}?immutable=1', uri=True).execute('SELECT read_id FROM reads')"
        )
        old_reads = run(f"""python3 -c "import sqlite3; print(*(row[0] for row in {query}))" """).split()
        settings = run("cat /etc/riserd/riserd.toml")

        workstation.install()
        assert run("cat /etc/riserd/riserd.toml") == settings
        assert run("cat /opt/riserd/lib/*/site-packages/riserd/daemon.py") in (
            (ROOT / "daemon/riserd/daemon.py").read_text()
        )
        workstation.start_sequencing()
        assert "mtRNA" in run("riserctl history", MEMBER)
        assert "mtRNA" not in run("riserctl show", MEMBER)  # The old run's policy ended with it.
        exported = run(f"riserctl export --run {old_run} -o old.csv; cat old.csv", MEMBER)
        assert old_reads and all(read_id in exported for read_id in old_reads)
        run(DEPLETE, MEMBER)
        workstation.wait_for_ejections()
        run("systemctl stop minknow riserd")
        assert workstation.unit("Result") == "success"
        run(f"riser report {STATE_DIR} --run {old_run} -o old.html", MEMBER)

        prune = f"riser prune {STATE_DIR} --older-than-days 0"
        assert f"Would delete {old_run}" in run(prune, MEMBER)
        assert "sudo -u riserd" in workstation.attempt(f"{prune} --delete", MEMBER).stderr
        assert f"Deleted {old_run}" in run(f"{prune} --delete", "riserd")

        run("echo 'thread = 2' >> /etc/riserd/riserd.toml")
        failed = workstation.attempt("/mnt/current/deploy/install.sh --files-only")
        assert failed.returncode and "unknown setting 'thread'" in failed.stderr

        run("/mnt/current/deploy/install.sh --uninstall")
        assert workstation.unit("LoadState") == "not-found"
        left = run("find /etc /opt /run /usr/local /var -name 'riser*' -prune -print").split()
        assert sorted(left) == ["/etc/riserd", STATE_DIR]
        run(f"test -s {STATE_DIR}/policies.sqlite")


def test_a_staged_install_replaces_an_environment_on_python_3_10(tmp_path):
    old_python = shutil.which("python3.10")
    # pyenv provides the command even for a version that is not enabled.
    if not old_python or subprocess.run([old_python, "--version"], capture_output=True).returncode:
        pytest.skip("needs python3.10")
    build_wheels("current", ROOT)
    staging = tmp_path / "staging area"
    scripts = staging / "opt/riserd/bin"
    subprocess.run([old_python, "-m", "venv", "--without-pip", scripts.parent], check=True)
    # As on Ubuntu 22.04, python3 is too old, and a newer Python has a name of its own.
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "python3").symlink_to((scripts / "python").resolve())
    (programs / "python3.11").symlink_to(Path(sys.executable).resolve())
    variables = {"DESTDIR": str(staging), "PATH": f"{programs}:{os.defpath}", "PIP_NO_INDEX": "1"}

    def version():
        return subprocess.check_output([scripts / "python", "--version"], text=True)

    without_packages = subprocess.run([ROOT / "deploy/install.sh"], env=variables)
    assert without_packages.returncode == 1
    assert version().startswith("Python 3.10")  # A failed install puts back what was there.

    subprocess.run([ROOT / "deploy/install.sh"], env=variables | {"PIP_FIND_LINKS": str(WHEELS)}, check=True)
    assert not version().startswith("Python 3.10")
    assert [path.name for path in (staging / "opt").iterdir()] == ["riserd"]
    assert "/opt/riserd/bin/python" in (scripts / "riserd").read_text()
    written = [path for path in scripts.iterdir() if path.is_file() and not path.is_symlink()]
    assert [path for path in written if os.fsencode(staging) in path.read_bytes()] == []
    subprocess.run([scripts / "python", scripts / "riserd", "--version"], check=True)
    shutil.rmtree(staging)  # pytest would keep its gigabyte.
