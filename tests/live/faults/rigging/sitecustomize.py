"""Loaded by a daemon with this folder on its path: the level model, which fails as a file tells it to."""

import os
import sys
import time
from pathlib import Path

if disk := os.environ.pop("RIG_SMALL_DISK", None):  # A file system of its own, which only this process sees.
    script = 'mkdir -p "$0" && mount -t tmpfs -o size=16m small "$0" && exec "$@"'
    os.execvp("unshare", ["unshare", "-rm", "sh", "-c", script, disk, *sys.orig_argv])

from riserd import events, retry
from riserd.minknow import stream
from tests.level_model import LevelModel

SWITCH = Path(os.environ["RIG_MODEL_FAULT"])
sound_step = LevelModel.step


def faulty_step(self, slots, chunks):
    while (fault := SWITCH.read_text()) == "stuck":
        time.sleep(0.05)
    if fault == "raise":
        raise RuntimeError("the graph is broken")
    if fault == "slow":
        time.sleep(0.3 * len(slots))
    evidence = sound_step(self, slots, chunks)
    if fault == "nan":
        evidence.probabilities[:] = float("nan")
    return evidence


LevelModel.step = faulty_step
events.TRANSIENT_ALARM_SECONDS = 1.0  # Or each recovery would take half a minute to show.
retry.LONGEST_DELAY_SECONDS = stream.CLASS_CHECK_SECONDS = 0.2  # Tests cause faults in quick succession.
