"""Calls the class or barcode of recorded reads, chunk by chunk, as the daemon does with live ones."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from riser_models.arrays import Floats, Ints
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.barcodes import (
    DEFAULT_PRESET,
    UNCLASSIFIED,
    barcode_names,
    barcode_rule,
    refuse_synthetic_model,
)
from riser_models.inference.calling import Call, Caller, CallRule
from riser_models.inference.step import NOT_FOUND
from riser_models.kits import KITS, SAMPLE_RATE_TOLERANCE
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of, is_calibrated

BATCH_READS, BARCODE_BATCH_READS = 256, 128
MIN_CHUNK_SECONDS, MAX_CHUNK_SECONDS = 0.01, 60.0
# The age limit of the slowest kit: no live call needs more of a read than this.
LIVE_SAMPLES = math.ceil(
    max(kit.max_age_seconds * kit.sample_rate_hz for kit in KITS) * (1 + SAMPLE_RATE_TOLERANCE)
)


@dataclass(frozen=True, slots=True, eq=False)
class ReadCall:
    """The result for one read. Positions are samples from its start, and None where they do not apply."""

    read_id: str
    channel: int
    call: Call
    probability: float | None
    class_probabilities: Floats  # NaN without evidence.
    decided_at_sample: int | None
    tail_start: int | None
    tail_end: int | None
    gene: str = ""  # The gene that it matched, if any.


class Player:
    """One bundle, ready to call recorded reads of its kit. Not thread-safe.

    With `full_window` it ignores the age limit and never stops early: the last frame makes the call.
    """

    def __init__(self, bundle: Bundle, chunk_seconds: float = 1.0, full_window: bool = False) -> None:
        require_chunk_length(chunk_seconds)
        self.bundle = bundle
        self.chunk_seconds = chunk_seconds
        self.full_window = full_window
        self._caller = bundle.open_caller(BATCH_READS, sys.maxsize, stop_early=not full_window)

    def play(self, reads: Iterable[SignalRead], rule: CallRule) -> list[ReadCall]:
        """One result for each read, in order."""
        if rule.sequences:
            self.bundle.enable_matching(self._caller)
            rule = replace(rule, follow_longer=rule.follow_longer or self.full_window)
        self._caller.set_rule(np.arange(BATCH_READS), rule)
        calls = []
        for rate_hz, alike in itertools.groupby(suited(self.bundle, reads), lambda read: read.sample_rate_hz):
            if not self.full_window:
                self._caller.max_samples = round(self.bundle.kit.max_age_seconds * rate_hz)
            calls += feed(self._caller, alike, round(self.chunk_seconds * rate_hz), not self.full_window)
        return calls


@dataclass(frozen=True)
class BarcodeCalls:
    read_ids: list[str]
    barcodes: Ints  # Indices, or UNCLASSIFIED.
    probabilities: Floats  # (reads, barcodes); zeros where no adapter was found.

    @property
    def confidence(self) -> Floats:
        return np.asarray(self.probabilities.max(axis=1))


class BarcodePlayer:
    """One barcode bundle, ready to call recorded reads.

    A streaming model gives the live call. DeePlexiCon's network sees each whole read, as in its paper.
    Reads need no more than their first `needed_samples`. Not thread-safe.
    """

    def __init__(self, bundle: Bundle, preset: str = DEFAULT_PRESET, threshold: float | None = None) -> None:
        manifest = bundle.manifest
        self.bundle, self.names = bundle, barcode_names(manifest)
        rule = barcode_rule(manifest, preset, threshold)
        model = bundle.open_model(BARCODE_BATCH_READS)
        whole_reads = model.take_whole_reads()
        self.needed_samples = None if whole_reads else LIVE_SAMPLES
        self._chunk_samples = sys.maxsize if whole_reads else manifest.sample_rate_hz
        self._caller = Caller(model, len(manifest.classes), self.needed_samples or sys.maxsize)
        self._caller.set_rule(np.arange(BARCODE_BATCH_READS), rule)

    def play(self, reads: Iterable[SignalRead]) -> BarcodeCalls:
        calls = feed(self._caller, suited(self.bundle, reads), self._chunk_samples, whole_chunks=False)
        rows = [call.class_probabilities[: len(self.names)] for call in calls]
        probabilities = np.nan_to_num(np.array(rows, np.float32).reshape(-1, len(self.names)))
        called = [call.call == Call.ON_TARGET for call in calls]
        barcodes = np.where(called, probabilities.argmax(axis=1), UNCLASSIFIED)
        return BarcodeCalls([call.read_id for call in calls], barcodes, probabilities)


def require_chunk_length(seconds: float) -> None:
    if not MIN_CHUNK_SECONDS <= seconds <= MAX_CHUNK_SECONDS:
        raise InputError(
            f"chunks must last {MIN_CHUNK_SECONDS:g} to {MAX_CHUNK_SECONDS:g} s, not {seconds:g}"
        )


def suited(bundle: Bundle, reads: Iterable[SignalRead]) -> Iterator[SignalRead]:
    """Pass the reads on. Raises at one of another chemistry, or at a real one if the model is synthetic."""
    checked = None
    for read in reads:
        if (kind := (read.kit, read.sample_rate_hz, read.synthetic)) != checked:
            refuse_synthetic_model(bundle.manifest, read.synthetic, f"read {read.read_id}")
            bundle.require_chemistry(read.kit, read.sample_rate_hz, f"read {read.read_id}")
            checked = kind
        yield read


def feed(
    caller: Caller, reads: Iterable[SignalRead], chunk_samples: int, whole_chunks: bool
) -> list[ReadCall]:
    """Play the reads through the slots of `caller`, filled in order. Only the reads in slots are in memory.

    Live, a read's last, unfinished chunk arrives too late to matter, so `whole_chunks` leaves it out.
    """
    calls: dict[int, ReadCall] = {}
    playing: dict[int, tuple[int, SignalRead]] = {}
    lengths = np.zeros(len(caller.call), np.int64)
    waiting = enumerate(reads)
    free = np.arange(len(lengths))
    while True:
        if arrivals := list(itertools.islice(waiting, len(free))):
            slots = free[: len(arrivals)]
            playing.update(zip(slots.tolist(), arrivals, strict=True))
            lengths[slots] = _begin(caller, slots, [read for _, read in arrivals])
            if whole_chunks:
                lengths[slots] -= lengths[slots] % chunk_samples
        if not playing:
            return [calls[number] for number in range(len(calls))]

        slots = np.array(sorted(playing))
        fed = slots[lengths[slots] > 0]
        if len(fed):
            starts = zip(fed.tolist(), caller.samples_seen[fed].tolist(), strict=True)
            chunks = [playing[slot][1].adc[start : start + chunk_samples] for slot, start in starts]
            lengths[caller.advance(fed, chunks)] = 0
        free = slots[caller.samples_seen[slots] >= lengths[slots]]
        if len(free):
            numbers, finished = zip(*map(playing.pop, free.tolist()), strict=True)
            calls.update(zip(numbers, _results(caller, free, finished), strict=True))


def _begin(caller: Caller, slots: Ints, reads: list[SignalRead]) -> Ints:
    """Start these reads, and return their lengths: 0 without a calibration, so that they stay undecided."""
    offset, scale = calibrations_of(reads)
    caller.begin(slots, offset, scale)
    return np.where(is_calibrated(offset, scale), [len(read.adc) for read in reads], 0)


def _results(caller: Caller, slots: Ints, reads: Iterable[SignalRead]) -> Iterator[ReadCall]:
    model = caller.model
    arrays = (caller.call, caller.probability, caller.samples_seen, model.tail_start, model.tail_end)
    columns = (array[slots].tolist() for array in arrays)
    rows = zip(reads, caller.class_probabilities[slots], caller.genes(slots), *columns, strict=True)
    for read, classes, gene, call, probability, samples_seen, tail_start, tail_end in rows:
        yield ReadCall(
            read.read_id,
            read.channel,
            Call(call),
            None if math.isnan(probability) else probability,
            classes,
            None if call == Call.UNDECIDED else samples_seen,
            None if tail_start == NOT_FOUND else tail_start,
            None if tail_end == NOT_FOUND else tail_end,
            gene,
        )
