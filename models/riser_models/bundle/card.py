"""Writes a model's card: what it was trained on and how well it does, as Markdown that suits a terminal."""

from collections.abc import Mapping, Sequence

from riser_models.bundle import Bundle
from riser_models.inference.manifest import Validation
from riser_models.inference.targets import has_real_evidence
from riser_models.io.outputs import whole_file

CARD_FILE = "CARD.md"
# The title and format of each table column, by its key in `Validation.figures`.
_FIGURES = {
    "target_called_on": ("Sensitivity", "{:.1%}"),
    "target_called_off": ("False neg.", "{:.1%}"),
    "other_called_on": ("False pos.", "{:.1%}"),
    "other_called_off": ("Specificity", "{:.1%}"),
    "balanced_accuracy": ("Accuracy", "{:.1%}"),
    "auroc": ("AUROC", "{:.3f}"),
}
_KEY = """\
- Reads: how many were in the target, and how many outside it.
- Sensitivity and false negatives: the shares of the target's reads called on and off target.
- False positives and specificity: the shares of the other reads called on and off target.
- Those four are of calls as made live, with the default preset. The remaining reads stay undecided.
- Accuracy (balanced) and AUROC use each read's last probability, however late it comes.
- A result with over 5% wrong calls, or an AUROC under 0.9, is marked as failed and validates nothing."""
_BARCODE_FIGURES = {
    "accuracy": ("Accuracy", "{:.1%}"),
    "recovery": ("Recovery", "{:.1%}"),
    "target_called_off": ("Miscalled", "{:.1%}"),
}
_BARCODE_KEY = """\
- Reads: how many had this barcode, and how many had another.
- Accuracy: of the reads called as this barcode, the share that have it.
- Recovery: of the reads that have it, the share called as any barcode.
- Miscalled: of the reads that have it, the share called as another barcode."""
_SYNTHETIC = (
    "Trained on synthetic barcodes, for rehearsal only: it is refused on real reads and real devices."
)


def card(bundle: Bundle) -> str:
    """The card's text, made from the bundle's manifest."""
    manifest = bundle.manifest
    unproven = [name for name in manifest.targets if not has_real_evidence(manifest, name)]
    barcodes = manifest.task == "barcode"
    columns, key = (_BARCODE_FIGURES, _BARCODE_KEY) if barcodes else (_FIGURES, _KEY)
    targets = [(name, ", ".join(classes)) for name, classes in manifest.targets.items()]
    sections = [
        f"# {manifest.name}",
        f"A {manifest.task} model for {manifest.kit} at {manifest.sample_rate_hz} Hz. "
        f"Architecture: {manifest.architecture}. Organism: {manifest.organism}.",
        *[_SYNTHETIC] * manifest.synthetic,
        *manifest.caveats,
        f"Barcodes: {', '.join(manifest.targets)}."
        if barcodes
        else _aligned_table([("Target", "Classes"), *targets]),
        f"No evidence from real reads: {', '.join(unproven)}."
        if unproven
        else "Every target has evidence from real reads.",
        "## Trained on",
        _bullets(manifest.trained_on),
    ]
    for signal, source in dict.fromkeys((entry.signal, entry.source) for entry in manifest.validation):
        entries = [entry for entry in manifest.validation if (entry.signal, entry.source) == (signal, source)]
        header = ("Target", "Reads", *(title for title, _ in columns.values()))
        rows = (_row(entry, columns) for entry in entries)
        sections += [f"## {signal.capitalize()} signal: {source}", _aligned_table([header, *rows])]
    if manifest.validation:
        sections.append(key)
    if manifest.findings:
        sections += ["## Also measured", _bullets(manifest.findings)]
    return "\n\n".join(sections) + "\n"


def write_card(bundle: Bundle) -> None:
    with whole_file(bundle.folder / CARD_FILE) as staged:
        staged.write_text(card(bundle), "utf-8")


def _row(entry: Validation, columns: Mapping[str, tuple[str, str]]) -> tuple[str, ...]:
    figures = (
        form.format(entry.figures[name]) if name in entry.figures else ""
        for name, (_, form) in columns.items()
    )
    return (
        entry.target + " (failed)" * (not entry.passed),
        f"{entry.target_reads}, {entry.other_reads}",
        *figures,
    )


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _aligned_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)
