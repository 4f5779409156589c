"""Class and barcode together, chunk by chunk. Each read's signal spells out what the models are to say."""

import time
from collections import Counter
from itertools import count, product

import numpy as np
import pytest

from riser_models.bundle import Bundle
from riser_models.inference.step import Evidence, Model
from riser_models.kits import RNA002
from riser_models.published.example import OFFSET, SCALE, example_read
from riserd.decisions import Answer
from riserd.loop.decider import Decider
from riserd.loop.exchange import Chunk, ChunkBatch
from riserd.run_info import AcquisitionInfo, ChannelCalibration
from tests.live.checks import journal_rows

SILENT, DOUBTFUL, BROKEN = -1, -2, -3
BARCODES = {"bc_1": 0, "bc_2": 1, "bc_3": 2, "bc_4": 3, "none": 4, "doubt": DOUBTFUL}
CHANNELS = 12


class Oracle(Model):
    """A chunk is two samples: the leaf that the class model says, and that of the barcode model."""

    def __init__(self, manifest, slot_count):
        super().__init__(slot_count)
        self.sample, self.leaf_count = int(manifest.task == "barcode"), len(manifest.classes)

    def step(self, slots, chunks):
        said = np.array([chunk[self.sample] for chunk in chunks])
        if (said == BROKEN).any():
            raise RuntimeError("broken")
        slots, said = slots[said != SILENT], said[said != SILENT]
        self.exhausted[slots] = self.sample
        sure = np.eye(self.leaf_count, dtype=np.float32)[said]
        return Evidence(
            slots, slots, np.where(said[:, None] == DOUBTFUL, np.float32(1 / self.leaf_count), sure)
        )


class Pores:
    """Plays the stream, and confirms each ejection unless told to fail it."""

    acquisition = AcquisitionInfo("a", 100, 20)
    calibration = ChannelCalibration(np.zeros(CHANNELS, np.float32), np.ones(CHANNELS, np.float32))
    joined_at_sample, answer = 0, Answer.SUCCESS

    def __init__(self, lab):
        self.lab, self.starts, self.now, self.ejected = lab, count(100, 100), 0, []
        self.leaves = lab.run.plan.groups[0].bundle.manifest.classes
        self.connect()

    def connect(self):
        self.decider = Decider(self, self.lab.run, self.lab.settings)

    def sequencing(self):
        return True

    def present_sample(self):
        return self.now

    def send(self, actions):
        self.ejected += [ejection.read_id for ejection in actions.ejections]

    def play(self, *reads):
        """Reads on the first channels, as chunks of one size. Returns the chunk that ejected each, or 0."""
        start = self.now = next(self.starts)
        ejected_at = {}
        for number in range(max(map(len, reads))):
            chunks = [
                Chunk(
                    slot,
                    f"{start}-{slot}",
                    start,
                    start + len(read[0]) * number,
                    True,
                    np.int16(read[number]),
                )
                for slot, read in enumerate(reads)
            ]
            self.decider.decide(ChunkBatch(time.monotonic(), chunks))
            assert not ejected_at.keys() & self.ejected
            ejected_at |= dict.fromkeys(self.ejected, number + 1)
            answers, self.ejected = [(read_id, self.answer) for read_id in self.ejected], []
            self.decider.decide(ChunkBatch(time.monotonic(), answers=answers))
        return [ejected_at.get(f"{start}-{slot}", 0) for slot in range(len(reads))]

    def read(self, leaf, barcode, class_at=2, barcode_at=1):
        said = DOUBTFUL if leaf == "doubt" else self.leaves.index(leaf)
        return [
            (said if chunk >= class_at else SILENT, BARCODES[barcode] if chunk == barcode_at else SILENT)
            for chunk in (1, 2, 3)
        ]

    def pour(self, shares, reads, random, channels=CHANNELS):
        """Returns the kept reads of each barcode."""
        kept = Counter()
        for barcodes in random.choice(4, (reads // channels, channels), p=np.divide(shares, sum(shares))):
            ejected = self.play(*([(0, barcode)] for barcode in barcodes))
            kept.update(barcodes[np.logical_not(ejected)].tolist())
        return np.array([kept[barcode] for barcode in range(4)])

    def rows(self):
        self.decider.finish()
        self.lab.end()
        return journal_rows(self.lab.folder)


@pytest.fixture
def pores(lab, monkeypatch):
    monkeypatch.setattr(Bundle, "open_model", lambda bundle, slots, runtime: Oracle(bundle.manifest, slots))
    lab.start("scripted")
    return Pores(lab)


# For each barcode: whether it is ejected as such, or else which classes of it are.
@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("coding --barcodes bc_1,BC_3", {"bc_1": "ncRNA", "bc_2": True, "bc_3": "ncRNA", "bc_4": True}),
        ("--barcodes bc_1", {"bc_2": True, "bc_3": True, "bc_4": True}),
        ("--barcodes bc_1 --mode deplete", {"bc_1": True}),
        ("coding --barcodes bc_2 --mode deplete", {"bc_2": "mRNA"}),
        ("--for bc_1=coding --for bc_2=noncoding", {"bc_1": "ncRNA", "bc_2": "mRNA"}),
        (
            "coding --for bc_1=none --for bc_2=deplete:coding",
            {"bc_2": "mRNA", "bc_3": "ncRNA", "bc_4": "ncRNA"},
        ),
        (
            "noncoding --barcodes bc_1 --for bc_2=coding",
            {"bc_1": "mRNA", "bc_2": "ncRNA", "bc_3": True, "bc_4": True},
        ),
    ],
)
def test_a_read_is_ejected_just_when_it_is_known_to_be_unwanted(pores, riserctl, command, unwanted):
    riserctl(f"set-target {command} --channels 1-11")
    cases = list(product(("mRNA", "ncRNA", "doubt"), BARCODES, (1, 2, 3), (1, 2, 9)))
    np.random.default_rng(0).shuffle(cases)  # Each channel meets one target after another.
    for first in range(0, len(cases), 9):
        expected = []
        for leaf, barcode, class_at, barcode_at in cases[first : first + 9]:
            rule = unwanted.get(barcode) if barcode_at <= 3 else None
            expected.append(barcode_at if rule is True else max(class_at, barcode_at) if rule == leaf else 0)
        assert pores.play(*(pores.read(*case) for case in cases[first : first + 9])) == expected


