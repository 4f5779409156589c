"""Check a dry run against the run's own basecalls, and give the running daemon the evidence.

After that, 'riserctl dry-run off' starts ejecting. Exit status 3: a class or barcode got no evidence.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate
from riser_tools.commands.evaluate import FAILED_EXIT_STATUS
from riser_tools.commands.target_options import add_reference
from riser_tools.evaluating.dry_runs import (
    Finding,
    judge_barcodes,
    judge_classes,
    latest_of_each,
    whole_reads,
)
from riser_tools.reporting import accuracy
from riser_tools.reporting.alignments import Alignments, align_folder
from riser_tools.reporting.run_folder import RunFolder, recorded_folders, unreadable
from riser_tools.reporting.runs import Condition, ReportedRun, choose_runs
from riser_tools.reporting.truth import has_target
from riserctl import Client, RiserError
from riserd.journal.schema import JOURNAL_FILE
from riserd.policy.catalogue import added_evidence


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("state_dir", type=Path, metavar="STATE_DIR", help="riserd's state folder")
    add("--run", help="a position or run id, if riserd has followed several positions")
    add("--run-folder", type=Path, metavar="DIR", help="MinKNOW's folder (default: the run's own)")
    add_reference(parser, "what to align its reads to (default: the run's own)")
    add("--address", help="the daemon's address (default: $RISER_SOCKET, or the usual socket)")


def run(arguments: Namespace) -> int:
    runs, _, _ = choose_runs([arguments.state_dir], [arguments.run] if arguments.run else [], None)
    if len(runs) > 1:
        raise InputError(f"say which position with --run: {', '.join(one.position for one in runs)}")
    [run] = runs
    if not any(group.dry_run or group.barcodes for group in run.groups):
        raise InputError(f"run {run.description} has had no dry run; set a target with --dry-run first")
    alignments = _align(run, arguments.run_folder, arguments.reference)
    dry_runs, reads = whole_reads(run, alignments)
    if reads.is_empty():
        raise InputError("no evidence yet: no basecall in the run's folder is of a read of the dry run")

    findings = list(judge_barcodes(run, reads))
    for condition in dry_runs:
        own = reads.filter(condition=condition.number)
        if has_target(condition.group):
            _print_accuracy(condition, own, alignments)
        findings += judge_classes(condition.group, own, alignments)
    findings = latest_of_each(findings)
    for finding in findings:
        print(f"{finding.name} in {finding.model}: {_verdict(finding, run, arguments.state_dir)}")

    if not (findings or dry_runs):
        raise InputError("no evidence yet: too few basecalls have one of the barcode model's barcodes")
    if not findings:
        print("No class or barcode of this dry run needs evidence. Targets matched by sequence never do.")
    elif run.info["simulated"] or run.info.get("synthetic"):
        print("The reads are simulated, so they are no evidence for a real flow cell. Nothing was recorded.")
    else:
        _record(run, findings, arguments.state_dir, arguments.address)
    if not all(finding.passed for finding in findings):
        return FAILED_EXIT_STATUS
    if dry_runs:
        print(
            f"To start ejecting, if you accept these figures: riserctl dry-run off --position {run.position}"
        )
    return 0


def _align(run: ReportedRun, named_folder: Path | None, references: Sequence[Path]) -> Alignments:
    paths = [named_folder] if named_folder else recorded_folders([run])
    if not named_folder and (not paths or unreadable(paths)):
        raise InputError("the run recorded no folder that can be read here; give --run-folder")
    folder = RunFolder(paths, [run])
    if reason := folder.why_no_basecalls():
        raise InputError(f"no evidence yet: {reason}")
    notes: list[str] = []
    alignments = align_folder(folder, [run], references, notes)
    sys.stderr.writelines(f"{note}\n" for note in notes)
    return alignments


def _print_accuracy(condition: Condition, own: pl.DataFrame, alignments: Alignments) -> None:
    row = accuracy.accuracy_row(condition, accuracy.with_truth(condition, [own]))
    print(condition.label)
    for side, fate in ("wanted", "lost"), ("unwanted", "ejected"):
        if count := row[f"{side}_reads"]:
            estimate = Estimate(*(row[f"{side}_{fate}{end}"] for end in ("", "_low", "_high")))
            print(f"  {estimate.as_percent()} of {count:,} {side} reads would be {fate}")
        else:
            print(f"  no {side} read was found, so the share that would be {fate} is not known")
    for gap in alignments.gaps(condition.group):
        print(f"  not checked in full: {gap}")


def _verdict(finding: Finding, run: ReportedRun, state_dir: Path) -> str:
    if finding.passed:
        return f"passed, on {finding.target_reads:,} reads of it and {finding.other_reads:,} others"
    verdict = f"no evidence: {finding.why_not_judged or '; '.join(finding.shortcomings)}"
    # The journal does not say whether a barcode that no rule named has evidence.
    if not (_was_unproven(finding, run) or _is_recorded(finding, run, state_dir)):
        verdict += ". If it has earlier evidence, riserd will still eject for it"
    return ("" if finding.why_not_judged else "FAILED, ") + verdict


def _was_unproven(finding: Finding, run: ReportedRun) -> bool:
    """Whether riserd refused to eject for this class or barcode at some time in the run."""
    return any(finding.name in group.unvalidated for group in run.groups)


def _is_recorded(finding: Finding, run: ReportedRun, state_dir: Path) -> bool:
    """A failure withdraws the evidence that an earlier check gave, but not what only the model came with."""
    if finding.why_not_judged:
        return False
    if finding.passed or _was_unproven(finding, run):
        return True
    if (state_dir / JOURNAL_FILE).exists():  # The user named runs/POSITION/RUN inside the state folder.
        state_dir /= "../../.."
    return any(entry.target == finding.name for entry in added_evidence(state_dir, finding.model_sha256))


def _record(run: ReportedRun, findings: Sequence[Finding], state_dir: Path, address: str | None) -> None:
    judged = [finding for finding in findings if _is_recorded(finding, run, state_dir)]
    try:
        with Client(address) as client:
            for finding in judged:
                client.add_evidence(finding.model_sha256, [finding.as_entry(run).model_dump()])
    except RiserError as error:
        raise InputError(f"the evidence was not recorded: {error}") from error
    if passed := [finding.name for finding in judged if finding.passed]:
        print(f"riserd now has evidence for {', '.join(passed)}.")
