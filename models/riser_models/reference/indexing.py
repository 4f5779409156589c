"""Writes the index of a reference, in the files that `store` describes.

A seed is a sampled 15-mer (see `kmers`). `index` may run this module as a program, with the arguments `FOLDER
SOURCE...`.
"""

import os
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from riser_models.errors import InputError
from riser_models.labelling.exons import Span, merged_spans
from riser_models.labelling.genes import is_pseudogene, plain_chromosome
from riser_models.reference import store
from riser_models.reference.isoforms import merge_isoforms
from riser_models.reference.kmers import POSITION_BITS, POSITION_MASK, Words, batches, seeds
from riser_models.reference.sources import Stored, is_whole_mtdna, write_transcripts
from riser_models.sequences import UNKNOWN, Codes

# A seed in this many genes belongs to a repeat. Gene families stay below it: even the protocadherins, which
# share exons, are only 22.
REPEAT_GENES = 25
# Shorter genes, such as the snRNAs, come in hundreds of copies that are whole genes, not inserted repeats.
MIN_REPEAT_HOST_BASES = 400
# Two genes of one symbol are copies if the smaller has this share of its seeds in the other.
COPY_SEED_SHARE = 0.5
BATCH_SIZE = 1_000_000


@dataclass(frozen=True, slots=True)
class _Gene:
    name: str
    transcripts: list[Stored]

    @property
    def rna_class(self) -> str:
        return next(filter(None, (each.isoform.rna_class for each in self.transcripts)), "")

    @property
    def is_pseudogene(self) -> bool:
        return all(is_pseudogene(each.isoform.gene_biotype) for each in self.transcripts)

    @property
    def is_mtdna(self) -> bool:
        return is_whole_mtdna(self.transcripts[0].isoform)

    @property
    def can_host_repeats(self) -> bool:
        """Whether this gene counts towards REPEAT_GENES.

        Pseudogenes must not, or the most expressed genes, which have dozens, would be masked as repeats.
        """
        longest = max(each.stop - each.start for each in self.transcripts)
        return longest >= MIN_REPEAT_HOST_BASES and not self.is_pseudogene and self.rna_class != "rRNA"


def write_index(folder: Path, sources: Sequence[Path]) -> None:
    try:
        margin = bytes([UNKNOWN]) * store.MARGIN_BASES
        with (folder / store.BASES).open("wb") as file:
            file.write(margin)
            transcripts = write_transcripts(sources, file)
            file.write(margin)
        bases = np.asarray(np.memmap(folder / store.BASES, np.uint8, "r"))
        genes = list(_genes(transcripts, bases))
        _write_database(folder / store.DATABASE, genes)
        pieces = _write_pieces(folder, genes, bases)
        _write_seeds(folder, genes, pieces, bases)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot write the reference's index in {folder.parent}: {error}") from error


def _genes(transcripts: Sequence[Stored], bases: Codes) -> Iterator[_Gene]:
    """Copies under one symbol, as on X and Y or on alternative haplotypes, become one gene."""
    by_symbol: dict[str, dict[str, list[Stored]]] = defaultdict(lambda: defaultdict(list))
    for each in transcripts:
        by_symbol[each.isoform.symbol][each.isoform.gene_key].append(each)
    for symbol, by_id in by_symbol.items():
        first, *others = by_id.values()
        if all(_are_copies(first, other, bases) for other in others):
            yield _Gene(symbol, [each for members in by_id.values() for each in members])
        else:
            yield from (_Gene(gene_id, members) for gene_id, members in by_id.items())


def _are_copies(one: list[Stored], other: list[Stored], bases: Codes) -> bool:
    ours, theirs = (
        set(seeds(np.concatenate([bases[each.start : each.stop] for each in gene]))[0].tolist())
        for gene in (one, other)
    )
    return len(ours & theirs) >= COPY_SEED_SHARE * min(len(ours), len(theirs))


