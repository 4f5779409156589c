"""From what the user of `riser forecast` asks for, to its files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riser_models.bundle import default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import busy, progress_bar
from riser_models.kits import RNA002, Kit, kit_named
from riser_models.labels import read_labels
from riser_models.signal_files import SignalRead
from riser_sim.settings import PoreSettings, SimulatorSettings
from riser_tools.forecasting import wording
from riser_tools.forecasting.picture import draw_forecast
from riser_tools.forecasting.pool import call_pool
from riser_tools.forecasting.sources import earlier_reads, synthetic_reads
from riser_tools.forecasting.sweep import Forecaster
from riser_tools.offline.pictures import save
from riserd.policy.rules import Rule, parse_rule
from riserd.policy.selectors import FlowCell, select_channels
from riserd.run_info import MAX_CHANNELS

MIN_HOURS, MAX_HOURS = 0.01, 200


def rules_to_try(
    classes: Sequence[str], mode: str, eject_other: bool, thresholds: Sequence[str], model: str | None
) -> list[Rule]:
    """The daemon knows a model by its folder's name."""
    fields = {
        "classes": classes,
        "mode": mode.lower(),
        "eject_other": eject_other,
        "model": Path(model or "").name,
    }
    return [
        parse_rule(fields | {"preset" if text.isalpha() else "threshold": text.lower()})
        for text in thresholds
    ]


@dataclass(frozen=True)
class Request:
    settings: SimulatorSettings  # The sample, the seed and the pores.
    read_count: int
    from_channels: str | None
    model: str | None
    rules: Sequence[Rule]
    chunk_seconds: Sequence[float]
    hours: float
    max_loss: float

    def answer(self, output: Path, check_seconds: int = 0) -> None:
        require_free(output)
        if not MIN_HOURS <= self.hours <= MAX_HOURS:
            raise InputError(f"--hours must lie between {MIN_HOURS} and {MAX_HOURS}, not {self.hours:g}")
        pores = PoreSettings(**{name: getattr(self.settings, name) for name in PoreSettings.model_fields})
        bundle = load_bundle(self.model) if self.model else None
        seed = self.settings.seed or 0
        unread, labels = self._sample(bundle.kit if bundle else RNA002, seed)
        with busy("Opening the sample"):
            first = next(unread)
        assert first.kit is not None
        bundle = bundle or default_bundle(first.kit)
        drawn: Iterable[SignalRead] = itertools.chain([first], unread)
        if check_seconds:
            drawn = list(drawn)
        pool = call_pool(_with_progress(drawn), bundle, self.rules, self.chunk_seconds, labels)
        with progress_bar("Runs", None) as advance:
            forecast = Forecaster(pool, self.hours, seed).sweep(
                pores, max_loss=self.max_loss, advance=advance
            )
        with whole_folder(output) as folder:
            (folder / "forecast.txt").write_text(wording.text(forecast), "utf-8")
            (folder / "forecast.tsv").write_text(wording.table(forecast), "utf-8")
            save(draw_forecast(forecast), folder / "forecast.png")
        print(wording.text(forecast), end="", flush=True)
        if check_seconds:
            from riser_tools.forecasting.agreement import compare_with_daemon

            print(f"\nThe marked choice in the real daemon, for {check_seconds} s of real time:", flush=True)
            choice = forecast.best.choice
            with busy("Sequencing"):
                rows = compare_with_daemon(list(drawn), pool, bundle, choice, pores, check_seconds, seed)
            for row in rows:
                expected = "{:,.0f} ({:,.0f}-{:,.0f})".format(*row.forecast)
                where = "within" if row.agrees else "OUTSIDE"
                print(f"{row.measure:<21}{row.observed:>12,.0f}  {where} the forecast's {expected}")

    def _sample(self, model_kit: Kit, seed: int) -> tuple[Iterator[SignalRead], dict[str, str] | None]:
        settings = self.settings
        kit = kit_named(settings.kit) if settings.kit else None
        if bool(settings.replay) == bool(settings.composition):
            raise InputError("give either an earlier run's signal files or a --composition")
        if settings.composition:
            if settings.labels or settings.only_listed or self.from_channels:
                raise InputError("--labels, --only-listed and --from-channels go with signal files")
            made: dict[str, str] = {}
            return synthetic_reads(kit or model_kit, settings.composition, self.read_count, seed, made), made
        if settings.only_listed and not settings.labels:
            raise InputError("--only-listed needs --labels to list the reads")
        labels = read_labels(settings.labels) if settings.labels else None
        chosen = select_channels(self.from_channels or "all", FlowCell(MAX_CHANNELS))
        channels = set((np.flatnonzero(chosen) + 1).tolist())

        def admits(read: SignalRead) -> bool:
            listed = not settings.only_listed or read.read_id in (labels or ())
            return listed and len(read.adc) > 0 and (not self.from_channels or read.channel in channels)

        return earlier_reads(settings.replay, kit, self.read_count, seed, admits), labels


def _with_progress(reads: Iterable[SignalRead]) -> Iterator[SignalRead]:
    with progress_bar("Reads", None) as advance:
        for number, read in enumerate(reads, 1):
            yield read
            if number % 100 == 0:
                advance(100)
