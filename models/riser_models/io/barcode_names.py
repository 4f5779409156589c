"""Gives one spelling to the many ways in which tools and people write a barcode."""

import functools
import re
from pathlib import Path

from riser_models.io.tables import is_placeholder

_NUMBER = re.compile(r"\+?0*(\d{1,9})([.,]0*)?")
_NEGATIVE = re.compile(r"'?[-\N{MINUS SIGN}]\d+([.,]0*)?|\(\d+\)|\d+-")  # Or (1), or 1-.


@functools.lru_cache(maxsize=1024)
def standard_barcode(name: str) -> str:
    """Bare numbers become `bc_N`. Each tool's word for no barcode, such as -1, becomes empty."""
    if number := _NUMBER.fullmatch(name):
        return f"bc_{number[1]}"
    return "" if is_placeholder(name) or _NEGATIVE.fullmatch(name) else name


def barcode_of_folder(path: Path) -> str:
    """MinKNOW writes each barcode's files to a folder such as `bam_pass/barcode01`."""
    folder = path.absolute().parent.name
    return folder if re.fullmatch(r"barcode\d+", folder) else ""
