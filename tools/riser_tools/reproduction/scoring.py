"""Scores each arm by the reads' labels.

The same few hundred reads pass many times, so the distinct read is the unit that intervals resample.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate, share
from riser_models.signal_files import SignalRead
from riser_sim.pores import UNBLOCK_SECONDS
from riser_sim.records import ReadRecord
from riser_sim.settings import PoreSettings, SimulatorSettings
from riser_tools.forecasting.pool import Choice, Pool, Window, call_pool
from riser_tools.forecasting.sequencing import MEASURES, measures_of, sequence
from riser_tools.reporting.statistics import Doubles, interval, ratio, resampling_weights
from riser_tools.reproduction.experiment import CONTROL_THIRD, SEED, Arm

DEFAULTS = SimulatorSettings()
TIMING_PORES, TIMING_HOURS = PoreSettings(scan_every_minutes=0), 1.0

# For each measure, its sum over the copies of each distinct read.
Sums = dict[str, Doubles]


@dataclass(frozen=True)
class Score:
    """Ratios are to control. A bound is NaN if resampling cannot give it, and may be infinite."""

    target: str
    preset: str
    wanted_reads: int  # This and the next count distinct reads, not their replayed copies.
    unwanted_reads: int
    molecules: int
    enrichment: Estimate  # Of wanted reads, among accepted ones.
    depletion: Estimate  # Of unwanted reads, among accepted ones.
    gain: Estimate  # In the bases of wanted, accepted reads for each second of a pore.
    wanted_ejected: Estimate | None
    unwanted_ejected: Estimate | None
    counted_enrichment: float  # These three give each molecule, not each distinct read, the same weight.
    counted_depletion: float
    counted_gain: float
    own_timing_gain: Estimate  # These three come from the simulator's pores alone, without the daemon.
    paper_timing_gain: Estimate
    timing_gain_ratio: Estimate


def score(
    arm: Arm,
    records: Sequence[ReadRecord],
    reads: Sequence[SignalRead],
    labels: Mapping[str, str],
    bundle: Bundle,
    channels: int,
) -> Score:
    pool = call_pool(reads, bundle, [arm.rule], [DEFAULTS.chunk_seconds], labels)
    numbers = {read.read_id: number for number, read in enumerate(reads)}
    thirds, flow_cell = (arm.third, CONTROL_THIRD), [one for one in records if one.position == arm.position]
    ours, control = (
        _sums(pool, numbers, [one for one in flow_cell if one.channel % 3 == third]) for third in thirds
    )
    seen = (ours["reads"] > 0) & (control["reads"] > 0)
    wanted, unwanted = pool.wanted & seen, pool.unwanted & seen
    if not wanted.any() or not unwanted.any():
        raise InputError(f"too few reads passed to score '{arm.target}'; sequence for more --seconds")
    draws = resampling_weights(len(reads), np.random.default_rng(SEED))
    enrichment, depletion, gain = _changes(_resampled(ours, draws * seen), _resampled(control, draws * seen))
    # For the counted figures, every channel has the same time, so their number stands for pore time.
    sizes = [len(range(third or 3, channels + 1, 3)) for third in thirds]
    counted = _changes(
        *(
            {name: values.sum(keepdims=True) for name, values in sums.items()}
            | {"pore_samples": np.array([size])}
            for sums, size in zip((ours, control), sizes, strict=True)
        )
    )
    ejected = ratio(ours["ejected_reads"], ours["reads"])
    own_timing, paper_timing = _gains_by_timing(pool, Choice(arm.rule, DEFAULTS.chunk_seconds), draws)
    return Score(
        target=arm.target,
        preset=arm.preset,
        wanted_reads=int(wanted.sum()),
        unwanted_reads=int(unwanted.sum()),
        molecules=int(ours["reads"].sum()),
        enrichment=_estimate(enrichment),
        depletion=_estimate(depletion),
        gain=_estimate(gain),
        wanted_ejected=share(ejected[wanted].sum(), int(wanted.sum())),
        unwanted_ejected=share(ejected[unwanted].sum(), int(unwanted.sum())),
        counted_enrichment=float(counted[0][0]),
        counted_depletion=float(counted[1][0]),
        counted_gain=float(counted[2][0]),
        own_timing_gain=_estimate(own_timing),
        paper_timing_gain=_estimate(paper_timing),
        timing_gain_ratio=_estimate(ratio(own_timing, paper_timing)),
    )


def _sums(pool: Pool, numbers: Mapping[str, int], records: Sequence[ReadRecord]) -> Sums:
    reads = np.array([numbers[record.source_read_id] for record in records], np.int64)
    sequenced = np.array([record.samples_sequenced for record in records], np.int64)
    ejected = np.array([record.ejected for record in records], np.bool_)
    idle_seconds = DEFAULTS.wait_seconds / math.log(2) + UNBLOCK_SECONDS * ejected
    measures = dict(zip(MEASURES, measures_of(pool, reads, sequenced, ejected), strict=True))
    measures["pore_samples"] = sequenced + idle_seconds * pool.sample_rate_hz
    return {
        name: np.bincount(reads, values, len(numbers)).astype(np.float64) for name, values in measures.items()
    }


def _resampled(sums: Sums, draws: Doubles) -> Sums:
    """Each distinct read counts once, however many of its copies chance sent to these channels."""
    return {name: draws @ (values / np.maximum(sums["reads"], 1)) for name, values in sums.items()}


def _changes(ours: Sums, control: Sums) -> tuple[Doubles, Doubles, Doubles]:
    """Enrichment, depletion and gain, as `Score` defines them."""

    def accepted_share(side: Sums, measure: str) -> Doubles:
        return ratio(side[measure], side["wanted_reads"] + side["unwanted_reads"])

    return (
        ratio(accepted_share(ours, "wanted_reads"), accepted_share(control, "wanted_reads")),
        ratio(accepted_share(control, "unwanted_reads"), accepted_share(ours, "unwanted_reads")),
        ratio(*(ratio(side["wanted_bases"], side["pore_samples"]) for side in (ours, control))),
    )


def _gains_by_timing(pool: Pool, choice: Choice, draws: Doubles) -> list[Doubles]:
    """The gain if reads are ejected when riserd calls them, and if the same ones wait for RISER's window."""
    sides = []
    for ejections in (None, pool.ejections(choice), pool.ejections(choice, Window())):
        result = sequence(pool, ejections, TIMING_PORES, TIMING_HOURS, SEED)
        sums = dict(zip(MEASURES, result.by_read, strict=True)) | {"pore_samples": result.pore_samples}
        sides.append(_resampled(sums, draws))
    return [_changes(side, sides[0])[2] for side in sides[1:]]


def _estimate(resampled: Doubles) -> Estimate:
    low, high = interval(resampled)
    if low is None:
        return Estimate(float(resampled[0]), math.nan, math.nan)
    return Estimate(float(resampled[0]), low, math.inf if high is None else high)
