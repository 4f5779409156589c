"""Synthetic signal as a sequencer would record it."""

from collections.abc import Iterator, Sequence
from uuid import UUID

import numpy as np

from riser_models.arrays import Floats
from riser_models.kits import Kit
from riser_models.signal_files import SignalRead
from riser_models.synthesis.events import events_of
from riser_models.synthesis.library import SyntheticLibrary, SyntheticRead, signals_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome

ADC_OFFSET, ADC_SCALE_PA = 8.0, 0.15625
CHANNELS = 512
BATCH_READS = 200


def recorded(signal_pa: Floats, kit: Kit, rng: np.random.Generator) -> SignalRead:
    """The signal as a read of ADC values, with a random id and channel, marked as synthetic."""
    return SignalRead(
        read_id=str(UUID(bytes=rng.bytes(16), version=4)),
        channel=int(rng.integers(1, CHANNELS + 1)),
        start_sample=0,
        kit=kit,
        sample_rate_hz=kit.sample_rate_hz,
        offset=ADC_OFFSET,
        scale=ADC_SCALE_PA,
        adc=np.rint(signal_pa / ADC_SCALE_PA - ADC_OFFSET).astype(np.int16),
        synthetic=True,
    )


def recordings(
    library: SyntheticLibrary, count: int, rng: np.random.Generator, max_samples: int | None = None
) -> Iterator[tuple[SignalRead, SyntheticRead]]:
    """Each read beside the truth about it. Only a batch is in memory at a time."""
    for done in range(0, count, BATCH_READS):
        for made in library.draw(min(BATCH_READS, count - done)):
            yield recorded(made.signal_pa[:max_samples], library.kit, rng), made


class TrialReads:
    """Synthetic reads of varied quality for scoring a model, cut at the kit's age limit and made on demand.

    `labels` gains each read's class as the read is made.
    """

    def __init__(
        self, kit: Kit, transcriptome: Transcriptome, classes: Sequence[str], count: int, seed: Sequence[int]
    ) -> None:
        self.labels: dict[str, str] = {}
        self._kit, self._transcriptome, self._classes = kit, transcriptome, classes
        self._count, self._seed = count, seed

    def __iter__(self) -> Iterator[SignalRead]:
        kit, pore, rng = self._kit, Pore.of(self._kit), np.random.default_rng(self._seed)
        for done in range(0, self._count, BATCH_READS):
            width = round(1.2 * kit.max_age_seconds * kit.bases_per_second)
            molecules = self._transcriptome.draw(rng, min(BATCH_READS, self._count - done), width)
            events = events_of(pore, molecules, rng, varied=True)
            signals = signals_of(events, rng, round(kit.max_age_seconds * kit.sample_rate_hz))
            for signal, class_index in zip(signals, molecules.class_indices, strict=True):
                read = recorded(signal, kit, rng)
                self.labels[read.read_id] = self._classes[class_index]
                yield read
