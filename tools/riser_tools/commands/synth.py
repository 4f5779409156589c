"""`riser synth`: labelled synthetic reads, to practise on."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from riser_models.io.outputs import whole_folder
from riser_models.io.progress import progress_bar
from riser_models.kits import kit_named


def command(
    count: Annotated[int, typer.Option("--reads", "-n", min=1, help="The number of reads.")],
    kit: Annotated[str, typer.Option(help="RNA002 or RNA004.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to make.")],
    barcodes: Annotated[
        int, typer.Option(min=0, max=96, help="Spread the reads evenly over this many barcodes.")
    ] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Changes the reads, not the barcode set.")] = 0,
) -> None:
    """Write synthetic reads of a human cell line to DIR/reads.pod5, and the truth to DIR/labels.tsv."""
    import numpy as np

    from riser_models.signal_files import SignalRead, write_pod5
    from riser_models.synthesis.library import SyntheticLibrary
    from riser_models.synthesis.recording import BATCH_READS, recordings

    chemistry = kit_named(kit)
    library = SyntheticLibrary(chemistry, seed, barcodes=[1] * barcodes)
    rng = np.random.default_rng([seed, chemistry.sample_rate_hz, barcodes])
    with (
        whole_folder(output) as folder,
        (folder / "labels.tsv").open("w", encoding="utf-8") as labels,
        progress_bar("Synthesising", count) as advance,
    ):

        def reads() -> Iterator[SignalRead]:
            labels.write("read_id\tclass\tbarcode\n")
            for number, (read, made) in enumerate(recordings(library, count, rng), 1):
                labels.write(f"{read.read_id}\t{made.leaf}\t{made.barcode}\n")
                yield read
                if number % BATCH_READS == 0:
                    advance(BATCH_READS)

        write_pod5(folder / "reads.pod5", reads())
    print(f"Wrote {count:,} synthetic {chemistry.name} reads to {output}.")
