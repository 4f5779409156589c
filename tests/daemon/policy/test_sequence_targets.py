"""Genes and files as targets, from the command line to the plan."""

import gzip
import shutil
import threading

import numpy as np
import pytest

from riser_models.bundle import load_bundle
from riser_models.kits import RNA002, RNA004
from riser_models.reference.index import open_reference
from riser_models.sequences import decode
from riser_tools.cli import main as riser
from riserctl import Refused
from riserd.api.control import answers, service
from riserd.policy import matching, reference
from riserd.run_info import PositionInfo

random = np.random.default_rng(1)
GENES = {
    name: decode(random.integers(4, size=900, dtype=np.uint8)) for name in ("ACTB", "HBB", "MALAT1", "NEW")
}
GENES |= {f"G{number}": decode(random.integers(4, size=3000, dtype=np.uint8)) for number in range(200)}
GENES["ACTG1"] = GENES["NEW"][:300] + GENES["ACTB"][300:]
MTDNA = decode(random.integers(4, size=12_000, dtype=np.uint8))
MANY = [name for name in GENES if name[0] == "G"]
DEPLETE = "--mode deplete"


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    """A reference without rRNA, and its index."""
    fasta, classes = tmp_path_factory.mktemp("reference") / "made.fa", {"HBB": "globin", "MALAT1": "ncRNA"}
    records = (
        f">t{name} gene={name} class={classes.get(name, 'mRNA')}\n{GENES[name]}\n"
        for name in GENES
        if name != "NEW"
    )
    fasta.write_text("".join(records) + f">chrM\n{MTDNA}\n")
    open_reference([fasta], fasta.parent / "index")
    return fasta


@pytest.fixture
def lab(lab, indexed, monkeypatch):
    """With the reference, on a real RNA004 position."""
    shutil.copytree(indexed.parent / "index", lab.folder / "reference")
    monkeypatch.chdir(lab.folder)
    # A stand-in for the measurement, which the tests under tests/live make.
    monkeypatch.setattr(
        matching, "_seconds_per_read", lambda _, rule: 2e-4 * np.log(rule.sequences.total_bases)
    )
    lab.restart(reference=(indexed,))
    lab.start("real", RNA004, simulated=False, synthetic=False)
    return lab


def genes(lab, channel=1):
    return set(lab.run.plan.groups[lab.run.plan.group_of_slot[channel - 1]].treatments[0].genes)


def test_genes_and_unvalidated_classes_are_matched_with_no_flag(lab, riserctl):
    answer = riserctl(f"set-target globin MTRNA actb {DEPLETE}")
    assert "will eject the reads that match ACTB, HBB, chrM" in answer
    assert "95% of their reads" in answer
    assert "ACTG1 (like ACTB" in answer
    assert "waiting" not in answer
    assert lab.targets()[0] == "deplete globin+mtRNA+ACTB"
    revision = lab.run.revision.number
    riserctl(f"set-target ACTBB {DEPLETE}", refused="did you mean ACTB")
    riserctl(f"set-target rRNA {DEPLETE}", refused="made.fa has no 18S or 28S rRNA")
    riserctl("set-target ACTB G1", refused="say --mode deplete")
    riserctl("split mod2 ACTB none", refused="say --mode deplete")
    assert lab.run.revision.number == revision
    assert "waiting for this run to show that matching works" in riserctl("set-target G1,G2 --mode enrich")


def test_a_class_that_is_matched_is_left_out_of_the_class_model_s_figures(lab):
    lab.start("old kit", RNA002, simulated=False)
    depleting = lab.client.set_target("mtRNA", "globin", "ACTB", mode="deplete")
    assert ["match ACTB, HBB" in effect for effect in depleting.effects] == [True, False]
    assert "% of mt_rRNA" in depleting.effects[1]
    assert {"mRNA", "globin"} & {loss.leaf for loss in depleting.expected_losses} == {"mRNA"}
    enriching = lab.client.set_target("mtRNA", "globin", mode="enrich").effects[0]
    assert "% of mRNA" in enriching and "of globin" not in enriching


