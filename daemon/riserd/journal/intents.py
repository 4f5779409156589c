"""Files of JSON lines beside a journal, which hold rows that it may not have yet.

A read's row is appended here before its ejection is requested, so that no crash can hide an ejection. Rows
that the journal could not take when its run ended are saved here too. A file is named
`intents-ROWS-TIME.jsonl`: none of its reads is among the journal's first ROWS rows.
"""

import json
import re
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from riserd.decisions import Answer, Decision
from riserd.journal.schema import NOTE_COLUMNS, Note

FORMAT_VERSION = 2
PATTERN = "intents-*.jsonl"
READS_PER_FILE = 10_000
_DECISION = TypeAdapter(Decision)


def new_intents_path(folder: Path, journal_rows: int) -> Path:
    return folder / PATTERN.replace("*", f"{journal_rows}-{time.time_ns()}")


def intent_lines(decisions: Iterable[Decision], notes: Iterable[Note] = ()) -> str:
    records = [
        row._asdict() | {"leaf_probabilities": row.leaf_probabilities and row.leaf_probabilities.hex()}
        for row in decisions
    ]
    records += [{"table": table, "values": values} for table, values in notes]
    return "".join(
        json.dumps(one | {"format": FORMAT_VERSION}, separators=(",", ":")) + "\n" for one in records
    )


class IntentLog:
    """Appends intents, and deletes each file once the journal holds all of its reads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._path: Path | None = None
        self._reads_in_file = 0
        self._unjournalled: dict[Path, set[str]] = {}

    def append(self, decisions: Sequence[Decision], journal_rows: int) -> None:
        """Write without fsync, or raise OSError. Only one thread may append."""
        text = intent_lines(decisions)
        with self._lock:
            if self._path is None or self._reads_in_file >= READS_PER_FILE:
                self._path, self._reads_in_file = new_intents_path(self._folder, journal_rows), 0
            path = self._path
            self._reads_in_file += len(decisions)
            self._unjournalled.setdefault(path, set()).update(row.read_id for row in decisions)
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError:
            self._path = None  # The file may end in half a line, which would garble the next.
            raise

    def release(self, read_ids: Iterable[str], closing: bool = False) -> None:
        """Take note that these reads are in the journal now."""
        journalled = set(read_ids)
        with self._lock:
            for waiting in self._unjournalled.values():
                waiting -= journalled
            finished = [
                path
                for path, waiting in self._unjournalled.items()
                if not waiting and (closing or path != self._path)
            ]
            for path in finished:
                del self._unjournalled[path]
        for path in finished:
            with suppress(OSError):  # A file that stays is only read again at the next start.
                path.unlink()


@dataclass
class Intents:
    """What the files of one run hold."""

    paths: list[Path] = field(default_factory=list)
    after_row: int = 0  # None of the reads is among this many first rows of the journal.
    decisions: dict[str, Decision] = field(default_factory=dict)  # The latest for each read id.
    notes: list[Note] = field(default_factory=list)
    garbled_lines: dict[Path, list[int]] = field(default_factory=dict)


def read_intents(folder: Path) -> Intents:
    """Lines of formats 1 and 2 differ only in the gene and the verdicts, which may be missing."""
    # Each name's ROWS and TIME, which put the files in the order of writing.
    numbers = {path: [*map(int, re.findall(r"\d+", path.name))] or [0] for path in folder.glob(PATTERN)}
    intents = Intents(sorted(numbers, key=numbers.__getitem__), min(numbers.values(), default=[0])[0])
    for path in intents.paths:
        try:
            # An unfinished last line is no loss: its ejection was never requested.
            *lines, _ = path.read_bytes().split(b"\n")
        except FileNotFoundError:  # A running daemon has just journalled all of it.
            continue
        for number, line in enumerate(lines, 1):
            try:
                _add_line(intents, line)
            except (ValueError, KeyError, TypeError):
                intents.garbled_lines.setdefault(path, []).append(number)
    return intents


def describe_garbled(path: Path, lines: Sequence[int]) -> str:
    first = f"line {lines[0]}" + (f" and {len(lines) - 1:,} more" if len(lines) > 1 else "")
    return f"{first} of {path} cannot be read, so an ejection may be missing from the record for each"


def _add_line(intents: Intents, line: bytes) -> None:
    record = dict(json.loads(line))
    if record.pop("format") > FORMAT_VERSION:
        raise ValueError("unknown format")
    if table := record.get("table"):
        intents.notes.append((table, {column: record["values"][column] for column in NOTE_COLUMNS[table]}))
        return
    stored = record["leaf_probabilities"]
    checked = {"leaf_probabilities": stored and bytes.fromhex(stored), "answer": Answer(record["answer"])}
    decision = _DECISION.validate_python(record | checked)
    intents.decisions[decision.read_id] = decision
