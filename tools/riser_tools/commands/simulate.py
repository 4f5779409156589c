"""`riser simulate`: a flow cell behind MinKNOW's API."""

import contextlib
import inspect
import math
import signal
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, ValidationError

from riser_models.errors import InputError
from riser_sim.settings import Behaviours, PoreSettings, RunSettings, SimulatorSettings

PANELS: dict[type[BaseModel], str] = {
    RunSettings: "Run",
    PoreSettings: "Pores",
    Behaviours: "Quirks and faults",
}
SAMPLE = "Sample"


def command(
    directory: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Folder for env, reads.tsv and the other records.")
    ],
    replay: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE...", help="POD5, FAST5 or (B)SLOW5 files or folders.", rich_help_panel=SAMPLE
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Table of read_id, and class or barcode.", rich_help_panel=SAMPLE)
    ] = None,
    only_listed: Annotated[
        bool, typer.Option("--only-listed", help="Replay only the reads in --labels.", rich_help_panel=SAMPLE)
    ] = False,
    composition: Annotated[
        str, typer.Option(help="Synthetic classes, as in mRNA=80,mt_rRNA=20.", rich_help_panel=SAMPLE)
    ] = "",
    barcodes: Annotated[
        str, typer.Option(help="Shares of synthetic barcodes, as in 70,20,7,3.", rich_help_panel=SAMPLE)
    ] = "",
    readfish: Annotated[
        bool, typer.Option("--readfish", help="Add the classes that readfish needs.")
    ] = False,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SECONDS:EVENT",
            help="Play a fault, as in 30:pore-scan or 60:silent=true. May be repeated.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Serve a simulated flow cell through MinKNOW's API, with synthetic or replayed reads.

    It runs until Ctrl-C, or for --seconds. To connect riserd and riserctl, export the variables in DIR/env.
    """
    from riser_sim.events import parse_timed_event
    from riser_sim.simulator import Simulator

    events = [parse_timed_event(text) for text in at or ()]
    options |= {
        "replay": replay or (),
        "labels": labels,
        "only_listed": only_listed,
        "composition": parse_composition(composition) if composition else None,
        "barcodes": barcodes.split(",") if barcodes else (),
    }
    if readfish:
        options["read_classes"] = "readfish"
    settings = checked_settings(**options)

    simulator = Simulator(settings, directory)
    for seconds, event in events:
        simulator.after(seconds, partial(event, simulator))
    with contextlib.ExitStack() as stack:
        # A shell starts its background jobs deaf to SIGINT.
        stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        stack.enter_context(simulator)
        with contextlib.suppress(KeyboardInterrupt):
            origin = "replayed" if settings.replay else "synthetic"
            typer.echo(
                f"Sequencing {origin} {simulator.kit.name} reads on {settings.channels} channels; "
                f"connect with the variables in {directory / 'env'}"
            )
            simulator.wait_until(lambda: settings.seconds and simulator.finished, math.inf)
    typer.echo(f"{simulator.records.reads.count} reads are in {directory / 'reads.tsv'}")
    if slipped_seconds := simulator.clock.slipped_seconds:
        typer.echo(f"The machine was too busy: the clock slipped by {slipped_seconds:.1f} s", err=True)


def checked_settings(**options: Any) -> SimulatorSettings:
    try:
        return SimulatorSettings(**options)
    except ValidationError as error:
        fault = error.errors()[0]
        flag = str(fault["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {fault['msg']}, not {fault['input']!r}") from None


def parse_composition(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in text.split(",")]
    shares = {name.strip().casefold(): share for name, _, share in pairs}
    if len(shares) < len(pairs) or not all(shares.values()):
        raise InputError(f"--composition names each class once, as in mRNA=80,mt_rRNA=20, not {text!r}")
    return shares


def _add_a_flag_for_each_setting() -> None:
    *parameters, _ = inspect.signature(command).parameters.values()
    for model, panel in PANELS.items():
        for name, field in model.model_fields.items():
            option = Annotated[field.annotation, typer.Option(help=field.description, rich_help_panel=panel)]  # type: ignore[name-defined]
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=option
                )
            )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]


_add_a_flag_for_each_setting()
