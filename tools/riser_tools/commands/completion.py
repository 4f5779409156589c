"""Print a script that completes riser's commands and options in your shell."""

from argparse import ArgumentParser, Namespace

import shtab

from riser_tools import commands


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"), help="the shell that you use")


def run(arguments: Namespace) -> None:
    parser = ArgumentParser(prog="riser")
    subparsers = parser.add_subparsers()
    for summaries in commands.BY_STAGE.values():
        for name, summary in summaries.items():
            commands.load(name).configure(subparsers.add_parser(name, help=summary))
    print(shtab.complete(parser, arguments.shell))
