import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from riser_models.errors import InputError
from riser_models.reference import similarity, target_files
from riser_models.reference.isoforms import READ_START_BASES, merge_isoforms
from riser_models.reference.target_files import parse_fasta_target
from riser_models.sequences import NamedSequence, SequenceSet, decode, encode


def gencode(number, symbol, biotype="protein_coding", gene=None):
    return f"ENST{number}.3|ENSG{gene or number}.7|-|-|{symbol}-{200 + number}|{symbol}|9|{biotype}|"


def mutated(sequence, rate, seed=0):
    rng = random.Random(seed)
    return "".join(rng.choice("ACGT".replace(base, "")) if rng.random() < rate else base for base in sequence)


def texts(sequences):
    return sorted(decode(each.bases) for each in sequences)


def test_a_set_is_a_value_that_survives_storage(dna):
    one = NamedSequence("β gene\n", encode("ACGUNacgu"), [4, 9], np.arange(9) < 3)
    two = NamedSequence("B", encode(dna(40_000)), [])
    both = SequenceSet([two, one, two])
    assert both == SequenceSet([one]) | SequenceSet([two]) != SequenceSet([one])
    assert len(both.to_bytes()) < 0.3 * both.total_bases
    second, first = restored = SequenceSet.from_bytes(both.to_bytes())
    assert restored.digest == both.digest
    assert (first.gene, decode(first.bases), first.ends.tolist()) == ("β gene\n", "ACGTNACGT", [4, 9])
    assert (
        first.repeats.sum() == 3 and len(first.bases) in first.ends and len(second.bases) not in second.ends
    )
    assert not SequenceSet.from_bytes(SequenceSet().to_bytes())
    with pytest.raises(ValueError, match="read-only"):
        first.bases[0] = 1
    stored = both.to_bytes()
    for damaged in b"", stored[:-9], stored[:99] + bytes([stored[99] ^ 1]) + stored[100:]:
        with pytest.raises(InputError, match="damaged"):
            SequenceSet.from_bytes(damaged)


def test_version_1_of_a_stored_set_opens():
    stored = bytes.fromhex(
        "72697365722d73657175656e6365730178018b8e567254d25130d5518836d251308d8d8de5e26064626601003f95044a"
    )
    [sequence] = SequenceSet.from_bytes(stored)
    assert (sequence.gene, decode(sequence.bases), sequence.ends.tolist()) == ("A", "ACGTN", [2, 5])
    assert sequence.repeats.tolist() == [True, False, False, False, False]


@pytest.mark.parametrize("seed", range(20))
def test_merged_isoforms_keep_every_stretch_and_every_end(seed, dna):
    rng = random.Random(seed)
    exons = [dna(rng.choice([10, 60, 150, 900])) for _ in range(9)]
    chosen = (
        "".join(exon for exon in exons if rng.random() < 0.8) + exons[0] for _ in range(rng.randint(2, 9))
    )
    isoforms = [text[: rng.choice([None, -5, rng.randint(1, len(text))])] for text in chosen]
    pieces = merge_isoforms([encode(text) for text in isoforms])
    kept = [isoforms[piece.isoform][piece.start : piece.stop] for piece in pieces]
    before_ends = [text[:end] for text, piece in zip(kept, pieces, strict=True) for end in piece.ends]
    for text in isoforms:
        assert any(each.endswith(text[-READ_START_BASES:]) for each in before_ends)
        assert all(text[at : at + 32] in "-".join(kept) for at in range(len(text) - 31))
    assert all(
        any(text.endswith(each[-READ_START_BASES:][-len(text) :]) for text in isoforms)
        for each in before_ends
    )


def test_names_of_genes_and_transcripts(reference_of, dna):
    body, other = dna(2000), dna(500)
    reference = reference_of(
        {
            gencode(1, "ACTB"): body + "AAAAAAAAAAGAAAAAAAAAAAA",
            gencode(2, "ACTB", "retained_intron", gene=1): body[100:1500],
            gencode(3, "GAPDH"): other.replace("T", "U").lower(),
        }
    )
    [gene] = whole = reference.select(["ACTB"])
    assert (gene.gene, decode(gene.bases), gene.ends.tolist()) == ("ACTB", body, [1500, 2000])
    for names in ["actb "], ["ENSG1"], ["ensg1.99"], ["ENST1", "ENST2.3"], ["ENST2", "ACTB"]:
        assert reference.select(names) == whole
    for name in "ENST2", "actb-202", gencode(2, "ACTB"):
        assert texts(reference.select([name])) == [body[100:1500]]
    assert texts(reference.select(["GAPDH"])) == [other]
    assert [each.rna_class for each in reference.transcripts("ACTB")] == ["mRNA", "mRNA"]
    with pytest.raises(InputError, match=r"GAPHD \(did you mean GAPDH\?\), x0, x1, x2, x3 and 2,996 more"):
        reference.select(["ACTB", "GAPHD", *(f"x{n}" for n in range(3000))])
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(reference.select, [["ACTB"]] * 40)) == {whole}


def test_copies_are_one_gene_but_strangers_of_one_name_are_ambiguous(reference_of, dna):
    copied = dna(900)
    reference = reference_of(
        {gencode(1, "CD99"): copied, gencode(2, "CD99"): mutated(copied, 0.01)}
        | {gencode(n, symbol): dna(400) for n, symbol in enumerate(["Y_RNA", "Y_RNA", "Dl", "dl"], 3)}
    )
    assert reference.select(["cd99"]) == reference.select(["ENSG2"])
    assert [reference.select([name]).genes for name in ("Dl", "dl", "ENSG4")] == [
        ("Dl",),
        ("dl",),
        ("ENSG4",),
    ]
    for name, candidates in ("Y_RNA", "ENSG3, ENSG4"), ("DL", "Dl, dl"):
        with pytest.raises(InputError, match=f"names 2 genes.*{candidates}"):
            reference.select([name])


