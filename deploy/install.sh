#!/bin/sh
# Installs, upgrades or removes the system service riserd. Run it as root, from a checkout.
#
#   PYTHON=python3.12  the interpreter to build on, instead of the first suitable one
#   EXTRAS=cuda        extras to install
#   DESTDIR=/some/dir  put the files there, and neither add a user nor start anything
#   --files-only       leave out the Python environment
#   --find-python      change nothing: print an interpreter that riserd can be built on, or what is lacking
#   --uninstall        remove the program, and keep the settings and the records of runs
set -eu
umask 022

checkout=$(cd "$(dirname "$0")/.." && pwd)
root=${DESTDIR:+$(realpath --canonicalize-missing "$DESTDIR")}
environment=$root/opt/riserd
manual=$root/usr/local/share/doc/riserd
unit=$root/etc/systemd/system/riserd.service
commands="riser riserctl riserd"
pythons="python3 python3.11 python3.12 python3.13 python3.14"
for_this_machines_service=

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Prints why the service cannot be built on this interpreter, or nothing if it can.
problem_with() {
    command -v "$1" >/dev/null || { echo "is not installed" && return; }
    "$1" -I - "$for_this_machines_service" 2>/dev/null <<'EOF' || echo "does not run, or is older than 3.11"
import importlib.util, pathlib, platform, stat, sys

folders = pathlib.Path(sys.executable).resolve().parents
closed = [folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH]
if sys.version_info < (3, 11, 0, "final"):  # Ubuntu 22.04's own python3.11 is a release candidate.
    print("is version", platform.python_version())
elif not importlib.util.find_spec("ensurepip"):
    print("lacks the package python{}.{}-venv".format(*sys.version_info))
elif closed and sys.argv[1]:
    print("is inside {}, which the user riserd may not enter".format(closed[-1]))
EOF
}

