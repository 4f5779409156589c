"""`riser forecast`: what a target would gain and lose, before the run."""

from pathlib import Path
from typing import Annotated

import typer

from riser_tools.offline import options

SAMPLE, POLICY, PORES = "Sample", "Policy", "Pores"


def command(
    target: Annotated[
        list[str], typer.Option(metavar="NAME...", help="The classes to enrich or deplete, such as coding.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="A new folder, for the text, table and plot."),
    ],
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[INPUT]...", help="An earlier run's POD5, FAST5 or (B)SLOW5 files or folders."
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Each read's true class, as from riser label.", rich_help_panel=SAMPLE)
    ] = None,
    only_listed: Annotated[
        bool, typer.Option("--only-listed", help="Draw only the reads in --labels.", rich_help_panel=SAMPLE)
    ] = False,
    from_channels: Annotated[
        str | None, typer.Option(help="Draw only from these channels, as in mod3=1.", rich_help_panel=SAMPLE)
    ] = None,
    composition: Annotated[
        str, typer.Option(help="Synthetic reads instead, as in mRNA=80,mt_rRNA=20.", rich_help_panel=SAMPLE)
    ] = "",
    kit: Annotated[
        str | None, typer.Option(help="For synthetic reads, or files that name none.", rich_help_panel=SAMPLE)
    ] = None,
    reads: Annotated[
        int, typer.Option(min=1, max=20_000, help="The most distinct reads to draw.", rich_help_panel=SAMPLE)
    ] = 2000,
    mode: Annotated[str, typer.Option(help="enrich or deplete.", rich_help_panel=POLICY)] = "enrich",
    model: options.ModelName = None,
    thresholds: Annotated[
        list[str],
        typer.Option(metavar="P...", help="Presets and probabilities to try.", rich_help_panel=POLICY),
    ] = ["careful", "balanced", "0.8", "0.9", "0.99"],  # noqa: B006
    chunk_seconds: Annotated[
        list[float], typer.Option(metavar="S...", help="Chunk lengths to try.", rich_help_panel=POLICY)
    ] = [0.4, 1.0, 2.0],  # noqa: B006
    eject_other: Annotated[
        bool, typer.Option("--eject-other", help="Also eject unfamiliar RNA.", rich_help_panel=POLICY)
    ] = False,
    max_loss: Annotated[
        float,
        typer.Option(
            min=0, max=1, help="The share of wanted reads that may be ejected.", rich_help_panel=POLICY
        ),
    ] = 0.1,
    hours: Annotated[float, typer.Option(help="The length of the run.", rich_help_panel=PORES)] = 24,
    channels: Annotated[
        int, typer.Option(help="126 is a Flongle, 512 a MinION, 3000 a PromethION.", rich_help_panel=PORES)
    ] = 512,
    wait_seconds: Annotated[
        float, typer.Option(help="The assumed median wait between reads.", rich_help_panel=PORES)
    ] = 2.0,
    block_chance: Annotated[
        float, typer.Option(help="The assumed chance that an ejection blocks a pore.", rich_help_panel=PORES)
    ] = 0.0,
    live_share: Annotated[
        float, typer.Option(help="The share of channels with a working pore.", rich_help_panel=PORES)
    ] = 1.0,
    pore_half_life_hours: Annotated[
        float, typer.Option(help="The half-life of a pore; 0 is for ever.", rich_help_panel=PORES)
    ] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the reads and the waits.")] = 0,
    check_seconds: Annotated[
        int, typer.Option(min=0, help="Then run the real daemon on the simulator for this long, and compare.")
    ] = 0,
) -> None:
    """Forecast how much wanted RNA a target would gain and lose, and whether it is worth it.

    Give either an earlier run's signal files, best with --labels, or a --composition.
    """
    options.use_one_thread()
    from riser_tools.commands.simulate import checked_settings, parse_composition
    from riser_tools.forecasting.request import Request, rules_to_try

    settings = checked_settings(
        replay=inputs or (),
        labels=labels,
        only_listed=only_listed,
        composition=parse_composition(composition) if composition else None,
        kit=kit,
        seed=seed,
        channels=channels,
        wait_seconds=wait_seconds,
        block_chance=block_chance,
        live_share=live_share,
        pore_half_life_hours=pore_half_life_hours,
    )
    rules = rules_to_try(target, mode, eject_other, thresholds, model)
    request = Request(settings, reads, from_channels, model, rules, chunk_seconds, hours, max_loss)
    request.answer(output, check_seconds)
