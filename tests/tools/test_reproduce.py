import math
from dataclasses import replace

import numpy as np
import pytest

from riser_models.bundle import default_bundle
from riser_models.kits import RNA002
from riser_models.labelling.holdout import part_of
from riser_sim.records import ReadRecord
from riser_tools.cli import main
from riser_tools.reproduction import experiment, presenting, scoring
from riser_tools.reproduction.experiment import Arm
from tests.level_model import level_bundle, level_read

ARM = Arm("SIM1", 0, "enrich", ("coding",), "careful")
SAMPLES, EJECTED_AT = 30_120, 6_024


@pytest.fixture(autouse=True)
def brief_timing_runs(monkeypatch):
    monkeypatch.setattr(scoring, "TIMING_HOURS", 0.05)


def scored(tmp_path, copies):
    """Half of 40 reads are coding. Of the others, 15 are ejected, as is one coding read."""
    reads = [level_read(number, "mRNA" if number < 20 else "mt_rRNA", SAMPLES) for number in range(40)]
    labels = {read.read_id: "mRNA" if number < 20 else "mt_rRNA" for number, read in enumerate(reads)}
    records = []
    for number, read in enumerate(reads):
        for channel in (3, 1):
            ejected = channel == 3 and 19 <= number < 35
            reason = "data_service_unblock_mux_change" if ejected else "signal_positive"
            extent = channel, 0, EJECTED_AT if ejected else SAMPLES, SAMPLES, reason
            record = ReadRecord("", read.read_id, labels[read.read_id], "", *extent, 0, "SIM1", "", -1)
            records += [record] * copies(number, channel)
    return scoring.score(ARM, records, reads, labels, level_bundle(tmp_path), 6)


def test_scores_are_those_worked_out_by_hand(tmp_path):
    score = scored(tmp_path / "model", lambda number, channel: 1)
    assert score.enrichment.value == pytest.approx(19 / 24 / 0.5)
    assert score.depletion.value == pytest.approx(0.5 / (5 / 24))
    assert (score.wanted_ejected.value, score.unwanted_ejected.value) == (0.05, 0.75)
    wait = 2 / math.log(2)
    assert score.gain.value == pytest.approx(0.95 * 40 * (10 + wait) / (24 * 10 + 16 * 2.1 + 40 * wait))
    assert score.own_timing_gain.value > score.paper_timing_gain.value > 1


def test_replaying_the_same_reads_more_often_narrows_no_interval(tmp_path):
    once = scored(tmp_path / "once", lambda number, channel: 1)
    often = scored(tmp_path / "often", lambda number, channel: 20 + number * channel)
    assert often.molecules > 20 * once.molecules
    for name in ("enrichment", "depletion", "gain", "wanted_ejected"):
        assert vars(getattr(often, name)) == pytest.approx(vars(getattr(once, name)))
    assert often.counted_enrichment != pytest.approx(once.counted_enrichment)


def test_only_the_figures_of_a_page_are_replaced(tmp_path):
    score = scored(tmp_path / "model", lambda number, channel: 1)
    scores = [replace(score, target=arm.target, preset=arm.preset) for arm in experiment.ARMS]
    page = tmp_path / "page.md"
    page.write_text(f"Before\n{presenting.BEGIN}\nstale\n{presenting.END}\nAfter\n")
    presenting.update_page(page, presenting.markdown(scores, "model", 40, 6, 1), scores)
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert "| Non-coding depleted | 6.2-6.7\N{MULTIPLICATION SIGN} | 2.40" in text
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_refusals_come_before_the_work(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("RISER_DATA", raising=False)
    (tmp_path / "notes.md").write_text("mine")
    for options, message in (
        ([], "set RISER_DATA"),
        (["--data", tmp_path], "has no reads/hela_rna002.pod5"),
        (["--data", tmp_path, "-o", tmp_path / "notes.md"], "no place for the figures"),
    ):
        assert main(["reproduce", *map(str, options)]) == 1
        assert message in capsys.readouterr().err


def test_the_daemon_ejects_held_out_reads_and_spares_the_controls(data_dir):
    reads, labels = experiment.held_out_reads(data_dir)
    assert {part_of(read.read_id) for read in reads} == {"test"}
    records = experiment.sequence_live(reads, labels, default_bundle(RNA002), 4, 60, None)
    ejected = [record for record in records if record.ejected]
    assert ejected
    assert {(record.position, record.channel % 3) for record in ejected} <= {
        (arm.position, arm.third) for arm in experiment.ARMS
    }
    assert np.ptp([record.start_sample for record in records]) < 4 * RNA002.sample_rate_hz
    assert all(record.samples_sequenced == record.samples_total for record in records if not record.ejected)
