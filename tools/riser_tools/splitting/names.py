"""Names that become files: labels from a table of calls, and sample names from a sheet."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.io.tables import read_table

UNLISTED = "unlisted"
COUNTS_FILE = "counts.tsv"
MAX_NAME_BYTES = 200
# MinKNOW's sheets give the whole run one sample_id, and each barcode an alias.
SHEET_COLUMNS = {
    "barcode": ("barcode_id", "barcode_name", "bc"),
    "sample": ("alias", "sample_name", "name", "sample_id"),
}
# What Windows and exFAT refuse is refused too, as runs travel on such disks.
_UNFIT = re.compile(r'^[.-]|[/\\<>:"|?*\x00-\x1f\x7f]')
_NUMBERED_BARCODE = re.compile(r"(?:.*barcode|bc)?[ _-]?0*(\d+)(?:\.0)?")


def folded(name: str) -> str:
    """The name as a disk that ignores case and trailing dots would compare it."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def barcode_key(name: str) -> str:
    """bc_1, BC01, barcode01 and 1 are one barcode."""
    numbered = _NUMBERED_BARCODE.fullmatch(folded(name))
    return numbered[1] if numbered else folded(name)


def require_file_name(name: str, source: str) -> None:
    if _UNFIT.search(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(
            f"{source}: {name[:60]!r} cannot name a file; a name has at most {MAX_NAME_BYTES} bytes, "
            'starts with neither . nor -, and holds none of / \\ < > : " | ? *'
        )
    try:
        os.fsencode(name)
    except UnicodeEncodeError:
        raise InputError(
            f"{source}: this locale cannot write {name!a} as a file name; set LANG=C.UTF-8"
        ) from None
    if folded(name) in (UNLISTED, COUNTS_FILE):
        raise InputError(f"{source}: the name {name!r} is kept for riser split's own use; choose another")


class SampleSheet:
    """The sample name of each barcode."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows: dict[str, tuple[str, str]] = {}
        for row in read_table(path, SHEET_COLUMNS):
            barcode, sample, source = row["barcode"], row["sample"], f"{path}, line {row.line}"
            if not sample:
                continue
            if not barcode:
                raise InputError(f"{source}: sample {sample!r} has no barcode")
            require_file_name(sample, source)
            _, earlier = self._rows.setdefault(barcode_key(barcode), (barcode, sample))
            if earlier != sample:
                raise InputError(f"{source}: barcode {barcode} is both {earlier!r} and {sample!r}")

    def rename(self, barcodes: Sequence[str]) -> list[str]:
        """Each barcode's sample name, or its own if the sheet gives none. Names that collide are refused."""
        keys = [barcode_key(barcode) for barcode in barcodes]
        if self._rows.keys().isdisjoint(keys):
            raise InputError(
                f"{self._path} names none of the barcodes that were called: {', '.join(barcodes)}"
            )
        called = {key: (barcode, barcode) for key, barcode in zip(keys, barcodes, strict=True)}
        named = {UNCLASSIFIED_NAME: (UNCLASSIFIED_NAME, UNCLASSIFIED_NAME)} | called | self._rows
        owners: dict[str, str] = {}
        for barcode, name in named.values():
            if (owner := owners.setdefault(folded(name), barcode)) != barcode:
                raise InputError(
                    f"{self._path}: {owner} and {barcode} would both be written to {name!r}; "
                    "give each barcode a name of its own, which differs in more than letter case"
                )
        return [named[key][1] for key in keys]

    def never_called(self, barcodes: Sequence[str]) -> list[str]:
        """The sheet's samples whose barcodes are not among these."""
        called = set(map(barcode_key, barcodes))
        return [f"{sample} ({barcode})" for key, (barcode, sample) in self._rows.items() if key not in called]