def test_lncrna_goes_by_the_whole_reference_and_even_its_matches_wait_for_the_organism(lab, riserctl):
    manifest = load_bundle("human-rna004").manifest
    lab.add_model("named", "human-rna004", targets=manifest.targets | {"lncRNA": ("ncRNA",)})
    answer = riserctl("set-target LNCRNA --model named")
    assert "a gene of the reference other than the 1 genes of the target: typically" in answer
    assert "expected organism" in answer
    plan, first = lab.run.plan, np.zeros(1, int)
    for open_gates, waits in ((frozenset(), True), (plan.groups[1].gates, False)):
        assert plan.waiting(open_gates, first, first, matched=np.ones(1, bool)) == waits


def test_a_target_set_before_the_run_goes_by_sequence_only_where_the_kit_needs_it(lab, riserctl):
    lab.policies.set_positions([PositionInfo("P", 1, simulated=False)])
    for kit, matched in ((RNA004, {"HBB", "chrM"}), (RNA002, {"HBB"})):
        lab.end()
        assert "refuse" not in riserctl(f"set-target globin mtRNA {DEPLETE}")
        lab.start(kit.name, kit, simulated=False)
        assert genes(lab) == matched


def test_files_and_lists_outlast_the_file_the_reference_and_the_policy_store(lab, riserctl):
    (lab.folder / "list.csv").write_text(
        "My panel\r\nGene;TPM\r\n" + "".join(f"{one.lower()};1\r\n" for one in MANY)
    )
    (lab.folder / "new.fa.gz").write_bytes(gzip.compress(f">new\n{GENES['NEW']}\n".encode() * 400))
    riserctl("split mod3 enrich:@list.csv none none")
    riserctl(f"set-target globin --fasta new.fa.gz {DEPLETE} --channels mod3=1 --group own")
    lab.client.set_target(MANY[:50], mode="deplete", channels="mod3=2", duration=3600)
    riserctl("set-target ACTB --mode enrich --group own --after 1h")
    expected, saved = [genes(lab, channel) for channel in (1, 2, 3)], lab.client.show().toml
    assert expected == [{"HBB", "new"}, set(MANY[:50]), set(MANY)]
    for name in ("list.csv", "new.fa.gz", "policies.sqlite"):
        (lab.folder / name).unlink()
    lab.restart(reference=())
    lab.start("real", RNA004, simulated=False)
    assert [genes(lab, channel) for channel in (1, 2, 3)] == expected

    riserctl("set-target --group own --dry-run")
    riserctl("set-target none")
    riserctl("rollback")
    assert genes(lab) == expected[0]
    (lab.folder / "saved.toml").write_text(saved)
    riserctl("apply saved.toml")
    assert lab.client.show().toml.partition("format")[2] == saved.partition("format")[2]
    riserctl(f"set-target G1 {DEPLETE}", refused="to name genes, start riserd with the setting reference")
    riserctl(f"set-target mtRNA {DEPLETE}", refused="give riserd a reference that has mtRNA")


def test_a_policy_file_names_genes_and_files_beside_it(lab, riserctl, later):
    (folder := lab.folder / "plans").mkdir()
    (folder / "panel.txt").write_text("G1\nG2\n")
    (folder / "policy.toml").write_text(
        'format = 1\n[[group]]\nchannels = "all"\nclasses = "globin"\ngenes = ["G3"]\nmode = "deplete"\n'
        '[[step]]\nafter = "1h"\n[[step.group]]\nchannels = "all"\ngenes = "@panel.txt"\nmode = "enrich"\n'
    )
    riserctl("apply plans/policy.toml")
    assert genes(lab) == {"HBB", "G3"}
    later(2)
    assert genes(lab) == {"G1", "G2"}


def test_a_bed_file_selects_the_genes_of_an_annotation(lab, riserctl):
    (lab.folder / "regions.bed").write_text("chr1\t3500\t3600\n")
    riserctl(f"set-target --bed regions.bed {DEPLETE}", refused="needs a reference with a GTF")
    genome, annotation = lab.folder / "genome.fa", lab.folder / "genes.gtf"
    genome.write_text(f">1\n{GENES['G0']}{GENES['G1']}\n")
    annotation.write_text(
        "".join(
            f'1\tmade\texon\t{start}\t{start + 2000}\t.\t+\t.\tgene_id "{name}"; transcript_id "t{name}";\n'
            for name, start in (("left", 1), ("right", 3001))
        )
    )
    lab.restart(reference=(genome, annotation))
    lab.start("real", RNA004, simulated=False)
    riserctl(f"set-target --bed regions.bed {DEPLETE}")
    assert genes(lab) == {"right"}