def _write_database(path: Path, genes: Sequence[_Gene]) -> None:
    exons: dict[tuple[str, str], dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {store.SCHEMA}")
        for number, gene in enumerate(genes):
            row = number, gene.name, gene.rna_class, gene.is_pseudogene, gene.is_mtdna
            database.execute("INSERT INTO genes VALUES (?, ?, ?, ?, ?)", row)
            names = {(gene.name, -1): None}
            for each in gene.transcripts:
                isoform = each.isoform
                transcript = database.execute(
                    "INSERT INTO transcripts VALUES (NULL, ?, ?, ?, ?, ?)",
                    (number, isoform.id, isoform.rna_class, each.start, each.stop),
                ).lastrowid
                assert transcript is not None
                names |= {
                    (name, -1): None for name in (isoform.symbol, isoform.gene_id, *isoform.gene_aliases)
                }
                names |= {(name, transcript): None for name in (isoform.id, *isoform.aliases)}
                if isoform.exons:
                    exons[plain_chromosome(isoform.chromosome), isoform.strand][number] += isoform.exons
            database.executemany(
                "INSERT OR IGNORE INTO names VALUES (?, ?, ?, ?)",
                ((store.name_key(name), number, owner, name) for name, owner in names if name.strip("-")),
            )
        for strand, by_gene in exons.items():
            spans = [(*span, number) for number, found in by_gene.items() for span in merged_spans(found)]
            database.execute(
                "INSERT INTO exons VALUES (?, ?, ?)", (*strand, np.array(spans, "<i8").tobytes())
            )


def _write_pieces(folder: Path, genes: Sequence[_Gene], bases: Codes) -> list[tuple[int, int, int]]:
    pieces: list[tuple[int, int, int]] = []
    ends: set[int] = set()
    for number, gene in enumerate(genes):
        for piece in merge_isoforms([bases[each.start : each.stop] for each in gene.transcripts]):
            offset = gene.transcripts[piece.isoform].start
            pieces.append((offset + piece.start, offset + piece.stop, number))
            ends.update(offset + piece.start + end for end in piece.ends)
    pieces.sort()
    np.array(pieces, store.PIECE).tofile(folder / store.PIECES)
    np.array(sorted(ends), "<i8").tofile(folder / store.ENDS)
    return pieces


def _write_seeds(
    folder: Path, genes: Sequence[_Gene], pieces: Sequence[tuple[int, int, int]], bases: Codes
) -> None:
    # Whole mtDNA is left out, since it would resemble each of its own genes.
    seeded = np.array([piece for piece in pieces if not genes[piece[2]].is_mtdna], np.int64).reshape(-1, 3)
    starts, stops, owners = seeded.T.copy()
    gap = np.array([UNKNOWN], np.uint8)
    with (folder / store.SEEDS).open("wb") as file:
        for batch in batches((stops - starts).tolist(), BATCH_SIZE):
            parts = [part for start, stop, _ in seeded[batch].tolist() for part in (bases[start:stop], gap)]
            keys, places = seeds(np.concatenate(parts))
            offsets = np.append(0, (stops[batch] - starts[batch] + 1).cumsum())
            within = offsets.searchsorted(places, "right") - 1
            places += starts[batch][within] - offsets[within]
            file.write((keys << POSITION_BITS | places.astype(np.uint64)).tobytes())
    repeats = [np.empty(0, np.uint64)]
    if (folder / store.SEEDS).stat().st_size:
        words = np.memmap(folder / store.SEEDS, np.uint64, "r+")
        words.sort()
        words.flush()
        is_host = np.array([gene.can_host_repeats for gene in genes])
        for frequent in _frequent_seeds(words):
            hosts = owners[starts.searchsorted((frequent & POSITION_MASK).astype(np.int64), "right") - 1]
            pairs = np.unique(
                (frequent & ~np.uint64(POSITION_MASK) | hosts.astype(np.uint64))[is_host[hosts]]
            )
            keys, counts = np.unique(pairs >> POSITION_BITS, return_counts=True)
            repeats.append(keys[counts >= REPEAT_GENES])
    np.concatenate(repeats).tofile(folder / store.REPEATS)


def _frequent_seeds(words: Words) -> Iterator[Words]:
    """In batches, the seeds whose key occurs at least `REPEAT_GENES` times."""
    first = 0
    while first < len(words):
        last_word = words[min(first + BATCH_SIZE, len(words)) - 1]
        batch = np.asarray(words[first : words.searchsorted(last_word | np.uint64(POSITION_MASK), "right")])
        _, counts = np.unique(batch >> POSITION_BITS, return_counts=True)
        yield batch[np.repeat(counts >= REPEAT_GENES, counts)]
        first += len(batch)


if __name__ == "__main__":
    os.nice(10)  # A run may be going on.
    try:
        write_index(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
    except InputError as refusal:
        sys.exit(str(refusal))
