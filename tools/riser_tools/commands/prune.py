"""List the old runs in a state folder, and with --delete, delete their journals to free disk space.

It is safe while riserd runs: a run that may still be in progress is always kept.
"""

import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from riser_models.errors import InputError
from riser_tools.commands import options
from riserd.database import side_file
from riserd.journal import intents
from riserd.journal.reader import RunRecord, read_run
from riserd.journal.schema import journal_paths

DAY_SECONDS = 24 * 3600


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "state_dir", type=Path, metavar="STATE_DIR", help="riserd's state folder, such as /var/lib/riserd"
    )
    parser.add_argument(
        "--older-than-days",
        type=options.bounded(float, 0),
        required=True,
        metavar="N",
        help="choose the runs whose last record is older than this",
    )
    parser.add_argument(
        "--delete", action="store_true", help="delete them; without this they are only listed"
    )


def run(arguments: Namespace) -> None:
    runs = _readable_runs(arguments.state_dir)
    cutoff = time.time() - arguments.older_than_days * DAY_SECONDS
    verb = "Deleted" if arguments.delete else "Would delete"
    sizes_mb = []
    for old in (one for one in runs if one.last_record_at < cutoff):
        if reason := _reason_to_keep(old, runs):
            print(f"Keeping {old.description}: {reason}")
            continue
        sizes_mb.append(old.path.stat().st_size / 1e6)
        if arguments.delete:
            _delete(old.path)
        last_day = time.strftime("%Y-%m-%d", time.localtime(old.last_record_at))
        print(
            f"{verb} {old.description}: last record {last_day}, {old.reads:,} reads, {sizes_mb[-1]:,.1f} MB"
        )
    print(f"{verb} {len(sizes_mb)} of {len(runs)} runs, {sum(sizes_mb):,.1f} MB.")
    if sizes_mb and not arguments.delete:
        print("A deleted run can no longer be exported or reported on. To go ahead, add --delete.")


def _readable_runs(state_dir: Path) -> list[RunRecord]:
    """Oldest first. Journals that cannot be read are named and left out, so they are never deleted."""
    # Listing the folder raises a clear error if it is missing or closed to this user.
    if not {"runs", "policies.sqlite"} & {path.name for path in state_dir.iterdir()}:
        raise InputError(f"{state_dir} is not riserd's state folder, which holds policies.sqlite and runs/")
    runs = []
    for path in journal_paths(state_dir):
        try:
            runs.append(read_run(path))
        except InputError as error:
            print(f"Keeping {path.parent}: {error}")
    return sorted(runs, key=lambda one: one.started_at)


def _reason_to_keep(old: RunRecord, runs: list[RunRecord]) -> str:
    folder = old.path.parent
    if old.path.is_symlink() or folder.is_symlink():
        return "it is a link to a journal that is stored elsewhere"
    if side_file(old.path, "wal").exists() or any(folder.glob(intents.PATTERN)):
        return "its journal is in use, or riserd has yet to complete it"
    # If riserd was stopped when a run ended, only a later run on the same position shows that it did.
    starts_and_ends = [event["kind"] for event in old.events if event["kind"] in ("run_found", "run_ended")]
    superseded = any(one.position == old.position and one.started_at > old.started_at for one in runs)
    if starts_and_ends[-1:] != ["run_ended"] and not superseded:
        return "riserd has not seen it end"
    return ""


def _delete(journal: Path) -> None:
    try:
        journal.unlink()
    except PermissionError as error:
        raise InputError(
            f"cannot delete {journal}; run this as its owner, with sudo -u {journal.owner()}"
        ) from error
    with suppress(OSError):  # The folder stays if it holds anything else, such as a report.
        journal.parent.rmdir()
