"""List the most abundant genes of an earlier run, from its FASTQ or BAM files.

The table can be given as it is to --genes, as a target, and to --abundances, to simulate the sample.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import require_replaceable, whole_file
from riser_models.io.progress import busy
from riser_models.io.tables import table_text
from riser_models.reference.abundance import most_abundant
from riser_models.reference.target_files import MAX_NAMES
from riser_tools.commands.options import add_output, bounded
from riser_tools.commands.target_options import add_reference, reference_of

HEADER = table_text([("gene", "reads", "share")])


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="FASTQ or BAM files or folders, aligned or not")
    add("-n", "--count", type=bounded(int, 1, MAX_NAMES), default=100, help="how many genes (default: 100)")
    add_reference(parser, "what the reads are aligned to")
    add_output(parser, "FILE.tsv", "the table to write")


def run(arguments: Namespace) -> None:
    require_replaceable(arguments.output, HEADER.encode())
    if not (reference := reference_of(arguments)):
        raise InputError("give the --reference to align the reads to")
    with busy("Sampling and aligning reads"):
        genes = most_abundant(arguments.inputs, reference, arguments.count)
    with whole_file(arguments.output) as staged:
        rows = ((each.gene, each.reads, f"{each.share:.6f}") for each in genes)
        staged.write_text(HEADER + table_text(rows), "utf-8")
    sampled, share = round(genes[0].reads / genes[0].share), sum(each.share for each in genes)
    print(
        f"Wrote {len(genes):,} genes to {arguments.output}, which have {share:.1%} of {sampled:,} sampled "
        f"reads: from {genes[0].gene} ({genes[0].reads:,}) down to {genes[-1].gene} ({genes[-1].reads:,})."
    )
