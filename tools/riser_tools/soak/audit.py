"""Checks the journals against the simulator's own record."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from riser_sim.records import ActionRecord, ReadRecord
from riserd.decisions import Action, Answer
from riserd.journal.schema import journal_paths, read_journal

ANSWERS = {
    "SUCCESS": Answer.SUCCESS,
    "FAILED_READ_FINISHED": Answer.READ_FINISHED,
    "FAILED_READ_TOO_LONG": Answer.TOO_LONG,
}
Row = Mapping[str, Any]


def journalled_reads(state_dir: Path) -> Iterator[Row]:
    for path in journal_paths(state_dir):
        with closing(read_journal(path)) as journal:
            yield from journal.execute("SELECT read_id, channel, start_sample, action, answer FROM reads")


def disagreements(
    rows: Iterable[Row], reads: Iterable[ReadRecord], actions: Iterable[ActionRecord]
) -> Counter[str]:
    """Count the reads with each kind of error. Every streamed read should have one correct row."""
    errors: Counter[str] = Counter()
    row_of: dict[str, Row] = {}
    for row in rows:
        errors["with more than one row"] += row["read_id"] in row_of
        row_of[row["read_id"]] = row
    answer_of: dict[str, Answer] = {}
    for action in actions:
        if action.action == "unblock":
            errors["asked for twice"] += action.read_id in answer_of
            answer_of[action.read_id] = ANSWERS[action.answer]
    for read in reads:
        found, answer = row_of.pop(read.read_id, None), answer_of.get(read.read_id, Answer.NOT_ASKED)
        if found is None:
            errors["streamed but with no row"] += read.chunks_sent > 0
            continue
        place = found["channel"], found["start_sample"]
        errors["with the wrong channel or start"] += place != (read.channel, read.start_sample)
        errors["ejected but recorded as kept"] += read.ejected and found["action"] != Action.EJECT
        errors["with the wrong answer"] += found["answer"] not in (answer, Answer.UNKNOWN)
    errors["with a row but never sequenced"] = len(row_of)
    return +errors