def test_genes_go_with_barcodes(lab, riserctl):
    lab.start("synthetic", RNA004)
    riserctl("set-target --for bc_1=ACTB", refused="say --mode deplete")
    riserctl("set-target --for bc_1=deplete:ACTB --for bc_2=enrich:G1")
    group = lab.run.plan.groups[1]
    assert [one.genes for one in group.treatments[:3]] == [("ACTB",), ("G1",), ()]
    waiting = lab.run.plan.waiting(frozenset(), np.arange(3), np.arange(3), matched=np.zeros(3, bool))
    assert waiting.tolist() == [False, True, False]


def test_a_costly_target_is_refused_with_a_size_that_then_fits(lab, riserctl):
    lab.start("large", RNA004, channels=3000, simulated=False)
    with pytest.raises(Refused, match="would fit") as refusal:
        lab.client.set_target(MANY, mode="enrich")
    count = int(str(refusal.value).partition("bases (")[2].split()[0])
    assert 20 < count < 60
    lab.client.set_target(MANY[:count], mode="enrich")
    assert "the class model selects on its own" in riserctl("set-target ncRNA --accept-unvalidated")
    assert not genes(lab)
    assert "a gene of the reference other than" in riserctl("set-target ncRNA --channels 1-100")
    assert genes(lab) == {"MALAT1"}


def test_a_request_waits_for_the_reference_and_a_pause_does_not(lab, riserctl, monkeypatch, indexed):
    done = threading.Event()
    monkeypatch.setattr(
        reference, "open_reference", lambda *paths, **_: done.wait() and open_reference(*paths)
    )
    monkeypatch.setattr(service, "MAX_WAIT_SECONDS", 0.05)
    lab.restart(reference=(lab.folder / "late.fa",))
    lab.start("real", RNA004, simulated=False)
    riserctl(f"set-target ACTB {DEPLETE}", refused="has been indexing")
    riserctl("pause")
    done.set()
    monkeypatch.setattr(service, "MAX_WAIT_SECONDS", 20)
    riserctl(f"set-target ACTB {DEPLETE}", refused="cannot read")
    assert "late.fa" in lab.alarms()["reference"]

    shutil.copy(indexed, lab.folder / "late.fa")
    monkeypatch.setattr(answers, "SIMILAR_GENES_SECONDS", 0)
    done.clear()
    with lab.run.events.listening(lambda event: "ACTG1" in event.message and done.set()):
        monkeypatch.setattr(reference, "open_reference", lambda *paths, **_: open_reference(*paths))
        with lab.policies.reference._comparing:  # As if an earlier comparison were still going on.
            assert "still being looked for" in riserctl(f"set-target ACTB {DEPLETE}")
        assert done.wait(20)
    assert "reference" not in lab.alarms()


def test_a_failed_search_for_similar_genes_is_reported(lab, riserctl, monkeypatch):
    monkeypatch.setattr(answers, "SIMILAR_GENES_SECONDS", 20)
    monkeypatch.setattr(reference, "stored_sequences", lambda *_: (lab.folder / "gone").read_bytes())
    assert "the search for similar genes failed" in riserctl(f"set-target ACTB {DEPLETE}")


def test_a_bundle_of_sequences_depletes_with_no_evidence_and_enriches_behind_the_gate(lab, riserctl):
    (lab.folder / "new.fa").write_text(f">new\n{GENES['NEW']}\n")
    assert riser(["train", "--fasta", "spike=new.fa", "--kit", "RNA004", "-o", "models/ours"]) == 0
    answer = riserctl(f"set-target spike --model ours {DEPLETE}")
    assert not any(word in answer for word in ("waiting", "evidence", "organism"))
    assert "matching works" in riserctl("set-target spike --mode enrich")
    riserctl(f"set-target other {DEPLETE}", refused="enrich the classes of ours")
