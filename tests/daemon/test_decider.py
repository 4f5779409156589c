"""The rules of a decision, chunk by chunk: a scripted stream and model, with the real journal."""

import time

import numpy as np
import pytest
from structlog.testing import capture_logs

from riser_models.bundle import default_bundle
from riser_models.inference.calling import Caller
from riser_models.inference.runtime import Runtime
from riser_models.inference.step import Evidence, Model
from riser_models.kits import RNA002
from riserd.decisions import Answer
from riserd.events import EventLog
from riserd.journal.writer import repair_journals
from riserd.loop.decider import Decider
from riserd.loop.exchange import Chunk, ChunkBatch
from riserd.policy.groups import resolve_group
from riserd.policy.plan import OpenModel, Plan
from riserd.policy.rules import Policy, Rule
from riserd.policy.selectors import FlowCell
from riserd.run import Run
from riserd.run_info import AcquisitionInfo, ChannelCalibration, RunInfo
from riserd.settings import Settings
from tests.live.checks import journal_rows

START, SURE_AFTER = 1000, 200


class SureOfMtrna(Model):
    def __init__(self, leaves):
        super().__init__(2)
        self.answer = np.array([leaf == "mt_rRNA" for leaf in leaves], np.float32)
        self.heard = [[], []]
        self.meanwhile = lambda: None

    def step(self, slots, chunks):
        self.meanwhile()
        for slot, chunk in zip(slots, chunks, strict=True):
            self.heard[slot] += chunk.tolist()
        sure = slots[[len(self.heard[slot]) >= SURE_AFTER for slot in slots]]
        return Evidence(sure, sure, np.tile(self.answer, (len(sure), 1)))


class Script:
    """Plays the stream. Each sample's value is its number."""

    def __init__(self, state_dir):
        self.acquisition = AcquisitionInfo("a", 100, 1500)
        self.calibration = ChannelCalibration(np.zeros(2, np.float32), np.ones(2, np.float32))
        self.joined_at_sample, self.now, self.is_sequencing = 0, START, True
        self.ejected, self.stopped, self.state_dir = [], [], state_dir
        self.bundle = default_bundle(RNA002)
        self.model = SureOfMtrna(self.bundle.manifest.classes)
        self.open_model = OpenModel(self.bundle, Runtime(), Caller(self.model, len(self.model.answer), 0))
        self.run = Run(RunInfo("P", "r", RNA002, 2, simulated=True), state_dir, EventLog())
        self.deplete = Rule(classes=("mtRNA",), mode="deplete")
        self.set_rules(self.deplete)
        self.decider = Decider(self, self.run, Settings(deadline_seconds=200))

    def set_rules(self, *rules):
        groups = [resolve_group(rule, self.bundle, real_device=False) for rule in rules]
        self.run.plan = Plan(groups, [self.open_model], FlowCell(2), Policy())

    def sequencing(self):
        return self.is_sequencing

    def present_sample(self):
        return self.now

    def send(self, actions):
        self.ejected += [ejection.read_id for ejection in actions.ejections]
        self.stopped += [read_id for _, read_id in actions.stops]

    def chunk(self, first, last, read_id="r1", start=START, is_strand=True, waited=0):
        signal = np.arange(start + first, start + last, dtype=np.int16)
        chunk = Chunk(0, read_id, start, start + first, is_strand, signal)
        self.decider.decide(ChunkBatch(time.monotonic() - waited, [chunk]))

    def answer(self, answer):
        self.decider.decide(ChunkBatch(time.monotonic(), answers=[("r1", answer), ("never asked", answer)]))

    def outcomes(self):
        self.decider.finish()
        self.run.close()
        return [(row["action"], row["reason"], row["answer"]) for row in journal_rows(self.state_dir)]


@pytest.fixture
def script(tmp_path):
    script = Script(tmp_path)
    with capture_logs():  # Rendering a traceback would take longer than all the tests together.
        yield script
    script.run.close()


