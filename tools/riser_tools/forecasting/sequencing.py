"""Sequences a pool on the simulator's pores, as fast as they can be stepped, and counts the yield."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Bools, Ints
from riser_sim.molecules import bases_in
from riser_sim.pores import EndedReads, EndReason, Pores
from riser_sim.settings import PoreSettings, SimulatorSettings
from riser_tools.forecasting.pool import KEPT, Pool

Counts = NDArray[np.float64]
MEASURES = (
    "reads",
    "ejected_reads",
    "wanted_reads",
    "wanted_bases",
    "wanted_reads_ejected",
    "unwanted_reads",
)
_DEFAULTS = SimulatorSettings()
# From a chunk's last sample to the ejection: the mean wait to be sent, and then the action's own delay.
LATENCY_SECONDS = _DEFAULTS.send_seconds / 2 + _DEFAULTS.action_delay_seconds
TALLY_STEPS = 64


@dataclass(frozen=True)
class Yield:
    """The MEASURES of one run. `wanted_reads`, `wanted_bases` and `unwanted_reads` omit ejected reads."""

    by_channel: Counts  # (measures, channels)
    by_read: Counts  # (measures, reads of the pool)
    pore_samples: Counts  # For each read of the pool: the time that its copies took, with their waits.
    live_share: float  # The share of channels that have a working pore at the end.

    def __getitem__(self, measure: str) -> float:
        return float(self.by_channel[MEASURES.index(measure)].sum())


def measures_of(pool: Pool, reads: Ints, samples_sequenced: Ints, ejected: Bools) -> Counts:
    """(measures, molecules), for molecules given as indices into the pool. Ejected ones yield no bases."""
    wanted = pool.wanted[reads]
    bases = bases_in(samples_sequenced, pool.tail_end[reads], pool.kit)
    kept = wanted & ~ejected
    unwanted = pool.unwanted[reads] & ~ejected
    return np.array([np.ones(len(reads)), ejected, kept, kept * bases, wanted & ejected, unwanted])


def sequence(
    pool: Pool,
    ejections: Ints | None,
    settings: PoreSettings,
    hours: float,
    seed: int = 0,
) -> Yield:
    """Simulate one run, with the `ejections` of `Pool.ejections`, or with None for a control.

    Pore scans take time and yield nothing.
    """
    rate_hz = pool.sample_rate_hz
    random, pore_random = np.random.default_rng(seed).spawn(2)
    pores = Pores(settings, rate_hz, pore_random)
    tally = _Tally(pool, settings)
    samples_to_eject = pool.samples
    if ejections is not None:
        samples_to_eject = np.where(
            ejections == KEPT, pool.samples, ejections + round(LATENCY_SECONDS * rate_hz)
        )
    read_in_pore = np.zeros(settings.channels, np.int64)
    end = round(hours * 3600 * rate_hz)
    between_scans = round(settings.scan_every_minutes * 60 * rate_hz) or end
    scan = round(settings.scan_seconds * rate_hz)
    for start in range(0, end, max(between_scans + scan, 1)):
        until = min(start + between_scans, end)
        pores.replace_lost(start)
        while True:
            channels = pores.capturing(until)
            read_in_pore[channels] = reads = random.integers(len(pool.samples), size=len(channels))
            pores.load(channels, pool.samples[reads])
            if ejections is not None:
                at = pores.start_sample[channels] + samples_to_eject[reads]
                due = at <= until  # A read that a scan or the run's end cuts short is not ejected.
                pores.eject(channels[due], at[due])
            ended = pores.release(until)
            if not len(ended.channels):
                break
            tally.add(ended, read_in_pore)
        tally.add(pores.interrupt(until, EndReason.MUX_CHANGE, scan), read_in_pore)
    tally.flush()
    return Yield(tally.by_channel, tally.by_read, tally.pore_samples, float(pores.live(end).mean()))


class _Tally:
    """Sums the measures. Steps are gathered first, since a numpy call for each would be slow."""

    def __init__(self, pool: Pool, settings: PoreSettings) -> None:
        self._pool = pool
        self._mean_wait_samples = settings.wait_seconds * pool.sample_rate_hz / math.log(2)
        self._steps: list[tuple[Ints, Ints, Ints, Ints]] = []
        self.by_channel = np.zeros((len(MEASURES), settings.channels))
        self.by_read = np.zeros((len(MEASURES), len(pool.samples)))
        self.pore_samples = np.zeros(len(pool.samples))

    def add(self, ended: EndedReads, read_in_pore: Ints) -> None:
        if len(self._steps) == TALLY_STEPS:
            self.flush()
        self._steps.append(
            (ended.channels, read_in_pore[ended.channels], ended.samples_sequenced, ended.reason)
        )

    def flush(self) -> None:
        channels, reads, sequenced, reasons = map(np.concatenate, zip(*self._steps, strict=True))
        self._steps = []
        measures = measures_of(
            self._pool, reads, sequenced, reasons == EndReason.DATA_SERVICE_UNBLOCK_MUX_CHANGE
        )
        for sums, index in ((self.by_channel, channels), (self.by_read, reads)):
            sums += [np.bincount(index, measure, sums.shape[1]) for measure in measures]
        self.pore_samples += np.bincount(reads, sequenced + self._mean_wait_samples, len(self.pore_samples))
