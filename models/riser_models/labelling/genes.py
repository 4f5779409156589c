"""From the biotypes of GENCODE, Ensembl and RefSeq to RNA classes."""

import re
from dataclasses import dataclass

CODING_CLASSES = frozenset({"mRNA", "globin", "mt_mRNA"})
NONCODING_CLASSES = frozenset({"ncRNA", "rRNA", "mt_rRNA"})
MITOCHONDRIAL_CLASSES = frozenset({"mt_mRNA", "mt_rRNA", "mt_other"})
MTDNA = "MT"  # As `plain_chromosome` writes it.

# These occur only on coding genes and their transcripts.
_CODING_BIOTYPE = re.compile(
    r"protein_coding.*|mRNA|nonsense_mediated_decay|non_stop_decay"
    r"|(IG|TR)_\w+_gene|[CDJV]_(region|segment|gene_segment)",
    re.IGNORECASE,
)
_NONCODING_BIOTYPE = re.compile(
    r"(\w+_)?(lnc|linc|nc|mi|misc|pi|s|sc|sca|si|sn|sno|t|tm|vault|Y|SRP|guide|antisense|telomerase|RNase_(P|MRP))_?RNA"
    r"|antisense|sense_intronic|sense_overlapping|processed_transcript|non_coding|ribozyme",
    re.IGNORECASE,
)
_ADULT_GLOBIN = re.compile(r"HBA[12]?|HBB|Hba-a[123]|Hbb-b[st12]|hb[ab]a[12]", re.IGNORECASE)
_MTDNA_SYMBOL = re.compile(r"mt[-:][a-z]", re.IGNORECASE)  # MT-2A is a nuclear metallothionein.
_MTDNA_NAME = re.compile(
    r"M|MT|MITO|MTDNA|(DMEL_)?MITOCHONDRION(_GENOME)?"
    # RefSeq's human, mouse, rat, zebrafish, fly, worm, budding yeast and Arabidopsis.
    r"|NC_0(12920|05089|01665|02333|24511|01328|01224|37304)(\.\d+)?"
)
# RefSeq numbers the chromosomes of human from NC_000001, and those of mouse from NC_000067.
_CHROMOSOME_OF_ACCESSION = {
    f"NC_{first + offset:06}": str(name)
    for first, autosomes in ((1, 22), (67, 19))
    for offset, name in enumerate([*range(1, autosomes + 1), "X", "Y"])
}


@dataclass(frozen=True, slots=True)
class Gene:
    name: str
    class_name: str  # Empty for pseudogenes, unconfirmed genes and unknown biotypes, which label no read.

    @property
    def coding_class(self) -> str:
        if self.class_name in CODING_CLASSES:
            return "coding"
        return "noncoding" if self.class_name in NONCODING_CLASSES else ""


def is_coding(biotype: str) -> bool:
    return bool(_CODING_BIOTYPE.fullmatch(biotype))


def is_pseudogene(biotype: str) -> bool:
    return "pseudogen" in biotype


def class_of_biotype(biotype: str, symbol: str = "", in_mtdna: bool = False) -> str:
    """The RNA class of a gene with this biotype, or an empty string if it is unknown or a pseudogene."""
    kind = biotype.casefold()
    in_mtdna = in_mtdna or kind.startswith("mt_") or bool(_MTDNA_SYMBOL.match(symbol))
    if is_coding(kind):
        return "mt_mRNA" if in_mtdna else "globin" if _ADULT_GLOBIN.fullmatch(symbol) else "mRNA"
    if kind in ("rrna", "mt_rrna"):
        return "mt_rRNA" if in_mtdna else "rRNA"
    if kind in ("trna", "mt_trna") and in_mtdna:
        return "mt_other"
    return "ncRNA" if _NONCODING_BIOTYPE.fullmatch(kind) and not is_pseudogene(kind) else ""


def class_of_symbol(symbol: str) -> str:
    """For records without a biotype: the few names that leave no doubt."""
    if _ADULT_GLOBIN.fullmatch(symbol):
        return "globin"
    return _HUMAN_MTDNA_CLASSES.get(symbol.upper(), "")


def plain_chromosome(name: str) -> str:
    """GENCODE's chr1 and chrM, and RefSeq's NC_000001.11 and NC_012920.1, are Ensembl's 1 and MT."""
    plain = name.upper().removeprefix("CHR")
    return MTDNA if _MTDNA_NAME.fullmatch(plain) else _CHROMOSOME_OF_ACCESSION.get(plain.split(".")[0], plain)


# The revised Cambridge reference sequence, NC_012920: gene, first and last base, and strand.
HUMAN_MTDNA_LENGTH = 16_569
HUMAN_MTDNA_GENES = (
    (Gene("MT-RNR1", "mt_rRNA"), 648, 1601, "+"),
    (Gene("MT-RNR2", "mt_rRNA"), 1671, 3229, "+"),
    (Gene("MT-ND1", "mt_mRNA"), 3307, 4262, "+"),
    (Gene("MT-ND2", "mt_mRNA"), 4470, 5511, "+"),
    (Gene("MT-CO1", "mt_mRNA"), 5904, 7445, "+"),
    (Gene("MT-CO2", "mt_mRNA"), 7586, 8269, "+"),
    (Gene("MT-ATP8", "mt_mRNA"), 8366, 8572, "+"),
    (Gene("MT-ATP6", "mt_mRNA"), 8527, 9207, "+"),
    (Gene("MT-CO3", "mt_mRNA"), 9207, 9990, "+"),
    (Gene("MT-ND3", "mt_mRNA"), 10059, 10404, "+"),
    (Gene("MT-ND4L", "mt_mRNA"), 10470, 10766, "+"),
    (Gene("MT-ND4", "mt_mRNA"), 10760, 12137, "+"),
    (Gene("MT-ND5", "mt_mRNA"), 12337, 14148, "+"),
    (Gene("MT-ND6", "mt_mRNA"), 14149, 14673, "-"),
    (Gene("MT-CYB", "mt_mRNA"), 14747, 15887, "+"),
)
_HUMAN_MTDNA_CLASSES = {gene.name: gene.class_name for gene, *_ in HUMAN_MTDNA_GENES}
