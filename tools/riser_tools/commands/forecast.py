"""Forecast how much wanted RNA a target would gain and lose, and whether it is worth it.

Give an earlier run's signal files, best with --labels. Or have reads synthesised: from a --composition, or
from the --reference and its --abundances.
"""

import itertools
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from riser_models.bundle import Bundle, default_bundle, load_bundle
from riser_models.errors import InputError
from riser_models.io.outputs import require_free, whole_folder
from riser_models.io.progress import busy, counted, progress_bar
from riser_models.kits import RNA002, Kit, kit_named
from riser_models.labels import read_labels
from riser_models.signal_files import SignalRead
from riser_sim.samples import read_expression
from riser_sim.settings import PoreSettings, SimulatorSettings
from riser_tools import pictures
from riser_tools.commands import options, simulator_options
from riser_tools.commands.options import Several, add_number, bounded
from riser_tools.commands.target_options import NamedTarget, add_target
from riser_tools.forecasting import wording
from riser_tools.forecasting.agreement import compare_with_daemon
from riser_tools.forecasting.picture import draw_forecast
from riser_tools.forecasting.pool import Matching, call_pool
from riser_tools.forecasting.sources import earlier_reads, synthetic_reads
from riser_tools.forecasting.sweep import MAX_LOSS, Forecaster
from riserd.policy.rules import Rule, parse_rule

MIN_HOURS, MAX_HOURS = 0.01, 200
PORE_OPTIONS = ("channels", "wait_seconds", "block_chance", "live_share", "pore_half_life_hours")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "replay", type=Path, nargs="*", metavar="INPUT", help="POD5, FAST5 or (B)SLOW5 files or folders"
    )
    add_target(parser)
    options.add_output(parser, "DIR", "a new folder, for the text, table and plot")
    options.add_model(parser)
    add_number(parser, "--seed", bounded(int, 0), 0, "chooses the reads and the waits")
    add_number(parser, "--check-seconds", bounded(int, 0), 0, "then check against a live daemon this long")

    sample = parser.add_argument_group("sample")
    simulator_options.add_sample(sample)
    sample.add_argument("--from-channels", metavar="CHANNELS", help="draw only from these, as in mod3=1")
    sample.add_argument("--kit", help="RNA002 or RNA004, for synthetic reads or files that name none")
    add_number(sample, "--reads", bounded(int, 1, 20_000), 2000, "the most distinct reads to draw")

    policy = parser.add_argument_group("policy")
    policy.add_argument("--mode", type=str.lower, default="enrich", help="enrich (the default) or deplete")
    policy.add_argument(
        "--thresholds",
        action=Several,
        default=["careful", "balanced", "0.8", "0.9", "0.99"],
        metavar="P",
        help="presets and probabilities to try (default: careful balanced 0.8 0.9 0.99)",
    )
    policy.add_argument(
        "--chunk-seconds",
        action=Several,
        type=float,
        default=[0.4, 1.0, 2.0],
        metavar="S",
        help="chunk lengths to try (default: 0.4 1 2)",
    )
    policy.add_argument("--eject-other", action="store_true", help="also eject RNA unlike any known class")
    add_number(policy, "--max-loss", bounded(float, 0, 1), MAX_LOSS, "the share of wanted reads you can lose")

    pores = parser.add_argument_group("pores")
    add_number(pores, "--hours", float, 24, "the length of the run")
    simulator_options.add_settings(pores, PORE_OPTIONS)