def test_every_channel_gets_a_barcode_call_and_a_class_alone_never_waits_for_one(pores, riserctl):
    riserctl("set-target --barcodes bc_1 --channels 1-2")
    riserctl("set-target coding --channels 3")
    reads = [("mRNA", "bc_2"), ("mRNA", "doubt"), ("ncRNA", "bc_2", 1, 3), ("mRNA", "bc_4", 1, 3)]
    assert pores.play(*(pores.read(*read) for read in reads)) == [1, 0, 1, 0]
    rows = sorted(pores.rows(), key=lambda row: row["channel"])
    assert [(row["barcode"], row["leaf"], row["reason"]) for row in rows] == [
        ("bc_2", "", "unwanted_barcode"),
        ("unclassified", "mRNA", "unclassified"),
        ("unclassified", "ncRNA", "unwanted"),
        ("bc_4", "mRNA", "control"),
    ]
    assert (rows[3]["barcode_model"], rows[3]["barcode_probability"]) == ("synthetic4-rna002", 1)


@pytest.mark.parametrize(
    ("command", "chunks", "outcome"),
    [
        ("pause", [(0, 1)], ("would_eject", "paused")),
        ("dry-run on", [(0, 1)], ("would_eject", "unwanted_barcode")),
        ("show", [(0, BROKEN), (0, 1)], ("keep", "model_error")),
        ("show", [(BROKEN, 1)], ("keep", "model_error")),
        ("show", [(SILENT, SILENT)] * 10 + [(0, 1)], ("keep", "too_old")),
        ("show", [(0, SILENT)] * 10 + [(0, 1)], ("keep", "unclassified")),
    ],
)
def test_an_unwanted_barcode_is_kept_in_doubt(pores, riserctl, command, chunks, outcome):
    riserctl("set-target --barcodes bc_1")
    riserctl(command)
    assert pores.play(chunks) == [0]
    assert [(row["action"], row["reason"]) for row in pores.rows()] == [outcome]


