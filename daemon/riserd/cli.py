"""The `riserd` command."""

import argparse
import gc
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from riser_models.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A closed terminal must not end a run's control.
    # These imports take most of a second, so the signal handlers are set first.
    from importlib.metadata import version

    from threadpoolctl import threadpool_limits

    from riserd.daemon import Daemon
    from riserd.log import logging_to_stderr
    from riserd.retry import explain
    from riserd.settings import Settings, load_settings

    parser = argparse.ArgumentParser(
        prog="riserd",
        description="Follow MinKNOW's direct RNA runs, and eject the reads that riserctl says are unwanted.",
        epilog="It runs until Ctrl-C. Only targets that name genes need a setting: reference. Each setting "
        "is a key of the file, or a variable such as RISER_REFERENCE. docs/daemon.md explains them: "
        f"{', '.join(Settings.model_fields)}.",
    )
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="a file of settings")
    parser.add_argument("--check", action="store_true", help="print the settings as JSON, and do not start")
    parser.add_argument("--version", action="version", version=f"riserd {version('riserd')}")
    arguments = parser.parse_args(argv)
    if stopping.is_set():
        return 0
    try:
        settings = load_settings(arguments.config)
        if arguments.check:
            print(settings.model_dump_json(indent=2))
            return 0
        gc.freeze()  # Otherwise each full collection stops every thread for 40 ms, to scan the imports.
        with logging_to_stderr(settings.log_format) as log, threadpool_limits(1), Daemon(settings) as daemon:
            while not stopping.wait(0.25):  # A signal delivered to another thread would not end the wait.
                try:
                    daemon.events.alarm_if(log.blocked, "log", "the log is not being read; control goes on")
                    daemon.poll()
                except Exception as error:  # Reporting on the runs must never end their control.
                    daemon.events.alarm(
                        "reporting", f"health is not reported: {explain(error)}", transient=True
                    )
    except (InputError, OSError) as error:
        print(f"riserd: {error}", file=sys.stderr)
        return 1
    return 0
