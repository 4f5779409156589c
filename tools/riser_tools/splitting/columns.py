"""Joins the tables of calls into a label for each read. A read takes 18 bytes: its id's hash and a number."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from riser_models.arrays import Ints
from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.io.split_reads import Origin, first_pieces
from riser_models.labels import usual_spellings
from riser_tools.splitting import call_tables
from riser_tools.splitting.call_tables import BARCODE, FATE, FATE_COLUMNS, USUAL_COLUMNS, Table, key_of
from riser_tools.splitting.names import UNLISTED

_KEY = np.dtype(f"S{call_tables.KEY_BYTES}")
NOT_LISTED = 0


def keys_of(read_ids: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(map(key_of, read_ids)), _KEY)


class Column(NamedTuple):
    """One column to split by. `labels[0]` is for the reads that no table lists."""

    name: str
    labels: list[str]
    keys: np.ndarray  # Hashes of the read ids, sorted.
    numbers: np.ndarray  # For each key, the index of its label.

    def look_up(self, keys: np.ndarray) -> Ints:
        if not len(self.keys):
            return np.full(len(keys), NOT_LISTED)
        places = self.keys.searchsorted(keys) % len(self.keys)
        return np.where(self.keys[places] == keys, self.numbers[places], NOT_LISTED).astype(np.int64)

    def filled_from(self, keys: np.ndarray, numbers: np.ndarray) -> "Column":
        """With these reads added, where it does not list them already."""
        new = np.flatnonzero((self.look_up(keys) == NOT_LISTED) & (numbers != NOT_LISTED))
        if not len(new):
            return self
        new = new[keys[new].argsort()]
        places = self.keys.searchsorted(keys[new])
        return self._replace(
            keys=np.insert(self.keys, places, keys[new]),
            numbers=np.insert(self.numbers, places, numbers[new]),
        )


def column_names(
    tables: Sequence[Table], by: Sequence[str], with_sheet: bool, mix_ejected: bool
) -> list[str]:
    """The columns asked for, or else the only usual one; then FATE, if ejected reads are to be set apart."""
    names = list(dict.fromkeys(by)) or [BARCODE if with_sheet else _only_column(tables)]
    if with_sheet and BARCODE not in names:
        raise InputError("a sample sheet names barcodes, so add barcode to --by")
    for table in tables:
        if not table.has_parents and table.columns.isdisjoint([*names, FATE]):
            raise InputError(
                f"{table.path} has no column {' or '.join(names)}; rename it, or leave the table out"
            )
    by_sample = not {BARCODE, "alias"}.isdisjoint(names) and FATE_COLUMNS.keys().isdisjoint(names)
    return [*names, FATE] if by_sample and not mix_ejected else names


def read_column(tables: Sequence[Table], name: str, processes: int) -> Column:
    """Each read's label in this column.

    A sequencing summary gives split reads their parents, but labels only the reads that no other table does.
    """
    listed = any(name in table.columns for table in tables)
    useful = [table for table in tables if name in table.columns or (listed and table.has_parents)]
    cells = _Cells(name, processes)
    groups = [[table.path for table in useful if table.is_summary == kind] for kind in (False, True)]
    rows = [cells.read(paths) for paths in groups]
    if not any(cells.counts) and name != FATE:
        paths = ", ".join(str(table.path) for table in tables)
        raise InputError(f"no read of {paths} has a value in a column named {name}")
    labels, number_of = cells.labels()
    renumbered = np.array(list(number_of.values()), np.uint16)
    column, summarised = (
        _sorted(Column(name, labels, keys, renumbered[numbers]), paths)
        for (keys, numbers), paths in zip(rows, groups, strict=True)
    )
    # A read that is not listed itself takes, in this order: its parent's label, the summary's, or that of
    # its own first piece.
    children = keys_of(origin.piece_id.encode() for origin, _ in cells.pieces)
    parents = keys_of(origin.read_id.encode() for origin, _ in cells.pieces)
    column = column.filled_from(children, column.look_up(parents))
    column = column.filled_from(summarised.keys, summarised.numbers) if len(column.keys) else summarised
    labelled = ((origin, number_of[cell]) for origin, cell in cells.pieces if cell is not None)
    firsts = dict(first_pieces(labelled, lists_every_piece=True))
    column = column.filled_from(keys_of(map(str.encode, firsts)), np.array([*firsts.values()], np.uint16))
    # Labels that no read was left with are dropped, and the others renumbered.
    used = np.bincount(column.numbers, minlength=len(labels)) > 0
    used[NOT_LISTED] = True
    kept = [label for label, is_used in zip(labels, used, strict=True) if is_used]
    return Column(name, kept, column.keys, (used.cumsum() - 1).astype(np.uint16)[column.numbers])


def write_columns(columns: Sequence[Column], file: BinaryIO) -> None:
    for column in columns:
        for field in column.labels, column.keys, column.numbers:
            np.save(file, field)


def read_saved_columns(names: Sequence[str], path: Path) -> list[Column]:
    with path.open("rb") as file:
        return [Column(name, np.load(file).tolist(), np.load(file), np.load(file)) for name in names]


class _Cells:
    """The distinct values of a column, in all the tables read so far."""

    def __init__(self, name: str, processes: int) -> None:
        self._name, self._processes = name, processes
        self._index_of: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self.pieces: list[tuple[Origin, str | None]] = []

    def read(self, paths: Sequence[Path]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's key, and the index of its value."""
        keys, indices = bytearray(), [np.empty(0, np.uint16)]
        for path in paths:
            for calls in call_tables.read_calls(path, self._name, self._processes):
                known = [self._index_of.setdefault(cell, len(self._index_of)) for cell in calls.cells]
                call_tables.require_few_labels(self._index_of, path, self._name)
                self.counts.update(dict(zip(calls.cells, np.bincount(calls.numbers).tolist(), strict=True)))
                self.pieces += calls.pieces
                keys += calls.keys
                indices.append(np.array(known, np.uint16)[np.asarray(calls.numbers)])
        return np.frombuffer(keys, _KEY), np.concatenate(indices)

    def labels(self) -> tuple[list[str], dict[str, int]]:
        """The labels, and each value's index among them. Of a label's spellings, the commonest wins."""
        usual = usual_spellings(self.counts)
        labels = [UNLISTED, *sorted(cell or UNCLASSIFIED_NAME for cell in set(usual.values()))]
        return labels, {cell: labels.index(usual[cell] or UNCLASSIFIED_NAME) for cell in self._index_of}


