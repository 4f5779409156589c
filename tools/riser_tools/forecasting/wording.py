"""A forecast as text and as a table."""

import shlex
from collections.abc import Iterator, Sequence

from riser_models.io.tables import table_text
from riser_tools.forecasting.sequencing import MEASURES, Yield
from riser_tools.forecasting.sweep import WORTHWHILE_GAIN, Forecast, Outcome

ESTIMATES = ("gain", "loss", "wanted_bases")
TARGET_CHANNELS = "random=0-90%"  # The rest are controls, without which a run cannot show its gain or loss.


def title(forecast: Forecast) -> str:
    rule, channels = forecast.best.choice.rule, forecast.best.pores.channels
    return (
        f"{rule.mode.capitalize()} {' + '.join(rule.classes)}: {forecast.hours:g} h on {channels:,} channels"
    )


def basis(forecast: Forecast) -> str:
    """A sentence on the reads that the forecast used, and on how the wanted ones were identified."""
    pool = forecast.pool
    wanted, unwanted = int(pool.wanted.sum()), int(pool.unwanted.sum())
    truth = "their labels" if pool.labelled else "THE MODEL'S OWN CALLS, which hide most of its errors"
    return (
        f"Simulated pores, with {len(pool.samples):,} {'synthetic' if pool.synthetic else 'real'} "
        f"{pool.kit.name} reads: {wanted:,} wanted, {unwanted:,} unwanted and "
        f"{len(pool.samples) - wanted - unwanted:,} unknown, by {truth}."
    )


def verdict(forecast: Forecast) -> str:
    best, limit = forecast.best, f"{100 * forecast.max_loss:g}% of wanted reads"
    least = f"{WORTHWHILE_GAIN - 1:.0%}"
    if forecast.worthwhile:
        proviso = "" if forecast.pool.labelled else ", if the model's own calls are right"
        return f"Worth it{proviso}. {_figures(best)}"
    if best.may_pay(forecast.max_loss):
        return (
            f"Too close to tell, from {int(forecast.pool.wanted.sum()):,} wanted reads, whether it "
            f"gains {least} and ejects at most {limit}; draw more with --reads. {_figures(best)}"
        )
    if best.loss.low > forecast.max_loss:
        return f"Not worth it: every choice ejects over {limit}. {_figures(best)}"
    return f"Not worth it: no choice that ejects at most {limit} gains {least}. {_figures(best)}"


def _figures(outcome: Outcome) -> str:
    choice = outcome.choice
    return (
        f"{'Preset' if choice.rule.threshold is None else 'Threshold'} {choice.threshold} with "
        f"{choice.chunk_seconds:g} s chunks gives {outcome.gain.as_number(2, 'x')} the wanted bases, "
        f"and ejects {outcome.loss.as_percent()} of wanted reads."
    )


def text(forecast: Forecast, target_words: Sequence[str]) -> str:
    """`target_words` name the target on the command line of `riserctl set-target`."""
    return "".join(f"{line}\n" for line in _lines(forecast, target_words))


def table(forecast: Forecast) -> str:
    header = [
        *("threshold", "chunk_seconds", "wait_seconds", "block_chance", "truth", "signal"),
        *(f"{name}{end}" for name in ESTIMATES for end in ("", "_low", "_high")),
        *(counted := [measure for measure in MEASURES if measure not in ESTIMATES]),
        *("control_wanted_bases", "control_wanted_reads", "control_unwanted_reads", "live_share_at_end"),
    ]
    pool = forecast.pool
    source = "labels" if pool.labelled else "model_calls", "synthetic" if pool.synthetic else "real"
    rows = [
        (
            *(each.choice.threshold, each.choice.chunk_seconds),
            *(each.pores.wait_seconds, each.pores.block_chance),
            *source,
            *(round(figure, 4) for figure in (*each.gain, *each.loss)),
            *map(round, (*each.wanted_bases, *(each.result[measure] for measure in counted))),
            *(round(each.control[measure]) for measure in ("wanted_bases", "wanted_reads", "unwanted_reads")),
            round(each.result.live_share, 4),
        )
        for each in (*forecast.choices, *(each for each in forecast.other_pores if each is not forecast.best))
    ]
    return table_text([header, *rows])


def _lines(forecast: Forecast, target_words: Sequence[str]) -> Iterator[str]:
    best, control = forecast.best, forecast.best.control
    yield title(forecast)
    yield basis(forecast)
    yield from (f"Warning: {text}." for text in forecast.pool.warnings)
    yield f"\nWith {_pore_assumptions(best)}; 95% intervals in brackets:"
    row = "{:<10} {:>7} {:>10} {:>20} {:>22} {:>18}".format
    yield row("threshold", "chunk", "wanted Mb", "gain", "wanted reads ejected", "wanted among kept")
    yield row("control", "", f"{control['wanted_bases'] / 1e6:,.1f}", "", "", _purity(control))
    for each in forecast.choices:
        choice = each.choice.threshold, f"{each.choice.chunk_seconds:g} s"
        figures = each.gain.as_number(2, "x"), each.loss.as_percent(), _purity(each.result)
        yield row(*choice, f"{each.wanted_bases.value / 1e6:,.1f}", *figures) + "  < best" * (each is best)
    yield "\nThe best choice's gain, by median wait between reads (across) and block chance (down):"
    waits = sorted({each.pores.wait_seconds for each in forecast.other_pores})
    yield " " * 10 + "".join(f"{wait:>7g} s" for wait in waits)
    for chance in sorted({each.pores.block_chance for each in forecast.other_pores}):
        gains = (each.gain.value for each in forecast.other_pores if each.pores.block_chance == chance)
        yield f"{chance:<10g}" + "".join(f"{gain:>8.2f}x" for gain in gains)
    yield f"\n{verdict(forecast)}"
    if forecast.worthwhile:
        worst = min(forecast.other_pores, key=lambda each: each.gain.value)
        if worst.gain.value < WORTHWHILE_GAIN:
            yield f"With {_pore_assumptions(worst)}, that falls to {worst.gain.value:.2f}x."
        yield "This leaves a tenth of the channels as controls, to measure the gain against:"
        yield f"    {_command(best, target_words)}"
    elif not best.may_pay(forecast.max_loss) and (
        paying := [each for each in forecast.choices if each.surely_pays(1)]
    ):
        least_loss = min(paying, key=lambda each: (round(each.loss.value, 3), -each.gain.value))
        yield "It is worth it if you can accept more loss." + f" {_figures(least_loss)}" * (
            least_loss is not best
        )


def _command(outcome: Outcome, target_words: Sequence[str]) -> str:
    rule = outcome.choice.rule
    flags = ["--preset" if rule.threshold is None else "--threshold", outcome.choice.threshold]
    flags += ["--eject-other"] * rule.eject_other + ["--model", rule.model] * bool(rule.model)
    flags += ["--channels", TARGET_CHANNELS]
    return shlex.join(["riserctl", "set-target", *target_words, "--mode", rule.mode, *flags])


def _pore_assumptions(outcome: Outcome) -> str:
    return f"a wait of {outcome.pores.wait_seconds:g} s and a block chance of {outcome.pores.block_chance:g}"


def _purity(result: Yield) -> str:
    """The share of wanted reads among those kept."""
    return f"{result['wanted_reads'] / max(result['wanted_reads'] + result['unwanted_reads'], 1):.1%}"
