"""`riser train`: from sequences or labelled reads to a checked bundle."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Annotated

import typer

from riser_models.errors import InputError
from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import busy
from riser_models.kits import kit_named

SEQUENCES, READS, PAPERS = "From sequences", "From reads", "For the papers' networks"
LEARNING_RATE = 1.5e-3


def command(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BUNDLE", help="The folder to make.")],
    fasta: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE...",
            help="A target and its sequences, as in virus=genome.fa.",
            rich_help_panel=SEQUENCES,
        ),
    ] = None,
    background: Annotated[
        Path | None,
        typer.Option(help="FASTA of everything else in the sample, if not human.", rich_help_panel=SEQUENCES),
    ] = None,
    trial_reads: Annotated[
        int | None,
        typer.Option(
            min=200,
            help="Synthetic reads for calibration: 20,000, or 4,000 for the papers' slower networks.",
            rich_help_panel=SEQUENCES,
        ),
    ] = None,
    reads: Annotated[
        list[Path] | None,
        typer.Option(metavar="INPUT...", help="Signal files or folders.", rich_help_panel=READS),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            help="A table of read_id and label. For barcodes, also a demultiplexer's table or a BAM.",
            rich_help_panel=READS,
        ),
    ] = None,
    label_column: Annotated[
        str | None,
        typer.Option(help="The column to learn: 'class', 'barcode' or another.", rich_help_panel=READS),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(help="'class' or 'barcode', if the column's name does not say.", rich_help_panel=READS),
    ] = None,
    barcodes: Annotated[
        str, typer.Option(metavar="A,B", help="The barcodes to learn, if not all.", rich_help_panel=READS)
    ] = "",
    kit: Annotated[
        str | None, typer.Option(help="RNA002 or RNA004. Reads usually say it themselves.")
    ] = None,
    arch: Annotated[
        str,
        typer.Option(help="streaming; RISER's cnn, resnet or tcn; or DeePlexiCon's resnet20 or resnet56."),
    ] = "streaming",
    start_from: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="The model to start from, if not the shipped one.")
    ] = None,
    from_scratch: Annotated[bool, typer.Option("--from-scratch", help="Start from random weights.")] = False,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Optimisation steps. By default, they follow the input's size.")
    ] = None,
    max_minutes: Annotated[
        float, typer.Option(min=0.01, help="The most time to spend on those steps.")
    ] = 7.5,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the batches and any random weights.")] = 0,
    trim: Annotated[
        str,
        typer.Option(
            help="Where RISER's window starts: after the 'detected' tail, or a 'fixed' trim.",
            rich_help_panel=PAPERS,
        ),
    ] = "detected",
    trim_seconds: Annotated[
        float, typer.Option(help="The length of the fixed trim.", rich_help_panel=PAPERS)
    ] = 2.2,
    window_seconds: Annotated[
        float, typer.Option(help="The length of RISER's window.", rich_help_panel=PAPERS)
    ] = 4.0,
    image_size: Annotated[
        int, typer.Option(help="The width of DeePlexiCon's image.", rich_help_panel=PAPERS)
    ] = 224,
    segmenter: Annotated[
        str, typer.Option(help="How DeePlexiCon finds the adapter: b_roll or b_conv.", rich_help_panel=PAPERS)
    ] = "b_roll",
) -> None:
    """Make a model from sequences alone, or from your own labelled reads.

    Give either --fasta with --kit, or --reads with --labels. If interrupted, run it again to resume.
    It needs riserd's 'train' extra.
    """
    settings = repr(sorted(locals().items()))
    if bool(fasta) == bool(reads) or bool(reads) != bool(labels) or (background and not fasta):
        raise InputError("give either --fasta NAME=FILE (and --background), or --reads with --labels")
    task = _task(task, label_column, labels, barcodes)
    require_free(output)
    if not importlib.util.find_spec("torch"):  # Say so before reading what may be a whole run.
        raise ModuleNotFoundError(name="torch")
    from riser_models.labelling.barcodes import read_barcode_labels
    from riser_models.playback import LIVE_SAMPLES
    from riser_models.signal_files import read_signals
    from riser_models.training import material
    from riser_models.training.published.options import ARCHITECTURES, PublishedOptions

    if arch.lower() not in ("streaming", *ARCHITECTURES):
        raise InputError(f"unknown architecture {arch!r}; choose from streaming, {', '.join(ARCHITECTURES)}")
    chemistry = kit_named(kit) if kit else None
    with busy("Reading the input"):
        if reads and labels and task == "barcode":
            chosen = [name.strip() for name in barcodes.split(",") if name.strip()]
            known = read_barcode_labels(labels, label_column or task, chosen)
            lessons = material.from_labels(read_signals(reads, LIVE_SAMPLES), known, labels, chemistry)
        elif reads and labels:
            lessons = material.from_reads(reads, labels, label_column or task, chemistry)
        elif chemistry:
            targets = [_named_file(argument) for argument in fasta or ()]
            # With fewer, the chance of one or two wrong calls decides the thresholds.
            trial_reads = trial_reads or (20_000 if arch.lower() == "streaming" else 4000)
            lessons = material.from_sequences(targets, background, chemistry, seed, trial_reads)
        else:
            raise InputError("--fasta needs --kit RNA002 or --kit RNA004")

    from riser_models.training.barcodes.train import train_barcodes
    from riser_models.training.custom import Request, train
    from riser_models.training.loop import Plan
    from riser_tools.offline.evaluation_report import as_json, print_tables

    # Only the same command on the same material may resume.
    key = hashlib.sha256(settings.encode() + lessons.fingerprint()).hexdigest()[:12]
    checkpoint = output.resolve().with_name(f".{output.resolve().name}.{key}.checkpoint")
    plan = Plan(1, 60 * max_minutes, LEARNING_RATE, seed=seed, checks=15, patience=6, checkpoint=checkpoint)
    published = PublishedOptions(trim, trim_seconds, window_seconds, image_size, segmenter)  # type: ignore[arg-type]
    request = Request(output.resolve().name, arch.lower(), start_from, from_scratch, steps, published)
    print(f"{'Resuming' if checkpoint.exists() else 'Training'} on the {plan.device}.", file=sys.stderr)
    try:
        with whole_folder(output) as folder, busy("Preparing reads, training, then calibrating"):
            if task == "barcode":
                findings = train_barcodes(lessons, request, plan, folder).manifest.findings
            else:
                _, evaluation = train(lessons, request, plan, folder)
                report = as_json([evaluation], "reads held out of training")
                (folder / "report.json").write_text(report, "utf-8")
    except KeyboardInterrupt:
        if checkpoint.exists():
            print(f"Interrupted. The same command carries on from {checkpoint}.", file=sys.stderr)
        raise
    checkpoint.unlink()
    if task == "barcode":
        print(*findings, sep="\n")
    else:
        print_tables([evaluation])
    print(f"Wrote {output}. 'riser models {output}' shows its card.")


def _task(asked: str | None, column: str | None, labels: Path | None, barcodes: str) -> str:
    task = (asked or ("barcode" if barcodes or "barcode" in (column or "").lower() else "class")).lower()
    if task not in ("class", "barcode"):
        raise InputError(f"unknown task {asked!r}; choose class or barcode")
    if task == "barcode" and not labels:
        raise InputError("barcodes are learnt from reads, not sequences; give --reads with --labels")
    if task == "class" and barcodes:
        raise InputError("--barcodes does not go with --task class")
    if task == "class" and labels and labels.suffix.lower() in (".bam", ".sam"):
        raise InputError(
            f"for the barcodes in {labels}, add --task barcode; for classes, make a table with 'riser label'"
        )
    return task


def _named_file(argument: str) -> tuple[str, Path]:
    name, _, file = argument.partition("=")
    if not name or not file:
        raise InputError(f"--fasta {argument}: write NAME=FILE, such as virus=genome.fa")
    return name.strip(), Path(file).expanduser()
