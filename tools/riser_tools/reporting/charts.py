"""Draws a report's tables, so that every figure in a chart is also in a TSV file."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from riser_tools.reporting.build import Report
from riser_tools.reporting.comparison import ALIGNMENT
from riser_tools.reporting.history import NOT_SEQUENCING, OUT_OF_CONTROL, SHOWN_AS
from riser_tools.reporting.runs import condition_label
from riser_tools.reporting.scan import EJECTED, EJECTION_FAILED, KEPT, WOULD_EJECT
from riser_tools.reporting.truth import ANY, FAMILIES, UNWANTED, WANTED, named_classes

WIDTH_INCHES = 11
MAX_PANELS = 12  # The tables hold the rest.
GRID_COLUMNS = 3
MAX_LABEL_CHARACTERS = 44
MAX_NAMED_POINTS = 8
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
GREY = "#8b949e"
OUTCOME_COLOURS = {
    f"{KEPT}wanted": "#009e73",
    f"{KEPT}control": GREY,
    EJECTED: "#d55e00",
    WOULD_EJECT: "#f0b27a",
    EJECTION_FAILED: "#5d2a00",
}
OTHER_OUTCOME_COLOURS = ("#56b4e9", "#0072b2", "#f0e442", "#cc79a7", "#332288", "#e69f00", "#882255", "#000")
SHADES = {OUT_OF_CONTROL: "#fbd5d5", NOT_SEQUENCING: "#e6e8eb"}
# The ticks in each decade of a ratio axis, for an axis whose ends differ by more than the first number.
RATIO_TICKS = (
    (300, (1,)),
    (40, (1, 3)),
    (8, (1, 2, 5)),
    (3.2, (1, 1.5, 2, 3, 5, 7)),
    (0, (1, 1.25, 1.5, 2, 2.5, 3, 5, 6.5, 8)),
)
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.edgecolor": "#57606a",
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
}


def short(label: str) -> str:
    return (
        label
        if len(label) <= MAX_LABEL_CHARACTERS
        else f"{label[: MAX_LABEL_CHARACTERS // 2]}…{label[-MAX_LABEL_CHARACTERS // 2 + 1 :]}"
    )


def ratio_axis(axes: Axes, least_reach: float = 1.6) -> None:
    """Make x a log axis of ratios that spans at least 1 / `least_reach` to `least_reach`."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    low, high = min(low, 1 / least_reach), max(high, least_reach)
    axes.set_xlim(low, high)
    steps = next(steps for reach, steps in RATIO_TICKS if high / low > reach)
    axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}\N{MULTIPLICATION SIGN}"))
    axes.axvline(1, color="#24292f", linewidth=0.8)
    axes.grid(axis="x")


def point_with_interval(
    axes: Axes, place: float, value: float | None, low: float | None, high: float | None, **style: Any
) -> None:
    """A log axis cannot show zero or an unlimited bound, so they are drawn as arrows at its edges."""
    if value == 0:
        axes.plot(0.01, place, "<", color=style["color"], transform=axes.get_yaxis_transform())
    elif value is not None:
        if low is not None:
            axes.plot([low, high or value], [place] * 2, color=style["color"], linewidth=1.5)
        if low is not None and high is None:
            axes.plot(0.99, place, ">", color=style["color"], transform=axes.get_yaxis_transform())
        axes.plot(value, place, "o", markersize=6, **style)


