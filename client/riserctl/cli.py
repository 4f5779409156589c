"""The `riserctl` command. It starts in a blink, so nothing on this path may import a heavy library."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from riserctl.client import Client
from riserctl.commands import COMMANDS, load
from riserctl.errors import RiserError
from riserctl.following import show


def main(argv: Sequence[str] | None = None) -> int:
    defaults = argparse.Namespace(address=None, position="", json=False)
    words = sys.argv[1:] if argv is None else argv
    # Loading every command would take a sixth of the time of a whole request.
    needed = words[:1] if words and words[0] in COMMANDS else COMMANDS
    arguments = build_parser(needed).parse_args(words, defaults)
    command = load(arguments.command)
    try:
        with Client(arguments.address, arguments.position) as client:
            if hasattr(command, "run"):
                command.run(client, arguments)
                return 0
            reply = command.request(client, arguments)
        show(reply, command.render, arguments.json)
        if hasattr(command, "exit_status"):
            return int(command.exit_status(reply))
    except (RiserError, UnicodeError) as error:
        print(f"riserctl: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        sys.stdout = None  # Or the flush at exit would fail too.
    except KeyboardInterrupt:
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"riserctl: {message} (see {self.prog} --help)\n")


def build_parser(names: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    # Without defaults of their own, these may stand before or after the command.
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument(
        "--address",
        help="the daemon's socket, or tcp://HOST:PORT (default: $RISER_SOCKET, or this machine's daemon)",
    )
    shared.add_argument("--position", metavar="NAME", help="the position, where there are several")
    shared.add_argument("--json", action="store_true", help="print the answer as one JSON object")
    epilog = "'riserctl COMMAND --help' explains each. If anything is amiss, try 'riserctl doctor'."
    parser = _Parser(prog="riserctl", description="Steer and watch riserd.", epilog=epilog, parents=[shared])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in names:
        command = load(name)
        summary = command.__doc__
        command.configure(commands.add_parser(name, help=summary, description=summary, parents=[shared]))
    return parser