def test_a_target_past_the_limit_is_refused(reference_of, dna, monkeypatch):
    reference = reference_of({"a gene=A": dna(600), "b gene=B": dna(600)})
    monkeypatch.setattr(target_files, "MAX_TARGET_BASES", 1000)
    for names in ["A", "B"], ["a", "b"]:
        with pytest.raises(InputError, match="1,200 bases, and the limit is 1,000"):
            reference.select(names)


def test_a_class_is_whole_or_refused(reference_of, dna):
    records = {
        gencode(1, "RNA5S1", "rRNA"): dna(120),
        gencode(2, "MT-CO1"): dna(900),
        gencode(3, "HBD"): dna(600),
    }
    lacking = reference_of(records)
    for name, message in [
        ("rrna", "such as 5S, but no 18S or 28S"),
        ("mtRNA", "no mitochondrial rRNA"),
        ("globin", "no adult globin"),
        ("coding", "cannot be matched"),
    ]:
        with pytest.raises(InputError, match=message):
            lacking.select_class(name)
    with pytest.raises(InputError, match="no 28S"):
        reference_of(records, {"18S": dna(1869)}).select_class("rRNA")
    added = {
        "x class=rRNA": dna(13_000),
        gencode(4, "MT-RNR2", "Mt_rRNA"): dna(900),
        gencode(5, "HBB"): dna(600),
    }
    whole = reference_of(records, added)
    assert [whole.select_class(name).genes for name in ("rRNA", "MTRNA", "globin")] == [
        ("RNA5S1", "x"),
        ("MT-CO1", "MT-RNR2"),
        ("HBB",),
    ]


def test_human_mtdna_gives_both_strands_and_its_genes(reference_of, dna):
    mtdna = dna(16_569)
    light = mtdna[::-1].translate(str.maketrans("ACGT", "TGCA"))
    reference = reference_of({"chrM gene=chrM class=mtDNA": mtdna})
    target = reference.select_class("mtRNA")
    assert texts(target) == sorted([mtdna, light]) == texts(parse_fasta_target(f">chrM\n{mtdna}", "a.fa"))
    assert {3229, 16_569 - 14_148} < {end for each in target for end in each.ends}
    assert texts(reference.select(["mt-co1"])) == [mtdna[5903:7445]]
    assert not reference.similar_genes(target) and not reference.similar_genes(reference.select(["MT-CO1"]))
    assert {each.rna_class for each in reference.transcripts()} == {"mt_mRNA", "mt_rRNA"}


@pytest.mark.parametrize("in_small_steps", [False, True])
def test_similar_genes_are_weighed_by_where_their_reads_start(in_small_steps, reference_of, dna, monkeypatch):
    if in_small_steps:
        for limit in "BATCH_BASES", "BATCH_HITS", "STEP_HITS", "STEP_BYTES":
            monkeypatch.setattr(similarity, limit, 4000 if limit == "STEP_BYTES" else 7)
    target, second = dna(1500), dna(800)
    reference = reference_of(
        {
            "target": target,
            "second": second,
            "pseudogene": mutated(target[:700] + target[703:], 0.08),
            "read_through": dna(3000) + second[-400:],
            "shares_5prime": target[:900] + dna(900),
            "shares_little": dna(4000) + target[:90] + dna(4000),
            "distant": mutated(target, 0.35),
            "antisense": target[::-1].translate(str.maketrans("ACGT", "TGCA")),
        }
    )
    similar = reference.similar_genes(reference.select(["target", "second"]))
    assert [(each.gene, each.target_gene) for each in similar] == [
        ("pseudogene", "target"),
        ("read_through", "second"),
        ("shares_5prime", "target"),
    ]
    assert [each.share for each in similar] == pytest.approx([1, 0.55, 0.31], abs=0.05)
    assert not reference.similar_genes(parse_fasta_target(f">foreign\n{dna(900)}", "a.fa"))
    assert not reference.similar_genes(SequenceSet())


def test_repeats_are_masked_but_what_pseudogenes_share_is_not(reference_of, dna):
    repeat, unique, small = dna(300), dna(1000), dna(110)
    reference = reference_of(
        {gencode(1, "HOST"): unique[:500] + repeat + unique[500:]}
        | {gencode(n, f"G{n}"): dna(500) + mutated(repeat, 0.08, n) for n in range(100, 300)}
        | {gencode(n, f"HOSTP{n}", "processed_pseudogene"): mutated(unique, 0.01, n) for n in range(300, 360)}
        | {gencode(n, f"RNU6-{n}", "snRNA"): small for n in range(400, 460)}
    )
    [host] = target = reference.select(["HOST"])
    assert host.repeats[520:780].all() and not host.repeats[:450].any() and not host.repeats[850:].any()
    assert {each.gene for each in reference.similar_genes(target)} == {f"HOSTP{n}" for n in range(300, 360)}
    assert not any(each.repeats.any() for each in reference.select(["RNU6-400"]))
    assert reference.mask_repeats(parse_fasta_target(f">HOST\n{decode(host.bases)}", "a.fa")) == target


def test_plain_ids(reference_of, dna):
    reference = reference_of({"M": dna(669), "U13369.1 a description": dna(300)})
    assert [each.gene for each in reference.select(["m", "u13369"])] == ["M", "U13369.1"]
