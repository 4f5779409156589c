"""The real loop and journal on the simulator's pores, in one thread and on a clock of samples."""

import time
from itertools import count
from typing import NamedTuple

import numpy as np

from riser_models.inference.calling import Caller
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import Evidence, Model
from riser_models.kits import RNA002
from riser_sim.pores import Pores
from riser_sim.settings import PoreSettings
from riserd.decisions import Answer
from riserd.events import EventLog
from riserd.loop.decider import Decider
from riserd.loop.exchange import Chunk, ChunkBatch
from riserd.policy.plan import OpenModel, Plan
from riserd.policy.rules import Policy
from riserd.policy.selectors import FlowCell
from riserd.policy.store import Revision
from riserd.run import Run
from riserd.run_info import AcquisitionInfo, ChannelCalibration, RunInfo
from riserd.settings import Settings

RATE_HZ = RNA002.sample_rate_hz
ADAPTER_SAMPLES = 2 * RATE_HZ
DOUBTFUL = -1


class Told(Model):
    """Is sure of the class whose index each chunk ends in, from the end of the adapter on."""

    def __init__(self, class_count, slot_count):
        super().__init__(slot_count)
        self.answers = np.vstack([np.eye(class_count), np.full(class_count, 1 / class_count)]).astype("f4")

    def step(self, slots, chunks):
        self.transcript_start[slots] = ADAPTER_SAMPLES
        return Evidence(slots, slots, self.answers[[chunk[-1] for chunk in chunks]])


def told_model(bundle, slot_count):
    class_count = len(bundle.manifest.classes)
    return OpenModel(bundle, Runtime(), Caller(Told(class_count, slot_count), class_count, 0))


class Molecule(NamedTuple):
    adc: np.ndarray
    truth: object


class Played:
    """`reads` has each molecule that entered a pore, with its channel, by read id."""

    joined_at_sample = 0

    def __init__(self, state_dir, groups, models, molecules, chunk_seconds, seed=0, **pores):
        settings = PoreSettings(**pores)
        channels = settings.channels
        self.acquisition = AcquisitionInfo("a", RATE_HZ, 15 * RATE_HZ)
        self.calibration = ChannelCalibration(np.zeros(channels, "f4"), np.full(channels, 0.125, "f4"))
        self.run = Run(RunInfo("P", "r", RNA002, channels, simulated=True), state_dir, EventLog())
        self.run.put_in_force(Revision(1, "P", "r"), Plan(groups, models, FlowCell(channels), Policy()))
        self.decider = Decider(self, self.run, Settings(deadline_seconds=200))
        self.pores = Pores(settings, RATE_HZ, np.random.default_rng(seed))
        self.now, self.reads, self.ejected = 0, {}, set()
        self._molecules, self._ids, self._answers = molecules, map(str, count()), []
        self._chunk_samples = round(chunk_seconds * RATE_HZ)
        self._streamed = {}  # By slot: the read's id, and the samples sent.

    def sequencing(self):
        return True

    def present_sample(self):
        return self.now

    def send(self, actions):
        for channel, read_id, *ejecting in (*actions.ejections, *actions.stops):
            in_time = self._streamed.get(channel - 1, [None])[0] == read_id
            if in_time:
                del self._streamed[channel - 1]
            if ejecting:
                in_time = in_time and self.pores.eject(np.array([channel - 1]), self.now)[0]
                self._answers.append((read_id, Answer.SUCCESS if in_time else Answer.READ_FINISHED))
                self.ejected.add(read_id)

    def play(self, seconds):
        pores, size = self.pores, self._chunk_samples
        for _ in range(round(seconds * RATE_HZ / size)):
            self.now += size
            chunks, starts = [], pores.start_sample.tolist()
            for slot, (read_id, sent) in self._streamed.items():
                signal = self.reads[read_id][1].adc[sent : sent + size]
                if len(signal) == size:  # MinKNOW sends whole chunks only.
                    chunks.append(Chunk(slot, read_id, starts[slot], starts[slot] + sent, True, signal))
                    self._streamed[slot] = read_id, sent + size
            for slot in pores.release(self.now).channels.tolist():
                self._streamed.pop(slot, None)
            slots, lengths = pores.capturing(self.now), []
            for slot, molecule, read_id in zip(slots.tolist(), self._molecules, self._ids, strict=False):
                self.reads[read_id], self._streamed[slot] = (slot + 1, molecule), (read_id, 0)
                lengths.append(len(molecule.adc))
            pores.load(slots, np.array(lengths, np.int64))
            answers, self._answers = self._answers, []
            self.decider.decide(ChunkBatch(time.monotonic(), chunks, answers))

    def close(self):
        self.decider.decide(ChunkBatch(time.monotonic(), answers=self._answers))
        self.decider.finish()
        self.run.close()
