"""Verdicts on control reads under rules of barcodes."""

from itertools import product

import numpy as np
import pytest

from riser_models.bundle import Bundle
from tests.daemon.policy.test_barcode_decisions import BARCODES, Oracle, Pores
from tests.live.checks import journal_rows

CHUNK_SAMPLES = 2


@pytest.fixture
def pores(lab, monkeypatch):
    monkeypatch.setattr(Bundle, "open_model", lambda bundle, slots, runtime: Oracle(bundle.manifest, slots))
    lab.start("scripted")
    return Pores(lab)


def verdicts(pores):
    pores.rows()
    return journal_rows(pores.lab.folder, "verdicts")


def test_a_control_read_would_be_ejected_just_when_its_twin_is(pores, riserctl):
    riserctl("set-target noncoding --barcodes bc_1 --for bc_2=coding --channels 1-6")
    cases, ejected_at = list(product(("mRNA", "ncRNA", "doubt"), BARCODES, (1, 3), (1, 2, 9))), {}
    for first in range(0, len(cases), 6):
        chunks = pores.play(*(pores.read(*case) for case in cases[first : first + 6] * 2))
        assert not any(chunks[6:])
        ejected_at |= {f"{pores.now}-{slot + 6}": CHUNK_SAMPLES * chunks[slot] for slot in range(6)}
    assert {
        row["read_id"]: row["samples"] * (row["action"] == "eject") for row in verdicts(pores)
    } == ejected_at
    assert len(set(ejected_at.values())) == 4


def test_a_control_read_of_a_barcode_that_is_ahead_would_be_surplus(pores, riserctl):
    riserctl("balance --channels 1-6 --warm-up 100")
    pores.pour((10, 1, 1, 1), 960, np.random.default_rng(0))
    surplus = [row["barcode"] for row in verdicts(pores) if row["reason"] == "surplus"]
    assert surplus.count("bc_1") > max(50, 0.8 * len(surplus))
