"""Looks up the output file for each record, in tables of calls held as 18 bytes for each read."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from riser_models.arrays import Ints
from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.io.tables import read_table
from riser_models.labels import READ_ID_COLUMN
from riser_tools.splitting import call_tables
from riser_tools.splitting.call_tables import BARCODE, MAX_LABELS, USUAL_COLUMNS, key_of
from riser_tools.splitting.names import UNLISTED, SampleSheet, barcode_key, folded

_KEY = np.dtype(f"S{call_tables.KEY_BYTES}")
_NOT_LISTED = 0


class Column(NamedTuple):
    """One column to split by, joined over all tables. `labels[0]` is for the reads that none lists."""

    name: str
    labels: list[str]
    keys: np.ndarray  # Hashes of the read ids, sorted.
    numbers: np.ndarray  # For each key, the index of its label.

    @classmethod
    def of_tables(cls, tables: Sequence[Path], name: str, processes: int) -> Self:
        keys, numbers, number_of = _joined(tables, name, processes)
        if not any(number_of):
            raise InputError(f"no read of {', '.join(map(str, tables))} has a value in a column named {name}")

        # Where a label is spelt in several ways, such as bc_1 and BC01, the commonest spelling is used.
        labels = [cell or UNCLASSIFIED_NAME for cell in number_of]
        counts = Counter(dict(zip(labels, np.bincount(numbers).tolist(), strict=True)))
        meaning = barcode_key if name == BARCODE else folded
        usual = {meaning(label): label for label, _ in reversed(counts.most_common())}
        kept = [UNLISTED, *sorted(usual.values())]
        renumbered = np.array([kept.index(usual[meaning(label)]) for label in labels], np.uint16)
        order = keys.argsort()
        column = cls(name, kept, keys[order], renumbered[numbers[order]])
        column._require_one_label_each(tables)
        return column

    def look_up(self, keys: np.ndarray) -> Ints:
        places = self.keys.searchsorted(keys) % len(self.keys)
        return np.where(self.keys[places] == keys, self.numbers[places], _NOT_LISTED).astype(np.int64)

    def _require_one_label_each(self, tables: Sequence[Path]) -> None:
        clashes = (self.keys[1:] == self.keys[:-1]) & (self.numbers[1:] != self.numbers[:-1])
        if clashes.any():
            key = self.keys[clashes.argmax()].ljust(_KEY.itemsize, b"\0")
            rows = [
                (read_id, f"{cell!r} in {path}, line {line}")
                for path in tables
                for read_id, cell, line in call_tables.cells_of(path, self.name)
                if key_of(read_id.encode()) == key
            ]
            places = " and ".join(place for _, place in rows[:5])
            raise InputError(f"read {rows[0][0]} has more than one {self.name}: {places}")


class Router:
    """Numbers the output files, one for each combination of labels. Several columns nest: `liver/mRNA`."""

    def __init__(self, columns: Sequence[Column], sheet: SampleSheet | None) -> None:
        self.columns, names = columns, [column.name for column in columns]
        self._names = [column.labels for column in self.columns]
        self._shape = [len(labels) for labels in self._names]
        self.never_called: list[str] = []
        if math.prod(self._shape) > MAX_LABELS**2:
            raise InputError(f"{', '.join(names)} have too many combinations to split by")
        if sheet:
            barcodes = self._names[names.index(BARCODE)][1:]
            self._names[names.index(BARCODE)] = [UNLISTED, *sheet.rename(barcodes)]
            self.never_called = sheet.never_called(barcodes)

    def route(self, read_ids: Sequence[bytes], parent_ids: Sequence[bytes] = ()) -> Ints:
        """Each read's output, or 0 if unlisted. A read that is not listed itself goes by its parent's id."""
        own = np.array([key_of(read_id) for read_id in read_ids], _KEY)
        children = [row for row, parent in enumerate(parent_ids) if parent]
        parents = np.array([key_of(parent_ids[row]) for row in children], _KEY)
        numbers = []
        for column in self.columns:
            found = column.look_up(own)
            found[children] = np.where(found[children], found[children], column.look_up(parents))
            numbers.append(found)
        return np.asarray(np.ravel_multi_index(numbers, self._shape))

    def labels_of(self, output: int) -> list[str]:
        numbers = np.unravel_index(output, self._shape)
        return [column.labels[number] for column, number in zip(self.columns, numbers, strict=True)]

    def stem_of(self, output: int) -> str:
        """The file's path without its suffix, with sample names in place of barcodes."""
        numbers = np.unravel_index(output, self._shape)
        return "/".join(names[number] for names, number in zip(self._names, numbers, strict=True))


def column_names(tables: Sequence[Path], by: Sequence[str], with_sheet: bool) -> list[str]:
    """The columns to split by: those asked for, or else the only usual one that the tables have."""
    names = list(dict.fromkeys(map(str.casefold, by))) or [BARCODE if with_sheet else _only_column(tables)]
    if with_sheet and BARCODE not in names:
        raise InputError("a sample sheet names barcodes, so add barcode to --by")
    return names


def write_columns(columns: Sequence[Column], file: BinaryIO) -> None:
    for column in columns:
        for field in column.labels, column.keys, column.numbers:
            np.save(file, field)


def read_columns(names: Sequence[str], path: Path) -> list[Column]:
    with path.open("rb") as file:
        return [Column(name, np.load(file).tolist(), np.load(file), np.load(file)) for name in names]


def _joined(
    tables: Sequence[Path], name: str, processes: int
) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """Every read's key, the index of its label, and the index of each distinct label."""
    keys, numbers = bytearray(), [np.empty(0, np.uint16)]
    number_of: dict[str, int] = {}
    for path in tables:
        for calls in call_tables.read_calls(path, name, processes):
            renumbered = [number_of.setdefault(cell, len(number_of)) for cell in calls.cells]
            call_tables.require_few(number_of, path, name)
            keys += calls.keys
            numbers.append(np.array(renumbered, np.uint16)[np.asarray(calls.numbers)])
    return np.frombuffer(keys, _KEY), np.concatenate(numbers), number_of


def _only_column(tables: Sequence[Path]) -> str:
    firsts = (next(read_table(path, READ_ID_COLUMN, USUAL_COLUMNS), None) for path in tables)
    present = {name for row in firsts if row for name in row.cells}
    choices = [name for name in USUAL_COLUMNS if name in present]
    if len(choices) != 1:
        found = f"holds {' and '.join(choices)}" if choices else "holds no barcode, class, call or action"
        raise InputError(f"{', '.join(map(str, tables))} {found}; name the column to split by with --by")
    return choices[0]
