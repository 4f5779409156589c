"""Which read each channel holds, how much of its signal has come, and what the models have called it.

Arrays are indexed by slot: the channel number less one. Samples count from the start of the acquisition.
"""

import numpy as np
from numpy.typing import NDArray

from riser_models.arrays import Adc, Bools, Ints
from riser_models.inference.barcodes import UNCLASSIFIED
from riser_models.inference.calling import Call
from riserd.loop.exchange import ChunkColumns


class Tracker:
    def __init__(self, read_id_of_slot: NDArray[np.object_], max_missed_start_samples: int) -> None:
        slot_count = len(read_id_of_slot)
        self._max_missed_start_samples = max_missed_start_samples
        self.read_id = read_id_of_slot
        self.read_start = np.full(slot_count, -1, np.int64)
        self.next_sample = np.zeros(slot_count, np.int64)
        self.last_chunk_at = np.zeros(slot_count, np.float64)
        self.open = np.zeros(slot_count, np.bool_)  # The read has no decision yet.
        self.stepped = np.zeros(slot_count, np.bool_)  # The models have been given signal of this read.
        self.class_done = np.zeros(slot_count, np.bool_)
        self.call = np.zeros(slot_count, np.int64)  # Undecided until the class is done.
        self.gene = np.full(slot_count, "", object)  # What it matched, once the class is done.
        self.barcode_done = np.zeros(slot_count, np.bool_)
        self.barcode = np.full(slot_count, UNCLASSIFIED, np.int64)
        self.barcode_probability = np.full(slot_count, np.nan, np.float32)
        self.admitted = np.zeros(slot_count, np.bool_)  # Barcode balancing has decided to keep it.
        self._previous_id = np.full(slot_count, "", object)

    def first_chunks(self, chunks: ChunkColumns) -> Bools:
        """The chunks that begin a read. A late chunk of an earlier read does not."""
        slots = chunks.slots
        unseen = (chunks.read_ids != self.read_id[slots]) & (chunks.read_ids != self._previous_id[slots])
        return np.asarray(unseen & (chunks.read_starts >= self.read_start[slots]))

    def begin(self, chunks: ChunkColumns, rows: Bools) -> None:
        """Start a read for each of the chunks that `rows` marks."""
        slots, starts = chunks.slots[rows], chunks.read_starts[rows]
        missed = chunks.chunk_starts[rows] - starts
        forgiven = np.where(missed <= self._max_missed_start_samples, np.maximum(missed, 0), 0)
        self._previous_id[slots] = self.read_id[slots]
        self.read_id[slots] = chunks.read_ids[rows]
        self.read_start[slots] = starts
        self.next_sample[slots] = starts + forgiven
        self.open[slots] = True
        self.stepped[slots] = self.class_done[slots] = self.barcode_done[slots] = self.admitted[slots] = False
        self.call[slots], self.gene[slots] = Call.UNDECIDED, ""
        self.barcode[slots] = UNCLASSIFIED
        self.barcode_probability[slots] = np.nan

    def undecided(self, chunks: ChunkColumns) -> Bools:
        """The chunks of reads that have no decision yet."""
        return np.asarray(self.open[chunks.slots] & (chunks.read_ids == self.read_id[chunks.slots]))

    def after_gap(self, chunks: ChunkColumns) -> Bools:
        return chunks.chunk_starts > self.next_sample[chunks.slots]

    def take(self, chunks: ChunkColumns, rows: Bools) -> tuple[Ints, list[Adc]]:
        """The slots and new samples of the marked chunks, less any from before the read or seen already."""
        self.last_chunk_at[chunks.slots[rows]] = chunks.received_at
        fresh = np.flatnonzero(rows & (chunks.chunk_ends > self.next_sample[chunks.slots]))
        slots = chunks.slots[fresh]
        skips = self.next_sample[slots] - chunks.chunk_starts[fresh]
        self.next_sample[slots] = chunks.chunk_ends[fresh]
        return slots, [
            chunks.signals[row][skip:] for row, skip in zip(fresh.tolist(), skips.tolist(), strict=True)
        ]
