"""Draws evaluations, and single reads."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.evaluation import Evaluation
from riser_models.inference.targets import Target
from riser_models.io.outputs import whole_file
from riser_models.playback import Player
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of
from riser_tools.offline.evaluation_report import by_target

matplotlib.rcParams.update({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
PROBABILITY_RANGE = (-0.03, 1.03)


def require_picture_name(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"cannot tell what kind of picture {path} is; end its name in .png, .svg or .pdf")


def save(figure: Figure, path: Path) -> None:
    with whole_file(path) as staged:
        figure.savefig(staged, format=path.suffix[1:], dpi=130)


def draw_evaluations(evaluations: Sequence[Evaluation]) -> Figure:
    """For each target: the ROC curve, the time to call, and the calls by label."""
    targets = by_target(evaluations)
    colours = {evaluation.model: f"C{number}" for number, evaluation in enumerate(evaluations)}
    figure = Figure((12, 0.5 + 3.2 * len(targets)), layout="constrained")
    figure.suptitle(f"Labelled reads of {evaluations[0].signal} signal")
    rows = figure.subplots(len(targets), 3, squeeze=False)
    for (roc, timing, calls), (target, models) in zip(rows, targets.items(), strict=True):
        bar_names: list[str] = []
        for model, figures in models:
            if figures.roc:
                label = f"{model}: AUROC {figures.figures['auroc'].value:.3f}"
                roc.plot(*zip(*figures.roc, strict=True), color=colours[model], label=label)
                roc.legend(loc="lower right")
            steps = zip((0, 0), *figures.called_by_seconds, strict=True)
            timing.step(*steps, where="post", color=colours[model])
            for label, counts in figures.by_label.items():
                on, off = counts.called_on / counts.reads, counts.called_off / counts.reads
                calls.barh(len(bar_names), [on, -off], color=["tab:green", "tab:red"])
                of_model = f", {model}" if len(evaluations) > 1 else ""
                bar_names.append(f"{label} ({counts.reads:,}){of_model}")
        roc.set(title=f"{target}: full window", xlabel="False positive rate", ylabel="True positive rate")
        timing.set(title=f"{target}: time to call", xlabel="Seconds from the read's start")
        timing.set(ylabel="Target reads called on", ylim=PROBABILITY_RANGE)
        calls.set(title=f"{target}: calls", xlabel="Share called off (red) and on (green)", xlim=(-1, 1))
        calls.set_yticks(range(len(bar_names)), bar_names)
        calls.set_xticks([-1, -0.5, 0, 0.5, 1], ["1", "0.5", "0", "0.5", "1"])
    return figure


def draw_read(read: SignalRead, bundle: Bundle, target: Target | None, chunk_seconds: float) -> Figure:
    """The signal with its segments, each class's probability, and the target's with the live call."""
    bundle.require_chemistry(read.kit, read.sample_rate_hz, f"read {read.read_id}")
    if not len(read.adc) or not np.isfinite(read.signal_pa).all():
        raise InputError(f"read {read.read_id} has no calibrated signal")
    model, slot = bundle.open_model(1), np.zeros(1, np.int64)
    model.begin(slot, *calibrations_of([read]))
    evidence = model.step(slot, [read.adc])
    seconds = evidence.end_samples / read.sample_rate_hz
    marker = "o" if len(seconds) < 10 else ""

    figure = Figure((12, 7.5 if target else 5.5), layout="constrained")
    figure.suptitle(
        f"{read.read_id}: {'synthetic' if read.synthetic else 'real'} signal, {bundle.manifest.name}"
    )
    panels = figure.subplots(3 if target else 2, sharex=True)
    _draw_signal(panels[0], read, int(model.tail_start[0]), int(model.tail_end[0]))
    for leaf, probabilities in zip(bundle.manifest.leaves, evidence.probabilities.T, strict=True):
        panels[1].plot(seconds, probabilities, marker=marker, label=leaf)
    panels[1].set(ylabel="Class probability", ylim=PROBABILITY_RANGE)
    if target:
        rule, axes = target.rule, panels[2]
        axes.plot(
            seconds,
            rule.probability(evidence.probabilities),
            "k",
            marker=marker,
            label=" + ".join(target.names),
        )
        axes.axhline(rule.on_threshold, color="tab:green", linestyle=":", label="on above")
        axes.axhline(1 - rule.off_threshold, color="tab:red", linestyle=":", label="off below")
        axes.set(ylabel="Target probability", ylim=PROBABILITY_RANGE)
        [live] = Player(bundle, chunk_seconds).play([read], rule)
        if live.decided_at_sample is not None:
            when = live.decided_at_sample / read.sample_rate_hz
            axes.axvline(when, linestyle="--", label=f"{live.call.label} at {when:.1f} s")
    for axes in panels:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    panels[-1].set(xlabel="Seconds from the read's start", xlim=(0, len(read.adc) / read.sample_rate_hz))
    return figure


def _draw_signal(axes: Axes, read: SignalRead, tail_start: int, tail_end: int) -> None:
    signal_pa, length = read.signal_pa, len(read.adc)
    axes.plot(np.arange(length) / read.sample_rate_hz, signal_pa, color="0.2", linewidth=0.3)
    low, high = np.percentile(signal_pa, [0.2, 99.8])  # Spikes would flatten the rest.
    axes.set(ylabel="Current (pA)", ylim=(low - 10, high + 10))
    segments = {
        "adapter": (0, tail_start, "tab:orange"),
        "poly(A) tail": (tail_start, tail_end if tail_end >= 0 else length, "tab:green"),
        "transcript": (tail_end, length, "tab:blue"),
    }
    for name, (start, end, colour) in segments.items():
        if 0 <= start < end:
            span = start / read.sample_rate_hz, end / read.sample_rate_hz
            axes.axvspan(*span, color=colour, alpha=0.2, linewidth=0, label=name)
