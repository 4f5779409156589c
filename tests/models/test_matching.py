from dataclasses import replace
from uuid import UUID

import numpy as np
import pytest

from riser_models.bundle import default_bundle
from riser_models.errors import InputError
from riser_models.inference.calling import Call
from riser_models.inference.matching import search
from riser_models.inference.matching.index import TargetIndex
from riser_models.inference.targets import CONTROL_RULE
from riser_models.kits import RNA002, RNA004
from riser_models.labelling.holdout import part_of
from riser_models.labels import read_labels
from riser_models.playback import BATCH_READS, Player, feed
from riser_models.reference.index import open_reference
from riser_models.reference.targets import split_names
from riser_models.sequences import NamedSequence, SequenceSet, decode, encode
from riser_models.signal_files import SignalRead, pod5_writer, read_signals
from riser_models.synthesis.events import events_of
from riser_models.synthesis.library import signals_of
from riser_models.synthesis.pore import Pore
from riser_models.synthesis.transcriptome import Transcriptome, transcript_of
from riser_tools.cli import main

RNG = np.random.default_rng(5)
GENES = {f"G{number}": RNG.integers(4, size=900).astype(np.uint8) for number in range(8)}
TARGET = ["G0", "G1", "G2", "G3"]


def sequences(names, genes=GENES):
    return SequenceSet(NamedSequence(name, genes[name]) for name in names)


def reads_of(genes, kit, count, seed=0):
    """Synthetic reads from the genes' 3' ends. Each id starts with its gene's name."""
    rng, names = np.random.default_rng(seed), list(genes)
    pool = Transcriptome.of(
        transcript_of(genes[name][::-1].copy(), index, 1, inside_share=0) for index, name in enumerate(names)
    )
    molecules = pool.draw(rng, count, 900)
    signals = signals_of(events_of(Pore.of(kit), molecules, rng, None), rng)
    return [
        SignalRead(
            f"{names[gene]}-{row}", 1, 0, kit, kit.sample_rate_hz, 0, 0.125, (8 * pa).astype(np.int16), True
        )
        for row, (gene, pa) in enumerate(zip(molecules.class_indices, signals, strict=True))
    ]


def gene_of(read):
    return read.read_id.split("-")[0]


def play(reads, index, chunk_seconds=0.4, classes=(), **options):
    bundle = default_bundle(reads[0].kit)
    return Player(bundle, chunk_seconds, **options).play(reads, bundle.target(classes, sequences=index).rule)


def share(calls, call):
    return np.mean([each.call == call for each in calls])


@pytest.fixture(scope="module")
def reads():
    return {kit: reads_of(GENES, kit, 200) for kit in (RNA002, RNA004)}


@pytest.mark.parametrize("kit", [RNA002, RNA004], ids=lambda kit: kit.name)
def test_reads_match_their_own_gene_and_no_other(reads, kit):
    calls = play(reads[kit], TargetIndex(sequences(TARGET)))
    inside, outside = (
        [call for call in calls if (gene_of(call) in TARGET) == side] for side in (True, False)
    )
    assert share(inside, Call.ON_TARGET) > 0.85
    assert share(inside, Call.OFF_TARGET) < 0.04
    assert share(outside, Call.ON_TARGET) == 0
    assert share(outside, Call.OFF_TARGET) > 0.7
    assert all(call.gene == (gene_of(call) if call.call == Call.ON_TARGET else "") for call in calls)
    assert all((call.probability > 0.5) == (call.call == Call.ON_TARGET) for call in calls if call.call)


@pytest.mark.parametrize("classes", [(), ("mtRNA",)], ids=["alone", "with a class"])
def test_calls_do_not_depend_on_chunks_or_on_other_reads(reads, classes):
    bundle = default_bundle(RNA004)
    rule = bundle.target(classes, sequences=TargetIndex(sequences(TARGET))).rule

    def calls(some, chunk_samples, slot_count):
        caller = bundle.open_caller(slot_count, 10**9)
        bundle.enable_matching(caller)
        caller.set_rule(np.arange(slot_count), rule)
        return {each.read_id: each.call for each in feed(caller, some, chunk_samples, whole_chunks=False)}

    some = reads[RNA004][:60]
    expected = calls(some, 10**6, 60)
    assert len(set(expected.values())) >= 2
    for chunk_samples, slot_count in (97, 60), (1600, 7), (4001, 33):
        assert calls(some[::-1], chunk_samples, slot_count) == expected


