"""Whole synthetic reads, with the truth about each, from the installed package alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats
from riser_models.errors import InputError
from riser_models.inference.barcodes import MAX_BARCODES
from riser_models.kits import Kit
from riser_models.synthesis.background import CELL_LINE, load_background
from riser_models.synthesis.events import Events, events_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.render import WARM_UP_SAMPLES, render
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of

TRANSCRIPTS_PER_CLASS = 256
TRANSCRIPT_BASES = 2500


@dataclass(frozen=True)
class SyntheticRead:
    signal_pa: Floats
    class_name: str
    barcode: str  # Empty in a library without barcodes.
    tail_start: int
    tail_end: int


def signals_of(events: Events, rng: np.random.Generator, max_samples: int | None = None) -> Iterator[Floats]:
    """Each read's current in pA, cut to `max_samples`."""
    dwell = np.diff(events.end_samples.clip(0, max_samples), prepend=0)
    for row, samples in enumerate(dwell):
        level, noise = (
            np.repeat(values[row], samples)[None] for values in (events.level_pa, events.noise_pa)
        )
        white_noise = rng.standard_normal((1, level.size + WARM_UP_SAMPLES), np.float32)
        in_transcript = np.arange(level.size) >= events.tail_end[row]
        yield render(level, noise, in_transcript, events.noise_weights[row, None], white_noise)[0]


class SyntheticLibrary:
    """`composition` gives each class's share of the reads, and `barcodes` the shares of bc_1, bc_2, ..."""

    def __init__(
        self,
        kit: Kit,
        seed: int,
        composition: Mapping[str, float] | None = None,
        barcodes: Sequence[float] = (),
    ) -> None:
        spelling = {class_name.casefold(): class_name for class_name in CELL_LINE}
        composition = CELL_LINE if composition is None else composition
        if unknown := [name for name in composition if name.casefold() not in spelling]:
            raise InputError(f"unknown class {unknown[0]!r}; choose from {', '.join(CELL_LINE)}")
        if len(barcodes) > MAX_BARCODES:
            raise InputError(f"at most {MAX_BARCODES} barcodes can be made, not {len(barcodes)}")
        self.kit = kit
        self._pore = Pore.of(kit)
        self._rng = np.random.default_rng(seed)
        self._classes = [spelling[name.casefold()] for name in composition]
        self._barcode_shares = _normalised(barcodes) if len(barcodes) else None
        shares = _normalised(list(composition.values()))
        chains = load_background()
        self._transcriptome = Transcriptome.of(
            transcript_of(bases, index, abundance=1, inside_share=0)
            for index, class_name in enumerate(self._classes)
            for bases in chains[class_name].generate(self._rng, TRANSCRIPTS_PER_CLASS, TRANSCRIPT_BASES)
        ).with_shares(shares)

    def draw(self, count: int) -> list[SyntheticRead]:
        molecules = self._transcriptome.draw(self._rng, count, TRANSCRIPT_BASES)
        shares = self._barcode_shares
        barcodes = None if shares is None else self._rng.choice(len(shares), count, p=shares)
        events = events_of(self._pore, molecules, self._rng, barcodes)
        return [
            SyntheticRead(
                signal,
                self._classes[molecules.class_indices[row]],
                "" if barcodes is None else f"bc_{barcodes[row] + 1}",
                int(events.tail_start[row]),
                int(events.tail_end[row]),
            )
            for row, signal in enumerate(signals_of(events, self._rng))
        ]


def _normalised(shares: Sequence[float]) -> list[float]:
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < np.inf):
        raise InputError("shares must be zero or more, and not all zero")
    return [share / sum(shares) for share in shares]
