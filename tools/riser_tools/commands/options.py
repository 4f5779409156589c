"""The parser of `riser` commands, and the arguments that several of them share."""

import math
import os
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn


class Parser(ArgumentParser):
    """Reports a mistake in one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.list_advice = ""

    def error(self, message: str) -> NoReturn:
        missing = message.partition("arguments are required: ")[2]
        advice = self.list_advice if missing and not missing.startswith("-") else ""
        self.exit(2, f"riser: {message}{advice} (see {self.prog} --help)\n")


class Several(Action):
    """An option that takes a list, as in `--target mtRNA rRNA`. If it is repeated, the lists are joined.

    It also swallows an input file that follows the list. So it leaves advice with the parser, to be shown
    if a required input then turns out to be missing.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(nargs="+", **settings)

    def __call__(self, parser: Any, arguments: Namespace, values: Any, flag: str | None = None) -> None:
        earlier = getattr(arguments, self.dest)
        setattr(arguments, self.dest, values if earlier is self.default else earlier + values)
        if len(values) > 1:
            words = " ".join(map(str, values))
            parser.list_advice += f"; {flag} took all of '{words}', so put any input before {flag}"


def bounded(kind: type[float], least: float, most: float = math.inf) -> Callable[[str], float]:
    """An argument type: an int or a float within limits."""

    def number(text: str) -> float:
        if not least <= kind(text) <= most:
            limits = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
            raise ArgumentTypeError(f"must be {limits}, not {text}")
        return kind(text)

    return number


def add_number(parser: Any, flag: str, kind: Callable[[str], float], default: float, help: str) -> None:
    """`parser` may be a group of arguments. The default is appended to the help."""
    parser.add_argument(flag, type=kind, default=default, metavar="N", help=f"{help} (default: {default:g})")


def add_output(parser: ArgumentParser, metavar: str, help: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=help)


def add_signal_inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="POD5, FAST5, SLOW5 or BLOW5 files, or folders"
    )
    parser.add_argument("--kit", help="RNA002 or RNA004, for files that name no kit, or the wrong one")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="NAME|PATH", help="the model (default: the one shipped for the kit)"
    )


def add_threshold(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="call a read at this probability, instead of by a preset"
    )


def add_live_calling(parser: ArgumentParser) -> None:
    """The settings that decide when the daemon calls a read's class."""
    parser.add_argument(
        "--preset",
        default="careful",
        help="'careful' (the default) protects wanted reads; 'balanced' weighs both errors alike",
    )
    add_threshold(parser)
    add_number(parser, "--chunk-seconds", float, 1.0, "the length of the chunks that MinKNOW would send")


def add_threads(parser: ArgumentParser, default: int = 1) -> None:
    add_number(parser, "--threads", bounded(int, 1), default, "the number of cores to use")


def add_annotation(parser: ArgumentParser, purpose: str) -> None:
    help = f"{purpose}: a GTF, GFF3 or transcript FASTA"
    parser.add_argument("--annotation", "--gtf", "--fasta", type=Path, metavar="FILE", help=help)


def add_data(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("RISER_DATA") or None,
        metavar="DIR",
        help="the folder of public data that docs/data.md describes (default: $RISER_DATA)",
    )
