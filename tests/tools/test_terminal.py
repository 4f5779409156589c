"""The commands as a person at a terminal meets them: help, progress and Ctrl-C."""

import os
import pkgutil
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from riser_tools import commands
from riser_tools.cli import main
from riser_tools.reporting.fabrication import fabricate_journal

# Presses Ctrl-C as a module is imported. Like a compiled library, the import then fails in its own way.
INTERRUPTED_IMPORT = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                signal.raise_signal(signal.SIGINT)
                print("cleaned up")
                raise ImportError("initialization failed")

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
from {package}.cli import main
sys.exit(main())
"""


def shown_on_a_terminal(folder, package, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", f"from {package}.cli import main; exit(main())", *map(str, arguments)]
    shown = b""
    with subprocess.Popen(command, cwd=folder, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux's end of file, for a terminal.
            while piece := os.read(ours, 65536):
                shown += piece
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_help_lists_every_command_and_shows_no_python_type(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    modules = {module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__)}
    assert set(commands.NAMES) == {name for name in modules if not name.endswith("options")}
    for name in [[], *([name] for name in commands.NAMES), ["import", "riser"], ["import", "deeplexicon"]]:
        assert main([*name, "--help"]) == 0
    pages = capsys.readouterr().out
    assert not [text for text in ("<bool", "<list", "<str>", "<int", "<float", "None", "…") if text in pages]
    assert "--calibration-shift-pa N" in pages
    assert "usage: riser plot [-h] -o FILE" in pages
    assert (
        pages.index("  demo ")
        < pages.index("  forecast ")
        < pages.index("  report ")
        < pages.index("  soak ")
    )


def test_only_the_command_that_runs_is_imported():
    script = "import sys; from riser_tools.cli import main; main(['completion', '-h']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    loaded = {name.rpartition(".")[2] for name in modules if name.startswith("riser_tools.commands.")}
    assert loaded == {"completion", "options"} and "numpy" not in modules


def test_the_shell_completes_commands_and_options(capsys):
    assert main(["completion", "bash"]) == 0
    script = capsys.readouterr().out
    for words, completed in (["clas"], "classify"), (["classify", "--full"], "--full-window"):
        ask = f"COMP_WORDS=(riser {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_riser"
        commands = f'{script}\n{ask}; echo "${{COMPREPLY[@]}}"'
        assert subprocess.check_output(["bash"], input=commands, text=True).split() == [completed]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("classify --target mtRNA rRNA a.pod5 -o x", "--target took all of 'mtRNA rRNA a.pod5', so put any"),
        ("split --calls a.tsv a.bam -o x", "--calls took all of 'a.tsv a.bam'"),
        ("forecast --target mtRNA a.pod5 -o x", "put files before --target"),
        ("classify a.pod5 --target mtRNA rRNA", "required: -o/--output (see"),
        ("classify a.pod5 -o x b.pod5 --target mtRNA --threads 0", "must be at least 1, not 0"),
        ("classify a.pod5 -o x b.pod5 --target mtRNA", "a.pod5 does not exist"),
        ("clasify", "invalid choice: 'clasify'"),
    ],
)
def test_a_mistaken_command_line_gets_one_line(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("package", "arguments", "module", "status", "printed"),
    [
        ("riser_tools", ["models"], "riser_tools.commands.models", 130, "cleaned up\n"),
        ("riser_tools", ["models"], "numpy", 130, "cleaned up\n"),
        ("riserd", ["--check"], "numpy", 0, ""),
    ],
)
def test_ctrl_c_while_starting_ends_quietly_even_if_pressed_twice(
    package, arguments, module, status, printed
):
    script = INTERRUPTED_IMPORT.format(package=package, module=module)
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, printed, "")


def test_a_missing_extra_is_named_before_any_input_is_read(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert (
        main(["train", "--reads", "absent.pod5", "--labels", "absent.tsv", "-o", str(tmp_path / "new")]) == 1
    )
    assert "pip install 'riserd[train]'" in capsys.readouterr().err


def test_searches_and_exports_show_their_progress(tmp_path):
    assert main(["synth", "-n", "3", "--kit", "RNA002", "-o", str(tmp_path / "reads")]) == 0
    last_id = (tmp_path / "reads/labels.tsv").read_text().splitlines()[-1].split()[0]
    shown = shown_on_a_terminal(tmp_path, "riser_tools", "plot", "reads", "--read-id", last_id, "-o", "a.svg")
    assert all(text in shown for text in ("Opening the files", "Searching", f"Drew read {last_id}"))

    fabricate_journal(tmp_path / "state", 1000)
    [journal] = tmp_path.rglob("journal.sqlite")
    assert " MB\r" in shown_on_a_terminal(tmp_path, "riserctl", "export", "--journal", journal, "-o", "a.csv")


def test_a_script_that_forgets_to_close_its_practice_still_ends_and_leaves_nothing(tmp_path):
    script = "from riser_tools.practice import start_practice; print(start_practice(channels=3).daemon.pid)"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.stdout), 0)
