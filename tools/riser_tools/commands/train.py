"""Make a model from sequences alone, or from your own labelled reads.

Give --fasta with --kit, which takes seconds; --reads with --labels; or --run-folder. Training on reads needs
riserd's 'train' extra; if interrupted, run it again to resume.
"""

import hashlib
import importlib
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from riser_models.errors import InputError, first_few
from riser_models.inference.manifest import OTHER, require_usable_names
from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import busy
from riser_models.io.skipping import skipping
from riser_models.kits import kit_named
from riser_models.labelling.barcodes import read_barcode_labels
from riser_models.playback import LIVE_SAMPLES
from riser_models.reference.index import open_reference
from riser_models.reference.target_files import parse_fasta_target
from riser_models.sequences import SequenceSet
from riser_models.signal_files import read_signals
from riser_tools.commands.options import Several, add_number, add_output, bounded
from riser_tools.commands.target_options import read_target_file
from riser_tools.evaluating.tables import as_json, print_tables

if TYPE_CHECKING:
    from riser_models.training.training_set import TrainingSet

LEARNING_RATE = 1.5e-3


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_output(parser, "BUNDLE", "the model's folder, which must be new")
    add("--kit", help="RNA002 or RNA004; with reads, only for files that name no kit, or the wrong one")
    add(
        "--arch",
        type=str.lower,
        default="streaming",
        help="streaming (the default); RISER's cnn, resnet or tcn; or DeePlexiCon's resnet20 or resnet56",
    )
    add("--start-from", metavar="NAME|PATH", help="the model to start from (default: the shipped one)")
    add("--from-scratch", action="store_true", help="start from random weights")
    add("--steps", type=bounded(int, 1), metavar="N", help="training steps (default: by the input's size)")
    add_number(parser, "--max-minutes", bounded(float, 0.01), 7.5, "the most time to spend on those steps")
    add_number(parser, "--seed", bounded(int, 0), 0, "chooses the batches and any random weights")

    sequences = parser.add_argument_group("from sequences (reads are matched to them; no network is trained)")
    add = sequences.add_argument
    add("--fasta", action=Several, metavar="NAME=FILE", help="a target's sequences, as in virus=genome.fa")
    add(
        "--background",
        type=Path,
        metavar="FILE",
        help="the sample's transcripts, to find repeats and look-alikes",
    )
    add_number(
        sequences, "--trial-reads", bounded(int, 200, 20_000), 400, "synthetic reads to try the model on"
    )

    add = parser.add_argument_group("from reads").add_argument
    add("--reads", action=Several, type=Path, metavar="INPUT", help="signal files or folders")
    add("--labels", type=Path, metavar="FILE", help="a table of read_id and label; for barcodes, also a BAM")
    add(
        "--run-folder",
        type=Path,
        metavar="DIR",
        help="instead of --reads and --labels: a MinKNOW run with POD5 and basecalls",
    )
    add("--reference", action=Several, type=Path, metavar="FILE", help="labels that run's reads by alignment")
    add("--label-column", metavar="NAME", help="the column to learn: 'class', 'barcode' or another")
    add("--task", help="'class' or 'barcode', if the column's name does not say")
    add("--barcodes", default="", metavar="A,B", help="the barcodes to learn (default: all)")

    papers = parser.add_argument_group("for the papers' networks")
    papers.add_argument(
        "--trim",
        default="detected",
        help="start RISER's window after the 'detected' tail (the default), or after a 'fixed' trim",
    )
    add_number(papers, "--trim-seconds", float, 2.2, "the length of the fixed trim")
    add_number(papers, "--window-seconds", float, 4.0, "the length of RISER's window")
    add_number(papers, "--image-size", int, 224, "the width of DeePlexiCon's image")
    papers.add_argument(
        "--segmenter", default="b_roll", help="DeePlexiCon's adapter search: b_roll (the default) or b_conv"
    )


def run(arguments: Namespace) -> None:
    fasta, reads, labels = arguments.fasta, arguments.reads, arguments.labels
    run_folder, reference = arguments.run_folder, arguments.reference
    if (
        sum(map(bool, (fasta, reads, run_folder))) != 1
        or bool(reads) != bool(labels)
        or (arguments.background and not fasta)
        or (reference and not run_folder)
    ):
        raise InputError(
            "give one of: --fasta NAME=FILE (and --background); --reads with --labels; "
            "--run-folder (and --reference)"
        )
    task = _task(arguments.task, arguments.label_column, labels or run_folder, arguments.barcodes)
    if run_folder and (task == "class") != bool(reference):
        raise InputError("--run-folder takes either --reference, to learn classes, or --task barcode")
    require_free(arguments.output)
    if fasta:
        _from_sequences(arguments)
    else:
        _from_reads(arguments, task)


