"""Makes whole synthetic reads, each with its true class, barcode and sequence. Needs no downloaded data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.errors import InputError
from riser_models.inference.barcodes import MAX_BARCODES
from riser_models.kits import Kit
from riser_models.sequences import UNKNOWN, decode
from riser_models.synthesis.events import Events, events_of
from riser_models.synthesis.expression import Expression, made_up_expression
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.render import WARM_UP_SAMPLES, render
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of

LONGEST_READ_BASES = 2500


@dataclass(frozen=True)
class SyntheticRead:
    signal_pa: Floats
    class_name: str
    barcode: str  # Empty in a library without barcodes.
    tail_start: int  # In samples, like `tail_end`.
    tail_end: int
    gene: str
    sequence: str  # 5' to 3', without the tail.
    base_samples: Ints  # Where each base's signal ends, in the order of the signal: 3' to 5'.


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
    """Reads of `expression`, or of the made-up genes. The seed changes the reads, not the genes.

    `composition` gives each class's share of the reads, and `barcodes` the shares of bc_1, bc_2, ...
    """

    def __init__(
        self,
        kit: Kit,
        seed: int,
        composition: Mapping[str, float] | None = None,
        barcodes: Sequence[float] = (),
        expression: Expression | None = None,
    ) -> None:
        if len(barcodes) > MAX_BARCODES:
            raise InputError(f"at most {MAX_BARCODES} barcodes can be made, not {len(barcodes)}")
        self.kit = kit
        self._pore = Pore.of(kit)
        self._rng = np.random.default_rng(seed)
        self._barcode_shares = _normalised(barcodes) if len(barcodes) else None
        expression = expression or made_up_expression()
        self._transcripts = expression.transcripts
        classes = list(dict.fromkeys(each.rna_class for each in self._transcripts))
        self._transcriptome = Transcriptome.of(
            transcript_of(each.bases[each.bases != UNKNOWN][::-1], classes.index(each.rna_class), *amounts)
            for each, *amounts in zip(
                self._transcripts, expression.abundances, expression.inside_shares, strict=True
            )
        )
        known = {name.casefold() for name in classes}
        if unknown := [name for name in composition or () if name.casefold() not in known]:
            choices = ", ".join(filter(None, classes)) or "none, since the reference gives no classes"
            raise InputError(f"unknown class {unknown[0]!r}; choose from {choices}")
        if composition := expression.composition if composition is None else composition:
            shares = {name.casefold(): share for name, share in composition.items()}
            self._transcriptome = self._transcriptome.with_shares(
                _normalised([shares.get(name.casefold(), 0) for name in classes])
            )

    def draw(self, count: int) -> list[SyntheticRead]:
        molecules = self._transcriptome.draw(self._rng, count, LONGEST_READ_BASES)
        shares = self._barcode_shares
        barcodes = None if shares is None else self._rng.choice(len(shares), count, p=shares)
        events = events_of(self._pore, molecules, self._rng, barcodes)
        reads = []
        for row, signal in enumerate(signals_of(events, self._rng)):
            transcript, length = self._transcripts[molecules.transcripts[row]], molecules.lengths[row]
            reads.append(
                SyntheticRead(
                    signal,
                    transcript.rna_class,
                    "" if barcodes is None else f"bc_{barcodes[row] + 1}",
                    int(events.tail_start[row]),
                    int(events.tail_end[row]),
                    transcript.gene,
                    decode(molecules.bases[row, :length][::-1]),
                    events.end_samples[row, events.first_base :][:length].copy(),
                )
            )
        return reads


def _normalised(shares: Sequence[float]) -> list[float]:
    if not (all(share >= 0 for share in shares) and 0 < sum(shares) < np.inf):
        raise InputError("shares must be zero or more, and not all zero")
    return [share / sum(shares) for share in shares]
