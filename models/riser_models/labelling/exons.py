"""Finds the genes whose exons an alignment covers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from riser_models.labelling.genes import Gene

BIN_BASES = 4096
Span = tuple[int, int]  # From zero, without its end.


class ExonIndex:
    """One strand of one chromosome. Exons lie in bins, so a look-up costs the same in any annotation."""

    def __init__(self, exons: Iterable[tuple[Gene, Iterable[Span]]]) -> None:
        self._bins: dict[int, list[tuple[int, int, Gene]]] = defaultdict(list)
        for gene, spans in exons:
            for span in merged_spans(spans):
                for number, (start, end) in _binned(span):
                    self._bins[number].append((start, end, gene))

    def overlaps(self, blocks: Iterable[Span]) -> Counter[Gene]:
        """The bases of these blocks that lie in each gene's exons."""
        bases: Counter[Gene] = Counter()
        for block in blocks:
            for number, (start, end) in _binned(block):
                for exon_start, exon_end, gene in self._bins.get(number, ()):
                    if exon_start < end and start < exon_end:
                        bases[gene] += min(end, exon_end) - max(start, exon_start)
        return bases


def merged_spans(spans: Iterable[Span]) -> list[Span]:
    """Isoforms share exons, whose bases must count once."""
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span[0] <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], span[1])
        else:
            merged.append(span)
    return merged


def _binned(span: Span) -> Iterator[tuple[int, Span]]:
    start, end = span
    for number in range(start // BIN_BASES, (end - 1) // BIN_BASES + 1):
        yield number, (max(start, number * BIN_BASES), min(end, (number + 1) * BIN_BASES))
