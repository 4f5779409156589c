"""Call the barcode of each read of signal files. If interrupted, run it again to resume."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from riser_models.bundle import Bundle, load_bundle
from riser_models.inference.barcodes import UNCLASSIFIED_NAME, barcode_names, barcode_rule
from riser_models.io.tables import table_text
from riser_models.playback import BarcodeCalls, BarcodePlayer
from riser_models.signal_files import SignalRead
from riser_tools.batch.tables import write_read_table
from riser_tools.batch.units import Unit, plan_units
from riser_tools.commands import options

COLUMNS = ("read_id", "barcode", "confidence")
DEEPLEXICON_COLUMNS = ("fast5", "ReadID", "Barcode", "Confidence Interval")
DEEPLEXICON_UNCLASSIFIED = "unknown"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--model", required=True, metavar="NAME|PATH", help="a barcode model, such as deeplexicon3-rna002"
    )
    options.add_output(parser, "FILE.tsv", "the table to write")
    options.add_signal_inputs(parser)
    parser.add_argument(
        "--preset",
        default="accuracy",
        help="'accuracy' (the default) makes fewer wrong calls; 'recovery' calls more reads",
    )
    options.add_threshold(parser)
    parser.add_argument(
        "--format", type=str.lower, choices=("riser", "deeplexicon"), help="write the columns of this tool"
    )
    usable_cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    options.add_threads(parser, usable_cores or 1)


def run(arguments: Namespace) -> None:
    bundle = load_bundle(arguments.model)
    job = Demultiplexing(bundle, arguments.preset, arguments.threshold, arguments.format == "deeplexicon")
    barcode_rule(bundle.manifest, job.preset, job.threshold)  # Refuses before thousands of files are opened.
    for caveat in bundle.manifest.caveats:
        print(caveat, file=sys.stderr)
    units = plan_units(arguments.inputs, arguments.kit)
    names = job.names()
    header = (*DEEPLEXICON_COLUMNS, *(f"P_{name}" for name in names[:-1])) if job.as_deeplexicon else COLUMNS
    write_read_table(job, job, units, arguments.threads, arguments.output, header, names)


@dataclass
class Demultiplexing:
    """Turns a unit of reads into rows."""

    bundle: Bundle
    preset: str
    threshold: float | None = None
    as_deeplexicon: bool = False
    _player: BarcodePlayer | None = field(default=None, repr=False)

    def __call__(self, unit: Unit) -> bytes:
        player = self._player = self._player or BarcodePlayer(self.bundle, self.preset, self.threshold)
        files: list[str] = []

        def reads() -> Iterator[SignalRead]:
            for path, read in unit.reads_with_files(player.needed_samples):
                files.append(path.name)
                yield read

        calls = player.play(reads())
        names = self.names()
        barcodes = [names[index] for index in calls.barcodes.tolist()]
        if self.as_deeplexicon:
            return table_text(_deeplexicon_rows(files, calls, barcodes)).encode()
        confidence = map("{:.4f}".format, calls.confidence.tolist())
        return table_text(zip(calls.read_ids, barcodes, confidence, strict=True)).encode()

    def names(self) -> tuple[str, ...]:
        """The barcodes' names by index. Unclassified reads have index -1, so their name comes last."""
        unclassified = DEEPLEXICON_UNCLASSIFIED if self.as_deeplexicon else UNCLASSIFIED_NAME
        return *barcode_names(self.bundle.manifest), unclassified


def _deeplexicon_rows(
    files: Sequence[str], calls: BarcodeCalls, barcodes: Sequence[str]
) -> Iterator[Sequence[str]]:
    """DeePlexiCon's "Confidence Interval" is the margin of the best barcode over the second."""
    second, best = np.sort(calls.probabilities, axis=1)[:, -2:].T
    columns = files, calls.read_ids, barcodes, (best - second).tolist(), calls.probabilities.tolist()
    for file, read_id, barcode, margin, probabilities in zip(*columns, strict=True):
        yield file, read_id, barcode, f"{margin:.4f}", *map("{:.5f}".format, probabilities)
