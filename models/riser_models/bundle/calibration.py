"""Chooses the on-target and off-target thresholds of each preset, for every target of a class model.

As in a live run, a read is called by its first frame to reach either threshold within the kit's age limit.
Every pair of thresholds is scored on labelled reads, with a reward for right calls and a cost for wrong ones,
and each preset takes the pair with its best score.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from riser_models.arrays import Floats
from riser_models.bundle import Bundle, save_bundle
from riser_models.inference.manifest import (
    PRESETS,
    Calibration,
    Manifest,
    OperatingPoint,
    Preset,
    Signal,
    TargetCalibration,
)
from riser_models.inference.targets import class_names, rule_for
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of

# Stored, for users who set their own threshold.
THRESHOLD_GRID = (0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# The thresholds to try, evenly spaced in log odds. Where mRNA separates from lncRNA, a small step changes
# many calls.
_LOG_ODDS = np.concatenate([np.arange(0.5, 7, 0.07), np.arange(7, 9.1, 0.25)])
THRESHOLDS = np.union1d(THRESHOLD_GRID, np.round(1 / (1 + np.exp(-_LOG_ODDS)), 4))
# The cost of a wrong call, where a right call earns 1.
WRONG_CALL_COST: dict[Preset, float] = {"careful": 20, "balanced": 1}
# The largest shares that may be called wrongly: of any one class's reads, however rare the class is; and of
# all reads inside the target, or all outside it. `careful` aims at 5% and 2%, and keeps a margin.
CLASS_LOSS_LIMIT: dict[Preset, float] = {"careful": 0.025, "balanced": 1}
TOTAL_LOSS_LIMIT: dict[Preset, float] = {"careful": 0.015, "balanced": 1}
# The reward falls in proportion to the read's age at the call, by this much at the age limit.
LATENESS_COST = 0.5
# A run gains little unless over half of the target reads, and of the others, are called. So until this share
# is reached, each right call earns this much extra.
USEFUL_CALLED_SHARE, USEFUL_CALL_BONUS = 0.55, 8
# The conservative rule is preferred if it makes at least this share of the ordinary rule's right off-target
# calls.
MIN_CONSERVATIVE_SPECIFICITY_RATIO = 0.9
# No wrong call among a few reads proves little. So each class gets this many extra reads, wrong at the rate
# that the threshold implies (1% for 0.99).
PSEUDOCOUNT_READS = 30
MAX_COMBINED_TARGETS = 7  # With more targets than this, their unions are too many to calibrate.
BATCH_READS = 64
NEVER = np.inf


def calibrate(
    bundle: Bundle,
    reads: Iterable[SignalRead],
    labels: Mapping[str, str],
    composition: Mapping[str, float] | None = None,
) -> Bundle:
    """Choose thresholds and save them in the bundle. The model must not have been trained on the reads.

    `labels` gives each read's class. `composition` gives the classes' shares in a typical sample, by which
    they are weighted in the score. It defaults to the model's priors.
    """
    manifest = bundle.manifest
    priors = manifest.priors or [1.0] * len(manifest.classes)
    weights = composition or dict(zip(manifest.classes, priors, strict=True))
    model = bundle.open_model(BATCH_READS)
    max_samples = round(bundle.kit.max_age_seconds * manifest.sample_rate_hz)
    truth: list[int] = []
    signal: dict[str, Signal] = {}
    class_sets = _class_sets(manifest)
    crossings: list[list[Floats]] = [[] for _ in class_sets]
    remaining = iter(reads)
    while batch := list(itertools.islice(remaining, BATCH_READS)):
        slots = np.arange(len(batch))
        model.begin(slots, *calibrations_of(batch))
        evidence = model.step(slots, [read.adc[:max_samples] for read in batch])
        frames, ages = evidence.probabilities, evidence.end_samples / max_samples
        for classes, found in zip(class_sets, crossings, strict=True):
            rule = rule_for(manifest, classes, 1, 1, spare=True, conservative=False)
            on = rule.probability(frames)
            sides = (
                on,
                rule.off_probability(frames, on),
                replace(rule, conservative=True).off_probability(frames, on),
            )
            found.append(
                np.stack([_first_crossings(side, evidence.slots, ages, len(batch)) for side in sides])
            )
        truth += [manifest.classes.index(labels[read.read_id]) for read in batch]
        signal |= {labels[read.read_id]: "synthetic" if read.synthetic else "real" for read in batch}

    targets = []
    for classes, found in zip(class_sets, crossings, strict=True):
        on_ages, off_ages, conservative_off_ages = np.concatenate(found, axis=1)
        choose = partial(_choose_thresholds, manifest, classes, weights, np.array(truth), on_ages)
        plain, specificity = choose(off_ages)
        # lncRNA that the model has not seen looks a little like foreign RNA, so the conservative rule keeps
        # more of it. `balanced` does not favour keeping.
        if set(manifest.spared_classes) - set(classes):
            conservative, conservative_specificity = choose(conservative_off_ages)
            if conservative_specificity >= MIN_CONSERVATIVE_SPECIFICITY_RATIO * specificity:
                careful_only = {"careful": conservative.presets["careful"]}
                targets.append(
                    conservative.model_copy(update={"conservative": True, "presets": careful_only})
                )
        targets.append(plain)
    return save_bundle(replace(bundle, calibration=Calibration(signal=signal, targets=tuple(targets))))


def _class_sets(manifest: Manifest) -> list[tuple[str, ...]]:
    """The sets of classes to calibrate: each class, each target and each union of targets."""
    targets = list(manifest.targets.values())
    sizes = range(2, len(targets) + 1) if len(targets) <= MAX_COMBINED_TARGETS else ()
    unions = (sum(chosen, ()) for size in sizes for chosen in itertools.combinations(targets, size))
    sets = (
        tuple(name for name in manifest.classes if name in members)
        for members in (*class_names(manifest).values(), *unions)
    )
    return [classes for classes in dict.fromkeys(sets) if classes != manifest.classes]


def _first_crossings(probability: Floats, reads: np.ndarray, ages: np.ndarray, read_count: int) -> Floats:
    """When each read's probability first reaches each threshold, as an array of (reads, thresholds).

    The other arguments have a value for each frame. Ages are shares of the age limit.
    """
    first = np.full((read_count, len(THRESHOLDS) + 1), NEVER)
    np.minimum.at(first, (reads, np.searchsorted(THRESHOLDS, probability, "right")), ages)
    return np.minimum.accumulate(first[:, :0:-1], axis=1)[:, ::-1].astype(np.float32)


def _calls_made_first(ages: Floats, rival_ages: Floats) -> tuple[np.ndarray, np.ndarray]:
    """The share of reads that cross a threshold before a rival one, and those calls' mean reward if right.

    The arguments are as `_first_crossings` gives them. The results are (thresholds, rival thresholds).
    """
    read_count, size = ages.shape
    # Ages rise along each row. Setting the rows apart lets one search count the rival crossings so far.
    apart = 4.0 * np.arange(read_count)[:, None]
    rivals_crossed = np.searchsorted(
        (rival_ages.clip(max=3) + apart).ravel(), ages.clip(max=3) + apart, "right"
    )
    rivals_crossed -= size * np.arange(read_count)[:, None]
    cells = (np.arange(size) * (size + 1) + rivals_crossed).ravel()
    share, reward = (
        np.bincount(cells, values.ravel(), size * (size + 1)).reshape(size, -1).cumsum(axis=1)[:, :-1]
        for values in (np.ones(ages.shape), 1 - LATENESS_COST * ages.clip(max=1))
    )
    return share / read_count, reward / read_count


def _choose_thresholds(
    manifest: Manifest,
    classes: Sequence[str],
    weights: Mapping[str, float],
    truth: np.ndarray,
    on_ages: Floats,
    off_ages: Floats,
) -> tuple[TargetCalibration, float]:
    """Score every pair of thresholds for the target `classes`, given each read's class and crossing ages.

    The last two axes of the arrays below are the on and the off threshold. Also returns the specificity of
    `careful`: the share of reads outside the target that it calls off target.
    """
    present = [name for index, name in enumerate(manifest.classes) if index in truth]
    shares: dict[str, np.ndarray] = {}  # By class, the shares called on and off.
    reward, error_rate, worst_loss = np.zeros((3, len(THRESHOLDS), len(THRESHOLDS)))
    # The shares called rightly and wrongly: outside the target, then inside it.
    called_rightly, called_wrongly = np.zeros((2, 2, *reward.shape))
    for name in present:
        rows, inside = truth == manifest.classes.index(name), name in classes
        on_share, on_reward = _calls_made_first(on_ages[rows], off_ages[rows])
        off_share, off_reward = (each.T for each in _calls_made_first(off_ages[rows], on_ages[rows]))
        shares[name] = np.stack([on_share, off_share])
        right, wrong = shares[name] if inside else shares[name][::-1]
        weight = weights[name] / sum(weights[other] for other in present if (other in classes) == inside)
        reward += weight * (on_reward if inside else off_reward)
        called_rightly[int(inside)] += weight * right
        called_wrongly[int(inside)] += weight * wrong
        worst_loss = np.maximum(worst_loss, wrong)
        implied_error = 1 - (THRESHOLDS[None, :] if inside else THRESHOLDS[:, None])
        wrong_count = wrong * rows.sum() + PSEUDOCOUNT_READS * implied_error
        error_rate += weight * wrong_count / (rows.sum() + PSEUDOCOUNT_READS)
    reward += USEFUL_CALL_BONUS * called_rightly.clip(max=USEFUL_CALLED_SHARE).sum(axis=0)

    def point(on: int, off: int) -> OperatingPoint:
        called_on, called_off = (
            {name: round(shares[name][side, on, off], 4) for name in present} for side in (0, 1)
        )
        return OperatingPoint(
            on_threshold=THRESHOLDS[on],
            off_threshold=THRESHOLDS[off],
            called_on=called_on,
            called_off=called_off,
        )

    def score(preset: Preset) -> np.ndarray:
        excess = np.maximum(
            worst_loss / CLASS_LOSS_LIMIT[preset], called_wrongly.max(axis=0) / TOTAL_LOSS_LIMIT[preset]
        )
        allowed = excess <= max(1 + 1e-9, excess.min())
        return np.where(allowed, reward - WRONG_CALL_COST[preset] * error_rate, -np.inf)

    calibration = TargetCalibration(
        classes=tuple(classes),
        presets={preset: point(*divmod(int(score(preset).argmax()), len(THRESHOLDS))) for preset in PRESETS},
        threshold_grid=tuple(point(index, index) for index in np.searchsorted(THRESHOLDS, THRESHOLD_GRID)),
    )
    return calibration, float(called_rightly[0].flat[score("careful").argmax()])
