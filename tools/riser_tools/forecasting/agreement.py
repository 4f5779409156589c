"""Checks a forecast: the real daemon steers the same reads on the simulator, and the yields are compared."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riser_models.bundle import Bundle
from riser_models.evaluation.estimates import Estimate
from riser_models.signal_files import SignalRead
from riser_sim.molecules import Molecule
from riser_sim.pores import EndReason
from riser_sim.settings import PoreSettings
from riser_tools.forecasting.intervals import interval, other_runs
from riser_tools.forecasting.pool import Choice, Pool
from riser_tools.forecasting.sequencing import MEASURES, measures_of, sequence
from riser_tools.practice import NO_DEADLINES, practice


class Comparison(NamedTuple):
    measure: str
    observed: float
    forecast: Estimate  # Its interval covers chance in the run only, as both use the very same reads.

    def __str__(self) -> str:
        value, low, high = self.forecast
        where = "within" if low <= self.observed <= high else "OUTSIDE"
        expected = f"{value:,.0f} ({low:,.0f}-{high:,.0f})"
        return f"{self.measure:<21}{self.observed:>12,.0f}  {where} the forecast's {expected}"


def compare_with_daemon(
    reads: Sequence[SignalRead],
    pool: Pool,
    bundle: Bundle,
    choice: Choice,
    pores: PoreSettings,
    seconds: float,
    seed: int = 0,
    lock_step: bool = False,
    reference: Sequence[Path] = (),
) -> list[Comparison]:
    """`pool` must come from `reads`. With `lock_step`, the simulator waits for the daemon, not the clock."""
    molecules = [
        Molecule(read.adc, read.offset, read.scale, source_read_id=str(number))
        for number, read in enumerate(reads)
    ]
    # No scans, because the simulator goes on sequencing during them and the forecast does not.
    pores = pores.model_copy(update={"scan_every_minutes": 0.0})
    daemon_settings: dict[str, object] = {"default_models": bundle.folder.resolve()}
    if lock_step:
        daemon_settings |= NO_DEADLINES
    run: dict[str, Any] = {
        "kit": pool.kit.name,
        "chunk_seconds": choice.chunk_seconds,
        "seed": seed,
        "reference": reference,
        "speed": int(not lock_step),
    }
    with practice(molecules=molecules, daemon_settings=daemon_settings, **dict(pores), **run) as live:
        rule, position = choice.rule, live.simulator.position
        live.client.set_target(
            *rule.classes,
            mode=rule.mode,
            preset=rule.preset,
            threshold=rule.threshold,
            eject_other=rule.eject_other,
        )
        live.simulator.wait_until(lambda: position.streams)
        live.advance(1 + 2 * choice.chunk_seconds)
        live.wait_for_state("sequencing")
        live.advance_until_gates_open()
        with position.lock:  # The daemon is in control now, so empty the pores and count from here.
            acquisition = position.acquisition
            assert acquisition is not None
            acquisition.interrupt(EndReason.PAUSED)
            start_sample = acquisition.now
            position.settings = position.settings.model_copy(
                update={"seconds": position.sequenced_seconds + seconds}
            )
        live.advance(seconds)
        live.simulator.wait_until(lambda: not position.running)
        sequenced = [read for read in position.reads(unfinished=True) if read.start_sample > start_sample]
    rows = [(int(read.source_read_id), read.samples_sequenced, read.ejected) for read in sequenced]
    numbers, samples, ejected = np.array(rows, np.int64).reshape(-1, 3).T
    observed = measures_of(pool, numbers, samples, ejected > 0).sum(axis=1).tolist()

    expected = sequence(pool, pool.ejections(choice), pores, seconds / 3600, seed)
    others = other_runs(expected, np.random.default_rng(seed))
    return [
        Comparison(measure, total, interval(expected[measure], others[measure]))
        for measure, total in zip(MEASURES, observed, strict=True)
    ]
