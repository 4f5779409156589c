"""Draw a read's signal with its adapter, tail and transcript, and its class probabilities over time."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riser_models.bundle import Bundle, default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.inference.targets import Target
from riser_models.io.progress import progress_bar
from riser_models.io.split_reads import as_in_signal_files
from riser_models.playback import Player
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of
from riser_tools.batch.units import Unit, plan_units
from riser_tools.commands import options
from riser_tools.pictures import PROBABILITY_RANGE, require_savable, save


def configure(parser: ArgumentParser) -> None:
    options.add_output(parser, "FILE", "the picture to write: .png, .svg or .pdf")
    options.add_signal_inputs(parser)
    parser.add_argument("--read-id", metavar="ID", help="the read to draw (default: the first)")
    parser.add_argument(
        "--target", action=options.Several, metavar="NAME", help="also draw this target, and the live call"
    )
    options.add_model(parser)
    options.add_live_calling(parser)
    options.add_number(parser, "--seconds", options.bounded(float, 0.1, 600), 15, "how much of it to draw")


def run(arguments: Namespace) -> None:
    require_savable(arguments.output)
    read_id = as_in_signal_files(arguments.read_id) if arguments.read_id else None
    read = _find(plan_units(arguments.inputs, arguments.kit), read_id)
    if read is None:
        raise InputError(
            f"no read {arguments.read_id or 'to draw'} in {', '.join(map(str, arguments.inputs))}"
        )
    assert read.kit is not None
    bundle = load_bundle(arguments.model) if arguments.model else default_bundle(read.kit)
    target = arguments.target and bundle.target(arguments.target, arguments.preset, arguments.threshold)
    start = replace(read, adc=read.adc[: round(arguments.seconds * read.sample_rate_hz)])
    save(_draw_read(start, bundle, target, arguments.chunk_seconds), arguments.output)
    print(f"Drew read {read.read_id} in {arguments.output}", file=sys.stderr)


def _find(units: Sequence[Unit], read_id: str | None) -> SignalRead | None:
    with progress_bar("Searching", sum(unit.read_count for unit in units)) as advance:
        for unit in units:
            # Only the unit that holds the read is worth decoding whole.
            if not read_id or any(read.read_id == read_id for read in unit.reads(max_samples=1)):
                return next((read for read in unit.reads() if read_id in (None, read.read_id)), None)
            advance(unit.read_count)
    return None


def _draw_read(read: SignalRead, bundle: Bundle, target: Target | None, chunk_seconds: float) -> Figure:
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
    for name, probabilities in zip(bundle.manifest.classes, evidence.probabilities.T, strict=True):
        panels[1].plot(seconds, probabilities, marker=marker, label=name)
    panels[1].set(ylabel="Class probability", ylim=PROBABILITY_RANGE)
    if target:
        rule, axes = target.rule, panels[2]
        probability = rule.probability(evidence.probabilities)
        axes.plot(seconds, probability, "k", marker=marker, label=" + ".join(target.names))
        axes.axhline(rule.on_threshold, color="tab:green", linestyle=":", label="on target above this")
        axes.axhline(1 - rule.off_threshold, color="tab:red", linestyle=":", label="off target below this")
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
