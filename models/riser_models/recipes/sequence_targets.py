"""Measures matching by sequence on real reads, and counts the k-mers by which it recognises common repeats.

python -m riser_models.recipes.sequence_targets DATA            # prints the table of docs/sequences.md
python -m riser_models.recipes.sequence_targets DATA --count-kmers
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars
import pysam

from riser_models.bundle import default_bundle
from riser_models.inference.calling import Call
from riser_models.inference.matching.index import TargetIndex
from riser_models.inference.matching.repeats import COMMON_KMERS_FILE, KMER_BASES
from riser_models.kits import RNA002
from riser_models.labelling.holdout import part_of
from riser_models.playback import Player
from riser_models.reference.catalogue import Reference
from riser_models.reference.index import open_reference
from riser_models.reference.target_files import parse_fasta_target
from riser_models.reference.targets import split_names
from riser_models.sequences import NamedSequence, SequenceSet, encode
from riser_models.signal_files import SignalRead, read_signals

CHUNK_SECONDS = 0.4
COMMON_KMER_GENES = 150  # A k-mer is common if this many human transcripts have it.


def most_expressed_mrnas(data: Path, reference: Reference, count: int) -> list[str]:
    """By the Human Protein Atlas's figures for HeLa."""
    table = polars.read_csv(data / "references/expression.tsv.gz", separator="\t", null_values="NA")
    ranked = table.group_by("gene").agg(polars.sum("HeLa")).sort("HeLa", "gene", descending=True)["gene"]
    mrnas = {each.gene for each in reference.transcripts() if each.rna_class == "mRNA"}
    return [gene for gene in ranked if gene in mrnas][:count]


def measure(data: Path, part: str) -> Iterator[str]:
    """A row of Markdown for each target. Only this `part` of the HeLa reads is used."""
    folder = data / "reads"
    reference = open_reference([data / "references/human.fa.gz"])
    labels = polars.read_csv(folder / "hela_rna002.labels.tsv", separator="\t").drop_nulls()
    truth = {read_id: (name, gene) for read_id, name, gene in labels.iter_rows() if name != "mt_other"}
    hela = [read for read in read_signals([folder / "hela_rna002.pod5"]) if part_of(read.read_id) == part]
    hela = [read for read in hela if read.read_id in truth]

    def divided(inside: Callable[[str, str], bool]) -> tuple[list[SignalRead], list[SignalRead]]:
        chosen = [read for read in hela if inside(*truth[read.read_id])]
        return chosen, [read for read in hela if read not in chosen]

    def reads_of(name: str) -> list[SignalRead]:
        return list(read_signals([folder / name]))

    ranked = most_expressed_mrnas(data, reference, 3000)
    top = reference.select(ranked[:100])
    yield _row("The 100 most expressed mRNAs", TargetIndex(top), *divided(lambda _, gene: gene in top.genes))
    yield _row(
        "The same, on ACTB (RNA001) and rice",
        TargetIndex(top),
        reads_of("actb_rna001.pod5"),
        reads_of("rice_ivt_rna002.pod5"),
    )
    chromosome = TargetIndex(reference.select(["chrM"]))
    yield _row("chrM", chromosome, *divided(lambda _, gene: gene == "chrM"))
    ecoli = TargetIndex(parse_fasta_target((data / "references/ecoli_rrna.fa").read_text(), "ecoli_rrna.fa"))
    yield _row("E. coli rRNA", ecoli, reads_of("barcoded_ecoli_rna002"), hela)

    with pysam.AlignmentFile(str(folder / "tails_rna004.bam")) as bam:
        aligned = [record for record in bam.fetch(until_eof=True) if not record.is_unmapped]
    beta_gal = SequenceSet([NamedSequence("beta_gal", encode(_consensus(aligned)))])
    aligned_ids = {record.query_name for record in aligned}
    rna004, trna = reads_of("tails_rna004.pod5"), reads_of("trna_rna004.pod5")
    inside = [read for read in rna004 if read.read_id in aligned_ids]
    yield _row("Beta-galactosidase among those 100 (RNA004)", TargetIndex(top | beta_gal), inside, trna)
    yield _row("Those 100 alone, on the same reads (RNA004)", TargetIndex(top), [], rna004 + trna)

    many, listed = TargetIndex(reference.select(ranked)), set(ranked)
    yield _row("The 3,000 most expressed mRNAs", many, *divided(lambda _, gene: gene in listed))
    yield _row("The same, against all mRNA reads", many, *divided(lambda name, _: name == "mRNA"))
    parts = split_names(default_bundle(RNA002).manifest, ["noncoding"], reference)
    noncoding = TargetIndex(parts.sequences, parts.others)
    wanted, _ = divided(lambda name, _: name in ("ncRNA", "rRNA", "mt_rRNA"))
    yield _row(
        "`noncoding`, against mRNA reads", noncoding, wanted, divided(lambda name, _: name == "mRNA")[0]
    )


def _row(title: str, target: TargetIndex, inside: Sequence[SignalRead], outside: Sequence[SignalRead]) -> str:
    assert outside[0].kit
    bundle = default_bundle(outside[0].kit)
    player, rule = Player(bundle, CHUNK_SECONDS), bundle.target([], sequences=target).rule
    own, other = player.play(inside, rule), player.play(outside, rule)
    waits = [
        (call.decided_at_sample - call.tail_end) / bundle.kit.sample_rate_hz
        for call in own
        if call.call == Call.ON_TARGET and call.decided_at_sample and call.tail_end
    ]
    cells = [title]
    for calls in own, other:
        counts = Counter(call.call for call in calls)
        shares = [
            f"{counts[call] / len(calls):.1%}" if calls else "" for call in (Call.ON_TARGET, Call.OFF_TARGET)
        ]
        cells += [str(len(calls)), *shares]
    return f"| {' | '.join(cells)} | {f'{np.median(waits):.1f} s' if waits else ''} |"


def _consensus(records: list[pysam.AlignedSegment]) -> str:
    """The commonest call, base or gap, in each column of the alignment."""
    columns: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for record in records:
        calls = record.query_sequence or ""
        for in_read, in_reference in record.get_aligned_pairs():
            if in_reference is not None:
                columns[in_reference]["" if in_read is None else calls[in_read]] += 1
    return "".join(columns[position].most_common(1)[0][0] for position in sorted(columns))


def count_common_kmers(reference: Reference) -> None:
    transcript_counts = np.zeros(4**KMER_BASES, np.int32)
    for transcript in reference.transcripts():
        if len(transcript.bases) >= KMER_BASES:
            # Convolution reverses the weights, so the base that passes the pore last gets the lowest bits.
            kmers = np.convolve(transcript.bases[::-1] & 3, 4 ** np.arange(KMER_BASES), "valid")
            transcript_counts[kmers] += 1  # A repeated index counts once.
    np.save(COMMON_KMERS_FILE, np.flatnonzero(transcript_counts >= COMMON_KMER_GENES).astype(np.uint32))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder of public data that docs/data.md describes")
    parser.add_argument("--part", choices=["calibration", "test"], default="test", help="of the HeLa reads")
    parser.add_argument(
        "--count-kmers", action="store_true", help="rewrite the shipped list of common k-mers"
    )
    arguments = parser.parse_args()
    if arguments.count_kmers:
        count_common_kmers(open_reference([arguments.data / "references/human.fa.gz"]))
        return
    print(
        "| Target | Its reads | On target | Off target | Other reads | On target | Off target | Median call |"
    )
    print("|---" * 8 + "|")
    for row in measure(arguments.data, arguments.part):
        print(row, flush=True)


if __name__ == "__main__":
    main()