class Charts:
    """Each public method draws the rows that it is given, of which there must be at least one."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._runs = {run.name: run for run in report.runs}
        targets = [name for one in report.conditions for name in named_classes(one.group)]
        self._main_classes = list(dict.fromkeys([*targets, *FAMILIES, "ncRNA"]))
        hues = itertools.cycle(PALETTE)
        self.colours = {one.label: GREY if one.is_control else next(hues) for one in report.conditions}

    def enrichment(self, table: pl.DataFrame) -> Figure:
        source, unit = table["source"][0], table["unit"][0]
        main = table.filter(pl.col("class").is_in([WANTED, UNWANTED, *self._main_classes, ANY]))
        shown = main if source == ALIGNMENT else table
        conditions = list(itertools.islice(_by(shown, "condition"), MAX_PANELS))
        heights = [rows["class"].n_unique() + 1 for _, rows in conditions]
        figure = _figure(1.0 + sum(0.25 * height + 0.3 for height in heights))
        panels = figure.subplots(len(conditions), 2, sharex="col", squeeze=False, height_ratios=heights)
        for pair, (label, rows) in zip(panels, conditions, strict=True):
            classes, colour = _distinct(rows, "class"), self._colour(label)
            for axes, measure in zip(pair, ("enrichment", "gain"), strict=True):
                for row in rows.iter_rows(named=True):
                    accepted = row["among"] == "accepted"
                    place = classes.index(row["class"]) + (-0.17 if accepted else 0.17)
                    bounds = (row[f"{measure}{end}"] for end in ("", "_low", "_high"))
                    face = colour if accepted else "white"
                    point_with_interval(axes, place, *bounds, color=colour, markerfacecolor=face)
                axes.set(ylim=(len(classes) - 0.4, -0.6))
                axes.set_yticks(range(len(classes)), classes if axes is pair[0] else [""] * len(classes))
            pair[0].set_title(short(label), color=colour, fontweight="bold")
        for axes in panels.flat:
            ratio_axis(axes)
        panels[-1, 0].set_xlabel(f"Relative enrichment: share of {unit}, against control")
        panels[-1, 1].set_xlabel(f"Absolute yield: {unit} per live channel-hour, against control")
        marks = [
            panels[0, 0].plot([], "o", color="#24292f", markerfacecolor=face)[0] for face in ("#24292f", "w")
        ]
        figure.legend(marks, ["reads not ejected", "all reads"], loc="outside upper right", ncols=2)
        return figure

    def genes(self, table: pl.DataFrame) -> Figure:
        conditions = list(itertools.islice(_by(table, "condition"), MAX_PANELS))
        figure, panels = _grid(len(conditions), 3.8)
        kinds = {
            "unwanted": (~pl.col("wanted"), GREY),
            "wanted": (pl.col("wanted"), "#009e73"),
            "wanted, and fell": (pl.col("wanted") & pl.col("fell"), "#d55e00"),
        }
        for axes, (label, rows) in zip(panels, conditions, strict=False):
            # A log axis cannot show zero, so it is drawn at one half.
            rows = rows.with_columns(pl.col("expected_reads", "reads").cast(pl.Float64).clip(0.5))
            for is_of_kind, colour in kinds.values():
                own = rows.filter(is_of_kind)
                axes.scatter(own["expected_reads"], own["reads"], 14, colour, rasterized=len(own) > 1000)
            fell = rows.filter("fell").sort("wanted", descending=True, maintain_order=True)
            _name_points(axes, fell["gene", "expected_reads", "reads"].rows())
            ends = 0.4, 2 * np.max(rows["expected_reads", "reads"].to_numpy())
            axes.plot(ends, ends, color="#24292f", linewidth=0.8)
            axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=_grid_title(label, len(panels)))
            axes.set(xlabel="Reads expected from control channels", ylabel="Reads not ejected")
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_formatter("{x:,g}")
                axis.set_minor_locator(NullLocator())
        _colour_legend(figure, {name: colour for name, (_, colour) in kinds.items()})
        return figure

    def boxes(self, table: pl.DataFrame, axis_label: str) -> Figure:
        present = _distinct(table, "class")
        families = [family for family in self._main_classes if family in present]
        classes = families or [name for name in present if name not in (WANTED, UNWANTED)][:MAX_PANELS]
        conditions = _distinct(table, "condition")[:MAX_PANELS]
        figure = _figure(3.4)
        axes, width = figure.subplots(), 0.8 / len(conditions)
        for row in table.iter_rows(named=True):
            if row["class"] in classes and row["condition"] in conditions:
                columns = ("low_whisker", "first_quartile", "median", "third_quartile", "high_whisker")
                box = dict(zip(("whislo", "q1", "med", "q3", "whishi"), map(row.get, columns), strict=True))
                place = classes.index(row["class"]) - 0.4 + width * (conditions.index(row["condition"]) + 0.5)
                axes.bxp(
                    [box],
                    [place],
                    widths=0.8 * width,
                    showfliers=False,
                    patch_artist=True,
                    manage_ticks=False,
                    boxprops={"facecolor": self._colour(row["condition"]), "linewidth": 0.6},
                    medianprops={"color": "black", "linewidth": 1.5},
                )
        axes.set_xticks(range(len(classes)), classes)
        axes.set(ylabel=axis_label, ylim=(0, None))
        axes.grid(axis="y")
        self._legend(figure, conditions)
        return figure

    def coverage_along(self, table: pl.DataFrame) -> Figure:
        transcripts = list(_by(table, "transcript"))
        figure, panels = _grid(len(transcripts), 2.9)
        for axes, (name, rows) in zip(panels, transcripts, strict=False):
            self._lines(axes, rows, "bases_from_3_prime_end", "percent_of_reads")
            gene, rna_class = rows["gene"][0], rows["class"][0]
            axes.set(
                title=short(f"{gene} ({rna_class})" if gene == name else f"{gene} ({rna_class}), {name}")
            )
            axes.set(xlabel="Bases from the 3' end", ylim=(0, None))
        panels[0].set_ylabel("Depth, % of the condition's reads")
        self._legend(figure, _distinct(table, "condition"))
        return figure

    def outcomes_over_time(self, table: pl.DataFrame) -> Figure:
        run = table["run"][0]
        conditions = list(itertools.islice(_by(table, "condition"), MAX_PANELS))
        present = table["outcome"].unique().sort().to_list()
        others = [outcome for outcome in present if outcome not in OUTCOME_COLOURS]
        colours = {outcome: colour for outcome, colour in OUTCOME_COLOURS.items() if outcome in present}
        colours |= dict(zip(others, itertools.cycle(OTHER_OUTCOME_COLOURS)))
        figure = _figure(max(0.7 + 1.5 * len(conditions), 0.3 * len(colours) + 1))
        panels = figure.subplots(len(conditions), sharex=True, squeeze=False)[:, 0]
        step, unit = table["bin_seconds"][0], self._time_unit(run)[0]
        edges = np.arange(0, np.max(table["seconds"].to_numpy()) + 2 * step, step)
        minutes = np.clip(self._runs[run].seconds - edges[:-1], 1, step) / 60  # The last bin is not whole.
        for axes, (label, rows) in zip(panels, conditions, strict=True):
            below = np.zeros(len(edges) - 1)
            for outcome, colour in colours.items():
                own, above = rows.filter(outcome=outcome), below.copy()
                bins = own["seconds"].to_numpy() // step
                above[bins] += own["reads"].to_numpy() / minutes[bins]
                axes.stairs(above, edges / unit, baseline=below, fill=True, color=colour, linewidth=0)
                below = above
            axes.set(title=short(label), ylabel="Reads/min")
            shades = self._time_axis(axes, run, label=axes is panels[-1])
        _colour_legend(figure, colours | shades)
        return figure

    def policy_timeline(self, table: pl.DataFrame) -> Figure:
        run = table["run"][0]
        names = _distinct(table, "group")[-2 * MAX_PANELS :]
        unit, prefix = self._time_unit(run)[0], f"{run}, " if len(self._runs) > 1 else ""
        labels = {(group.name, group.target): condition_label(group) for group in self._runs[run].groups}
        table = table.with_columns(label=pl.Series([labels[key] for key in table["group", "target"].rows()]))
        colours = {label: self._colour(prefix + label) for label in table["label"]}
        figure = _figure(0.9 + 0.32 * max(len(names), min(len(colours), 2 * MAX_PANELS) + 1))
        axes = figure.subplots()
        for row in table.filter(pl.col("group").is_in(names)).iter_rows(named=True):
            since, until = row["from_seconds"] / unit, row["to_seconds"] / unit
            place, colour = names.index(row["group"]), colours[row["label"]]
            axes.barh(place, until - since, 0.6, since, color=colour, edgecolor="white", linewidth=0.8)
        axes.set_yticks(range(len(names)), map(short, names))
        axes.invert_yaxis()
        _colour_legend(figure, colours | self._time_axis(axes, run))
        return figure

    def times_to_decision(self, table: pl.DataFrame) -> Figure:
        figure = _figure(2.9)
        fates = list(_by(table.sort("fate", maintain_order=True), "fate"))
        for axes, (fate, rows) in zip(
            figure.subplots(1, len(fates), sharex=True, squeeze=False)[0], fates, strict=True
        ):
            for label, own in _by(rows, "condition"):
                steps = [0, *own["seconds"]], [0, *own["share_by_then"]]
                axes.step(*steps, where="post", color=self._colour(label), linewidth=1.8)
            axes.set(
                title=f"Reads {fate}: share decided by this time",
                xlabel="Seconds from the read's start",
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.grid()
        self._legend(figure, _distinct(table, "condition"))
        return figure

    def flow_cell(self, table: pl.DataFrame) -> Figure:
        rows, columns = table["row"].to_numpy(), table["column"].to_numpy()
        wide = columns.max() > 3 * rows.max()
        figure = _figure(7 if wide else 3.1)
        panels = figure.subplots(*((3, 1) if wide else (1, 3)))

        def draw(axes: Axes, title: str, values: pl.Series, **style: Any) -> Any:
            grid = np.full((rows.max() + 1, columns.max() + 1), np.nan)
            grid[rows, columns] = values.to_numpy()
            axes.set_title(title)
            axes.set_axis_off()
            return axes.imshow(grid, interpolation="none", **style)

        labels = _distinct(table, "condition")
        hues = ListedColormap([self._colour(label) for label in labels])
        numbers = table["condition"].replace_strict(labels, list(range(len(labels))))
        draw(panels[0], "Condition", numbers, cmap=hues, vmin=-0.5, vmax=len(labels) - 0.5)
        reads = table["reads"].replace(0, None).cast(pl.Float64)
        side = "right" if wide else "bottom"
        shades = matplotlib.colormaps["viridis"].with_extremes(bad="white")
        counts = draw(panels[1], "Reads (white: none)", reads, cmap=shades, vmin=0)
        figure.colorbar(counts, location=side, shrink=0.8)
        ejected = draw(panels[2], "Share ejected", table["ejected"] / reads, cmap="Oranges", vmin=0, vmax=1)
        figure.colorbar(ejected, location=side, shrink=0.8, format=PercentFormatter(1))
        for axes in panels:
            axes.set_anchor("NW")
        self._legend(figure, labels, loc="outside lower left", ncols=3)
        return figure

    def over_time(self, table: pl.DataFrame, column: str, axis_label: str) -> Figure:
        """A share over time: of active channels by the daemon's clock, or of pores by MinKNOW's."""
        run, figure = table["run"][0], _figure(2.8)
        axes = figure.subplots()
        if "bin_seconds" in table.columns:
            seconds = pl.col("seconds") + pl.col("bin_seconds") / 2
            run_seconds = self._runs[run].seconds
            time = pl.lit(run_seconds / 2) if run_seconds < table["bin_seconds"][0] else seconds
            self._lines(axes, table.with_columns(time=time / self._time_unit(run)[0]), "time", column, "o")
            self._time_axis(axes, run)
        else:
            unit, name = _unit_for(np.max(table["seconds"].to_numpy()))
            self._lines(axes, table.with_columns(time=pl.col("seconds") / unit), "time", column, "o")
            axes.set(xlabel=f"{name} since MinKNOW started the run", xlim=(0, max(axes.get_xlim()[1], 1)))
        axes.set(ylabel=axis_label, ylim=(0, max(1.05, axes.get_ylim()[1])))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        self._legend(figure, _distinct(table, "condition"))
        return figure

    def barcodes(self, table: pl.DataFrame) -> Figure:
        conditions = list(itertools.islice(_by(table, "condition"), MAX_PANELS))
        figure, panels = _grid(len(conditions), 2.6)
        for axes, (label, rows) in zip(panels, conditions, strict=False):
            places = np.arange(len(rows))
            axes.bar(places - 0.2, rows["share_of_seen"], 0.4, color=GREY)
            axes.bar(places + 0.2, rows["share_of_kept"].fill_null(0), 0.4, color=PALETTE[2])
            axes.set_xticks(places, map(short, rows["barcode"]), rotation=90 if len(rows) > 5 else 0)
            axes.set_title(_grid_title(label, len(panels)))
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        _colour_legend(figure, {"seen": GREY, "kept": PALETTE[2]})
        return figure

    def _colour(self, label: str) -> str:
        return self.colours.get(label, "#000000")

    def _lines(self, axes: Axes, table: pl.DataFrame, x: str, y: str, marker: str = "") -> None:
        for label, rows in _by(table, "condition"):
            axes.plot(rows[x], rows[y].to_numpy(), color=self._colour(label), marker=marker, markersize=3.5)
        axes.grid(axis="y")

    def _legend(self, figure: Figure, labels: Sequence[str], **place: Any) -> None:
        _colour_legend(figure, {label: self._colour(label) for label in labels}, **place)

    def _time_unit(self, run: str) -> tuple[int, str]:
        return _unit_for(self._runs[run].seconds)

    def _time_axis(self, axes: Axes, run: str, label: bool = True) -> dict[str, str]:
        """Shades the interruptions, and returns the shades that it used."""
        unit, name = self._time_unit(run)
        axes.set_xlim(0, max(self._runs[run].seconds, 1) / unit)
        axes.set_xlabel(f"{name} since riserd found the run" if label else "")
        used = {}
        for row in self._report.table("interruptions", run=run).iter_rows(named=True):
            if row["kind"] in SHADES and row["lasted_seconds"]:
                used[SHOWN_AS[row["kind"]]] = SHADES[row["kind"]]
                span = row["from_seconds"] / unit, (row["from_seconds"] + row["lasted_seconds"]) / unit
                axes.axvspan(*span, color=SHADES[row["kind"]], linewidth=0, zorder=0)
        return used


def _name_points(axes: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    """Labels the first points on log axes, passing over any whose label would cover an earlier one."""
    named: list[tuple[float, float]] = []
    for name, x, y in points:
        is_clear = all(abs(math.log10(x / a)) > 0.6 or abs(math.log10(y / b)) > 0.15 for a, b in named)
        if is_clear and len(named) < MAX_NAMED_POINTS:
            axes.annotate(short(name), (x, y), (4, 3), textcoords="offset points", fontsize=8)
            named.append((x, y))


def _unit_for(seconds: float) -> tuple[int, str]:
    return (3600, "Hours") if seconds > 3 * 3600 else (60, "Minutes") if seconds > 180 else (1, "Seconds")


def _distinct(table: pl.DataFrame, column: str) -> list[str]:
    return table[column].unique(maintain_order=True).to_list()


def _by(table: pl.DataFrame, column: str) -> Iterator[tuple[str, pl.DataFrame]]:
    return ((str(key[0]), rows) for key, rows in table.group_by(column, maintain_order=True))


def _figure(height: float) -> Figure:
    return Figure((WIDTH_INCHES, height), layout="constrained")


def _grid(count: int, row_height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, GRID_COLUMNS)
    figure = _figure(row_height * math.ceil(count / columns))
    return figure, [figure.add_subplot(math.ceil(count / columns), columns, n + 1) for n in range(count)]


def _grid_title(label: str, count: int) -> str:
    return textwrap.fill(short(label), 75 // min(count, GRID_COLUMNS))


def _colour_legend(
    figure: Figure, colours: dict[str, str], loc: Any = "outside right upper", ncols: int = 1
) -> None:
    shown = list(colours.items())[: 2 * MAX_PANELS]
    handles = [Patch(color=colour) for _, colour in shown]
    figure.legend(handles, [short(label) for label, _ in shown], loc=loc, ncols=ncols)