def distortions(read, other_kit):
    middle = np.median(read.adc)
    yield replace(read, adc=read.adc[::-1].copy())
    yield replace(read, scale=read.scale * 1.6)
    yield replace(read, scale=read.scale * 0.6)
    yield replace(read, adc=(2 * middle - read.adc).astype(np.int16))
    yield replace(read, kit=other_kit, sample_rate_hz=other_kit.sample_rate_hz)


def false_match_share(reads, index):
    other_kit = RNA002 if reads[0].kit == RNA004 else RNA004
    batches = zip(*(distortions(read, other_kit) for read in reads), strict=True)
    return share([call for batch in batches for call in play(batch, index, 1.0)], Call.ON_TARGET)


def test_signal_that_the_network_does_not_suit_matches_no_other_gene(reads):
    unrelated = {f"U{number}": RNG.integers(4, size=2000).astype(np.uint8) for number in range(100)}
    assert false_match_share(reads[RNA004], TargetIndex(sequences(unrelated, unrelated))) <= 0.001


def test_real_reads_match_neither_shuffled_targets_nor_others_when_distorted(data_dir):
    labels = read_labels(data_dir / "reads/hela_rna002.labels.tsv")
    hela = [
        read
        for read in read_signals([data_dir / "reads/hela_rna002.pod5"])
        if part_of(read.read_id) == "test"
    ]
    text = (data_dir / "references/ecoli_rrna.fa").read_text()
    ecoli = [encode("".join(record.split("\n")[1:])) for record in text.split(">")[1:]]
    foreign = SequenceSet(NamedSequence("ecoli", bases) for bases in ecoli)
    own = list(read_signals([data_dir / "reads/barcoded_ecoli_rna002"]))
    assert share(play(own, TargetIndex(foreign)), Call.ON_TARGET) >= 0.85

    shuffled = SequenceSet(NamedSequence("shuffled", RNG.permutation(bases)) for bases in ecoli * 40)
    assert share(play(own + hela, TargetIndex(shuffled), 1.0), Call.ON_TARGET) <= 0.001
    labelled = [read for read in hela if read.read_id in labels][:200]
    assert false_match_share(labelled, TargetIndex(foreign | shuffled)) <= 0.001


def test_a_shared_repeat_neither_matches_nor_lets_a_read_be_called_off_target():
    repeat = RNG.integers(4, size=400).astype(np.uint8)
    genes = {"other": np.append(GENES["G5"], repeat)}
    target = np.concatenate([GENES["G0"], repeat, GENES["G1"]])
    mask = np.repeat([False, True, False], [900, 400, 900])
    others = reads_of(genes, RNA004, 40)
    assert (
        share(play(others, TargetIndex(SequenceSet([NamedSequence("target", target)]))), Call.ON_TARGET) > 0.8
    )
    calls = play(others, TargetIndex(SequenceSet([NamedSequence("target", target, repeats=mask)])))
    assert share(calls, Call.UNDECIDED) > 0.9
    assert share(calls, Call.ON_TARGET) == 0


@pytest.mark.parametrize("sequence", ["ACGT" * 200, "A" * 300 + "CA" * 200, "ACGTTGCAAT", "N" * 500])
def test_a_target_that_no_read_could_match_is_refused(sequence):
    useless = SequenceSet([NamedSequence("useless", encode(sequence))])
    with pytest.raises(InputError, match="no read can match useless"):
        TargetIndex(useless)
    assert TargetIndex(useless | sequences(["G0"])).unmatchable_genes == ("useless",)


def test_following_longer_shows_late_matches_and_changes_no_call():
    # These reads begin with 320 bases that the target lacks.
    longer = {"G0": np.append(GENES["G0"], GENES["G7"][:320])}
    some, bundle = reads_of(longer, RNA004, 40), default_bundle(RNA004)
    usual = bundle.target([], sequences=TargetIndex(sequences(TARGET))).rule
    patient = replace(usual, follow_longer=True)
    caller = bundle.open_caller(BATCH_READS, 10**9)
    bundle.enable_matching(caller)
    caller.set_rule(np.arange(BATCH_READS), CONTROL_RULE, also=[usual, patient])
    assert share(feed(caller, some, 1600, whole_chunks=True), Call.UNDECIDED) == 1
    usual, patient = caller.verdicts(usual), caller.verdicts(patient)
    assert (usual.call == patient.call).all()
    assert (usual.decided_at_sample == patient.decided_at_sample).all()
    assert not usual.late_match.any()
    assert patient.late_match.sum() >= 20
    assert (patient.call[patient.late_match] == Call.OFF_TARGET).all()
    assert share(play(some, TargetIndex(sequences(TARGET)), full_window=True), Call.ON_TARGET) > 0.7


