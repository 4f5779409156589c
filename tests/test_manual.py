"""The manual's commands run as written, and what it names exists."""

import functools
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import riser_tools.cli
import riser_tools.commands
import riserctl.cli
import riserctl.commands
from riser_tools.commands.options import Parser

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PRESENT_PAGES = [page for page in PAGES if page.name != "CHANGELOG.md"]  # That one names removed options too.
# Their `sh` blocks are run against the simulator that try.md starts.
PLAYED_PAGES = ("experiment.md", "control.md", "results.md")
STAND_INS = {"ACTB": "SIM-MRNA2", "EEF1A1": "SIM-MRNA3", "/var/lib/riserd": "sim/state"}
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
FLAG = re.compile(r"(?<![^\s[])--[a-z][\w-]*")
SHELL_OPERATOR = re.compile(r" (?:#|&|\||\d?>)|;")
OTHER_FLAGS = {"--check", "--config", "--read_until"}  # Two of riserd, and one of MinKNOW.


def shell_blocks(name):
    return [text for kind, text in FENCED.findall((ROOT / "docs" / name).read_text()) if kind == "sh"]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def parser_of(program, command):
    if program == "riserctl":
        assert command in riserctl.commands.COMMANDS
        return riserctl.commands.build_parser([command])._subparsers._group_actions[0].choices[command]
    assert command in riser_tools.commands.NAMES
    parser = Parser(prog=f"riser {command}")
    riser_tools.commands.load(command).configure(parser)
    return parser


def flags_of(program, command):
    return set(parser_of(program, command)._option_string_actions)


def lines_of_blocks(page):
    text = page.read_text().replace("\\\n", " ")
    fenced = "".join(block for kind, block in FENCED.findall(text) if kind == "sh").splitlines()
    return [line.strip() for line in fenced + re.findall(r"^ {4}.*", FENCED.sub("", text), re.MULTILINE)]


def commands_among(lines):
    """Each use of riser or riserctl, as its program, its command and the words after those."""
    for line in lines:
        if found := re.match(r"(riser|riserctl) (?:--address \S+ )?([a-z][a-z-]*)(.*)", line, re.DOTALL):
            yield found[1], found[2], shlex.split(SHELL_OPERATOR.split(found[3])[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = re.findall(r"]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert set(PAGES) - {ROOT / path for path in linked} == {ROOT / "README.md"}


def test_the_pages_that_programs_name_exist():
    folders = ("client", "daemon", "deploy", "models", "simulator", "tools")
    files = [
        path
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".sh", ".service", ".toml", ".yml")
    ]
    named = {name for path in files for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("name", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_guides_to_the_code_name_files_that_exist(name):
    sections = re.split(r"^(?=\| In `|#)", prose(ROOT / name), flags=re.MULTILINE)
    missing = []
    for section in sections:
        folder = ROOT / "".join(re.findall(r"\A\| In `(.*?)`", section))
        paths = re.findall(r"`([\w/]+(?:/|\.py|\.md|\.toml))`", section)
        missing += [path for path in paths if not ((ROOT / path).exists() or any(folder.rglob(path)))]
    assert missing == []


@pytest.mark.parametrize("page", PRESENT_PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    lines, quoted = lines_of_blocks(page), re.findall(r"`([^`]+)`", prose(page))
    for program, command, words in commands_among(lines + quoted):
        assert set(FLAG.findall(" ".join(words))) <= flags_of(program, command), (program, command)
    # Square brackets mark a synopsis, which cannot be parsed.
    for program, command, words in commands_among(line for line in lines if "[" not in line):
        parser_of(program, command).parse_intermixed_args(words)  # A mistake ends in SystemExit.
    if "python -m" not in page.read_text():  # Such a program has options of its own.
        alone = FLAG.findall(" ".join(text for text in quoted if text.startswith("--")))
        known = OTHER_FLAGS.union(
            *(flags_of("riser", command) for command in riser_tools.commands.NAMES),
            *(flags_of("riserctl", command) for command in riserctl.commands.COMMANDS),
        )
        assert set(alone) - known == set()


def play(line, capsys):
    """Runs a line of the manual in this process, which saves starting Python for each."""
    for name, stand_in in STAND_INS.items():
        line = line.replace(name, stand_in)
    command, _, output = line.partition("#")[0].partition(" > ")
    program, *words = shlex.split(command)
    status = {"riser": riser_tools.cli.main, "riserctl": riserctl.cli.main}[program](words)
    printed = capsys.readouterr()
    assert status == 0, (line, printed.err)
    if output:
        Path(output.strip()).write_text(printed.out)


@pytest.mark.timeout(400)  # The first target of an installation compiles the search.
def test_the_task_pages_run_as_written(tmp_path, monkeypatch, capsys):
    *steps, finish = shell_blocks("try.md")
    monkeypatch.setattr("riser_tools.reporting.page._picture", lambda figure: "")
    own = {name: text for name, text in os.environ.items() if not name.startswith(("RISER_", "MINKNOW_"))}
    own |= {"TMPDIR": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # The simulator and the daemon would hold the pipe open after a failure, so the shell's end kills them.
    script = ["trap '[ $? = 0 ] || kill 0' EXIT", *steps, "echo ready", "read -r", finish]
    with subprocess.Popen(
        ["bash", "-ec", "\n".join(script)], env=own, text=True, start_new_session=True, **pipes
    ) as shell:
        try:
            assert "ready\n" in iter(shell.stdout.readline, "")
            [folder] = tmp_path.glob("*/sim")
            variables = dict(line.split("=", 1) for line in (folder / "env").read_text().splitlines())
            monkeypatch.chdir(folder.parent)
            monkeypatch.setenv("RISER_SOCKET", variables["RISER_SOCKET"])
            Path("panel.txt").write_text("SIM-MRNA4\nSIM-MRNA5\n")
            Path("virus.fa").write_text(">" + Path(variables["RISER_REFERENCE"]).read_text().split(">")[1])
            for page in PLAYED_PAGES:
                for line in "".join(shell_blocks(page)).splitlines():
                    play(line, capsys)
            assert shell.communicate("\n", timeout=60) and shell.returncode == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert "SIM-MRNA1" in Path("run.html").read_text()
