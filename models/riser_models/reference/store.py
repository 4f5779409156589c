"""The files of an indexed reference. `indexing` writes them, and `kmers` explains seeds."""

import mmap
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from riser_models.labelling.gene_models import plain_id

FORMAT_VERSION = 1
DATABASE = "names.sqlite"
# Every transcript, a byte for each base, with this many unknown bases before the first and after the last.
BASES = "bases.u8"
MARGIN_BASES = 128
# The pieces of each gene that are left once its isoforms are merged: where they lie in BASES, ascending.
PIECES = "pieces.bin"
PIECE = np.dtype([("start", "<i8"), ("stop", "<i8"), ("gene", "<i8")])
ENDS = "ends.i64"  # The 3' ends within pieces, as ascending places in BASES.
SEEDS = "seeds.u64"  # The seeds of the pieces, each with its place in BASES, ascending.
REPEATS = "repeats.u64"  # The keys of the seeds that many genes have, ascending.

SCHEMA = """
-- A gene's name is its symbol, or its id where different genes share the symbol.
CREATE TABLE genes (
    number INTEGER PRIMARY KEY, name TEXT, class TEXT, is_pseudogene INTEGER, is_mtdna INTEGER);
CREATE TABLE transcripts (
    number INTEGER PRIMARY KEY, gene INTEGER, id TEXT, class TEXT, start INTEGER, stop INTEGER);
CREATE INDEX transcripts_by_gene ON transcripts (gene);
-- `transcript` is -1 for the name of a whole gene.
CREATE TABLE names (
    key TEXT, gene INTEGER, transcript INTEGER, spelling TEXT, PRIMARY KEY (key, gene, transcript)
) WITHOUT ROWID;
-- `spans` holds the start, end and gene of each exon, as 64-bit numbers.
CREATE TABLE exons (chromosome TEXT, strand TEXT, spans BLOB, PRIMARY KEY (chromosome, strand));
"""


def name_key(name: str) -> str:
    return plain_id(name).casefold()


class Store:
    """Reads the files in place. Threads may share it. It stays usable if its folder is indexed again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._maps: list[mmap.mmap] = []
        self.bases: NDArray[np.uint8] = self._mapped(folder / BASES, np.uint8)
        self.seeds: NDArray[np.uint64] = self._mapped(folder / SEEDS, np.uint64)
        self.repeats: NDArray[np.uint64] = self._mapped(folder / REPEATS, np.uint64)
        self.ends: NDArray[np.int64] = self._mapped(folder / ENDS, np.int64)
        pieces = np.fromfile(folder / PIECES, PIECE)
        self.piece_starts: NDArray[np.int64] = pieces["start"].copy()
        self.piece_stops: NDArray[np.int64] = pieces["stop"].copy()
        self.piece_genes: NDArray[np.int64] = pieces["gene"].copy()
        uri = f"{(folder / DATABASE).resolve().as_uri()}?immutable=1"
        # Threads must not share prepared statements.
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False, cached_statements=0)

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        """A worker process opens the files again."""
        return Store, (self._folder,)

    def rows(self, query: str, *values: object) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    def release_pages(self) -> None:
        """Mapped pages count as the process's memory until this hands them back to the page cache."""
        for mapping in self._maps:
            with suppress(OSError):  # Locked pages stay.
                mapping.madvise(mmap.MADV_DONTNEED)

    def _mapped(self, path: Path, dtype: DTypeLike) -> NDArray[Any]:
        if not path.stat().st_size:
            return np.empty(0, dtype)
        with path.open("rb") as file:
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], dtype)
