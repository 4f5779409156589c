"""Random commands, disconnections, restarts and new runs, against a simple model of what they should do."""

import random
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest

from riserctl import Refused

CHANNELS = range(1, 13)
GROUPS = {"a": range(1, 5), "b": range(5, 9), "c": range(9, 13)}
TARGETS = [("coding", "enrich"), ("noncoding", "enrich"), ("mtRNA", "deplete"), ("globin", "deplete")]


@dataclass
class Expected:
    """A policy: the settings of each group, and what is paused."""

    groups: dict = field(default_factory=dict)
    paused: set = field(default_factory=set)  # "" stands for every group.
    carry_over: bool = False

    def targets(self):
        labels = dict.fromkeys(CHANNELS, "control")
        for name, group in self.groups.items():
            state = " (dry run)" if group["dry_run"] else " (paused)" if self.paused & {"", name} else ""
            labels |= dict.fromkeys(GROUPS[name], f"{group['mode']} {group['class']}{state}")
        return list(labels.values())


class Experiment:
    """`run_id` is what MinKNOW is running. `known_run_id` is what the daemon last saw it running."""

    def __init__(self, lab, seed):
        self.lab, self.client, self.random = lab, lab.client, random.Random(seed)
        self.expected, self.run_id, self.known_run_id, self.connected, self.runs = (
            Expected(),
            "a",
            "a",
            True,
            0,
        )

    def set_target(self):
        name, (target, mode) = self.random.choice(list(GROUPS)), self.random.choice(TARGETS)
        options = {"dry_run": [None, None, True, False], "preset": [None, "careful", "balanced"]}
        stated = {key: value for key in options if (value := self.random.choice(options[key])) is not None}
        earlier = self.expected.groups.get(name, {"dry_run": False, "preset": "careful", "mode": None})
        channels = None if earlier["mode"] else f"{GROUPS[name][0]}-{GROUPS[name][-1]}"
        restated_mode = None if earlier["mode"] == mode else mode
        self.client.set_target(target, mode=restated_mode, group=name, channels=channels, **stated)
        self.expected.groups[name] = earlier | stated | {"class": target, "mode": mode}

    def dry_run(self):
        on = self.random.random() < 0.4
        with self.refused_unless(self.expected.groups):
            self.client.dry_run(on)
            for group in self.expected.groups.values():
                group["dry_run"] = on

    def pause(self):
        name = self.random.choice(["", *GROUPS])
        with self.refused_unless(not name or name in self.expected.groups):
            self.client.pause(*filter(None, [name]))
            self.expected.paused.add(name)

    def resume(self):
        with self.refused_unless(self.expected.paused):
            self.client.resume()
            self.expected.paused.clear()

    def carry_over(self):
        with self.refused_unless(self.known_run_id):
            self.client.carry_over()
            self.expected.carry_over = True

    def disconnect(self):
        self.lab.policies.disconnected("P")
        self.connected = False

    def restart(self):
        self.lab.restart()
        self.connected = False

    def start_or_end_run(self):
        self.runs += 1
        self.run_id = self.random.choice(["", f"run-{self.runs}"])
        if self.connected:
            self.connect()

    def connect(self):
        self.lab.start(self.run_id) if self.run_id else self.lab.end()
        if self.known_run_id not in ("", self.run_id):
            self.expected = (
                Expected(self.expected.groups, self.expected.paused)
                if self.expected.carry_over
                else Expected()
            )
        self.connected, self.known_run_id = True, self.run_id

    @staticmethod
    def refused_unless(allowed):
        return nullcontext() if allowed else pytest.raises(Refused)


@pytest.mark.parametrize("seed", range(3))
def test_the_policy_in_force_is_the_one_that_the_commands_predict(lab, seed):
    experiment, history, checked = Experiment(lab, seed), [], 0
    weights = {"set_target": 8, "dry_run": 2, "pause": 2, "resume": 3, "carry_over": 1}
    weights |= {"disconnect": 1, "restart": 1, "start_or_end_run": 2, "connect": 4}
    for action in experiment.random.choices(list(weights), list(weights.values()), k=80):
        history.append(action)
        getattr(experiment, action)()
        expected, policy = experiment.expected, lab.client.show().policy
        assert policy.run_id == experiment.known_run_id, history
        assert {hold.group for hold in policy.holds} == expected.paused, history
        assert {
            rule.group: {
                "class": rule.classes[0],
                "mode": rule.mode,
                "dry_run": rule.dry_run,
                "preset": rule.preset,
            }
            for rule in policy.rules
        } == expected.groups, history
        if not lab.run.ended:
            assert lab.targets() == expected.targets(), history
            checked += 1
    assert checked > 15
