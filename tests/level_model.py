"""A model whose answers can be worked out by hand, and reads to go with it.

Each class is one steady current. The tail lies from sample 500 to 1,000, and each later frame adds evidence.
"""

import sys
import uuid
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import numpy as np

from riser_models.bundle import export_bundle
from riser_models.inference.manifest import Manifest
from riser_models.inference.step import Evidence, Model
from riser_models.kits import RNA002
from riser_models.signal_files import SignalRead

LEVELS_PA = {"mRNA": 60, "globin": 80, "mt_rRNA": 100, "other": 120}
SILENT_PA = 200  # Says nothing of any class.
FRAME_SAMPLES, TAIL_START, TAIL_END = 100, 500, 1000
LOG_ODDS_PER_FRAME = 0.25


class LevelModel(Model):
    def __init__(self, slot_count):
        super().__init__(slot_count)
        self.signal_pa = [np.empty(0)] * slot_count

    def begin(self, slots, offset, scale):
        super().begin(slots, offset, scale)
        for slot in slots:
            self.signal_pa[slot] = np.empty(0)

    def step(self, slots, chunks):
        owners, ends, probabilities = [], [], []
        for slot, chunk in zip(slots, chunks, strict=True):
            before = len(self.signal_pa[slot])
            signal_pa = self.signal_pa[slot] = np.append(
                self.signal_pa[slot], (chunk + self.offset[slot]) * self.scale[slot]
            )
            if len(signal_pa) >= TAIL_END:
                self.tail_start[slot], self.tail_end[slot] = TAIL_START, TAIL_END
            frame_ends = np.arange(TAIL_END + FRAME_SAMPLES, len(signal_pa) + 1, FRAME_SAMPLES)
            votes = np.abs(signal_pa[frame_ends - 1, None] - list(LEVELS_PA.values())) < 10
            logits = LOG_ODDS_PER_FRAME * votes.cumsum(axis=0)[frame_ends > before]
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            owners.append(np.full(len(odds), slot))
            ends.append(frame_ends[frame_ends > before])
            probabilities.append((odds / odds.sum(axis=1, keepdims=True)).astype(np.float32))
        return Evidence(*map(np.concatenate, (owners, ends, probabilities)))


_architecture = module_from_spec(ModuleSpec("riser_models.inference.architectures.levels", None))
_architecture.build = lambda folder, manifest, slot_count, runtime: LevelModel(slot_count)
sys.modules[_architecture.__name__] = _architecture


def level_read(number, leaf="mRNA", samples=7000, silent_samples=0, kit=RNA002, synthetic=True):
    signal_pa = np.full(samples, LEVELS_PA[leaf])
    signal_pa[:silent_samples] = SILENT_PA
    adc = (signal_pa * 4 - 10).astype(np.int16)
    read_id = str(uuid.UUID(int=0xABC << 100 | number))
    return SignalRead(
        read_id, number % 512 + 1, number * 9, kit, kit.sample_rate_hz, 10.0, 0.25, adc, synthetic
    )


def level_bundle(folder, kit=RNA002):
    folder.mkdir(parents=True)
    manifest = Manifest(
        name=folder.name,
        kit=kit.name,
        sample_rate_hz=kit.sample_rate_hz,
        organism="none",
        architecture="levels",
        classes=tuple(LEVELS_PA),
        spared_classes=("other",),
        targets={"coding": ("mRNA", "globin"), "globin": ("globin",), "mtRNA": ("mt_rRNA",)},
        trained_on=("nothing",),
    )
    known = level_read(0)
    return export_bundle(folder, manifest, known.adc, known.offset, known.scale)
