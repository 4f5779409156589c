"""`riser report`: what a run's adaptive sampling did, and whether it paid."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from riser_models.io.progress import busy
from riser_tools.offline import options


def command(
    state_dirs: Annotated[
        list[Path], typer.Argument(metavar="STATE_DIR...", help="riserd's state folder, or one run's in it.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE.html",
            help="The page to write. FILE.json and FILE.tables/ go beside it.",
        ),
    ],
    runs: Annotated[
        list[str] | None,
        typer.Option(
            "--run", metavar="RUN...", help="Positions or run ids. Default: each position's latest."
        ),
    ] = None,
    control: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="The control run, if each condition had its own flow cell."),
    ] = None,
    bams: Annotated[
        list[Path] | None, typer.Option("--bam", metavar="FILE...", help="The runs' reads, aligned.")
    ] = None,
    annotation: Annotated[
        Path | None,
        typer.Option(
            "--annotation",
            "--gtf",
            "--fasta",
            help="For --bam: a GENCODE or Ensembl GTF, or transcript FASTA.",
        ),
    ] = None,
    summaries: Annotated[
        list[Path] | None,
        typer.Option("--summary", metavar="FILE...", help="MinKNOW's sequencing summaries."),
    ] = None,
    pore_scans: Annotated[
        list[Path] | None,
        typer.Option("--pore-scan", metavar="FILE...", help="MinKNOW's pore scan CSV files."),
    ] = None,
    transcripts: Annotated[
        list[str] | None,
        typer.Option("--transcript", metavar="NAME...", help="Transcripts or genes to show coverage along."),
    ] = None,
) -> None:
    """Report on a run, during it or after it: one HTML page, and its figures as JSON and TSV."""
    options.use_one_thread()
    from riser_tools.reporting.build import Sources, build_report
    from riser_tools.reporting.saving import companions, save_report

    figures, tables = companions(output)
    files = bams or (), annotation, summaries or (), pore_scans or ()
    with busy("Working out the figures"):
        report = build_report(Sources(state_dirs, runs or (), control, *files, transcripts or ()))
    with busy("Drawing the charts"):
        save_report(report, output)
    print(*report.notes, f"Wrote {output}, {figures} and {tables}/", sep="\n", file=sys.stderr)
