"""The direct RNA kits, and how to recognise one from the metadata of a run or a file."""

import re
from dataclasses import dataclass

from riser_models.errors import InputError

# PromethION samples RNA002 at 3,000 Hz and MinION at 3,012 Hz; one model serves both.
SAMPLE_RATE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Kit:
    """One sequencing chemistry."""

    name: str
    sample_rate_hz: int
    bases_per_second: int
    max_age_seconds: float  # How long after its first sample a read may still be ejected.
    products: str  # A regular expression for the product codes of its kits and flow cells.

    def runs_at(self, sample_rate_hz: float) -> bool:
        return abs(sample_rate_hz / self.sample_rate_hz - 1) <= SAMPLE_RATE_TOLERANCE


RNA002 = Kit("RNA002", 3012, 70, 15.0, products="RNA00[12]")
RNA004 = Kit("RNA004", 4000, 130, 8.0, products="RNA004|DRB004|FLO-[A-Z]{3}004RA")
KITS = (RNA002, RNA004)


def identify_kit(*descriptions: str) -> Kit | None:
    """The kit named by the first description that names any: a kit code, protocol id or flow cell code."""
    for description in descriptions:
        for kit in KITS:
            if re.search(kit.products, description, re.IGNORECASE):
                return kit
    return None


def kit_at_rate(sample_rate_hz: float) -> Kit | None:
    return next((kit for kit in KITS if kit.runs_at(sample_rate_hz)), None)


def kit_named(name: str) -> Kit:
    kit = identify_kit(name)
    if kit is None:
        raise InputError(f"unknown kit {name!r}; choose RNA002 (also for RNA001) or RNA004")
    return kit
