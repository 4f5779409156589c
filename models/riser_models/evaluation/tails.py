"""Compares the model's estimate of where the poly(A) tail ends with nanopolish's or Dorado's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate, median, share
from riser_models.io.tables import Row, is_placeholder
from riser_models.labels import cells_by_read

TOLERANCE_SAMPLES = 300


@dataclass(frozen=True)
class TailFigures:
    reads: int
    not_found: int  # Reads in which the model found no tail. They count as outside the tolerance.
    within_tolerance: Estimate | None
    median_error_samples: Estimate | None  # Positive where the model ends the tail later.


def read_tail_ends(path: Path) -> dict[str, int]:
    """The sample at which each tail ends, from `nanopolish polya` (PASS rows) or `dorado summary`."""
    ends: dict[str, int] = {}
    columns = {"poly_tail_end": ("transcript_start",)}
    for row, read_id, cell in cells_by_read(path, columns, {"qc_tag": ()}, _tail_end):
        if not read_id or is_placeholder(cell):
            continue
        # Some locales write 7,172 as 7.172, so only .0 and .00 are accepted as decimals.
        if not (whole := re.fullmatch(r"(-?\d+)([.,]0{1,2})?", cell)):
            raise InputError(f"{row.place}: {cell!r} is not a plain sample number")
        if (end := int(whole[1])) > 0:
            ends.setdefault(read_id, end)
    if not ends:
        raise InputError(f"{path} gives no read a tail")
    return ends


def _tail_end(row: Row) -> str:
    passed = row.cells.get("qc_tag", "PASS").upper().removesuffix(".") == "PASS"
    return row["poly_tail_end"] if passed else ""


def tail_figures(found: Mapping[str, int | None], reference: Mapping[str, int]) -> TailFigures:
    errors = [end - reference[read_id] for read_id, end in found.items() if end is not None]
    close = sum(abs(error) <= TOLERANCE_SAMPLES for error in errors)
    return TailFigures(len(found), len(found) - len(errors), share(close, len(found)), median(errors))