def test_the_score_is_the_sum_over_all_alignments_when_nothing_is_pruned():
    """The frames spell 10 wrong bases and then 20 of the target, with a pause after each."""
    index = TargetIndex(sequences(["G0"]))
    bases = GENES["G0"][::-1][90:120].copy()
    bases[:10] ^= 1
    frames = np.full((2 * len(bases), 64, 5), 0.0001, np.float32)
    frames[1::2, :, 4] = 0.9996
    frames[::2][np.arange(len(bases)), :, bases] = 0.9996
    state = search.new_search_state(1)
    search.search(index.tables, state, np.array([0]), frames, np.array([0]), np.array([len(frames)]), False)
    # A seed of 9 bases ends at each base from the 9th on, and each adds a path that starts at 1 / positions.
    expected = np.log(sum(4.0**length for length in range(9, 21)) / len(index.tables.hits))
    assert state.progress["peak_score"][0] == pytest.approx(expected, abs=0.05)
    assert index.gene_at(state.progress["best_position"][0]) == ("G0", True)


@pytest.fixture(scope="module")
def reference_file(tmp_path_factory):
    classes = dict.fromkeys(GENES, "mRNA") | {"G0": "ncRNA", "G1": "globin"}
    path = tmp_path_factory.mktemp("reference") / "genes.fa"
    known = [name for name in GENES if name != "G7"]
    path.write_text(
        "".join(f">t{name} gene={name} class={classes[name]}\n{decode(GENES[name])}\n" for name in known)
    )
    return path


def test_names_are_sorted_into_classes_and_sequences(reference_file):
    reference = open_reference([reference_file])
    rna002, rna004 = (default_bundle(kit).manifest for kit in (RNA002, RNA004))
    parts = split_names(rna002, ["MTrna", "g3", "globin"], reference)
    assert (parts.classes, parts.sequences.genes, parts.matched_classes) == (
        ("mtRNA",),
        ("G1", "G3"),
        ("globin",),
    )
    with pytest.raises(InputError, match="mtRNA cannot be matched by sequence"):
        split_names(rna004, ["mtRNA"], reference)
    with pytest.raises(InputError, match=r"G33 \(did you mean G3"):
        split_names(rna002, ["G33"], reference)
    with pytest.raises(InputError, match=r"unknown class 'G3'.*give a reference"):
        split_names(rna002, ["G3"], None)


def test_with_a_reference_only_a_match_to_another_class_is_off_target_for_ncrna(reads, reference_file):
    parts = split_names(default_bundle(RNA004).manifest, ["ncRNA"], open_reference([reference_file]))
    calls = play(reads[RNA004], TargetIndex(parts.sequences, parts.others))
    assert share([call for call in calls if gene_of(call) == "G0"], Call.ON_TARGET) > 0.8
    assert (
        share([call for call in calls if gene_of(call) == "G7"], Call.UNDECIDED) == 1
    )  # Not in the reference.
    assert share([call for call in calls if gene_of(call) not in ("G0", "G7")], Call.OFF_TARGET) > 0.85


def test_a_gene_of_the_target_is_never_indexed_among_the_others():
    index = TargetIndex(sequences(TARGET), sequences(GENES))
    indexed = {index.gene_at(position) for position in index.tables.hits.tolist()}
    assert indexed == {(gene, gene in TARGET) for gene in GENES}


def test_classify_takes_names_a_list_and_fasta_alike(reads, reference_file, tmp_path):
    pod5_writer.write(
        tmp_path / "reads.pod5",
        [replace(read, read_id=str(UUID(int=row + 1))) for row, read in enumerate(reads[RNA004][:40])],
    )
    (tmp_path / "genes.csv").write_text("My panel\r\n\r\ngene;note\r\ng2;x\r\nG3;y\r\n")
    (tmp_path / "two.fa").write_text("".join(f">{name}\n{decode(GENES[name])}\n" for name in ("G2", "G3")))
    tables = []
    for target in (
        f"--reference {reference_file} --target G2 tg3",
        f"--reference {reference_file} --genes {tmp_path}/genes.csv",
        f"--fasta {tmp_path}/two.fa",
    ):
        assert main(f"classify {tmp_path}/reads.pod5 {target} -o {tmp_path}/calls.tsv".split()) == 0
        tables.append([line.split("\t") for line in (tmp_path / "calls.tsv").read_text().splitlines()])
    assert tables[0] == tables[1] == tables[2]
    assert tables[0][0][-1] == "gene"
    assert {row[-1] for row in tables[0][1:]} == {"", "G2", "G3"}
