import csv
import math
import re
import shlex
from dataclasses import replace

import numpy as np
import pod5
import pytest

from riser_models.bundle import default_bundle
from riser_models.evaluation.estimates import Estimate
from riser_models.inference.calling import Call
from riser_models.kits import RNA002
from riser_models.playback import Player
from riser_models.signal_files import write_pod5
from riser_models.synthesis.expression import write_made_up_reference
from riser_sim.settings import PoreSettings
from riser_tools.cli import main
from riser_tools.forecasting import wording
from riser_tools.forecasting.agreement import compare_with_daemon
from riser_tools.forecasting.pool import KEPT, Choice, Window, call_pool
from riser_tools.forecasting.sequencing import LATENCY_SECONDS, sequence
from riser_tools.forecasting.sources import synthetic_reads
from riser_tools.forecasting.sweep import Forecaster
from riserd.policy.rules import Rule
from riserd.policy.selectors import FlowCell, select_channels
from tests.level_model import LevelModel, level_bundle, level_read

RATE = RNA002.sample_rate_hz
ENRICH = Rule(classes=("mtRNA",), threshold=0.9)
STEADY = PoreSettings(channels=128, scan_every_minutes=0)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return level_bundle(tmp_path_factory.mktemp("models") / "levels")


def library(wanted=25, unwanted=75, seconds=12):
    leaves = ["mt_rRNA"] * wanted + ["mRNA"] * unwanted
    reads = [level_read(number, leaf, seconds * RATE) for number, leaf in enumerate(leaves)]
    return reads, {read.read_id: leaf for read, leaf in zip(reads, leaves, strict=True)}


@pytest.fixture(scope="module")
def pool(bundle):
    reads, labels = library()
    return call_pool(reads, bundle, [ENRICH], [1.0], labels)


def test_one_pass_of_the_model_gives_each_rule_the_calls_of_riser_classify(bundle, monkeypatch):
    rng = np.random.default_rng(0)
    reads = [
        level_read(number, rng.choice(["mRNA", "mt_rRNA", "other"]), *rng.integers(1, (20_000, 8000)))
        for number in range(270)
    ]
    rules = [Rule(classes=("mtRNA",), threshold=threshold) for threshold in (0.8, 0.99, 0.99999)]
    samples_fed, step = [], LevelModel.step
    with monkeypatch.context() as patch:
        patch.setattr(LevelModel, "step", lambda *each: samples_fed.extend(map(len, each[2])) or step(*each))
        called = call_pool(reads, bundle, rules, [0.7], labels={})
    assert sum(samples_fed) <= sum(len(read.adc) for read in reads)
    for rule in rules:
        calls = Player(bundle, 0.7).play(reads, bundle.target(rule.classes, threshold=rule.threshold).rule)
        expected = [each.decided_at_sample if each.call == Call.OFF_TARGET else KEPT for each in calls]
        assert called.ejections(Choice(rule, 0.7)).tolist() == expected
        assert len(set(expected)) > 2


@pytest.mark.parametrize(("window", "decided_seconds"), [(None, 1), (Window(2.2, 4), 7)])
def test_gain_and_yield_match_the_arithmetic(pool, window, decided_seconds):
    outcome = Forecaster(pool, hours=2).outcome(Choice(ENRICH, 1.0), STEADY, window)
    wait = 2 / math.log(2)
    seconds_each = wait + 0.25 * 12 + 0.75 * (decided_seconds + LATENCY_SECONDS + 0.1)
    assert outcome.gain.value == pytest.approx((wait + 12) / seconds_each, rel=0.02)
    bases = 128 * 7200 / seconds_each * 0.25 * (12 - 1000 / RATE) * 70
    assert outcome.wanted_bases.value == pytest.approx(bases, rel=0.02)
    assert outcome.gain.low < outcome.gain.value < outcome.gain.high
    assert outcome.loss.value == 0 < 0.05 < outcome.loss.high  # 25 reads cannot show that none is ever lost.


def test_scans_cost_time_and_replace_blocked_pores(pool):
    ejections = pool.ejections(Choice(ENRICH, 1.0))
    scanning = STEADY.model_copy(update={"scan_every_minutes": 10, "scan_seconds": 600})
    assert sequence(pool, None, scanning, 1)["reads"] / sequence(pool, None, STEADY, 1)[
        "reads"
    ] == pytest.approx(0.5, abs=0.02)
    blocking = sequence(pool, ejections, scanning.model_copy(update={"block_chance": 1, "spare_pores": 2}), 2)
    assert (blocking["ejected_reads"], blocking.live_share) == (128 * 3, 0)


