"""A run whose groups and reads are whatever a test says."""

import itertools
import json
import tarfile
import time
from pathlib import Path

import numpy as np

from riser_models.kits import RNA002
from riserd.decisions import Decision
from riserd.events import EventLog
from riserd.policy.store import Revision
from riserd.run import Run
from riserd.run_info import RunInfo

LEAVES = ("mRNA", "globin", "rRNA")
TARGETS = {"coding": ("mRNA", "globin"), "rRNA": ("rRNA",)}
OUTCOMES = {
    "": {"action": "keep", "reason": "wanted", "call": "on_target"},
    "success": {"action": "eject", "reason": "unwanted", "call": "off_target"},
}
_numbers = itertools.count()


class MadeUpRun(Run):
    def __init__(self, state_dir, run_id="run", channel_count=90):
        super().__init__(RunInfo("P", run_id, RNA002, channel_count, simulated=True), state_dir, EventLog())
        self.added = 0

    def split(self, revision, **targets):
        """Channels go to the named groups in turn."""
        self.revision, self.turns = Revision(revision, "P", self.info.run_id), list(targets.items())
        groups = [
            {
                "name": name,
                "target": target,
                "role": "control" if target == "control" else "target",
                "mode": "" if target == "control" else target.split()[0],
                "classes": target.split()[1:],
                "channels": list(range(1 + turn, self.info.channel_count + 1, len(targets))),
                "model": "m",
                "leaves": LEAVES,
                "targets": TARGETS,
                "call_rule": {
                    "target": [LEAVES.index(leaf) for leaf in TARGETS.get(target.split()[-1], ())],
                    "on_threshold": 0.9,
                    "off_threshold": 0.99,
                },
            }
            for turn, (name, target) in enumerate(self.turns)
        ]
        self.journal.note(
            "policies", {"revision": revision, "in_force_at": time.time(), "groups": json.dumps(groups)}
        )
        return self

    def read(self, channel=1, leaf="mRNA", answer="", **changes):
        name, target = self.turns[(channel - 1) % len(self.turns)]
        leaves = np.array([0.5 if one == leaf else 0.25 for one in LEAVES], "<f4").tobytes()
        fields = {
            "read_id": f"{next(_numbers):036}",
            "channel": channel,
            "acquisition": "a",
            "start_sample": 10,
            "samples": 9000,
            "decided_at": time.time(),
            "revision": self.revision.number,
            "group_name": name,
            "target": target,
            "model": "m",
            "probability": 0.75 if leaf else None,
            "leaf": leaf,
            "leaf_probabilities": leaves if leaf else None,
            "answer": answer,
        }
        return Decision(**fields | OUTCOMES["success" if answer else ""] | changes)

    def add(self, rows):
        """Returns once they are written."""
        self.journal.add(rows)
        self.added += len(rows)
        while self.journal.feed.end < self.added:
            time.sleep(0.01)
        return rows


def state_of_first_release(folder, name):
    """Unpack a state folder that riserd 0.2.0 wrote for a simulated run of 24 channels, and return it.

    Both runs depleted mtRNA on mod3=0 and had a dry run on mod3=1. "finished" was then paused and resumed,
    and rejected all reads on mod3=2; it comes with that release's exports and report. "killed" met SIGKILL
    just after asking for an ejection.
    """
    with tarfile.open(Path(__file__).with_name("state_of_0.2.0.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / name
