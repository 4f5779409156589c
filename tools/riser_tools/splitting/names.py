"""Names that become files: labels from a table of calls, and sample names from a sheet."""

import os
import re
from collections.abc import Sequence

from riser_models.errors import InputError
from riser_models.inference.barcodes import UNCLASSIFIED_NAME
from riser_models.labelling.sample_sheets import SampleSheet
from riser_models.labels import folded

UNLISTED = "unlisted"
EJECTED = "ejected"
COUNTS_FILE = "counts.tsv"
MAX_NAME_BYTES = 200
# What Windows and exFAT refuse is refused too, as runs travel on such disks.
_UNFIT = re.compile(r'^[.-]|[/\\<>:"|?*\x00-\x1f\x7f]')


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


def sample_names(sheet: SampleSheet, barcodes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each barcode's file name, and the sheet's samples whose barcode was never called.

    A barcode that the sheet does not list keeps its own name. No two names may collide.
    """
    for row in sheet.rows:
        require_file_name(row.sample, row.place)
    if not (rows := sheet.rows_of(barcodes)):
        raise InputError(f"{sheet.path} names none of the barcodes that were called: {', '.join(barcodes)}")
    names = {barcode: rows[barcode].sample if barcode in rows else barcode for barcode in barcodes}
    uncalled = {row.barcode: row.sample for row in sheet.rows if row not in rows.values()}
    owners: dict[str, str] = {}
    for barcode, name in ({UNCLASSIFIED_NAME: UNCLASSIFIED_NAME} | names | uncalled).items():
        if (owner := owners.setdefault(folded(name), barcode)) != barcode:
            raise InputError(
                f"{sheet.path}: {owner} and {barcode} would both be written to {name!r}; "
                "give each barcode a name of its own, which differs in more than letter case"
            )
    return list(names.values()), [f"{sample} ({barcode})" for barcode, sample in uncalled.items()]
