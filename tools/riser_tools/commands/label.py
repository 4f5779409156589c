"""Label reads by class or by barcode, from a BAM, for 'riser train' and 'riser evaluate'.

Give one of --annotation, --barcode-references and --barcode-tags.
"""

import itertools
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from riser_models.errors import InputError
from riser_models.io.outputs import require_replaceable, whole_file
from riser_models.io.progress import busy, progress_bar
from riser_models.io.tables import write_rows
from riser_models.labelling.alignments import drop_surplus, label_reads
from riser_models.labelling.annotations import read_annotation
from riser_models.labelling.barcodes import barcodes_from_references, barcodes_from_tags
from riser_tools.commands import options


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("alignments", type=Path, nargs="+", metavar="BAM", help="BAM, SAM or CRAM files, or folders of them")
    options.add_output(parser, "FILE.tsv", "the table to write")
    options.add_annotation(parser, "for classes")
    add("--barcode-references", type=Path, metavar="TABLE", help="for barcodes: each reference's barcode")
    add("--barcode-tags", action="store_true", help="for barcodes: take those that Dorado or MinKNOW called")
    add(
        "--balance",
        action=BooleanOptionalAction,
        default=True,
        help="keep as many coding reads as non-coding ones (the default); turn it off to evaluate",
    )
    options.add_number(parser, "--seed", int, 0, "chooses the reads that balancing keeps")


def run(arguments: Namespace) -> None:
    annotation, references, output = arguments.annotation, arguments.barcode_references, arguments.output
    if bool(annotation) + bool(references) + arguments.barcode_tags != 1:
        raise InputError("give one of --annotation, --barcode-references and --barcode-tags")
    inputs = filter(None, [*arguments.alignments, annotation, references])
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input; name another file to write")
    require_replaceable(output, b"read_id\t")
    if annotation:
        _label_classes(arguments.alignments, annotation, output, arguments.balance, arguments.seed)
    else:
        _label_barcodes(arguments.alignments, references, output)


def _label_barcodes(alignments: list[Path], references: Path | None, output: Path) -> None:
    with busy("Reading the alignments"):
        labels = (
            barcodes_from_references(alignments, references) if references else barcodes_from_tags(alignments)
        )
    _save(output, ("read_id", "barcode"), labels.items())
    _print_counts("Labelled", Counter(labels.values()))


def _label_classes(alignments: list[Path], annotation: Path, output: Path, balance: bool, seed: int) -> None:
    with busy("Reading the annotation"):
        known = read_annotation(annotation)
    with progress_bar("Alignments", None) as advance:
        genes, left_out = label_reads(alignments, known, advance)
    if balance:
        left_out["to balance the classes"] = drop_surplus(genes, seed)
    rows = ((read_id, gene.class_name, gene.coding_class, gene.name) for read_id, gene in genes.items())
    _save(output, ("read_id", "class", "coding", "gene"), rows)
    _print_counts("Labelled", Counter(gene.class_name for gene in genes.values()))
    _print_counts("Left out", +left_out)


def _save(output: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    with busy("Writing the table"), whole_file(output) as staged, staged.open("w", encoding="utf-8") as file:
        write_rows(file, itertools.chain([header], rows))


def _print_counts(title: str, counts: Counter[str]) -> None:
    shares = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    print(f"{title} {counts.total():,} reads{': ' if counts else ''}{shares}", file=sys.stderr)
