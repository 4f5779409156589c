"""The physics of a flow cell, in arrays by channel. It needs no server, signal or real-time clock.

Time is counted in samples and channels from 0. To advance to `until`, repeat this until no read ends:

    channels = pores.capturing(until)
    pores.load(channels, lengths)
    ended = pores.release(until)
"""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from riser_models.arrays import Bools, Ints
from riser_sim.settings import PoreSettings

NEVER = 2**62
UNBLOCK_SECONDS = 0.1


class EndReason(IntEnum):
    """Why a read ended. In lower case these are POD5's names."""

    UNKNOWN = 0
    SIGNAL_POSITIVE = 1
    DATA_SERVICE_UNBLOCK_MUX_CHANGE = 2
    MUX_CHANGE = 3
    PAUSED = 4


@dataclass(frozen=True)
class EndedReads:
    channels: Ints
    start_sample: Ints
    samples_sequenced: Ints
    samples_total: Ints
    reason: Ints


class Pores:
    """One pore in each channel: waiting for a molecule, reading one, or lost until a scan replaces it."""

    def __init__(self, settings: PoreSettings, sample_rate_hz: float, random: np.random.Generator) -> None:
        self._settings = settings
        self._sample_rate_hz = sample_rate_hz
        self._random = random
        count = settings.channels
        self.occupied: Bools = np.zeros(count, np.bool_)
        self.start_sample: Ints = np.zeros(count, np.int64)  # Of the next read while the pore is empty.
        self.end_sample: Ints = np.zeros(count, np.int64)
        self.end_reason: Ints = np.zeros(count, np.int64)
        self._length = np.zeros(count, np.int64)  # The whole molecule's, in samples.
        self._lost_at = np.zeros(count, np.int64)  # The sample at which the pore stops working.
        self._spares = np.zeros(count, np.int64)
        live = random.permutation(count)[: round(count * settings.live_share)]
        self._spares[live] = settings.spare_pores
        self._renew(live, 0)

    def live(self, sample: int) -> Bools:
        """Which channels have a working pore at this moment."""
        return self._lost_at > sample

    @property
    def well_in_use(self) -> Ints:
        """Counted from 1. A channel turns to its spare pores in order."""
        return 1 + self._settings.spare_pores - self._spares

    def capturing(self, until: int) -> Ints:
        """The empty pores that a molecule enters by `until`, each at its `start_sample`."""
        return np.flatnonzero(
            ~self.occupied & (self.start_sample <= until) & (self.start_sample < self._lost_at)
        )

    def load(self, channels: Ints, lengths: Ints) -> None:
        """Give capturing pores their molecules, which take `lengths` samples to pass."""
        self.occupied[channels] = True
        self._length[channels] = lengths
        self.end_sample[channels] = self.start_sample[channels] + lengths
        self.end_reason[channels] = EndReason.SIGNAL_POSITIVE

    def eject(self, channels: Ints, at_sample: Ints | int) -> Bools:
        """Eject at a sample that may be in the future. Returns which pores still hold their read then."""
        at = np.broadcast_to(at_sample, channels.shape)
        in_time = self.occupied[channels] & (at < self.end_sample[channels])
        self.end_sample[channels[in_time]] = at[in_time]
        self.end_reason[channels[in_time]] = EndReason.DATA_SERVICE_UNBLOCK_MUX_CHANGE
        return in_time

    def release(self, until: int) -> EndedReads:
        """Empty the pores whose reads end by `until`, and start their wait for the next molecule."""
        channels = np.flatnonzero(self.occupied & (self.end_sample <= until))
        start, end, reason = self.start_sample[channels], self.end_sample[channels], self.end_reason[channels]
        if len(channels):
            ejected = reason == EndReason.DATA_SERVICE_UNBLOCK_MUX_CHANGE
            blocked = ejected & (self._random.random(len(channels)) < self._settings.block_chance)
            self._lost_at[channels[blocked]] = end[blocked]
            self._wait(channels, end + ejected * round(UNBLOCK_SECONDS * self._sample_rate_hz))
        return EndedReads(channels, start, end - start, self._length[channels], reason)

    def interrupt(self, at_sample: int, reason: EndReason, for_samples: int = 0) -> EndedReads:
        """Cut every read short, as a scan or a pause does, and capture nothing for a while."""
        cut = self.occupied & (self.end_sample > at_sample)
        self.end_sample[cut] = at_sample
        # A pending ejection has been confirmed to the client, so it keeps its end reason.
        self.end_reason[cut & (self.end_reason == EndReason.SIGNAL_POSITIVE)] = reason
        ended = self.release(at_sample)
        self._wait(np.arange(len(cut)), at_sample + for_samples)
        return ended

    def replace_lost(self, at_sample: int) -> None:
        """As in a pore scan, each empty channel whose pore is lost switches to a spare one."""
        channels = np.flatnonzero(~self.live(at_sample) & ~self.occupied & (self._spares > 0))
        self._spares[channels] -= 1
        self._renew(channels, at_sample)

    def lose(self, channels: Ints, at_sample: int) -> None:
        """These pores finish the read that they hold, and capture no other."""
        self._lost_at[channels] = np.minimum(self._lost_at[channels], at_sample)

    def _renew(self, channels: Ints, at_sample: int) -> None:
        half_life_seconds = self._settings.pore_half_life_hours * 3600
        self._lost_at[channels] = (
            at_sample + self._random_waits(half_life_seconds, len(channels)) if half_life_seconds else NEVER
        )
        self._wait(channels, at_sample)

    def _wait(self, channels: Ints, since_sample: Ints | int) -> None:
        self.occupied[channels] = False
        waits = self._random_waits(self._settings.wait_seconds, len(channels))
        self.start_sample[channels] = since_sample + waits

    def _random_waits(self, median_seconds: float, count: int) -> Ints:
        """Exponentially distributed waiting times, in samples."""
        mean = median_seconds * self._sample_rate_hz / math.log(2)
        return 1 + np.minimum(self._random.exponential(mean, count), NEVER // 2).astype(np.int64)
