"""`riser label`: a class or a barcode for each read, from a BAM."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_models.io.progress import busy, progress_bar
from riser_tools.offline import options


def command(
    alignments: Annotated[
        list[Path], typer.Argument(metavar="BAM...", help="Reads aligned to a genome or a transcriptome.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.tsv", help="The table to write.")],
    annotation: Annotated[
        Path | None,
        typer.Option(
            "--annotation",
            "--gtf",
            "--fasta",
            help="For classes: a GENCODE or Ensembl GTF, or transcript FASTA.",
        ),
    ] = None,
    references: Annotated[
        Path | None,
        typer.Option("--barcode-references", help="For barcodes: a table of each reference and its barcode."),
    ] = None,
    tags: Annotated[
        bool, typer.Option("--barcode-tags", help="For barcodes: take Dorado's BC tags.")
    ] = False,
    balance: Annotated[
        bool, typer.Option(help="Keep as many coding reads as non-coding ones. Turn it off to evaluate.")
    ] = True,
    seed: Annotated[int, typer.Option(help="Chooses the reads that balancing keeps.")] = 0,
) -> None:
    """Label reads by class or by barcode, from a BAM, for 'riser train' and 'riser evaluate'.

    Give one of --annotation, --barcode-references and --barcode-tags.
    """
    if bool(annotation) + bool(references) + tags != 1:
        raise InputError("give one of --annotation, --barcode-references and --barcode-tags")
    options.require_not_input(output, [*alignments, *filter(None, (annotation, references))])
    if annotation:
        _label_classes(alignments, annotation, output, balance, seed)
    else:
        _label_barcodes(alignments, references, output)


def _label_barcodes(alignments: list[Path], references: Path | None, output: Path) -> None:
    from riser_models.labelling.barcodes import barcodes_from_references, barcodes_from_tags

    with busy("Reading the alignments"):
        labels = (
            barcodes_from_references(alignments, references) if references else barcodes_from_tags(alignments)
        )
    _save(output, ("read_id", "barcode"), labels.items())
    _print_counts("Labelled", Counter(labels.values()))


def _label_classes(alignments: list[Path], annotation: Path, output: Path, balance: bool, seed: int) -> None:
    from riser_models.labelling.alignments import drop_surplus, label_reads
    from riser_models.labelling.annotations import read_annotation

    with busy("Reading the annotation"):
        known = read_annotation(annotation)
    with progress_bar("Alignments", None) as advance:
        genes, left_out = label_reads(alignments, known, advance)
    if balance:
        left_out["to balance the classes"] = drop_surplus(genes, seed)
    rows = ((read_id, gene.leaf, gene.coding_class, gene.name) for read_id, gene in genes.items())
    _save(output, ("read_id", "class", "coding", "gene"), rows)
    _print_counts("Labelled", Counter(gene.leaf for gene in genes.values()))
    _print_counts("Left out", +left_out)


def _save(output: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from riser_models.io.outputs import whole_file
    from riser_models.io.tables import write_rows

    with busy("Writing the table"), whole_file(output) as staged, staged.open("w", encoding="utf-8") as file:
        write_rows(file, itertools.chain([header], rows))


def _print_counts(title: str, counts: Counter[str]) -> None:
    shares = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    print(f"{title} {counts.total():,} reads{': ' if counts else ''}{shares}", file=sys.stderr)
