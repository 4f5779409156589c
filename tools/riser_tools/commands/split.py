"""Write a file of reads for each barcode, class or action. If interrupted, run it again to resume."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_tools.commands.options import Several, add_output, add_threads
from riser_tools.splitting.split import split_reads


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="FASTQ, BAM, SAM, CRAM or POD5 files, or folders",
    )
    add(
        "--calls",
        action=Several,
        type=Path,
        required=True,
        metavar="TABLE",
        help="tables, or folders of them, from 'riser demux', 'riser classify', 'riserctl export' or "
        "another tool, and the sequencing summary",
    )
    add_output(parser, "DIR", "a new folder to fill")
    add(
        "--by",
        action=Several,
        default=(),
        metavar="COLUMN",
        help="barcode, class, call, action or any other column; several make nested folders "
        "(default: whichever of those four the table has)",
    )
    add("--samples", type=Path, metavar="SHEET", help="a table of barcode and sample, to name the files")
    add("--mix-ejected", action="store_true", help="do not set the ejected reads of each barcode apart")
    add_threads(parser)


def run(arguments: Namespace) -> None:
    counts = split_reads(
        arguments.inputs,
        arguments.calls,
        arguments.output,
        arguments.by,
        arguments.samples,
        arguments.threads,
        arguments.mix_ejected,
    )
    for name, count in counts.items():
        print(f"{count:>12,}  {name}")
    print(f"{sum(counts.values()):,} records in {arguments.output}", file=sys.stderr)
