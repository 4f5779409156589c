"""Turns the calls that riserd made on whole reads, and those reads' basecalls, into evidence for its models.

The journal names the weights that made each call. They existed before the read did, so none of these reads
can have trained them. That does not hold for replayed reads, so a simulated position gives no evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from riser_models.evaluation import evidence
from riser_models.evaluation.estimates import Estimate, auroc, share
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.inference.calling import Call
from riser_models.inference.manifest import Validation
from riser_tools.reporting.alignments import Alignments
from riser_tools.reporting.runs import Condition, ReportedRun, divide
from riser_tools.reporting.scan import CALLS, SLICE_ROWS
from riser_tools.reporting.truth import DORADO_BARCODE, in_target, in_target_of, named_classes
from riserd.journal.frames import read_frames
from riserd.journal.schema import RecordedGroup

COLUMNS = ("read_id", "revision", "channel", "target", "call", "leaf_probabilities", *CALLS)
MIN_BARCODE_RECOVERY = 0.5


@dataclass(frozen=True)
class Finding:
    """The result for one class or barcode of one model."""

    name: str
    model: str
    model_sha256: dict[str, str]
    obstacle: str = ""  # Why it could not be judged.
    target_reads: int = 0
    other_reads: int = 0
    figures: dict[str, Estimate] = field(default_factory=dict)

    @property
    def why_not_judged(self) -> str:
        if self.obstacle or min(self.target_reads, self.other_reads) >= evidence.MIN_READS_EACH_SIDE:
            return self.obstacle
        return (
            f"too few reads: {self.target_reads:,} of it and {self.other_reads:,} others, where "
            f"{evidence.MIN_READS_EACH_SIDE} of each are needed; try again when more basecalls have come"
        )

    @property
    def shortcomings(self) -> list[str]:
        """Why it fails, in words; empty if it passes. Only for a finding that could be judged."""
        found, recovery = evidence.shortcomings(self.figures), self.figures["target_called_on"].value
        # A barcode has no AUROC, and a model that called none would make no wrong call.
        if "auroc" not in self.figures and recovery < MIN_BARCODE_RECOVERY:
            found.append(
                f"only {recovery:.1%} of its reads were recognised (at least {MIN_BARCODE_RECOVERY:.0%})"
            )
        return found

    @property
    def passed(self) -> bool:
        return not (self.why_not_judged or self.shortcomings)

    def as_entry(self, run: ReportedRun) -> Validation:
        return Validation(
            target=self.name,
            signal="real",
            source=f"the basecalls of run {run.description}",
            target_reads=self.target_reads,
            other_reads=self.other_reads,
            figures={name: round(estimate.value, 4) for name, estimate in self.figures.items()},
            passed=self.passed,
        )


def latest_of_each(findings: Sequence[Finding]) -> list[Finding]:
    """Where several dry runs tried one class of one model, the latest that could be judged decides."""
    judged_last = sorted(findings, key=lambda finding: not finding.why_not_judged)
    return list({(one.name, repr(one.model_sha256)): one for one in judged_last}.values())


def whole_reads(run: ReportedRun, alignments: Alignments) -> tuple[list[Condition], pl.DataFrame]:
    """The run's dry runs, oldest first, and the basecalled reads of those and of its control channels."""
    conditions, members = divide(run, 0, name_the_run=False)
    members = members.filter(
        pl.col("condition").is_in([one.number for one in conditions if one.is_control or one.group.dry_run])
    )
    parts = []
    for frame in read_frames(run, COLUMNS, SLICE_ROWS):
        frame = frame.cast({"revision": pl.Int32, "channel": pl.Int16})
        frame = frame.join(members, on=("revision", "channel", "target"))
        found, from_files = alignments.index.look_up(frame["read_id"])
        parts.append(frame.filter(found).hstack(from_files))
    dry_runs = [one for one in conditions if one.group.dry_run and not one.is_control]
    return sorted(dry_runs, key=lambda one: max(one.revisions)), pl.concat(parts)


