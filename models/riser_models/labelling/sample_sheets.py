"""Reads a sheet that gives each barcode's sample, and matches its rows to the barcodes that were called."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.io.barcode_names import standard_barcode
from riser_models.io.tables import read_table
from riser_models.labels import folded

# MinKNOW's sheets give the whole run one sample_id, and each barcode an alias.
COLUMNS = {
    "barcode": ("barcode_id", "barcode_name", "bc"),
    "sample": ("alias", "sample_name", "name", "sample_id"),
}
_NUMBERED = re.compile(r"(?P<kit>.*?)[ _-]?(?:barcode|bc)[ _-]?0*(?P<number>\d+)")


class SheetRow(NamedTuple):
    barcode: str
    sample: str
    place: str


class SampleSheet:
    def __init__(self, path: Path) -> None:
        self.path = path
        rows: dict[str, SheetRow] = {}
        for row in read_table(path, COLUMNS):
            written, sample = row["barcode"], row["sample"]
            if not sample.strip("-\N{EN DASH}\N{EM DASH}"):
                continue
            if not written:
                raise InputError(f"{row.place}: sample {sample!r} has no barcode")
            barcode = standard_barcode(written) or UNCLASSIFIED_NAME
            earlier = rows.setdefault(folded(barcode), SheetRow(barcode, sample, row.place))
            if earlier.sample != sample:
                raise InputError(f"{row.place}: barcode {written} is both {earlier.sample!r} and {sample!r}")
        self.rows = list(rows.values())

    def rows_of(self, called: Sequence[str]) -> dict[str, SheetRow]:
        """The row of each called barcode that has one: by name, or else by number, if that is clear."""
        by_name = {folded(row.barcode): row for row in self.rows}
        found = {name: by_name.pop(folded(name)) for name in called if folded(name) in by_name}
        pairs = [
            (name, row)
            for name in called
            for row in by_name.values()
            if name not in found and _may_be_one(name, row.barcode)
        ]
        for name, row in pairs:
            if rival := next((pair for pair in pairs if (pair[0] == name) != (pair[1] == row)), None):
                doubt = (
                    f"{row.barcode} may mean {name} or {rival[0]}"
                    if rival[1] == row
                    else f"both {row.barcode} and {rival[1].barcode} may mean {name}"
                )
                raise InputError(f"{row.place}: {doubt}; write each barcode as the calls do")
        return found | dict(pairs)


def _may_be_one(first: str, second: str) -> bool:
    """bc_1, BC01, barcode01 and KIT_barcode01 may be one barcode, but not if they name different kits."""
    one, other = _NUMBERED.fullmatch(folded(first)), _NUMBERED.fullmatch(folded(second))
    if not one or not other or one["number"] != other["number"]:
        return False
    return one["kit"] == other["kit"] or not one["kit"] or not other["kit"]