def run(arguments: Namespace) -> None:
    # Here --chunk-seconds is a list to try, not the simulator's setting.
    chunk_seconds = vars(arguments).pop("chunk_seconds")
    settings, seed = simulator_options.settings_from(vars(arguments)), arguments.seed
    rules = _rules_to_try(arguments)
    require_free(arguments.output)
    if not MIN_HOURS <= arguments.hours <= MAX_HOURS:
        raise InputError(f"--hours must lie between {MIN_HOURS} and {MAX_HOURS}, not {arguments.hours:g}")
    pores = PoreSettings(**{name: getattr(settings, name) for name in PoreSettings.model_fields})
    bundle = load_bundle(arguments.model) if arguments.model else None
    named = NamedTarget(arguments)
    genes: dict[str, str] = {}
    unread, labels = _sample(arguments, settings, bundle.kit if bundle else RNA002, genes)
    with busy("Opening the sample"):
        first = next(unread)
    assert first.kit is not None
    bundle = bundle or default_bundle(first.kit)
    matching = _matching(named, bundle, rules[0], genes, settings.labels)
    if matching and not matching.parts.classes:  # Matching has no thresholds to try.
        rules = [rules[0].but(preset="careful", threshold=None)]
    reads: Iterable[SignalRead] = itertools.chain([first], unread)
    if arguments.check_seconds:
        reads = list(reads)  # The daemon gets the same reads afterwards.
    pool = call_pool(counted("Reads", reads), bundle, rules, chunk_seconds, labels, matching)
    with progress_bar("Runs", None) as advance:
        forecaster = Forecaster(pool, arguments.hours, seed)
        forecast = forecaster.sweep(pores, max_loss=arguments.max_loss, advance=advance)
    text = wording.text(forecast, [*arguments.target, *itertools.chain(*_target_files(arguments))])
    with whole_folder(arguments.output) as folder:
        (folder / "forecast.txt").write_text(text, "utf-8")
        (folder / "forecast.tsv").write_text(wording.table(forecast), "utf-8")
        pictures.save(draw_forecast(forecast), folder / "forecast.png")
    print(text, end="", flush=True)
    if seconds := arguments.check_seconds:
        print(f"\nThe best choice in the real daemon, for {seconds} s of real time:", flush=True)
        with busy("Sequencing"):
            rows = compare_with_daemon(
                list(reads),
                pool,
                bundle,
                forecast.best.choice,
                pores,
                seconds,
                seed,
                reference=arguments.reference,
            )
        print(*rows, sep="\n")


def _matching(
    named: NamedTarget, bundle: Bundle, rule: Rule, synthetic_genes: dict[str, str], labels: Path | None
) -> Matching | None:
    """The part of the target that is matched by sequence. None if the class model calls all of it."""
    if not (parts := named.parts(bundle)).sequences:
        return None
    classes = {name.casefold() for name in (*parts.classes, *parts.matched_classes)}
    true_genes = None
    if any(name.casefold() not in classes for name in rule.classes):
        true_genes = read_labels(labels, "gene") if labels else synthetic_genes
    return Matching(parts, named.resolve(bundle, "careful", None, True).rule, true_genes)


def _target_files(arguments: Namespace) -> list[tuple[str, str]]:
    """The files that name the target, each with the option that gave it."""
    files = [
        ("--genes", arguments.genes),
        ("--bed", arguments.bed),
        *(("--fasta", path) for path in arguments.fasta),
    ]
    return [(flag, str(path)) for flag, path in files if path]


def _rules_to_try(arguments: Namespace) -> list[Rule]:
    fields = {
        "classes": [*arguments.target, *(f"@{path}" for _, path in _target_files(arguments))],
        "mode": arguments.mode,
        "eject_other": arguments.eject_other,
        "model": Path(arguments.model or "").name,  # The daemon knows a model by its folder's name.
    }
    return [
        parse_rule(fields | {"preset" if text.isalpha() else "threshold": text.lower()})
        for text in arguments.thresholds
    ]


def _sample(
    arguments: Namespace, settings: SimulatorSettings, model_kit: Kit, genes: dict[str, str]
) -> tuple[Iterator[SignalRead], dict[str, str] | None]:
    """The reads that stand for the sample, and their true classes if those are known.

    The genes of synthetic reads are put into `genes`.
    """
    kit, count, seed = kit_named(settings.kit) if settings.kit else None, arguments.reads, arguments.seed
    described = settings.composition or settings.abundances
    if described if settings.replay else not (described or settings.reference):
        raise InputError(
            "give either an earlier run's signal files, or a --composition or --abundances to synthesise; "
            "put files before --target, which takes every word after it"
        )
    if not settings.replay:
        if settings.labels or settings.only_listed or arguments.from_channels:
            raise InputError("--labels, --only-listed and --from-channels go with signal files")
        classes: dict[str, str] = {}
        expression = read_expression(settings.reference, settings.abundances)
        if expression and expression.warning:
            print(f"Warning: {expression.warning}.", file=sys.stderr)
        reads = synthetic_reads(
            kit or model_kit, settings.composition, count, seed, classes, genes, expression
        )
        return reads, classes
    if settings.only_listed and not settings.labels:
        raise InputError("--only-listed needs --labels to list the reads")
    labels = read_labels(settings.labels) if settings.labels else None
    listed = labels if settings.only_listed else None
    return earlier_reads(settings.replay, kit, count, seed, listed, arguments.from_channels), labels
