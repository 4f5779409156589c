"""A real daemon process on a real simulator, for any test under tests/live."""

import contextlib

import pytest

from riser_tools.practice import NO_DEADLINES, practice


@pytest.fixture
def live(tmp_path):
    """Call it as `practice`. Whatever it starts is stopped after the test."""
    with contextlib.ExitStack() as stack:

        def start(daemon_settings=None, **changes):
            settings = {"channels": 64, "speed": 5, "seed": 1, "wait_seconds": 0.5, "fastq": False} | changes
            # The simulated clock runs fast and the machine may be busy. Deadlines have tests of their own.
            daemon_settings = NO_DEADLINES | (daemon_settings or {})
            return stack.enter_context(
                practice(tmp_path / "sim", daemon_settings=daemon_settings, **settings)
            )

        yield start