def _from_reads(arguments: Namespace, task: str) -> None:
    importlib.import_module("torch")  # It is an extra. If it is missing, say so before reading a whole run.
    from riser_models.published.training import ARCHITECTURES, PublishedTrainer
    from riser_models.training.barcodes.train import train_barcodes
    from riser_models.training.classes.train import train_classes
    from riser_models.training.loop import TrainingSchedule
    from riser_models.training.training_set import TrainingRequest

    arch, output = arguments.arch, arguments.output
    if arch not in ("streaming", *ARCHITECTURES):
        raise InputError(f"unknown architecture {arch!r}; choose from streaming, {', '.join(ARCHITECTURES)}")
    with busy("Reading the input"):
        training_set = _read_training_set(arguments, task)

    # Only the same command on the same training set may resume.
    key = hashlib.sha256(repr(arguments).encode() + training_set.fingerprint()).hexdigest()[:12]
    name, max_seconds = output.resolve().name, 60 * arguments.max_minutes
    checkpoint = output.resolve().with_name(f".{name}.{key}.checkpoint")
    schedule = TrainingSchedule(
        1, max_seconds, LEARNING_RATE, seed=arguments.seed, checks=15, patience=6, checkpoint=checkpoint
    )
    window = arguments.trim, arguments.trim_seconds, arguments.window_seconds
    image = arguments.image_size, arguments.segmenter
    trainer = PublishedTrainer(*window, *image) if arch in ARCHITECTURES else None
    request = TrainingRequest(
        name, arch, arguments.start_from, arguments.from_scratch, arguments.steps, trainer
    )
    print(f"{'Resuming' if checkpoint.exists() else 'Training'} on the {schedule.device}.", file=sys.stderr)
    try:
        with whole_folder(output) as folder, busy("Preparing reads, training, then calibrating"):
            if task == "barcode":
                findings = train_barcodes(training_set, request, schedule, folder).manifest.findings
            else:
                _, evaluation = train_classes(training_set, request, schedule, folder)
                report = as_json([evaluation], "reads held out of training")
                (folder / "report.json").write_text(report, "utf-8")
    except KeyboardInterrupt:
        if checkpoint.exists():
            print(f"Interrupted. The same command carries on from {checkpoint}.", file=sys.stderr)
        raise
    checkpoint.unlink(missing_ok=True)
    if task == "barcode":
        print(*findings, sep="\n")
    else:
        print_tables([evaluation])
    print(f"Wrote {output}. 'riser models {output}' shows its card.")


def _read_training_set(arguments: Namespace, task: str) -> "TrainingSet":
    from riser_models.training.training_set import from_labels, from_reads
    from riser_tools.evaluating.run_labels import barcode_labels, class_labels, signals_of
    from riser_tools.reporting.run_folder import RunFolder

    kit = kit_named(arguments.kit) if arguments.kit else None
    barcodes = [name.strip() for name in arguments.barcodes.split(",") if name.strip()]
    if arguments.run_folder:
        # A run that is going on always has unfinished files, which is no cause for exit status 4.
        with skipping() as notes:
            folder = RunFolder([arguments.run_folder])
            if task == "barcode":
                labels = barcode_labels(folder, barcodes)
            else:
                labels = class_labels(folder, open_reference(arguments.reference))
            training_set = from_labels(signals_of(folder, labels, kit), labels, arguments.run_folder, kit)
        sys.stderr.writelines(f"{folder.shorten_paths(line)}\n" for line in notes.lines())
        return training_set
    table, column = arguments.labels, arguments.label_column or task
    if task == "class":
        return from_reads(arguments.reads, table, column, kit)
    labels = read_barcode_labels(table, column, barcodes)
    return from_labels(read_signals(arguments.reads, LIVE_SAMPLES, kit), labels, table, kit)


def _from_sequences(arguments: Namespace) -> None:
    from riser_models.training.sequence_bundle import TRIAL_SOURCE, bundle_sequences  # This loads numba.

    if not arguments.kit:
        raise InputError("--fasta needs --kit RNA002 or --kit RNA004")
    if arguments.arch != "streaming":
        raise InputError(
            f"--arch {arguments.arch} learns from reads; make them with 'riser synth --reference'"
        )
    kit, output, files = kit_named(arguments.kit), arguments.output, list(map(_named_file, arguments.fasta))
    spelling = {name.casefold(): name for name, _ in reversed(files)}
    classes = {spelling[name.casefold()]: SequenceSet() for name, _ in files}
    require_usable_names(list(classes), reserved=("none", OTHER))
    for name, path in files:
        classes[spelling[name.casefold()]] |= parse_fasta_target(read_target_file(path), str(path))
    if arguments.background:
        with busy("Opening the background, which is indexed the first time"):
            background = open_reference([arguments.background])
        for name, sequences in classes.items():
            classes[name] = background.mask_repeats(sequences)
            if similar := [each.gene for each in background.similar_genes(classes[name])]:
                print(f"Reads of {first_few(similar)} will be taken for {name} too.", file=sys.stderr)
    with whole_folder(output) as folder, busy("Trying synthetic reads"):
        trial = arguments.trial_reads, arguments.seed
        _, evaluation = bundle_sequences(classes, kit, output.resolve().name, folder, *trial)
        (folder / "report.json").write_text(as_json([evaluation], TRIAL_SOURCE), "utf-8")
    print_tables([evaluation])
    print(f"Wrote {output}, which matches reads to the sequences; nothing needed training.")


def _task(asked: str | None, column: str | None, labels: Path | None, barcodes: str) -> str:
    """'class' or 'barcode': as --task says, or else as --barcodes and the column's name suggest."""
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
