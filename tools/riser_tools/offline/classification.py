"""The table of calls that `riser classify` writes."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from riser_models.bundle import Bundle, default_bundle, load_bundle, shipped_names
from riser_models.inference.calling import Call, CallRule
from riser_models.io.tables import table_text
from riser_models.kits import Kit
from riser_models.playback import LIVE_SAMPLES, Player, ReadCall
from riser_tools.offline.resuming import write_table
from riser_tools.offline.units import Unit

COLUMNS = ("read_id", "channel", "call", "probability", "decided_at_sample", "tail_start", "tail_end")


@dataclass
class Classification:
    """Turns a unit of reads into rows. Without a bundle, each kit gets the one shipped for it."""

    bundle: Bundle | None
    targets: Sequence[str]
    preset: str
    threshold: float | None
    spare_other: bool
    chunk_seconds: float
    full_window: bool
    _players: dict[Kit, tuple[Player, CallRule]] = field(default_factory=dict, repr=False)

    def __call__(self, unit: Unit) -> bytes:
        calls = []
        reads = unit.reads(None if self.full_window else LIVE_SAMPLES)
        for kit, alike in itertools.groupby(reads, lambda read: read.kit):
            assert kit is not None
            player, rule = self._player(kit)
            calls += player.play(alike, rule)
        return table_text(map(_row, calls)).encode()

    def write(self, units: Sequence[Unit], output: Path, processes: int) -> Counter[str]:
        """Write the table, and return how many reads got each call."""
        bundles = [self.bundle] if self.bundle else map(load_bundle, shipped_names())
        settings = replace(self, bundle=None), [bundle.manifest for bundle in bundles]
        return write_table(self, settings, units, processes, output, COLUMNS, [call.label for call in Call])

    def _player(self, kit: Kit) -> tuple[Player, CallRule]:
        if kit not in self._players:
            bundle = self.bundle or default_bundle(kit)
            rule = bundle.target(self.targets, self.preset, self.threshold, self.spare_other).rule
            self._players[kit] = Player(bundle, self.chunk_seconds, self.full_window), rule
        return self._players[kit]


def _row(read: ReadCall) -> tuple[object, ...]:
    probability = None if read.probability is None else f"{read.probability:.7g}"
    timing = read.decided_at_sample, read.tail_start, read.tail_end
    return read.read_id, read.channel or None, read.call.label, probability, *timing
