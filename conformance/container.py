"""A throwaway Debian machine with systemd, in a container that has no network and keeps nothing."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

DEBIAN_RELEASE, DEBIAN_PYTHON = "bookworm", (3, 11)
DEBIAN_PACKAGES = "systemd,systemd-sysv,dbus,python3-venv,python3-dev,gcc,zlib1g-dev"
# With a /run and a cgroup tree of its own, systemd-nspawn needs no systemd on the host and leaves no trace.
ISOLATE = """
echo $$ > "$0/cgroup.procs" && exec unshare --mount --cgroup --pid --fork --mount-proc sh -c '
mount -t tmpfs tmpfs /run && mount -t cgroup2 cgroup2 /sys/fs/cgroup && exec "$@"' - "$@"
"""


class Unavailable(Exception):
    """This machine cannot run the container. The message says why."""


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(1)
    return result


class Container:
    def __init__(self, init_pid):
        self._enter = ["nsenter", "--all", f"--target={init_pid}"]

    def attempt(self, script, user="root"):
        """Runs a shell script as a child of the container's systemd, with the user's groups and home."""
        run = ["systemd-run", "--quiet", "--pipe", "--wait", "--collect", f"--uid={user}"]
        # The script goes through standard input, because systemd would expand its variables and specifiers.
        command = [*self._enter, *run, "--property=WorkingDirectory=~", "sh", "-ec", 'sh -ec "`cat`"']
        return subprocess.run(command, input=script, capture_output=True, text=True)

    def run(self, script, user="root"):
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()


def require_support():
    if os.geteuid():
        raise Unavailable("a container needs root")
    for program, package in (("debootstrap", "debootstrap"), ("systemd-nspawn", "systemd-container")):
        if not shutil.which(program):
            raise Unavailable(f"needs {program}, from the package {package}")
    probe = ["unshare", "--mount", "--pid", "--net", "--cgroup", "--fork", "--mount-proc", "true"]
    if refusal := subprocess.run(probe, capture_output=True, text=True).stderr:
        raise Unavailable(f"this machine allows no container: {refusal.strip()}")
    _own_cgroup()


def debian_root(folder):
    """Installs Debian into `folder` on first use."""
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        private_mounts = ["unshare", "--mount", "--pid", "--fork", "--mount-proc"]
        options = ["--variant=minbase", f"--include={DEBIAN_PACKAGES}"]
        subprocess.run([*private_mounts, "debootstrap", *options, DEBIAN_RELEASE, unfinished], check=True)
        unfinished.rename(folder)
    return folder


@contextmanager
def booted(root, read_only_folders, log_path):
    """`read_only_folders` maps paths in the container to folders here. Changes to `root` stay in memory."""
    name = f"riserd-conformance-{os.getpid()}"
    options = "--boot --volatile=overlay --private-network --register=no --keep-unit --console=pipe"
    binds = [f"--bind-ro={outside}:{inside}" for inside, outside in read_only_folders.items()]
    nspawn = ["systemd-nspawn", *options.split(), f"--directory={root}", f"--machine={name}", *binds]
    with ExitStack() as stack:
        cgroup = _own_cgroup() / name
        cgroup.mkdir()
        stack.callback(_remove_cgroup, cgroup)
        log = stack.enter_context(log_path.open("w"))
        command = ["sh", "-c", ISOLATE, cgroup, *nspawn]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        )
        stack.callback((cgroup / "cgroup.kill").write_text, "1")  # Its mounts go with its last process.
        init_processes = cgroup / "payload/init.scope/cgroup.procs"

        def init_pid():
            assert process.poll() is None, f"the container did not boot: {log_path.read_text()}"
            return init_processes.exists() and init_processes.read_text().split()[:1]

        container = Container(*wait_until(init_pid))
        wait_until(lambda: container.attempt("systemctl is-active multi-user.target").returncode == 0)
        yield container


def _own_cgroup():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    trees = [Path(folder) for _, folder, kind, *_ in mounts if kind == "cgroup2"]
    if not trees or not os.access(trees[0], os.W_OK):
        raise Unavailable("a container needs a writable cgroup2 file system")
    return trees[0] / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()


def _remove_cgroup(cgroup):
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for folder, _, _ in os.walk(cgroup, topdown=False):
        Path(folder).rmdir()
