"""What barcodes cost: `riser demux` against the ResNet-20 path, and a pair of models against one."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from riser_models.bundle import Bundle, default_bundle
from riser_models.importers.deeplexicon import import_network
from riser_models.inference.barcodes import DEFAULT_PRESET, barcode_rule, share_tail_finder
from riser_models.inference.calling import Caller
from riser_models.signal_files import SignalRead
from riser_models.signal_files.reads import calibrations_of
from riser_tools.batch.units import Unit, plan_units
from riser_tools.bench.imported_costs import random_resnet
from riser_tools.bench.timing import Costs, best_seconds
from riser_tools.commands.demux import Demultiplexing

ROUNDS = 5
RESNET_READS = 24


def compare_demux(signal_file: Path, bundle: Bundle) -> Costs:
    """From an RNA002 POD5 file to rows of the table, by `bundle` and, as baseline, by an imported ResNet-20.

    That network has random weights, and gets only the file's first reads. Start-up is left out of both.
    1,000 reads take about six seconds.
    """
    units = plan_units([signal_file])
    part = units[0].parts[0]
    count = min(RESNET_READS, part.read_count)
    few = Unit((replace(part, stop=part.start + count, read_count=count),), None)
    with tempfile.TemporaryDirectory() as scratch:
        resnet = import_network(random_resnet(), "random", Path(scratch, "bundle"))
        slow, fast = Demultiplexing(resnet, DEFAULT_PRESET), Demultiplexing(bundle, DEFAULT_PRESET)
        baseline, measured = best_seconds(lambda: slow(few), lambda: list(map(fast, units)), rounds=ROUNDS)
    return Costs(baseline / count, measured / sum(unit.read_count for unit in units))


def compare_pair(
    reads: Sequence[SignalRead], barcode_bundle: Bundle, target: str = "coding", slot_count: int = 512
) -> Costs:
    """The kit's class model with `barcode_bundle` beside it and, as baseline, alone; in chunks of a second.

    No class call is cut short by an unwanted barcode. 2,000 reads take about six seconds.
    """
    class_bundle = default_bundle(barcode_bundle.kit)
    kit, slots = class_bundle.kit, np.arange(slot_count)
    classes, barcodes = (
        bundle.open_caller(slot_count, round(kit.max_age_seconds * kit.sample_rate_hz))
        for bundle in (class_bundle, barcode_bundle)
    )
    classes.set_rule(slots, class_bundle.target([target]).rule)
    barcodes.set_rule(slots, barcode_rule(barcode_bundle.manifest))
    share_tail_finder(classes, barcodes)
    alone, paired = best_seconds(
        lambda: _play(reads, [classes], kit.sample_rate_hz),
        lambda: _play(reads, [classes, barcodes], kit.sample_rate_hz),
        rounds=ROUNDS,
    )
    return Costs(alone / len(reads), paired / len(reads))


def _play(reads: Sequence[SignalRead], callers: Sequence[Caller], chunk_samples: int) -> None:
    for first in range(0, len(reads), len(callers[0].call)):
        batch = reads[first : first + len(callers[0].call)]
        offset, scale = calibrations_of(batch)
        lengths = np.array([len(read.adc) for read in batch])
        listening = np.ones((len(callers), len(batch)), np.bool_)
        for caller in callers:
            caller.begin(np.arange(len(batch)), offset, scale)
        for end in range(chunk_samples, lengths.max() + 1, chunk_samples):
            for caller, wanted in zip(callers, listening, strict=True):
                if len(slots := np.flatnonzero(wanted & (lengths >= end))):
                    chunks = [batch[slot].adc[end - chunk_samples : end] for slot in slots.tolist()]
                    wanted[caller.advance(slots, chunks)] = False