def test_the_interval_covers_the_gain_of_the_population(pool):
    rng = np.random.default_rng(0)
    choice = Choice(ENRICH, 1.0)
    truth = Forecaster(pool, hours=2).outcome(choice, STEADY).gain.value
    gains = []
    for seed in range(20):
        drawn = rng.integers(100, size=150)
        arrays = {name: getattr(pool, name)[drawn] for name in ("samples", "tail_end", "wanted", "unwanted")}
        sample = replace(pool, decided_at={choice: pool.ejections(choice)[drawn]}, **arrays)
        gains.append(Forecaster(sample, 0.2, seed).outcome(choice, STEADY).gain)
    assert sum(gain.low < truth < gain.high for gain in gains) >= 17
    assert np.mean([gain.high - gain.low for gain in gains]) < 6 * np.std([gain.value for gain in gains])


def forecast(tmp_path, bundle, reads, *flags, labels=None):
    if reads:
        write_pod5(tmp_path / "reads.pod5", reads)
    if labels:
        (tmp_path / "labels.csv").write_text(
            "read_id,class\n" + "".join(map("{0[0]},{0[1]}\n".format, labels.items()))
        )
        flags += ("--labels", str(tmp_path / "labels.csv"))
    usual = f"--target mtRNA --model {bundle.folder} -o {tmp_path / 'out'} --hours 0.2 --channels 64"
    return main(["forecast", str(tmp_path / "reads.pod5"), *usual.split(), *flags])


