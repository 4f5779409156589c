"""The simulator's settings as command-line options, for `riser simulate` and `riser forecast`."""

from argparse import SUPPRESS, BooleanOptionalAction
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from riser_models.errors import InputError
from riser_sim.settings import SimulatorSettings


def add_sample(group: Any) -> None:
    group.add_argument(
        "--labels",
        type=Path,
        metavar="TABLE",
        help="each read's true class, barcode or gene, as from 'riser label'",
    )
    group.add_argument("--only-listed", action="store_true", help="use only the reads in --labels")
    group.add_argument(
        "--composition", metavar="CLASS=SHARE,...", help="synthesise these classes, as in mRNA=80,mt_rRNA=20"
    )
    add_abundances(group)


def add_abundances(group: Any) -> None:
    group.add_argument(
        "--abundances", type=Path, metavar="TABLE", help="each gene's reads or TPM, as from 'riser genes'"
    )


def add_settings(group: Any, names: Iterable[str]) -> None:
    """An option for each of these fields of `SimulatorSettings`. `settings_from` checks the values."""
    for name in names:
        field = SimulatorSettings.model_fields[name]
        default = "" if field.default is None else f" Default: {field.default}."
        form: dict[str, Any] = {"metavar": "NAME" if str in get_args(field.annotation) else "N"}
        if field.annotation is bool:
            form = {"action": BooleanOptionalAction}
        elif get_origin(field.annotation) is Literal:
            form = {"choices": get_args(field.annotation)}
        help = f"{field.description}{default}".replace("%", "%%")
        group.add_argument(f"--{name.replace('_', '-')}", default=SUPPRESS, help=help, **form)


def settings_from(options: dict[str, Any]) -> SimulatorSettings:
    """Options that are no setting of the simulator are ignored."""
    chosen = {name: value for name, value in options.items() if name in SimulatorSettings.model_fields}
    chosen["composition"] = _composition(chosen["composition"]) if chosen["composition"] else None
    try:
        return SimulatorSettings(**chosen)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {fault['msg']}, not {fault['input']!r}") from None


def _composition(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    shares = {name.strip().casefold(): share for name, _, share in pairs}
    if len(shares) < len(pairs) or not all(shares.values()):
        raise InputError(f"--composition names each class once, as in mRNA=80,mt_rRNA=20, not {text!r}")
    return shares
