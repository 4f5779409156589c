"""How a command is declared: a function whose docstring is its help, its options, and its answer's view."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import Message

from riserctl.client import Client
from riserctl.text import as_dict

Option = Callable[[Any], object]  # Adds itself to a parser.
View = Callable[[Any], Iterable[str]]  # Turns an answer into lines of text.
Run = Callable[[Client, Namespace], Any]


class Command(NamedTuple):
    run: Run
    view: View | None  # None for a command that prints for itself.
    options: Sequence[Option]


COMMANDS: dict[str, Command] = {}


def command(view: View | None, *options: Option) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        COMMANDS[run.__name__.replace("_", "-")] = Command(run, view, options)
        return run

    return register


def option(usage: str, help: str, **settings: Any) -> Option:
    """`usage` reads as in the help, such as "-o --output FILE". `settings` go to `add_argument`."""
    flags = [word for word in usage.split() if word.startswith("-")] or usage.split()[:1]
    if metavar := usage.split()[len(flags) :]:
        settings["metavar"] = metavar[0]
    if "choices" in settings:
        settings["type"] = str.lower
    return lambda parser: parser.add_argument(*flags, help=help, **settings)


def flag(usage: str, help: str) -> Option:
    return option(usage, help, action="store_true")


def at_most_one_of(*options: Option) -> Option:
    def add_to(parser: ArgumentParser) -> None:
        group = parser.add_mutually_exclusive_group()
        for add_one_to in options:
            add_one_to(group)

    return add_to


def split_at_commas(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def print_reply(reply: Message, view: View, as_json: bool, indent: int | None = 2) -> None:
    if text := json.dumps(as_dict(reply), indent=indent) if as_json else "\n".join(view(reply)):
        print(text, flush=True)
