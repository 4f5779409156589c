"""Looks up sequences in an indexed reference: by gene or transcript name, by RNA class and by region."""

import difflib
import json
import string
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riser_models.errors import InputError, first_few
from riser_models.labelling.gene_models import plain_id
from riser_models.labelling.genes import MITOCHONDRIAL_CLASSES, plain_chromosome
from riser_models.reference.isoforms import merge_isoforms
from riser_models.reference.kmers import batches
from riser_models.reference.similarity import matching_shares, with_repeats
from riser_models.reference.store import Store, name_key
from riser_models.reference.target_files import MAX_NAMES, MAX_TARGET_BASES, Region, require_target_size
from riser_models.sequences import Codes, NamedSequence, SequenceSet

SEQUENCE_CLASSES = ("mtRNA", "globin", "rRNA")  # The classes with few enough genes to match them all.
GENE_CLASSES = ("mRNA", "globin", "mt_mRNA", "ncRNA", "rRNA", "mt_rRNA")
MIN_SIMILAR_SHARE = 0.05  # A gene is reported as similar if this share of its reads would match a target.
NAMES_WITH_HINTS = 5
# In bases, from bacteria to mammals. A longer rRNA is the precursor of both.
SMALL_SUBUNIT_RRNA = range(1200, 2500)
LARGE_SUBUNIT_RRNA = range(2500, 5500)

_WHOLE_GENE = -1
_IN_LIST = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True, slots=True)
class Transcript:
    id: str
    gene: str
    rna_class: str  # As `riser label` gives it, or empty.
    bases: Codes
    is_pseudogene: bool


@dataclass(frozen=True, slots=True)
class SimilarGene:
    """A gene outside a target whose reads could match the target."""

    gene: str
    target_gene: str  # The target's gene that it resembles most.
    share: float  # A rough estimate of the share of its reads that would match the target.
    rna_class: str


class _Match(NamedTuple):
    gene: int
    transcript: int
    spelling: str
    gene_name: str


