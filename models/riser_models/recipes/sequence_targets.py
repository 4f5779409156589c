"""Writes the sequences and labels with which training from sequence alone is proved on real reads."""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import pysam

from riser_models.inference.manifest import OTHER
from riser_models.io.fasta import read_fasta
from riser_models.io.outputs import whole_folder
from riser_models.io.tables import table_text
from riser_models.labelling.holdout import part_of
from riser_models.labels import read_labels
from riser_models.signal_files import read_signals


def main(data: Path, output: Path) -> None:
    """Make chrM.fa, beta_gal.fa and labels.tsv. Reads that the synthesiser has met get no label."""
    reads = data / "reads"
    chromosome = next(
        record for record in read_fasta(data / "references/human.fa.gz") if record.name == "chrM"
    )
    with pysam.AlignmentFile(str(reads / "tails_rna004.bam")) as bam:
        beta_gal = [record for record in bam.fetch(until_eof=True) if not record.is_unmapped]
    consensus = _consensus([record for record in beta_gal if part_of(record.query_name or "") == "train"])

    hela = read_labels(reads / "hela_rna002.labels.tsv")
    labels = {
        read_id: "chrM" if leaf.startswith("mt_") else OTHER
        for read_id, leaf in hela.items()
        if leaf != "mt_other" and part_of(read_id) == "test"
    }
    labels |= {name: "beta_gal" for record in beta_gal if part_of(name := record.query_name or "") != "train"}
    labels |= {read.read_id: OTHER for read in read_signals([reads / "trna_rna004.pod5"], 1)}
    with whole_folder(output) as folder:
        (folder / "chrM.fa").write_text(f">chrM\n{chromosome.sequence}\n", "utf-8")
        (folder / "beta_gal.fa").write_text(f">consensus\n{consensus}\n", "utf-8")
        (folder / "labels.tsv").write_text(table_text([("read_id", "class"), *labels.items()]), "utf-8")


def _consensus(records: list[pysam.AlignedSegment]) -> str:
    """The commonest call, base or gap, in each column of the alignment."""
    columns: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for record in records:
        calls = record.query_sequence or ""
        for in_read, in_reference in record.get_aligned_pairs():
            if in_reference is not None:
                columns[in_reference]["" if in_read is None else calls[in_read]] += 1
    return "".join(columns[position].most_common(1)[0][0] for position in sorted(columns))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
