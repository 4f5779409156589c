"""Looks up the output file for each record."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riser_models.arrays import Ints
from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.labelling.sample_sheets import SampleSheet
from riser_tools.splitting.call_tables import BARCODE, FATE, MAX_LABELS
from riser_tools.splitting.columns import NOT_LISTED, Column, keys_of
from riser_tools.splitting.names import EJECTED, UNLISTED, sample_names


class Sample(NamedTuple):
    barcode: str
    name: str  # The barcode again, if no sheet names it.


class Router:
    """Numbers the output files, one for each combination of labels. Several columns nest: `liver/mRNA`."""

    def __init__(self, columns: Sequence[Column], sheet: SampleSheet | None) -> None:
        self._columns = {column.name: column for column in columns if len(column.keys)}
        self._names = {name: column.labels for name, column in self._columns.items()}
        self._shape = [len(labels) for labels in self._names.values()]
        self.split_by = [name for name in self._columns if name != FATE]
        self.sets_ejected_apart = FATE in self._columns
        self.never_called: list[str] = []
        if math.prod(self._shape) > MAX_LABELS**2:
            raise InputError(f"{', '.join(self.split_by)} have too many combinations to split by")
        if sheet:
            names, self.never_called = sample_names(sheet, self._names[BARCODE][1:])
            self._names[BARCODE] = [UNLISTED, *names]
        if self.sets_ejected_apart and EJECTED in map(str.casefold, self._names[self.split_by[0]]):
            raise InputError(f"the name {EJECTED!r} is kept for the ejected reads; choose another")

    def route(self, keys: np.ndarray, parent_ids: Sequence[bytes] = ()) -> Ints:
        """Each read's output. A read that is not listed itself goes by its parent's id."""
        children = [row for row, parent in enumerate(parent_ids) if parent]
        parents = keys_of(parent_ids[row] for row in children)
        numbers = []
        for column in self._columns.values():
            found = column.look_up(keys)
            found[children] = np.where(found[children], found[children], column.look_up(parents))
            numbers.append(found)
        return np.asarray(np.ravel_multi_index(numbers, self._shape))

    def labels_of(self, output: int) -> list[str]:
        numbers = self._numbers(output)
        return [self._columns[name].labels[numbers[name]] for name in self.split_by]

    def stem_of(self, output: int) -> str:
        """The file's path without its suffix, with sample names in place of barcodes."""
        numbers = self._numbers(output)
        folders = [EJECTED] if self.is_ejected(output) else []
        return "/".join([*folders, *(self._names[name][numbers[name]] for name in self.split_by)])

    def sample_of(self, output: int) -> Sample | None:
        if not (number := self._numbers(output).get(BARCODE)):
            return None
        barcode = self._columns[BARCODE].labels[number]
        return None if barcode == UNCLASSIFIED_NAME else Sample(barcode, self._names[BARCODE][number])

    def is_ejected(self, output: int) -> bool:
        return self._numbers(output).get(FATE, NOT_LISTED) != NOT_LISTED

    def is_unlisted(self, output: int) -> bool:
        return all(label == UNLISTED for label in self.labels_of(output))

    def _numbers(self, output: int) -> dict[str, int]:
        return dict(zip(self._columns, map(int, np.unravel_index(output, self._shape)), strict=True))
