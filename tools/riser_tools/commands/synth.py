"""Write synthetic reads to DIR/reads.pod5, and their true classes, barcodes and genes to DIR/labels.tsv.

They are reads of --reference, or of made-up genes, whose sequences go to DIR/made_up_reference.fa.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

import numpy as np

from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import counted
from riser_models.io.tables import table_text
from riser_models.kits import kit_named
from riser_models.signal_files import SignalRead, write_pod5
from riser_models.synthesis.expression import write_made_up_reference
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_sim.samples import read_expression
from riser_tools.commands.options import add_number, add_output, bounded
from riser_tools.commands.simulator_options import add_abundances
from riser_tools.commands.target_options import add_reference


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--reads", type=bounded(int, 1), required=True, metavar="N", help="how many")
    parser.add_argument("--kit", required=True, help="RNA002 or RNA004")
    add_output(parser, "DIR", "the folder to make")
    add_number(parser, "--barcodes", bounded(int, 0, 96), 0, "spread the reads over this many barcodes")
    add_number(parser, "--seed", bounded(int, 0), 0, "changes the reads, not the barcode set")
    add_reference(parser, "the sample's genes, in place of made-up ones")
    add_abundances(parser)


def run(arguments: Namespace) -> None:
    require_free(arguments.output)
    kit, count = kit_named(arguments.kit), arguments.reads
    expression = read_expression(arguments.reference, arguments.abundances)
    if expression and expression.warning:
        print(f"Warning: {expression.warning}.", file=sys.stderr)
    library = SyntheticLibrary(kit, arguments.seed, None, [1] * arguments.barcodes, expression)
    rng = np.random.default_rng([arguments.seed, kit.sample_rate_hz, arguments.barcodes])
    with (
        whole_folder(arguments.output) as folder,
        (folder / "labels.tsv").open("w", encoding="utf-8") as labels,
    ):

        def reads() -> Iterator[SignalRead]:
            labels.write("read_id\tclass\tbarcode\tgene\n")
            for read, truth in recordings(library, count, rng):
                labels.write(table_text([(read.read_id, truth.class_name, truth.barcode, truth.gene)]))
                yield read

        write_pod5(folder / "reads.pod5", counted("Synthesising", reads(), count))
        if not expression:
            write_made_up_reference(folder)
    print(f"Wrote {count:,} synthetic {kit.name} reads to {arguments.output}.")