class Reference:
    """The genes and transcripts of a reference. Made by `index.open_reference`. Threads may share it."""

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self.name = name
        [(self.gene_count,)] = store.rows("SELECT max(number) + 1 FROM genes")
        [(self.transcript_count,)] = store.rows("SELECT max(number) FROM transcripts")
        # Without a GTF or GFF3 file, only the genes of chrM can have exons.
        self.has_annotation = bool(store.rows("SELECT 1 FROM exons WHERE chromosome != 'MT' LIMIT 1"))

    @property
    def description(self) -> str:
        return f"{self.name} ({self.gene_count:,} genes, {self.transcript_count:,} transcripts)"

    def knows(self, name: str) -> bool:
        return bool(self._store.rows("SELECT 1 FROM names WHERE key = ? LIMIT 1", name_key(name.strip())))

    def select(self, names: Iterable[str]) -> SequenceSet:
        """The sequences of these genes and transcripts, by symbol or id, with their repeats marked."""
        partial: dict[str, set[int]] = defaultdict(set)
        matches = self._resolve(names)
        whole = {match.gene: match.gene_name for match in matches if match.transcript == _WHOLE_GENE}
        for match in matches:
            if match.gene not in whole:
                partial[match.gene_name].add(match.transcript)
        sequences = list(self._whole_genes(whole))
        size = sum(len(each.bases) for each in sequences)
        for gene, numbers in partial.items():
            merged = self._merged(gene, f"t.number {_IN_LIST}", json.dumps(sorted(numbers)))
            require_target_size(size := size + sum(len(each.bases) for each in merged), "the target")
            sequences += merged
        return SequenceSet(with_repeats(self._store, sequences))

    def select_class(self, name: str) -> SequenceSet:
        """The sequences of one of `SEQUENCE_CLASSES`, in any case. Refused if main ones are missing."""
        rna_class = next((each for each in SEQUENCE_CLASSES if each.casefold() == name.casefold()), None)
        if rna_class is None:
            raise InputError(f"{name} cannot be matched by sequence; {', '.join(SEQUENCE_CLASSES)} can")
        classes = json.dumps(sorted(MITOCHONDRIAL_CLASSES) if rna_class == "mtRNA" else [rna_class])
        if rna_class == "mtRNA" and (mtdna := self._store.rows("SELECT name FROM genes WHERE is_mtdna")):
            # Both whole strands, so that reads between the genes match too. The genes add their 3' ends.
            sequences = self._merged(mtdna[0][0], f"g.is_mtdna OR t.class {_IN_LIST}", classes)
            return SequenceSet(with_repeats(self._store, sequences))
        rows = self._store.rows(
            "SELECT gene, name, t.class, stop - start FROM transcripts t JOIN genes g ON g.number = gene "
            f"WHERE t.class {_IN_LIST}",
            classes,
        )
        if missing := _missing_part(rna_class, {row[2] for row in rows}, {row[3] for row in rows}):
            raise InputError(f"{rna_class} cannot be matched by sequence: {self.name} has {missing}")
        genes = {number: gene for number, gene, _, _ in rows}
        return SequenceSet(with_repeats(self._store, list(self._whole_genes(genes))))

    def has_classes(self, *classes: str) -> bool:
        return all(self._store.rows("SELECT 1 FROM genes WHERE class = ? LIMIT 1", name) for name in classes)

    def split_by_class(
        self, classes: Collection[str], ignored_genes: Collection[str], total_bases: int
    ) -> tuple[SequenceSet, SequenceSet]:
        """The genes of these classes, and those of every other known class.

        To fit in `total_bases`, the longest sequences lose their 5' ends, where few reads start. The rRNAs
        stay whole, since reads start in the middle of their precursor.
        """
        rows = self._store.rows(
            f"SELECT number, name, class FROM genes "
            f"WHERE class {_IN_LIST} AND NOT is_mtdna AND name NOT {_IN_LIST}",
            json.dumps(GENE_CLASSES),
            json.dumps(list(ignored_genes)),
        )
        store = self._store
        lengths = np.sort(
            (store.piece_stops - store.piece_starts)[np.isin(store.piece_genes, [row[0] for row in rows])]
        )
        # The total size if no sequence were longer than each of these.
        sizes = lengths.cumsum() + lengths * np.arange(len(lengths))[::-1]
        longest = int(lengths[max(sizes.searchsorted(total_bases, "right") - 1, 0)])

        def side(inside: bool) -> SequenceSet:
            own = [row for row in rows if (row[2] in classes) == inside]
            rrnas = {number: name for number, name, rna_class in own if rna_class == "rRNA"}
            genes = {number: name for number, name, _ in own if number not in rrnas}
            sequences = [*self._whole_genes(genes, longest), *self._whole_genes(rrnas)]
            return SequenceSet(with_repeats(store, sequences))

        return side(True), side(False)

    def genes_in(self, regions: Sequence[Region]) -> list[str]:
        """The genes with an exon in one of these regions, on its strand if it has one."""
        annotated = {chromosome for (chromosome,) in self._store.rows("SELECT chromosome FROM exons")}
        spans: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for region in regions:
            chromosome = plain_chromosome(region.chromosome)
            if chromosome not in annotated:
                raise InputError(
                    f"{self.name} has no gene on {region.chromosome}; it has {first_few(sorted(annotated))}"
                    if self.has_annotation
                    else f"a BED file needs a reference with a GTF or GFF3 file, and {self.name} has none"
                )
            for strand in region.strand or "+-":
                spans[chromosome, strand].append((region.start, region.end))
        genes: set[int] = set()
        for place, wanted in spans.items():
            starts, ends = np.array(sorted(wanted), np.int64).T
            reach = np.append(0, np.maximum.accumulate(ends))
            for (blob,) in self._store.rows(
                "SELECT spans FROM exons WHERE chromosome = ? AND strand = ?", *place
            ):
                exon_starts, exon_ends, owners = np.frombuffer(blob, "<i8").reshape(-1, 3).T
                genes.update(owners[reach[starts.searchsorted(exon_ends)] > exon_starts].tolist())
        if not genes:
            raise InputError(f"no region overlaps an exon of {self.name}; check the strands and the assembly")
        rows = self._store.rows(f"SELECT name FROM genes WHERE number {_IN_LIST}", json.dumps(sorted(genes)))
        return sorted(name for (name,) in rows)

    def mask_repeats(self, target: SequenceSet) -> SequenceSet:
        return SequenceSet(with_repeats(self._store, list(target)))

    def similar_genes(self, target: SequenceSet) -> list[SimilarGene]:
        """The genes outside the target whose reads would match it too, the most affected first."""
        own = self._store.rows(
            f"SELECT number, is_mtdna FROM genes WHERE name {_IN_LIST}", json.dumps(target.genes)
        )
        if any(is_mtdna for _, is_mtdna in own):
            classes = json.dumps(sorted(MITOCHONDRIAL_CLASSES))
            own += self._store.rows(f"SELECT number, 0 FROM genes WHERE class {_IN_LIST}", classes)
        ignored = np.zeros(self.gene_count, np.bool_)
        ignored[[number for number, _ in own]] = True
        sequences = list(target)
        similar = []
        for number, source, share in matching_shares(self._store, sequences, ignored):
            if share >= MIN_SIMILAR_SHARE:
                [(gene, rna_class)] = self._store.rows(
                    "SELECT name, class FROM genes WHERE number = ?", number
                )
                similar.append(SimilarGene(gene, sequences[source].gene, share, rna_class))
        return sorted(similar, key=lambda each: (-each.share, each.gene))

    def transcripts(self, name: str | None = None) -> Iterator[Transcript]:
        """A gene's transcripts, the one with this id, or all of them. Bases are read from disk when used."""
        if name is None:
            # Whole mtDNA stands in for its genes only where they are unknown.
            has_genes = bool(self._store.rows("SELECT 1 FROM genes WHERE class = 'mt_mRNA' LIMIT 1"))
            return self._transcripts("NOT (g.is_mtdna AND ?)", has_genes)
        matches = self._resolve([name])
        if matches[0].transcript == _WHOLE_GENE:
            return self._transcripts("t.gene = ?", matches[0].gene)
        return self._transcripts(f"t.number {_IN_LIST}", json.dumps([match.transcript for match in matches]))

    def pieces(self) -> Iterator[Transcript]:
        """All transcripts, with the sequence that a gene's isoforms share given only once.

        A piece that is only part of an isoform has an empty id.
        """
        store = self._store
        spans = store.rows("SELECT start, stop, id FROM transcripts")
        ids = {(start, stop): transcript_id for start, stop, transcript_id in spans}
        genes = store.rows("SELECT name, class, is_pseudogene, is_mtdna FROM genes ORDER BY number")
        has_mt_genes = any(gene[1] == "mt_mRNA" for gene in genes)
        for start, stop, number in np.c_[store.piece_starts, store.piece_stops, store.piece_genes].tolist():
            gene, rna_class, is_pseudogene, is_mtdna = genes[number]
            if not (is_mtdna and has_mt_genes):
                bases = store.bases[start:stop]
                yield Transcript(ids.get((start, stop), ""), gene, rna_class, bases, bool(is_pseudogene))

    def _transcripts(self, condition: str, value: object) -> Iterator[Transcript]:
        for transcript_id, gene, rna_class, start, stop, is_pseudogene in self._store.rows(
            "SELECT t.id, name, t.class, start, stop, is_pseudogene "
            f"FROM transcripts t JOIN genes g ON g.number = t.gene WHERE {condition} ORDER BY t.number",
            value,
        ):
            yield Transcript(
                transcript_id, gene, rna_class, self._store.bases[start:stop], bool(is_pseudogene)
            )

    def _merged(self, gene: str, condition: str, value: object) -> list[NamedSequence]:
        isoforms = [transcript.bases for transcript in self._transcripts(condition, value)]
        sequences = [
            NamedSequence(gene, isoforms[piece.isoform][piece.start : piece.stop], piece.ends)
            for piece in merge_isoforms(isoforms)
        ]
        self._store.release_pages()
        return sequences

    def _whole_genes(
        self, names: dict[int, str], most_bases: int = MAX_TARGET_BASES
    ) -> Iterator[NamedSequence]:
        """Each sequence of these genes, or the `most_bases` at its 3' end."""
        store = self._store
        chosen = np.flatnonzero(np.isin(store.piece_genes, list(names)))
        starts, stops, genes = (
            store.piece_starts[chosen],
            store.piece_stops[chosen],
            store.piece_genes[chosen],
        )
        starts = np.maximum(starts, stops - most_bases)
        require_target_size(int((stops - starts).sum()), "the target")
        # The kernel maps far more than is read, so pages are released by the distance covered in the file.
        for batch in batches(np.diff(starts, prepend=0).tolist(), 32_000_000):
            for start, stop, gene in zip(starts[batch], stops[batch], genes[batch].tolist(), strict=True):
                ends = store.ends[store.ends.searchsorted(start + 1) : store.ends.searchsorted(stop + 1)]
                yield NamedSequence(names[gene], store.bases[start:stop], ends - start)
            store.release_pages()

    def _resolve(self, names: Iterable[str]) -> list[_Match]:
        distinct = list(dict.fromkeys(name.strip() for name in names))
        if len(distinct) > MAX_NAMES:
            raise InputError(f"a target can name at most {MAX_NAMES:,} genes, not {len(distinct):,}")
        found = {name: self._matches(name) for name in distinct}
        if unknown := [name for name, matches in found.items() if not matches]:
            hints = [self._with_near_matches(name) for name in unknown[:NAMES_WITH_HINTS]]
            listed = first_few(hints + unknown[NAMES_WITH_HINTS:], NAMES_WITH_HINTS)
            raise InputError(f"{self.name} has no gene or transcript named {listed}")
        for name, matches in found.items():
            if len(genes := {match.gene: match for match in matches}) > 1:
                candidates = sorted(match.gene_name for match in genes.values())
                raise InputError(
                    f"{name} names {len(genes)} genes in {self.name}; choose from {first_few(candidates)}"
                )
        return [match for matches in found.values() for match in matches]

    def _matches(self, name: str) -> list[_Match]:
        """What a name stands for, whole genes first. Case counts only between genes such as Dl and dl."""
        rows = self._store.rows(
            "SELECT gene, transcript, spelling, name FROM names JOIN genes ON number = gene "
            "WHERE key = ? ORDER BY transcript",
            name_key(name),
        )
        matches = [_Match(*row) for row in rows]
        if len({match.gene for match in matches}) == 1:
            return matches
        return (
            [match for match in matches if match.gene_name == name]
            or [match for match in matches if plain_id(match.spelling) == plain_id(name)]
            or matches
        )

    def _with_near_matches(self, name: str) -> str:
        """An unknown name, followed by up to three known names like it.

        Only names one edit away or with the same start are considered, since comparing all would be slow.
        """
        key = name_key(name)[:40]
        near = {f"mt-{key}", key.removeprefix("mt-")}
        for cut in range(len(key) + 1):
            head, tail = key[:cut], key[cut:]
            near |= {head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:], head if cut > 2 else ""}
            for letter in string.ascii_lowercase + string.digits + "-":
                near |= {head + letter + tail, head + letter + tail[1:]}
        rows = self._store.rows(
            f"SELECT key, spelling FROM names WHERE key {_IN_LIST}", json.dumps(sorted(near))
        )
        for start in key, key[:-2], key[:3]:
            rows += self._store.rows(
                "SELECT key, spelling FROM names WHERE key >= ? AND key < ? AND transcript < 0 LIMIT 50",
                start,
                start + "\x7f",
            )
        spellings = dict(rows)
        closest = [spellings[each] for each in difflib.get_close_matches(key, spellings, 3, 0.6)]
        shown = name if len(name) <= 60 else f"{name[:57]}..."
        return f"{shown} (did you mean {' or '.join(closest)}?)" if closest else shown


def _missing_part(rna_class: str, classes: set[str], lengths: set[int]) -> str:
    """What `rna_class` lacks, given its transcripts' classes and lengths, with the fix. Empty if nothing."""
    if rna_class == "globin":
        return "" if classes else "no adult globin (HBA1, HBA2, HBB); name the globin genes instead"
    if rna_class == "mtRNA":
        if not (missing := sorted({"mt_mRNA", "mt_rRNA"} - classes)):
            return ""
        kinds = " or ".join(name.removeprefix("mt_") for name in missing)
        return f"no mitochondrial {kinds}; add the mtDNA to the reference, as FASTA with the header >chrM"
    if max(lengths, default=0) >= LARGE_SUBUNIT_RRNA.stop:
        return ""
    subunits = ("18S", SMALL_SUBUNIT_RRNA), ("28S", LARGE_SUBUNIT_RRNA)
    if not (missing := [name for name, usual in subunits if not any(length in usual for length in lengths)]):
        return ""
    return (
        f"{'some rRNA genes, such as 5S, but ' if lengths else ''}no {' or '.join(missing)} rRNA; add a "
        "FASTA file of the rRNAs or their 45S precursor, with class=rRNA in each header, to the reference"
    )
