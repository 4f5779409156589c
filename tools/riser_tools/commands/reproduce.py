"""`riser reproduce`: the RISER paper's experiment, through the real daemon."""

from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_models.io.outputs import require_free
from riser_models.io.progress import busy
from riser_tools.offline import options


def command(
    data_dir: Annotated[
        Path | None,
        typer.Option("--data", envvar="RISER_DATA", help="The folder of public reads, as in docs/data.md."),
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.md", help="A page to make or update, with FILE.png."),
    ] = None,
    model: options.ModelName = None,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="Simulated time to sequence for.")] = 300,
    channels: Annotated[int, typer.Option(min=3, max=3000, help="Channels of each flow cell.")] = 512,
    directory: Annotated[
        Path | None, typer.Option("--dir", help="Keep the journals and the simulator's files here.")
    ] = None,
) -> None:
    """Run the RISER paper's split flow cell with the real daemon, on real reads and simulated pores."""
    options.use_one_thread()
    from riser_models.bundle import default_bundle, load_bundle
    from riser_models.kits import RNA002
    from riser_tools.reproduction import presenting
    from riser_tools.reproduction.experiment import ARMS, held_out_reads, sequence_live
    from riser_tools.reproduction.scoring import score

    if data_dir is None:
        raise InputError("this needs real reads: set RISER_DATA or --data, as docs/data.md describes")
    if directory:
        require_free(directory)
    if page:
        presenting.around_the_figures(page)
    bundle = load_bundle(model) if model else default_bundle(RNA002)
    reads, labels = held_out_reads(data_dir)
    bundle.require_chemistry(reads[0].kit, reads[0].sample_rate_hz, f"read {reads[0].read_id}")
    records = sequence_live(reads, labels, bundle, seconds, channels, directory)
    with busy("Scoring"):
        scores = [score(arm, records, reads, labels, bundle, channels) for arm in ARMS]
    text = presenting.markdown(scores, bundle.manifest.name, len(reads), channels, seconds)
    print(text, end="")
    if page:
        presenting.update_page(page, text, scores)
