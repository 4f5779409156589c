"""Forecasts each choice of threshold and chunk length, and picks the best.

Two properties of the pores are unknown before a run: the wait between reads, and the chance that an ejection
blocks a pore. So the best choice is forecast again over a range of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate, share
from riser_sim.settings import PoreSettings
from riser_tools.forecasting.intervals import OtherSamples, interval
from riser_tools.forecasting.pool import Choice, Pool, Window
from riser_tools.forecasting.sequencing import Counts, Yield, sequence

WAITS_SECONDS = (0.5, 2.0, 8.0, 30.0)
BLOCK_CHANCES = (0.0, 0.0001, 0.001)
MIN_WANTED_READS = 20
MAX_LOSS = 0.1
WORTHWHILE_GAIN = 1.1
# Among choices this close to the best gain, the one that loses least is taken.
NEAR_BEST = 0.98


@dataclass(frozen=True)
class Outcome:
    choice: Choice
    pores: PoreSettings
    result: Yield
    control: Yield
    wanted_bases: Estimate
    gain: Estimate  # Wanted bases, as a ratio to a control that ejects nothing.
    loss: Estimate  # The share of wanted molecules that are ejected.

    def surely_pays(self, max_loss: float) -> bool:
        """Whether gain and loss are acceptable even at the worse ends of their intervals."""
        return self.gain.low >= WORTHWHILE_GAIN and self.loss.high <= max_loss

    def may_pay(self, max_loss: float) -> bool:
        """Whether they are acceptable at the better ends."""
        return self.gain.high >= WORTHWHILE_GAIN and self.loss.low <= max_loss


@dataclass(frozen=True)
class Forecast:
    pool: Pool
    hours: float
    max_loss: float
    choices: list[Outcome]
    best: Outcome  # If every choice loses too much, the one that loses least.
    other_pores: list[Outcome]  # The best choice, for each wait between reads and chance of a block.

    @property
    def worthwhile(self) -> bool:
        return self.best.surely_pays(self.max_loss)


class Forecaster:
    def __init__(self, pool: Pool, hours: float = 24, seed: int = 0) -> None:
        if (count := int(pool.wanted.sum())) < MIN_WANTED_READS:
            basis = "their labels" if pool.labelled else "the model's calls"
            raise InputError(
                f"by {basis}, {count} of the {len(pool.wanted):,} reads drawn are wanted, and a forecast "
                f"needs {MIN_WANTED_READS}; check the target and the labels, or draw more with --reads"
            )
        self._pool, self._hours, self._seed = pool, hours, seed
        self._other_samples = OtherSamples(len(pool.samples), seed)
        self._controls: dict[PoreSettings, tuple[Yield, dict[str, Counts]]] = {}

    def outcome(self, choice: Choice, pores: PoreSettings, window: Window | None = None) -> Outcome:
        control, controls = self._control(pores)
        result = sequence(self._pool, self._pool.ejections(choice, window), pores, self._hours, self._seed)
        others = self._other_samples(result)
        bases, ejected = result["wanted_bases"], result["wanted_reads_ejected"]
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = others["wanted_bases"] / controls["wanted_bases"]
        return Outcome(
            choice,
            pores,
            result,
            control,
            interval(bases, others["wanted_bases"]),
            interval(bases / control["wanted_bases"], gains),
            self._loss(ejected / max(ejected + result["wanted_reads"], 1)),
        )

    def sweep(
        self,
        pores: PoreSettings,
        waits_seconds: Sequence[float] = WAITS_SECONDS,
        block_chances: Sequence[float] = BLOCK_CHANCES,
        max_loss: float = MAX_LOSS,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Forecast:
        def outcome(choice: Choice, pores: PoreSettings) -> Outcome:
            advance(1)
            return self.outcome(choice, pores)

        choices = [outcome(choice, pores) for choice in self._pool.decided_at]
        allowed = (
            [each for each in choices if each.surely_pays(max_loss)]
            or [each for each in choices if each.may_pay(max_loss)]
            or [each for each in choices if each.loss.low <= max_loss]
        )
        most = max((each.gain.value for each in allowed), default=0)
        near = [each for each in allowed if each.gain.value >= NEAR_BEST * most]
        best = min(near or choices, key=lambda each: (round(each.loss.value, 3), -each.gain.value))
        guesses = [
            pores.model_copy(update={"wait_seconds": wait, "block_chance": chance})
            for chance in sorted({*block_chances, pores.block_chance})
            for wait in sorted({*waits_seconds, pores.wait_seconds})
        ]
        other_pores = [best if guess == pores else outcome(best.choice, guess) for guess in guesses]
        return Forecast(self._pool, self._hours, max_loss, choices, best, other_pores)

    def _loss(self, lost: float) -> Estimate:
        """A binomial interval over the pool's wanted reads. A bootstrap would show no loss as certain."""
        distinct = int(self._pool.wanted.sum())
        estimate = share(round(lost * distinct), distinct)
        assert estimate is not None
        return Estimate(lost, min(estimate.low, lost), max(estimate.high, lost))

    def _control(self, pores: PoreSettings) -> tuple[Yield, dict[str, Counts]]:
        pores = pores.model_copy(update={"block_chance": 0.0})  # It ejects nothing.
        if pores not in self._controls:
            control = sequence(self._pool, None, pores, self._hours, self._seed + 1)
            if not control["wanted_bases"]:
                raise InputError("this run would yield no wanted base; give it more hours or working pores")
            self._controls[pores] = control, self._other_samples(control)
        return self._controls[pores]
