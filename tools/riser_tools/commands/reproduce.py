"""Run the RISER paper's split flow cell with the real daemon, on real reads and simulated pores."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.bundle import default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.io.outputs import require_free
from riser_models.io.progress import busy
from riser_models.kits import RNA002
from riser_tools.commands.options import add_data, add_model, add_number, bounded
from riser_tools.reproduction import presenting
from riser_tools.reproduction.experiment import ARMS, held_out_reads, sequence_live
from riser_tools.reproduction.scoring import score


def configure(parser: ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE.md", help="a page to make or update, with FILE.png"
    )
    add_model(parser)
    add_number(parser, "--seconds", bounded(float, 1, 3600), 300, "simulated time to sequence for")
    add_number(parser, "--channels", bounded(int, 3, 3000), 512, "the channels of each flow cell")
    parser.add_argument("--dir", type=Path, help="keep the journals and the simulator's files here")


def run(arguments: Namespace) -> None:
    page, seconds, channels = arguments.output, arguments.seconds, arguments.channels
    if arguments.data is None:
        raise InputError("this needs real reads: set RISER_DATA or --data, as docs/data.md describes")
    if arguments.dir:
        require_free(arguments.dir)
    if page:
        presenting.require_updatable(page)
    bundle = load_bundle(arguments.model) if arguments.model else default_bundle(RNA002)
    reads, labels = held_out_reads(arguments.data)
    bundle.require_chemistry(reads[0].kit, reads[0].sample_rate_hz, f"read {reads[0].read_id}")
    records = sequence_live(reads, labels, bundle, seconds, channels, arguments.dir)
    with busy("Scoring"):
        scores = [score(arm, records, reads, labels, bundle, channels) for arm in ARMS]
    text = presenting.markdown(scores, bundle.manifest.name, len(reads), channels, seconds)
    print(text, end="")
    if page:
        presenting.update_page(page, text, scores)