def _sorted(column: Column, paths: Sequence[Path]) -> Column:
    """The column in the order of its keys. A read with two labels is refused."""
    order = column.keys.argsort()
    keys, numbers = column.keys[order], column.numbers[order]
    clashes = (keys[1:] == keys[:-1]) & (numbers[1:] != numbers[:-1])
    if clashes.any():
        key = keys[clashes.argmax()].ljust(_KEY.itemsize, b"\0")
        rows = [
            (row["read_id"], f"{cell!r} in {row.place}")
            for path in paths
            for row, cell in call_tables.cells_of(path, column.name)
            if cell is not None and key_of(row["read_id"].encode()) == key
        ]
        places = " and ".join(place for _, place in rows[:5])
        raise InputError(f"read {rows[0][0]} has more than one {column.name}: {places}")
    return column._replace(keys=keys, numbers=numbers)


def _only_column(tables: Sequence[Table]) -> str:
    """A summary's barcodes count only if the other tables have no usual column."""
    for group in [table for table in tables if not table.is_summary], tables:
        if choices := [name for name in USUAL_COLUMNS if any(name in table.columns for table in group)]:
            break
    if len(choices) != 1:
        found = f"holds {' and '.join(choices)}" if choices else "holds no barcode, class, call or action"
        paths = ", ".join(str(table.path) for table in tables)
        raise InputError(f"{paths} {found}; name the column to split by with --by")
    return choices[0]