@pytest.mark.parametrize("seed", range(5))
def test_each_sample_is_heard_once_and_the_read_is_ejected_once(script, seed):
    random, end = np.random.default_rng(seed), -20
    while end < 2 * SURE_AFTER:
        first = end - int(random.integers(0, 30))
        last = first + int(random.integers(0, 80))
        script.chunk(first, last)
        script.chunk(0, 300, read_id="straggler", start=1)
        end = max(end, last)
    script.answer(Answer.SUCCESS)
    assert script.model.heard[0] == list(range(START, START + len(script.model.heard[0])))
    assert script.ejected == ["r1"]
    assert script.outcomes() == [("eject", "unwanted", "success")]


def before(**changes):
    return lambda script: vars(script).update(changes)


def during_the_step(event):
    return lambda script: setattr(script.model, "meanwhile", lambda: event(script))


def block_intents(script):
    script.run.journal._intents._folder = script.state_dir / "absent"


@pytest.mark.parametrize(
    ("reason", "mishap", "chunks"),
    [
        ("missed_start", None, [{"first": 1, "last": 300}]),
        ("gap", None, [{"first": 0, "last": 100}, {"first": 101, "last": 300}]),
        ("not_a_strand", None, [{"first": 0, "last": 300, "is_strand": False}]),
        ("too_old", None, [{"first": 0, "last": 1501}]),
        ("shed", None, [{"first": 0, "last": 300, "waited": 101}]),
        ("shed", before(now=START + 1000), None),
        ("joined_late", before(joined_at_sample=START), None),
        ("no_calibration", before(calibration=None), None),
        ("not_sequencing", before(is_sequencing=False), None),
        ("not_sequencing", during_the_step(before(is_sequencing=False)), None),
        ("late", during_the_step(before(now=START + 1501)), None),
        ("policy_changed", during_the_step(lambda script: script.set_rules(Rule())), None),
        ("model_error", during_the_step(lambda script: 1 / 0), None),
        ("model_error", lambda script: script.model.answer.fill(np.nan), None),
        ("no_record", block_intents, None),
        ("control", lambda script: script.set_rules(Rule()), None),
        ("wanted", lambda script: script.set_rules(Rule(classes=("mtRNA",))), None),
    ],
)
def test_in_doubt_the_read_is_kept(script, reason, mishap, chunks):
    if mishap:
        mishap(script)
    for chunk in [*(chunks or [{"first": 0, "last": 300}]), {"first": 300, "last": 600}]:
        script.chunk(**chunk)
    assert (script.ejected, script.stopped) == ([], ["r1"])
    assert script.outcomes() == [("keep", reason, "")]


def test_a_change_on_other_channels_leaves_a_read_in_flight_alone(script):
    script.chunk(0, 100)
    script.set_rules(script.deplete, Rule(channels="2"))
    script.chunk(100, 300)
    script.answer(Answer.READ_FINISHED)
    assert script.outcomes() == [("eject", "unwanted", "read_finished")]


def test_a_dry_run_only_records(script):
    script.set_rules(script.deplete.model_copy(update={"dry_run": True}))
    script.chunk(0, 300)
    assert not script.ejected
    assert script.outcomes() == [("would_eject", "unwanted", "")]


def test_a_withdrawn_request_counts_as_kept_and_unfinished_reads_get_their_rows(script):
    script.chunk(0, 300)
    script.answer(Answer.NOT_ASKED)
    script.model.heard[0].clear()
    script.chunk(0, 10, "r2", start=2000)
    script.chunk(0, 10, "r3", start=3000)
    assert [reason for _, reason, _ in script.outcomes()] == ["withdrawn", "read_ended", "stream_ended"]


def test_an_ejection_that_never_reached_the_journal_is_recovered_once(script, tmp_path):
    script.chunk(0, 300)
    script.run.close()
    (segment,) = tmp_path.rglob("intents-*")
    intents = segment.read_bytes() + b'{"read_id": "to'
    for _ in range(2):
        segment.write_bytes(intents)
        repair_journals(tmp_path, EventLog())
        assert [(row["read_id"], row["answer"]) for row in journal_rows(tmp_path)] == [("r1", "unknown")]


def test_nothing_is_ejected_while_the_journal_cannot_be_written(script):
    path = script.run.journal.path
    hidden = path.rename(path.with_name("hidden"))
    while not script.run.events.alarms():
        time.sleep(0.02)
    script.chunk(0, 300)
    hidden.rename(path)
    assert script.outcomes() == [("keep", "no_record", "")]
