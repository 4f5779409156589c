"""The table of barcodes that `riser demux` writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from riser_models.barcode_playback import BarcodeCalls, BarcodePlayer
from riser_models.bundle import Bundle
from riser_models.inference.barcodes import UNCLASSIFIED_NAME, barcode_names
from riser_models.io.tables import table_text
from riser_tools.offline.resuming import write_table
from riser_tools.offline.units import Unit

COLUMNS = ("read_id", "barcode", "confidence")
DEEPLEXICON_COLUMNS = ("fast5", "ReadID", "Barcode", "Confidence Interval")
DEEPLEXICON_UNCLASSIFIED = "unknown"


@dataclass
class Demultiplexing:
    """Turns a unit of reads into rows."""

    bundle: Bundle
    preset: str
    threshold: float | None = None
    as_deeplexicon: bool = False
    _player: BarcodePlayer | None = field(default=None, repr=False)

    def __call__(self, unit: Unit) -> bytes:
        player = self._player = self._player or BarcodePlayer(self.bundle, self.preset, self.threshold)
        calls = player.play(unit.reads(player.needed_samples))
        names = self._names()
        barcodes = [names[index] for index in calls.barcodes.tolist()]
        if self.as_deeplexicon:
            return table_text(_deeplexicon_rows(unit, calls, barcodes)).encode()
        confidence = map("{:.4f}".format, calls.confidence.tolist())
        return table_text(zip(calls.read_ids, barcodes, confidence, strict=True)).encode()

    def write(self, units: Sequence[Unit], output: Path, processes: int) -> Counter[str]:
        """Write the table, and return how many reads each barcode got."""
        names = self._names()
        header = (
            (*DEEPLEXICON_COLUMNS, *(f"P_{name}" for name in names[:-1])) if self.as_deeplexicon else COLUMNS
        )
        return write_table(self, replace(self, _player=None), units, processes, output, header, names)

    def _names(self) -> tuple[str, ...]:
        """The last is for the index UNCLASSIFIED."""
        last = DEEPLEXICON_UNCLASSIFIED if self.as_deeplexicon else UNCLASSIFIED_NAME
        return *barcode_names(self.bundle.manifest), last


def _deeplexicon_rows(unit: Unit, calls: BarcodeCalls, barcodes: Sequence[str]) -> Iterator[Sequence[str]]:
    files = (part.path.name for part in unit.parts for _ in range(part.read_count))
    second, best = np.sort(calls.probabilities, axis=1)[:, -2:].T
    columns = files, calls.read_ids, barcodes, (best - second).tolist(), calls.probabilities.tolist()
    for file, read_id, barcode, lead, probabilities in zip(*columns, strict=True):
        yield file, read_id, barcode, f"{lead:.4f}", *map("{:.5f}".format, probabilities)
