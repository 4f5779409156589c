"""A forecast as a picture: gain and loss for each choice, and how the gain depends on the pores."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator, PercentFormatter

from riser_models.evaluation.estimates import Estimate
from riser_tools.forecasting import wording
from riser_tools.forecasting.sweep import Forecast

BLOCK_COLOURS = ("#1b7837", "#999933", "#762a83", "#444444")
SERIES_GAP = 0.13


def draw_forecast(forecast: Forecast) -> Figure:
    figure = Figure((13, 5.2), layout="constrained")
    figure.suptitle(
        f"{wording.title(forecast)}\n{textwrap.fill(wording.verdict(forecast), 140)}", fontsize=11
    )
    figure.supxlabel(textwrap.fill(f"{wording.basis(forecast)} Bars are 95% intervals.", 190), fontsize=9)
    gains, losses, other_pores = figure.subplots(1, 3)
    other_pores.sharey(gains)
    _draw_choices(gains, losses, forecast)
    _draw_other_pores(other_pores, forecast)
    for axes in (gains, other_pores):
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_ylabel("Wanted bases, relative to no ejections")
        axes.yaxis.set_major_formatter(FormatStrFormatter("%.2fx"))
    return figure


def _draw_choices(gains: Axes, losses: Axes, forecast: Forecast) -> None:
    chunks = sorted({each.choice.chunk_seconds for each in forecast.choices})
    thresholds = list(dict.fromkeys(each.choice.threshold for each in forecast.choices))
    for number, seconds in enumerate(chunks):
        series = [each for each in forecast.choices if each.choice.chunk_seconds == seconds]
        shift = SERIES_GAP * (number - (len(chunks) - 1) / 2)
        places = [thresholds.index(each.choice.threshold) + shift for each in series]
        _points(gains, places, [each.gain for each in series], "o", f"C{number}", f"{seconds:g} s")
        _points(losses, places, [each.loss for each in series], "o", f"C{number}")
        if seconds == (best := forecast.best).choice.chunk_seconds:
            place = thresholds.index(best.choice.threshold) + shift
            for axes, figure in ((gains, best.gain), (losses, best.loss)):
                axes.plot(place, figure.value, "o", markersize=13, fillstyle="none", color="black")
    pores = forecast.best.pores
    gains.set_title(
        f"Gained (wait {pores.wait_seconds:g} s, block chance {pores.block_chance:g})", fontsize=10
    )
    gains.legend(title="Chunks", frameon=False, ncols=3)
    losses.set_title("Lost (dashed: the most allowed)", fontsize=10)
    losses.axhline(forecast.max_loss, color="grey", linestyle="--", linewidth=0.8)
    losses.set(ylabel="Wanted reads ejected", ylim=(-0.003, None))
    losses.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (gains, losses):
        axes.set_xticks(range(len(thresholds)), thresholds)
        axes.set_xlabel("Preset or threshold")


def _draw_other_pores(axes: Axes, forecast: Forecast) -> None:
    for number, chance in enumerate(sorted({each.pores.block_chance for each in forecast.other_pores})):
        series = [each for each in forecast.other_pores if each.pores.block_chance == chance]
        waits = [each.pores.wait_seconds for each in series]
        colour = BLOCK_COLOURS[number % len(BLOCK_COLOURS)]
        _points(axes, waits, [each.gain for each in series], "s-", colour, f"{chance:g}")
    axes.set(xscale="log", xlabel="Median wait between reads (s)")
    axes.set_xticks(waits, [f"{wait:g}" for wait in waits])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_title("The ringed choice, on other pores", fontsize=10)
    axes.legend(title="Chance that an ejection blocks a pore", frameon=False, ncols=3)


def _points(
    axes: Axes, places: Sequence[float], figures: Sequence[Estimate], style: str, colour: str, label: str = ""
) -> None:
    values, lows, highs = zip(*figures, strict=True)
    axes.vlines(places, lows, highs, colour, linewidth=1)
    axes.plot(places, values, style, color=colour, markersize=5, label=label)
