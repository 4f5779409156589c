"""Parses a command line, runs the command, and prints its answer."""

import argparse
from collections.abc import Iterable, Sequence
from typing import NoReturn

from riser_protos.v1.doctor_pb2 import Diagnosis
from riserctl.client import Client
from riserctl.commands import monitoring, steering  # noqa: F401 (importing them fills COMMANDS)
from riserctl.commands.declaring import COMMANDS, command, option, print_reply

__all__ = ["COMMANDS", "run_command"]


def run_command(words: Sequence[str]) -> int:
    """Returns the exit status."""
    # Building every command's parser would slow each start, so build only the one that is named.
    needed = words[:1] if words and words[0] in COMMANDS else COMMANDS
    args = build_parser(needed).parse_args(words, argparse.Namespace(address=None, position="", json=False))
    chosen = COMMANDS[args.command]
    with Client(args.address, args.position) as client:
        reply = chosen.run(client, args)
    if chosen.view:
        print_reply(reply, chosen.view, args.json)
    return int(isinstance(reply, Diagnosis) and not reply.passed)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"riserctl: {message} (see {self.prog} --help)\n")


def build_parser(names: Iterable[str]) -> argparse.ArgumentParser:
    # These options have no defaults here, so that they may stand before or after the command.
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument(
        "--address",
        help="the daemon's socket, or tcp://HOST:PORT (default: $RISER_SOCKET, or this machine's daemon)",
    )
    shared.add_argument("--position", metavar="NAME", help="the position, where there are several")
    shared.add_argument("--json", action="store_true", help="print the answer as one JSON object")
    epilog = "'riserctl COMMAND --help' explains each. If anything is wrong, try 'riserctl doctor'."
    parser = _Parser(prog="riserctl", description="Steer and watch riserd.", epilog=epilog, parents=[shared])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in sorted(names, key=lambda name: COMMANDS[name].run.__module__ != steering.__name__):
        summary = COMMANDS[name].run.__doc__
        subparser = commands.add_parser(name, help=summary, description=summary, parents=[shared])
        for add_to in COMMANDS[name].options:
            add_to(subparser)
    return parser


@command(None, option("shell", "the shell that you use", choices=("bash", "zsh", "tcsh")))
def completion(client: Client, args: argparse.Namespace) -> None:
    """Print a script that completes riserctl's commands and options in your shell."""
    import shtab

    print(shtab.complete(build_parser(COMMANDS), args.shell))
