"""The `riser` command. Only the subcommand that runs is imported, so each one starts fast."""

import gc
import os
import signal
import sys
import time
from argparse import REMAINDER, RawDescriptionHelpFormatter
from collections.abc import Sequence

from riser_models.errors import InputError
from riser_models.io.skipping import SKIPPED_EXIT_STATUS, skipping
from riser_tools import commands
from riser_tools.commands.options import Parser

TRAINING_MODULES = ("torch", "onnx")
TRAINING_COMMANDS = ("train", "rebuild")
INTERRUPTED_EXIT_STATUS = 130
CLEAN_UP_SECONDS = 3
OBJECTS_BETWEEN_COLLECTIONS = 50_000  # At Python's 700, garbage collection takes a sixth of the start-up.
REUSED_BLOCK_BYTES = 16 << 20
ABOUT = """Plan, rehearse and check adaptive sampling of direct RNA; classify signal and train models.
Begin with 'riser demo'. A live run needs the daemon, riserd, and riserctl to steer it."""


class _Interruptions:
    """Turns Ctrl-C and SIGTERM into KeyboardInterrupt. A quick repeat is ignored, so that clean-up ends."""

    def __init__(self) -> None:
        self.latest_at: float | None = None

    def listen(self) -> None:
        signal.signal(signal.SIGTERM, self._interrupt)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A script's background jobs ignore it.
            signal.signal(signal.SIGINT, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        if self.latest_at is None or time.monotonic() - self.latest_at > CLEAN_UP_SECONDS:
            self.latest_at = time.monotonic()
            raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status. Given `argv`, it leaves the process's signals and settings alone."""
    if argv is not None:
        return _run(argv)
    _tune_process(sys.argv[1:])
    interruptions = _Interruptions()
    try:
        interruptions.listen()
        return _run(sys.argv[1:])
    except BaseException:
        if interruptions.latest_at is None:
            raise
        return INTERRUPTED_EXIT_STATUS  # A compiled library, interrupted in its import, raises other errors.
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Or a library's exit handler would print a traceback.
        gc.freeze()  # Saves the interpreter from searching every imported module for garbage as it exits.


def _tune_process(words: Sequence[str]) -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # Once it has freed a block this large, glibc reuses the pages of smaller ones instead of unmapping them.
    bytes(REUSED_BLOCK_BYTES)
    if words and words[0] not in TRAINING_COMMANDS:
        # numpy's BLAS would start a spinning thread on each core. Work is spread over processes instead.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def _run(words: Sequence[str]) -> int:
    try:
        chosen = _top_parser().parse_args(words or ["--help"])
        if chosen.version:
            from importlib.metadata import version

            print(f"riser {version('riserd')}")
            return 0
        if chosen.command is None:
            raise InputError("name a command; 'riser --help' lists them")
        command = commands.load(chosen.command)
        parser = Parser(prog=f"riser {chosen.command}", description=command.__doc__)
        command.configure(parser)
        with skipping() as notes:
            try:
                status = command.run(parser.parse_intermixed_args(chosen.arguments))
            finally:
                sys.stderr.writelines(f"{line}\n" for line in notes.lines())
        return int(status or (SKIPPED_EXIT_STATUS if notes.skipped else 0))
    except SystemExit as request:
        return int(request.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_STATUS
    except BrokenPipeError:
        sys.stdout = None  # Or the flush at exit would fail too.
    except (InputError, OSError) as error:
        print(f"riser: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        if error.name not in TRAINING_MODULES:
            raise
        advice = f"add riserd's 'train' extra: {sys.executable} -m pip install 'riserd[train]'"
        print(f"riser: this needs {error.name}; {advice}", file=sys.stderr)
    return 1


def _top_parser() -> Parser:
    listing = "\n\n".join(
        "\n".join([f"{stage}:", *(f"  {name:<12}{summary}" for name, summary in summaries.items())])
        for stage, summaries in commands.BY_STAGE.items()
    )
    parser = Parser(prog="riser", description=f"{ABOUT}\n\n{listing}")
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument(
        "command", metavar="COMMAND", nargs="?", choices=commands.NAMES, help="one of the above"
    )
    parser.add_argument("arguments", nargs=REMAINDER, help="'riser COMMAND --help' explains them")
    return parser
