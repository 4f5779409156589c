"""The truth about a simulated run. It is written to TSV files as it happens, so memory use stays flat."""

import csv
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from riser_models.io.outputs import require_replaceable
from riser_models.io.tables import table_text
from riser_models.signal_files.reads import EJECTED_END_REASON


class ReadRecord(NamedTuple):
    """A molecule that has left its pore. `label` is the file's `class` column."""

    read_id: str
    source_read_id: str
    label: str
    barcode: str
    channel: int
    start_sample: int
    samples_sequenced: int
    samples_total: int
    end_reason: str
    chunks_sent: int
    position: str
    acquisition_id: str
    tail_end: int
    gene: str = ""

    @property
    def ejected(self) -> bool:
        return self.end_reason == EJECTED_END_REASON


class ActionRecord(NamedTuple):
    """A client's action, and the run's state when it arrived. An unknown read's age is -1."""

    action_id: str
    action: str
    read_id: str
    channel: int
    answer: str
    read_age_seconds: float
    phase: str
    phase_age_seconds: float
    sample: int
    position: str
    acquisition_id: str


class UserMessage(NamedTuple):
    """What a client wrote to MinKNOW's message log."""

    severity: str
    text: str
    position: str


Row = TypeVar("Row", ReadRecord, ActionRecord, UserMessage)


class RecordFile(Generic[Row]):
    """A TSV file that grows by whole rows, and can be read back at any time."""

    def __init__(self, path: Path, row_type: type[Row]) -> None:
        self._path = path
        self._row_type: type[Row] = row_type
        self._lock = threading.Lock()
        header = table_text([["class" if name == "label" else name for name in row_type._fields]])
        require_replaceable(path, header.encode())
        self._file = path.open("w", encoding="utf-8", newline="")
        self._file.write(header)
        self._file.flush()
        self.count = 0

    def append(self, rows: list[Row]) -> None:
        with self._lock:
            self._file.write(table_text(rows))
            self._file.flush()
            self.count += len(rows)

    def __iter__(self) -> Iterator[Row]:
        parsers = self._row_type.__annotations__.values()
        with self._path.open(encoding="utf-8", newline="") as file:
            # Stopping at the count leaves out a row that is being written.
            for row in islice(csv.reader(file, delimiter="\t"), 1, 1 + self.count):
                yield self._row_type(*(parse(cell) for parse, cell in zip(parsers, row, strict=True)))

    def close(self) -> None:
        self._file.close()


class Records:
    """All positions write to the same files. A read is unfinished if its acquisition ended first."""

    def __init__(self, directory: Path) -> None:
        self.reads = RecordFile(directory / "reads.tsv", ReadRecord)
        self.unfinished_reads = RecordFile(directory / "unfinished_reads.tsv", ReadRecord)
        self.actions = RecordFile(directory / "actions.tsv", ActionRecord)
        self.messages = RecordFile(directory / "messages.tsv", UserMessage)
        self.run_folders: list[Path] = []  # In the order in which the runs began.

    def close(self) -> None:
        for table in (self.reads, self.unfinished_reads, self.actions, self.messages):
            table.close()
