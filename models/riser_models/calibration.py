"""Chooses each target's thresholds for the rule used live: the first crossing, up to the age limit."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from riser_models.arrays import Floats
from riser_models.bundle import Bundle, save_bundle
from riser_models.inference.targets import class_names, rule_for
from riser_models.manifest import (
    PRESETS,
    Calibration,
    Manifest,
    OperatingPoint,
    Preset,
    Signal,
    TargetCalibration,
)
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of

LADDER = (0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
# Finest where mRNA parts from lncRNA, since a small step there moves many reads.
_LOG_ODDS = np.concatenate([np.geomspace(0.5, 9, 36), np.linspace(2, 3, 21)])
THRESHOLDS = np.union1d(LADDER, np.round(1 / (1 + np.exp(-_LOG_ODDS)), 4))
# How many right calls it takes to pay for a wrong one.
WRONG_CALL_COST: dict[Preset, float] = {"careful": 20, "balanced": 1}
# The most that any one leaf may lose, however rare it is.
LEAF_LOSS_LIMIT: dict[Preset, float] = {"careful": 0.18, "balanced": 1}
# What a right call loses of its worth by coming as late as the age limit.
LATENESS_COST = 0.5
# A target that calls under half of either side is hardly worth a run, so those calls count for more.
FIRST_HALF_BONUS = 8
WARY_WORTH_SHARE = 0.9  # The wary rule is taken if it dismisses at least this share of what the plain does.
SCEPTIC_READS = 30
MAX_COMBINED_TARGETS = 7  # With more, their unions are too many to list.
BATCH_READS = 64
NEVER = np.inf


def calibrate(
    bundle: Bundle,
    reads: Iterable[SignalRead],
    labels: Mapping[str, str],
    composition: Mapping[str, float] | None = None,
) -> Bundle:
    """Store the calibration in the bundle. The reads, labelled by leaf, must not have been trained on.

    `composition` is that of a typical sample, which says how much each leaf matters. By default, the priors.
    """
    manifest = bundle.manifest
    weights = composition or dict(
        zip(manifest.leaves, manifest.priors or itertools.repeat(1.0), strict=False)
    )
    model = bundle.open_model(BATCH_READS)
    max_samples = round(bundle.kit.max_age_seconds * manifest.sample_rate_hz)
    truth: list[int] = []
    signal: dict[str, Signal] = {}
    questions = leaf_sets(manifest)
    crossings: list[list[Floats]] = [[] for _ in questions]
    remaining = iter(reads)
    while batch := list(itertools.islice(remaining, BATCH_READS)):
        slots = np.arange(len(batch))
        offset, scale = calibrations_of(batch)
        model.begin(slots, offset, scale)
        evidence = model.step(slots, [read.adc[:max_samples] for read in batch])
        ages = evidence.end_samples / max_samples
        for leaves, found in zip(questions, crossings, strict=True):
            rules = [rule_for(manifest, leaves, 1, 1, spare=True, wary=wary) for wary in (False, True)]
            probability = rules[0].probability(evidence.probabilities)
            sides = probability, *(rule.off_belief(evidence.probabilities, probability) for rule in rules)
            found.append(
                np.stack([_first_crossings(side, evidence.slots, ages, len(batch)) for side in sides])
            )
        truth += [manifest.leaves.index(labels[read.read_id]) for read in batch]
        signal |= {labels[read.read_id]: "synthetic" if read.synthetic else "real" for read in batch}

    targets = []
    for leaves, found in zip(questions, crossings, strict=True):
        on_ages, off_ages, wary_off_ages = np.concatenate(found, axis=1)
        plain, dismissed = _calibrated(manifest, leaves, weights, np.array(truth), on_ages, off_ages)
        # Unknown lncRNA looks a little foreign, so doubt about the species is good reason to keep it.
        if set(manifest.spared_leaves) - set(leaves):
            wary, warily_dismissed = _calibrated(
                manifest, leaves, weights, np.array(truth), on_ages, wary_off_ages
            )
            if warily_dismissed >= WARY_WORTH_SHARE * dismissed:
                targets.append(wary.model_copy(update={"wary": True}))
        targets.append(plain)
    return save_bundle(replace(bundle, calibration=Calibration(signal=signal, targets=tuple(targets))))


def leaf_sets(manifest: Manifest) -> list[tuple[str, ...]]:
    """The leaves of every name, and of every union of targets."""
    targets = list(manifest.targets.values())
    sizes = range(2, len(targets) + 1) if len(targets) <= MAX_COMBINED_TARGETS else ()
    unions = (sum(chosen, ()) for size in sizes for chosen in itertools.combinations(targets, size))
    sets = (
        tuple(leaf for leaf in manifest.leaves if leaf in members)
        for members in (*class_names(manifest).values(), *unions)
    )
    return [leaves for leaves in dict.fromkeys(sets) if leaves != manifest.leaves]


def _first_crossings(belief: Floats, reads: np.ndarray, ages: np.ndarray, read_count: int) -> Floats:
    """(reads, thresholds): the age, as a share of the limit, at which belief first reaches each threshold."""
    first = np.full((read_count, len(THRESHOLDS) + 1), NEVER)
    np.minimum.at(first, (reads, np.searchsorted(THRESHOLDS, belief, "right")), ages)
    return np.minimum.accumulate(first[:, :0:-1], axis=1)[:, ::-1].astype(np.float32)


def _calibrated(
    manifest: Manifest,
    leaves: Sequence[str],
    weights: Mapping[str, float],
    truth: np.ndarray,
    on_ages: Floats,
    off_ages: Floats,
) -> tuple[TargetCalibration, float]:
    """Tries every pair of thresholds, which are the arrays' last two axes.

    Also returns the share of the reads outside the target that `careful` calls off target.
    """
    present = [leaf for index, leaf in enumerate(manifest.leaves) if index in truth]
    shares: dict[str, np.ndarray] = {}  # By leaf, the shares called on and off.
    gain, harm, worst_loss = np.zeros((3, len(THRESHOLDS), len(THRESHOLDS)))
    found = np.zeros((2, *gain.shape))  # Of the reads outside and inside the target.
    for leaf in present:
        rows, inside = truth == manifest.leaves.index(leaf), leaf in leaves
        on_age, off_age = on_ages[rows, :, None], off_ages[rows, None, :]
        calls = np.stack([on_age < off_age, off_age < on_age])
        shares[leaf] = calls.mean(axis=1)
        right, wrong = calls if inside else calls[::-1]
        weight = weights[leaf] / sum(weights[other] for other in present if (other in leaves) == inside)
        gain += weight * (right * (1 - LATENESS_COST * np.minimum(on_age, off_age).clip(max=1))).mean(axis=0)
        found[int(inside)] += weight * right.mean(axis=0)
        worst_loss = np.maximum(worst_loss, wrong.mean(axis=0))
        # Seeing no wrong call in a few reads proves little, so a threshold also answers for its own odds.
        odds = 1 - (THRESHOLDS[None, :] if inside else THRESHOLDS[:, None])
        harm += weight * (wrong.sum(axis=0) + SCEPTIC_READS * odds) / (len(wrong) + SCEPTIC_READS)
    gain += FIRST_HALF_BONUS * found.clip(max=0.5).sum(axis=0)

    def point(on: int, off: int) -> OperatingPoint:
        called_on, called_off = (
            {leaf: round(shares[leaf][side, on, off], 4) for leaf in present} for side in (0, 1)
        )
        return OperatingPoint(
            on_threshold=THRESHOLDS[on],
            off_threshold=THRESHOLDS[off],
            called_on=called_on,
            called_off=called_off,
        )

    def worth(preset: Preset) -> np.ndarray:
        allowed = worst_loss <= max(LEAF_LOSS_LIMIT[preset], worst_loss.min())
        return np.where(allowed, gain - WRONG_CALL_COST[preset] * harm, -np.inf)

    calibration = TargetCalibration(
        leaves=tuple(leaves),
        presets={preset: point(*divmod(int(worth(preset).argmax()), len(THRESHOLDS))) for preset in PRESETS},
        ladder=tuple(point(rung, rung) for rung in np.searchsorted(THRESHOLDS, LADDER)),
    )
    return calibration, float(found[0].flat[worth("careful").argmax()])
