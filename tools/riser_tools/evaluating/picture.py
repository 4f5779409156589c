"""Evaluations as a picture."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from riser_models.evaluation import Evaluation
from riser_tools.evaluating.tables import by_target
from riser_tools.pictures import PROBABILITY_RANGE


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
        timing.set(ylabel="Target reads called on target", ylim=PROBABILITY_RANGE)
        calls.set(
            title=f"{target}: calls", xlabel="Called off target (red) and on target (green)", xlim=(-1, 1)
        )
        calls.set_yticks(range(len(bar_names)), bar_names)
        calls.set_xticks([-1, -0.5, 0, 0.5, 1], ["1", "0.5", "0", "0.5", "1"])
    return figure
