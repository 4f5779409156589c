"""The reads that stand for the sample: drawn from an earlier run's files, or synthesised."""

import itertools
import random
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.kits import Kit
from riser_models.signal_files import Part, SignalRead, split_inputs
from riser_models.signal_files.reads import EJECTED_END_REASON
from riser_models.synthesis.expression import Expression
from riser_models.synthesis.library import SyntheticLibrary
from riser_models.synthesis.recording import recordings
from riser_tools.batch.units import Unit
from riserd.policy.selectors import FlowCell, select_channels
from riserd.run_info import MAX_CHANNELS

# Reads are drawn in short stretches of the files, so that they span the whole run.
STRETCH_READS = 50
MAX_EJECTED_SHARE = 0.01


def earlier_reads(
    inputs: Sequence[Path],
    kit: Kit | None,
    count: int,
    seed: int,
    only_ids: Container[str] | None,
    only_channels: str | None,
) -> Iterator[SignalRead]:
    """Up to `count` reads from across the files. `only_channels` is a selector, such as mod3=1."""
    chosen = select_channels(only_channels or "all", FlowCell(MAX_CHANNELS))
    channels = set((np.flatnonzero(chosen) + 1).tolist())

    def admits(read: SignalRead) -> bool:
        listed = only_ids is None or read.read_id in only_ids
        return listed and len(read.adc) > 0 and (not only_channels or read.channel in channels)

    parts = split_inputs(inputs, STRETCH_READS)
    random.Random(seed).shuffle(parts)
    drawn = ejected = 0
    for part in parts:
        reads = list(itertools.islice(filter(admits, Unit((part,), kit).reads()), count - drawn))
        ejected += len(_ejected_ids(part).intersection(read.read_id for read in reads))
        drawn += len(reads)
        yield from reads
        if drawn == count:
            break
    if not drawn:
        raise InputError("--only-listed and --from-channels leave none of the input's reads")
    if ejected > MAX_EJECTED_SHARE * drawn:
        raise InputError(
            f"{ejected:,} of {drawn:,} reads were ejected in their own run, so their lengths are unknown; "
            "choose that run's control channels with --from-channels"
        )


def synthetic_reads(
    kit: Kit,
    composition: Mapping[str, float] | None,
    count: int,
    seed: int,
    labels: dict[str, str],
    genes: dict[str, str] | None = None,
    expression: Expression | None = None,
) -> Iterator[SignalRead]:
    """Each read's class is put into `labels`, and its gene into `genes`, before the read is given."""
    library = SyntheticLibrary(kit, seed, composition, expression=expression)
    for read, made in recordings(library, count, np.random.default_rng(seed)):
        labels[read.read_id] = made.class_name
        if genes is not None:
            genes[read.read_id] = made.gene
        yield read


def _ejected_ids(part: Part) -> set[str]:
    if part.path.suffix.lower() != ".pod5":
        return set()
    from riser_models.signal_files.pod5_files import end_reasons

    return {read_id for read_id, reason in end_reasons(part) if reason == EJECTED_END_REASON}
