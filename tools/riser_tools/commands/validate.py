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
from riser_tools.evaluating.dry_runs import Finding, judge_barcodes, judge_classes, whole_reads
from riser_tools.reporting import accuracy
from riser_tools.reporting.alignments import align_folder
from riser_tools.reporting.run_folder import RunFolder, recorded_folders, unreadable
from riser_tools.reporting.runs import Condition, ReportedRun, choose_runs
from riser_tools.reporting.truth import has_target
from riserctl import Client, RiserError


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("state_dir", type=Path, metavar="STATE_DIR", help="riserd's state folder")
    add("--run", help="a position or run id, if riserd has followed several positions")
    add("--run-folder", type=Path, metavar="DIR", help="MinKNOW's folder (default: the run's own)")
    add_reference(parser, "what to align its reads to (default: the run's own)")
    add("--address", help="the daemon's, as for riserctl (default: $RISER_SOCKET, or the usual socket)")


def run(arguments: Namespace) -> int:
    runs, _, _ = choose_runs([arguments.state_dir], [arguments.run] if arguments.run else [], None)
    if len(runs) > 1:
        raise InputError(f"say which position with --run: {', '.join(one.position for one in runs)}")
    folders = [arguments.run_folder] if arguments.run_folder else recorded_folders(runs)
    if not arguments.run_folder and (not folders or unreadable(folders)):
        raise InputError("the run recorded no folder that can be read here; give --run-folder")
    folder, notes = RunFolder(folders, runs), list[str]()
    alignments = align_folder(folder, runs, arguments.reference, notes)
    print(*notes, sep="\n", end="\n" * bool(notes), file=sys.stderr)
    if not alignments:
        raise InputError(f"no evidence yet: {folders[0]} holds no finished FASTQ or BAM file with reads")
    dry_runs, reads = whole_reads(runs[0], alignments)
    findings = list(judge_barcodes(runs[0], reads))
    if not (dry_runs or findings):
        raise InputError(f"run {runs[0].description} has had no dry run; set a target with --dry-run first")
    if reads.is_empty():
        raise InputError(f"no evidence yet: no basecall in {folders[0]} is of a read of the dry run")
    for condition in dry_runs:
        own = reads.filter(condition=condition.number)
        if has_target(condition.group):
            _print_accuracy(condition, own)
        findings += judge_classes(condition.group, own, alignments)
    # Of several dry runs of one class, the latest that had enough reads decides.
    findings.sort(key=lambda finding: not finding.why_not_judged)
    findings = list({(one.name, repr(one.model_sha256)): one for one in findings}.values())
    for finding in findings:
        print(f"{finding.name} in {finding.model}: {_verdict(finding)}")
    if not findings:
        print("These targets are matched by sequence, which needs no evidence.")
    elif runs[0].info["simulated"] or runs[0].info.get("synthetic"):
        print("The reads are simulated, so they are no evidence for a real flow cell. Nothing was recorded.")
    else:
        _record(runs[0], findings, arguments.address)
    return FAILED_EXIT_STATUS if any(one.why_not_judged or one.shortcomings for one in findings) else 0


def _print_accuracy(condition: Condition, own: pl.DataFrame) -> None:
    row = accuracy.accuracy_row(condition, accuracy.with_truth(condition, [own]))
    print(condition.label)
    for side, fate in ("wanted", "lost"), ("unwanted", "ejected"):
        if count := row[f"{side}_reads"]:
            estimate = Estimate(*(row[f"{side}_{fate}{end}"] for end in ("", "_low", "_high")))
            print(f"  {estimate.as_percent()} of {count:,} {side} reads would be {fate}")


def _verdict(finding: Finding) -> str:
    if finding.why_not_judged:
        return f"no evidence: {finding.why_not_judged}"
    if finding.shortcomings:
        return f"FAILED, no evidence: {'; '.join(finding.shortcomings)}"
    return f"passed, on {finding.target_reads:,} reads of it and {finding.other_reads:,} others"


def _record(run: ReportedRun, findings: Sequence[Finding], address: str | None) -> None:
    """A failure withdraws what an earlier check of this run gave, but no evidence that the run began with."""
    unproven = {name for one in run.revisions.values() for group in one.groups for name in group.unvalidated}
    entries = [(one, one.as_entry(run)) for one in findings if not one.why_not_judged]
    try:
        with Client(address) as client:
            for finding, entry in entries:
                if entry.passed or finding.name in unproven:
                    client.add_evidence(finding.model_sha256, [entry.model_dump()])
    except RiserError as error:
        raise InputError(f"the evidence was not recorded: {error}") from error
    if all(entry.passed for _, entry in entries) and len(entries) == len(findings):
        print(f"riserd has the evidence. To start ejecting: riserctl dry-run off --position {run.position}")
