"""Writes the scores into a Markdown page, as tables and one picture."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from riser_models.errors import InputError
from riser_models.evaluation.estimates import Estimate
from riser_models.io.outputs import require_replaceable, whole_file
from riser_tools.pictures import require_savable, save
from riser_tools.reporting.charts import GREY, PALETTE, STYLE, point_with_interval, ratio_axis
from riser_tools.reproduction.scoring import Score

BEGIN, END = "<!-- riser reproduce: begin -->", "<!-- riser reproduce: end -->"
# What the paper found for non-coding reads, among accepted ones.
PAPER_ENRICHMENT, PAPER_DEPLETION = (3.4, 3.6), (6.2, 6.7)
NONCODING_ARM, CODING_ARM = "enrich noncoding", "enrich coding"
COLOURS = {"balanced": PALETTE[0], "careful": PALETTE[1]}
TIMES = "\N{MULTIPLICATION SIGN}"


def markdown(scores: Sequence[Score], model: str, reads: int, channels: int, seconds: float) -> str:
    by_arm = {(one.target, one.preset): one for one in scores}
    noncoding, coding = ([by_arm[arm, preset] for preset in COLOURS] for arm in (NONCODING_ARM, CODING_ARM))
    beside_the_paper = _table(
        ("Among accepted reads", "Paper", "`balanced`", "`careful` (default)"),
        ("Non-coding enriched", _range(PAPER_ENRICHMENT), *(_times(one.enrichment) for one in noncoding)),
        ("Non-coding depleted", _range(PAPER_DEPLETION), *(_times(one.depletion) for one in coding)),
        (
            "Non-coding reads lost while enriching them",
            "",
            *(_percent(one.wanted_ejected) for one in noncoding),
        ),
        ("Coding reads lost while enriching them", "", *(_percent(one.wanted_ejected) for one in coding)),
    )
    arms = _table(
        (
            *("Target", "Preset", "Distinct reads: wanted, unwanted", "Wanted ejected", "Unwanted ejected"),
            *(
                "Wanted enriched",
                "Unwanted depleted",
                "Yield of wanted bases",
                "The same three, counting every copy",
            ),
        ),
        *(
            (
                *(one.target, one.preset, f"{one.wanted_reads}, {one.unwanted_reads}"),
                *map(_percent, (one.wanted_ejected, one.unwanted_ejected)),
                *map(_times, (one.enrichment, one.depletion, one.gain)),
                ", ".join(map(_plain, (one.counted_enrichment, one.counted_depletion, one.counted_gain))),
            )
            for one in scores
        ),
    )
    timing = _table(
        (
            "Target",
            "Preset",
            "Yield with riserd's timing",
            "With the paper's timing",
            "Ratio of the two",
        ),
        *(
            (
                *(one.target, one.preset),
                *map(_times, (one.own_timing_gain, one.paper_timing_gain, one.timing_gain_ratio)),
            )
            for one in scores
        ),
    )
    molecules = sum(one.molecules for one in scores) // len(scores)
    setting = (
        f"Real reads, replayed on simulated pores: {reads} distinct HeLa reads, model `{model}`,\n"
        f"{seconds:g} s on {channels} channels, about {molecules:,} molecules in each group.\n"
        "Brackets hold 95% intervals."
    )
    return "\n\n".join((setting, beside_the_paper, arms, timing)) + "\n"


def draw(scores: Sequence[Score], path: Path) -> None:
    targets = list(dict.fromkeys(one.target for one in scores))
    with matplotlib.rc_context(STYLE):
        figure = Figure((11, 3.7), layout="constrained")
        figure.suptitle("Real HeLa reads, replayed on simulated pores. Ratios to control, with 95% intervals")
        panels = figure.subplots(1, 3, sharey=True)
        for one in scores:
            colour = COLOURS[one.preset]
            place = targets.index(one.target) + (-0.18 if one.preset == "balanced" else 0.18)
            for axes, estimate, shift, face in (
                (panels[0], one.enrichment, 0, colour),
                (panels[1], one.depletion, 0, colour),
                (panels[2], one.gain, -0.07, colour),
                (panels[2], one.paper_timing_gain, 0.07, "white"),
            ):
                numbers = (number if math.isfinite(number) else None for number in estimate)
                point_with_interval(axes, place + shift, *numbers, color=colour, markerfacecolor=face)
        for axes, arm, found in zip(
            panels, (NONCODING_ARM, CODING_ARM), (PAPER_ENRICHMENT, PAPER_DEPLETION), strict=False
        ):
            paper = axes.fill_betweenx(
                [targets.index(arm) - 0.4, targets.index(arm) + 0.4], *found, color=GREY
            )
        titles = ("Wanted reads enriched", "Unwanted reads depleted", "Absolute yield of wanted bases")
        for axes, title in zip(panels, titles, strict=True):
            axes.set_title(title)
            ratio_axis(axes, least_reach=1.1)
        panels[0].set_yticks(range(len(targets)), targets)
        panels[0].set_ylim(len(targets) - 0.5, -0.5)
        marks = [panels[0].plot([], "o", color=colour)[0] for colour in COLOURS.values()]
        marks += panels[0].plot([], "o", color="black", markerfacecolor="white")
        names = ("balanced", "careful (default)", "with the paper's timing", "the paper's result")
        figure.legend([*marks, paper], names, loc="outside lower center", ncols=len(names))
        save(figure, path)


def require_updatable(page: Path) -> None:
    """Raise now if `update_page` would, so that no long work is wasted."""
    require_replaceable(page, BEGIN.encode())
    require_savable(page.with_suffix(".png"))
    _around_the_figures(page)


def _around_the_figures(page: Path) -> tuple[str, str]:
    """The page's text before and after the marked figures. A page that does not exist yet has none."""
    before, _, rest = (page.read_text("utf-8") if page.exists() else f"{BEGIN}{END}\n").partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise InputError(f"{page} has no place for the figures: it lacks the lines {BEGIN} and {END}")
    return before, after


def update_page(page: Path, text: str, scores: Sequence[Score]) -> None:
    before, after = _around_the_figures(page)
    picture = page.with_suffix(".png")
    draw(scores, picture)
    figures = f"{BEGIN}\n{text}\n![Enrichment, depletion and yield of each group]({picture.name})\n{END}"
    with whole_file(page) as staged:
        staged.write_text(before + figures + after, "utf-8")


def _table(header: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _plain(number: float) -> str:
    return "\N{INFINITY}" if math.isinf(number) else f"{number:.2f}" if number < 10 else f"{number:.1f}"


def _range(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]}-{bounds[1]}{TIMES}"


def _times(estimate: Estimate) -> str:
    bounds = "" if math.isnan(estimate.low) else f" ({_plain(estimate.low)}-{_plain(estimate.high)})"
    return f"{_plain(estimate.value)}{TIMES}{bounds}"


def _percent(estimate: Estimate | None) -> str:
    return estimate.as_percent() if estimate else ""
