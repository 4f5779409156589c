"""Gets the matcher (the search for sequences) ready without holding up the loop, and measures its cost."""

import functools
import gc
import importlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import riser_models
from riser_models.bundle import Bundle
from riser_models.errors import InputError
from riser_models.inference.calling import CallRule
from riser_models.kits import KITS, Kit
from riser_models.playback import feed
from riser_models.sequences import NamedSequence, SequenceSet
from riser_models.signal_files import SignalRead
from riserd.retry import start_thread

COMPILE = (
    "from riser_models.inference.matching.matcher import Matcher; from riser_models.kits import KITS; "
    "Matcher(KITS[0], 1)"
)
# The time from one read of a channel to the next, on a new flow cell. Enriching ejects most reads early.
SECONDS_PER_READ = {"enrich": 7.0, "deplete": 12.0}
MAX_CORES = 1.0  # A position's loop is one thread.
TIMED_READS = 48
SMALL_TARGET_BASES = 20_000  # A target of this size is timed too, to estimate what size would fit.
PA_PER_ADC = 0.25  # The calibration of the timed reads.

_loading = threading.Lock()
_attempted = threading.Event()


class NotReady(InputError):
    """The same request may succeed after `wait`, which takes a timeout in seconds."""

    def __init__(self, message: str, wait: Callable[[float], object]) -> None:
        super().__init__(message)
        self.wait = wait


class TooCostly(InputError):
    """The loop could not keep up with a policy's sequences."""


class Search(NamedTuple):
    """The matching that one rule asks of the loop."""

    bundle: Bundle
    rule: CallRule
    mode: str
    channel_count: int

    def cores(self) -> float:
        return self.channel_count / SECONDS_PER_READ[self.mode] * _seconds_per_read(self.bundle, self.rule)

    @property
    def bases(self) -> int:
        return self.rule.sequences.total_bases if self.rule.sequences else 0


def load_matcher(state_dir: Path) -> None:
    """Call this before anything imports numba. Only the first call takes time: seconds, or more to compile.

    Compiling holds the GIL, so a subprocess does that. This process then finds the code in numba's cache.
    """
    with _loading:
        if not os.access(Path(riser_models.__file__).parent, os.W_OK):
            os.environ.setdefault("NUMBA_CACHE_DIR", str(state_dir / "compiled"))
        _load_matcher()


def start_loading_matcher(state_dir: Path) -> None:
    def load() -> None:
        with suppress(InputError):  # Compiling a policy tries again, and gives the cause.
            load_matcher(state_dir)
        _attempted.set()

    start_thread("matcher", load)


def require_matcher(state_dir: Path) -> None:
    """Never waits, so that a first compilation holds up no other change of the policy."""
    if not _attempted.is_set():
        start_loading_matcher(state_dir)
        raise NotReady(
            "the search for sequences is being compiled, which is done once; try again", _attempted.wait
        )


@functools.cache
def _load_matcher() -> None:
    command = [sys.executable, "-P", "-c", COMPILE]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as child:
        importlib.import_module("numba")
        for kit in KITS:
            _reads_to_time(kit)
        complaint = child.communicate()[1].strip().rpartition("\n")[2]
    if child.returncode:
        raise InputError(f"the search for sequences could not be compiled: {complaint or 'it was killed'}")
    importlib.import_module("riser_models.inference.matching.matcher").Matcher(KITS[0], 1)
    gc.freeze()  # Otherwise each full collection would stop the loop, to scan numba's many objects.


def require_affordable(searches: Sequence[Search]) -> None:
    """Raises TooCostly, with the size that the largest target could have."""
    # Another process can slow one measurement, so a refusal rests on the quickest of three.
    if any(sum(search.cores() for search in searches) <= MAX_CORES for _ in range(3)):
        return
    from riser_models.inference.matching.index import TargetIndex

    *others, largest = sorted(searches, key=lambda search: search.bases)
    bases = np.random.default_rng(0).integers(4, size=SMALL_TARGET_BASES, dtype=np.uint8)
    small_rule = replace(largest.rule, sequences=TargetIndex(SequenceSet([NamedSequence("", bases)])))
    spare = MAX_CORES - sum(search.cores() for search in others)
    cores, small_cores = (
        min(one.cores(), one.cores()) for one in (largest, largest._replace(rule=small_rule))
    )
    if cores <= spare:
        return
    fits = [f"{int(largest.channel_count * spare / cores):,} channels"] if spare > 0 else []
    if small_cores < spare and largest.rule.sequences and largest.bases > SMALL_TARGET_BASES:
        # The cost grows somewhat faster than the logarithm of the size, so this errs on the small side.
        exponent = (spare - small_cores) / (cores - small_cores)
        size = SMALL_TARGET_BASES * math.pow(largest.bases / SMALL_TARGET_BASES, exponent)
        genes = max(1, int(len(largest.rule.sequences.genes) * size / largest.bases))
        fits.insert(0, f"{round(size, -3):,.0f} bases ({genes:,} such genes)")
    raise TooCostly(
        f"matching {largest.bases:,} bases on {largest.channel_count:,} channels, control channels included, "
        f"would take {MAX_CORES - spare + cores:.2f} cores of this machine, and a flow cell has one; "
        + (f"about {' or '.join(fits)} would fit" if fits else "use fewer different targets")
    )


def _seconds_per_read(bundle: Bundle, rule: CallRule) -> float:
    """CPU time, on synthetic reads that are not of the target, which are the ones searched longest."""
    caller = bundle.open_caller(TIMED_READS, sys.maxsize)
    bundle.enable_matching(caller)
    caller.set_rule(np.arange(TIMED_READS), rule)
    reads, began = _reads_to_time(bundle.kit), time.thread_time()
    feed(caller, reads, bundle.kit.sample_rate_hz, whole_chunks=False)
    return (time.thread_time() - began) / len(reads)


@functools.cache
def _reads_to_time(kit: Kit) -> list[SignalRead]:
    from riser_models.synthesis.library import SyntheticLibrary  # It would slow every start of the daemon.

    samples = round(kit.max_age_seconds * kit.sample_rate_hz)
    signals = (read.signal_pa[:samples] / PA_PER_ADC for read in SyntheticLibrary(kit, 0).draw(TIMED_READS))
    return [
        SignalRead("", 0, 0, kit, kit.sample_rate_hz, 0, PA_PER_ADC, one.astype(np.int16)) for one in signals
    ]
