"""Report on a run, during it or after it: one HTML page, and its figures as JSON and TSV."""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from riser_models.io.outputs import require_replaceable
from riser_models.io.progress import busy
from riser_tools.commands import options
from riser_tools.commands.target_options import add_reference
from riser_tools.reporting.build import build_report
from riser_tools.reporting.page import companions, save_report
from riser_tools.reporting.run_folder import SAMPLE_READS
from riser_tools.reporting.sources import Sources


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "state_dirs",
        type=Path,
        nargs="+",
        metavar="STATE_DIR",
        help="riserd's state folder, or a run's in it",
    )
    options.add_output(parser, "FILE.html", "the page to write; FILE.json and FILE.tables/ go beside it")
    add_list = partial(parser.add_argument, action=options.Several, default=())
    add_list("--run", help="positions or run ids (default: each position's latest run)")
    parser.add_argument("--control", metavar="RUN", help="the control run, if it had its own flow cell")
    add_list("--run-folder", type=Path, metavar="DIR", help="MinKNOW's folder (default: the run's own)")
    add_reference(parser, "what to align its reads to (default: the run's own)")
    options.add_number(
        parser,
        "--sample",
        options.bounded(int, 100),
        SAMPLE_READS,
        "align about this many of a larger run's reads",
    )
    add_list("--bam", type=Path, metavar="FILE", help="reads that you aligned, instead of the folder's")
    options.add_annotation(parser, "for --bam")
    add_list("--summary", type=Path, metavar="FILE", help="MinKNOW's sequencing summaries")
    add_list("--pore-scan", type=Path, metavar="FILE", help="MinKNOW's pore scan CSV files")
    add_list("--transcript", metavar="NAME", help="transcripts or genes to show coverage along")


def run(arguments: Namespace) -> None:
    page = arguments.output
    figures, tables = companions(page)
    require_replaceable(page, b"<!doctype html>")
    sources = Sources(
        state_dirs=arguments.state_dirs,
        runs=arguments.run,
        control=arguments.control,
        bams=arguments.bam,
        annotation=arguments.annotation,
        summaries=arguments.summary,
        pore_scans=arguments.pore_scan,
        transcripts=arguments.transcript,
        run_folders=arguments.run_folder,
        references=arguments.reference,
        sample_reads=arguments.sample,
    )
    with busy("Working out the figures"):
        report = build_report(sources)
    with busy("Drawing the charts"):
        save_report(report, page)
    print(*report.notes, f"Wrote {page}, {figures} and {tables}/", sep="\n", file=sys.stderr)