def test_without_labels_it_says_that_the_model_judges_itself(tmp_path, bundle, capsys):
    reads, _ = library(50, 100, seconds=6)
    assert (
        forecast(tmp_path, bundle, reads, "--thresholds", "careful", "0.9", "--chunk-seconds", "1", "4") == 0
    )
    text = capsys.readouterr().out
    assert "50 wanted, 100 unwanted and 0 unknown, by THE MODEL'S OWN CALLS" in text
    assert re.search(r"Worth it, if the model's own calls are right\. .* with 1 s chunks", text)
    command = shlex.split(text.splitlines()[-1])
    assert command[:5] == ["riserctl", "set-target", "mtRNA", "--mode", "enrich"]
    assert 0.05 < np.mean(~select_channels(command[command.index("--channels") + 1], FlowCell(64))) < 0.2
    assert (tmp_path / "out" / "forecast.txt").read_text() == text
    assert (tmp_path / "out" / "forecast.png").read_bytes().startswith(b"\x89PNG")
    with (tmp_path / "out" / "forecast.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == 2 * 2 + 4 * 3 - 1
    assert {(row["truth"], row["signal"]) for row in rows} == {("model_calls", "synthetic")}


def test_labels_reveal_a_loss_that_makes_it_not_worth_it(tmp_path, bundle, capsys):
    reads, labels = library()
    labels |= dict.fromkeys([read.read_id for read in reads[25:50]], "mt_rRNA") | {reads[-1].read_id: "tRNA"}
    assert (
        forecast(tmp_path, bundle, reads, "--thresholds", "0.9", "--chunk-seconds", "1", labels=labels) == 0
    )
    text = capsys.readouterr().out
    assert "50 wanted, 49 unwanted and 1 unknown, by their labels" in text
    assert "Not worth it: every choice ejects over 10%" in text


@pytest.mark.parametrize(
    ("gain", "loss", "verdict"),
    [
        ((1.3, 1.12, 1.5), (0.02, 0.01, 0.09), "Worth it."),
        ((1.1, 1.02, 1.2), (0, 0, 0.05), "Too close to tell"),
        ((1.05, 0.95, 1.2), (0, 0, 0.05), "Too close to tell"),
        ((1.5, 1.3, 1.7), (0.04, 0.01, 0.2), "Too close to tell"),
        ((1.5, 1.3, 1.7), (0.12, 0.04, 0.3), "Too close to tell"),
        ((1.02, 0.98, 1.06), (0, 0, 0.05), "Not worth it: no choice"),
        ((1.5, 1.3, 1.7), (0.2, 0.15, 0.3), "Not worth it: every choice"),
    ],
)
def test_a_verdict_holds_over_the_whole_of_both_intervals(pool, gain, loss, verdict):
    result = Forecaster(pool, hours=0.02).sweep(STEADY, [], [])
    best = replace(result.best, gain=Estimate(*gain), loss=Estimate(*loss))
    text = wording.text(replace(result, best=best, choices=[best]), ["mtRNA"])
    assert f"\n{verdict}" in text
    assert ("riserctl" in text) == (verdict == "Worth it.")


def test_genes_and_sequences_are_forecast_from_a_reference_and_its_abundances(tmp_path, capsys):
    reference, counts, fasta = write_made_up_reference(tmp_path), tmp_path / "counts.tsv", tmp_path / "two.fa"
    counts.write_text("SIM-MRNA1\t2\nSIM-MRNA2\t2\nSIM-MRNA3\t2\n")
    fasta.write_text("".join(reference.read_text().splitlines(keepends=True)[2:4]))
    usual = f"forecast --kit RNA004 --reference {reference} --abundances {counts} --hours 0.2 --channels 64"
    usual += f" --mode deplete --chunk-seconds 0.4 --fasta {fasta}"
    assert main([*usual.split(), "--reads", "200", "--target", "sim-mrna1", "-o", str(tmp_path / "a")]) == 0
    text = capsys.readouterr().out
    assert 50 < int(re.search(r"(\d+) wanted, \d+ unwanted and 0 unknown, by their labels", text)[1]) < 85
    assert f"set-target sim-mrna1 --fasta {fasta} --mode deplete" in text

    fasta.write_text(fasta.read_text().replace("SIM-MRNA2", "unheard-of"))
    assert main([*usual.split(), "--reads", "30", "-o", str(tmp_path / "b")]) == 1
    assert "name FASTA records as the genes are named" in capsys.readouterr().err


def test_depleting_a_rare_class_is_not_worth_it(bundle):
    reads, labels = library(wanted=2, unwanted=98, seconds=4)
    depleting = call_pool(reads, bundle, [ENRICH.model_copy(update={"mode": "deplete"})], [1.0], labels)
    result = Forecaster(depleting, hours=0.5).sweep(STEADY, [], [])
    assert depleting.wanted.sum() == 98
    assert result.best.result["ejected_reads"] > 0 == result.best.loss.value
    assert not result.worthwhile


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The pod5 library calls its own old fields.
def test_reads_that_were_ejected_in_their_own_run_are_refused(tmp_path, bundle, capsys):
    write_pod5(tmp_path / "whole.pod5", library(50, 10, seconds=2)[0])
    ejection = pod5.EndReason(pod5.EndReasonEnum.DATA_SERVICE_UNBLOCK_MUX_CHANGE, forced=True)
    with pod5.Reader(tmp_path / "whole.pod5") as source, pod5.Writer(tmp_path / "reads.pod5") as writer:
        for read in (record.to_read() for record in source.reads()):
            writer.add_read(replace(read, end_reason=ejection) if read.pore.channel > 55 else read)
    assert forecast(tmp_path, bundle, None) == 1
    assert "5 of 60 reads were ejected" in capsys.readouterr().err
    assert forecast(tmp_path, bundle, None, "--from-channels", "1-55", "--thresholds", "0.9") == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target tRNA", "unknown class"),
        ("--thresholds 1.5", "threshold"),
        ("--thresholds bold", "preset"),
        ("--chunk-seconds 0", "chunks must last"),
        ("--hours nan", "--hours"),
        ("--block-chance 2", "--block-chance"),
        ("--live-share 0", "no wanted base"),
        ("--composition mRNA=1", "either"),
        ("--from-channels 400", "leave none"),
        ("--reads 5", "a forecast needs 20"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, bundle, capsys, flags, cause):
    assert forecast(tmp_path, bundle, library(20, 0, seconds=2)[0], *flags.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_the_real_daemon_yields_what_was_forecast():
    shipped, labels = default_bundle(RNA002), {}
    reads = list(synthetic_reads(RNA002, {"mRNA": 3, "mt_rRNA": 1}, 200, 1, labels))
    choice = Choice(Rule(classes=("mtRNA",), threshold=0.7, eject_other=True), 1.0)
    called = call_pool(reads, shipped, [choice.rule], [1.0], labels)
    rows = compare_with_daemon(reads, called, shipped, choice, STEADY, seconds=30, lock_step=True)
    for measure, observed, (value, low, high) in rows:  # Twice the interval, so that luck cannot fail it.
        assert abs(observed - value) <= max(high - low, 3), measure
    ejected = next(row.forecast for row in rows if row.measure == "ejected_reads")
    assert ejected.value > 2 * (ejected.high - ejected.low)