def judge_classes(group: RecordedGroup, reads: pl.DataFrame, alignments: Alignments) -> Iterator[Finding]:
    """A finding for each class of a dry run's target, from that group's own `reads`.

    A class that is matched by sequence needs no evidence, and is left out.
    """
    obstacle = _obstacle(group, alignments)
    for name, classes in named_classes(group).items():
        if name in group.sequence_classes:
            continue
        if obstacle:
            yield Finding(name, group.model, group.model_sha256, obstacle)
            continue
        # The call was for the whole target. The class's own probability shows that the model also tells it
        # from the target's other classes, which matters when it is later selected alone.
        known = reads.with_columns(inside=in_target(classes)).drop_nulls("inside")
        inside = known["inside"].to_numpy()
        columns = [group.leaves.index(member) for member in group.targets.get(name, [name])]
        scores = np.full(len(known), inside.mean() if len(known) else 0)  # For reads that gave no output.
        for row, stored in enumerate(known["leaf_probabilities"]):
            if stored:
                scores[row] = np.frombuffer(stored, "<f4")[columns].sum()
        on, off = (pl.col("call") == call.label for call in (Call.ON_TARGET, Call.OFF_TARGET))
        targets, others = known.filter("inside"), reads.filter(~in_target_of(group))
        figures = _call_figures(targets, others, on, off) | {"auroc": auroc(scores[inside], scores[~inside])}
        yield _finding(name, group.model, group.model_sha256, targets, others, figures)


def _obstacle(group: RecordedGroup, alignments: Alignments) -> str:
    """Why this dry run cannot be evidence for its classes, if it cannot."""
    # Reads of a part that the reference lacks may align elsewhere, and would pass for wrong calls.
    if gaps := alignments.gaps(group):
        return "; ".join(gaps)
    if group.selects_barcodes:
        return "a class is judged only in a dry run that does not select barcodes"
    if group.preset != "careful":
        return "evidence is for the default preset; start the dry run without --preset and --threshold"
    return ""


def judge_barcodes(run: ReportedRun, reads: pl.DataFrame) -> Iterator[Finding]:
    """The latest barcode model's barcodes, if Dorado found enough of them or a rule lacks evidence."""
    latest = next((group for group in reversed(run.groups) if group.barcodes), None)
    if latest is None:
        return
    same = [
        (number, group)
        for number, revision in run.revisions.items()
        for group in revision.groups
        if group.barcode_model_sha256 == latest.barcode_model_sha256
    ]
    unvalidated = {name for _, group in same for name in group.unvalidated}
    called = pl.col("barcode")
    reads = reads.filter(pl.col("revision").is_in([number for number, _ in same]), called != "")
    for name in latest.barcodes:
        targets, others = reads.filter(DORADO_BARCODE.eq(name)), reads.filter(DORADO_BARCODE.ne(name))
        if len(targets) >= evidence.MIN_READS_EACH_SIDE or name in unvalidated:
            figures = _call_figures(targets, others, called == name, ~called.is_in([name, UNCLASSIFIED_NAME]))
            yield _finding(name, latest.barcode_model, latest.barcode_model_sha256, targets, others, figures)


def _call_figures(
    targets: pl.DataFrame, others: pl.DataFrame, on: pl.Expr, off: pl.Expr
) -> dict[str, Estimate | None]:
    return {
        f"{side}_called_{word}": share(len(reads.filter(is_called)), len(reads))
        for side, reads in (("target", targets), ("other", others))
        for word, is_called in (("on", on), ("off", off))
    }


def _finding(
    name: str,
    model: str,
    sha256: dict[str, str],
    targets: pl.DataFrame,
    others: pl.DataFrame,
    figures: dict[str, Estimate | None],
) -> Finding:
    measured = {key: estimate for key, estimate in figures.items() if estimate}
    return Finding(name, model, sha256, "", len(targets), len(others), measured)
