"""Says which reads a group wanted, from their alignments and Dorado's barcodes.

Each expression is over the columns of `alignments.COLUMNS`. It is null where the answer is not known.
"""

from collections.abc import Collection, Iterable

import polars as pl

from riser_models.labelling.genes import CODING_CLASSES, MITOCHONDRIAL_CLASSES, NONCODING_CLASSES
from riser_models.reference.sources import WHOLE_MTDNA
from riserd.journal.schema import GroupRole, RecordedGroup

WANTED, UNWANTED, ANY = "wanted", "unwanted", "any"
FAMILIES = {
    "coding": CODING_CLASSES,
    "noncoding": NONCODING_CLASSES,
    "mtRNA": frozenset({"mt_mRNA", "mt_rRNA"}),
}
# These classes are recognised by their genes' names, so a gene that has no class is surely outside them.
NAMED_CLASSES = MITOCHONDRIAL_CLASSES | {"globin", "rRNA"}
CLASS, GENE, DORADO_BARCODE = pl.col("aligned_class"), pl.col("gene"), pl.col("dorado_barcode")


def expanded(names: Iterable[str]) -> frozenset[str]:
    """The classes that these names cover. A published model has a family, such as "coding", as one class."""
    return frozenset().union(*(FAMILIES.get(name, {name}) for name in names))


def named_classes(group: RecordedGroup) -> dict[str, frozenset[str]]:
    """Each class or set of classes that the group's target names, with its members."""
    names = group.classes or group.target_classes
    return {name: expanded(group.targets.get(name, [name])) for name in names}


def in_target(classes: frozenset[str], genes: Collection[str] = ()) -> pl.Expr:
    """Whether a read is of one of these classes or genes."""
    if WHOLE_MTDNA in genes or classes >= FAMILIES["mtRNA"]:
        classes, genes = classes | MITOCHONDRIAL_CLASSES, [*genes, WHOLE_MTDNA]
    inside = CLASS.is_in(classes) | GENE.is_in(list(genes)) | pl.col("fasta_record").is_in(list(genes))
    # RNA from between the mitochondrial genes is neither coding nor non-coding.
    outside = GENE.is_not_null() if classes <= NAMED_CLASSES else CLASS != "mt_other"
    return pl.when(inside).then(True).when(outside).then(False)


def in_target_of(group: RecordedGroup) -> pl.Expr:
    return in_target(expanded([*group.target_classes, *group.sequence_classes]), group.genes)


def has_target(group: RecordedGroup) -> bool:
    """False for control channels, for `reject-all`, and for a group that only balances barcodes."""
    own_targets = any(each["eject"] or each["leaves"] or each["genes"] for each in group.by_barcode.values())
    return group.role == GroupRole.TARGET and bool(group.mode or own_targets)


def is_wanted(group: RecordedGroup) -> pl.Expr:
    unknown = pl.when(GENE.is_null()).then(pl.lit(None, pl.Boolean))
    if not has_target(group):
        return unknown
    if not group.selects_barcodes:
        return in_target_of(group) == (group.mode == "enrich")
    wanted: pl.Expr = unknown
    for barcode, own in group.by_barcode.items():
        target = in_target(expanded(own["leaves"]), own["genes"]) == (own["mode"] == "enrich")
        verdict = target if own["leaves"] or own["genes"] else pl.lit(not own["eject"])
        wanted = pl.when(DORADO_BARCODE.eq(barcode)).then(verdict).otherwise(wanted)
    return wanted


def classes_of(group: RecordedGroup, present: Collection[str]) -> dict[str, pl.Expr]:
    """What to report on: wanted and unwanted RNA, the target's classes, the families, then each class."""
    sets = named_classes(group) | FAMILIES
    sets |= {name: frozenset({name}) for name in sorted(present) if name not in sets}
    sides = {WANTED: is_wanted(group), UNWANTED: ~is_wanted(group)} if has_target(group) else {}
    return sides | {name: CLASS.is_in(members) for name, members in sets.items() if members & set(present)}


def gene_name(group: RecordedGroup) -> pl.Expr:
    """A read's gene or, if it aligns to a record of this group's FASTA target, that record's name."""
    record = pl.col("fasta_record")
    return pl.when(record.is_in(list(group.genes))).then(record).otherwise(GENE).cast(pl.String)