# Sets `python` to the first of these interpreters that will do.
choose_python() {
    problems=
    for python in "$@"; do
        problem=$(problem_with "$python")
        [ -n "$problem" ] || return 0
        if [ $# = 1 ] || command -v "$python" >/dev/null; then
            problems="$problems
  $python $problem"
        fi
    done
    fail "riserd needs Python 3.11 or later. Nothing was changed.$problems" \
        "On Ubuntu 22.04, this adds one beside the system's own:" \
        "  sudo add-apt-repository ppa:deadsnakes/ppa" \
        "  sudo apt install python3.12-venv python3.12-dev" \
        "Then install again. To name an interpreter, put PYTHON=/path/to/python3 before the command, after any sudo."
}

# mappy is published only as source.
require_compiler() {
    headers=$("$python" -I -c 'import sysconfig; print(sysconfig.get_path("include"))')
    name=$("$python" -I -c 'import sys; print("python{}.{}".format(*sys.version_info))')
    printf '#include <%s>\n' Python.h zlib.h | ${CC:-gcc} -E -I "$headers" - >/dev/null 2>&1 ||
        fail "riserd needs a C compiler, and the headers of zlib and Python. Nothing was changed. Get them with:" \
            "  sudo apt install gcc zlib1g-dev $name-dev"
}

install_packages() {
    "$environment/bin/python" -m pip install --quiet --constraint "$checkout/constraints.txt" \
        "$checkout${EXTRAS:+[$EXTRAS]}" || fail "pip could not install riserd, for the reason above."
}

real_interpreter() {
    "$1" -I -c 'import os, sys; print(os.path.realpath(sys.executable))' 2>/dev/null
}

# An environment cannot change its interpreter, nor be moved once it is made. So it is made anew in its
# place, and the old one is put back if that fails.
replace_environment() {
    previous=$environment.previous
    if [ -e "$environment" ]; then
        echo "Replacing $environment with an environment on $python. Extras stay only if EXTRAS names them."
        rm -rf "$previous"
        mv "$environment" "$previous"
    fi
    trap 'rm -rf "$environment"; [ ! -e "$previous" ] || mv "$previous" "$environment"' EXIT
    trap 'exit 1' HUP INT TERM
    # By its real path, or the new environment would depend on any other that `python` belongs to.
    "$interpreter" -I -m venv "$environment"
    install_packages
    trap - EXIT
    rm -rf "$previous"
}

# venv and pip write the environment's path into its scripts, which will run from /opt/riserd.
remove_staging_path() {
    "$environment/bin/python" -I - "$environment" <<'EOF'
import os, pathlib, sys

environment = pathlib.Path(sys.argv[1])
for path in [environment / "pyvenv.cfg", *environment.glob("bin/*")]:
    if path.is_file() and not path.is_symlink() and b"\0" not in (content := path.read_bytes()):
        path.write_bytes(content.replace(os.fsencode(environment), b"/opt/riserd"))
EOF
}

install_environment() {
    if [ -n "${PYTHON:-}" ]; then
        choose_python "$PYTHON"
    else
        choose_python "$environment/bin/python" $pythons
    fi
    require_compiler
    interpreter=$(real_interpreter "$python")
    if [ "$(real_interpreter "$environment/bin/python")" = "$interpreter" ] &&
        "$environment/bin/python" -m pip --version >/dev/null 2>&1; then
        install_packages # In place, which keeps the extras.
    else
        replace_environment
    fi
    [ -z "$root" ] || remove_staging_path
}

install_files() {
    mkdir -p "$root/usr/local/bin" "$root/etc/riserd"
    for command in $commands; do
        ln -sf "/opt/riserd/bin/$command" "$root/usr/local/bin/$command"
    done
    install -D -m 644 "$checkout/deploy/riserd.service" "$unit"
    install -D -m 644 "$checkout/deploy/riserd.sysusers" "$root/etc/sysusers.d/riserd.conf"
    [ -e "$root/etc/riserd/riserd.toml" ] || install -m 644 "$checkout/deploy/riserd.toml" "$root/etc/riserd"

    # The manual and the files that it links to are laid out as in the checkout, so that its links work.
    rm -rf "$manual"
    (cd "$checkout" && find README.md CHANGELOG.md CONTRIBUTING.md LICENSE deploy docs notebooks protos models -type f \
        \( -path 'deploy/*' -o -path 'docs/*' -o -name LICENSE -o -name '*.md' -o -name '*.ipynb' -o -name '*.proto' \) \
        -exec install -D -m 644 {} "$manual/{}" \;)
    ln -s deploy/alerts.yml deploy/riserd.toml "$manual"
}

start_service() {
    systemd-sysusers /etc/sysusers.d/riserd.conf
    if getent group minknow >/dev/null; then
        usermod --append --groups minknow riserd # To read MinKNOW's token.
    fi
    install -d -o riserd -g riserd -m 750 /var/lib/riserd
    install -d -o riserd -g riserd -m 2770 /var/lib/riserd/models # For the group to put its models in.
    systemctl daemon-reload
    systemctl enable --quiet riserd
    if ! systemctl start riserd; then
        systemctl stop riserd # Or systemd would try again every second.
        journalctl --unit riserd --identifier riserd --lines 5 --output cat --no-pager >&2
        fail "riserd is installed, but did not start. Mend the cause, and then: sudo systemctl start riserd"
    fi
    echo "riserd is running. Let a user steer it with: sudo usermod --append --groups riserd NAME"
}

# Otherwise the daemon would compile it during a run, and the first target by sequence would wait for that.
compile_sequence_search() {
    runuser -u riserd -- env NUMBA_CACHE_DIR=/var/cache/riserd/numba \
        "$environment/bin/python" -I -c 'from riserd.policy.matching import COMPILE; exec(COMPILE)'
}

uninstall() {
    if [ -z "$root" ] && [ -e "$unit" ]; then
        systemctl disable --quiet --now riserd
    fi
    for command in $commands; do
        rm -f "$root/usr/local/bin/$command"
    done
    rm -rf "$environment" "$manual" "$unit" "$root/etc/sysusers.d/riserd.conf" "$root/var/cache/riserd"
    [ -n "$root" ] || systemctl daemon-reload
    echo "riserd is removed. Its settings (/etc/riserd), its records (/var/lib/riserd) and its user are kept."
}

case "$*" in
"" | --files-only | --uninstall) ;;
--find-python)
    if [ -n "${PYTHON:-}" ]; then choose_python "$PYTHON"; else choose_python $pythons; fi
    require_compiler
    echo "$python"
    exit
    ;;
*) echo "usage: $0 [--files-only | --find-python | --uninstall]" >&2 && exit 2 ;;
esac
if [ -z "$root" ]; then
    for_this_machines_service=yes
    [ "$(id -u)" = 0 ] || fail "Run this with sudo, or set DESTDIR."
    [ -d /run/systemd/system ] || fail "systemd is not running here. docs/install.md installs riserd without it."
    if systemctl is-active --quiet riserd; then
        fail "riserd is running. Between runs, stop it with: sudo systemctl stop riserd"
    fi
fi

if [ "$*" = --uninstall ]; then
    uninstall
else
    [ "$*" = --files-only ] || install_environment
    install_files
    if [ -z "$root" ]; then
        start_service
        compile_sequence_search
    fi
fi