def test_an_imported_deeplexicon_model_serves_a_real_device(lab, riserctl):
    from riser_models.published.deeplexicon.importer import import_network
    from riser_models.published.deeplexicon.networks import resnet_v2

    network = resnet_v2(20, 4, 32)
    network.layers[-1][-1].bias.data[1] = 1000  # It calls bc_2, whatever its other weights say.
    import_network(network, "random", lab.models / "imported")
    lab.start("real", simulated=False, synthetic=False)
    riserctl("set-target --barcodes bc_1 --channels 1", refused="no evidence from real reads for bc_1")
    riserctl("set-target --barcodes bc_1 --channels 1 --accept-unvalidated")
    riserctl("set-target --barcodes bc_2 --channels 2 --accept-unvalidated")
    pores, adc = Pores(lab), example_read()
    pores.acquisition = AcquisitionInfo("a", RNA002.sample_rate_hz, len(adc))
    pores.calibration = ChannelCalibration(*np.full((CHANNELS, 2), (OFFSET, SCALE), np.float32).T)
    pores.connect()
    chunks = adc[: len(adc) // 1000 * 1000].reshape(-1, 1000)
    assert np.sign(pores.play(chunks, chunks, chunks)).tolist() == [1, 0, 0]
    assert [(row["barcode"], row["barcode_model"]) for row in pores.rows()] == [("bc_2", "imported")] * 3


@pytest.mark.parametrize(
    "commands", [["reject-all --yes"], ["set-target --barcodes bc_1", "set-target none --after 5m"]]
)
def test_ejecting_stops_on_time_even_if_the_next_policy_is_late(lab, pores, riserctl, monkeypatch, commands):
    for command in commands:
        riserctl(command)
    assert pores.play([(SILENT, 1)]) == [1]
    monkeypatch.setattr(time, "time", lambda clock=time.time: clock() + 301)
    assert pores.play([(SILENT, 1)]) == [0]


def test_a_skewed_pool_is_evened_out_across_a_restart(lab, pores, riserctl):
    riserctl("balance --warm-up 240")
    random, pool = np.random.default_rng(0), (70, 20, 7, 3)
    kept = pores.pour(pool, 240, random)
    assert kept.sum() >= 240 - CHANNELS
    lab.restart()
    lab.start("scripted")
    pores.connect()
    kept += pores.pour(pool, 7200, random)
    assert kept.max() <= 1.1 * kept.min()
    assert kept[3] == sum(row["barcode"] == "bc_4" for row in pores.rows())


@pytest.mark.parametrize(
    ("command", "pool", "expected"),
    [
        ("balance", (50, 30, 19.5, 0.5), (585, 585, 585, 15)),  # The last is only wrong calls.
        ("balance bc_1=1 bc_2=3", (40, 30, 30, 0), (300, 900, 900, 0)),
        ("balance bc_1=50 bc_2=50 bc_3=1 --warm-up 0", (1, 1, 1, 0), (1000, 1000, 22, 0)),
        ("balance bc_1 bc_2 --quota bc_2=200 --warm-up 0", (80, 20, 0, 0), (1800, 200, 0, 0)),
        ("balance --barcodes bc_1,bc_2", (40, 20, 40, 0), (600, 600, 0, 0)),
    ],
)
def test_shares_are_followed_and_no_barcode_starves_the_rest(pores, riserctl, command, pool, expected):
    riserctl(command)
    kept = pores.pour(pool, 3000, np.random.default_rng(1))
    assert kept == pytest.approx(expected, rel=0.12, abs=10)


def test_a_barcode_that_stops_coming_stops_setting_the_pace(lab, pores, riserctl):
    riserctl("balance bc_1 bc_2")
    random = np.random.default_rng(2)
    pores.pour((95, 5, 0, 0), 1200, random)
    pores.pour((1, 0, 0, 0), 1800, random)
    assert pores.pour((1, 0, 0, 0), 1200, random)[0] == 1200
    pores.rows()
    assert "without bc_2" in str(journal_rows(lab.folder, "events"))


def test_a_quota_is_exact_and_counts_the_reads_that_are_really_kept(pores, riserctl):
    riserctl("balance --quota 20 --quota bc_2=5 --classes coding")
    assert pores.play(*[pores.read("ncRNA", "bc_1")] * 12) == [2] * 12
    pores.answer = Answer.READ_FINISHED
    pores.play(*[pores.read("ncRNA", "bc_1")] * 3)
    pores.answer = Answer.SUCCESS
    assert pores.play(*[pores.read("mRNA", "bc_1")] * 12) == [0] * 12
    staggered = [pores.read("mRNA", "bc_1", class_at=3, barcode_at=1 + number // 4) for number in range(8)]
    assert pores.play(*staggered) == [0] * 5 + [2] * 3
    assert pores.pour((1, 1, 1, 0), 240, np.random.default_rng(0)).tolist() == [0, 5, 20, 0]
