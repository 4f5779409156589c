"""Leaves doubtful labels out of a small training set.

Labels are mostly a demultiplexer's calls, of which some are wrong. Among a few dozen reads, splicing would
multiply each wrong one into hundreds, and the classifier would learn it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from riser_models.training.barcodes.adapters import Adapter
from riser_models.training.barcodes.alignment import align, events_of, level_rows

FEW_READS = 100  # Only barcodes with fewer are checked.
REFERENCE_READS = 20  # Of each barcode. Each checked read is aligned with them all,
NEAREST_READS = 5  # and its distance from a barcode is its mean cost of aligning with the nearest of them.
BARCODE_EVENTS = 24  # Only the events nearest to the tail are compared.
MARGIN = 0.025  # A read is doubtful if another barcode is nearer than its own by this much.
MAX_BARCODES = 12  # With more, some other barcode is often nearer by chance.


def without_doubtful(adapters: Sequence[Adapter], rng: np.random.Generator) -> list[Adapter]:
    """The adapters, without those that resemble another barcode's reads more than their own barcode's."""
    counts = Counter(adapter.barcode for adapter in adapters)
    if len(counts) > MAX_BARCODES or min(counts.values()) <= 2 * NEAREST_READS:
        return list(adapters)
    shuffled = [adapters[number] for number in rng.permutation(len(adapters))]
    references = {
        barcode: [each for each in shuffled if each.barcode == barcode][:REFERENCE_READS]
        for barcode in counts
    }
    levels = {barcode: level_rows(list(map(events_of, reads))) for barcode, reads in references.items()}

    def excess(adapter: Adapter) -> float:
        """How much further the read is from its own barcode than from the nearest."""
        own, distances = level_rows([events_of(adapter)])[:, :BARCODE_EVENTS], {}
        for barcode, rows in levels.items():
            others = rows[[read is not adapter for read in references[barcode]]]
            costs = align(own.repeat(len(others), axis=0), others)[1]
            distances[barcode] = float(np.sort(costs)[:NEAREST_READS].mean())
        return distances[adapter.barcode] - min(distances.values())

    excesses = {adapter: excess(adapter) for adapter in adapters if counts[adapter.barcode] < FEW_READS}
    doubtful: set[Adapter] = set()
    for barcode, count in counts.items():
        suspects = [each for each, found in excesses.items() if each.barcode == barcode and found > MARGIN]
        # At most a quarter are dropped, in case the alignment cannot tell these barcodes apart.
        doubtful.update(sorted(suspects, key=excesses.__getitem__, reverse=True)[: count // 4])
    return [adapter for adapter in adapters if adapter not in doubtful]
